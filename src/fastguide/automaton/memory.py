"""Allocating an arena, and making it larger."""

import ctypes

import numpy as np

from fastguide import limits
from fastguide.automaton.arena import EMPTY, MISSING, Arena, Memo, Node, Visit, find_memo
from fastguide.automaton.deep_calls import shallow_depth
from fastguide.native import (
    Table,
    address_of,
    clear_words,
    copy_words,
    entry,
    kernel,
    long_entry,
    place,
    span,
    words_at,
)

FIRST_CAPACITY = 8192
_FIRST_STACK = 1024
_FIRST_VISITS = 256
_SPARE_DATA = 1024
_SLOTS_PER_NODE = 2
_VISIT_WORDS = (ctypes.sizeof(Visit) + 8) // 4  # With its key in `frontier`.
_SCRATCH_WORDS = _FIRST_STACK + _FIRST_VISITS * _VISIT_WORDS
_NODE_WORDS = ctypes.sizeof(Node) // 4
_MEMO_WORDS = ctypes.sizeof(Memo) // 4


@kernel
def _clear_memos(memos: Table[Memo]) -> None:
    clear_words(words_at(memos.data), _MEMO_WORDS * memos.capacity)


@kernel
def _index_nodes(arena: Arena) -> None:
    slots = span(arena.node_slots, 0)
    capacity = arena.node_slots.capacity
    for slot in range(capacity):
        slots[slot] = MISSING
    for index in range(arena.nodes.size):
        node = arena.nodes[index]
        if arena.nodes[max(node.left, node.right)].user != index:
            slot = node.hash
            while slots[slot & (capacity - 1)] != MISSING:
                slot += 1
            slots[slot & (capacity - 1)] = index


@kernel
def _copy_nodes(origin: Arena, arena: Arena) -> None:
    arena.searches = origin.searches
    arena.nodes.size = origin.nodes.size
    arena.data.size = origin.data.size
    copy_words(span(arena.nodes, 0), span(origin.nodes, 0), _NODE_WORDS * origin.nodes.size)
    copy_words(span(arena.data, 0), span(origin.data, 0), origin.data.size)
    copy_words(span(arena.slots, 0), span(origin.slots, 0), origin.slots.size)


@entry
def _open(
    arena: Arena, origin: Arena, address: int, nodes: int, memos: int, data: int, slots: int
) -> None:
    """Share out the block that `copy_arena` measured."""
    address = place(arena.nodes, address, nodes)
    address = place(arena.memos, address, memos)
    address = place(arena.node_slots, address, _SLOTS_PER_NODE * nodes)
    address = place(arena.frontier, address, _FIRST_VISITS)
    address = place(arena.visits, address, _FIRST_VISITS)
    address = place(arena.stack, address, _FIRST_STACK)
    place(arena.data, place(arena.slots, address, slots), data)
    _clear_memos(arena.memos)
    _copy_nodes(origin, arena)
    _index_nodes(arena)


def copy_arena(
    origin: Arena, nodes: int, data: int = 0, slots: int = 0, memos_per_node: int = 2
) -> Arena:
    """An arena with the nodes of another, and room for so much more.

    Its tables start out in one block, since each allocation would delay a first mask.
    """
    nodes = 1 << (max(origin.nodes.size + nodes, FIRST_CAPACITY) - 1).bit_length()  # For hashing.
    data += origin.data.size + _SPARE_DATA
    memos = memos_per_node * nodes
    others = _SCRATCH_WORDS + slots + data
    words = (_NODE_WORDS + _SLOTS_PER_NODE) * nodes + _MEMO_WORDS * memos + others
    arena = Arena()
    block = np.empty(words, np.int32)
    arena.arrays["first block"] = block
    arena.work_limit = limits.WORK_PER_CALL
    arena.depth_limit = shallow_depth()
    _open.run(arena, origin, address_of(block), nodes, memos, data, slots)
    return arena


@long_entry
def _move_memos(old: Table[Memo], new: Table[Memo]) -> None:
    _clear_memos(new)
    for slot in range(old.capacity):
        memo = old[slot]
        if memo.node != EMPTY:
            moved = find_memo(new, memo.node, memo.question)
            moved.node = memo.node
            moved.question = memo.question
            moved.answer = memo.answer


@long_entry
def index_nodes(arena: Arena) -> None:
    """Fill a new `node_slots`."""
    _index_nodes(arena)


@long_entry
def _forget_copies(arena: Arena) -> None:
    for index in range(arena.nodes.size):
        arena.nodes[index].copy = EMPTY


def retire_arena(arena: Arena) -> Arena:
    """Return an arena with only the nodes of one that is no longer used, to copy states from."""
    retired = arena.shallow_copy()
    kept = ("first block", "nodes", "data")
    retired.arrays = {name: array for name, array in arena.arrays.items() if name in kept}
    retired.status = retired.stack.size = 0
    retired.attach("stack", np.empty(arena.nodes.size, np.int32))  # No copy can need more.
    _forget_copies.run(retired)
    return retired


def grow_arena(arena: Arena) -> None:
    if arena.memos.wanted > arena.memos.capacity:
        larger = Arena(memos=arena.memos.next_capacity())
        _move_memos.run(arena.memos, larger.memos)
        arena.attach("memos", larger.arrays["memos"])
    arena.grow()
    if arena.node_slots.capacity < (wanted := _SLOTS_PER_NODE * arena.nodes.capacity):
        arena.attach("node_slots", np.empty(wanted, np.int32))
        index_nodes.run(arena)
