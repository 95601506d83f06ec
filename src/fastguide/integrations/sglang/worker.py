"""The drafter inside SGLang's scheduler: its n-gram worker, with our trees in place of a corpus."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np
from numpy.typing import NDArray
from sglang.srt.speculative import ngram_worker

from fastguide import Drafts, Guide
from fastguide.integrations.host_checks import check_attributes
from fastguide.integrations.request_drafts import RequestDrafter
from fastguide.integrations.sglang.grammar import Model, guided_request_of, logger


@dataclass(slots=True)
class _Followed:
    request: Any
    row: int
    guide: Guide | None
    written: int  # The tokens of its output that the row has seen.


class Trees:
    """Stands in for SGLang's corpus of n-grams, which would share each request's text with all.

    Args:
        nodes: In a tree. The first is the request's newest token.
    """

    def __init__(self, model: Model, nodes: int, branches: bool) -> None:
        self.requests: Sequence[Any] = ()  # Those of the step.
        self._nodes = nodes
        self._branches = branches
        self._padding = model.stop_ids[0]
        self._drafter = RequestDrafter(model.vocabulary, model.width, model.stop_ids, logger)
        self._followed: dict[str, _Followed] = {}
        self._free_rows: list[int] = []

    def batch_get(
        self, names: list[str], ends: list[list[int]], lengths: list[int]
    ) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """Return each tree's tokens, and for each node which nodes lead to it, both flat.

        `ends` are the requests' last tokens, and `lengths` count their prompts too. They include
        tokens of an overlapped step, which a request's own list lacks as yet.
        """
        try:
            rows = self._catch_up(ends, lengths)
            drafts = self._drafter.propose(rows, self._nodes - 1, self._branches)
        except Exception as error:  # It would stop the scheduler.
            logger.warning("fastguide drafts nothing for a step: %r", error)
            drafts = Drafts.empty(len(names), self._nodes - 1)
        is_drafted = drafts.token_ids >= 0
        tokens = np.where(is_drafted, drafts.token_ids, self._padding)
        tokens = np.column_stack([[end[-1] for end in ends], tokens])
        # Padding hangs from the last real node, as one chain, so that no two siblings are alike.
        parents = np.where(is_drafted, drafts.parents + 1, np.arange(self._nodes - 1))
        leads_to = np.tile(np.eye(self._nodes, dtype=bool), (len(names), 1, 1))
        trees = np.arange(len(names))
        for node in range(1, self._nodes):
            leads_to[:, node] |= leads_to[trees, parents[:, node - 1]]
        return tokens.ravel(), leads_to.ravel()

    def erase_match_state(self, names: list[str]) -> None:
        """Learn how some requests have ended, and free their rows."""
        for name in sorted(names):  # Every rank must learn in the same order.
            if followed := self._followed.pop(name, None):
                row = np.array([followed.row])
                rest = np.array([followed.request.output_ids[followed.written :]], np.int64)
                with contextlib.suppress(Exception):  # It would stop the scheduler.
                    self._drafter.advance(row, rest)
                    self._drafter.propose(row, 0)
                self._drafter.release(followed.row)
                self._free_rows.append(followed.row)

    def reset(self) -> None:
        self.erase_match_state(list(self._followed))
        self._drafter.forget()

    def synchronize(self) -> None:
        """It has no thread to wait for."""

    def _catch_up(self, ends: list[list[int]], lengths: list[int]) -> NDArray[np.int64]:
        rows = []
        gained = []
        for request, end, length in zip(self.requests, ends, lengths, strict=True):
            followed = self._follow(request)
            written = length - len(request.origin_input_ids_unpadded)
            listed = request.output_ids[followed.written : written]
            pending = max(written - followed.written - len(listed), 0)
            gained.append([*listed, *end[len(end) - pending :]])
            followed.written = written
            rows.append(followed.row)
        tokens = np.full((len(rows), max(map(len, gained), default=0)), -1, np.int64)
        for own, new in zip(tokens, gained, strict=True):
            own[: len(new)] = new
        chosen = np.array(rows, np.int64)
        self._drafter.advance(chosen, tokens)
        return chosen

    def _follow(self, request: Any) -> _Followed:
        """Start a row for a new request, and again when its thought ends and its grammar starts."""
        followed = self._followed.get(request.rid)
        guided = guided_request_of(request)
        guide = guided.guide if guided and guided.tokens else None
        if followed and followed.request is request and followed.guide is guide:
            return followed
        if followed:
            row = followed.row
        else:
            row = self._free_rows.pop() if self._free_rows else len(self._followed)
        thought = max(len(request.output_ids) - len(guided.tokens), 0) if guided and guide else 0
        context = [*request.origin_input_ids_unpadded, *request.output_ids[:thought]]
        self._drafter.start(row, guide, context)
        followed = self._followed[request.rid] = _Followed(request, row, guide, thought)
        return followed


class Worker(ngram_worker.NGRAMWorker):  # type: ignore[misc]
    def __init__(self, *arguments: Any, **named: Any) -> None:
        private = "_prepare_draft_tokens", "_update_ngram_corpus"
        check_attributes("SGLang", ngram_worker.NGRAMWorker, "insert_prompt_tails", *private)
        with mock.patch.object(ngram_worker, "NgramCorpus"):  # Making it would compile C++.
            super().__init__(*arguments, **named)
        config = self.model_runner.model_config
        model = Model.of(self.target_worker.tokenizer, config.vocab_size, config.hf_eos_token_id)
        self.ngram_corpus = Trees(model, self.draft_token_num, branches=self.topk > 1)
        # SGLang passes so many of a request's last tokens, which must cover one step's.
        self.max_trie_depth: int = max(self.max_trie_depth, self.draft_token_num)

    def insert_prompt_tails(self, batch: Any) -> None:
        """A row reads its prompt when it starts."""

    def _update_ngram_corpus(self, batch: Any) -> None:
        """A row reads its new tokens when it drafts."""

    def _prepare_draft_tokens(self, batch: Any) -> Any:
        self.ngram_corpus.requests = batch.reqs
        return super()._prepare_draft_tokens(batch)
