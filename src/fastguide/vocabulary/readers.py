"""Reading the true bytes of every token from the tokenizer libraries, none of which is imported."""

import codecs
import copy
import functools
import json
import os
import re
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from fastguide.errors import UnsupportedError

_WAY_OUT = "build a Vocabulary(tokens, eos_token_ids) from the bytes of each token instead"
_BYTE_PIECE = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_WORD = re.compile(rb" [a-z]+")
_METASPACE = "\N{LOWER ONE EIGHTH BLOCK}"
_TIKTOKEN_STOPS = ("<|endoftext|>", "<|end_of_text|>", "<|eot_id|>", "<|eot|>", "<|im_end|>")
Encoder = Callable[[str], Sequence[int]]


class Contents(NamedTuple):
    tokens: list[bytes | None]
    eos_token_ids: list[int]
    special_tokens: dict[str, int]


def unwrap(tokenizer: Any) -> Any:
    """The tokenizer inside a multimodal processor or one of Mistral's wrappers."""
    for name in ("tokenizer", "instruct_tokenizer"):
        if (inner := getattr(tokenizer, "__dict__", {}).get(name)) is not None:
            return unwrap(inner)
    return tokenizer


def revision(tokenizer: Any) -> Hashable:
    """Something that changes when tokens are added to a transformers or tokenizers tokenizer."""
    if hasattr(tokenizer, "all_special_tokens"):
        return len(tokenizer), tokenizer.eos_token, *tokenizer.all_special_tokens
    return tokenizer.get_vocab_size() if hasattr(tokenizer, "get_vocab_size") else None


def is_tokenizer(candidate: Any) -> bool:
    return _reader_of(unwrap(candidate)) is not None


def read(tokenizer: Any) -> Contents:
    if reader := _reader_of(tokenizer):
        return reader(tokenizer)
    hint = _WAY_OUT
    if isinstance(tokenizer, str | os.PathLike):
        hint = "load it with AutoTokenizer.from_pretrained"
    elif hasattr(tokenizer, "forward"):
        hint = "that is the model; pass its tokenizer, from AutoTokenizer.from_pretrained"
    raise TypeError(f"expected a tokenizer or a Vocabulary, got {type(tokenizer).__name__}; {hint}")


def hides_first_space(tokenizer: Any, tokens: list[bytes | None]) -> bool:
    """Whether `decode` drops a space before a text, whichever token spells that space."""
    word = next((n for n, token in enumerate(tokens) if token and _WORD.fullmatch(token)), None)
    if word is None:
        return False
    text = (tokens[word] or b"").decode()
    spaces = (n for n, token in enumerate(tokens) if token == b" ")
    return bool(tokenizer.decode([word]) == text[1:]) and all(
        tokenizer.decode([space, word]) in (text, text[1:]) for space in spaces
    )


def _reader_of(tokenizer: Any) -> Callable[[Any], Contents] | None:
    if hasattr(tokenizer, "added_tokens_decoder"):
        return _read_transformers
    if hasattr(tokenizer, "get_added_tokens_decoder"):
        return _read_tokenizers
    if hasattr(tokenizer, "decode_single_token_bytes"):
        return _read_tiktoken
    if hasattr(tokenizer, "id_to_byte_piece"):
        return _read_tekken
    sentencepiece = getattr(tokenizer, "_model", tokenizer)  # Mistral's class holds one.
    if hasattr(sentencepiece, "IdToPiece"):
        return lambda _: _read_sentencepiece(sentencepiece)
    return None


def _read_transformers(tokenizer: Any) -> Contents:
    if hasattr(tokenizer, "backend_tokenizer"):
        tokens, _, specials = _read_tokenizers(tokenizer.backend_tokenizer)
    elif hasattr(tokenizer, "sp_model"):
        tokens, _, specials = _read_sentencepiece_backend(tokenizer)
    else:
        raise _unreadable(f"{type(tokenizer).__name__} decodes in Python code of its own")
    eos = tokenizer.eos_token_id
    named = dict(zip(tokenizer.all_special_tokens, tokenizer.all_special_ids, strict=True))
    pad = tokenizer.pad_token_id
    if pad not in (None, eos) and tokenizer.decode([pad], skip_special_tokens=True):
        named.pop(tokenizer.pad_token, None)  # An ordinary token that also serves as padding.
    specials |= named
    return _contents(tokens, [] if eos is None else [eos], specials)


