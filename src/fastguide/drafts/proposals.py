"""Learning from the tokens that rows have taken, and drafting their next ones, in one call.

It runs without the engine lock, on one scratch fork. Where that declines a mask or a token, the
call returns, Python does that one thing, and the next call goes on from there.
"""

import ctypes

from fastguide.automaton.arena import mix
from fastguide.drafts.candidates import (
    MAX_CANDIDATES,
    Guess,
    as_learnt,
    as_learnt_in_guide,
    find_candidates,
    zone_at,
)
from fastguide.drafts.mask_summaries import NUMBER, summarised_mask
from fastguide.drafts.memory import Memory, guide_number
from fastguide.drafts.ranking import rank, train
from fastguide.drafts.source import (
    NEWLINE,
    NOWHERE,
    ROOT,
    CopySource,
    Drafted,
    Tail,
    index_up_to,
    start_tail,
    write_token,
)
from fastguide.drafts.structure import HIDDEN, Nesting, read_byte
from fastguide.drafts.token_classes import AFTER_SPACE, DIGIT
from fastguide.masks.batch_step import DONE, copy_row, row_in
from fastguide.masks.history import NO_STEP, move_use
from fastguide.masks.locking import DECLINED
from fastguide.masks.rows import RUNNING, UNGUIDED, Row, is_stop, undo_tokens
from fastguide.masks.token_moves import TokenMoves, take_cached
from fastguide.native import (
    F64,
    I32,
    I64,
    ArrayObject,
    Record,
    Table,
    append,
    copy_words,
    entry,
    floats_at,
    kernel,
    linked,
    longs_at,
    record,
    reserve,
    span,
    words_at,
)
from fastguide.native.addresses import address_of_record, array_entry, record_at

NEEDS_MASK, NEEDS_TAKE, NEEDS_ROOM = range(3)

_SURE = 0.98
_FIRST_ROOM = 1024
_TAIL_WORDS = Tail.nesting.offset // 4
_NESTING_WORDS = ctypes.sizeof(Nesting) // 4
_DRAFT_WORDS = ctypes.sizeof(Drafted) // 4
_source_at = record_at(CopySource)


@record
class Walk(Record):
    """A call's options, and how far it has got."""

    memory: Memory
    moves: TokenMoves
    fork: Row
    guess: Guess
    tail: Tail  # The row's, with its drafts.
    min_chance: F64
    branches: I64  # Whether the drafts form a tree, and not one chain.
    status: I64  # For `reserve`.
    index: I64  # Of the row that it is at.
    is_placed: I64  # Whether the fork is where the row's next mask is wanted.
    is_drafting: I64
    at: I64  # The draft that the fork has taken last, or ROOT.
    drafts: Table[Drafted]  # The row's so far. Each is at most as likely as the one before.
    frontier: Table[Drafted]  # The tokens that could be drafted next.
    token: I64  # With NEEDS_TAKE, the one that the fork is to take.
    written: I64  # After NEEDS_MASK, the address of the fork's mask. Otherwise 0.
    unread: Table[I32]  # The steps that the row has taken since the last call, the newest first.
    ranked: Table[I32]  # Scratch: how many of each row's drafts are among the likeliest so far.
    kept: Table[I32]  # The same, at the best rate so far.

    def __init__(self, memory: Memory, moves: TokenMoves, fork: Row) -> None:
        tables = "drafts", "frontier", "unread", "ranked", "kept"
        super().__init__(**dict.fromkeys(tables, _FIRST_ROOM))
        for name, each in (("memory", memory), ("moves", moves), ("fork", fork)):
            self.link(name, each)
        self.link("guess", Guess())
        self.link("tail", Tail())


@kernel
def _has_room(walk: Walk, source: CopySource, end: int) -> bool:
    """Whether one more token fits after `end`."""
    return reserve(walk, source.places, end + walk.memory.trie.longest_token - source.places.size)


