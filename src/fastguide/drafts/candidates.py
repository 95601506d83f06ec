"""Finding the few tokens that may well come next, and the evidence for each."""

from fastguide.automaton.arena import mix
from fastguide.drafts.mask_summaries import LISTED, NUMBER, STRING, allows, mask_at
from fastguide.drafts.memory import MAX_HINTS, WAYS, Memory, first_outcome
from fastguide.drafts.source import (
    LONG,
    NEWLINE,
    NOWHERE,
    SHORT,
    CopySource,
    Tail,
    match_length,
    slot_of,
    slot_of_bytes,
    token_at,
)
from fastguide.drafts.structure import (
    ANYWHERE,
    HIDDEN,
    IN_KEY,
    IN_VALUE,
    is_punctuation,
    is_structure,
)
from fastguide.drafts.token_classes import DIGIT, QUOTE, SPACE, UPPER
from fastguide.native import (
    F32,
    I32,
    I64,
    U32,
    Record,
    Table,
    append,
    kernel,
    linked,
    prefetch_lanes,
    record,
    span,
)

MAX_CANDIDATES = 48
FEATURES = 17  # The most that a candidate has.

# The contexts whose outcomes are counted, from the most telling to the most general.
STATE_AND_TOKEN, TWO_TOKENS, MASK_AND_TOKEN, MASK, MARKS, CONTEXTS = range(6)

_MAX_LINKS = 12  # Earlier places that one search looks at.
_CASE_BIT = 0x20
_WINDOW = 320  # Bytes of the message in which a value's start is looked for.


@record
class Candidate(Record):
    token: I32
    place: I32  # Where it is copied from, or NOWHERE.
    match: I32  # The bytes before that place that the output ends with.
    votes: I32  # The places that match as well, and give this token too.
    is_hint: I32
    counts: I32  # Two bits for each context: how usual it is there.
    word_rank: I32  # From 1, if it starts a word of the message that could start this value.
    word_before: U32  # A hash of the word before that one, or the mark before it.
    length_before: I32  # Of that word.
    feature_count: I32
    chance: F32


@record
class Guess(Record):
    """The candidates at one position. The first stands for all other tokens."""

    mask: I64  # Its number.
    kind: I64
    digest: I64
    state: I64  # A hash of the guide and the state.
    zone: I64
    last_class: I64
    longest_match: I64
    contexts: Table[U32]
    candidates: Table[Candidate]
    features: Table[I32]  # FEATURES places for each candidate.

    def __init__(self) -> None:
        features = FEATURES * MAX_CANDIDATES
        super().__init__(contexts=CONTEXTS, candidates=MAX_CANDIDATES, features=features)


@kernel
def zone_at(memory: Memory, tail: Tail, kind: int) -> int:
    """The zone of a token that a mask of this kind allows. A key of the model's own is a value."""
    if memory.learns_values:
        return ANYWHERE
    return IN_VALUE if tail.nesting.zone == IN_KEY and kind > LISTED else tail.nesting.zone


@kernel
def as_learnt(memory: Memory, zone: int, token: int) -> int:
    """The token, or HIDDEN if the memory may not keep it for all guides."""
    return token if is_punctuation(zone, memory.token_traits[token]) else HIDDEN


@kernel
def as_learnt_in_guide(memory: Memory, zone: int, token: int) -> int:
    """The token, or HIDDEN if the memory may not keep it even for its own guide."""
    return token if is_structure(zone, memory.token_traits[token]) else HIDDEN


@kernel
def _append(guess: Guess, token: int) -> int:
    candidate = guess.candidates[append(guess.candidates)]
    candidate.token = token
    candidate.place = NOWHERE
    candidate.match = candidate.votes = candidate.is_hint = 0
    candidate.counts = candidate.word_rank = candidate.word_before = candidate.feature_count = 0
    return guess.candidates.size - 1


