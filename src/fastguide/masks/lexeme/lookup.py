"""Looking a lexeme up in the cache, so that those that differ only in counts share one walk."""

from fastguide.automaton import memo_keys
from fastguide.automaton.arena import EMPTY, MISSING, OPAQUE, Arena, memo_get, memo_put, push
from fastguide.automaton.attributes import min_int
from fastguide.automaton.nodes import intern, intern_data, repeat, with_length
from fastguide.ir import kinds
from fastguide.ir.kinds import UNBOUNDED
from fastguide.masks.lexeme.builder import walk_lexeme
from fastguide.masks.lexeme.length_bounds import bounded_entry
from fastguide.masks.lexeme.tables import LexemeCache
from fastguide.native import linked, span

_CLAMP_DEPTH = 3


@linked
def copy_to_cache(arena: Arena, shared: Arena, index: int) -> int:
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
    """No token can tell apart counts above its own length, so those share one entry."""
    node = arena.nodes[index]
    if node.traits & OPAQUE or depth == 0:
        return index
    if node.kind == kinds.CONCAT or node.kind == kinds.UNION:
        left = _clamp_counts(arena, node.left, longest, depth - 1)
        right = _clamp_counts(arena, node.right, longest, depth - 1)
        return intern(arena, node.kind, left, right, 0, 0, 0)
    if (node.kind != kinds.REPEAT and node.kind != kinds.LENGTH) or node.high <= longest:
        return index
    low = min_int(node.low, longest + 1)
    if node.kind == kinds.REPEAT:
        return repeat(arena, node.left, low, UNBOUNDED)
    return with_length(arena, node.left, low, UNBOUNDED)


@linked
def find_lexeme(cache: LexemeCache, arena: Arena, index: int, wanted: int) -> int:
    """The number of the entry for a lexeme of a guide's arena, or MISSING if a status is set."""
    shared = cache.arena
    head = copy_to_cache(arena, shared, index)
    if head == EMPTY:
        return MISSING
    number = memo_get(shared, head, memo_keys.LEXEME | wanted)
    cache.lexemes_asked += 1
    if number == MISSING:
        cache.lexemes_made += 1
        number = bounded_entry(cache, head, wanted)
        if number == MISSING:
            node = shared.nodes[head]
            inner = _clamp_counts(shared, node.left, cache.trie.longest_token, _CLAMP_DEPTH)
            clamped = intern(shared, node.kind, inner, EMPTY, node.low, node.high, node.extra)
            number = walk_lexeme(cache, clamped, wanted)
        memo_put(shared, head, memo_keys.LEXEME | wanted, number)
    return number
