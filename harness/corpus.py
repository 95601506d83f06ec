"""MaskBench's schemas as guides, and their valid instances as Llama 3's tokens."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from fastguide import GrammarError, Guide, json_guide
from harness import inputs


def guides(
    cases: Iterable[inputs.Case], tokenizer: Any, **options: Any
) -> Iterator[tuple[inputs.Case, Guide]]:
    for case in cases:
        try:
            guide = json_guide(case.schema, tokenizer, **options)
        except GrammarError:
            continue
        yield case, guide


def instances(case: inputs.Case, guide: Guide, is_compact: bool) -> Iterator[list[int]]:
    """The tokens of each valid instance that the guide admits, with the stop token."""
    for text, is_valid in case.instances:
        if is_compact:
            text = json.dumps(json.loads(text), separators=(",", ":"), ensure_ascii=False)
        if is_valid and guide.accepts(text):
            yield [*inputs.llama3_tiktoken().encode_ordinary(text), guide.eos_token_ids[0]]