@linked
def _add(memory: Memory, guess: Guess, token: int) -> int:
    """The token's index among the candidates. It is 0 if the token is banned, or finds no room."""
    if not allows(memory, mask_at(memory, guess.mask), token):
        return 0
    for index in range(1, guess.candidates.size):
        if guess.candidates[index].token == token:
            return index
    return _append(guess, token) if guess.candidates.size < MAX_CANDIDATES else 0


@kernel
def _note_copy(guess: Guess, index: int, place: int, match: int) -> None:
    candidate = guess.candidates[index]
    if candidate.place == NOWHERE or match > candidate.match:
        candidate.place = place
        candidate.match = match
        candidate.votes = 0
    candidate.votes += match == candidate.match
    guess.longest_match = max(guess.longest_match, match)


@linked
def _add_copy(memory: Memory, source: CopySource, guess: Guess, place: int, match: int) -> None:
    index = _add(memory, guess, token_at(memory, source, place))
    if index:
        _note_copy(guess, index, place, match)


@linked
def _add_copies(memory: Memory, source: CopySource, tail: Tail, guess: Guess) -> None:
    """What follows the passage that is being copied, and others that end as the output does."""
    if NOWHERE < tail.cursor < source.places.size:
        _add_copy(memory, source, guess, tail.cursor, match_length(source, tail.cursor, tail.end))
    for order in (LONG, SHORT):
        if tail.end < order or guess.longest_match >= 2 * order:
            continue
        place = source.newest[slot_of(source, tail.end, order)]
        for _ in range(_MAX_LINKS):
            if place == NOWHERE:
                break
            match = match_length(source, place, tail.end)
            if place != tail.cursor and match >= order and 2 * match >= guess.longest_match:
                _add_copy(memory, source, guess, place, match)
            links = source.places[place]
            place = links.long_link if order == LONG else links.short_link


@linked
def _add_hint(memory: Memory, source: CopySource, tail: Tail, guess: Guess, token: int) -> None:
    """Add a token that the mask suggests.

    Among several, one that the prompt has is likelier, most of all just after the last key.
    """
    index = _add(memory, guess, token)
    guess.candidates[index].is_hint = True
    start = memory.trie.token_start[token]
    if guess.kind != LISTED or memory.trie.token_start[token + 1] - start < SHORT:
        return
    packed = memory.trie.spelling[start] << 8 | memory.trie.spelling[start + 1]
    after = source.newest[slot_of_bytes(source, packed, SHORT)]
    for _ in range(2 * _MAX_LINKS):
        if after == NOWHERE or not index:
            break
        place = after - SHORT
        if memory.byte_classes[source.places[max(place - 1, 0)].byte] > DIGIT and (
            token_at(memory, source, place) == token
        ):
            _note_copy(guess, index, place, match_length(source, place, tail.end))
        after = source.places[after].short_link


@kernel
def _window(source: CopySource, tail: Tail) -> tuple[int, int, int]:
    """The part of the last message that is searched, and where in it the last value ended."""
    start = source.message_start
    end = source.message_end
    cursor = tail.value_cursor if start <= tail.value_cursor < end else start
    if end - start > _WINDOW:
        start = min(cursor, end - _WINDOW)
        end = start + _WINDOW
    return start, end, cursor


@linked
def _add_word_ends(memory: Memory, source: CopySource, tail: Tail, guess: Guess) -> None:
    """What follows the output's last word in the message, in either case, as `ales` after `S`."""
    length = 0
    while length < tail.end - source.prompt_end:
        if memory.byte_classes[source.places[tail.end - length - 1].byte] > UPPER:
            break
        length += 1
    start, end, _ = _window(source, tail)
    for place in range(start, end - length if length else start):
        if place > start and memory.byte_classes[source.places[place - 1].byte] <= DIGIT:
            continue
        same = 0
        while same < length:
            own = source.places[tail.end - length + same].byte
            if (source.places[place + same].byte ^ own) & ~_CASE_BIT:
                break
            same += 1
        if same == length:
            _add_copy(memory, source, guess, place + length, length)


