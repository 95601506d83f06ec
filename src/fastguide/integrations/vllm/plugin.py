"""The plugin that vLLM loads in each process. It changes nothing unless it is asked to.

vLLM has no way to register a structured-output backend, so this wraps private functions.
"""

import functools
import inspect
import logging
import multiprocessing
import os
import secrets
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

SWITCH = "FASTGUIDE_VLLM_BACKEND"
FINISH = "FASTGUIDE_VLLM_FINISH"
LIKE_XGRAMMAR = "FASTGUIDE_VLLM_LIKE_XGRAMMAR"
_METRICS_FOLDER = "_FASTGUIDE_VLLM_METRICS"

logger = logging.getLogger("vllm.fastguide")  # Only the loggers under "vllm" have a handler.

# How vLLM 0.32 and 0.35 spell the hook. The argument beside the request has the engine's config.
_HOOKS = (("self", "request"), ("request", "backend"))
_GRAMMAR_METHODS = {
    *("accept_tokens", "validate_tokens", "rollback"),
    *("fill_bitmask", "is_terminated", "reset"),
}


def is_on(variable: str) -> bool:
    value = os.environ.get(variable, "").lower()
    if value not in ("", "0", "false", "1", "true"):
        raise ValueError(f"{variable} must be 1 or 0, got {value!r}")
    return value in ("1", "true")


def metrics_folder() -> tuple[Path, bool]:
    """Where a server's processes write their metrics, and whether this one chose the place."""
    inherited, ending = os.environ.get(_METRICS_FOLDER, ""), f"-{os.getpid()}"
    # An engine's processes come from `multiprocessing`. Any other child is a server of its own.
    is_engine = multiprocessing.parent_process() or "--multiprocessing-fork" in sys.orig_argv
    if not inherited.endswith(ending) and not (inherited and is_engine):
        name = f"fastguide-metrics-{secrets.token_hex(8)}{ending}"
        os.environ[_METRICS_FOLDER] = os.path.join(tempfile.gettempdir(), name)
    folder = Path(os.environ[_METRICS_FOLDER])
    return folder, folder.name.endswith(ending)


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
        raise _misfit(str(error)) from error
    if hasattr(create, "is_fastguide"):
        return
    names = tuple(inspect.signature(create).parameters)
    if names not in _HOOKS or len(inspect.signature(validate).parameters) != 1:
        raise _misfit(f"_create_grammar takes {names}, or its validation has changed")
    if changed := StructuredOutputGrammar.__abstractmethods__ ^ _GRAMMAR_METHODS:
        raise _misfit(f"a grammar's methods differ in {sorted(changed)}")

    from fastguide import Vocabulary, choice_guide
    from fastguide.integrations.vllm import backend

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


def _misfit(cause: str) -> RuntimeError:
    return RuntimeError(
        f"fastguide's backend does not fit this vLLM: {cause}. Upgrade fastguide, or unset "
        f"{SWITCH} and use --logits-processors fastguide.integrations.vllm:VLLMGuideProcessor"
    )
