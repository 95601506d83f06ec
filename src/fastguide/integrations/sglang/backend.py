"""SGLang's grammar backend: from a request's text to its guide."""

import functools
import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from sglang.srt.constrained.base_grammar_backend import (
    BaseGrammarBackend,
    BaseGrammarObject,
    InvalidGrammarObject,
)
from sglang.srt.constrained.reasoner_grammar_backend import ReasonerGrammarBackend
from sglang.srt.constrained.torch_ops.token_filter_torch_ops import set_token_filter_torch
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.runtime_context import get_serving

from fastguide import Guide, Vocabulary, limits
from fastguide.grammar.cfg.source import syntax_of
from fastguide.integrations.host_checks import check_attributes, check_parameters
from fastguide.integrations.request_grammar import served_constraint
from fastguide.integrations.sglang.grammar import FINISH, GuidedRequest, Model
from fastguide.integrations.switches import is_on

_HOST = "SGLang"
_ANY_JSON = "$$ANY$$"
_UNSUPPORTED_SETTINGS = "constrained_json_whitespace_pattern", "constrained_json_max_whitespace_cnt"


def new_backend(
    tokenizer: Any, width: int, stop_ids: Iterable[int] | None, is_like_xgrammar: bool
) -> BaseGrammarBackend:
    """Make the backend.

    SGLang wraps only its own backends for reasoning models, so this does the same.
    """
    _check_host()
    settings = get_serving()
    for name in _UNSUPPORTED_SETTINGS:
        if getattr(settings, name) is not None:
            raise ValueError(
                f"fastguide does not support --{name.replace('_', '-')}. Its whitespace is "
                "bounded already, and --constrained-json-disable-any-whitespace leaves none"
            )
    is_compact = settings.constrained_json_disable_any_whitespace
    backend = Backend(tokenizer, width, stop_ids, is_compact, is_like_xgrammar)
    if not settings.reasoning_parser:
        return backend
    parser = ReasoningParser(
        model_type=settings.reasoning_parser, stream_reasoning=False, tokenizer=tokenizer
    )
    if not parser.detector.get_think_end_token_ids(tokenizer):
        return backend
    return ReasonerGrammarBackend(
        backend, parser, tokenizer, enable_strict_thinking=settings.enable_strict_thinking
    )


