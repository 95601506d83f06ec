"""Each engine behind one interface, at its best settings for one thread."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

import fastguide
from fastguide.masks.vocabulary_cache import cache_of
from harness.baselines import outlines_vocabulary, text_tokens


class Sequence(NamedTuple):
    fill: Callable[[], Any]
    advance: Callable[[int], Any]
    may_stop: Callable[[], bool] | None = None  # Where the mask has no bit for the stop token.


class Lark(NamedTuple):
    text: str


class Gbnf(NamedTuple):
    text: str
    twin: Lark  # For an engine that reads no GBNF.


class Regex(NamedTuple):
    pattern: str


class Choice(NamedTuple):
    texts: list[str]

    @property
    def pattern(self) -> str:
        """The texts hold nothing that a regex must escape."""
        return "|".join(self.texts)


class Tools(NamedTuple):
    """Free text with calls in Hermes' format."""

    definitions: list[Any]

    def tags(self) -> list[tuple[str, Any]]:
        """Each call's text from after TRIGGER to its arguments, and their schema."""
        functions = (tool["function"] for tool in self.definitions)
        return [(f'\n{{"name": "{f["name"]}", "arguments": ', f["parameters"]) for f in functions]


TRIGGER, CALL_END = "<tool_call>", "}\n</tool_call>"


class Engine(Protocol):
    def compile(self, source: Any) -> Callable[[], Sequence]:
        """Takes one of the sources above, or a schema. Returns what starts a sequence."""


def warm_up(engine: Engine) -> None:
    """Do what an engine does once in a process. Call it after any fork, since it may start threads.

    A rival compiles a small schema on the real vocabulary. fastguide has done less, on another.
    """
    if not isinstance(engine, Fastguide):
        engine.compile({"type": "boolean"})().fill()


class Fastguide:
    def __init__(self, tokenizer: Any, bitmask: NDArray[np.int32], **options: Any) -> None:
        self.options = options
        self.vocabulary = fastguide.Vocabulary.from_tokenizer(tokenizer)
        self.bitmask = bitmask
        cache_of(self.vocabulary.tables)  # Or the first guide would set up its empty tables.
        # Loads the kernels, on a vocabulary of its own so that no cache is filled.
        tiny = fastguide.Vocabulary([b"a", None], 1)
        fastguide.grammar_guide('start: "a"', tiny).matcher().allowed_tokens()

    def compile(self, source: Any) -> Callable[[], Sequence]:
        if isinstance(source, Lark | Gbnf):
            guide = fastguide.grammar_guide(source.text, self.vocabulary)
        elif isinstance(source, Tools):
            guide = fastguide.Guide(fastguide.Grammar.tools(source.definitions), self.vocabulary)
        elif isinstance(source, Choice):
            guide = fastguide.choice_guide(source.texts, self.vocabulary)
        elif isinstance(source, Regex):
            guide = fastguide.regex_guide(source.pattern, self.vocabulary)
        else:
            guide = fastguide.json_guide(source, self.vocabulary, **self.options)

        def start() -> Sequence:
            matcher = guide.matcher()
            return Sequence(partial(matcher.fill_bitmask, self.bitmask), matcher.advance)

        return start


class LLGuidance:
    def __init__(self, tokenizer: Any, bitmask: NDArray[np.int32]) -> None:
        import llguidance.hf
        from llguidance.gbnf_to_lark import gbnf_to_lark

        self.matcher_type, self.gbnf_to_lark = llguidance.LLMatcher, gbnf_to_lark
        self.tokenizer = llguidance.hf.from_tokenizer(tokenizer)
        self.bitmask, self.target = bitmask, (bitmask.ctypes.data, bitmask.nbytes)

    def compile(self, source: Any) -> Callable[[], Sequence]:
        if isinstance(source, Lark):
            grammar = source.text
        elif isinstance(source, Gbnf):
            grammar = self.gbnf_to_lark(source.text)
        elif isinstance(source, Tools):  # Its own StructTag has a trigger for each tool.
            calls = (f"{json.dumps(start)} %json {json.dumps(s)}" for start, s in source.tags())
            grammar = (
                f"start: (opening call {json.dumps(CALL_END)})* TEXT\nTEXT: /(.|\\n)*/\n"
                f'opening[lazy]: TEXT "{TRIGGER}"\ncall: {" | ".join(calls)}'
            )
        elif isinstance(source, Regex | Choice):
            grammar = self.matcher_type.grammar_from_regex(source.pattern)
        else:
            grammar = self.matcher_type.grammar_from_json_schema(json.dumps(source))
        first = self.matcher_type(self.tokenizer, grammar, log_level=0)
        if first.is_error():
            raise ValueError(first.get_error())

        def start() -> Sequence:
            matcher = first.deep_copy()
            fill = partial(matcher.unsafe_compute_mask_ptr, *self.target)
            return Sequence(fill, matcher.consume_token)

        return start


