"""Checking a request in vLLM's front process, the last place where it can be answered with 400."""

import functools
from collections.abc import Callable
from typing import Any

from vllm.exceptions import VLLMValidationError
from vllm.v1.engine.input_processor import InputProcessor

from fastguide import UnsupportedError
from fastguide.grammar.tools.structural_tags import holds_other_languages, read_spec
from fastguide.integrations.host_checks import check_attributes
from fastguide.integrations.request_grammar import Constraint
from fastguide.integrations.vllm.metrics import metrics
from fastguide.integrations.vllm.model import ServedModel

_checks: list[Callable[[ServedModel, Any, int], None]] = []


def add_check(check: Callable[[ServedModel, Any, int], None]) -> None:
    """Have each request checked, by its model, its parameters and the length of its prompt.

    vLLM's own hooks for that come before the prompt and the stop tokens are known.
    """
    if not _checks:
        check_attributes("vLLM", InputProcessor, "process_inputs")
        InputProcessor.process_inputs = _with_checks(InputProcessor.process_inputs)
    _checks.append(check)


def may_fall_back(constraint: Constraint, error: Exception) -> bool:
    """Whether the stock backend enforces all of a constraint that fastguide has refused.

    XGrammar skips what it does not know in a schema or a regex, but refuses an unknown format.
    """
    if not isinstance(error, UnsupportedError) or constraint.kind != "structural_tag":
        return False
    return not holds_other_languages(read_spec(constraint.text))


def _with_checks(process_inputs: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(process_inputs)
    def process_and_check(processor: Any, *arguments: Any, **named: Any) -> Any:
        request = process_inputs(processor, *arguments, **named)
        params = request.sampling_params
        if params is None or processor.tokenizer is None:
            return request
        if params.structured_outputs is None and not params.extra_args:
            return request
        # vLLM 0.36 stops at the generation config's tokens only after this has run again, as it
        # does on the way to an engine in another process. Here, unguided text would follow them.
        params.__post_init__()
        prompt = request.prompt_token_ids or request.prompt_embeds
        model = ServedModel(processor.vllm_config, processor.tokenizer)
        try:
            for check in _checks:
                check(model, params, len(prompt))
        except (ValueError, TypeError) as error:
            metrics.count("refusals")
            raise VLLMValidationError(str(error)) from None
        return request

    return process_and_check