@linked
def _add_value_starts(memory: Memory, source: CopySource, tail: Tail, guess: Guess) -> None:
    """The words of the prompt's last message. They are ranked from the last copied value on."""
    start, end, cursor = _window(source, tail)
    word = before = length = rank = 0
    for place in range(start, end):
        byte = source.places[place].byte
        kind = memory.byte_classes[byte]
        if kind > DIGIT:
            if word and byte != NEWLINE:
                before = word
            elif kind != SPACE or byte == NEWLINE:
                before = byte
                length = 0
            word = 0
            continue
        if not word and (kind == DIGIT or guess.kind != NUMBER):
            index = _add(memory, guess, token_at(memory, source, place))
            candidate = guess.candidates[index]
            is_ahead = place >= cursor and not source.places[place].is_copied
            rank += is_ahead
            if index and (not candidate.word_rank or source.places[candidate.place].is_copied):
                candidate.place = place
                candidate.word_rank = 1 + rank if is_ahead else 1
                candidate.word_before = before
                candidate.length_before = length
        length = length + 1 if word else 1
        word = mix(word, byte) & ~3 | (word & 3 if word else kind + 1)  # With its first class.


@kernel
def _add_outcomes(memory: Memory, guess: Guess, order: int) -> None:
    context = guess.contexts[order]
    first = first_outcome(memory, context)
    total = 0
    for way in range(WAYS):
        if memory.outcomes[first + way].context == context:
            total += memory.outcomes[first + way].count
    for way in range(WAYS):
        outcome = memory.outcomes[first + way]
        if outcome.context == context and outcome.count and (outcome.count > 1 or order < MASK):
            is_usual = 2 * outcome.count > total
            level = 1 + is_usual + (outcome.count > 1 and 8 * outcome.count >= 7 * total)
            guess.candidates[_add(memory, guess, outcome.token)].counts |= level << 2 * order


@kernel
def _starts_value(memory: Memory, source: CopySource, tail: Tail, guess: Guess) -> bool:
    if tail.end == source.prompt_end:
        return guess.kind >= NUMBER
    last = memory.byte_classes[source.places[tail.end - 1].byte]
    if guess.kind == NUMBER:
        return last != DIGIT and source.places[tail.end - 1].byte != ord(".")
    return guess.kind == STRING and last == QUOTE


@linked
def find_candidates(
    memory: Memory, source: CopySource, tail: Tail, guess: Guess, mask: int, state: int
) -> None:
    summary = memory.summaries[mask]
    guess.mask = mask
    guess.kind = summary.kind
    guess.zone = zone_at(memory, tail, summary.kind)
    if tail.last_in_guide == HIDDEN:  # Within a value, the state and the mask can tell its text.
        guess.digest = summary.kind
        guess.state = mix(tail.anchor, HIDDEN)
    else:
        guess.digest = summary.digest
        guess.state = tail.anchor = state
    guess.last_class = tail.last_class
    guess.longest_match = guess.candidates.size = 0
    guess.contexts[STATE_AND_TOKEN] = mix(guess.state, tail.last_in_guide)
    guess.contexts[TWO_TOKENS] = mix(mix(guess.kind >= STRING, tail.before_last), tail.last)
    guess.contexts[MASK_AND_TOKEN] = mix(guess.digest + tail.indent, tail.last)
    guess.contexts[MASK] = guess.digest
    guess.contexts[MARKS] = mix(max(guess.kind, LISTED) + 8 * tail.indent, guess.last_class)
    for order in range(CONTEXTS):
        prefetch_lanes(span(memory.outcomes, first_outcome(memory, guess.contexts[order])), 0)
    _append(guess, -1)
    _add_copies(memory, source, tail, guess)
    if guess.kind == STRING and tail.cursor == NOWHERE:
        _add_word_ends(memory, source, tail, guess)
    for order in range(CONTEXTS):
        _add_outcomes(memory, guess, order)
    for position in range(summary.hint_count):
        _add_hint(memory, source, tail, guess, memory.hints[MAX_HINTS * mask + position])
    if _starts_value(memory, source, tail, guess):
        _add_value_starts(memory, source, tail, guess)
