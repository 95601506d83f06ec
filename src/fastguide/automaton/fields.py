"""The parts that the loader builds a FIELDS from. Its names are listed as the data of WORDS is."""

from fastguide.automaton.arena import EMPTY, Arena, push
from fastguide.automaton.attributes import min_int
from fastguide.automaton.encodings import BACKSLASH, QUOTE, short_escape
from fastguide.automaton.nodes import complement, intern_data, text, words
from fastguide.ir import kinds
from fastguide.native import Words, kernel, linked, span


@kernel
def _push_spelling(arena: Arena, symbol: int) -> None:
    """As `json.dumps` spells it with `ensure_ascii=False`: with an escape only where it must."""
    if symbol >= 0x80:
        remaining = 1 + (symbol >= 0x800) + (symbol >= 0x10000)
        push(arena, (0xFF80 >> remaining | symbol >> 6 * remaining) & 0xFF)
        while remaining:
            remaining -= 1
            push(arena, 0x80 | symbol >> 6 * remaining & 0x3F)
    elif symbol >= 0x20 and symbol != QUOTE and symbol != BACKSLASH:
        push(arena, symbol)
    else:
        push(arena, BACKSLASH)
        push(arena, short_escape(symbol))
        for position in range(4 if short_escape(symbol) == 0x75 else 0):  # u
            digit = symbol >> 12 - 4 * position & 0xF
            push(arena, digit + (0x30 if digit < 10 else 0x57))


@kernel
def _pop_words(arena: Arena, base: int, count: int) -> int:
    """The WORDS whose data is on the stack."""
    size, arena.stack.size = arena.stack.size - base, base
    data = EMPTY if arena.status else intern_data(arena, span(arena.stack, base), size)
    return EMPTY if arena.status else words(arena, data, 0, count, 0)


@linked
def spelled_name(arena: Arena, names: Words, number: int) -> int:
    """The one spelling of a name, from after its opening quote."""
    base = arena.stack.size
    push(arena, 2)
    push(arena, 0)
    for position in range(names[number], names[number + 1]):
        _push_spelling(arena, names[position])
    push(arena, QUOTE)
    if not arena.status:
        arena.stack[base + 1] = arena.stack.size - base
    return _pop_words(arena, base, 1)


@kernel
def _sorts_after(names: Words, first: int, second: int) -> bool:
    ours, theirs = names[first + 1] - names[first], names[second + 1] - names[second]
    for offset in range(min_int(ours, theirs)):
        difference = names[names[first] + offset] - names[names[second] + offset]
        if difference:
            return difference > 0
    return ours > theirs


@kernel
def _sort(names: Words, order: Words, count: int) -> None:
    gap = count
    while gap > 1:
        gap = gap // 3 + 1 if gap > 2 else 1
        for position in range(gap, count):
            number, hole = order[position], position
            while hole >= gap and _sorts_after(names, order[hole - gap], number):
                order[hole] = order[hole - gap]
                hole -= gap
            order[hole] = number


@linked
def other_names(arena: Arena, names: Words, count: int) -> int:
    """Every spelling of each text that is not among the names."""
    stack, base = arena.stack, arena.stack.size
    for number in range(count):
        push(arena, number)
    push(arena, 0)
    if arena.status:
        return EMPTY
    _sort(names, span(stack, base), count)
    for position in range(base, base + count):  # Each number gives way to its name's offset.
        number, stack[position] = stack[position], stack.size - base
        for symbol in range(names[number], names[number + 1]):
            push(arena, names[symbol])
    stack[base + count] = stack.size - base
    return text(arena, complement(arena, _pop_words(arena, base, count)), kinds.QUOTED)
