"""The strings that pydantic parses, as schemas. Its parsers take less than the formats allow."""

import functools
import re
import string

from fastguide.grammar.input.files import Json, JsonObject
from fastguide.grammar.json_schema.formats import HEX, IPV4, IPV6, OCTET, uri_character
from fastguide.grammar.json_schema.python_types.core import CoreSchema
from fastguide.grammar.json_schema.python_types.digit_patterns import one_of

_SOLID = r"[^\s\x1c-\x1f\x85]"
STRIPPED: JsonObject = {"pattern": rf"^(?:{_SOLID}(?:[\s\S]*{_SOLID})?)?$"}
"""Stripping leaves these strings as they are."""
ASCII: JsonObject = {"pattern": r"^[\x00-\x7f]*$"}

_LABEL = "[A-Za-z0-9](?:-?[A-Za-z0-9])*"
_RESERVED_DOMAINS = ("arpa", "invalid", "local", "localhost", "onion", "test")
_MAX_EMAIL = 64  # No part of so short an address can exceed its own limit.
_PORT = ":(?:[1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5])"
_V4_PREFIX = "(?:/(?:[12]?[0-9]|3[0-2]))?"
_V6_PREFIX = "(?:/(?:[1-9]?[0-9]|1[01][0-9]|12[0-8]))?"


def matching(pattern: str, **others: Json) -> JsonObject:
    return {"type": "string", "pattern": f"^(?:{pattern})$", **others}


def describe_uuid(schema: CoreSchema) -> JsonObject:
    version, variant = (schema["version"], "[89ABab]") if schema.get("version") else (HEX, HEX)
    return matching(f"{HEX}{{8}}-{HEX}{{4}}-{version}{HEX}{{3}}-{variant}{HEX}{{3}}-{HEX}{{12}}")


def describe_url(schema: CoreSchema) -> JsonObject:
    schemes = schema.get("allowed_schemes") or ["http", "https", "ftp", "ws", "wss", "file"]
    names = "|".join(re.sub("[+.]", r"\\\g<0>", name) for name in schemes if name != "file")
    # A host that ends in a number is read as an IP address.
    host = rf"(?:(?:{_LABEL}\.)*[A-Za-z](?:-?[A-Za-z0-9])*|{IPV4}|\[{IPV6}\])"
    user = "(?:[A-Za-z0-9._-]+(?::[A-Za-z0-9._-]+)?@)?"
    path = f"/{uri_character(':@/')}*"
    rest = uri_character(":@/?") + "*"
    starts = [f"(?:{names})://{user}{host}(?:{_PORT})?(?:{path})?"] if names else []
    starts += [f"file://{path}"] if "file" in schemes else []
    length = {"maxLength": schema["max_length"]} if schema.get("max_length") else {}
    return matching(rf"(?:{'|'.join(starts)})(?:\?{rest})?(?:#{rest})?", **length)


def describe_bytes(schema: CoreSchema, encoding: str) -> JsonObject:
    """Describe bytes in an encoding. The lengths count bytes once they are decoded."""
    low = schema.get("min_length", 0)
    high = schema.get("max_length")
    if encoding == "hex":
        return matching(f"(?:{HEX}{{2}}){_count(low, high)}")
    if encoding == "base64":
        return matching(_base64("-_", False, low, high))
    lengths: JsonObject = {"minLength": low} if low else {}
    return {"type": "string", **lengths} | ({} if high is None else {"maxLength": high, **ASCII})


def describe_encoded(name: str | None, is_text: bool) -> JsonObject | None:
    """Describe an encoded string. Text has to decode as UTF-8, so only ASCII is encoded."""
    symbols = {"base64": "+/", "base64url": "-_"}.get(name or "")
    return matching(_base64(symbols, is_text, 0, None)) if symbols else None


def _count(low: int, high: int | None) -> str:
    return f"{{{low},{'' if high is None else high}}}"


