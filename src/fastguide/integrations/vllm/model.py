"""The served model, as far as guiding needs it: its tokens, and each request's stop ids."""

import weakref
from typing import Any

from fastguide import GrammarError, Guide, Vocabulary
from fastguide.integrations.request_grammar import Constraint, served_guide
from fastguide.integrations.vllm.metrics import metrics
from fastguide.integrations.vllm.settings import logger
from fastguide.locks import Rank, new_lock

_BLANK = Constraint("choice", '[""]')
_lock = new_lock(Rank.SERVER)
_models: "weakref.WeakKeyDictionary[Any, ServedModel]" = weakref.WeakKeyDictionary()


class ServedModel:
    def __init__(self, vllm_config: Any, tokenizer: Any) -> None:
        if tokenizer is None:
            raise ValueError("fastguide needs the tokenizer; leave out skip_tokenizer_init")
        self.vocabulary = Vocabulary.from_tokenizer(tokenizer)
        self.width: int = vllm_config.model_config.get_vocab_size()
        self._max_length: int = vllm_config.model_config.max_model_len

    @classmethod
    def of(cls, vllm_config: Any, tokenizer: Any) -> "ServedModel":
        with _lock:
            if tokenizer not in _models:
                _models[tokenizer] = cls(vllm_config, tokenizer)
            return _models[tokenizer]

    def guide(self, constraint: Constraint, params: Any) -> Guide:
        stop_ids = self.stop_ids(params)
        return served_guide(constraint, self.vocabulary, stop_ids, metrics.record_lookup)

    def blank_guide(self, params: Any) -> Guide:
        """One that allows only stop tokens."""
        return served_guide(_BLANK, self.vocabulary, self.stop_ids(params))

    def budget(self, guide: Guide, params: Any, prompt_length: int, spent: int = 0) -> int | None:
        """What is left of a request's tokens, if that is enough to finish."""
        room = self._max_length - prompt_length
        budget: int = min(params.max_tokens or room, room) - spent
        try:
            stop_ids = self.stop_ids(params)
            guide.matcher(max_tokens=budget, eos_token_ids=stop_ids, vocab_size=self.width)
        except GrammarError:  # Such as a limit on work, which says nothing about the budget.
            raise
        except ValueError as error:
            logger.warning("fastguide cannot promise to finish a request: %s", error)
            return None
        return budget

    def stop_ids(self, params: Any) -> tuple[int, ...]:
        end = min(self.width, len(self.vocabulary))
        named = params.all_stop_token_ids if params else ()
        usable = tuple(sorted(token for token in named if 0 <= token < end))
        return usable or self.vocabulary.eos_token_ids
