"""The parts of llguidance's dialect that are written in JSON."""

import itertools
from collections.abc import Mapping
from typing import Any

from fastguide.errors import GrammarError, with_context
from fastguide.grammar import json_schema
from fastguide.grammar.cfg.lark.syntax import Part, Source
from fastguide.grammar.cfg.substrings import substrings
from fastguide.grammar.input.files import parse_json
from fastguide.grammar.input.work import spend
from fastguide.grammar.json_schema.options import KEY_ORDERS
from fastguide.grammar.regex import tree
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression

_SCHEMA_WORK = 200
_NUMBER_WORK = 25
_LARGEST_NUMBER = 2**32 - 1
_RANGE_DEFAULTS = {"width": 0, "separator": ",", "min_ranges": 0, "max_ranges": None}


def object_of(part: Part, source: Source) -> dict[str, Any]:
    try:
        value = parse_json(part.value, part.kind, "this is not valid JSON")
    except GrammarError as error:
        place = source.place(part.position)
        raise with_context(error, f"the {part.kind} at {place}", place) from None
    if not isinstance(value, dict):
        raise source.invalid(part.position, "expected a JSON object")
    return value


def lower_schema(given: object, name: str) -> Expression:
    """Lower a `%json` schema. `given` is JSON text or data, and `name` says where it stands."""
    spend(_SCHEMA_WORK)
    try:
        if not isinstance(given, str | dict | bool):
            raise GrammarError("expected an object")
        schema = json_schema.read_schema(given)[0]
        settings = schema.get("x-guidance") if isinstance(schema, dict) else None
        settings = settings if isinstance(settings, dict) else {}
        key_order = settings.get("key_order", "required")
        if key_order not in KEY_ORDERS:
            raise GrammarError(f"the key_order of x-guidance must be one of {list(KEY_ORDERS)}")
        whitespace = _whitespace(settings)
        options = json_schema.Options(whitespace, key_order=str(key_order), allows_point=False)
        expression = json_schema.lower_schema(schema, options)[0]
        if expression is ex.NOTHING:
            raise json_schema.explain_unsatisfiable(schema, options)
    except GrammarError as error:
        raise with_context(error, f"in {name}") from None
    return expression


def _whitespace(settings: Mapping[str, object]) -> str:
    if settings.get("whitespace_flexible", True):
        return "flexible"
    separators = settings.get("item_separator", ","), settings.get("key_separator", ":")
    if separators not in ((",", ":"), (", ", ": ")) or settings.get("whitespace_pattern"):
        raise GrammarError('x-guidance may have the separators "," and ":", or ", " and ": "')
    return "compact" if separators[0] == "," else "spaced"


def substrings_of(part: Part, source: Source) -> tree.Node:
    match [*object_of(part, source).items()]:
        case [("substring_chunks", list(chunks))] if all(type(each) is str for each in chunks):
            pass
        case [("substring_words", str(text))]:
            chunks = ["".join(run) for _, run in itertools.groupby(text, _kind_of_character)]
        case [("substring_chars", str(text))]:
            chunks = list(text)
        case _:
            cause = "%regex takes one of substring_chunks, substring_words and substring_chars"
            raise source.invalid(part.position, cause)
    return tree.Repeat(substrings(chunks), 0, 1)


def _kind_of_character(character: str) -> tuple[bool, bool]:
    return character.isspace(), character.isalnum() or character == "_"


def ranges_of(part: Part, source: Source) -> Expression:
    """Lower a part whose texts are ascending intervals that do not overlap, such as `3,5-9`."""
    given = _RANGE_DEFAULTS | object_of(part, source)
    match given:
        case {
            "min": int(least),
            "max": int(most),
            "width": int(width),
            "separator": str(separator),
            "min_ranges": 0 | 1 as fewest,
            "max_ranges": int() | None as count,
            **others,
        } if (
            not others
            and 0 <= least <= most <= _LARGEST_NUMBER
            and (width == 0 or len(str(most)) <= width <= len(str(_LARGEST_NUMBER)))
            and (count is None or fewest <= count)
            and separator
            and not set(separator) & set("-0123456789")
        ):
            numbers = range(least, most + 1)
            levels = 1 if count is None or count >= len(numbers) else count
            spend(_NUMBER_WORK * len(numbers) * max(levels, 1))
            texts = [ex.literal(f"{number:0{width}}") for number in numbers]
            whole = _intervals(texts, ex.literal(separator), None if levels != count else count)
            return whole if fewest else ex.optional(whole)
    cause = (
        "%int_ranges needs min and max, in order, and takes a width that fits them, a separator "
        "without digits or dashes, min_ranges of 0 or 1, and max_ranges"
    )
    raise source.invalid(part.position, cause)


def _intervals(numbers: list[Expression], separator: Expression, count: int | None) -> Expression:
    """Build the language of the intervals.

    Built from the last number down, so that those which can come next are shared.
    """
    dash = ex.literal("-")
    # For each count of intervals left: the rest from an interval's start, and from its end.
    levels = 1 if count is None else count
    starts = [ex.NOTHING] * (levels + 1)
    ends = [ex.NOTHING] * (levels + 1)
    for number in reversed(numbers):
        for left in range(levels, 0, -1):
            after = ex.optional(ex.concat(separator, starts[left if count is None else left - 1]))
            ends[left] = ex.union(ex.concat(number, after), ends[left])
            rest = ex.union(after, ex.concat(dash, ends[left]))
            starts[left] = ex.union(ex.concat(number, rest), starts[left])
    return starts[levels]