@linked
def _extend(walk: Walk, source: CopySource, tail: Tail, token: int, kind: int, place: int) -> None:
    """Add a token, which a mask of this kind allowed, and which copies a place or NOWHERE."""
    memory = walk.memory
    start = tail.end
    zone = zone_at(memory, tail, kind)
    tail.end = write_token(source, memory.trie, start, token)
    tail.before_last = tail.last
    tail.last = as_learnt(memory, zone, token)
    tail.last_in_guide = as_learnt_in_guide(memory, zone, token)
    tail.last_class = memory.token_classes[token] % AFTER_SPACE
    for position in range(start, tail.end):
        if source.places[position].byte == NEWLINE and tail.last != HIDDEN:
            tail.indent = token
        if not memory.learns_values:
            read_byte(tail.nesting, source.places[position].byte)
    tail.run = tail.run + 1 if tail.kind == kind else 1
    tail.kind = kind
    tail.cursor = NOWHERE if place == NOWHERE else place + tail.end - start
    if NOWHERE < place < source.prompt_end and tail.last_class <= DIGIT:
        if kind >= NUMBER:
            tail.value_cursor = tail.cursor
            if tail.cursor <= source.message_end:
                tail.furthest = max(tail.furthest, tail.cursor)
        else:
            tail.key_cursor = tail.cursor


@linked
def _guess(walk: Walk, source: CopySource, tail: Tail) -> int:
    """Rank the candidates at the fork. Return the likeliest one's index, or DECLINED."""
    fork = walk.fork
    mask = summarised_mask(walk.memory, fork, walk.written)
    if mask == DECLINED:
        return DECLINED
    walk.written = 0
    state = mix(guide_number(walk.memory, fork.serial), fork.state)
    find_candidates(walk.memory, source, tail, walk.guess, mask, state)
    return rank(walk.memory, source, tail, walk.guess)


@linked
def _find_unread(walk: Walk, source: CopySource, row: Row) -> bool:
    """List the row's new steps, and forget any that it has undone. False if the list lacks room."""
    steps = row.history.steps
    trie = walk.memory.trie
    walk.unread.size = 0
    if not reserve(walk, walk.unread, row.length):
        return False
    head = row.head
    known = source.head
    end = source.tail.end
    while head != known:
        if row.length - walk.unread.size > source.length:
            walk.unread[append(walk.unread)] = head
            head = steps[head].parent
            continue
        token = steps[known].token
        if token < walk.memory.vocab_size:
            end -= trie.token_start[token + 1] - trie.token_start[token]
        known = steps[known].parent
        source.length -= 1
    if known != source.head:
        move_use(row.history, source.head, known)
        source.head = known
        index_up_to(source, end)
        start_tail(source.tail, end)
        source.drafts.size = source.drafted_at = 0
    return True


@linked
def _read(walk: Walk, source: CopySource, token: int, kind: int, place: int) -> None:
    """`_extend`, for a token that the row has taken."""
    _extend(walk, source, source.tail, token, kind, place)
    index_up_to(source, source.tail.end)
    if place != NOWHERE and kind >= NUMBER:
        for position in range(place, source.tail.cursor):
            source.places[position].is_copied = True


@linked
def _learn(walk: Walk, source: CopySource, row: Row) -> int:
    """Read the row's new tokens, the oldest first."""
    if not walk.unread.size and not _find_unread(walk, source, row):
        return NEEDS_ROOM
    tail = source.tail
    while walk.unread.size:
        if not _has_room(walk, source, tail.end):
            return NEEDS_ROOM
        step = walk.unread[walk.unread.size - 1]
        token = row.history.steps[step].token
        number = source.length - source.drafted_at
        if number < source.drafts.size and source.drafts[number].token != token:
            source.drafts.size = 0
        if number < source.drafts.size and source.drafts[number].is_sure:
            tail.anchor = source.drafts[number].anchor
            _read(walk, source, token, source.drafts[number].kind, source.drafts[number].place)
        elif token < walk.memory.vocab_size:
            if not walk.is_placed:
                copy_row(row, walk.fork)
                undo_tokens(walk.fork, walk.unread.size)
                walk.is_placed = True
            index = 0
            if walk.fork.status == RUNNING:
                if _guess(walk, source, tail) == DECLINED:
                    return NEEDS_MASK
                index = train(walk.memory, walk.guess, token)
            place = walk.guess.candidates[index].place if index else NOWHERE
            _read(walk, source, token, walk.guess.kind, place)
        move_use(row.history, source.head, step)
        source.head = step
        source.length += 1
        walk.unread.size -= 1
        walk.is_placed = False
        walk.written = 0
    return DONE


