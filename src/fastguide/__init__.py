"""Guided decoding: make a language model write text that fits a schema, a regex or a grammar."""

from typing import TYPE_CHECKING

from fastguide import limits
from fastguide.lazy import exports

if TYPE_CHECKING:
    from fastguide.decoding.batch import Batch
    from fastguide.decoding.bitmask import allocate_bitmask
    from fastguide.decoding.caches import cache_info, clear_caches
    from fastguide.decoding.drafter import Drafter
    from fastguide.decoding.guide import Guide
    from fastguide.decoding.logits import apply_bitmask, mask_logits
    from fastguide.decoding.matcher import Matcher
    from fastguide.decoding.processor import GuideProcessor
    from fastguide.decoding.sampling import sample_tokens
    from fastguide.decoding.shortcuts import choice_guide, grammar_guide, json_guide, regex_guide
    from fastguide.device.token_fsm import FSMArena, TokenFSM
    from fastguide.errors import GrammarError, LimitError, RowWarning, UnsupportedError
    from fastguide.generation.generator import Generator
    from fastguide.grammar import Grammar
    from fastguide.grammar.tools.reading.reply import Reply, ToolCall
    from fastguide.vocabulary import Vocabulary

__version__ = "0.1.0"

__all__ = [
    "Batch",
    "Drafter",
    "FSMArena",
    "Generator",
    "Grammar",
    "GrammarError",
    "Guide",
    "GuideProcessor",
    "LimitError",
    "Matcher",
    "Reply",
    "RowWarning",
    "TokenFSM",
    "ToolCall",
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
    "sample_tokens",
]

# Names load on first use, since every vLLM process imports this package for its plugin.
__getattr__ = exports(
    __name__,
    {
        "decoding.batch": "Batch",
        "decoding.bitmask": "allocate_bitmask",
        "decoding.caches": "cache_info clear_caches",
        "decoding.drafter": "Drafter",
        "decoding.guide": "Guide",
        "decoding.logits": "apply_bitmask mask_logits",
        "decoding.matcher": "Matcher",
        "decoding.processor": "GuideProcessor",
        "decoding.sampling": "sample_tokens",
        "decoding.shortcuts": "choice_guide grammar_guide json_guide regex_guide",
        "device.token_fsm": "FSMArena TokenFSM",
        "errors": "GrammarError LimitError RowWarning UnsupportedError",
        "generation.generator": "Generator",
        "grammar": "Grammar",
        "grammar.tools.reading.reply": "Reply ToolCall",
        "vocabulary": "Vocabulary",
    },
)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
