"""Dropping the counts that no token can exhaust, so that texts that differ only in them share."""

from fastguide.automaton.arena import COUNTED, OPAQUE, Arena, Node
from fastguide.automaton.attributes import repeats_one_set
from fastguide.automaton.lengths import has_exact_length, most_owed
from fastguide.automaton.nodes import intern, repeat, with_length
from fastguide.automaton.set_operations import either
from fastguide.ir import kinds
from fastguide.native import kernel, linked
from fastguide.vocabulary.trie import Trie

KEEP = 0  # As `rounds`: the maximums that a token can reach stay as they are.
_DEPTH = 8  # Counts change near the front of a text.


@linked
def _clamp(arena: Arena, index: int, longest: int, lowest: int, rounds: int, depth: int) -> int:
    """Drop each maximum beyond `longest` code points, and lower each minimum to `lowest`.

    The other maximums of groups become `rounds`, if that is less, or is UNBOUNDED.
    """
    node = arena.nodes[index]
    if node.traits & (OPAQUE | COUNTED) != COUNTED or depth == 0:
        return index
    if node.kind == kinds.CONCAT or node.kind == kinds.UNION:
        left = _clamp(arena, node.left, longest, lowest, rounds, depth - 1)
        right = _clamp(arena, node.right, longest, lowest, rounds, depth - 1)
        if left == node.left and right == node.right:
            return index
        if node.kind == kinds.UNION:
            return either(arena, left, right)
        return intern(arena, kinds.CONCAT, left, right, 0, 0, 0)
    round_length = max(arena.nodes[node.left].min_length, 1) if node.kind == kinds.REPEAT else 1
    if (node.high - 1) * round_length < longest:
        if rounds == KEEP or node.kind != kinds.REPEAT or repeats_one_set(arena, node):
            return index
        high = rounds if rounds == kinds.UNBOUNDED else min(node.high, max(node.low, rounds))
        return repeat(arena, node.left, node.low, high)
    if node.kind == kinds.REPEAT:
        return repeat(arena, node.left, min(node.low, lowest), kinds.UNBOUNDED)
    return with_length(arena, node.left, min(node.low, lowest), kinds.UNBOUNDED)


@kernel
def _has_idle_maximum(arena: Arena, trie: Trie, node: Node) -> bool:
    """Whether it is a LENGTH that leaves room to finish the text after any token."""
    if node.kind != kinds.LENGTH or not node.traits & OPAQUE or node.high <= trie.longest_token:
        return False
    if not has_exact_length(arena, node):
        return False
    owed = most_owed(arena, node.left)
    # Some vocabularies cannot spell the shortest texts.
    return (owed == 0 or trie.is_complete != 0) and trie.longest_token + owed <= node.high


@linked
def clamp_counts(arena: Arena, trie: Trie, head: int, keeps_minimums: bool, rounds: int) -> int:
    """Return a lexeme with the same tokens as `head`, unless `rounds` gives it fewer or more.

    Minimums matter to its structural bound.
    """
    node = arena.nodes[head]
    inner = arena.nodes[node.left]
    if node.kind == kinds.WORDS or not inner.traits & COUNTED:
        return head
    lowest = kinds.UNBOUNDED if keeps_minimums else trie.longest_token + 1
    if _has_idle_maximum(arena, trie, inner):
        clamped = inner.left
    else:
        clamped = _clamp(arena, node.left, trie.longest_token, lowest, rounds, _DEPTH)
    if clamped == node.left:
        return head
    return intern(arena, node.kind, clamped, 0, node.low, node.high, node.extra)
