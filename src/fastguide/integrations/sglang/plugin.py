"""The plugin that SGLang loads in each process. It only adds choices to `--grammar-backend`."""

import functools
from typing import Any

_IS_LIKE_XGRAMMAR = {"fastguide": False, "fastguide-like-xgrammar": True}


def register() -> None:
    from sglang.srt.constrained.base_grammar_backend import register_grammar_backend
    from sglang.srt.server_args import add_grammar_backend_choices

    for name, is_like_xgrammar in _IS_LIKE_XGRAMMAR.items():
        register_grammar_backend(name, functools.partial(_new_backend, is_like_xgrammar))
        add_grammar_backend_choices([name])


def _new_backend(
    is_like_xgrammar: bool, server_args: Any, tokenizer: Any, vocab_size: int, eos_token_ids: Any
) -> Any:
    """Make the backend from the server's arguments.

    Only the scheduler calls this. An exception here stops the server from starting.
    """
    from fastguide.integrations.sglang.backend import new_backend

    return new_backend(tokenizer, vocab_size, eos_token_ids, is_like_xgrammar)
