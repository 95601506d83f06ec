"""The served model, as far as guiding needs it: its tokens, and each request's guide."""

from typing import Any

from vllm.v1.structured_output.request import get_structured_output_key

from fastguide import Guide, Vocabulary
from fastguide.integrations.request_grammar import Constraint, served_constraint, served_guide
from fastguide.integrations.switches import is_on
from fastguide.integrations.vllm.arguments import ANY_OBJECT, has_budget
from fastguide.integrations.vllm.metrics import metrics
from fastguide.integrations.vllm.settings import LIKE_XGRAMMAR

_BLANK = Constraint("choice", '[""]')


class ServedModel:
    def __init__(self, vllm_config: Any, tokenizer: Any) -> None:
        if tokenizer is None:
            raise ValueError("fastguide needs the tokenizer; leave out skip_tokenizer_init")
        self.vocabulary = Vocabulary.from_tokenizer(tokenizer)
        self.width: int = vllm_config.model_config.get_vocab_size()
        self._max_length: int = vllm_config.model_config.max_model_len
        self._settings = vllm_config.structured_outputs_config

    def structured_constraint(self, params: Any) -> Constraint | None:
        """Read a request's `structured_outputs`, into which vLLM has put its format and tools."""
        if (outputs := params.structured_outputs) is None:
            return None
        kind, text = get_structured_output_key(outputs)
        name, text = ("JSON", ANY_OBJECT) if kind.name == "JSON_OBJECT" else (kind.name, text)
        is_compact, is_closed = (
            getattr(outputs, setting, False) or getattr(self._settings, setting, False)
            for setting in ("disable_any_whitespace", "disable_additional_properties")
        )
        return served_constraint(
            name.lower(),
            text,
            whitespace="compact" if is_compact else "flexible",
            extra_keys=False if is_closed else None,
            is_xgrammar=is_on(LIKE_XGRAMMAR),
        )

    def admit(self, constraint: Constraint, params: Any, prompt_length: int) -> None:
        """Count a request, and raise a `ValueError` if it cannot be served as it asks."""
        stop_ids = self.stop_ids(params)
        guide = served_guide(constraint, self.vocabulary, stop_ids, metrics.record_lookup)
        budget = self.budget(params, prompt_length)
        guide.matcher(max_tokens=budget, eos_token_ids=stop_ids, vocab_size=self.width)

    def guide(self, constraint: Constraint, params: Any) -> Guide:
        return served_guide(constraint, self.vocabulary, self.stop_ids(params))

    def blank_guide(self, params: Any) -> Guide:
        """One that allows only stop tokens."""
        return served_guide(_BLANK, self.vocabulary, self.stop_ids(params))

    def budget(self, params: Any, prompt_length: int) -> int | None:
        """The tokens within which a request must finish, or None if it need not."""
        room = self._max_length - prompt_length
        return min(params.max_tokens or room, room) if has_budget(params) else None

    def stop_ids(self, params: Any) -> tuple[int, ...]:
        end = min(self.width, len(self.vocabulary))
        named = params.all_stop_token_ids if params else ()
        usable = tuple(sorted(token for token in named if 0 <= token < end))
        return usable or self.vocabulary.eos_token_ids