class XGrammar:
    def __init__(self, tokenizer: Any, bitmask: NDArray[np.int32], is_dynamic: bool) -> None:
        import torch
        import xgrammar

        self.matcher_type = xgrammar.GrammarMatcher
        info = xgrammar.TokenizerInfo.from_huggingface(tokenizer, vocab_size=len(tokenizer))
        self.compiler = xgrammar.GrammarCompiler(
            info, max_threads=1, enable_dynamic_compilation=is_dynamic
        )
        self.bitmask = torch.from_numpy(bitmask)

    def compile(self, source: Any) -> Callable[[], Sequence]:
        if isinstance(source, Lark):
            compiled = self.compiler.compile_lark(source.text)
        elif isinstance(source, Gbnf):
            compiled = self.compiler.compile_grammar(source.text)
        elif isinstance(source, Tools):
            tags = [
                {"type": "tag", "begin": TRIGGER + start, "end": CALL_END}
                | {"content": {"type": "json_schema", "json_schema": schema}}
                for start, schema in source.tags()
            ]
            tree = {"type": "triggered_tags", "triggers": [TRIGGER], "tags": tags}
            spec = json.dumps({"type": "structural_tag", "format": tree})
            compiled = self.compiler.compile_structural_tag(spec)
        elif isinstance(source, Regex | Choice):
            compiled = self.compiler.compile_regex(source.pattern)
        else:
            compiled = self.compiler.compile_json_schema(json.dumps(source), strict_mode=False)

        def start() -> Sequence:
            matcher = self.matcher_type(compiled)
            fill = partial(matcher.fill_next_token_bitmask, self.bitmask)
            return Sequence(fill, matcher.accept_token)

        return start


class GLRMask:
    def __init__(self, tokenizer: Any, bitmask: NDArray[np.int32], strategy: str) -> None:
        import glrmask

        self.grammar_type, self.expr = glrmask.Grammar, glrmask.Expr
        self.vocabulary = glrmask.Vocab.from_id_to_bytes(text_tokens(tokenizer))
        self.strategy = getattr(glrmask.MaskStrategy, strategy)
        self.row = bitmask[0]

    def tool_calls(self, tools: Tools) -> Any:
        """It has no triggers, so it gets less to do: text without "<", and one or two calls."""
        expr, schema_of = self.expr, self.grammar_type.from_json_schema
        named = [expr.sequence(expr.literal(start), schema_of(s)) for start, s in tools.tags()]
        call = expr.sequence(expr.literal(TRIGGER), expr.choice(*named), expr.literal(CALL_END))
        second = expr.choice(expr.literal(""), expr.sequence(expr.literal("\n"), call))
        text = self.grammar_type.from_lark("start: /[^<]+/")
        return self.grammar_type.from_expr(expr.sequence(text, call, second))

    def compile(self, source: Any) -> Callable[[], Sequence]:
        if isinstance(source, Lark):
            grammar = self.grammar_type.from_lark(source.text)
        elif isinstance(source, Gbnf):
            grammar = self.grammar_type.from_lark(source.twin.text)
        elif isinstance(source, Tools):
            grammar = self.tool_calls(source)
        elif isinstance(source, Regex | Choice):
            grammar = self.grammar_type.from_lark(f"start: /{source.pattern}/")
        else:
            grammar = self.grammar_type.from_json_schema(json.dumps(source))
        constraint = grammar.compile(self.vocabulary, mask_strategy=self.strategy)

        def start() -> Sequence:
            state = constraint.start()
            return Sequence(
                partial(state.fill_mask, self.row), state.commit_token, state.is_accepting
            )

        return start


class OutlinesCore:
    def __init__(self, tokenizer: Any, bitmask: NDArray[np.int32]) -> None:
        self.vocabulary = outlines_vocabulary(tokenizer)
        self.target = (bitmask.ctypes.data, bitmask.size, 4)

    def compile(self, source: Any) -> Callable[[], Sequence]:
        from outlines_core import Guide, Index, json_schema

        index = Index(json_schema.build_regex_from_schema(json.dumps(source)), self.vocabulary)

        def start() -> Sequence:
            guide = Guide(index)
            fill = partial(guide.write_mask_into, *self.target)
            return Sequence(fill, partial(guide.advance, return_tokens=False))

        return start


ENGINES: dict[str, Callable[[Any, NDArray[np.int32]], Engine]] = {
    "fastguide": Fastguide,
    "fastguide-fresh": Fastguide,  # MaskBench gives it a new process for each schema.
    "fastguide-schema-order": partial(Fastguide, key_order="schema"),
    "fastguide-any-order": partial(Fastguide, key_order="any"),
    "llguidance": LLGuidance,
    "glrmask-fast-masks": partial(GLRMask, strategy="FAST_MASKS"),
    "glrmask-fast-compile": partial(GLRMask, strategy="FAST_COMPILE"),
    "xgrammar": partial(XGrammar, is_dynamic=False),
    "xgrammar-dynamic": partial(XGrammar, is_dynamic=True),
    "outlines-core": OutlinesCore,
}
