"""Most tokens are *ordinary*: whole characters that a quoted string holds as they are.

Many quoted texts admit every run of such characters, as a pattern that is a search does. Their
entries need a sweep of only the other tokens, which have a small trie of their own.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from fastguide.automaton.arena import Arena, Node, push
from fastguide.automaton.derivatives import derive
from fastguide.automaton.encodings import BACKSLASH, QUOTE
from fastguide.automaton.liveness import is_live
from fastguide.automaton.symbols import run_end
from fastguide.ir import kinds
from fastguide.ir.kinds import SURROGATES_END, SURROGATES_START, UNICODE_END
from fastguide.native import kernel, linked
from fastguide.vocabulary.trie import Trie, build_trie

_SPACE = 0x20
_LINE_SEPARATOR = 0x2028  # A regex's dot matches neither it nor the next.
_MAX_STATES = 600


def split_vocabulary(tokens: Sequence[bytes | None], trie: Trie) -> tuple[Trie, bytes]:
    """A trie of the tokens that are not ordinary, and a mask row of those that are."""
    spelling, starts = trie.arrays["spelling"], trie.arrays["token_start"]

    def has_any(flags: np.ndarray) -> np.ndarray:
        return np.diff(np.concatenate(([0], flags.cumsum(dtype=np.int32)))[starts]) > 0

    is_other = has_any((spelling < _SPACE) | (spelling == QUOTE) | (spelling == BACKSLASH))
    for number in np.flatnonzero(has_any(spelling > 0x7F)).tolist():
        text = (tokens[number] or b"").decode(errors="replace")
        if "\ufffd" in text or "\u2028" in text or "\u2029" in text:
            is_other[number] = True
    others: list[bytes | None] = [None] * len(tokens)
    for number in itertools.compress(range(len(tokens)), is_other.tolist()):
        others[number] = tokens[number]
    is_ordinary = np.pad(~is_other & (np.diff(starts) > 0), (0, -len(tokens) % 32))
    return build_trie(others), np.packbits(is_ordinary, bitorder="little").tobytes()


@kernel
def _next_ordinary(symbol: int) -> int:
    if SURROGATES_START <= symbol < SURROGATES_END:
        return SURROGATES_END
    if _LINE_SEPARATOR <= symbol <= _LINE_SEPARATOR + 1:
        return _LINE_SEPARATOR + 2
    return symbol + (symbol == QUOTE or symbol == BACKSLASH)


@linked
def admits_ordinary_tokens(arena: Arena, lexeme: Node, longest_token: int) -> bool:
    """A breadth-first search for a dead end. It says no if there are too many states to see."""
    stack, base = arena.stack, arena.stack.size
    arena.searches += 1
    stamp, is_open = arena.searches, lexeme.kind == kinds.TEXT and lexeme.low == kinds.QUOTED
    push(arena, lexeme.left)
    position, level_end, depth = base, stack.size, 0
    while is_open and position < stack.size and depth < longest_token:
        state, symbol = stack[position], _SPACE
        while is_open and symbol < UNICODE_END:
            successor = derive(arena, state, symbol)
            is_open = is_live(arena, successor) and not arena.status
            if arena.nodes[successor].stamp != stamp:
                arena.nodes[successor].stamp = stamp
                push(arena, successor)
            symbol = _next_ordinary(run_end(arena, state, symbol))
        position, is_open = position + 1, is_open and stack.size - base < _MAX_STATES
        if position == level_end:
            level_end, depth = stack.size, depth + 1
    stack.size = base
    return is_open and not arena.status
