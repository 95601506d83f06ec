"""One sequence's way through a guide. A matcher is one such row, and a batch is many.

Entries named `try_` run without the engine lock, and may decline (`locking.py`). The `long_entry`
ones are for its holder, and take the guide and the row's node first, as `Engine.call_at` passes.
"""

from fastguide.automaton import memo_keys
from fastguide.automaton.arena import MISSING, memo_get
from fastguide.masks.entry_points import (
    DEAD_END,
    StateId,
    Stops,
    can_recover,
    fill_row,
    finish_row,
    has_mask,
    is_accepting,
    is_current,
    make_mask,
    node_of,
    recover,
    successor,
)
from fastguide.masks.history import NO_STEP, History, add_step, has_room, move_use
from fastguide.masks.lexeme.tables import has_bit
from fastguide.masks.locking import DECLINED, may_read, may_write
from fastguide.masks.state.sparse_mask import MAX_TOKENS_TO_FINISH, GuideTables
from fastguide.native import (
    I32,
    I64,
    OK,
    ArrayObject,
    Record,
    copy_words,
    entry,
    kernel,
    linked,
    long_entry,
    longs_at,
    record,
    words_at,
)
from fastguide.native.addresses import array_entry

RUNNING, STOPPED, ILLEGAL_TOKEN, LIMIT_REACHED, UNGUIDED = range(5)
REFUSED = 0
TAKEN = 1

NO_BUDGET = 1 << 30
MAX_TOKEN = UNKNOWN_COST = (1 << 31) - 1
NOT_NARROWED = 0  # In place of a budget mask's address, or of its number in a memo.
_C_ARRAY = 0x501  # numpy's flags for contiguous, aligned and writable.


@record
class Row(Record):
    """Once a row is not RUNNING it allows only stop tokens, and `state` keeps only its last bit.

    An UNGUIDED row has no guide, no stops and no steps.
    """

    guide: GuideTables
    stops: Stops
    history: History
    serial: I64  # The same for all rows with this guide and these stops, and for no others.
    state: I64
    head: I32  # Its newest step.
    length: I32
    status: I32
    max_tokens: I32
    max_cost: I32  # The most tokens that finishing takes after any next one, or UNKNOWN_COST.
    vocab_size: I32
    ended_at: I32  # The length at which it stopped RUNNING.
    limited_at: I32  # The first length at which its budget masked a token, or NO_BUDGET.
    cut_at: I32  # The same, but not counting what was masked to close a text before its reserve.


@kernel
def _may_try(row: Row) -> bool:
    return may_read(row.guide) and is_current(row.guide, row.state)


@kernel
def budget_mask_at(guide: GuideTables, number: int) -> int:
    """The address of a budget mask. They are numbered from 1, and kept in a ring."""
    words = guide.cache.trie.row_words
    return guide.budget_masks + 4 * words * (number % guide.budget_mask_capacity)


@kernel
def known_max_cost(guide: GuideTables, node: int) -> int:
    """The most tokens that finishing takes after any next one, as far as is known."""
    searched = memo_get(guide.arena, node, memo_keys.MAX_COST)
    if searched != MISSING or not has_mask(guide, node):
        return UNKNOWN_COST if searched == MISSING else searched
    return guide.sparse_masks[guide.arena.nodes[node].mask + MAX_TOKENS_TO_FINISH]


@linked
def find_budget_mask(guide: GuideTables, node: int, tokens_left: int) -> int:
    """The address of a node's mask under a budget, NOT_NARROWED, or DECLINED if it is not known."""
    if known_max_cost(guide, node) < tokens_left:
        return NOT_NARROWED
    number = memo_get(guide.arena, node, memo_keys.BUDGET_MASK + tokens_left)
    if number == NOT_NARROWED:
        return NOT_NARROWED
    if number == MISSING or number <= guide.budget_masks_made - guide.budget_mask_capacity:
        return DECLINED
    return budget_mask_at(guide, number)


@kernel
def is_within_budget(row: Row) -> bool:
    """Whether the row itself shows that its budget masks nothing here."""
    return row.max_tokens == NO_BUDGET or row.max_cost < row.max_tokens - row.length


@linked
def _check_budget(row: Row, has_lock: bool) -> int:
    guide = row.guide
    node = node_of(row.state)
    tokens_left = row.max_tokens - row.length
    if not has_lock and not _may_try(row):
        return DECLINED
    if not has_mask(guide, node) and (has_lock or may_write(guide)):
        status = make_mask(guide, node)  # For its `MAX_TOKENS_TO_FINISH`.
        if status != OK:
            return status if has_lock else DECLINED
    most = UNKNOWN_COST
    if has_mask(guide, node):
        most = guide.sparse_masks[guide.arena.nodes[node].mask + MAX_TOKENS_TO_FINISH]
    row.max_cost = most if most < tokens_left else known_max_cost(guide, node)
    if row.max_cost < tokens_left:
        return NOT_NARROWED
    address = find_budget_mask(guide, node, tokens_left)
    if address > NOT_NARROWED:
        row.limited_at = min(row.limited_at, row.length)
        if memo_get(guide.arena, node, memo_keys.RESERVE_AHEAD) == MISSING:
            row.cut_at = min(row.cut_at, row.length)
    return address


@kernel
def budget_mask_of(row: Row, has_lock: bool) -> int:
    """As `find_budget_mask`, for any row. It notes the first place where the budget bites."""
    if is_within_budget(row) or row.status != RUNNING:
        return NOT_NARROWED
    return _check_budget(row, has_lock)


@kernel
def record_token(row: Row, token: int, state: StateId, status: int) -> None:
    """Move a row on to a state. One that has ended keeps its status."""
    row.head = add_step(row.history, row.head, row.state, token)
    row.length = row.length + 1
    row.max_cost = UNKNOWN_COST
    if row.status == RUNNING:
        row.state = state
        row.status = status
        row.ended_at = row.length