def _base64(symbols: str, is_ascii: bool, low: int, high: int | None) -> str:
    alphabet = string.ascii_uppercase + string.ascii_lowercase + string.digits + symbols

    def without(bits: int) -> str:
        kept = "".join(symbol for value, symbol in enumerate(alphabet) if not value & bits)
        return "[" + kept.replace("-", r"\-") + "]"

    # The top bit of each byte falls in one symbol, and the bits after the last byte are zero.
    first, second, third = (32, 8, 2) if is_ascii else (0, 0, 0)
    group = without(first) + without(second) + without(third) + without(0)
    ends = [
        "",
        f"{without(first)}{without(15)}==",
        f"{without(first)}{without(second)}{without(3)}=",
    ]
    options = []
    for extra, end in enumerate(ends):
        least = max(-((extra - low) // 3), 0)
        most = None if high is None else (high - extra) // 3
        if most is None or least <= most:
            options.append(f"(?:{group}){_count(least, most)}{end}")
    return one_of(*options)


def _v4_networks() -> str:
    """The pattern of IPv4 networks, whose bits after the prefix are zero."""
    options = [f"{IPV4}(?:/32)?"]
    for prefix in range(32):
        whole, bits = divmod(prefix, 8)
        last = one_of(*map(str, range(0, 256, 256 >> bits)))
        options.append(r"\.".join([*[OCTET] * whole, last, *"000"[whole:]]) + f"/{prefix}")
    return one_of(*options)


def _v6_networks() -> str:
    """The pattern of IPv6 networks, whose zeros at the end are written `::`."""
    group = f"{HEX}{{1,4}}"
    options = [f"{IPV6}(?:/128)?", "::/0"]
    for prefix in range(1, 128):
        whole, bits = divmod(prefix - 1, 16)
        free, used = divmod(bits, 4)
        digits = "".join(f"{value:x}{value:X}" for value in range(0, 16, 8 >> used))
        last = f"(?:{HEX}{{0,{free}}}[{digits}]{'0' * (3 - free)}|0)"
        shorter = f"(?:{group}(?::{group}){{0,{whole - 1}}})?::" if whole else "::"
        full = f"(?:{group}:){{{whole}}}{last}{'::' if whole < 7 else ''}"
        options.append(f"(?:{full}|{shorter})/{prefix}")
    return one_of(*options)


def _email(before: str = "", after: str = "") -> JsonObject:
    atom = "[A-Za-z0-9_%+'-]+"
    reserved = rf"\.(?:{'|'.join(_RESERVED_DOMAINS)}){after}$"
    address = rf"{before}{atom}(?:\.{atom})*@(?:{_LABEL}\.)+[a-z]{{2,}}{after}"
    return matching(address, maxLength=_MAX_EMAIL) | {"not": {"pattern": reserved}}


@functools.cache
def by_format() -> dict[str, JsonObject]:
    """Describe the types that pydantic checks with a function: by format, or else by function."""
    size = r"[0-9]{1,15}(?:\.[0-9]{1,15})? ?(?:[KkMmGgTtPpEe]i?)?[Bb]"
    return {
        "email": _email(),
        "name-email": {"anyOf": [_email(), _email("[A-Za-z]+(?:[ '-][A-Za-z]+)* <", ">")]},
        "ipv4": matching(IPV4),
        "ipv6": matching(IPV6),
        "ipvanyaddress": matching(f"{IPV4}|{IPV6}"),
        "ipv4interface": matching(IPV4 + _V4_PREFIX),
        "ipv6interface": matching(IPV6 + _V6_PREFIX),
        "ipvanyinterface": matching(f"{IPV4}{_V4_PREFIX}|{IPV6}{_V6_PREFIX}"),
        "ipv4network": matching(_v4_networks()),
        "ipv6network": matching(_v6_networks()),
        "ipvanynetwork": matching(f"{_v4_networks()}|{_v6_networks()}"),
        "regex": {"type": "string", "format": "regex"},
        "ByteSize._validate": {"anyOf": [{"type": "integer"}, matching(size)]},
    }
