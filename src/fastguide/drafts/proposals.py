"""Learning from the tokens that rows have taken, and drafting their next ones, in one call.

It runs without the engine lock, on one scratch fork. Where that declines a mask or a token, the
call returns, Python does that one thing, and the next call goes on from there.
"""

import ctypes

from fastguide.automaton.arena import mix
from fastguide.drafts.candidates import Guess, find_candidates
from fastguide.drafts.mask_summaries import NUMBER, summarised_mask
from fastguide.drafts.memory import Memory, guide_number
from fastguide.drafts.ranking import rank, train
from fastguide.drafts.source import (
    NEWLINE,
    NOWHERE,
    CopySource,
    Tail,
    index_up_to,
    start_tail,
    write_token,
)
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
_TAIL_WORDS = ctypes.sizeof(Tail) // 4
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
    status: I64  # For `reserve`.
    index: I64  # Of the row that it is at.
    is_placed: I64  # Whether the fork is where the row's next mask is wanted.
    is_drafting: I64
    chance: F64  # That all the row's drafts so far are right.
    token: I64  # With NEEDS_TAKE, the one that the fork is to take.
    written: I64  # After NEEDS_MASK, the address of the fork's mask. Otherwise 0.
    unread: Table[I32]  # The steps that the row has taken since the last call, the newest first.
    ranked: Table[I32]  # Scratch: how many of each row's drafts are among the likeliest so far.
    kept: Table[I32]  # The same, at the best rate so far.

    def __init__(self, memory: Memory, moves: TokenMoves, fork: Row) -> None:
        super().__init__(unread=_FIRST_ROOM, ranked=_FIRST_ROOM, kept=_FIRST_ROOM)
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
    start = tail.end
    tail.end = write_token(source, walk.memory.trie, start, token)
    for position in range(start, tail.end):
        if source.places[position].byte == NEWLINE:
            tail.indent = token
    tail.before_last = tail.last
    tail.last = token
    tail.run = tail.run + 1 if tail.kind == kind else 1
    tail.kind = kind
    tail.cursor = NOWHERE if place == NOWHERE else place + tail.end - start
    if (
        NOWHERE < place < source.prompt_end
        and walk.memory.token_classes[token] % AFTER_SPACE <= DIGIT
    ):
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


@linked
def _draft(
    walk: Walk, source: CopySource, row: Row, most: int, tokens: int, chances: int, count: int
) -> int:
    """Extend a row's drafts. The last three are the addresses of them and of their count."""
    fork = walk.fork
    if not walk.is_drafting:
        copy_row(row, fork)
        own = words_at(address_of_record(source.tail))
        copy_words(words_at(address_of_record(walk.tail)), own, _TAIL_WORDS)
        source.drafts.size = 0
        source.drafted_at = source.length
        walk.chance = 1.0
        walk.is_drafting = True
    while longs_at(count)[0] < most and fork.status == RUNNING:
        if not _has_room(walk, source, walk.tail.end):
            return NEEDS_ROOM
        best = _guess(walk, source, walk.tail)
        if best == DECLINED:
            return NEEDS_MASK
        candidate = walk.guess.candidates[best]
        walk.token = candidate.token
        walk.chance *= candidate.chance
        if not best or walk.chance < walk.min_chance or is_stop(fork.stops, walk.token):
            break
        longs_at(tokens)[longs_at(count)[0]] = walk.token
        floats_at(chances)[longs_at(count)[0]] = walk.chance
        longs_at(count)[0] += 1
        if source.drafts.size < source.drafts.capacity:
            drafted = source.drafts[append(source.drafts)]
            drafted.token = candidate.token
            drafted.kind = walk.guess.kind
            drafted.place = candidate.place
            drafted.is_sure = candidate.chance > _SURE
        _extend(walk, source, walk.tail, candidate.token, walk.guess.kind, candidate.place)
        if take_cached(walk.moves, fork, walk.token) < 0:
            return NEEDS_TAKE
    return DONE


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
    costs: ArrayObject,
    tokens: ArrayObject,
    chances: ArrayObject,
    counts: ArrayObject,
) -> int:
    """Learn and draft for `rows`. Returns DONE, or what Python is to do for `rows[walk.index]`.

    The arrays are contiguous. `costs` and `chances` are float32, and the others int64. `all_rows`
    and `sources` hold addresses. A row's drafts end at its limit, or at the width of `tokens`.
    """
    if not goes_on:
        walk.index = walk.is_placed = walk.is_drafting = walk.written = walk.unread.size = 0
        walk.min_chance = min_chance
    width = longs_at(tokens.shape)[1]
    count = longs_at(rows.shape)[0]
    if not (reserve(walk, walk.ranked, count) and reserve(walk, walk.kept, count)):
        return NEEDS_ROOM
    while walk.index < count:
        index = walk.index
        number = longs_at(rows.address)[index]
        row = row_in(all_rows, number)
        own_tokens = tokens.address + 8 * index * width
        own_chances = chances.address + 4 * index * width
        if not walk.is_drafting:
            longs_at(counts.address)[index] = 0
            for position in range(width):
                longs_at(own_tokens)[position] = -1
                floats_at(own_chances)[position] = 0
        if row.status != UNGUIDED and row.vocab_size <= walk.memory.vocab_size:
            source = _source_at(longs_at(sources.address)[number])
            result = DONE if walk.is_drafting else _learn(walk, source, row)
            if result == DONE:
                limit = min(longs_at(limits.address)[index], width)
                own_count = counts.address + 8 * index
                result = _draft(walk, source, row, limit, own_tokens, own_chances, own_count)
            if result != DONE:
                return result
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
