"""Looking a lexeme up in the cache. Lexemes that differ only in counts share one sweep."""

from fastguide.automaton import memo_keys
from fastguide.automaton.arena import EMPTY, MISSING, OPAQUE, Arena, memo_get, memo_put, push
from fastguide.automaton.nodes import intern, intern_data, repeat, with_length
from fastguide.ir import kinds
from fastguide.masks.lexeme.builder import build_lexeme_entry
from fastguide.masks.lexeme.length_bounds import bounded_entry
from fastguide.masks.lexeme.tables import LexemeCache
from fastguide.native import linked, span

_CLAMP_DEPTH = 3


@linked
def copy_to_cache(arena: Arena, shared: Arena, index: int) -> int:
    """Copy a node and its operands to the cache's arena, `shared`, and return the copy."""
    base = arena.stack.size
    if arena.nodes[index].copy == EMPTY:
        push(arena, index)
    while arena.stack.size > base and not arena.status and not shared.status:
        node = arena.nodes[arena.stack[arena.stack.size - 1]]
        left, right = arena.nodes[node.left].copy, arena.nodes[node.right].copy
        if node.left != EMPTY and left == EMPTY:
            push(arena, node.left)
        elif node.right != EMPTY and right == EMPTY:
            push(arena, node.right)
        else:
            arena.stack.size -= 1
            if node.kind == kinds.DATA:
                node.copy = intern_data(shared, span(arena.data, node.low), node.high)
            else:
                node.copy = intern(shared, node.kind, left, right, node.low, node.high, node.extra)
    arena.stack.size = base
    return arena.nodes[index].copy


@linked
def _clamp_counts(arena: Arena, index: int, longest: int, depth: int) -> int:
    """Drop the repeat counts above `longest`, which no token can tell apart, to share entries."""
    node = arena.nodes[index]
    if node.traits & OPAQUE or depth == 0:
        return index
    if node.kind == kinds.CONCAT or node.kind == kinds.UNION:
        left = _clamp_counts(arena, node.left, longest, depth - 1)
        right = _clamp_counts(arena, node.right, longest, depth - 1)
        return intern(arena, node.kind, left, right, 0, 0, 0)
    if (node.kind != kinds.REPEAT and node.kind != kinds.LENGTH) or node.high <= longest:
        return index
    low = min(node.low, longest + 1)
    if node.kind == kinds.REPEAT:
        return repeat(arena, node.left, low, kinds.UNBOUNDED)
    return with_length(arena, node.left, low, kinds.UNBOUNDED)


@linked
def find_lexeme(cache: LexemeCache, arena: Arena, index: int, flags: int) -> int:
    """Return the number of the entry for a lexeme of a guide's arena, building it if it is new.

    The result is MISSING if a status is set.
    """
    shared = cache.arena
    head = copy_to_cache(arena, shared, index)
    if head == EMPTY:
        return MISSING
    number = memo_get(shared, head, memo_keys.LEXEME | flags)
    cache.lexemes_asked += 1
    if number == MISSING:
        cache.lexemes_made += 1
        number = bounded_entry(cache, head, flags)
        if number == MISSING:
            node = shared.nodes[head]
            inner = _clamp_counts(shared, node.left, cache.trie.longest_token, _CLAMP_DEPTH)
            clamped = intern(shared, node.kind, inner, EMPTY, node.low, node.high, node.extra)
            number = build_lexeme_entry(cache, clamped, flags)
        memo_put(shared, head, memo_keys.LEXEME | flags, number)
    return number
