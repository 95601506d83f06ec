"""The plugin that SGLang loads in each process. It acts only where a server's flags name it."""

import functools
from typing import Any

_IS_LIKE_XGRAMMAR = {"fastguide": False, "fastguide-like-xgrammar": True}
_MANAGER = "sglang.srt.constrained.grammar_manager.GrammarManager"
_SETTING = "sglang.srt.managers.tokenizer_manager.TokenizerManager.config_value"


def register() -> None:
    from sglang.srt.constrained.base_grammar_backend import register_grammar_backend
    from sglang.srt.plugins.hook_registry import HookRegistry
    from sglang.srt.server_args import add_grammar_backend_choices

    from fastguide.integrations.sglang.algorithm import register_algorithm

    for name, is_like_xgrammar in _IS_LIKE_XGRAMMAR.items():
        register_grammar_backend(name, functools.partial(_new_backend, is_like_xgrammar))
        add_grammar_backend_choices([name])
    register_algorithm()
    HookRegistry.register(f"{_MANAGER}.process_req_with_grammar", _after_lookup)
    HookRegistry.register(f"{_MANAGER}.get_ready_grammar_requests", _after_compiling)
    HookRegistry.register(_SETTING, _after_reading_a_setting)


def _new_backend(
    is_like_xgrammar: bool, server_args: Any, tokenizer: Any, vocab_size: int, eos_token_ids: Any
) -> Any:
    """Make the backend from the server's arguments.

    Only the scheduler calls this. An exception here stops the server from starting.
    """
    from fastguide.integrations.sglang.backend import new_backend

    return new_backend(tokenizer, vocab_size, eos_token_ids, is_like_xgrammar)


def _after_lookup(is_compiling: bool, manager: Any, req: Any) -> None:
    if not is_compiling:
        _after_compiling([req], manager)


def _after_compiling(requests: list[Any], manager: Any) -> None:
    """A backend is never shown a request, so its budget is set here."""
    from sglang.srt.runtime_context import get_exec

    if not requests or get_exec().kernel.grammar_backend not in _IS_LIKE_XGRAMMAR:
        return
    from fastguide.integrations.sglang.grammar import guided_request_of

    for request in requests:
        if guided := guided_request_of(request):
            guided.keep_budget_of(request)


def _after_reading_a_setting(value: Any, manager: Any, name: str) -> str | None:
    """The chat route builds some tools' grammars only for the backend that is called XGrammar."""
    return "xgrammar" if name == "grammar_backend" and value in _IS_LIKE_XGRAMMAR else None
