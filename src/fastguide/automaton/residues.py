"""Strings of digits whose value has a given remainder. A state is that remainder and a count."""

from fastguide.automaton.arena import EMPTY, EPSILON, Arena, Node
from fastguide.automaton.nodes import intern, pair
from fastguide.ir import kinds
from fastguide.ir.kinds import PLACES_BITS
from fastguide.native import kernel, linked

_PLACES_MASK = (1 << PLACES_BITS) - 1


@linked
def residue(arena: Arena, point: int, remainder: int, modulus: int, layout: int) -> int:
    """The smallest value with the remainder is the remainder, so it must fit in the digits."""
    count, places = layout >> PLACES_BITS, layout & _PLACES_MASK
    excess = remainder
    for _ in range(count if count < 10 else 10):
        excess //= 10
    if excess > 0 or count == 0:
        return EMPTY if excess > 0 else EPSILON
    if count == places:
        digits = intern(arena, kinds.RESIDUE, EMPTY, EMPTY, remainder, modulus, layout - places)
        return pair(arena, point, digits)
    return intern(arena, kinds.RESIDUE, point, EMPTY, remainder, modulus, layout)


@kernel
def derive_residue(arena: Arena, node: Node, digit: int) -> int:
    worth = digit % node.high
    for _ in range((node.extra >> PLACES_BITS) - 1):
        worth = worth * 10 % node.high
    remainder = (node.low + node.high - worth) % node.high
    return residue(arena, node.left, remainder, node.high, node.extra - (1 << PLACES_BITS))
