"""The strings that pydantic parses, as schemas. Its parsers take less than the formats allow.

Each function takes a core schema of pydantic's.
"""

import re
from collections.abc import Callable
from typing import Any, TypeAlias

from fastguide.grammar.json_data import Json, JsonObject
from fastguide.grammar.json_schema.formats import (
    DATE,
    HEX,
    IPV4,
    IPV6,
    MINUTE,
    OFFSET,
    uri_character,
)

CoreSchema: TypeAlias = Any
"""One of pydantic's dozens of TypedDicts, whose keys depend on its `type`."""

_LABEL = "[A-Za-z0-9](?:-?[A-Za-z0-9])*"
_RESERVED_DOMAINS = ("arpa", "invalid", "local", "localhost", "onion", "test")
_MAX_EMAIL = 64  # No part of so short an address can exceed its own limit.
_PORT = ":(?:[1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5])"
_V4_PREFIX, _V6_PREFIX = "(?:/(?:[12]?[0-9]|3[0-2]))?", "(?:/(?:[1-9]?[0-9]|1[01][0-9]|12[0-8]))?"


def _matching(pattern: str, **others: Json) -> JsonObject:
    return {"type": "string", "pattern": f"^(?:{pattern})$", **others}


def _time(schema: CoreSchema) -> str:
    offset = {"aware": OFFSET, "naive": ""}.get(schema.get("tz_constraint"), OFFSET + "?")
    return rf"{MINUTE}:[0-5][0-9](?:\.[0-9]{{1,6}})?{offset}"


def _duration(schema: CoreSchema) -> JsonObject:
    """Any of the units, in order. Six digits of each stay within a `timedelta`."""

    def some_of(*units: str) -> str:
        optional = [f"(?:{unit})?" for unit in units]
        options = (unit + "".join(optional[index + 1 :]) for index, unit in enumerate(units))
        return f"(?:{'|'.join(options)})"

    n = "[0-9]{1,6}"
    time = "T" + some_of(f"{n}H", f"{n}M", rf"{n}(?:\.{n})?S")
    return _matching(f"-?P(?:{some_of(*(n + unit for unit in 'YMWD'))}(?:{time})?|{time})")


def _uuid(schema: CoreSchema) -> JsonObject:
    version, variant = (schema["version"], "[89ABab]") if schema.get("version") else (HEX, HEX)
    return _matching(f"{HEX}{{8}}-{HEX}{{4}}-{version}{HEX}{{3}}-{variant}{HEX}{{3}}-{HEX}{{12}}")


def _url(schema: CoreSchema) -> JsonObject:
    schemes = schema.get("allowed_schemes") or ["http", "https", "ftp", "ws", "wss", "file"]
    names = "|".join(re.sub("[+.]", r"\\\g<0>", name) for name in schemes if name != "file")
    # A host that ends in a number is read as an IP address.
    host = rf"(?:(?:{_LABEL}\.)*[A-Za-z](?:-?[A-Za-z0-9])*|{IPV4}|\[{IPV6}\])"
    user = "(?:[A-Za-z0-9._-]+(?::[A-Za-z0-9._-]+)?@)?"
    path, rest = f"/{uri_character(':@/')}*", uri_character(":@/?") + "*"
    starts = [f"(?:{names})://{user}{host}(?:{_PORT})?(?:{path})?"] if names else []
    starts += [f"file://{path}"] if "file" in schemes else []
    length = {"maxLength": schema["max_length"]} if schema.get("max_length") else {}
    return _matching(rf"(?:{'|'.join(starts)})(?:\?{rest})?(?:#{rest})?", **length)


def _email() -> JsonObject:
    atom = "[A-Za-z0-9_%+'-]+"
    reserved = rf"\.(?:{'|'.join(_RESERVED_DOMAINS)})$"
    address = rf"{atom}(?:\.{atom})*@(?:{_LABEL}\.)+[a-z]{{2,}}"
    return _matching(address, maxLength=_MAX_EMAIL) | {"not": {"pattern": reserved}}


BY_CORE_TYPE: dict[str, Callable[[CoreSchema], JsonObject]] = {
    "date": lambda schema: _matching(DATE),
    "time": lambda schema: _matching(_time(schema)),
    "datetime": lambda schema: _matching(f"{DATE}T{_time(schema)}"),
    "timedelta": _duration,
    "uuid": _uuid,
    "url": _url,
    "multi-host-url": _url,
}
BY_FORMAT: dict[str, JsonObject] = {
    "email": _email(),
    "ipv4": _matching(IPV4),
    "ipv6": _matching(IPV6),
    "ipvanyaddress": _matching(f"{IPV4}|{IPV6}"),
    "ipv4interface": _matching(IPV4 + _V4_PREFIX),
    "ipv6interface": _matching(IPV6 + _V6_PREFIX),
    "ipvanyinterface": _matching(f"{IPV4}{_V4_PREFIX}|{IPV6}{_V6_PREFIX}"),
    "regex": {"type": "string", "format": "regex"},
}
"""For the types that pydantic checks with a function of its own."""
