"""Looking symbols up in sets and word lists, and finding runs of symbols that act alike."""

from fastguide.automaton import memo_keys
from fastguide.automaton.arena import (
    ANY_CHAR,
    EMPTY,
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
from fastguide.automaton.nodes import pair, split_off
from fastguide.automaton.tables import run_at
from fastguide.ir import kinds
from fastguide.native import Words, kernel, linked, span

ASCII_END = 0x80
_MAX_WIDE_SETS = 6  # A word has a bit for each of their combinations.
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
    context = 0
    bit = 1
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


@kernel
def _push_first_operands(arena: Arena, node: Node) -> None:
    """Push the operands that can look at a node's first code point."""
    push(arena, node.left)
    if node.kind == kinds.CONTEXT:
        sets = node.right
        while sets != MISSING:
            chars, sets = split_off(arena, sets, kinds.CONCAT)
            push(arena, chars)
    elif node.kind != kinds.CONCAT or arena.nodes[node.left].min_length == 0:
        push(arena, node.right)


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
            _push_first_operands(arena, node)
    return end


@kernel
def _with_set(arena: Arena, sets: int, chars: int) -> int:
    rest = sets
    while rest != MISSING:
        member, rest = split_off(arena, rest, kinds.CONCAT)
        if member == chars:
            return sets
    return pair(arena, chars, sets)


@kernel
def _find_wide_sets(arena: Arena, index: int) -> int:
    base = arena.stack.size
    sets = ANY_CHAR
    push(arena, index)
    while arena.stack.size > base and sets != EMPTY and spend(arena, 1):
        index = pop(arena)
        node = arena.nodes[index]
        if not node.first[2] | node.first[3] and not node.traits & LOOKS_AHEAD:
            continue
        if node.kind == kinds.CHARS:
            sets = _with_set(arena, sets, index)
        elif node.kind == kinds.WORDS or node.kind >= kinds.TABLE:
            sets = EMPTY
        else:
            _push_first_operands(arena, node)
        sets = sets if arena.nodes[sets].min_length <= _MAX_WIDE_SETS else EMPTY
    arena.stack.size = base
    return sets


@linked
def wide_sets(arena: Arena, index: int) -> int:
    """Return the concatenated sets that a node tests a first code point beyond ASCII against.

    Those that lie in the same sets have the same derivative. The result is EMPTY if the node has
    other tests too, or many.
    """
    sets = memo_get(arena, index, memo_keys.WIDE_SETS)
    if sets == MISSING:
        sets = _find_wide_sets(arena, index)
        memo_put(arena, index, memo_keys.WIDE_SETS, sets)
    return sets


@linked
def run_end(arena: Arena, index: int, symbol: int) -> int:
    """Return the end of a run of code points, from `symbol` on, that have the same derivative.

    Callers use it to try one code point for each run, in place of all of Unicode.
    """
    is_heavy = symbol >= ASCII_END and arena.nodes[index].weight > _LIGHT
    sets = wide_sets(arena, index) if is_heavy else EMPTY
    end = kinds.UNICODE_END
    if sets == EMPTY:
        return _find_run_end(arena, index, symbol)
    while sets != MISSING:
        chars, sets = split_off(arena, sets, kinds.CONCAT)
        end = min(end, _leaf_run_end(arena, arena.nodes[chars], symbol))
    return end
