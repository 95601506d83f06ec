"""The formats of draft 2020-12, as ECMA-262 patterns that follow the grammars of their RFCs."""

from typing import NamedTuple

from fastguide.grammar.regex import ecma
from fastguide.ir.expression import Expression


class Format(NamedTuple):
    """Every `narrow` string is valid, and every valid one is `wide`."""

    narrow: str
    wide: str
    max_length: int | None = None
    has_escapes: bool = False  # Whether a `narrow` string can hold what JSON has to escape.


def lower(pattern: str) -> Expression:
    return ecma.lower(f"^(?:{pattern})$")


def _exactly(pattern: str) -> Format:
    return Format(pattern, pattern)


def _one_of(*options: str) -> str:
    return f"(?:{'|'.join(options)})"


HEX = "[0-9A-Fa-f]"
_ANYTHING = "[^]*"

# RFC 3339. Year 0000 and leap seconds are left out, since common parsers refuse them.
_YEAR = "(?:[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_FOURTH = "(?:0[48]|[2468][048]|[13579][26])"
_DAY = _one_of(
    "(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])",
    "(?:0[13-9]|1[0-2])-(?:29|30)",
    "(?:0[13578]|1[02])-31",
)
DATE = f"(?:{_YEAR}-{_DAY}|(?:[0-9]{{2}}{_FOURTH}|{_FOURTH}00)-02-29)"
MINUTE = "(?:[01][0-9]|2[0-3]):[0-5][0-9]"
_LOCAL_TIME = rf"{MINUTE}:[0-5][0-9](?:\.[0-9]{{1,24}})?"
OFFSET = f"(?:[Zz]|[+-]{MINUTE})"
_WIDE_DATE = f"(?:{DATE}|0000-(?:{_DAY}|02-29))"
_WIDE_TIME = rf"{MINUTE}:(?:[0-5][0-9]|60)(?:\.[0-9]+)?{OFFSET}"


def _duration() -> str:
    count = "[0-9]+"

    def units(first: str, second: str, third: str) -> str:
        from_second = f"{second}(?:{count}{third})?"
        return f"{count}(?:{first}(?:{count}{from_second})?|{from_second}|{third})"

    time = "T" + units("H", "M", "S")
    return f"P(?:{units('Y', 'M', 'D')}(?:{time})?|{time}|{count}W)"


OCTET = "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
IPV4 = rf"{OCTET}(?:\.{OCTET}){{3}}"


def _ipv6() -> str:
    """The pattern of RFC 3986's IPv6 address, by the count of groups that follow the `::`."""
    group = f"{HEX}{{1,4}}"
    last_two = f"(?:{group}:{group}|{IPV4})"

    def up_to(count: int) -> str:
        return f"(?:{group}(?::{group}){{0,{count - 1}}})?" if count else ""

    before_last_two = [f"{up_to(5 - count)}::(?:{group}:){{{count}}}" for count in range(6)]
    return _one_of(
        _one_of(f"(?:{group}:){{6}}", *before_last_two) + last_two,
        f"{up_to(6)}::{group}",
        f"{up_to(7)}::",
    )


IPV6 = _ipv6()

# RFC 1123. Hyphens in the third and fourth place mark Punycode, which no pattern can check.
_END = "[A-Za-z0-9]"
_INSIDE = "[A-Za-z0-9-]"
_LABEL = (
    f"{_END}(?:{_INSIDE}{{0,2}}{_END}|{_INSIDE}(?:{_END}{_INSIDE}|-{_END}){_INSIDE}{{0,58}}{_END})?"
)
_HOSTNAME = rf"{_LABEL}(?:\.{_LABEL})*"
_MAX_HOSTNAME = 253

# Lower-case Latin, Greek and Cyrillic, kana, Han and Hangul: IDNA allows these letters anywhere.
# Twelve of them stay within a label's 63 bytes as Punycode, and four labels within 253.
_LETTER = (
    r"[a-z0-9\xdf-\xf6\xf8-\xff\u03ac-\u03ce\u0430-\u045f\u3041-\u3096\u30a1-\u30fa"
    r"\u4e00-\u9fa5\uac00-\ud7a3]"
)
_ACCENT = r"[\u0300-\u030c]?"  # A mail domain need not be normalised.
_IDN_LABEL = f"{_LETTER}(?:-?{_LETTER})?(?:{_LETTER}{{0,9}}|{_LETTER}{{0,4}}-{_LETTER}{{1,4}})"
_IDN_HOSTNAME = _one_of(_HOSTNAME, rf"{_IDN_LABEL}(?:\.{_IDN_LABEL}){{0,3}}")


def _email(beyond_ascii: str) -> str:
    """RFC 5321's Mailbox, and RFC 6531's."""
    atom = f"[A-Za-z0-9!#$%&'*+/=?^_`{{|}}~{beyond_ascii}-]+"
    quoted = rf'"(?:[ !#-\[\]-~{beyond_ascii}]|\\[ -~])*"'
    end = _one_of(_END, _LETTER) + _ACCENT if beyond_ascii else _END
    label = f"{end}(?:-*{end})*"
    domain = _one_of(rf"{label}(?:\.{label})*", rf"\[(?:{IPV4}|IPv6:{IPV6})\]")
    return rf"(?:{atom}(?:\.{atom})*|{quoted})@{domain}"


# Some checkers know only those of the basic plane.
_UCS = r"\xa0-\ud7ff\uf900-\ufdcf\ufdf0-\uffef"
_PRIVATE = r"\ue000-\uf8ff"
_ASTRAL = r"\u{10000}-\u{10ffff}"
_PERCENT = f"%{HEX}{{2}}"
_URI_PLAIN = r"A-Za-z0-9\-._~!$&'()*+,;="


