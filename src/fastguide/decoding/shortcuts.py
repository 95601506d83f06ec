"""The functions that make a grammar and its guide in one call."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Literal

from fastguide.decoding.compiled import TokenIds
from fastguide.decoding.guide import Guide, vocabulary_after
from fastguide.grammar import Grammar
from fastguide.grammar.choice import Choices
from fastguide.grammar.grammar import read_rules
from fastguide.grammar.json_schema.options import KeyOrder


def json_guide(
    schema: object,
    tokenizer: object,
    *,
    whitespace: Literal["flexible", "compact", "spaced"] = "flexible",
    extra_keys: bool | None = None,
    key_order: KeyOrder = "required",
    max_depth: int | None = None,
    strict: bool = True,
    documents: Mapping[str, object] | None = None,
    eos_token_ids: TokenIds = None,
    leading_space: bool | None = None,
    prefix: str | bytes = "",
) -> Guide:
    """A guide to JSON that is valid under a schema or a Python type.

    It is short for `Guide(Grammar.json(schema), tokenizer)`, with their arguments and errors.

    Examples:
        >>> json_guide({"type": "integer", "maximum": 9}, tokenizer).accepts("10")
        False
    """
    vocabulary = vocabulary_after(schema, tokenizer)
    grammar = Grammar.json(
        schema,
        whitespace=whitespace,
        extra_keys=extra_keys,
        key_order=key_order,
        max_depth=max_depth,
        strict=strict,
        documents=documents,
    )
    return Guide(
        grammar, vocabulary, eos_token_ids=eos_token_ids, leading_space=leading_space, prefix=prefix
    )


def regex_guide(
    pattern: str | re.Pattern[str],
    tokenizer: object,
    *,
    eos_token_ids: TokenIds = None,
    leading_space: bool | None = None,
    prefix: str | bytes = "",
) -> Guide:
    """A guide to the texts that a Python regex matches in full.

    It is short for `Guide(Grammar.regex(pattern), tokenizer)`, with their arguments and errors.

    Examples:
        >>> regex_guide("(?P<year>[0-9]{4})", tokenizer).parse("1815")
        {'year': '1815'}
    """
    vocabulary = vocabulary_after(pattern, tokenizer)
    grammar = Grammar.regex(pattern)
    return Guide(
        grammar, vocabulary, eos_token_ids=eos_token_ids, leading_space=leading_space, prefix=prefix
    )


def choice_guide(
    choices: Choices,
    tokenizer: object,
    *,
    eos_token_ids: TokenIds = None,
    leading_space: bool | None = None,
    prefix: str | bytes = "",
) -> Guide:
    """A guide to exactly one of some strings, or of the values of a Literal or an Enum.

    It is short for `Guide(Grammar.choice(choices), tokenizer)`, with their arguments and errors.

    Examples:
        >>> choice_guide(["yes", "no"], tokenizer).accepts("maybe")
        False
    """
    vocabulary = vocabulary_after(choices, tokenizer)
    grammar = Grammar.choice(choices)
    return Guide(
        grammar, vocabulary, eos_token_ids=eos_token_ids, leading_space=leading_space, prefix=prefix
    )


def grammar_guide(
    text: str | os.PathLike[str],
    tokenizer: object,
    *,
    syntax: Literal["lark", "llguidance", "gbnf"] | None = None,
    start: str | None = None,
    import_paths: Iterable[str | os.PathLike[str]] = (),
    max_ignored: int | None = None,
    eos_token_ids: TokenIds = None,
    leading_space: bool | None = None,
    prefix: str | bytes = "",
) -> Guide:
    """A guide to the texts of a grammar in Lark or GBNF.

    It has the arguments and errors of `Grammar.lark`, `Grammar.gbnf` and `Guide`. Without `syntax`,
    the text tells which it is.

    Examples:
        >>> grammar_guide('start: "(" start? ")"', tokenizer).accepts("(())")
        True
    """
    vocabulary = vocabulary_after(text, tokenizer)
    grammar = read_rules(text, syntax, start, import_paths, max_ignored)
    return Guide(
        grammar, vocabulary, eos_token_ids=eos_token_ids, leading_space=leading_space, prefix=prefix
    )