def _read_sentencepiece_backend(tokenizer: Any) -> Contents:
    model = tokenizer.sp_model
    tokens, _, specials = _read_sentencepiece(model)
    ids = list(range(len(tokens)))
    if tokenizer.convert_ids_to_tokens(ids) != model.id_to_piece(ids):
        raise _unreadable(f"{type(tokenizer).__name__} renumbers its SentencePiece model")
    for token_id in filter(model.is_byte, ids):
        if _BYTE_PIECE.fullmatch(tokenizer.decode([token_id])):  # It prints the piece's name.
            tokens[token_id] = None
    tokens += [None] * (max(tokenizer.added_tokens_decoder, default=0) + 1 - len(tokens))
    for token_id, added in tokenizer.added_tokens_decoder.items():
        tokens[token_id] = added.content.replace(_METASPACE, " ").encode()
        if added.special:
            specials[added.content] = token_id
    return _contents(tokens, [], specials)


def _read_tokenizers(tokenizer: Any) -> Contents:
    to_bytes = _piece_decoder(tokenizer)
    added = tokenizer.get_added_tokens_decoder()
    count = tokenizer.get_vocab_size(with_added_tokens=False)
    pieces = list(map(tokenizer.id_to_token, range(max(count, max(added, default=0) + 1))))
    if None in pieces:  # The ids have gaps, so some lie beyond the count.
        pieces = list(map(tokenizer.id_to_token, range(max(tokenizer.get_vocab().values()) + 1)))
    tokens = [None if piece is None else to_bytes(piece) for piece in pieces]
    specials = {token.content: token_id for token_id, token in added.items() if token.special}
    unknown = getattr(tokenizer.model, "unk_token", None)
    if unknown and (token_id := tokenizer.token_to_id(unknown)) is not None:
        specials[unknown] = token_id
    return _contents(tokens, [], specials)


def _piece_decoder(tokenizer: Any) -> Callable[[str], bytes]:
    """What the tokenizer's decoder does to one piece, if it treats each piece on its own."""
    if tokenizer.decoder is None:
        raise _unreadable("it has no decoder")
    description = json.loads(tokenizer.decoder.__getstate__())
    replacements: list[tuple[str, str]] = []
    finish: Callable[[str], bytes] = str.encode
    is_fused = False
    for stage in description.get("decoders", [description]):
        kind = stage["type"]
        is_early = finish is str.encode and not is_fused
        if kind == "Metaspace" and is_early:
            replacements.append((stage["replacement"], " "))
        elif kind == "Replace" and is_early and "String" in stage["pattern"]:
            replacements.append((stage["pattern"]["String"], stage["content"]))
        elif kind in ("ByteLevel", "ByteFallback") and is_early:
            finish = _byte_level if kind == "ByteLevel" else _byte_fallback
        elif kind == "Fuse":
            is_fused = True
        elif not (kind == "Strip" and is_fused):  # That only trims the ends of a whole text.
            raise _unreadable(f"its {kind} decoder makes a token's text depend on its neighbours")

    def to_bytes(piece: str) -> bytes:
        for old, new in replacements:
            piece = piece.replace(old, new)
        return finish(piece)

    return to_bytes if replacements else finish


def _byte_level_alphabet() -> str:
    """Byte-level BPE writes visible Latin-1 bytes as themselves, and the others from U+0100 on."""
    hidden = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
    return "".join(chr(0x100 + hidden.index(b) if b in hidden else b) for b in range(256))


_BYTE_LEVEL_MAP = codecs.charmap_build(_byte_level_alphabet())


