"""Brzozowski derivatives: what remains of an expression after one symbol.

A result may match nothing without being EMPTY; `transitions.step` removes those.
"""

from fastguide.automaton import encodings
from fastguide.automaton.arena import (
    ANY_CHAR,
    ANY_TEXT,
    EMPTY,
    EPSILON,
    LOOKS_AHEAD,
    LOOKS_BEHIND,
    MISSING,
    Arena,
    Node,
    descend,
    recall,
    remember,
    spend,
)
from fastguide.automaton.captures import close_capture
from fastguide.automaton.facts import ZERO, may_start
from fastguide.automaton.joins import both, either, join_union, push_branches
from fastguide.automaton.nodes import (
    complement,
    in_context,
    intern,
    lookahead,
    one_less,
    pair,
    repeat,
    split_off,
    text,
    with_length,
    words,
)
from fastguide.automaton.residues import derive_residue
from fastguide.automaton.symbols import contains, context_after, first_word_from, run_end
from fastguide.automaton.unordered import unfold
from fastguide.ir import kinds
from fastguide.native import inline, kernel, linked

_CONTEXT_SHIFT = 21


@linked
def _blank_condition(arena: Arena, index: int, context: int) -> int:
    """What the following text must match for this node to match the empty text before it."""
    node = arena.nodes[index]
    if not node.traits & LOOKS_AHEAD or (node.kind == kinds.REPEAT and node.low == 0):
        return ANY_TEXT if (node.nullable >> context) & 1 else EMPTY
    if node.kind == kinds.AHEAD:
        return node.left
    if node.min_length > 0 or not descend(arena):
        return EMPTY
    condition = _blank_condition(arena, node.left, context)
    if node.kind != kinds.REPEAT:
        other = _blank_condition(arena, node.right, context)
        is_union = node.kind == kinds.UNION
        condition = either(arena, condition, other) if is_union else both(arena, condition, other)
    arena.depth_left += 1
    return condition


@kernel
def _derive_leaf(arena: Arena, node: Node, symbol: int) -> int:
    if node.kind == kinds.CHARS:
        return EPSILON if symbol < 255 or contains(arena, node, symbol) else EMPTY
    start, end = first_word_from(arena, node, symbol), first_word_from(arena, node, symbol + 1)
    return words(arena, node.left, start, end, node.extra + 1)


@inline
def _derive_concat(arena: Arena, rest: int, symbol: int, context: int) -> int:
    """Each part may take the symbol, on the condition that those before it matched nothing."""
    base = arena.stack.size
    pending = ANY_TEXT
    while pending != EMPTY and spend(arena, 1):
        head, rest = split_off(arena, rest, kinds.CONCAT)
        taken = _derive(arena, head, symbol, context)
        if taken != EMPTY:
            after = EPSILON if rest == MISSING else rest
            push_branches(arena, lookahead(arena, pending), taken, after)
        if rest == MISSING:
            break
        condition = _blank_condition(arena, head, context)
        pending = both(arena, pending, _derive(arena, condition, symbol, context))
    return join_union(arena, base)


@inline
def _derive_union(arena: Arena, rest: int, symbol: int, context: int) -> int:
    base = arena.stack.size
    while rest != MISSING and spend(arena, 1):
        member, rest = split_off(arena, rest, kinds.UNION)
        taken = _derive(arena, member, symbol, context)
        if taken != EMPTY:
            push_branches(arena, EPSILON, taken, EPSILON)
    return join_union(arena, base)


@inline
def _derive_repeat(arena: Arena, node: Node, symbol: int, context: int) -> int:
    base = arena.stack.size
    taken = _derive(arena, node.left, symbol, context)
    high = one_less(node.high)
    push_branches(arena, EPSILON, taken, repeat(arena, node.left, one_less(node.low), high))
    if node.low > 1 and arena.nodes[node.left].min_length == 0:
        # Where the body can match nothing, the required rounds can all be spent here.
        pending = _derive(arena, _blank_condition(arena, node.left, context), symbol, context)
        push_branches(arena, lookahead(arena, pending), taken, repeat(arena, node.left, 0, high))
    return join_union(arena, base)