def uri_character(others: str) -> str:
    return f"(?:[{_URI_PLAIN}{others}]|{_PERCENT})"


def _uri(is_reference: bool, ucs: str = "", private: str = "") -> str:
    """The pattern of RFC 3986's URI, or of RFC 3987's IRI."""
    literal = rf"\[(?:{IPV6}|[Vv]{HEX}+\.[{_URI_PLAIN}:]+)\]"
    authority = f"(?:{uri_character(ucs + ':')}*@)?(?:{literal}|{uri_character(ucs)}*)(?::[0-9]*)?"
    segment = uri_character(ucs + ":@")
    path = uri_character(ucs + ":@/") + "*"
    rooted = f"//{authority}(?:/{path})?|/(?:{segment}{path})?"
    start = f"[A-Za-z][A-Za-z0-9+.-]*:(?:{rooted}|{segment}{path})?"
    if is_reference:
        start = f"(?:{start}|{rooted}|{uri_character(ucs + '@')}+(?:/{path})?)?"
    query = uri_character(ucs + private + ":@/?")
    fragment = uri_character(ucs + ":@/?")
    return rf"{start}(?:\?{query}*)?(?:#{fragment}*)?"


def _iri(is_reference: bool) -> Format:
    return Format(_uri(is_reference, _UCS, _PRIVATE), _uri(is_reference, _UCS + _ASTRAL, _PRIVATE))


def _uri_template() -> str:
    """Spell RFC 6570, less what checkers refuse: reserved operators, `%`, long prefixes."""
    name = "[A-Za-z0-9_]+"
    variable = rf"{name}(?:\.{name})*(?::[1-9][0-9]{{0,2}}|\*)?"
    literal = rf"[!#$&-;=?-\[\]_a-z~{_UCS}{_PRIVATE}]|{_PERCENT}"
    return rf"(?:{literal}|\{{[+#./;?&]?{variable}(?:,{variable})*\}})*"


def _regex(depth: int) -> str:
    """The regexes that ECMA-262 and Python both compile, with groups nested up to `depth`."""
    escape = r"\\[dDsSwWnrtfv^$\\.*+?()[\]{}|/]"
    runs = (("0", "9"), ("a", "z"), ("A", "Z"))
    spans = [f"{chr(n)}-[{chr(n)}-{b}]" for a, b in runs for n in range(ord(a), ord(b) + 1)]
    bracket = rf"\[\^?-?(?:[^\^\-[\]\\]|{escape}|\\-|{'|'.join(spans)})+-?\]"
    ranges = [f"{n},(?:[{n}-9]|[1-9][0-9]{{1,3}})" for n in range(10)]
    count = rf"\{{(?:[0-9]{{1,4}},?|{'|'.join(ranges)}|[1-9][0-9],[1-9][0-9]{{2,3}})\}}"
    atom = rf"[^\^$\\.*+?()[\]{{}}|]|\.|{escape}|{bracket}"
    if depth:
        atom += rf"|\((?:\?:)?{_regex(depth - 1)}\)"
    return rf"(?:(?:{atom})(?:(?:[*+?]|{count})\??)?|[\^$|]|\\[bB])*"


_POINTER = "(?:/(?:[^~]|~[01])*)?"
_WIDE_EMAIL = "[^]*@[^]*"

FORMATS = {
    "date": Format(DATE, _WIDE_DATE),
    "time": Format(_LOCAL_TIME + OFFSET, _WIDE_TIME),
    "date-time": Format(f"{DATE}[Tt]{_LOCAL_TIME}{OFFSET}", f"{_WIDE_DATE}[Tt ]{_WIDE_TIME}"),
    "duration": Format(_duration(), "[+-]?[Pp][^]*"),
    "email": Format(_email(""), _WIDE_EMAIL, has_escapes=True),
    "idn-email": Format(_email(r"\x80-\u{10ffff}"), _WIDE_EMAIL, has_escapes=True),
    "hostname": Format(_HOSTNAME, "[A-Za-z0-9.-]+", _MAX_HOSTNAME),
    "idn-hostname": Format(_IDN_HOSTNAME, r"[A-Za-z0-9.\x80-\u{10ffff}-]+", _MAX_HOSTNAME),
    "ipv4": _exactly(IPV4),
    "ipv6": _exactly(IPV6),
    "uri": _exactly(_uri(is_reference=False)),
    "uri-reference": _exactly(_uri(is_reference=True)),
    "iri": _iri(is_reference=False),
    "iri-reference": _iri(is_reference=True),
    "uri-template": Format(_uri_template(), _ANYTHING),
    "uuid": _exactly(f"{HEX}{{8}}(?:-{HEX}{{4}}){{3}}-{HEX}{{12}}"),
    "json-pointer": Format(_POINTER, _POINTER, has_escapes=True),
    "relative-json-pointer": Format(
        f"(?:[1-9]?[0-9])(?:#|{_POINTER})", "[0-9][^]*", has_escapes=True
    ),
    "regex": Format(_regex(depth=3), _ANYTHING, has_escapes=True),
}

_SIGNED = {f"int{bits}": bits for bits in (8, 16, 32, 64, 128)} | {"int": 64}
INTEGER_FORMATS = {
    **{name: (-(1 << bits - 1), (1 << bits - 1) - 1) for name, bits in _SIGNED.items()},
    **{f"u{name}": (0, (1 << bits) - 1) for name, bits in _SIGNED.items()},
}
"""The least and greatest values of the widths that OpenAPI and Rust's schemars state as formats."""
