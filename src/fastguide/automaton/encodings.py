"""How code points are spelled in bytes: UTF-8, alone or with the escapes of a quoted string.

The decoder's state is a *phase*, which says what bytes it expects, and a *value*. The value holds
the bits read so far, in their final position, so the code points that can still follow form at most
two ranges. Each `_read_` function returns the next phase and value.
"""

from fastguide.ir.kinds import QUOTED, SURROGATES_END, SURROGATES_START, UNICODE_END
from fastguide.native import kernel

QUOTE = 0x22
BACKSLASH = 0x5C
LETTER_U = 0x75

INVALID = -2
CLOSED = -1  # The closing quote was read.
COMPLETE = 0  # The value is a code point. Also the phase before a spelling starts.
CONTINUATIONS = 3  # Phases 1 to 3: that many UTF-8 continuation bytes remain.
HEX = 4  # HEX + n: n digits of \uXXXX remain, and the value is a UTF-16 unit.
ESCAPE = 9  # After a backslash.
PAIR = 10  # PAIR + n: n bytes remain of the \uDXXX that ends a surrogate pair.

LONGEST_SPELLING = 12  # The bytes of an escaped surrogate pair.

_ASTRAL_START = 0x10000
_LOW_SURROGATES_START = 0xDC00
_AFTER_BACKSLASH = divmod(sum(1 << byte for byte in b'"/\\bfnrtu'), 1 << 64)[::-1]
_IN_UNICODE_ESCAPE = divmod(sum(1 << byte for byte in b"\\u0123456789abcdefABCDEF"), 1 << 64)[::-1]


@kernel
def _hex_digit(byte: int) -> int:
    """Return the value of a hexadecimal digit in either case, or -1 for any other byte."""
    if 0x30 <= byte <= 0x39:
        return byte - 0x30
    return (byte | 0x20) - 0x57 if 0x61 <= byte | 0x20 <= 0x66 else -1


@kernel
def _read_lead(encoding: int, byte: int) -> tuple[int, int]:
    """Read the first byte of a code point's spelling."""
    if encoding == QUOTED:
        if byte == QUOTE:
            return CLOSED, 0
        if byte == BACKSLASH:
            return ESCAPE, 0
        if byte < 0x20:
            return INVALID, 0
    if byte < 0x80:
        return COMPLETE, byte
    if byte < 0xC2 or byte > 0xF4:
        return INVALID, 0
    remaining = 1 if byte < 0xE0 else 2 if byte < 0xF0 else 3
    return remaining, (byte & (0x3F >> remaining)) << (6 * remaining)


@kernel
def is_plain_byte(byte: int) -> bool:
    """Whether it is ASCII that stands for itself in a quoted text."""
    return (byte >= 0x20) & (byte < 0x80) & (byte != QUOTE) & (byte != BACKSLASH)


@kernel
def end_of_plain_bytes(byte: int) -> int:
    """Return the end of the run of ASCII bytes that a quoted text decodes as it does `byte`.

    The runs are the control characters, the quote, the backslash, and the stretches between them.
    """
    if byte == QUOTE or byte == BACKSLASH:
        return byte + 1
    return (
        0x20 if byte < 0x20 else QUOTE if byte < QUOTE else BACKSLASH if byte < BACKSLASH else 0x80
    )


@kernel
def _read_continuation(remaining: int, value: int, byte: int) -> tuple[int, int]:
    extended = value | (byte & 0x3F) << (6 * (remaining - 1))
    is_overlong = remaining > 1 and extended < (0x800 if remaining == 2 else _ASTRAL_START)
    is_surrogate = SURROGATES_START <= extended < SURROGATES_END
    if byte >> 6 != 2 or is_overlong or is_surrogate or extended >= UNICODE_END:
        return INVALID, 0
    return remaining - 1, extended


@kernel
def _read_escape(byte: int) -> tuple[int, int]:
    """Read the byte after a backslash."""
    if byte == LETTER_U:
        return HEX + 4, 0
    if byte == QUOTE or byte == BACKSLASH or byte == 0x2F:  # /
        return COMPLETE, byte
    if byte == 0x62:  # b
        return COMPLETE, 8
    if byte == 0x74:  # t
        return COMPLETE, 9
    if byte == 0x6E:  # n
        return COMPLETE, 10
    if byte == 0x66:  # f
        return COMPLETE, 12
    return (COMPLETE if byte == 0x72 else INVALID), 13  # r


@kernel
def bytes_in_escape(phase: int) -> tuple[int, int]:
    """The bytes that may go on with an escape, as the two words of a first set."""
    return _AFTER_BACKSLASH if phase == ESCAPE else _IN_UNICODE_ESCAPE


