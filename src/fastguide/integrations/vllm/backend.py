"""Structured-output requests, as vLLM's scheduler drives them."""

import copy
import functools
import json
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from vllm.sampling_params import StructuredOutputsParams
from vllm.v1.structured_output.backend_types import StructuredOutputGrammar
from vllm.v1.structured_output.request import get_structured_output_key

from fastguide import Guide, Matcher, allocate_bitmask, apply_bitmask
from fastguide.grammar.tools.structural_tags import read_spec, schemas_in
from fastguide.integrations.request_grammar import Constraint, served_key_order
from fastguide.integrations.vllm.arguments import ANY_OBJECT, wants_finish
from fastguide.integrations.vllm.metrics import metrics
from fastguide.integrations.vllm.model import ServedModel
from fastguide.integrations.vllm.settings import logger


class Hooks(NamedTuple):
    """What the plugin puts in the place of vLLM's own functions."""

    stock_validate: Callable[[Any], None]  # XGrammar's.
    finishes: bool
    is_like_xgrammar: bool

    def validate(self, params: Any) -> None:
        """Admit what XGrammar admits, and also what only fastguide can enforce."""
        try:
            self.stock_validate(params)
        except Exception as refusal:
            try:
                self._constraint(params.structured_outputs, None).grammar()
            except (ValueError, TypeError):
                metrics.count("refusals")
                raise refusal from None

    def grammar_for(self, request: Any, owner: Any) -> "_Grammar | None":
        """Make a request's grammar.

        None leaves the request to the stock backend. An exception fails only this request.
        """
        params = request.sampling_params
        config = owner.vllm_config
        try:
            constraint = self._constraint(
                params.structured_outputs, config.structured_outputs_config
            )
            model = ServedModel.of(config, owner.tokenizer)
            guide = model.guide(constraint, params)
            new_matcher = functools.partial(
                guide.matcher, eos_token_ids=model.stop_ids(params), vocab_size=model.width
            )
            grammar = _Grammar(new_matcher, len(model.vocabulary), params.ignore_eos)
        except (ValueError, TypeError) as error:
            if type(getattr(owner, "backend", owner)).__name__ == "XgrammarBackend":
                self._check_fallback(params, error)
            metrics.count("fallbacks")
            logger.warning(
                "fastguide leaves %s to the stock backend: %s", request.request_id, error
            )
            return None
        if self.finishes or wants_finish(params.extra_args or {}):
            reference = weakref.ref(request)
            drafts = config.num_speculative_tokens
            grammar.find_budget = functools.partial(_budget, model, guide, reference, drafts)
        return grammar

    def _check_fallback(self, params: Any, cause: Exception) -> None:
        """Refuse a request that the stock backend would not enforce in full.

        XGrammar ignores keywords that it cannot enforce, and `validate` has let those through.
        vLLM merges a schema that was admitted into the tools' tag, and never looks inside a tag.
        """
        whole = copy.deepcopy(params)  # Validation rewrites a choice in place.
        tag = whole.structured_outputs.structural_tag
        try:
            self.stock_validate(whole)
            if tag:
                for schema in schemas_in(read_spec(tag)):
                    text = schema if isinstance(schema, str) else json.dumps(schema)
                    whole.structured_outputs = StructuredOutputsParams(json=text)
                    self.stock_validate(whole)
        except Exception as refusal:
            metrics.count("refusals")
            raise ValueError(
                f"no backend can enforce this request. fastguide: {cause}. XGrammar: {refusal}"
            ) from None

    def _constraint(self, outputs: Any, settings: Any) -> Constraint:
        kind, text = get_structured_output_key(outputs)
        name, text = ("JSON", ANY_OBJECT) if kind.name == "JSON_OBJECT" else (kind.name, text)
        is_compact, is_closed = (
            getattr(outputs, setting, False) or getattr(settings, setting, False)
            for setting in ("disable_any_whitespace", "disable_additional_properties")
        )
        return Constraint(
            name.lower(),
            text,
            "compact" if is_compact else "flexible",
            False if is_closed else None,
            served_key_order(),
            is_xgrammar=self.is_like_xgrammar,
        )


def _budget(
    model: ServedModel, guide: Guide, reference: Callable[[], Any], drafts: int, taken: int
) -> int | None:
    """Return how many tokens a request has left.

    Only now is it known how long the model has reasoned. It may have ended among drafts.
    """
    request = reference()
    spent = request.num_output_tokens and request.num_output_tokens + drafts
    return model.budget(guide, request.sampling_params, request.num_prompt_tokens, spent - taken)


