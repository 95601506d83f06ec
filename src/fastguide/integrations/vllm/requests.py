"""Guided requests inside the sampler. Nothing here raises, since that would kill the engine."""

from collections.abc import Sequence
from typing import Any

import torch

from fastguide.decoding.guide import Guide
from fastguide.decoding.matcher import Matcher
from fastguide.device import apply
from fastguide.errors import LimitError
from fastguide.integrations.vllm.arguments import read_constraint, wants_finish
from fastguide.integrations.vllm.model import ServedModel, logger


class GuidedRequest:
    """A matcher that follows a request's output. If it cannot, the request may only stop."""

    def __init__(self, guide: Guide | None, matcher: Matcher, params: Any) -> None:
        self.guide, self.matcher = guide, matcher
        self.length = 0
        # vLLM applies these first, and they can ban every token that the grammar allows.
        self.has_bans = bool(params.min_tokens or params.allowed_token_ids or params.bad_words)
        self.has_failed = False

    @property
    def needs_host(self) -> bool:
        """An FSM has no budget, and cannot bring back a banned token."""
        matcher = self.matcher
        return (
            self.has_bans
            or self.has_failed
            or matcher._worst is not None
            or matcher._rules.lacks_fsm
        )

    def take(self, tokens: Sequence[int]) -> None:
        self.length += len(tokens)
        try:
            for token in tokens:
                if not self.matcher.advance(token) and not self.matcher.is_finished:
                    raise ValueError(f"the engine took the token {token}, which was masked")
        except Exception as error:
            self.fail(error)

    def rewind(self, length: int) -> None:
        if not self.has_failed:
            self.matcher.rollback(max(len(self.matcher._tokens) - length, 0))
        self.length = length

    def after_drafts(self, drafts: Sequence[int]) -> list[Matcher]:
        """A matcher after each draft token. The rows after an illegal one are never sampled."""
        matchers, matcher = [], self.matcher
        for token in drafts:
            matcher = matcher._tip()
            try:
                is_legal = matcher.advance(token)
            except Exception as error:
                self.fail(error)
                return [self.matcher] * len(drafts)
            matcher = matcher if is_legal else matcher._stopped()
            matchers.append(matcher)
        return matchers

    def fail(self, error: Exception) -> None:
        if not self.has_failed:
            _log_failure(error)
        self.matcher, self.has_failed = self.matcher._stopped(), True


def admit(model: ServedModel, params: Any, prompt_length: int) -> GuidedRequest | None:
    """None for an unguided request."""
    try:
        if (constraint := read_constraint(params.extra_args)) is None:
            return None
        guide = model.guide(constraint, params)
        matcher = model.matcher(guide, params)
        if wants_finish(params.extra_args):
            model.limit(matcher, params, prompt_length)
        return GuidedRequest(guide, matcher, params)
    except Exception as error:
        _log_failure(error)
        return GuidedRequest(None, model.stopping_matcher(params), params)


def mask_rows(
    logits: torch.Tensor, requests: Sequence[GuidedRequest | None], matchers: list[Matcher | None]
) -> torch.Tensor:
    """Mask each row for its matcher, which belongs to the request in that row."""
    has_bans = any(request.has_bans for request in requests if request)
    while True:
        try:
            return apply.mask_unchecked(logits, matchers, has_bans)
        except LimitError as error:
            if error.row is None or not (request := requests[error.row]) or request.has_failed:
                raise
            request.fail(error)
            for row, owner in enumerate(requests):
                matchers[row] = request.matcher if owner is request else matchers[row]


def _log_failure(error: Exception) -> None:
    logger.error("fastguide stopped a request, whose output is incomplete: %r", error)
