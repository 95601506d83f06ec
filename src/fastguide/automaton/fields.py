"""The property names of a FIELDS expression, as nodes. `names` is laid out as WORDS data is."""

from fastguide.automaton.arena import EMPTY, Arena, push
from fastguide.automaton.encodings import BACKSLASH, LETTER_U, QUOTE, short_escape
from fastguide.automaton.nodes import complement, intern_data, text, words
from fastguide.ir import kinds
from fastguide.native import Words, kernel, linked, span


@kernel
def _push_spelling(arena: Arena, symbol: int) -> None:
    """Push the bytes of a code point, as `json.dumps` spells it with `ensure_ascii=False`."""
    if symbol >= 0x80:
        continuations = 1 + (symbol >= 0x800) + (symbol >= 0x10000)
        push(arena, (0xFF80 >> continuations | symbol >> 6 * continuations) & 0xFF)
        for shift in range(6 * (continuations - 1), -1, -6):
            push(arena, 0x80 | (symbol >> shift) & 0x3F)
    elif symbol >= 0x20 and symbol != QUOTE and symbol != BACKSLASH:
        push(arena, symbol)
    else:
        push(arena, BACKSLASH)
        push(arena, short_escape(symbol))
        if short_escape(symbol) == LETTER_U:
            for shift in range(12, -1, -4):
                digit = (symbol >> shift) & 0xF
                push(arena, digit + (0x30 if digit < 10 else 0x57))  # 0-9 or a-f


@kernel
def pop_words(arena: Arena, base: int, count: int) -> int:
    """Pop the data of `count` words, which starts at `base`, and return their WORDS node."""
    size = arena.stack.size - base
    arena.stack.size = base
    data = EMPTY if arena.status else intern_data(arena, span(arena.stack, base), size)
    return EMPTY if arena.status else words(arena, data, 0, count, 0)


@linked
def spelled_name(arena: Arena, names: Words, number: int) -> int:
    """Return the bytes of a name as a node: no opening quote, but the closing one."""
    base = arena.stack.size
    push(arena, 2)  # The offset of the word.
    push(arena, 0)  # The offset of its end, which is filled in below.
    for position in range(names[number], names[number + 1]):
        _push_spelling(arena, names[position])
    push(arena, QUOTE)
    if not arena.status:
        arena.stack[base + 1] = arena.stack.size - base
    return pop_words(arena, base, 1)


@kernel
def _sorts_after(names: Words, first: int, second: int) -> bool:
    ours = names[first + 1] - names[first]
    theirs = names[second + 1] - names[second]
    for offset in range(min(ours, theirs)):
        difference = names[names[first] + offset] - names[names[second] + offset]
        if difference:
            return difference > 0
    return ours > theirs


@kernel
def _sort(names: Words, order: Words, count: int) -> None:
    """Shell-sort the numbers in `order` by the names that they stand for."""
    gap = count
    while gap > 1:
        gap = gap // 3 + 1
        for position in range(gap, count):
            number = order[position]
            hole = position
            while hole >= gap and _sorts_after(names, order[hole - gap], number):
                order[hole] = order[hole - gap]
                hole -= gap
            order[hole] = number


@linked
def other_names(arena: Arena, names: Words, count: int) -> int:
    """Return a quoted TEXT that matches every string but the names, however it is escaped."""
    stack = arena.stack
    base = arena.stack.size
    for number in range(count):
        push(arena, number)
    push(arena, 0)
    if arena.status:
        return EMPTY
    _sort(names, span(stack, base), count)
    for position in range(base, base + count):  # Each number gives way to its name's offset.
        number = stack[position]
        stack[position] = stack.size - base
        for symbol in range(names[number], names[number + 1]):
            push(arena, names[symbol])
    stack[base + count] = stack.size - base
    return text(arena, complement(arena, pop_words(arena, base, count)), kinds.QUOTED)
