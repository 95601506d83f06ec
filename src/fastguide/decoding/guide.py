"""The `Guide`."""

import reprlib
import threading
import weakref
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from fastguide import stored
from fastguide.decoding.compiled import Compiler, Continuation, NewEngine, TokenIds, as_bytes
from fastguide.decoding.hf.processor import GuideProcessor
from fastguide.decoding.hf.warnings import NotIterable
from fastguide.decoding.matcher import Matcher, new_matcher
from fastguide.decoding.named_tokens import ids_in
from fastguide.decoding.spelling import describe_unspellable_choices, with_missing_character
from fastguide.decoding.token_reading import read_as_tokens
from fastguide.errors import warn
from fastguide.grammar import Grammar
from fastguide.grammar.grammar import with_tools
from fastguide.grammar.joins import Part
from fastguide.grammar.language import Language
from fastguide.grammar.sources import ToolsSource
from fastguide.grammar.tools.tool_calls import AUTO
from fastguide.ir.expression import TokenSet
from fastguide.masks.engine import UnspellableError
from fastguide.vocabulary import Vocabulary
from fastguide.vocabulary.readers import is_tokenizer
from fastguide.vocabulary.vocabulary import checked_token_ids

if TYPE_CHECKING:
    import torch

    from fastguide.device.token_fsm import TokenFSM
    from fastguide.device.transfers import Device