class Backend(BaseGrammarBackend):  # type: ignore[misc]
    """SGLang calls the `dispatch` methods on a pool of threads, and caches what they return."""

    is_support_token_filter = True
    set_token_filter = staticmethod(set_token_filter_torch)

    def __init__(
        self,
        tokenizer: Any,
        width: int,
        stop_ids: Iterable[int] | None,
        is_compact: bool = False,
        is_like_xgrammar: bool = False,
    ) -> None:
        super().__init__(cache_limit_bytes=limits.GUIDE_CACHE_BYTES)
        self._model = model = Model.of(tokenizer, width, stop_ids)
        self._constraint = functools.partial(
            served_constraint,
            whitespace="compact" if is_compact else "flexible",
            is_xgrammar=is_like_xgrammar,
        )
        # Under strict thinking, requests without a grammar have masks too.
        self.allocate_vocab_mask = model.allocate_vocab_mask
        self.move_vocab_mask = GuidedRequest.move_vocab_mask
        self.apply_vocab_mask = GuidedRequest.apply_vocab_mask
        self._warm_up()

    def dispatch_json(self, key_string: str) -> BaseGrammarObject:
        return self._request("json", "{}" if key_string == _ANY_JSON else key_string)

    def dispatch_regex(self, key_string: str) -> BaseGrammarObject:
        return self._request("regex", key_string)

    def dispatch_ebnf(self, key_string: str) -> BaseGrammarObject:
        return self._request("grammar", key_string)

    def dispatch_structural_tag(self, key_string: str) -> BaseGrammarObject:
        return self._request("structural_tag", key_string)

    def reserve_framing_tokens(self, token_ids: Sequence[int]) -> None:
        """Make these special tokens, which no text can hold."""
        old = self._model.vocabulary
        names = {text.decode(): each for each in token_ids if (text := old.tokens[each])}
        if names:
            vocabulary = Vocabulary(
                old.tokens,
                old.eos_token_ids,
                special_tokens={**old.special_tokens, **names},
                encode=old.encode,
                hides_first_space=old.hides_first_space,
            )
            self._model = self._model._replace(vocabulary=vocabulary)

    def compile_framed_grammar(
        self, grammar: GuidedRequest, frame: Callable[[dict[str, Any]], dict[str, Any]]
    ) -> BaseGrammarObject:
        """Put an answer's grammar into the structural tag of a model's whole turn."""
        kind, text = grammar.constraint.kind, grammar.constraint.text
        content: dict[str, Any]
        if kind == "json":
            content = {"type": "json_schema", "json_schema": json.loads(text)}
        elif kind == "regex":
            content = {"type": "regex", "pattern": text}
        elif kind == "grammar":
            syntax = "ebnf" if syntax_of(text) == "gbnf" else "lark"
            content = {"type": "grammar", "grammar": text, "syntax": syntax}
        else:
            tag = json.loads(text)
            content = tag.get("format", tag)
        return self._request("structural_tag", json.dumps(frame(content)))

    def _request(self, kind: str, text: str) -> BaseGrammarObject:
        try:
            if kind == "structural_tag":
                text = json.dumps(json.loads(text, object_hook=_with_a_schema))
            return self._compile(kind, text)
        except (ValueError, TypeError) as error:
            return InvalidGrammarObject(str(error))

    def _compile(self, kind: str, text: str) -> GuidedRequest:
        constraint = self._constraint(kind, text)
        grammar = constraint.grammar()
        model = self._model
        # SGLang decodes a reply after its prompt, where a first space would show.
        guide = Guide(grammar, model.vocabulary, eos_token_ids=model.stop_ids, leading_space=False)
        return GuidedRequest(guide, model, constraint)

    def _warm_up(self) -> None:
        """Compile the kernels now. In a request, that would count towards SGLang's time-out."""
        request = self._compile("json", "{}")
        width = self._model.width
        request.fill_vocab_mask(mask := request.allocate_vocab_mask(width, 1, "cpu"), 0)
        request.apply_vocab_mask(logits := torch.zeros((1, width), device="cpu"), mask)
        request.accept_token(int(logits.argmax()))
        request.rollback(1)
        if is_on(FINISH):
            request.guide.min_tokens()


def _with_a_schema(part: dict[str, Any]) -> dict[str, Any]:
    """Give a part a schema if it has none.

    SGLang leaves out the schema of a tool that is not strict, and means any JSON by that.
    """
    if part.get("type") in ("json_schema", "qwen_xml_parameter"):
        name = "json_schema"
    elif isinstance(part.get("begin"), str) and not part.keys() - {"begin", "schema", "end"}:
        name = "schema"
    else:
        return part
    return part | {name: {}} if part.get(name) is None else part


def _check_host() -> None:
    """An override that SGLang no longer calls, or calls by other keywords, would fail late."""
    check_attributes(_HOST, BaseGrammarBackend, "dispatch_json", "dispatch_regex", "dispatch_ebnf")
    check_attributes(_HOST, BaseGrammarBackend, "dispatch_structural_tag", "set_token_filter")
    check_attributes(_HOST, BaseGrammarObject, "accept_token", "rollback", "is_terminated", "copy")
    check_parameters(_HOST, BaseGrammarObject.fill_vocab_mask, "vocab_mask", "idx")
    check_parameters(_HOST, BaseGrammarObject.apply_vocab_mask, "logits", "vocab_mask")
    check_parameters(_HOST, BaseGrammarObject.allocate_vocab_mask, "vocab_size", "batch_size")