@kernel
def _copy_draft(target: Drafted, source: Drafted) -> None:
    words = words_at(address_of_record(source))
    copy_words(words_at(address_of_record(target)), words, _DRAFT_WORDS)


@kernel
def _go_to_root(walk: Walk, source: CopySource, row: Row) -> None:
    copy_row(row, walk.fork)
    tail = words_at(address_of_record(source.tail))
    copy_words(words_at(address_of_record(walk.tail)), tail, _TAIL_WORDS)
    nesting = words_at(address_of_record(source.tail.nesting))
    copy_words(words_at(address_of_record(walk.tail.nesting)), nesting, _NESTING_WORDS)
    walk.at = ROOT


@kernel
def _go_to_newest(walk: Walk, source: CopySource) -> int:
    """Move the fork on to the newest draft, from one of those that lead to it."""
    while walk.at != walk.drafts.size - 1:
        if not _has_room(walk, source, walk.tail.end):
            return NEEDS_ROOM
        step = walk.drafts.size - 1
        while walk.drafts[step].parent != walk.at:
            step = walk.drafts[step].parent
        draft = walk.drafts[step]
        walk.tail.anchor = draft.anchor
        _extend(walk, source, walk.tail, draft.token, draft.kind, draft.place)
        walk.at = step
        walk.token = draft.token
        if take_cached(walk.moves, walk.fork, draft.token) < 0:
            return NEEDS_TAKE
    return DONE


@kernel
def _offer(walk: Walk, index: int) -> None:
    """Put one of the fork's candidates on the frontier, if it is likely enough."""
    candidate = walk.guess.candidates[index]
    chance = candidate.chance * (1.0 if walk.at == ROOT else walk.drafts[walk.at].chance)
    if not index or chance < walk.min_chance or is_stop(walk.fork.stops, candidate.token):
        return
    draft = walk.frontier[append(walk.frontier)]
    draft.anchor = walk.tail.anchor
    draft.token = candidate.token
    draft.kind = walk.guess.kind
    draft.place = candidate.place
    draft.is_sure = candidate.chance > _SURE
    draft.parent = walk.at
    draft.chance = chance


@kernel
def _draft_the_likeliest(walk: Walk, source: CopySource) -> None:
    """Move a token from the frontier to the drafts."""
    best = 0
    for index in range(1, walk.frontier.size):
        if walk.frontier[index].chance > walk.frontier[best].chance:
            best = index
    draft = walk.drafts[append(walk.drafts)]
    _copy_draft(draft, walk.frontier[best])
    walk.frontier.size -= 1
    _copy_draft(walk.frontier[best], walk.frontier[walk.frontier.size])
    is_in_first_chain = draft.parent + 1 == source.drafts.size == walk.drafts.size - 1
    if is_in_first_chain and source.drafts.size < source.drafts.capacity:
        _copy_draft(source.drafts[append(source.drafts)], draft)


@linked
def _draft(walk: Walk, source: CopySource, row: Row, most: int) -> int:
    """Fill `walk.drafts` for a row. The next is always the likeliest token after any of them."""
    if not walk.is_drafting:
        _go_to_root(walk, source, row)
        walk.drafts.size = walk.frontier.size = source.drafts.size = 0
        source.drafted_at = source.length
        walk.is_drafting = True
    while walk.drafts.size < most:
        if not (reserve(walk, walk.drafts, 1) and reserve(walk, walk.frontier, MAX_CANDIDATES)):
            return NEEDS_ROOM
        result = _go_to_newest(walk, source)
        if result != DONE:
            return result
        if walk.fork.status == RUNNING:
            best = _guess(walk, source, walk.tail)
            if best == DECLINED:
                return NEEDS_MASK
            if walk.branches:
                for index in range(walk.guess.candidates.size):
                    _offer(walk, index)
            else:
                _offer(walk, best)
        if not walk.frontier.size:
            break
        _draft_the_likeliest(walk, source)
        if walk.drafts[walk.drafts.size - 1].parent != walk.at:
            _go_to_root(walk, source, row)
    return DONE


