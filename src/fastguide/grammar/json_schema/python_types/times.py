"""The dates, times and durations that pydantic parses, within their bounds."""

import datetime as dt
from collections.abc import Iterator
from typing import Any, TypeAlias

from pydantic import TypeAdapter

from fastguide.errors import warn
from fastguide.grammar.input.files import JsonObject
from fastguide.grammar.json_schema.formats import DATE, MINUTE, OFFSET
from fastguide.grammar.json_schema.options import AS_OF_NOW, HIDDEN_CHECK
from fastguide.grammar.json_schema.python_types import digit_patterns as digits
from fastguide.grammar.json_schema.python_types.core import BOUNDS, CoreSchema
from fastguide.grammar.json_schema.python_types.strings import matching

_Ranges: TypeAlias = tuple[tuple[int, int], ...]

TIME_TYPES: dict[str, Any] = {
    "date": dt.date,
    "time": dt.time,
    "datetime": dt.datetime,
    "timedelta": dt.timedelta,
}
_CLOCK = rf"{MINUTE}:[0-5][0-9](?:\.[0-9]{{1,6}})?"
_TICK = dt.timedelta(microseconds=1)
_DAY = dt.timedelta(days=1)
_CLOCK_MARGIN = dt.timedelta(hours=1)  # Local time may be set back by so much.
_SECOND = 10**6
_UNITS = {"Y": 365 * 86_400, "D": 86_400, "H": 3_600, "M": 60, "S": 1}
_MAX_COUNT = 999_999  # So many of each unit stay within a `timedelta`.


def describe_time(schema: CoreSchema) -> JsonObject:
    kind = schema["type"]
    given = [name for name in BOUNDS if schema.get(name) is not None]
    bounds = [(name, TypeAdapter(TIME_TYPES[kind]).validate_python(schema[name])) for name in given]
    if schema.get("now_op"):
        return {"$comment": AS_OF_NOW, **_describe(schema, [*bounds, _bound_from_now(schema)])}
    return _describe(schema, bounds)


def _describe(schema: CoreSchema, bounds: list[tuple[str, Any]]) -> JsonObject:
    kind = schema["type"]
    if kind == "timedelta":
        return _durations(bounds)
    if kind == "date":
        dates = [(name, bound - dt.date.min) for name, bound in bounds]
        return _within(DATE, dates, _DAY, dt.date.max - dt.date.min, slice(0, 10))
    options = list(_clock_times(kind, schema.get("tz_constraint"), bounds))
    if not options:
        return {HIDDEN_CHECK: "a time with this offset"}
    return options[0] if len(options) == 1 else {"anyOf": [*options]}


def _bound_from_now(schema: CoreSchema) -> tuple[str, dt.date]:
    seconds = schema.get("now_utc_offset")
    zone = None if seconds is None else dt.timezone(dt.timedelta(seconds=seconds))
    now = dt.datetime.now(dt.UTC).astimezone(zone)
    is_date = schema["type"] == "date"
    if schema["now_op"] == "past":
        return "lt", now.date() if is_date else now - _CLOCK_MARGIN
    warn(
        f"the future is measured when the grammar is made, so a future {schema['type']} is sure to "
        f"be valid only {'until midnight' if is_date else 'for an hour'}; make a new guide by "
        "then, or use Field(gt=...)"
    )
    return "gt", now.date() if is_date else now + _CLOCK_MARGIN


def _clock_times(
    kind: str, constraint: str | int | None, bounds: list[tuple[str, Any]]
) -> Iterator[JsonObject]:
    """Describe the times within some bounds.

    Two times with offsets are compared as instants, and any others as they are written.
    """
    is_time = kind == "time"
    if is_time:
        bounds = [(name, dt.datetime.combine(dt.date.min, bound)) for name, bound in bounds]
    body = _CLOCK if is_time else f"{DATE}T{_CLOCK}"
    span = _DAY - _TICK if is_time else dt.datetime.max - dt.datetime.min
    zones = {bound.utcoffset() for _, bound in bounds} - {None}

    def with_offset(suffix: str, offsets: tuple[dt.timedelta, dt.timedelta] | None) -> JsonObject:
        local = []
        for name, bound in bounds:
            edge = bound.replace(tzinfo=None) - dt.datetime.min
            if offsets and bound.utcoffset() is not None:
                edge += offsets[name.startswith("g")] - bound.utcoffset()
            local.append((name, edge))
        return _within(body + suffix, local, _TICK, span, slice(11 if is_time else 0, None))

    exact = {dt.timedelta(0), *zones}
    if isinstance(constraint, int):
        exact = {dt.timedelta(seconds=constraint)}
    elif not zones or constraint == "naive":
        yield with_offset({"aware": OFFSET, "naive": ""}.get(constraint or "", OFFSET + "?"), None)
        return
    elif constraint is None:
        yield with_offset("", None)
    if not is_time and not isinstance(constraint, int):
        yield with_offset(OFFSET, (-_DAY, _DAY))
    for offset in sorted(exact):
        is_comparable = not is_time or zones <= {offset}  # Shifting a time could pass midnight.
        if is_comparable and not offset % dt.timedelta(minutes=1):
            yield with_offset(_offset_pattern(offset), (offset, offset))