def _byte_level(piece: str) -> bytes:
    try:
        return codecs.charmap_encode(piece, "strict", _BYTE_LEVEL_MAP)[0]
    except UnicodeEncodeError:  # An added token, which the decoder passes through.
        return piece.encode()


def _byte_fallback(piece: str) -> bytes:
    match = _BYTE_PIECE.fullmatch(piece)
    return bytes.fromhex(match[1]) if match else piece.encode()


def _read_sentencepiece(model: Any) -> Contents:
    tokens: list[bytes | None] = []
    specials = {}
    for token_id in range(model.get_piece_size()):
        piece = model.id_to_piece(token_id)
        if model.is_control(token_id) or model.is_unknown(token_id) or model.is_unused(token_id):
            specials[piece] = token_id
        is_byte = model.is_byte(token_id)
        tokens.append(_byte_fallback(piece) if is_byte else piece.replace(_METASPACE, " ").encode())
    return _contents(tokens, [model.eos_id()] if model.eos_id() >= 0 else [], specials)


def _read_tiktoken(encoding: Any) -> Contents:
    tokens: list[bytes | None] = [None] * encoding.n_vocab
    for spelling in encoding.token_byte_values():
        tokens[encoding.encode_single_token(spelling)] = spelling
    specials = {name: encoding.encode_single_token(name) for name in encoding.special_tokens_set}
    stops = [specials[name] for name in _TIKTOKEN_STOPS if name in specials]
    return _contents(tokens, stops, specials)


def _read_tekken(tokenizer: Any) -> Contents:
    first_text = tokenizer.num_special_tokens
    tokens: list[bytes | None] = [None] * first_text
    tokens += map(tokenizer.id_to_byte_piece, range(first_text, tokenizer.n_words))
    specials = {tokenizer.id_to_piece(token_id): token_id for token_id in range(first_text)}
    return _contents(tokens, [tokenizer.eos_id], specials)


def _contents(tokens: list[bytes | None], stops: list[int], specials: dict[str, int]) -> Contents:
    for token_id in specials.values():
        tokens[token_id] = None
    return Contents(tokens, stops, specials)


def _unreadable(reason: str) -> UnsupportedError:
    return UnsupportedError(
        f"this tokenizer cannot be read faithfully: {reason}", hint=f"{_WAY_OUT}"
    )


def encoder_of(tokenizer: Any) -> Encoder:
    """The tokenizer's function from text to ids.

    It does not refer to the tokenizer, whose vocabulary is cached for only as long as it lives.
    """
    if hasattr(tokenizer, "backend_tokenizer"):
        backend = tokenizer.backend_tokenizer
        return functools.partial(_with_tokenizers, lambda: backend)
    if hasattr(tokenizer, "get_added_tokens_decoder"):
        return functools.partial(_with_tokenizers, weakref.ref(tokenizer))
    if hasattr(tokenizer, "decode_single_token_bytes"):
        # Only tiktoken's private core encodes without a reference to the tokenizer.
        return functools.partial(_shifted, tokenizer._core_bpe, 0)  # noqa: SLF001
    if hasattr(tokenizer, "id_to_byte_piece"):
        # Tekken's tiktoken encoding has no public name.
        return functools.partial(_shifted, tokenizer._model, tokenizer.num_special_tokens)  # noqa: SLF001
    model = getattr(tokenizer, "sp_model", None) or getattr(tokenizer, "_model", None)
    encode: Encoder = (model or copy.copy(tokenizer)).encode
    return encode


def _with_tokenizers(find: Callable[[], Any], text: str) -> Sequence[int]:
    """Encode text with the `tokenizers` library.

    A bare `tokenizers.Tokenizer` takes seconds to copy, so it serves only while it lives.
    """
    if (tokenizer := find()) is None:
        return ()
    encoding = tokenizer.encode(text, add_special_tokens=False)
    pairs = zip(encoding.ids, encoding.attention_mask, strict=True)
    return [token for token, is_real in pairs if is_real]


def _shifted(tiktoken: Any, offset: int, text: str) -> Sequence[int]:
    return [token + offset for token in tiktoken.encode_ordinary(text)]
