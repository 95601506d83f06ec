"""The served model, as far as guiding needs it: its tokens, and each request's stop ids."""

import logging
import weakref
from typing import Any

from fastguide.decoding.guide import Guide
from fastguide.decoding.matcher import Matcher
from fastguide.integrations.serving import Constraint, shared_guides
from fastguide.native.locks import new_lock
from fastguide.vocabulary import Vocabulary

logger = logging.getLogger("vllm.fastguide")  # Only the loggers under "vllm" have a handler.

_BLANK = Constraint("choice", '[""]')
_lock = new_lock()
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
        return shared_guides.get(constraint, self.vocabulary, self.stop_ids(params))

    def matcher(self, guide: Guide, params: Any) -> Matcher:
        return Matcher(guide._rules_for(self.stop_ids(params), self.width))

    def limit(self, matcher: Matcher, params: Any, prompt_length: int, spent: int = 0) -> None:
        """Give a matcher what is left of its request's tokens as a budget, if that is enough."""
        room = self._max_length - prompt_length
        try:
            matcher._limit(min(params.max_tokens or room, room) - spent)
        except ValueError as error:
            logger.warning("fastguide cannot promise to finish a request: %s", error)

    def stopping_matcher(self, params: Any) -> Matcher:
        """One that allows only the request's stop tokens."""
        return self.matcher(self.guide(_BLANK, params), params)

    def stop_ids(self, params: Any) -> tuple[int, ...]:
        end = min(self.width, len(self.vocabulary))
        named = params.all_stop_token_ids if params else ()
        usable = tuple(sorted(token for token in named if 0 <= token < end))
        return usable or self.vocabulary.eos_token_ids
