"""Patterns for the digits in a string whose value must lie in a range."""


def one_of(*options: str) -> str:
    return f"(?:{'|'.join(options)})"


def integers(low: int, high: int) -> str:
    """From `low` to `high`, with no leading zero. The range is not empty."""
    options = ["-" + integers(max(-high, 1), -low)] if low < 0 else []
    low = max(low, 0)
    while low <= high:
        end = min(high, 10 ** len(str(low)) - 1)
        options.append(same_width(str(low), str(end)))
        low = end + 1
    return one_of(*options)


def same_width(low: str, high: str) -> str:
    if low == high:
        return low
    shared = next(low[:n] for n in range(len(low)) if low[n] != high[n])
    low = low[len(shared) :]
    high = high[len(shared) :]
    first = int(low[0])
    last = int(high[0])
    rest = len(low) - 1
    options = []
    if low[1:].strip("0"):
        options.append(f"{first}{same_width(low[1:], '9' * rest)}")
        first += 1
    if high[1:].strip("9"):
        options.append(f"{last}{same_width('0' * rest, high[1:])}")
        last -= 1
    if first <= last:
        options.append(f"[{first}-{last}][0-9]{{{rest}}}")
    return shared + one_of(*options)


def starts_from(edge: str) -> str:
    """The start of any date or time that is written like `edge`, and is not before it."""
    pattern = ""
    for character in reversed(edge.rstrip("0.:")):
        above = [f"[{int(character) + 1}-9]"] if character in "012345678" else []
        pattern = one_of(_escaped(character) + pattern, *above)
    return pattern


def starts_up_to(edge: str) -> str:
    """The same for those that are not after it. Decimals that are left out count as zeros."""
    pattern = ""
    point = edge.find(".")
    for position, character in reversed(list(enumerate(edge))):
        below = [f"[0-{int(character) - 1}]"] if character in "123456789" else []
        ended = ["$|[Zz+-]"] if 0 <= point <= position else []
        pattern = one_of(_escaped(character) + pattern, *below, *ended)
    return pattern


def _escaped(character: str) -> str:
    return r"\." if character == "." else character