@kernel
def end_of_like_leads(byte: int) -> int:
    """Return the end of the run of UTF-8's lead bytes after which the same bytes are valid."""
    if byte < 0xE0 or 0xE0 < byte < 0xED:
        return 0xE0 if byte < 0xE0 else 0xED
    return 0xF4 if 0xF0 < byte < 0xF4 else byte + 1


@kernel
def short_escape(symbol: int) -> int:
    """The byte after the backslash in a code point's shortest escape."""
    for byte in range(QUOTE, LETTER_U):
        phase, value = _read_escape(byte)
        if phase == COMPLETE and value == symbol:
            return byte
    return LETTER_U


@kernel
def _astral(high_surrogate: int) -> int:
    """Return the first code point whose surrogate pair starts with this unit."""
    return _ASTRAL_START + ((high_surrogate - SURROGATES_START) << 10)


@kernel
def _read_hex(remaining: int, value: int, byte: int) -> tuple[int, int]:
    """Read one digit of a Unicode escape. A low surrogate cannot come first."""
    digit = _hex_digit(byte)
    unit = value | digit << (4 * (remaining - 1))
    if digit < 0 or _LOW_SURROGATES_START <= unit < SURROGATES_END:
        return INVALID, 0
    if remaining > 1:
        return HEX + remaining - 1, unit
    if SURROGATES_START <= unit < _LOW_SURROGATES_START:
        return PAIR + 6, _astral(unit)
    return COMPLETE, unit


@kernel
def _read_pair(remaining: int, value: int, byte: int) -> tuple[int, int]:
    """Read one of the six bytes of the escape that must follow a high surrogate."""
    digit = _hex_digit(byte)
    if remaining > 4:
        fits = byte == (BACKSLASH if remaining == 6 else LETTER_U)
    elif remaining == 4:
        fits = digit == 0xD
    else:
        digit -= 0xC if remaining == 3 else 0
        fits = digit >= 0
        value |= digit << (4 * (remaining - 1))
    if not fits:
        return INVALID, 0
    return (PAIR + remaining - 1 if remaining > 1 else COMPLETE), value


@kernel
def read_byte(encoding: int, phase: int, value: int, byte: int) -> tuple[int, int]:
    """The phase and value after one more byte."""
    if phase == COMPLETE:
        return _read_lead(encoding, byte)
    if phase <= CONTINUATIONS:
        return _read_continuation(phase, value, byte)
    if phase < ESCAPE:
        return _read_hex(phase - HEX, value, byte)
    if phase == ESCAPE:
        return _read_escape(byte)
    return _read_pair(phase - PAIR, value, byte)


@kernel
def bytes_left(phase: int) -> int:
    """Return the most bytes that a spelling can still take. It falls with each byte."""
    if phase <= CONTINUATIONS or phase >= PAIR:
        return phase if phase <= CONTINUATIONS else phase - PAIR
    return phase - HEX + LONGEST_SPELLING // 2


@kernel
def candidates(phase: int, value: int) -> tuple[int, int, int, int]:
    """The code points that can complete a spelling, as two ranges. The second is often empty."""
    if phase > PAIR:
        return value, value + (1024 if phase > PAIR + 2 else 1 << 4 * (phase - PAIR)), 0, 0
    if phase >= HEX + 4:  # No digit is read yet.
        return 0, SURROGATES_START, SURROGATES_END, UNICODE_END
    end = value + (1 << (6 * phase if phase <= CONTINUATIONS else 4 * (phase - HEX)))
    if phase > CONTINUATIONS and SURROGATES_START <= value < SURROGATES_END:
        return _astral(value), _astral(end), 0, 0
    if value < SURROGATES_START < end <= SURROGATES_END:
        return value, SURROGATES_START, _ASTRAL_START, UNICODE_END if phase > HEX else 0
    if phase <= CONTINUATIONS and value == 0:  # Leave out the overlong spellings.
        return (0x800 if phase == 2 else _ASTRAL_START), end, 0, 0
    return value, min(end, UNICODE_END), 0, 0


@kernel
def stand_in(phase: int, value: int) -> int:
    """Return one value for all those of a phase after which the same bytes are valid.

    Where the grammar does not care which code point comes, this keeps the states few.
    """
    if phase > PAIR:
        return _ASTRAL_START
    if phase > CONTINUATIONS:
        if 0xD000 <= value < SURROGATES_START and phase == HEX + 3:
            return value
        return SURROGATES_START if SURROGATES_START <= value < SURROGATES_END else 0
    start, end, _, _ = candidates(phase, value)
    return 0x40000 if end - start == 1 << 6 * phase else value
