"""The parameters and conditions of llguidance's parametric rules. A parameter has 64 bits."""

import operator

from fastguide.grammar.cfg.lark.syntax import Part, Source

_BITS = 64
_COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


def evaluate(part: Part, parameter: int, source: Source) -> int:
    """The value of a parameter's expression, or 1 or 0 for a condition."""

    def number(each: Part) -> int:
        return evaluate(each, parameter, source)

    def bit(each: Part) -> int:
        if (index := number(each)) >= _BITS:
            raise source.invalid(each.position, f"a parameter has only {_BITS} bits")
        return 1 << index

    def field(each: Part) -> int:
        """The mask of `_` or `[low:high]`."""
        if each.kind == "_":
            return (1 << _BITS) - 1
        bounds = list(map(number, each.parts)) if each.value == "bits" else []
        if len(bounds) != 2 or not bounds[0] < bounds[1] <= _BITS:
            raise source.invalid(each.position, "expected _, or a range of bits such as [0:3]")
        return (1 << bounds[1]) - (1 << bounds[0])

    if part.kind == "_":
        return parameter
    if part.kind == "number" and part.value.isalnum():
        return int(str(part.value), 16 if part.value.startswith("0x") else 10)
    match (part.value, *part.parts):
        case ("true",):
            return 1
        case ("set_bit" | "clear_bit" as name, Part() as index):
            return parameter | bit(index) if name == "set_bit" else parameter & ~bit(index)
        case ("bit_or" | "bit_and" as name, Part() as value):
            return parameter | number(value) if name == "bit_or" else parameter & number(value)
        case ("bit_set" | "bit_clear" as name, Part() as index):
            return int(bool(parameter & bit(index)) == (name == "bit_set"))
        case ("incr" | "decr" | "is_ones" | "is_zeros" as name, Part() as bits):
            mask = field(bits)
            is_at_end = parameter & mask == (mask if name in ("incr", "is_ones") else 0)
            step = 0 if is_at_end else (mask & -mask) * (1 if name == "incr" else -1)
            return int(is_at_end if name.startswith("is_") else parameter + step)
        case ("not", Part() as condition):
            return not number(condition)
        case ("and" | "or" as name, Part() as first, Part() as second):
            return (all if name == "and" else any)(map(number, (first, second)))
        case (str(name), Part() as bits, Part() as value) if (
            name.removeprefix("bit_count_") in _COMPARISONS
        ):
            mask = field(bits)
            found = (parameter & mask) // (mask & -mask)
            found = found.bit_count() if name.startswith("bit_count_") else found
            return int(_COMPARISONS[name[-2:]](found, number(value)))
    raise source.invalid(part.position, f"{part.value} is no function of a parameter, as written")
