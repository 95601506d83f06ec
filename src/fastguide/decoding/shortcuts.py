"""The functions that make a grammar and its guide in one call."""

import enum
import os
import re
from collections.abc import Iterable, Mapping
from typing import Literal

from fastguide.decoding.compiled import TokenIds
from fastguide.decoding.guide import Guide
from fastguide.grammar import Grammar
from fastguide.grammar.grammar import read_rules


def json_guide(
    schema: object,
    tokenizer: object,
    *,
    whitespace: Literal["flexible", "compact", "spaced"] = "flexible",
    extra_keys: bool | None = None,
    key_order: Literal["schema", "any"] = "schema",
    max_depth: int | None = None,
    strict: bool = True,
    documents: Mapping[str, object] | None = None,
    eos_token_ids: TokenIds = None,
    leading_space: bool = False,
) -> Guide:
    """A guide to JSON that is valid under a schema or a Python type. See `Grammar.json`."""
    grammar = Grammar.json(
        schema,
        whitespace=whitespace,
        extra_keys=extra_keys,
        key_order=key_order,
        max_depth=max_depth,
        strict=strict,
        documents=documents,
    )
    return Guide(grammar, tokenizer, eos_token_ids=eos_token_ids, leading_space=leading_space)


def regex_guide(
    pattern: str | re.Pattern[str],
    tokenizer: object,
    *,
    eos_token_ids: TokenIds = None,
    leading_space: bool = False,
) -> Guide:
    """A guide to the texts that a Python regex matches in full."""
    grammar = Grammar.regex(pattern)
    return Guide(grammar, tokenizer, eos_token_ids=eos_token_ids, leading_space=leading_space)


def choice_guide(
    choices: Iterable[str] | type[enum.Enum],
    tokenizer: object,
    *,
    eos_token_ids: TokenIds = None,
    leading_space: bool = False,
) -> Guide:
    """A guide to exactly one of some strings, or of the values of an Enum."""
    grammar = Grammar.choice(choices)
    return Guide(grammar, tokenizer, eos_token_ids=eos_token_ids, leading_space=leading_space)


def grammar_guide(
    text: str | os.PathLike[str],
    tokenizer: object,
    *,
    syntax: Literal["lark", "gbnf"] | None = None,
    start: str | None = None,
    import_paths: Iterable[str | os.PathLike[str]] = (),
    max_ignored: int | None = None,
    eos_token_ids: TokenIds = None,
    leading_space: bool = False,
) -> Guide:
    """A guide to the texts of a grammar in Lark or GBNF. See `Grammar.lark` and `Grammar.gbnf`."""
    grammar = read_rules(text, syntax, start, import_paths, max_ignored)
    return Guide(grammar, tokenizer, eos_token_ids=eos_token_ids, leading_space=leading_space)