def _offset_pattern(offset: dt.timedelta) -> str:
    hours, minutes = divmod(abs(offset) // dt.timedelta(minutes=1), 60)
    pattern = f"[{'-' if offset.days < 0 else '+'}]{hours:02}:{minutes:02}"
    return pattern if offset else f"(?:[Zz]|{pattern})"


def _closed(
    bounds: list[tuple[str, dt.timedelta]], tick: dt.timedelta, low: int, high: int
) -> tuple[int, int]:
    """The first and last values within the bounds, in ticks."""
    for name, bound in bounds:
        if name.startswith("g"):
            low = max(low, bound // tick + (name == "gt"))
        else:
            high = min(high, bound // tick - (name == "lt"))
    return low, high


def _within(
    pattern: str,
    bounds: list[tuple[str, dt.timedelta]],
    tick: dt.timedelta,
    span: dt.timedelta,
    written: slice,
) -> JsonObject:
    """The bounds count from the start of year 1. `written` is the part of ISO 8601 that is used."""
    low, high = _closed(bounds, tick, 0, span // tick)
    if low > high:
        return {"enum": []}
    first, last = (
        (dt.datetime.min + edge * tick).isoformat(timespec="microseconds")[written]
        for edge in (low, high)
    )
    edges = [digits.starts_from(first)] if low else []
    edges += [digits.starts_up_to(last)] if high < span // tick else []
    limited: JsonObject = {"allOf": [{"pattern": f"^{edge}"} for edge in edges]} if edges else {}
    return matching(pattern) | limited


def _durations(bounds: list[tuple[str, dt.timedelta]]) -> JsonObject:
    def some_of(*units: str) -> str:
        optional = [f"(?:{unit})?" for unit in units]
        return digits.one_of(*(unit + "".join(optional[n + 1 :]) for n, unit in enumerate(units)))

    count = "[0-9]{1,6}"
    time = "T" + some_of(f"{count}H", f"{count}M", rf"{count}(?:\.{count})?S")
    any_duration = f"-?P(?:{some_of(*(count + unit for unit in 'YMWD'))}(?:{time})?|{time})"
    if not bounds:
        return matching(any_duration)
    longest = _MAX_COUNT * _UNITS["Y"] * _SECOND
    low, high = _closed(bounds, _TICK, -longest, longest)
    options = [
        *_lengths(max(low, 0), high),
        *(f"-{each}" for each in _lengths(max(-high, 1), -low)),
    ]
    if not options:
        return {"enum": []}
    return matching(any_duration, allOf=[matching(digits.one_of(*options))])


def _lengths(low: int, high: int) -> Iterator[str]:
    """Durations of so many microseconds. Only the first unit may hold a whole larger one."""
    letters = list(_UNITS)
    for start, letter in enumerate(letters):
        sizes = [*(_UNITS[each] * _SECOND for each in letters[start:]), 1]
        last = min(high, (_MAX_COUNT + 1) * _UNITS[letter] * _SECOND - 1)
        for *counts, decimals in _blocks(low, last, sizes):
            yield _duration(dict(zip(letters[start:], counts, strict=True)), decimals)


def _blocks(low: int, high: int, sizes: list[int]) -> Iterator[_Ranges]:
    """Cut a range into blocks, in each of which every unit has a range of its own."""
    if low > high:
        return
    if len(sizes) == 1:
        yield ((low, high),)
        return
    size = sizes[0]
    first, last = -(-low // size), (high + 1) // size - 1  # The counts that lie wholly inside.
    for count in sorted({low // size, high // size}):
        if not first <= count <= last:
            inside = max(low - count * size, 0), min(high - count * size, size - 1)
            yield from (((count, count), *rest) for rest in _blocks(*inside, sizes[1:]))
    if first <= last:
        yield from (((first, last), *rest) for rest in _blocks(0, size - 1, sizes[1:]))


def _duration(counts: dict[str, tuple[int, int]], decimals: tuple[int, int]) -> str:
    """The pattern of a duration. A unit may be left out where its count may be zero."""
    widths = [(10 ** (6 - width), width) for width in range(1, 7)]
    edges = [(-(-decimals[0] // unit), decimals[1] // unit, width) for unit, width in widths]
    spelled = [digits.same_width(f"{a:0{n}}", f"{b:0{n}}") for a, b, n in edges if a <= b]
    fraction = rf"(?:\.{digits.one_of(*spelled)}){'' if decimals[0] else '?'}"
    parts = dict.fromkeys(_UNITS, "")
    has_time = False
    for letter, (low, high) in counts.items():
        is_needed = bool(low or (letter == "S" and decimals[0]))
        has_time = has_time or (is_needed and letter in "HMS")
        number = digits.integers(low, high) + (fraction if letter == "S" else "")
        parts[letter] = f"(?:{number}{letter}){'' if is_needed else '?'}"
    return "P{Y}{D}(?:T{H}{M}{S})".format_map(parts) + ("" if has_time else "?")
