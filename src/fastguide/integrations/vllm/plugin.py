"""The plugin that vLLM loads in each process. It offers the drafter, and may install the backend.

vLLM has no way to register a structured-output backend, so this wraps private functions.
"""

import contextlib
import functools
import inspect
import warnings
from typing import Any

from fastguide.integrations.switches import is_on
from fastguide.integrations.vllm.settings import (
    DRAFT_METHOD,
    FINISH,
    LIKE_XGRAMMAR,
    SWITCH,
    logger,
    metrics_folder,
)

# How vLLM 0.32 and 0.36 spell the hook. The argument beside the request has the engine's config.
_HOOKS = (("self", "request"), ("request", "backend"))
_GRAMMAR_METHODS = {
    *("accept_tokens", "validate_tokens", "rollback"),
    *("fill_bitmask", "is_terminated", "reset"),
}


def register() -> None:
    # The engine's processes inherit the name. The logits processor is imported too late for that.
    metrics_folder()
    with contextlib.suppress(ImportError):  # An older vLLM has no such hook.
        from vllm.v1.worker.gpu.spec_decode.speculator_config import register_speculative_method

        register_speculative_method(DRAFT_METHOD, f"{__package__}.draft_config.DraftConfig")
    if is_on(SWITCH):
        _install_backend()
    elif needless := [name for name in (FINISH, LIKE_XGRAMMAR) if is_on(name)]:
        warnings.warn(f"{needless[0]} has no effect without {SWITCH}=1", stacklevel=1)


def _install_backend() -> None:
    try:
        from vllm.v1.structured_output import StructuredOutputManager, backend_xgrammar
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
    from fastguide.integrations.request_grammar import served_constraint
    from fastguide.integrations.vllm import admission, backend

    served_constraint("json", "{}")  # A misspelt setting stops the server, and not each request.
    is_on(LIKE_XGRAMMAR)
    # A first guide compiles the kernels, for which no request should have to wait.
    choice_guide([""], Vocabulary([b"a", None], 1)).matcher(max_tokens=1 if is_on(FINISH) else None)

    @functools.wraps(create)
    def create_grammar(*arguments: Any, **named: Any) -> Any:
        given = dict(zip(names, arguments, strict=False)) | named
        request = given.pop("request")
        (owner,) = given.values()
        return backend.grammar_for(request, owner) or create(*arguments, **named)

    create_grammar.is_fastguide = True  # type: ignore[attr-defined]
    is_static = names[0] != "self"
    StructuredOutputManager._create_grammar = (  # noqa: SLF001
        staticmethod(create_grammar) if is_static else create_grammar
    )
    # XGrammar would refuse what only fastguide can enforce, and takes long to convert the rest.
    backend_xgrammar.validate_xgrammar_grammar = lambda params: None
    admission.add_check(functools.partial(backend.admit, validate))
    logger.info("fastguide serves structured outputs")


def _incompatible_version(cause: str) -> RuntimeError:
    return RuntimeError(
        f"fastguide's backend does not fit this vLLM: {cause}. Upgrade fastguide, or unset "
        f"{SWITCH} and use --logits-processors fastguide.integrations.vllm:VLLMGuideProcessor"
    )