@kernel
def is_stop(stops: Stops, token: int) -> bool:
    for position in range(stops.ids.size):  # noqa: SIM110  (numba has no `any`)
        if stops.ids[position] == token:
            return True
    return False


@linked
def take(row: Row, token: int, has_lock: bool) -> int:
    """TAKEN, or REFUSED with the row unchanged, or a negative status."""
    budget_mask = budget_mask_of(row, has_lock)
    if budget_mask < 0 or not has_room(row.history):
        return budget_mask if budget_mask < 0 else DECLINED
    if is_stop(row.stops, token):
        if not is_accepting(row.state):
            return REFUSED
        record_token(row, token, 1, STOPPED)
        return TAKEN
    if row.status != RUNNING or not 0 <= token < row.vocab_size:
        return REFUSED
    if budget_mask != NOT_NARROWED and not has_bit(words_at(budget_mask), token):
        return REFUSED
    if not has_lock and not _may_try(row):
        return DECLINED
    state = successor(row.guide, node_of(row.state), token, has_lock or may_write(row.guide))
    if state <= DEAD_END:
        return state
    record_token(row, token, state, RUNNING)
    return TAKEN


@linked
def write_row(row: Row, address: int, words: int, has_lock: bool) -> int:
    """Write the tokens that a guided row allows to `words` words, which cover its vocabulary."""
    if row.status != RUNNING:
        finish_row(words_at(address), 0, words, row.stops, True)
        return OK
    guide = row.guide
    node = node_of(row.state)
    budget_mask = budget_mask_of(row, has_lock)
    if budget_mask < 0:
        return budget_mask
    if budget_mask != NOT_NARROWED:
        written = guide.cache.trie.row_words
        copy_words(words_at(address), words_at(budget_mask), written)
        finish_row(words_at(address), written, words, row.stops, is_accepting(row.state))
        return OK
    if has_lock or (_may_try(row) and (may_write(guide) or has_mask(guide, node))):
        return fill_row(guide, node, row.stops, address, words)
    return DECLINED


@entry
def try_take(row: Row, token: int) -> int:
    return take(row, token, False)


@long_entry
def take_with_lock(guide: GuideTables, node: int, row: Row, token: int) -> int:
    return take(row, token, True)


@entry
def force(row: Row, token: int, state: StateId, status: int) -> None:
    record_token(row, token, state, status)


@entry
def try_write(row: Row, address: int, words: int) -> int:
    return write_row(row, address, words, False)


@array_entry
def try_write_array(row: Row, array: ArrayObject, index: int) -> int:
    """Write a row's mask to an array, if that needs no new work.

    It also declines an array of int32 that has no such row to write to.
    """
    if array.dimensions != 2 or array.flags & _C_ARRAY != _C_ARRAY:
        return DECLINED
    count = longs_at(array.shape)[0]
    words = longs_at(array.shape)[1]
    if not 0 <= index < count or 32 * words < row.vocab_size:
        return DECLINED
    return write_row(row, array.address + 4 * index * words, words, False)


@long_entry
def write_with_lock(guide: GuideTables, node: int, row: Row, address: int, words: int) -> int:
    return write_row(row, address, words, True)


@kernel
def undo_tokens(row: Row, count: int) -> None:
    """Undo a row's last tokens, of which it has at least so many."""
    head = row.head
    for _ in range(count):
        row.state = row.history.steps[head].state
        head = row.history.steps[head].parent
    move_use(row.history, row.head, head)
    row.head = head
    row.length = row.length - count
    row.max_cost = UNKNOWN_COST
    if row.length < row.ended_at:
        row.status = RUNNING
    if row.length < row.limited_at:
        row.limited_at = NO_BUDGET
    if row.length < row.cut_at:
        row.cut_at = NO_BUDGET


@entry
def roll_back(row: Row, count: int) -> None:
    undo_tokens(row, count)


@array_entry
def list_tokens(row: Row, tokens: ArrayObject) -> None:
    """Fill an array of int64 with the row's last tokens, of which it has at least so many."""
    head = row.head
    for position in range(longs_at(tokens.shape)[0] - 1, -1, -1):
        longs_at(tokens.address)[position] = row.history.steps[head].token
        head = row.history.steps[head].parent


@array_entry
def shared_length(row: Row, tokens: ArrayObject) -> int:
    """How many of the row's first tokens a contiguous array of int64 starts with."""
    shared = min(row.length, longs_at(tokens.shape)[0])
    head = row.head
    for position in range(row.length - 1, -1, -1):
        step = row.history.steps[head]
        if position < shared and step.token != min(longs_at(tokens.address)[position], MAX_TOKEN):
            shared = position
        head = step.parent
    return shared


@long_entry
def replay(guide: GuideTables, state: StateId, row: Row) -> int:
    """Find a running row's states in an arena that has been cleared. `state` is the new start.

    It goes on from the last state that can be recovered, which is most often the row's own.
    """
    steps = row.history.steps
    index = row.head
    oldest = NO_STEP
    latest = row.state
    while index != NO_STEP and not can_recover(guide, latest):
        steps[index].child = oldest
        oldest = index
        latest = steps[index].state
        index = steps[index].parent
    if can_recover(guide, latest):
        state = recover(guide, latest)
    if state < DEAD_END:
        return state
    while oldest != NO_STEP:
        step = steps[oldest]
        step.state = state
        state = successor(guide, node_of(state), step.token, True)
        if state < DEAD_END:
            return state
        oldest = step.child
    row.state = state
    row.max_cost = UNKNOWN_COST
    return OK
