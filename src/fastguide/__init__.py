"""Guided decoding: make a language model write text that fits a schema, a regex or a grammar."""

from typing import TYPE_CHECKING

from fastguide import limits as limits
from fastguide.lazy import exports

if TYPE_CHECKING:
    from fastguide.caches import cache_info as cache_info, clear_caches as clear_caches
    from fastguide.decoding.batch import Batch as Batch
    from fastguide.decoding.bitmask import allocate_bitmask as allocate_bitmask
    from fastguide.decoding.drafter import Drafter as Drafter
    from fastguide.decoding.guide import Guide as Guide
    from fastguide.decoding.hf.processor import GuideProcessor as GuideProcessor
    from fastguide.decoding.log_probs import masked_log_probs as masked_log_probs
    from fastguide.decoding.logits import apply_bitmask as apply_bitmask, mask_logits as mask_logits
    from fastguide.decoding.matcher import Matcher as Matcher
    from fastguide.decoding.row_drafter import Drafts as Drafts
    from fastguide.decoding.sampling import sample_tokens as sample_tokens
    from fastguide.decoding.shortcuts import (
        choice_guide as choice_guide,
        grammar_guide as grammar_guide,
        json_guide as json_guide,
        regex_guide as regex_guide,
    )
    from fastguide.device.token_fsm import FSMArena as FSMArena, TokenFSM as TokenFSM
    from fastguide.errors import (
        CutOffError as CutOffError,
        GrammarError as GrammarError,
        LimitError as LimitError,
        RowWarning as RowWarning,
        UnsupportedError as UnsupportedError,
    )
    from fastguide.generation.generator import Generator as Generator
    from fastguide.generation.result import Result as Result
    from fastguide.grammar import Grammar as Grammar
    from fastguide.parsing.replies import Reply as Reply, ToolCall as ToolCall
    from fastguide.vocabulary import Vocabulary as Vocabulary

__version__ = "0.2.0"


# Names load on first use, since every vLLM process imports this package for its plugin.
__all__, __getattr__ = exports(
    __name__,
    {
        "decoding.batch": "Batch",
        "decoding.bitmask": "allocate_bitmask",
        "caches": "cache_info clear_caches",
        "decoding.drafter": "Drafter",
        "decoding.row_drafter": "Drafts",
        "decoding.guide": "Guide",
        "decoding.log_probs": "masked_log_probs",
        "decoding.logits": "apply_bitmask mask_logits",
        "decoding.matcher": "Matcher",
        "decoding.hf.processor": "GuideProcessor",
        "decoding.sampling": "sample_tokens",
        "decoding.shortcuts": "choice_guide grammar_guide json_guide regex_guide",
        "device.token_fsm": "FSMArena TokenFSM",
        "errors": "CutOffError GrammarError LimitError RowWarning UnsupportedError",
        "generation.generator": "Generator",
        "generation.result": "Result",
        "grammar": "Grammar",
        "parsing.replies": "Reply ToolCall",
        "vocabulary": "Vocabulary",
    },
)
__all__ += ["limits"]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
