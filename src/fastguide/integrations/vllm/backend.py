"""Structured-output requests, as vLLM's scheduler drives them."""

import copy
import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from vllm.v1.structured_output.backend_types import StructuredOutputGrammar
from vllm.v1.structured_output.request import get_structured_output_key

from fastguide.decoding.bitmask import allocate_bitmask
from fastguide.decoding.matcher import Matcher
from fastguide.device import kernels
from fastguide.integrations.serving import Constraint
from fastguide.integrations.vllm.arguments import ANY_OBJECT, wants_finish
from fastguide.integrations.vllm.model import ServedModel, logger

Validator = Callable[[Any], None]


def validate(stock: Validator, params: Any) -> None:
    """Admit what XGrammar admits, and also what only fastguide can enforce."""
    try:
        stock(params)
    except Exception as refusal:
        try:
            _constraint(params.structured_outputs, None).grammar()
        except (ValueError, TypeError):
            raise refusal from None


def grammar_for(
    request: Any, owner: Any, stock_validate: Validator, finishes: bool
) -> "_Grammar | None":
    """None leaves the request to the stock backend. An exception fails only this request."""
    params, config = request.sampling_params, owner.vllm_config
    try:
        constraint = _constraint(params.structured_outputs, config.structured_outputs_config)
        model = ServedModel.of(config, owner.tokenizer)
        matcher = model.matcher(model.guide(constraint, params), params)
    except (ValueError, TypeError) as error:
        logger.warning("fastguide leaves %s to the stock backend: %s", request.request_id, error)
        if type(getattr(owner, "backend", owner)).__name__ == "XgrammarBackend":
            stock_validate(copy.deepcopy(params))  # It would ignore what it cannot enforce.
        return None
    grammar = _Grammar(matcher, params.ignore_eos)
    if finishes or wants_finish(params.extra_args or {}):
        drafts = config.num_speculative_tokens
        grammar.before_first_mask = functools.partial(_limit, model, weakref.ref(request), drafts)
    return grammar


def _limit(model: ServedModel, reference: Callable[[], Any], drafts: int, matcher: Matcher) -> None:
    """Only now is it known how long the model has reasoned. It may have ended among drafts."""
    request = reference()
    spent = request.num_output_tokens and request.num_output_tokens + drafts
    model.limit(matcher, request.sampling_params, request.num_prompt_tokens, spent)


def _constraint(outputs: Any, settings: Any) -> Constraint:
    kind, text = get_structured_output_key(outputs)
    name, text = ("JSON", ANY_OBJECT) if kind.name == "JSON_OBJECT" else (kind.name, text)
    is_compact, is_closed = (
        getattr(outputs, setting, False) or getattr(settings, setting, False)
        for setting in ("disable_any_whitespace", "disable_additional_properties")
    )
    whitespace = "compact" if is_compact else "flexible"
    return Constraint(name.lower(), text, whitespace, False if is_closed else None)


class QuickerMasking:
    """Stands in for the `xgrammar` module where vLLM masks logits. Its CPU kernel is slow."""

    def __init__(self, xgrammar: Any) -> None:
        self._xgrammar = xgrammar

    def __getattr__(self, name: str) -> Any:
        return getattr(self._xgrammar, name)

    def apply_token_bitmask_inplace(
        self, logits: torch.Tensor, bitmask: torch.Tensor, **options: Any
    ) -> None:
        is_plain = options.keys() <= {"indices"} and len(bitmask) == len(logits)
        if not (logits.is_cpu and is_plain and logits.dim() == 2):
            self._xgrammar.apply_token_bitmask_inplace(logits, bitmask, **options)
            return
        chosen = options.get("indices")
        masked = range(len(logits)) if chosen is None else set(map(int, chosen))
        rows = [row if row in masked else kernels.UNMASKED for row in range(len(logits))]
        kernels.kernel_for(logits).mask(logits, logits, bitmask.contiguous(), rows)


class _Grammar(StructuredOutputGrammar):  # type: ignore[misc]
    """No method raises, since that would kill the engine. After a fault, it accepts no token."""

    # vLLM fills one tensor for ever, and a numpy array is much quicker to check.
    _view: tuple[torch.Tensor | None, NDArray[np.int32]] = (None, allocate_bitmask(0, 1))

    def __init__(self, matcher: Matcher, ignores_stop: bool) -> None:
        self._matcher = matcher
        self._ignores_stop = ignores_stop
        self._has_failed = False
        self.before_first_mask: Callable[[Matcher], None] | None = None

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        matcher, taken = self._matcher, 0
        try:
            for token in () if self._has_failed else tokens:
                if not matcher.advance(token):
                    if self.is_terminated():
                        return True
                    break
                taken += 1
        except Exception as error:
            self._fail(error)
        if taken < len(tokens):
            matcher.rollback(taken)
        return taken == len(tokens)

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        trial, valid = self._matcher._tip(), []
        try:
            for token in () if self._has_failed else tokens:
                if (trial.is_finished and not self._ignores_stop) or not trial.advance(token):
                    break
                valid.append(token)
        except Exception as error:
            self._fail(error)
        return valid

    def rollback(self, num_tokens: int) -> None:
        self._matcher.rollback(min(num_tokens, len(self._matcher._tokens)))

    def fill_bitmask(self, bitmask: torch.Tensor, batch_index: int) -> None:
        tensor, rows = self._view
        if tensor is not bitmask:
            _, rows = _Grammar._view = bitmask, bitmask.numpy()
        try:
            if prepare := self.before_first_mask:
                self.before_first_mask = None
                prepare(self._matcher)
            _fill(self._matcher, rows, batch_index)
        except Exception as error:
            self._fail(error)
            _fill(self._matcher._stopped(), rows, batch_index)

    def is_terminated(self) -> bool:
        """vLLM leaves a terminated row unmasked, so one that goes on must not say that it is."""
        return self._matcher.is_finished and not self._ignores_stop

    def reset(self) -> None:
        self._matcher.reset()
        self._has_failed = False

    def _fail(self, error: Exception) -> None:
        logger.error("fastguide failed a request: %r", error)
        self._has_failed = True


def _fill(matcher: Matcher, rows: NDArray[np.int32], row: int) -> None:
    if rows.shape[1] >= matcher._rules.row_words:
        matcher.fill_bitmask(rows, row)
    else:  # The tokenizer has more tokens than the model.
        whole = allocate_bitmask(1, matcher._rules.vocab_size)
        matcher.fill_bitmask(whole)
        rows[row] = whole[0, : rows.shape[1]]
