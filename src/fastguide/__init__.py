"""Guided decoding: make a language model write text that fits a schema, a regex or a grammar."""

import importlib
from typing import TYPE_CHECKING, Any

from fastguide import limits

if TYPE_CHECKING:
    from fastguide.decoding.bitmask import allocate_bitmask
    from fastguide.decoding.caches import cache_info, clear_caches
    from fastguide.decoding.guide import Guide, choice_guide, grammar_guide, json_guide, regex_guide
    from fastguide.decoding.logits import apply_bitmask, mask_logits
    from fastguide.decoding.matcher import Matcher
    from fastguide.decoding.processor import GuideProcessor
    from fastguide.device.token_fsm import FSMArena, TokenFSM
    from fastguide.errors import GrammarError, LimitError, UnsupportedError
    from fastguide.grammar import Grammar
    from fastguide.vocabulary import Vocabulary

__version__ = "0.1.0"

__all__ = [
    "FSMArena",
    "Grammar",
    "GrammarError",
    "Guide",
    "GuideProcessor",
    "LimitError",
    "Matcher",
    "TokenFSM",
    "UnsupportedError",
    "Vocabulary",
    "allocate_bitmask",
    "apply_bitmask",
    "cache_info",
    "choice_guide",
    "clear_caches",
    "grammar_guide",
    "json_guide",
    "limits",
    "mask_logits",
    "regex_guide",
]

_MODULES = (
    "errors",
    "decoding.bitmask",
    "vocabulary",
    "grammar",
    "decoding.matcher",
    "decoding.logits",
    "decoding.processor",
    "decoding.guide",
    "decoding.caches",
    "device.token_fsm",
)


def __getattr__(name: str) -> Any:
    """Names load on first use, since every vLLM process imports this package for its plugin."""
    for module in _MODULES if name in __all__ else ():
        if value := getattr(importlib.import_module(f"{__name__}.{module}"), name, None):
            return globals().setdefault(name, value)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