class XGrammarKernelShim:
    """Stands in for the `xgrammar` module where vLLM masks logits. Its CPU kernel is slow."""

    def __init__(self, xgrammar: Any) -> None:
        self._xgrammar = xgrammar

    def __getattr__(self, name: str) -> Any:
        return getattr(self._xgrammar, name)

    def apply_token_bitmask_inplace(
        self, logits: torch.Tensor, bitmask: torch.Tensor, **options: Any
    ) -> None:
        # vLLM gives the rows that are not among its `indices` a mask that allows every token.
        is_plain = options.keys() <= {"indices"} and len(bitmask) == len(logits)
        if logits.is_cpu and is_plain and logits.dim() == 2:
            apply_bitmask(logits, bitmask)
        else:
            self._xgrammar.apply_token_bitmask_inplace(logits, bitmask, **options)


class _Grammar(StructuredOutputGrammar):  # type: ignore[misc]
    """No method raises, since that would kill the engine. After a fault, it accepts no token."""

    # vLLM fills one tensor for ever, and a numpy array is much quicker to check.
    view: tuple[torch.Tensor | None, NDArray[np.int32]] = (None, allocate_bitmask(0, 1))

    def __init__(
        self, new_matcher: Callable[..., Matcher], vocab_size: int, ignores_stop: bool
    ) -> None:
        self._new_matcher = new_matcher
        self._matcher = new_matcher()
        self._vocab_size = vocab_size
        self._ignores_stop = ignores_stop
        self._tokens: list[int] = []
        self._has_failed = False
        self.find_budget: Callable[[int], int | None] | None = None  # At the first mask.

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        taken = 0
        try:
            if not self._has_failed:
                for token in tokens:
                    if not self._matcher.advance(token):
                        break
                    self._tokens.append(token)
                    taken += 1
        except Exception as error:
            self._fail(error)
        if taken == len(tokens) or (self.is_terminated() and not self._has_failed):
            return True
        self.rollback(taken)
        return False

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        if self._has_failed or self.is_terminated():
            return []
        try:
            valid = tokens[: self._matcher.validate(tokens)]
        except Exception as error:
            self._fail(error)
            return []
        stop_ids = () if self._ignores_stop else self._matcher.eos_token_ids
        return valid[: next((n for n, token in enumerate(valid, 1) if token in stop_ids), None)]

    def rollback(self, num_tokens: int) -> None:
        kept = max(len(self._tokens) - num_tokens, 0)
        try:
            self._matcher.rollback(len(self._tokens) - kept)
        except Exception as error:
            self._fail(error)
        del self._tokens[kept:]

    def fill_bitmask(self, bitmask: torch.Tensor, batch_index: int) -> None:
        tensor, rows = self.view
        if tensor is not bitmask:
            _, rows = _Grammar.view = bitmask, bitmask.numpy()
        try:
            if self.find_budget:
                self._start_budget(self.find_budget)
            if 32 * rows.shape[1] >= self._vocab_size:
                self._matcher.fill_bitmask(rows, batch_index)
            else:  # The tokenizer has more tokens than the model.
                self._matcher.fill_bitmask(whole := allocate_bitmask(1, self._vocab_size))
                rows[batch_index] = whole[0, : rows.shape[1]]
        except Exception as error:
            self._fail(error)
            is_stop = np.isin(np.arange(32 * rows.shape[1]), self._matcher.eos_token_ids)
            rows[batch_index] = np.packbits(is_stop, bitorder="little").view("<i4")

    def is_terminated(self) -> bool:
        """Whether the row has ended.

        vLLM leaves a terminated row unmasked, so one that goes on must not say that it is.
        """
        return self._matcher.is_finished and not self._ignores_stop

    def reset(self) -> None:
        self._has_failed = False
        self.rollback(len(self._tokens))

    def _start_budget(self, find_budget: Callable[[int], int | None]) -> None:
        self.find_budget = None
        matcher = self._new_matcher(max_tokens=find_budget(len(self._tokens)))
        if all(map(matcher.advance, self._tokens)):
            self._matcher = matcher
        else:
            logger.warning("fastguide cannot promise to finish a request: too few tokens are left")

    def _fail(self, error: Exception) -> None:
        logger.error("fastguide failed a request: %r", error)
        metrics.count("failures", not self._has_failed)
        self._has_failed = True