class Guide(NotIterable):
    """A grammar on a vocabulary, and a logits processor for transformers.

    It is thread-safe, and pickles as its grammar and vocabulary.

    Args:
        grammar: The texts to allow.
        tokenizer: A tokenizer, a multimodal processor or a `Vocabulary`.
        eos_token_ids: The id or ids that end a sequence; by default the tokenizer's, and within
            transformers' `generate` that call's.
        leading_space: Also allow one space before the text. By default, only where decoding drops
            that space, as SentencePiece does.
        prefix: The start of the text, which the prompt ends with. The model writes the rest.

    Raises:
        GrammarError: The vocabulary cannot spell any text of the grammar.
        ValueError: There is no stop token, or no text starts with the prefix.

    Examples:
        >>> guide = Guide("Age: " + Grammar.json(int), tokenizer)
        >>> guide.parse("Age: 36")
        36
    """

    def __init__(
        self,
        grammar: Grammar,
        tokenizer: object,
        *,
        eos_token_ids: TokenIds = None,
        leading_space: bool | None = None,
        prefix: str | bytes = "",
    ) -> None:
        self.vocabulary = vocabulary_after(grammar, tokenizer)
        if not isinstance(grammar, Grammar):
            raise TypeError(
                f"expected a Grammar, got {type(grammar).__name__}; "
                "make one with Grammar.json, .regex, .choice, .lark or .gbnf"
            )
        if not isinstance(prefix, (str, bytes)):
            raise TypeError(f"prefix must be a str or bytes, got {type(prefix).__name__}")
        grammar = with_tools(grammar, lambda tools: self._fitted(tools, tokenizer, eos_token_ids))
        self.grammar = grammar
        self.prefix = prefix
        self._leading_space = leading_space
        self._has_hidden_space = (
            leading_space is None and self.vocabulary.hides_first_space and not prefix
        )
        self._verbatim: Guide | None = None
        self._per_thread = threading.local()
        source = self._source()
        try:
            self.compiler = Compiler(source, self.vocabulary, eos_token_ids)
        except UnspellableError as error:
            shown = source if isinstance(source, Language) and self.prefix else grammar.language
            raise with_missing_character(error, shown, self.vocabulary) from None
        self.eos_token_ids = self.compiler.eos_token_ids
        if message := describe_unspellable_choices(grammar, self.vocabulary):
            warn(message)

    def __repr__(self) -> str:
        after = f" after {reprlib.repr(self.prefix)}" if self.prefix else ""
        tokens = f"{len(self.vocabulary)} tokens, eos_token_ids={self.eos_token_ids}"
        return f"<Guide to {self.grammar!r}{after} on {tokens}>"

    @property
    def verbatim(self) -> "Guide":
        """This guide, for a host that decodes the output with the prompt, and so hides no space."""
        if self._has_hidden_space and self._verbatim is None:
            self._verbatim = Guide(
                self.grammar, self.vocabulary, eos_token_ids=self._chosen_stops, leading_space=False
            )
        return self._verbatim or self

    @property
    def unenforced(self) -> tuple[str, ...]:
        """The JSON pointers of the keywords that `strict=False` let pass."""
        return self.grammar.unenforced

    @property
    def named_token_ids(self) -> frozenset[int]:
        """The tokens that the grammar names, which it can allow though they have no text."""
        named = frozenset(each for found in self.compiler.named.values() for each in ids_in(found))
        return named.difference(self.eos_token_ids)

    @property
    def nbytes(self) -> int:
        """The memory of its states, masks and FSMs. It grows with use."""
        return self.compiler.nbytes

    def __call__(self, input_ids: "torch.Tensor", scores: "torch.Tensor") -> "torch.Tensor":
        """Return a masked copy of the scores, for one step of `generate`.

        Each thread has its own sequences.

        Examples:
            >>> guide = choice_guide(["yes", "no"], tokenizer)
            >>> inputs = tokenizer("Is 7 prime?", return_tensors="pt")
            >>> output = model.generate(**inputs, logits_processor=[guide], max_new_tokens=9)
        """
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
        prefix: str | bytes = "",
    ) -> GuideProcessor:
        """A logits processor that can have a budget, and that records what happened to each row.

        Args:
            max_new_tokens: A budget. Each text is complete within it, its stop token included.
            eos_token_ids: The id or ids that end a sequence; by default the guide's.
            precompute: Move to a precomputed FSM once it is ready. See `GuideProcessor`.
            prefix: Text that has been written already, as for a `Guide`.

        Raises:
            ValueError: The budget is too small, and the message says how many tokens are needed.
                Or no text starts with the prefix.

        Examples:
            >>> processor = json_guide(list[int], tokenizer).processor(max_new_tokens=9)
            >>> inputs = tokenizer("Three primes:", return_tensors="pt")
            >>> output = model.generate(**inputs, logits_processor=[processor], max_new_tokens=9)
            >>> processor.was_cut_off
            [False]
        """
        return GuideProcessor(
            self._after(prefix),
            max_new_tokens=max_new_tokens,
            eos_token_ids=eos_token_ids,
            precompute=precompute,
        )

    def matcher(
        self,
        *,
        max_tokens: int | None = None,
        eos_token_ids: TokenIds = None,
        vocab_size: int | None = None,
        prefix: str | bytes = "",
    ) -> Matcher:
        """A matcher at the start of a new sequence.

        Args:
            max_tokens: A budget. The text is complete within it, its stop token included.
            eos_token_ids: The id or ids that end the sequence; by default the guide's.
            vocab_size: The width of the logits. Tokens beyond it are treated as missing.
            prefix: Text that has been written already, as for a `Guide`.

        Raises:
            ValueError: The budget is too small, and the message says how many tokens are needed.
                Or no text starts with the prefix.

        Examples:
            >>> regex_guide("ab?", tokenizer).matcher(prefix="a").is_accepting
            True
        """
        return new_matcher(self._after(prefix).compiler, eos_token_ids, max_tokens, vocab_size)

    def min_tokens(self) -> int:
        """The smallest budget that `matcher` and `processor` take. It counts the stop token.

        Examples:
            >>> regex_guide("[0-9]+", tokenizer).min_tokens()
            2
        """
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

        Args:
            device: Where the tables go.
            max_bytes: The most memory that they may take; by default `limits.FSM_BYTES`.
            progress: Whether to show a bar.
            eos_token_ids: The id or ids that end a sequence; by default the guide's.

        Raises:
            LimitError: The grammar can nest without limit, must remember values, or needs more
                than `max_bytes`. Set `max_depth` for the first; a `Batch` can step any grammar.

        Examples:
            >>> fsm = regex_guide("[0-9]{4}", tokenizer).precompute("cpu")
        """
        from fastguide.device.token_fsm import TokenFSM

        tables = self.compiler.compile(eos_token_ids).build_fsm(max_bytes, progress)
        return TokenFSM(tables, self.vocabulary, device)

    def accepts(self, text: str) -> bool:
        """Whether the whole text is in the grammar.

        Examples:
            >>> regex_guide("[0-9]{4}", tokenizer).accepts("1815")
            True
        """
        if not isinstance(text, str):
            raise TypeError(f"expected a str, got {type(text).__name__}")
        whole = self.verbatim
        if whole.compiler.default.engine.accepts(text):
            return True
        if not any(isinstance(named, TokenSet) for named in self.compiler.named):
            return False
        data = as_bytes(text)
        return read_as_tokens(whole.matcher(), self.vocabulary, data, {}).get(len(data), False)

    def parse(self, text: str, *, partial: bool = False) -> Any:
        """The value that a text stands for.

        That is an instance of the Python type, plain JSON data, the choice, a regex's named groups
        or a reply's tool calls. For other grammars it is the text.

        Args:
            text: What the model wrote, without the stop token.
            partial: The text may be only the start of an output. The result is then the plain data
                so far, or None if no value has begun.

        Raises:
            ValueError: The text is not in the grammar, or a validator of the type refuses it.

        Examples:
            >>> json_guide(list[int], tokenizer).parse("[2, 3,", partial=True)
            [2, 3]
        """
        from fastguide.parsing.values import parse  # It imports pydantic.

        if not isinstance(text, str):
            raise TypeError(f"expected a str, got {type(text).__name__}")
        may_have_space = bool(self._leading_space or self._has_hidden_space)
        data = as_bytes(self.prefix) + as_bytes(text)
        return parse(self.grammar, self.vocabulary, self._read_part, data, partial, may_have_space)

    def _fitted(self, tools: ToolsSource, tokenizer: object, stops: TokenIds) -> ToolsSource:
        """The tools, in the format of this chat template and these stop tokens."""
        from fastguide.templates import family_of  # It imports pydantic.

        if tools.format in (None, AUTO):
            tools = replace(tools, format=family_of(tokenizer, is_needed=tools.format == AUTO))
        ids = self.vocabulary.eos_token_ids if stops is None else stops
        ids = checked_token_ids(ids, len(self.vocabulary), "eos_token_ids")
        names = [name for name, each in self.vocabulary.special_tokens.items() if each in ids]
        family = tools.request.family
        loosened = family.with_stops(names)
        return tools if loosened == family else replace(tools, format=loosened)

    def _read_part(self, part: Part, data: bytes) -> dict[int, bool]:
        guide = self.verbatim
        if part is not self.grammar or self.prefix:
            stop_ids = self.eos_token_ids
            guide = Guide(
                cast(Grammar, part), self.vocabulary, eos_token_ids=stop_ids, leading_space=False
            )
        specials = self.vocabulary.special_tokens.items()
        names = {name: token for name, token in specials if token not in self.eos_token_ids}
        return read_as_tokens(guide.matcher(), self.vocabulary, data, names)

    @property
    def _chosen_stops(self) -> TokenIds:
        return self.eos_token_ids if self.compiler.has_chosen_stops else None

    def __getstate__(self) -> stored.Fields:
        return stored.pack(
            grammar=self.grammar,
            tokenizer=self.vocabulary,
            eos_token_ids=self._chosen_stops,
            leading_space=self._leading_space,
            prefix=self.prefix,
        )

    def __setstate__(self, state: object) -> None:
        Guide.__init__(self, **stored.unpack("guide", state))

    def _after(self, prefix: str | bytes) -> "Guide":
        if not prefix:
            return self
        if self.compiler.default.language is None:
            raise TypeError("a guide from an outlines Index cannot start after a prefix")
        return Guide(
            self.grammar,
            self.vocabulary,
            eos_token_ids=self._chosen_stops,
            leading_space=self._leading_space,
            prefix=as_bytes(self.prefix) + as_bytes(prefix) if self.prefix else prefix,
        )

    def _source(self) -> Language | NewEngine:
        language = self.grammar.language
        if self._leading_space or self._has_hidden_space:
            language = language.after_optional_space()
        return Continuation(language, self.prefix) if self.prefix else language


def vocabulary_after(first: object, tokenizer: object) -> Vocabulary:
    """The vocabulary of a call's second argument. `first` is looked at only if that is none."""
    try:
        return Vocabulary.from_tokenizer(tokenizer)
    except TypeError:
        if isinstance(first, Vocabulary) or is_tokenizer(first):
            raise TypeError("the arguments are swapped: the tokenizer comes second") from None
        raise
