"""Structured-output requests, as vLLM's scheduler drives them."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from vllm.v1.structured_output.backend_types import StructuredOutputGrammar

from fastguide import GrammarError, Matcher, allocate_bitmask
from fastguide.integrations.request_budget import RequestBudget
from fastguide.integrations.vllm.admission import may_fall_back
from fastguide.integrations.vllm.bans import Bans
from fastguide.integrations.vllm.metrics import metrics
from fastguide.integrations.vllm.model import ServedModel
from fastguide.integrations.vllm.settings import logger


def admit(
    stock_validate: Callable[[Any], None], model: ServedModel, params: Any, prompt_length: int
) -> None:
    """Refuse a request, in the front process, unless some backend will enforce all of it."""
    if constraint := model.structured_constraint(params):
        try:
            model.admit(constraint, params, prompt_length)
        except GrammarError as error:
            if not may_fall_back(constraint, error):
                raise
            try:
                stock_validate(params)
            except Exception:
                raise error from None


def grammar_for(request: Any, owner: Any) -> "_Grammar | None":
    """Make a request's grammar.

    None leaves the request to the stock backend. An exception fails only this request.
    """
    params = request.sampling_params
    config = owner.vllm_config
    model = ServedModel(config, owner.tokenizer)
    constraint = model.structured_constraint(params)
    assert constraint is not None
    try:
        guide = model.guide(constraint, params)
    except GrammarError as error:
        if not may_fall_back(constraint, error):
            raise
        metrics.count("fallbacks")
        logger.warning("fastguide leaves %s to the stock backend: %s", request.request_id, error)
        return None
    new_matcher = functools.partial(
        guide.matcher, eos_token_ids=model.stop_ids(params), vocab_size=model.width
    )
    grammar = _Grammar(new_matcher(), len(model.vocabulary), params.ignore_eos)
    if (budget := model.budget(params, request.num_prompt_tokens)) is not None:
        reference = weakref.proxy(request)
        drafts = config.num_speculative_tokens
        grammar.budget = RequestBudget(
            budget, new_matcher, lambda: reference.num_output_tokens, drafts, logger
        )
    settings = config.structured_outputs_config
    if not settings.reasoning_parser or settings.enable_in_reasoning:  # A thought has no mask.
        grammar.bans = Bans.taken_from(request, model.width)
    return grammar


class _Grammar(StructuredOutputGrammar):  # type: ignore[misc]
    """No method raises, since that would kill the engine. After a fault, it accepts no token."""

    # vLLM fills one tensor for ever, and a numpy array is much quicker to check.
    view: tuple[torch.Tensor | None, NDArray[np.int32]] = (None, allocate_bitmask(0, 1))

    def __init__(self, matcher: Matcher, vocab_size: int, ignores_stop: bool) -> None:
        self._matcher = matcher
        self._vocab_size = vocab_size
        self._ignores_stop = ignores_stop
        self._tokens: list[int] = []
        self._has_failed = False
        self.budget: RequestBudget | None = None
        self.bans: Bans | None = None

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
            if self.budget:
                self._matcher = self.budget.fit(self._matcher, self._tokens)
            if 32 * rows.shape[1] >= self._vocab_size:
                self._matcher.fill_bitmask(rows, batch_index)
            else:  # The tokenizer has more tokens than the model.
                self._matcher.fill_bitmask(whole := allocate_bitmask(1, self._vocab_size))
                rows[batch_index] = whole[0, : rows.shape[1]]
            if self.bans:
                self.bans.apply(rows[batch_index], self._tokens)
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

    def _fail(self, error: Exception) -> None:
        logger.error("fastguide failed a request: %r", error)
        metrics.count("failures", not self._has_failed)
        self._has_failed = True
