"""Joining white space to the words after it, where a grammar has them as two lexemes.

About half of a vocabulary is a space and a word, so all those tokens would be crossings. Within one
text, they are a slice that is admitted at once. GBNF's usual rule `ws` is such a lexeme.
"""

from fastguide.automaton.arena import EMPTY, EPSILON, MISSING, OPAQUE, OPENINGS, Arena, Node, push
from fastguide.automaton.attributes import next_start
from fastguide.automaton.derivatives import linear_form
from fastguide.automaton.nodes import concat, head_and_tail, pair, repeat, split_off, text
from fastguide.automaton.set_operations import either
from fastguide.automaton.symbols import ASCII_END, list_of
from fastguide.automaton.transitions import try_step
from fastguide.ir import kinds
from fastguide.masks.state.sparse_mask import GuideTables
from fastguide.masks.state.tokens_to_finish import note_within
from fastguide.native import kernel, linked

_SPACE, _CAPITAL_A, _CAPITAL_Z, _SMALL_A, _SMALL_Z = b" AZaz"
_MAX_SYMBOLS = 1024  # A longer list of words is read more quickly against the crossings.


@kernel
def _may_start_with_letter(node: Node) -> bool:
    return next_start(node, _CAPITAL_A) <= _CAPITAL_Z or next_start(node, _SMALL_A) <= _SMALL_Z


@kernel
def _starts_no_word(node: Node) -> bool:
    return not _may_start_with_letter(node) and not node.first[2] | node.first[3]


@kernel
def _is_short_ascii(arena: Arena, words: Node) -> bool:
    listed = list_of(arena, words)
    start = listed[words.low]
    end = listed[words.high]
    is_short_ascii = end - start <= _MAX_SYMBOLS
    for position in range(start, end if is_short_ascii else start):
        is_short_ascii &= listed[position] < ASCII_END
    return is_short_ascii


@linked
def _as_code_points(arena: Arena, head: int) -> int:
    """Return a head as a part of a longer text, or EMPTY if it cannot be one."""
    node = arena.nodes[head]
    if node.kind == kinds.WORDS:
        return head if _is_short_ascii(arena, node) else EMPTY
    inner = arena.nodes[node.left]
    if node.kind != kinds.TEXT or node.low != kinds.UTF8 or inner.traits & OPAQUE:
        return EMPTY
    if inner.kind == kinds.LENGTH:  # It stands for a repeat of one set.
        return repeat(arena, arena.nodes[inner.left].left, inner.min_length, inner.max_length)
    return node.left


@kernel
def starts_with_gap(arena: Arena, opening: int) -> bool:
    """Whether a space can end the opening's first text, and only its tail can have a word."""
    head, tail = head_and_tail(arena, opening)
    if arena.nodes[head].kind != kinds.TEXT or not _may_start_with_letter(arena.nodes[tail]):
        return False
    after = arena.nodes[try_step(arena, head, _SPACE)]
    return after.nullable != 0 and _starts_no_word(arena.nodes[head]) and _starts_no_word(after)


@kernel
def _joined(arena: Arena, gap: int, word: int) -> int:
    """Return one head for a gap and the head after it, or EMPTY if there is no quick one."""
    first = _as_code_points(arena, gap)
    second = _as_code_points(arena, word)
    if first != EMPTY and second != EMPTY:
        return text(arena, concat(arena, first, second), kinds.UTF8)
    # Few tokens go on with a literal, so the trie is walked for those.
    is_literal = arena.nodes[word].kind == kinds.WORDS or not arena.nodes[word].traits & OPENINGS
    return pair(arena, gap, word) if is_literal else EMPTY


@linked
def push_joined(guide: GuideTables, opening: int, most: int) -> bool:
    """Push openings that have the same texts, with the gap joined to each word that can follow.

    If more than `most` things can follow, or a word cannot be joined, push none and return False.
    """
    arena = guide.arena
    base = guide.arena.stack.size
    gap, tail = head_and_tail(arena, opening)
    rest = linear_form(arena, tail)
    others = EPSILON if arena.nodes[tail].nullable else EMPTY
    for _ in range(most):
        following, rest = split_off(arena, rest, kinds.UNION)
        if _may_start_with_letter(arena.nodes[following]):
            word, after = head_and_tail(arena, following)
            joined = _joined(arena, gap, word)
            if joined == EMPTY:
                break
            push(arena, pair(arena, joined, after))
            if arena.nodes[joined].kind == kinds.TEXT:  # Tokens lead to states without it.
                note_within(guide, word, after)
        else:
            others = either(arena, others, following)
        if rest == MISSING:
            note_within(guide, gap, tail)
            if others != EMPTY:
                push(arena, pair(arena, gap, others))
            return True
    arena.stack.size = base
    return False
