"""The memory of one automaton: its nodes, its memo table, and its scratch space."""

from fastguide.native import (
    FULL,
    I32,
    I64,
    OK,
    U8,
    U32,
    Bits256,
    Record,
    Table,
    append,
    kernel,
    record,
    reserve,
    wrapping_product,
)

# The nodes that every arena starts with.
EMPTY = 0
EPSILON = 1
ANY_CHAR = 3
ANY_TEXT = 4

# Why an operation stopped, besides FULL.
OUT_OF_WORK = -2
TOO_DEEP = -3

# Traits, which a node takes from its operands.
OPAQUE = 1  # It may match nothing without being EMPTY, and its lengths are only bounds.
LOOKS_AHEAD = 2  # Whether it matches the empty text depends on what follows.
LOOKS_BEHIND = 4  # It depends on the code point before it: the *context* of `ir/kinds.py`.
OPENS_WITH_LEXEME = 8  # Its first byte may belong to a TEXT, a PARTIAL or short WORDS.
COUNTED = 16  # It has a repeat or a length with a bound, and not only inside a TEXT.
WIDE = 32  # It may need a code point that is not *plain*: printable ASCII that needs no escape.
HOLDS_VALUES = 64  # It depends on values that a CAPTURE has recorded.
OPENS_WITH_CAPTURE = 128  # Its first byte may belong to a CAPTURE.
OPENINGS = OPENS_WITH_LEXEME | OPENS_WITH_CAPTURE  # These come only from what can be read first.

MISSING = -1


@record
class Node(Record):
    """An expression. No two nodes of an arena agree in `kind`, `left` ... `extra`.

    `left` and `right` are older nodes, or EMPTY where unused. The fields from `traits` to `first`
    follow from that structure. `hash` does not depend on node numbers, so arenas agree on it.
    """

    kind: U8
    traits: U8
    verdicts: U8  # What searches have proved; see `search.py`.
    is_loose: U8  # Whether `first` may have ASCII, besides a backslash, that cannot start it.
    left: I32
    right: I32
    low: U32
    high: I32
    extra: I32
    hash: U32
    nullable: U32  # A bit for each context in which it matches the empty text.
    min_length: I32
    max_length: I32
    weight: I32  # Its size as a tree, capped.
    stamp: I32  # The last search to reach it.
    copy: I32  # The same expression in the lexeme cache's arena, or EMPTY.
    mask: I32  # The offset of its sparse mask, or 0 if it has none yet.
    bound: I32  # Its structural bound (`masks/structural_bound`), or MISSING.
    user: I32  # The first node to have this as its newer operand, or EMPTY; see `intern`.
    first: Bits256  # Every symbol that can start it, and maybe more; bit 255 stands for the rest.


@record
class Memo(Record):
    """A stored result of some computation on a node, such as a derivative."""

    node: I32  # EMPTY marks a free slot.
    question: I32  # The memo key; see `memo_keys.py`.
    answer: I32


@record
class Visit(Record):
    """A node that a search has reached. `parent` is the visit that it was reached from."""

    node: I32
    parent: I32
    next_symbol: I32


@record
class Arena(Record):
    """All the tables of one automaton.

    Once `status` is not OK, results are meaningless, and no node or memo is stored. So a kernel
    need not check after every call: it unwinds, and Python runs it again or raises.
    """

    status: I64
    work_limit: I64
    depth_limit: I64
    work_left: I64
    depth_left: I64
    searches: I64
    nodes: Table[Node]
    node_slots: Table[I32]  # A hash table of the nodes that are no `user`; MISSING where free.
    memos: Table[Memo]  # A hash table, at most half full. `size` counts each memo twice.
    data: Table[I32]
    slots: Table[I32]  # The node of each expression in the loaded program.
    named_tokens: Table[I32]  # The id in each TOKEN, and two of those in each TOKEN_SET.
    stack: Table[I32]  # Scratch. Its users leave it as they found it.
    visits: Table[Visit]
    frontier: Table[I64]


@kernel
def begin(arena: Arena) -> None:
    """Start an operation, discarding the scratch of one that stopped half way."""
    arena.status = OK
    arena.work_left = arena.work_limit
    arena.depth_left = arena.depth_limit
    arena.stack.size = arena.visits.size = arena.frontier.size = 0


@kernel
def spend(arena: Arena, work: int) -> bool:
    """Count work, and say whether the operation may go on."""
    arena.work_left -= work
    if arena.work_left < 0 and arena.status == OK:
        arena.status = OUT_OF_WORK
    return arena.status == OK


@kernel
def charge(arena: Arena, work: int) -> None:
    """Count work whose result is still to be stored. Only the next `spend` stops the operation."""
    arena.work_left -= work


@kernel
def descend(arena: Arena) -> bool:
    """Enter a recursive call, if the limits allow. The caller gives back 1 to `depth_left`."""
    if arena.depth_left == 0 and arena.status != FULL:
        arena.status = TOO_DEEP
    if not spend(arena, 1):
        return False
    arena.depth_left -= 1
    return True


@kernel
def push(arena: Arena, value: int) -> None:
    """Push a value on the scratch stack. If that is full, set the status instead."""
    if reserve(arena, arena.stack, 1):
        arena.stack[append(arena.stack)] = value


@kernel
def pop(arena: Arena) -> int:
    """Remove and return the top of the scratch stack, which must not be empty."""
    arena.stack.size -= 1
    return arena.stack[arena.stack.size]


@kernel
def bisect_right(
    table: Table[I32], offset: int, stride: int, start: int, end: int, value: int
) -> int:
    """Return the first index from `start` to `end` whose item exceeds `value`, or `end`.

    The items are sorted, and item `i` is `table[offset + stride * i]`.
    """
    while start < end:
        middle = (start + end) >> 1
        if table[offset + stride * middle] <= value:
            start = middle + 1
        else:
            end = middle
    return start


@kernel
def mix(seed: int, value: int) -> int:
    """A 32-bit hash of two integers."""
    return (wrapping_product((seed << 31) ^ seed ^ value, 0x2545F4914F6CDD1D) >> 32) & 0xFFFFFFFF


@kernel
def find_memo(memos: Table[Memo], node: int, key: int) -> Memo:
    """Return the slot that holds this node and key, or the free slot where they belong."""
    slot = mix(node, key)
    while True:
        memo = memos[slot & (memos.capacity - 1)]
        if memo.node == EMPTY or (memo.node == node and memo.question == key):
            return memo
        slot += 1


@kernel
def memo_get(arena: Arena, node: int, key: int) -> int:
    """Return the result stored for a node and a key from `memo_keys.py`, or MISSING."""
    memo = find_memo(arena.memos, node, key)
    return MISSING if memo.node == EMPTY else memo.answer


@kernel
def memo_put(arena: Arena, node: int, key: int, answer: int) -> None:
    """Store a result, unless the operation has stopped and the result is meaningless."""
    if arena.status == OK and reserve(arena, arena.memos, 2):
        arena.memos.size += 2
        memo = find_memo(arena.memos, node, key)
        memo.node = node
        memo.question = key
        memo.answer = answer
