"""The drafter inside vLLM's worker. A request's slot is its row.

It follows each request on a row of its own, and the scheduler's masks still decide what is sampled.
So nothing here can make an output wrong, and nothing may raise, since that would kill the engine.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from vllm.distributed import get_tp_group
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.worker.gpu.spec_decode.speculator import BaseSpeculator

from fastguide import Drafts, Guide
from fastguide.integrations.request_drafts import RequestDrafter
from fastguide.integrations.vllm.arguments import constraint_of
from fastguide.integrations.vllm.model import ServedModel
from fastguide.integrations.vllm.new_tokens import NewTokens
from fastguide.integrations.vllm.settings import logger
from fastguide.integrations.vllm.thoughts import Thought, reasoning_parser


@dataclass(slots=True)
class _Request:
    guide: Guide | None
    prompt_length: int
    has_thought: bool  # Whether its grammar may apply only after a thought.
    has_left_grammar: bool = False


class Speculator(BaseSpeculator):  # type: ignore[misc]
    """With tensor parallelism, the first rank drafts for all, so that they cannot disagree."""

    def __init__(self, vllm_config: Any, device: torch.device, req_states: Any) -> None:
        tokenizer = cached_tokenizer_from_config(vllm_config.model_config)
        self._model = model = ServedModel(vllm_config, tokenizer)
        self._states = req_states
        self._device = device
        self._width: int = vllm_config.num_speculative_tokens
        is_parallel = vllm_config.parallel_config.tensor_parallel_size > 1
        self._ranks = get_tp_group() if is_parallel else None
        self._is_drafting = self._ranks is None or self._ranks.is_first_rank
        self._parser = reasoning_parser(vllm_config, tokenizer)
        stop_ids = model.stop_ids(None)
        self._drafter = RequestDrafter(model.vocabulary, model.width, stop_ids, logger)
        # vLLM embeds every draft, so -1 will not do. Its scheduler can cut the drafts at this one.
        self._padding = stop_ids[0]
        self._requests: dict[int, _Request] = {}
        self._thoughts: dict[int, Thought] = {}  # Of the requests that are in one.
        self._known = np.zeros(req_states.max_num_reqs, np.int64)  # Tokens, with the prompt.
        self._new_tokens = NewTokens(req_states, self._width)
        self.enable_adaptive_verification: bool = (
            vllm_config.speculative_config.enable_adaptive_verification
        )
        self.draft_token_confidence_probs = torch.zeros((0, self._width), device=device)

    def init_cudagraph_manager(self, cudagraph_mode: Any) -> None:
        """It has no graphs."""

    def capture(self) -> None:
        """It has no graphs."""

    def reset_state(self) -> None:
        self._drafter.forget()

    def add_request(self, req_index: int, new_req_data: Any) -> None:
        if not self._is_drafting:
            return
        params = new_req_data.sampling_params
        tokens = new_req_data.prefill_token_ids
        guide = self._guide_for(params)
        has_thought = bool(guide and self._parser and params.structured_outputs)
        self._requests[req_index] = _Request(guide, new_req_data.prompt_len, has_thought)
        self._known[req_index] = len(tokens)
        try:
            self._start(req_index, tokens)
        except Exception as error:
            logger.warning("fastguide drafts nothing for a request: %r", error)

    def on_requests_finished(self, finished_req_ids: set[str]) -> None:
        for name in sorted(finished_req_ids):
            slot = self._states.req_id_to_index.get(name)
            if self._requests.pop(slot, None):
                self._thoughts.pop(slot, None)
                self._drafter.release(slot)

    def propose(
        self,
        input_batch: Any,
        *_: Any,
        dummy_run: bool = False,
        num_speculative_tokens: int | None = None,
        **__: Any,
    ) -> torch.Tensor:
        """Return `[requests, width]` drafts, and leave their chances for adaptive verification."""
        count = input_batch.num_reqs
        most = self._width if num_speculative_tokens is None else num_speculative_tokens
        drafts = Drafts.empty(count, 0)
        if most and self._is_drafting and not dummy_run:
            try:
                self._catch_up(input_batch)
                drafts = self._drafter.propose(input_batch.idx_mapping_np[:count], most)
            except Exception as error:
                logger.warning("fastguide drafts nothing for a step: %r", error)
        sent = torch.from_numpy(self._packed(drafts)).to(self._device, non_blocking=True)
        if self._ranks and most and not dummy_run:
            self._ranks.broadcast(sent)
        self.draft_token_confidence_probs = sent[1].view(torch.float32)
        return sent[0].long()

    def _guide_for(self, params: Any) -> Guide | None:
        if params is None:  # A pooling request.
            return None
        try:
            constraint = self._model.structured_constraint(params) or constraint_of(params)
            return constraint and self._model.guide(constraint, params)
        except Exception as error:  # The stock backend has taken it.
            logger.debug("fastguide drafts for a request without its grammar: %r", error)
            return None

    def _start(self, slot: int, tokens: Sequence[int]) -> None:
        """Follow a request from its prompt on. One that is resumed has an output already."""
        request = self._requests[slot]
        request.has_left_grammar = False
        self._thoughts.pop(slot, None)
        if self._follow(slot, request.guide, tokens, request.prompt_length):
            self._leave_grammar(slot, tokens)

    def _follow(self, slot: int, guide: Guide | None, tokens: Sequence[int], start: int) -> bool:
        """Start a row whose guide applies from `tokens[start]` on. Return whether it is refused."""
        self._drafter.start(slot, guide, tokens[:start])
        written = np.array([tokens[start:]], np.int64)
        return bool(written.size and self._drafter.advance(np.array([slot]), written))

    def _leave_grammar(self, slot: int, tokens: Sequence[int]) -> None:
        """Go on in free text, where a request's tokens do not fit its grammar: it is thinking."""
        request = self._requests[slot]
        self._follow(slot, None, tokens, request.prompt_length)
        is_thinking = request.has_thought and not request.has_left_grammar
        request.has_left_grammar = True
        if is_thinking:
            self._thoughts[slot] = Thought(self._parser, tokens[: request.prompt_length])
            self._think(slot, tokens[request.prompt_length :])

    def _think(self, slot: int, new_tokens: Sequence[int]) -> None:
        thought = self._thoughts[slot]
        if (start := thought.answer_start(new_tokens)) is not None:
            del self._thoughts[slot]
            self._follow(slot, self._requests[slot].guide, thought.tokens, start)

    def _catch_up(self, input_batch: Any) -> None:
        """Give each row the tokens that its request has gained, with one read from the device."""
        count = input_batch.num_reqs
        slots = input_batch.idx_mapping_np[:count]
        gathered = self._new_tokens.gather(input_batch.idx_mapping[:count]).cpu().numpy()
        lengths = gathered[:, 0]
        tokens, is_behind = self._new_tokens.select(gathered, lengths - self._known[slots])
        self._known[slots] = lengths
        refused = self._drafter.advance(slots, tokens)
        if self._thoughts:
            for slot, new in zip(slots.tolist(), tokens.tolist(), strict=True):
                if slot in self._thoughts:
                    self._think(slot, [token for token in new if token >= 0])
        for slot in refused:
            self._leave_grammar(slot, self._read_all(slot))
        for slot in slots[is_behind].tolist():  # After steps that asked for no drafts.
            self._start(slot, self._read_all(slot))

    def _read_all(self, slot: int) -> list[int]:
        tokens: list[int] = self._states.all_token_ids.gpu[slot, : self._known[slot]].tolist()
        return tokens

    def _packed(self, drafts: Drafts) -> NDArray[np.int32]:
        """The ids, and then each one's chance if those before it are right, for one upload."""
        count, most = drafts.token_ids.shape
        packed = np.zeros((2, count, self._width), np.int32)
        packed[0] = self._padding
        is_drafted = drafts.token_ids >= 0
        np.copyto(packed[0, :, :most], drafts.token_ids, "unsafe", is_drafted)
        if self.enable_adaptive_verification and most:
            before = np.pad(drafts.chances[:, :-1], ((0, 0), (1, 0)), constant_values=1)
            chances = packed[1, :, :most].view(np.float32)
            np.divide(drafts.chances, before, out=chances, where=is_drafted)
        return packed
