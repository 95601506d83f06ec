"""Letting the entry of any string serve the strings that no character can lead to a dead end.

"Any key but these" and "a string that contains `@`" take the same tokens as any string does, up to
the closing quote. So each *borrows* a lexeme that many share, and itself reads only the tokens that
have that quote.
"""

from fastguide.automaton.arena import (
    ANY_CHAR,
    ANY_TEXT,
    EMPTY,
    EPSILON,
    MISSING,
    OPAQUE,
    Arena,
    Node,
)
from fastguide.automaton.attributes import may_start
from fastguide.automaton.encodings import BACKSLASH, QUOTE
from fastguide.automaton.nodes import pair, split_off, text, with_length
from fastguide.automaton.search import HAS_SINGLE_BYTES
from fastguide.ir import kinds
from fastguide.masks.lexeme.tables import Crossing
from fastguide.masks.trie.reachability import has_bytes
from fastguide.masks.trie.walk import read_bytes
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
def shared_lexeme(arena: Arena, trie: Trie, head: int, reach: int) -> int:
    """Return any string if that can stand in for a head, and otherwise the head.

    `reach` is the most bytes that a token can have within the head.
    """
    node = arena.nodes[head]
    if node.kind != kinds.TEXT or node.low != kinds.QUOTED or node.left == ANY_TEXT:
        return head
    inner = arena.nodes[node.left]
    if inner.kind != kinds.NOT:
        can_borrow = _survives(arena, trie, node.left, reach)
    elif inner.left == EPSILON or arena.nodes[inner.left].kind == kinds.WORDS:
        longer = text(arena, pair(arena, ANY_CHAR, ANY_TEXT), kinds.QUOTED)
        can_borrow = has_bytes(arena, trie, longer, HAS_SINGLE_BYTES)
    else:
        can_borrow = False
    return text(arena, ANY_TEXT, kinds.QUOTED) if can_borrow else head


@kernel
def first_shared_lexeme(arena: Arena, trie: Trie, head: int) -> int:
    """The same for the lexeme that tokens start in, whose entry can be cut to a length.

    Where most strings are excluded, the shared lexeme has length bounds. Its entry then leaves out
    the tokens that end with the quote, and its minimum settles most of those.
    """
    inner = arena.nodes[arena.nodes[head].left]
    if inner.kind == kinds.LENGTH and inner.left == ANY_TEXT:
        return head
    shared = shared_lexeme(arena, trie, head, trie.longest_token)
    if shared == head or inner.kind == kinds.NOT:
        return shared
    least = min(inner.min_length, trie.longest_token + 1)
    return text(arena, with_length(arena, ANY_TEXT, least, kinds.UNBOUNDED - 1), kinds.QUOTED)


@kernel
def _may_spell_start(words: Node, byte: int) -> bool:
    """Whether a quoted text that starts with a byte may be one of some words."""
    if byte >= 0x80:
        return words.first[2] | words.first[3] != 0
    return words.nullable != 0 if byte == QUOTE else byte == BACKSLASH or may_start(words, byte)


@kernel
def is_excluded(arena: Arena, trie: Trie, crossing: Crossing, borrower: int) -> bool:
    """Whether a token closes a shared lexeme, but not the `borrower`, which may be EMPTY."""
    if borrower == EMPTY:
        return False
    inner = arena.nodes[arena.nodes[borrower].left]
    byte = crossing.first_byte
    if inner.kind == kinds.NOT and not _may_spell_start(arena.nodes[inner.left], byte):
        return False
    return read_bytes(arena, trie, borrower, crossing.start, crossing.position) != EPSILON
