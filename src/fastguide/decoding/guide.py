"""The `Guide`."""

import threading
import weakref
from typing import TYPE_CHECKING, TypeAlias, cast

from fastguide.decoding.compiled import Compiler, NewEngine, TokenIds
from fastguide.decoding.matcher import Matcher
from fastguide.decoding.processor import GuideProcessor
from fastguide.decoding.sequence import Sequence
from fastguide.grammar import Grammar
from fastguide.grammar.language import Language
from fastguide.masks.history import History
from fastguide.vocabulary import Vocabulary

if TYPE_CHECKING:
    import torch

    from fastguide.device.token_fsm import TokenFSM
    from fastguide.device.transfers import Device

_State: TypeAlias = tuple[Grammar, Vocabulary, tuple[int, ...], bool]


class Guide:
    """A grammar on a vocabulary, and a logits processor for transformers.

    It is thread-safe, and pickles as its grammar and vocabulary.

    Args:
        grammar: The texts to allow.
        tokenizer: A tokenizer, a multimodal processor or a `Vocabulary`.
        eos_token_ids: The id or ids that end a sequence; by default the tokenizer's.
        leading_space: Also allow one space before the text.
    """

    def __init__(
        self,
        grammar: Grammar,
        tokenizer: object,
        *,
        eos_token_ids: TokenIds = None,
        leading_space: bool = False,
    ) -> None:
        if not isinstance(grammar, Grammar):
            raise TypeError(
                f"expected a Grammar, got {type(grammar).__name__}; "
                "make one with Grammar.json, .regex, .choice, .lark or .gbnf"
            )
        self.grammar = grammar
        self.vocabulary = Vocabulary.from_tokenizer(tokenizer)
        self._leading_space = leading_space
        self._per_thread = threading.local()
        self.compiler = Compiler(self._source(), self.vocabulary, eos_token_ids)
        self.eos_token_ids = self.compiler.eos_token_ids

    @property
    def unenforced(self) -> tuple[str, ...]:
        """The JSON pointers of the keywords that `strict=False` let pass."""
        return self.grammar.unenforced

    @property
    def named_token_ids(self) -> frozenset[int]:
        """The tokens that the grammar names, which it can allow though they have no text."""
        return frozenset(token for token in self.compiler.named.values() if token is not None)

    @property
    def nbytes(self) -> int:
        """The memory of its states, masks and FSMs. It grows with use."""
        return self.compiler.nbytes

    def __call__(self, input_ids: "torch.Tensor", scores: "torch.Tensor") -> "torch.Tensor":
        """Mask the scores for one step of `generate`. Each thread has its own sequences."""
        try:
            processor: GuideProcessor = self._per_thread.processor
        except AttributeError:
            # A weak reference, so that a guide is freed as soon as its last user drops it.
            processor = self._per_thread.processor = GuideProcessor(
                cast(Guide, weakref.proxy(self))
            )
        return processor(input_ids, scores)

    def processor(
        self,
        *,
        max_new_tokens: int | None = None,
        eos_token_ids: TokenIds = None,
        precompute: bool = False,
    ) -> GuideProcessor:
        """A logits processor with state of its own, and a `reset()`. See `GuideProcessor`."""
        return GuideProcessor(
            self, max_new_tokens=max_new_tokens, eos_token_ids=eos_token_ids, precompute=precompute
        )

    def matcher(
        self,
        *,
        max_tokens: int | None = None,
        eos_token_ids: TokenIds = None,
        vocab_size: int | None = None,
    ) -> Matcher:
        """A matcher at the start of a new sequence.

        With `max_tokens`, the text is complete within so many tokens, its stop token included.
        Too few raise a `ValueError` that says how many are needed. `vocab_size` is the width of
        the logits: tokens beyond it are treated as if they did not exist.
        """
        row = Sequence(History())
        row.start(self.compiler, self.compiler.compile(eos_token_ids, vocab_size), max_tokens)
        return Matcher(row)

    def min_tokens(self) -> int:
        """The smallest budget that `matcher` and `processor` take."""
        return self.compiler.default.budgets.min_tokens()

    def precompute(
        self,
        device: "Device" = "cpu",
        *,
        max_bytes: int | None = None,
        progress: bool = False,
        eos_token_ids: TokenIds = None,
    ) -> "TokenFSM":
        """Every state and mask, as tables on a device, where a step then needs no host.

        Raises `LimitError` for a grammar that can nest without limit, that must remember values,
        or that needs more than `max_bytes`, by default 256 MiB. `progress` shows a bar.
        """
        from fastguide.device.token_fsm import TokenFSM

        tables = self.compiler.compile(eos_token_ids).build_fsm(max_bytes, progress)
        return TokenFSM(tables, self.vocabulary, device)

    def accepts(self, text: str) -> bool:
        """Whether the whole text is in the grammar."""
        if not isinstance(text, str):
            raise TypeError(f"expected a str, got {type(text).__name__}")
        return self.compiler.default.engine.accepts(text)

    def __getstate__(self) -> _State:
        return self.grammar, self.vocabulary, self.eos_token_ids, self._leading_space

    def __setstate__(self, state: _State) -> None:
        grammar, vocabulary, stop_ids, leading_space = state
        Guide.__init__(
            self, grammar, vocabulary, eos_token_ids=stop_ids, leading_space=leading_space
        )

    def _source(self) -> Language | NewEngine:
        if self._leading_space:
            return (Grammar.choice(["", " "]) + self.grammar).language
        return self.grammar.language
