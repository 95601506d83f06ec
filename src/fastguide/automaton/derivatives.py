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
    OPAQUE,
    OPENS_WITH_LEXEME,
    Arena,
    Node,
    descend,
    memo_get,
    memo_put,
    push,
    spend,
)
from fastguide.automaton.attributes import ZERO, may_start
from fastguide.automaton.captures import advance_capture, close_capture
from fastguide.automaton.nodes import (
    complement,
    frame,
    head_and_tail,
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
from fastguide.automaton.set_operations import both, either, join_union, push_branches
from fastguide.automaton.symbols import contains, context_after, first_word_from, list_of, run_end
from fastguide.automaton.tables import lengths_from, run_at
from fastguide.automaton.tries import below
from fastguide.automaton.unordered import unfold
from fastguide.ir import kinds
from fastguide.native import inline, kernel, linked

_CONTEXT_SHIFT = 21  # A memo key has the context above the 21 bits of a code point.
_PEEK = (1 << _CONTEXT_SHIFT) - 1  # The symbol that `linear_form` derives by. It consumes nothing.


@kernel
def _may_take(node: Node, symbol: int) -> bool:
    return node.max_length > 0 if symbol == _PEEK else may_start(node, symbol)


@kernel
def _is_opening(node: Node) -> bool:
    """Whether `linear_form` keeps this node whole as a head, and does not look inside it."""
    if node.kind == kinds.TEXT or node.kind == kinds.PARTIAL:
        return True
    if node.kind == kinds.CAPTURE or node.kind == kinds.TOKEN_SET:
        return True
    return (node.kind == kinds.WORDS or not node.traits & OPENS_WITH_LEXEME) and not node.nullable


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
    """Derive a node that needs the derivative of no other."""
    if node.kind == kinds.CHARS:
        return EPSILON if symbol < 255 or contains(arena, node, symbol) else EMPTY
    if node.kind == kinds.TOKEN:
        return EPSILON if symbol == kinds.FIRST_TOKEN + node.low else EMPTY
    if node.kind == kinds.TOKEN_SET:
        return EPSILON if contains(arena, node, symbol - kinds.FIRST_TOKEN) else EMPTY
    if node.kind == kinds.TRIE:
        return below(arena, node, symbol)
    if node.kind == kinds.TABLE:
        target = run_at(arena, node, symbol)[0]
        if target < 0 or lengths_from(arena, node.left, target)[1] == 0:
            return EMPTY if target < 0 else EPSILON
        return intern(arena, kinds.TABLE, node.left, EMPTY, target, 0, 0)
    if symbol == _PEEK:  # All but the empty word, which sorts first.
        return words(arena, node.left, node.low + 1, node.high, node.extra)
    start = first_word_from(list_of(arena, node), node.low, node.high, node.extra, symbol)
    end = first_word_from(list_of(arena, node), start, node.high, node.extra, symbol + 1)
    return words(arena, node.left, start, end, node.extra + 1)


@inline
def _derive_concat(arena: Arena, rest: int, symbol: int, context: int) -> int:
    """Derive a CONCAT.

    Each part may take the symbol, on the condition that those before it matched nothing.
    """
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


@kernel
def _is_fork(node: Node) -> bool:
    """Whether the node is a union of parse stacks, made while reading, and not by the grammar.

    A fork has no bound in size, so it is never derived whole as the head of a sequence.
    """
    return node.kind == kinds.UNION and node.extra != 0


@kernel
def _has_several_stacks(arena: Arena, sequence: Node) -> bool:
    """Whether a CONCAT can start in more than one of its parts, as a union can."""
    head = arena.nodes[sequence.left]
    return not sequence.traits & OPAQUE and (head.nullable != 0 or _is_fork(head))


@linked
def _live_stacks(arena: Arena, index: int, symbol: int) -> int:
    """Return the union of each `head . tail` in a node whose head may take the symbol.

    Parse stacks share their tails, and each tail is visited once, as in Earley's algorithm. That
    keeps ambiguous grammars polynomial.
    """
    arena.searches += 1
    stack = arena.stack
    stamp = arena.searches
    base = arena.stack.size
    kept = position = base
    push(arena, index)
    while position < stack.size and spend(arena, 1):
        index = stack[position]
        node = arena.nodes[index]
        position += 1
        if node.stamp == stamp or not _may_take(node, symbol):
            continue
        node.stamp = stamp
        head = arena.nodes[node.left] if node.kind == kinds.CONCAT else node
        if node.kind == kinds.UNION:
            push(arena, node.left)
        elif _is_fork(head):
            push_branches(arena, EPSILON, node.left, node.right)
        elif _may_take(head, symbol):
            stack[kept] = index
            kept += 1
        if node.kind == kinds.UNION or (node.kind == kinds.CONCAT and head.nullable):
            push(arena, node.right)
    stack.size = kept
    return join_union(arena, base)


@kernel
def _has_only_openings(arena: Arena, index: int) -> bool:
    while index != MISSING:
        member, index = split_off(arena, index, kinds.UNION)
        head = arena.nodes[head_and_tail(arena, member)[0]]
        if head.kind == kinds.CONCAT or head.kind == kinds.UNION or not _is_opening(head):
            return False
    return True


@inline
def _derive_union(arena: Arena, index: int, symbol: int, context: int) -> int:
    is_plain = not arena.nodes[index].traits & OPAQUE  # No lookaround decides what can be skipped.
    rest = _live_stacks(arena, index, symbol) if is_plain else index
    if symbol == _PEEK and is_plain and _has_only_openings(arena, rest):
        return rest
    base = arena.stack.size
    while rest != MISSING and spend(arena, 1):
        member, rest = split_off(arena, rest, kinds.UNION)
        head, tail = head_and_tail(arena, member) if is_plain else (member, EPSILON)
        push_branches(arena, EPSILON, _derive(arena, head, symbol, context), tail)
    return join_union(arena, base)


@inline
def _derive_repeat(arena: Arena, node: Node, symbol: int, context: int) -> int:
    base = arena.stack.size
    taken = _derive(arena, node.left, symbol, context)
    if node.extra == kinds.FRAME and symbol != _PEEK:
        taken = frame(arena, taken)
    high = one_less(node.high)
    push_branches(arena, EPSILON, taken, repeat(arena, node.left, one_less(node.low), high))
    if node.low > 1 and arena.nodes[node.left].min_length == 0:
        # Where the body can match nothing, the required rounds can all be spent here.
        pending = _derive(arena, _blank_condition(arena, node.left, context), symbol, context)
        push_branches(arena, lookahead(arena, pending), taken, repeat(arena, node.left, 0, high))
    return join_union(arena, base)


@inline
def _derive_filter(arena: Arena, node: Node, symbol: int, context: int) -> int:
    """Derive a NOT, AND, CONTEXT or LENGTH node."""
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
    """Feed a byte to the decoder, and derive the inner expression once a code point is whole.

    A PARTIAL keeps the decoder's phase in `extra` and its value in `high`. In a TEXT both are zero.
    """
    inner = node.left
    encoding = node.low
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
    """Derive the text of a CAPTURE, and record the byte as part of its value."""
    node = arena.nodes[index]
    result = taken = _derive(arena, node.left, byte, context)
    if taken != EMPTY:
        result = advance_capture(arena, index, taken, byte)
    if taken == EPSILON:
        result = close_capture(arena, result)
    if arena.nodes[node.left].nullable:
        result = either(arena, result, _derive(arena, close_capture(arena, index), byte, context))
    return result


@linked
def _derive(arena: Arena, index: int, symbol: int, context: int) -> int:
    """Return the derivative of a node. `context` describes the code point before `symbol`."""
    node = arena.nodes[index]
    if index == ANY_TEXT:
        return ANY_TEXT
    if not _may_take(node, symbol):
        return EMPTY
    if symbol == _PEEK and _is_opening(node):
        return index
    kind = node.kind
    if kind == kinds.CHARS or kind == kinds.WORDS or kind >= kinds.TABLE:
        return _derive_leaf(arena, node, symbol)
    key = symbol | (context << _CONTEXT_SHIFT if node.traits & LOOKS_BEHIND else 0)
    # Most states are plain sequences. Their head has a memo, and `step` has one for the whole.
    skips_memo = (
        kind == kinds.CONCAT
        and symbol != _PEEK
        and arena.nodes[node.left].min_length > 0
        and not _is_fork(arena.nodes[node.left])
    )
    result = MISSING if skips_memo else memo_get(arena, index, key)
    if result != MISSING:
        return result
    if not descend(arena):
        return EMPTY
    if kind == kinds.UNION or (kind == kinds.CONCAT and _has_several_stacks(arena, node)):
        result = _derive_union(arena, index, symbol, context)
    elif kind == kinds.CONCAT:
        result = _derive_concat(arena, index, symbol, context)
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
    if not skips_memo:
        memo_put(arena, index, key, result)
    return result


@kernel
def derive(arena: Arena, index: int, symbol: int) -> int:
    """Return what remains of a node after one symbol: a byte, a code point or a named token."""
    return _derive(arena, index, symbol, 0)


@kernel
def linear_form(arena: Arena, state: int) -> int:
    """Rewrite a state as a union of `head . tail` with distinct heads, without its empty text.

    Each head is a lexeme, a CAPTURE, or a node whose first byte is in neither. The mask of the
    state is the union of the masks of these *openings*.
    """
    return _derive(arena, state, _PEEK, 0)
