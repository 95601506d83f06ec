"""The plugin that vLLM loads in each process. It changes nothing unless it is asked to.

vLLM has no way to register a structured-output backend, so this wraps private functions.
"""

import functools
import inspect
import warnings
from typing import Any

from fastguide.integrations.vllm.settings import (
    FINISH,
    LIKE_XGRAMMAR,
    SWITCH,
    is_on,
    logger,
    metrics_folder,
)

# How vLLM 0.32 and 0.35 spell the hook. The argument beside the request has the engine's config.
_HOOKS = (("self", "request"), ("request", "backend"))
_GRAMMAR_METHODS = {
    *("accept_tokens", "validate_tokens", "rollback"),
    *("fill_bitmask", "is_terminated", "reset"),
}


def register() -> None:
    # The engine's processes inherit the name. The logits processor is imported too late for that.
    metrics_folder()
    if not is_on(SWITCH):
        if needless := [name for name in (FINISH, LIKE_XGRAMMAR) if is_on(name)]:
            warnings.warn(f"{needless[0]} has no effect without {SWITCH}=1", stacklevel=1)
        return
    try:
        from vllm.v1.structured_output import StructuredOutputManager, backend_xgrammar, utils
        from vllm.v1.structured_output.backend_types import StructuredOutputGrammar

        create = StructuredOutputManager._create_grammar  # noqa: SLF001
        validate = backend_xgrammar.validate_xgrammar_grammar
    except (ImportError, AttributeError) as error:
        raise _incompatible_version(str(error)) from error
    if hasattr(create, "is_fastguide"):
        return
    names = tuple(inspect.signature(create).parameters)
    if names not in _HOOKS or len(inspect.signature(validate).parameters) != 1:
        raise _incompatible_version(f"_create_grammar takes {names}, or its validation has changed")
    if changed := StructuredOutputGrammar.__abstractmethods__ ^ _GRAMMAR_METHODS:
        raise _incompatible_version(f"a grammar's methods differ in {sorted(changed)}")

    from fastguide import Vocabulary, choice_guide
    from fastguide.integrations.request_grammar import served_key_order
    from fastguide.integrations.vllm import backend

    served_key_order()  # A misspelt one stops the server, and not each request.
    finishes = is_on(FINISH)
    hooks = backend.Hooks(validate, finishes, is_on(LIKE_XGRAMMAR))
    # A first guide compiles the kernels, for which no request should have to wait.
    choice_guide([""], Vocabulary([b"a", None], 1)).matcher(max_tokens=1 if finishes else None)

    @functools.wraps(create)
    def create_grammar(*arguments: Any, **named: Any) -> Any:
        given = dict(zip(names, arguments, strict=False)) | named
        request = given.pop("request")
        (owner,) = given.values()
        return hooks.grammar_for(request, owner) or create(*arguments, **named)

    create_grammar.is_fastguide = True  # type: ignore[attr-defined]
    is_static = names[0] != "self"
    StructuredOutputManager._create_grammar = (  # noqa: SLF001
        staticmethod(create_grammar) if is_static else create_grammar
    )
    backend_xgrammar.validate_xgrammar_grammar = hooks.validate
    if hasattr(utils, "xgr"):
        utils.xgr = backend.XGrammarKernelShim(utils.xgr)
    logger.info("fastguide serves structured outputs")


def _incompatible_version(cause: str) -> RuntimeError:
    return RuntimeError(
        f"fastguide's backend does not fit this vLLM: {cause}. Upgrade fastguide, or unset "
        f"{SWITCH} and use --logits-processors fastguide.integrations.vllm:VLLMGuideProcessor"
    )