@inline
def _derive_filter(arena: Arena, node: Node, symbol: int, context: int) -> int:
    taken = _derive(arena, node.left, symbol, node.low if node.kind == kinds.CONTEXT else context)
    if node.kind == kinds.NOT:
        return complement(arena, taken)
    if node.kind == kinds.AND:
        return both(arena, taken, _derive(arena, node.right, symbol, context))
    if node.kind == kinds.CONTEXT:
        return in_context(arena, taken, node.right, context_after(arena, node.right, symbol))
    if node.high == 0:
        return EMPTY
    return with_length(arena, taken, one_less(node.low), one_less(node.high))


@inline
def _derive_text(arena: Arena, node: Node, byte: int, context: int) -> int:
    """A PARTIAL keeps its phase in `extra` and its value in `high`; in a TEXT both are zero."""
    inner, encoding = node.left, node.low
    phase, value = encodings.read_byte(encoding, node.extra, node.high, byte)
    if phase == encodings.COMPLETE:
        return text(arena, _derive(arena, inner, value, context), encoding)
    if phase < encodings.COMPLETE:
        return EPSILON if phase == encodings.CLOSED and arena.nodes[inner].nullable else EMPTY
    start, end, other_start, other_end = encodings.candidates(phase, value)
    if other_start >= other_end and run_end(arena, inner, start) >= end:
        # The remaining bytes cannot matter, so such states need not be told apart.
        inner = pair(arena, ANY_CHAR, _derive(arena, inner, start, context))
        value = encodings.stand_in(phase, value)
    if inner == EMPTY:
        return EMPTY
    return intern(arena, kinds.PARTIAL, inner, EMPTY, encoding, value, phase)


@inline
def _derive_capture(arena: Arena, index: int, byte: int, context: int) -> int:
    node = arena.nodes[index]
    result = taken = _derive(arena, node.left, byte, context)
    if taken != EMPTY and node.extra:
        return ANY_TEXT  # The values seen are FORGOTTEN.
    if taken != EMPTY:
        result = intern(arena, kinds.CAPTURE, taken, index, byte, node.high, 0)
    if taken == EPSILON:
        result = close_capture(arena, result)
    if arena.nodes[node.left].nullable:
        result = either(arena, result, _derive(arena, close_capture(arena, index), byte, context))
    return result


@linked
def _derive(arena: Arena, index: int, symbol: int, context: int) -> int:
    node = arena.nodes[index]
    if index == ANY_TEXT or not may_start(node, symbol):
        return ANY_TEXT if index == ANY_TEXT else EMPTY
    kind = node.kind
    if kind == kinds.CHARS or kind == kinds.WORDS:
        return _derive_leaf(arena, node, symbol)
    question = symbol | (context << _CONTEXT_SHIFT if node.traits & LOOKS_BEHIND else 0)
    result = recall(arena, index, question)
    if result != MISSING:
        return result
    if not descend(arena):
        return EMPTY
    if kind == kinds.CONCAT:
        result = _derive_concat(arena, index, symbol, context)
    elif kind == kinds.UNION:
        result = _derive_union(arena, index, symbol, context)
    elif kind == kinds.REPEAT:
        result = _derive_repeat(arena, node, symbol, context)
    elif kind == kinds.RULE or kind == kinds.UNORDERED:
        body = arena.slots[node.low] if kind == kinds.RULE else unfold(arena, index)
        result = _derive(arena, body, symbol, context)
    elif kind == kinds.CAPTURE:
        result = _derive_capture(arena, index, symbol, context)
    elif kind == kinds.RESIDUE:
        result = derive_residue(arena, node, symbol - ZERO)
    elif kind == kinds.TEXT or kind == kinds.PARTIAL:
        result = _derive_text(arena, node, symbol, context)
    else:
        result = _derive_filter(arena, node, symbol, context)
    arena.depth_left += 1
    remember(arena, index, question, result)
    return result


@kernel
def derive(arena: Arena, index: int, symbol: int) -> int:
    return _derive(arena, index, symbol, 0)
