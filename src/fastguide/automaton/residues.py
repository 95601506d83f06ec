"""Strings of digits whose value has a given remainder. A state is that remainder and a count."""

from fastguide.automaton.arena import EMPTY, EPSILON, Arena, Node
from fastguide.automaton.nodes import intern, pair
from fastguide.ir import kinds
from fastguide.native import kernel, linked

_PLACES_MASK = (1 << kinds.PLACES_BITS) - 1


@linked
def residue(arena: Arena, point: int, remainder: int, modulus: int, layout: int) -> int:
    """Return the digit strings with a given remainder, or EMPTY if the digits are too few.

    `layout` packs the count of digits, and how many of them come after `point`. The smallest value
    with the remainder is the remainder itself, so that must fit in the digits.
    """
    count = layout >> kinds.PLACES_BITS
    places = layout & _PLACES_MASK
    fits = remainder < 10 ** min(count, 10)  # A remainder has at most ten digits.
    if not fits or count == 0:
        return EPSILON if fits else EMPTY
    if count == places:
        digits = intern(arena, kinds.RESIDUE, EMPTY, EMPTY, remainder, modulus, layout - places)
        return pair(arena, point, digits)
    return intern(arena, kinds.RESIDUE, point, EMPTY, remainder, modulus, layout)


@kernel
def derive_residue(arena: Arena, node: Node, digit: int) -> int:
    """Subtract what a leading digit is worth from the remainder that the rest must have."""
    worth = digit % node.high
    for _ in range((node.extra >> kinds.PLACES_BITS) - 1):
        worth = worth * 10 % node.high
    remainder = (node.low + node.high - worth) % node.high
    return residue(arena, node.left, remainder, node.high, node.extra - (1 << kinds.PLACES_BITS))
