"""The `Vocabulary` class."""

import operator
import uuid
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from fastguide import stored
from fastguide.lazy import cached_property
from fastguide.locks import Rank, new_lock
from fastguide.vocabulary import readers
from fastguide.vocabulary.readers import encoder_of
from fastguide.vocabulary.tables import TokenTables

_lock = new_lock(Rank.VOCABULARIES)
_by_tokenizer: dict[int, tuple[Hashable, "Vocabulary"]] = {}
_by_identity: "weakref.WeakValueDictionary[bytes, Vocabulary]" = weakref.WeakValueDictionary()
_identities: "weakref.WeakKeyDictionary[Vocabulary, bytes]" = weakref.WeakKeyDictionary()


class Vocabulary:
    """The bytes of every token. It is immutable, and the guides that use it share its caches.

    Args:
        tokens: For each id, its bytes, or None for a token that is never allowed as text.
        eos_token_ids: The id or ids that end a sequence, unless a guide names others.
        special_tokens: The ids of special tokens, by name. They are never allowed as text.
        encode: The tokenizer's function from text to ids, for `Matcher.forced_tokens`.
        hides_first_space: Whether decoding drops a space at the start, as SentencePiece does.

    Raises:
        TypeError: A token is not bytes or None.
        ValueError: An id is outside the vocabulary, or no token has text.

    Examples:
        >>> vocabulary = Vocabulary([b"a", b"b", b"ab", None], eos_token_ids=3)
        >>> regex_guide("ab", vocabulary).matcher().allowed_tokens()
        [0, 2]
    """

    def __init__(
        self,
        tokens: Iterable[bytes | None],
        eos_token_ids: int | Iterable[int],
        *,
        special_tokens: Mapping[str, int] | None = None,
        encode: Callable[[str], Sequence[int]] | None = None,
        hides_first_space: bool = False,
    ) -> None:
        spellings = list(tokens)
        if wrong := [kind for kind in set(map(type, spellings)) if kind not in (bytes, type(None))]:
            raise TypeError(f"each token must be bytes or None, got {wrong[0].__name__}")
        self.eos_token_ids = checked_token_ids(eos_token_ids, len(spellings), "eos_token_ids")
        self.special_tokens: Mapping[str, int] = MappingProxyType(dict(special_tokens or {}))
        specials = self.special_tokens.values()
        for token_id in checked_token_ids(specials, len(spellings), "special_tokens"):
            spellings[token_id] = None
        if not any(spellings):
            raise ValueError("a vocabulary needs at least one token with text")
        self.tokens = tuple(spellings)
        self.encode = encode
        self.hides_first_space = hides_first_space
        self.tables = TokenTables(self.tokens)
        _by_identity[_identities.setdefault(self, uuid.uuid4().bytes)] = self

    @classmethod
    def from_tokenizer(cls, tokenizer: Any) -> "Vocabulary":
        """The vocabulary of a tokenizer or a multimodal processor, built once for each.

        Reads transformers, tokenizers, tiktoken, SentencePiece and mistral-common tokenizers.

        Raises:
            TypeError: It is none of these. Make a `Vocabulary` from its tokens' bytes.
            UnsupportedError: Its tokens have no fixed bytes, as in WordPiece.
        """
        if isinstance(tokenizer, Vocabulary):
            return tokenizer
        tokenizer = readers.unwrap(tokenizer)
        key = id(tokenizer)
        revision = readers.revision(tokenizer)
        with _lock:
            known = _by_tokenizer.get(key)
            if known and known[0] == revision:
                return known[1]
            tokens, stops, specials = readers.read(tokenizer)
            vocabulary = cls(
                tokens,
                stops,
                special_tokens=specials,
                encode=encoder_of(tokenizer),
                hides_first_space=readers.hides_first_space(tokenizer, tokens),
            )
            if not known:
                try:
                    weakref.finalize(tokenizer, _by_tokenizer.pop, key, None)
                except TypeError:  # Without weak references, its id could pass to another object.
                    return vocabulary
            _by_tokenizer[key] = (revision, vocabulary)
            return vocabulary

    @cached_property
    def ids_by_text(self) -> dict[bytes, int]:
        """A token for each text that one spells."""
        return {text: token for token, text in enumerate(self.tokens) if text}

    def __len__(self) -> int:
        return len(self.tokens)

    def __repr__(self) -> str:
        return f"<Vocabulary of {len(self)} tokens, eos_token_ids={self.eos_token_ids}>"

    def __reduce__(self) -> tuple[Any, ...]:
        state = stored.pack(
            identity=_identities[self],
            tokens=self.tokens,
            eos_token_ids=self.eos_token_ids,
            special_tokens=dict(self.special_tokens),
            hides_first_space=self.hides_first_space,
        )
        return _restore, (state,)

    def __deepcopy__(self, memo: object) -> "Vocabulary":
        return self


def checked_token_ids(token_ids: Any, vocab_size: int, name: str) -> tuple[int, ...]:
    """One id or several, as a tuple of distinct ids within the vocabulary."""
    if hasattr(token_ids, "tolist"):
        token_ids = token_ids.tolist()
    try:
        several = token_ids if isinstance(token_ids, Iterable) else [token_ids]
        checked = tuple(dict.fromkeys(map(operator.index, several)))
    except TypeError:
        raise TypeError(f"{name} must be a token id or several, got {token_ids!r}") from None
    for token_id in checked:
        if not 0 <= token_id < vocab_size:
            raise ValueError(f"{name} holds {token_id}, outside the {vocab_size} token ids")
    return checked


def _restore(*state: object) -> Vocabulary:
    """Unpickle, so that all the copies of one vocabulary in a process are one object.

    Stored pickles name this function.
    """
    fields = stored.unpack("vocabulary", state)
    identity = fields.pop("identity")
    with _lock:
        vocabulary = _by_identity.get(identity)
        if vocabulary is None:
            vocabulary = _by_identity[identity] = Vocabulary(**fields)
            _identities[vocabulary] = identity
        return vocabulary
