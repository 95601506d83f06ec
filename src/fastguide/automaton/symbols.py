"""Looking symbols up in sets and word lists, and finding runs of symbols that act alike."""

from fastguide.automaton import memo_keys
from fastguide.automaton.arena import (
    LOOKS_AHEAD,
    MISSING,
    Arena,
    Node,
    bisect_right,
    memo_get,
    memo_put,
    pop,
    push,
    spend,
)
from fastguide.automaton.attributes import ZERO, may_start, next_start
from fastguide.automaton.nodes import split_off
from fastguide.automaton.tables import run_at
from fastguide.ir import kinds
from fastguide.native import Words, kernel, linked, span

_ASCII_END = 0x80
_LIGHT = 12  # The weight up to which looking through a node is as quick as a memo.


@kernel
def _flips_up_to(arena: Arena, flips: Node, symbol: int) -> int:
    """Count the range boundaries at or below a symbol. The count is odd inside the set."""
    return bisect_right(arena.data, flips.low, 1, 0, flips.high, symbol)


@kernel
def contains(arena: Arena, chars: Node, symbol: int) -> bool:
    return _flips_up_to(arena, arena.nodes[chars.left], symbol) & 1 == 1


@kernel
def symbol_of(listed: Words, word: int, consumed: int) -> int:
    """A word's next symbol, or -1 where it has ended. `listed` is the data of WORDS."""
    position = listed[word] + consumed
    return listed[position] if position < listed[word + 1] else -1


@kernel
def first_word_from(listed: Words, start: int, end: int, consumed: int, symbol: int) -> int:
    """Of some words that agree so far, the first whose next symbol is at least `symbol`."""
    while start < end:
        middle = (start + end) >> 1
        if symbol_of(listed, middle, consumed) < symbol:
            start = middle + 1
        else:
            end = middle
    return start


@kernel
def list_of(arena: Arena, words: Node) -> Words:
    """Return the data of a WORDS node: the offsets of its words, and then their symbols."""
    return span(arena.data, arena.nodes[words.left].low)


@kernel
def context_after(arena: Arena, sets: int, symbol: int) -> int:
    """Return the context after a symbol: a bit for each of the `sets` that contains it."""
    context, bit = 0, 1
    while sets != MISSING:
        chars, sets = split_off(arena, sets, kinds.CONCAT)
        if contains(arena, arena.nodes[chars], symbol):
            context |= bit
        bit <<= 1
    return context


@kernel
def _leaf_run_end(arena: Arena, node: Node, symbol: int) -> int:
    if node.kind == kinds.CHARS:
        flips = arena.nodes[node.left]
        passed = _flips_up_to(arena, flips, symbol)
        return arena.data[flips.low + passed] if passed < flips.high else kinds.UNICODE_END
    word = first_word_from(list_of(arena, node), node.low, node.high, node.extra, symbol)
    if word == node.high:
        return kinds.UNICODE_END
    following = symbol_of(list_of(arena, node), word, node.extra)
    return following + 1 if following == symbol else following


@linked
def _find_run_end(arena: Arena, index: int, symbol: int) -> int:
    end = kinds.UNICODE_END
    base = arena.stack.size
    push(arena, index)
    while arena.stack.size > base and spend(arena, 1):
        node = arena.nodes[pop(arena)]
        if not may_start(node, symbol) and not node.traits & LOOKS_AHEAD:
            start = next_start(node, min(symbol, 255))
            end = min(end, start) if start < 256 else end
        elif node.kind == kinds.CHARS or node.kind == kinds.WORDS:
            end = min(end, _leaf_run_end(arena, node, symbol))
        elif node.kind == kinds.TABLE:
            end = min(end, run_at(arena, node, symbol)[1])
        elif node.kind == kinds.TRIE:
            end = min(end, max(symbol + 1, node.extra)) if symbol <= node.extra else end
            push(arena, node.right)
        elif node.kind == kinds.RESIDUE:
            end = min(end, max(symbol + 1, ZERO)) if symbol < ZERO + 10 else end
        elif node.kind > kinds.BLANK:
            push(arena, node.left)
            if node.kind == kinds.CONTEXT:
                sets = node.right
                while sets != MISSING:
                    chars, sets = split_off(arena, sets, kinds.CONCAT)
                    push(arena, chars)
            elif node.kind != kinds.CONCAT or arena.nodes[node.left].min_length == 0:
                push(arena, node.right)
    return end


@linked
def run_end(arena: Arena, index: int, symbol: int) -> int:
    """Return the end of a run of code points, from `symbol` on, that have the same derivative.

    Callers use it to try one code point for each run, in place of all of Unicode. Most patterns
    treat all that is not ASCII alike, and a sweep would otherwise ask that of them again and again.
    """
    if symbol >= _ASCII_END and arena.nodes[index].weight > _LIGHT:
        end = memo_get(arena, index, memo_keys.END_OF_FIRST_WIDE_RUN)
        if end == MISSING:
            end = _find_run_end(arena, index, _ASCII_END)
            memo_put(arena, index, memo_keys.END_OF_FIRST_WIDE_RUN, end)
        if symbol < end:
            return end
    return _find_run_end(arena, index, symbol)
