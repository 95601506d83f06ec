"""Guided decoding: make a language model write text that fits a schema, a regex or a choice."""

from fastguide.bitmask import allocate_bitmask
from fastguide.errors import GrammarError, LimitError, UnsupportedError
from fastguide.grammar import Grammar
from fastguide.guide import Guide, choice_guide, grammar_guide, json_guide, regex_guide
from fastguide.logits import apply_bitmask, mask_logits
from fastguide.matcher import Matcher
from fastguide.processor import GuideProcessor
from fastguide.vocabulary import Vocabulary

__version__ = "0.1.0"

__all__ = [
    "Grammar",
    "GrammarError",
    "Guide",
    "GuideProcessor",
    "LimitError",
    "Matcher",
    "UnsupportedError",
    "Vocabulary",
    "allocate_bitmask",
    "apply_bitmask",
    "choice_guide",
    "grammar_guide",
    "json_guide",
    "mask_logits",
    "regex_guide",
]
