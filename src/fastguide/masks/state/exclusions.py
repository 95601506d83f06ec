"""Letting the entry of any string serve the strings that no character can lead to a dead end.

"Any key but these" and "a string that contains `@`" take the same tokens as any string does, up to
the closing quote. So each is split into a lexeme that many share, and the *excluded* texts, which
are checked only for the tokens that have that quote.
"""

from fastguide.automaton.arena import ANY_CHAR, ANY_TEXT, EMPTY, EPSILON, MISSING, OPAQUE, Arena
from fastguide.automaton.nodes import complement, pair, split_off, text, with_length
from fastguide.automaton.search import HAS_SINGLE_BYTES
from fastguide.ir import kinds
from fastguide.masks.trie.reachability import has_bytes
from fastguide.native import kernel, linked
from fastguide.vocabulary.trie import Trie


@kernel
def _open_ended_member(arena: Arena, index: int) -> int:
    """Return a member of a union that starts with any text, and so is in every derivative."""
    while index != MISSING:
        member, index = split_off(arena, index, kinds.UNION)
        first = member
        while arena.nodes[first].kind == kinds.CONCAT:
            first = arena.nodes[first].left
        if first == ANY_TEXT and not arena.nodes[member].traits & OPAQUE:
            return member
    return EMPTY


@kernel
def _survives(arena: Arena, trie: Trie, inner: int, reach: int) -> bool:
    """Whether single bytes can finish a string after any `reach` code points."""
    node = arena.nodes[inner]
    member = _open_ended_member(arena, node.left if node.kind == kinds.LENGTH else inner)
    if member == EMPTY or not trie.has_common_bytes:
        return False
    if node.kind == kinds.LENGTH and node.high != kinds.UNBOUNDED:
        owed = arena.nodes[member].min_length
        # Some vocabularies cannot spell the shortest texts.
        return reach + owed <= node.high and (owed == 0 or trie.is_complete != 0)
    return has_bytes(arena, trie, text(arena, member, kinds.QUOTED), HAS_SINGLE_BYTES)


@linked
def split_exclusion(arena: Arena, trie: Trie, head: int, reach: int) -> tuple[int, int]:
    """Return any string and the excluded texts, or else the head as it is and EMPTY.

    `reach` is the most bytes that a token can have within the head.
    """
    node = arena.nodes[head]
    if node.kind != kinds.TEXT or node.low != kinds.QUOTED or node.left == ANY_TEXT:
        return head, EMPTY
    inner, excluded = arena.nodes[node.left], EMPTY
    if inner.kind != kinds.NOT:
        excluded = (
            complement(arena, node.left) if _survives(arena, trie, node.left, reach) else EMPTY
        )
    elif inner.left == EPSILON or arena.nodes[inner.left].kind == kinds.WORDS:
        longer = text(arena, pair(arena, ANY_CHAR, ANY_TEXT), kinds.QUOTED)
        excluded = inner.left if has_bytes(arena, trie, longer, HAS_SINGLE_BYTES) else EMPTY
    if excluded == EMPTY:
        return head, EMPTY
    return text(arena, ANY_TEXT, kinds.QUOTED), text(arena, excluded, kinds.QUOTED)


@linked
def split_first_exclusion(arena: Arena, trie: Trie, head: int) -> tuple[int, int]:
    """The same for the lexeme that tokens start in, whose entry can be cut to a length.

    Where most strings are excluded, the shared lexeme has length bounds. Its entry then leaves out
    the tokens that end with the quote, and its minimum settles most of those.
    """
    inner = arena.nodes[arena.nodes[head].left]
    if inner.kind == kinds.LENGTH and inner.left == ANY_TEXT:
        return head, EMPTY
    shared, excluded = split_exclusion(arena, trie, head, trie.longest_token)
    if excluded != EMPTY and inner.kind != kinds.NOT:
        least = min(inner.min_length, trie.longest_token + 1)
        shared = text(arena, with_length(arena, ANY_TEXT, least, kinds.UNBOUNDED - 1), kinds.QUOTED)
    return shared, excluded