@kernel
def _write_drafts(
    walk: Walk, index: int, tokens: ArrayObject, chances: ArrayObject, parents: ArrayObject
) -> None:
    width = longs_at(tokens.shape)[1]
    for position in range(width):
        cell = index * width + position
        is_drafted = position < walk.drafts.size
        longs_at(tokens.address)[cell] = walk.drafts[position].token if is_drafted else -1
        floats_at(chances.address)[cell] = walk.drafts[position].chance if is_drafted else 0
        longs_at(parents.address)[cell] = walk.drafts[position].parent if is_drafted else ROOT


@kernel
def _keep_the_best(
    walk: Walk, rows: int, tokens: ArrayObject, chances: ArrayObject, made: int, costs: ArrayObject
) -> None:
    """Cut the drafts to the likeliest, as many as give the most tokens for the pass's cost.

    `made` is the address of their counts.
    """
    width = longs_at(tokens.shape)[1]
    counts = longs_at(made)
    all_chances = floats_at(chances.address)
    for index in range(rows):
        walk.ranked[index] = walk.kept[index] = 0
    expected = float(rows)
    best_rate = expected / floats_at(costs.address)[0]
    for total in range(1, longs_at(costs.shape)[0]):
        chosen = -1
        chance = 0.0
        for index in range(rows):
            position = walk.ranked[index]
            if position < counts[index] and all_chances[index * width + position] > chance:
                chosen = index
                chance = all_chances[index * width + position]
        if chosen < 0:
            break
        walk.ranked[chosen] += 1
        expected += chance
        if expected / floats_at(costs.address)[total] > best_rate:
            best_rate = expected / floats_at(costs.address)[total]
            copy_words(span(walk.kept, 0), span(walk.ranked, 0), rows)
    for index in range(rows):
        for position in range(index * width + walk.kept[index], index * width + counts[index]):
            longs_at(tokens.address)[position] = -1
            all_chances[position] = 0
        counts[index] = walk.kept[index]


@array_entry
def propose(
    walk: Walk,
    goes_on: bool,
    all_rows: ArrayObject,
    sources: ArrayObject,
    rows: ArrayObject,
    limits: ArrayObject,
    min_chance: float,
    branches: bool,
    costs: ArrayObject,
    tokens: ArrayObject,
    chances: ArrayObject,
    counts: ArrayObject,
    parents: ArrayObject,
) -> int:
    """Learn and draft for `rows`. Returns DONE, or what Python is to do for `rows[walk.index]`.

    The arrays are contiguous. `costs` and `chances` are float32, and the others int64. `all_rows`
    and `sources` hold addresses. A row's drafts end at its limit, or at the width of `tokens`.
    """
    if not goes_on:
        walk.index = walk.is_placed = walk.is_drafting = walk.written = walk.unread.size = 0
        walk.min_chance = min_chance
        walk.branches = branches
    width = longs_at(tokens.shape)[1]
    count = longs_at(rows.shape)[0]
    if not (reserve(walk, walk.ranked, count) and reserve(walk, walk.kept, count)):
        return NEEDS_ROOM
    while walk.index < count:
        index = walk.index
        number = longs_at(rows.address)[index]
        row = row_in(all_rows, number)
        if not walk.is_drafting:
            walk.drafts.size = 0
        if row.status != UNGUIDED and row.vocab_size <= walk.memory.vocab_size:
            source = _source_at(longs_at(sources.address)[number])
            result = DONE if walk.is_drafting else _learn(walk, source, row)
            if result == DONE:
                result = _draft(walk, source, row, min(longs_at(limits.address)[index], width))
            if result != DONE:
                return result
        _write_drafts(walk, index, tokens, chances, parents)
        longs_at(counts.address)[index] = walk.drafts.size
        walk.index += 1
        walk.is_drafting = False
        walk.written = 0
    if count and longs_at(costs.shape)[0]:
        _keep_the_best(walk, count, tokens, chances, counts.address, costs)
    return DONE


@entry
def let_go(source: CopySource, fork: Row) -> None:
    """Free the steps that a source holds in the fork's history."""
    move_use(fork.history, source.head, NO_STEP)
    source.head = NO_STEP
