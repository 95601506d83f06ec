"""The features of each candidate. A feature is a combination of facts, and has a weight of its own.

One with `guess.state` learns about one guide. The others carry over to every guide.
"""

from fastguide.automaton.arena import mix
from fastguide.drafts.candidates import FEATURES, Candidate, Guess, as_learnt, as_learnt_in_guide
from fastguide.drafts.mask_summaries import LISTED, NUMBER
from fastguide.drafts.memory import Memory, weight_index
from fastguide.drafts.source import NOWHERE, CopySource, Tail
from fastguide.drafts.token_classes import AFTER_SPACE, DIGIT
from fastguide.native import kernel, linked

_LONG_WORD = 5  # Shorter ones, such as "to" and "the", often lead up to a value.
_NEAR = 200  # Bytes after the last key, within which a schema in the prompt has the next.

# Where a candidate is copied from. After the last key there are three origins, by distance.
_NOT_COPIED, _OUTPUT, _MESSAGE, _USED_MESSAGE, _EARLIER, _AFTER_KEY = range(6)


@kernel
def _note(guess: Guess, index: int, name: int, first: int, second: int, third: int) -> None:
    """Give a candidate a feature. The number `name` tells it from others with the same facts."""
    candidate = guess.candidates[index]
    feature = weight_index(mix(mix(mix(name, first), second), third))
    guess.features[FEATURES * index + candidate.feature_count] = feature
    candidate.feature_count += 1


@kernel
def _scale(count: int) -> int:
    """0, 1, 2, 3, and then about one more for each doubling, up to 7."""
    return count if count < 4 else 4 + (count >= 6) + (count >= 12) + (count >= 24)


@kernel
def _pair(first: int, second: int) -> int:
    """Two small facts as one."""
    return first << 8 | second


@kernel
def _origin(source: CopySource, tail: Tail, candidate: Candidate) -> int:
    place = candidate.place
    if place == NOWHERE:
        return _NOT_COPIED
    if place >= source.prompt_end:
        return _OUTPUT
    if source.message_start <= place < source.message_end:
        return _USED_MESSAGE if source.places[place].is_copied else _MESSAGE
    if NOWHERE < tail.key_cursor <= place:
        return _AFTER_KEY + min(2 * (place - tail.key_cursor) // _NEAR, 2)
    return _EARLIER


@kernel
def _describe_others(memory: Memory, tail: Tail, guess: Guess) -> None:
    """List the features that tell how often no candidate is right."""
    run = _scale(tail.run) if tail.kind == guess.kind else 0
    match = _pair(_scale(guess.longest_match), tail.cursor == NOWHERE)
    _note(guess, 0, 1, guess.kind, guess.last_class, run)
    _note(guess, 0, 2, guess.kind, guess.last_class, match)
    _note(guess, 0, 3, guess.digest, guess.last_class, 0)
    _note(guess, 0, 4, guess.state, guess.last_class * memory.learns_values, 0)


@kernel
def _describe_word(
    memory: Memory, source: CopySource, guess: Guess, index: int, origin: int
) -> None:
    """List the features of a word of the message that could start a value."""
    candidate = guess.candidates[index]
    before = candidate.word_before
    # After a word, its last two bits are that word's class. After a mark, it is that byte.
    is_after_word = before > 0xFF
    before_class = before & 3 if is_after_word else 4 + memory.byte_classes[before]
    if not memory.learns_values:
        before = _pair(before_class, min(candidate.length_before, _LONG_WORD))
    classes = _pair(memory.token_classes[candidate.token], before_class)
    left = _scale((source.message_end - candidate.place) >> 2)
    _note(guess, index, 10, guess.kind, origin, _scale(candidate.word_rank))
    _note(guess, index, 11, guess.kind, origin, classes)
    _note(guess, index, 12, guess.kind, before, 0)
    _note(guess, index, 13, candidate.place > source.last_line, origin, 0)
    _note(guess, index, 14, guess.state, before, 0)
    _note(guess, index, 15, guess.state, classes, 0)
    _note(guess, index, 16, guess.state, left, 0)


@kernel
def _describe_copy(
    memory: Memory, source: CopySource, tail: Tail, guess: Guess, index: int
) -> None:
    """List the features of a token that follows a match with the output's end."""
    candidate = guess.candidates[index]
    token_class = memory.token_classes[candidate.token]
    is_content = token_class % AFTER_SPACE <= DIGIT
    goes_on = candidate.place == tail.cursor
    standing = _pair(candidate.match == guess.longest_match, goes_on)
    fit = _pair(source.places[candidate.place].starts_token, goes_on)
    setting = _pair(guess.kind, _origin(source, tail, candidate))
    _note(guess, index, 20, _pair(guess.kind, is_content), _scale(candidate.match), standing)
    _note(guess, index, 21, setting, _scale(candidate.votes), fit)
    _note(guess, index, 22, _pair(guess.kind, guess.last_class), goes_on, token_class)
    _note(guess, index, 23, standing, 0, 0)
    if guess.kind < NUMBER:
        return
    _note(guess, index, 24, guess.state, token_class, goes_on)
    starts = memory.trie.token_start
    after = candidate.place + starts[candidate.token + 1] - starts[candidate.token]
    if goes_on and after < source.places.size:  # A point within a number is no full stop.
        _note(guess, index, 25, token_class, memory.byte_classes[source.places[after].byte], 0)
    if goes_on and candidate.place < source.message_end:
        _note(guess, index, 26, token_class, _scale(source.message_end - candidate.place), 0)


@linked
def _describe(memory: Memory, source: CopySource, tail: Tail, guess: Guess, index: int) -> None:
    """List a candidate's features, of which there are at most FEATURES."""
    candidate = guess.candidates[index]
    token = as_learnt(memory, guess.zone, candidate.token)
    token_in_guide = as_learnt_in_guide(memory, guess.zone, candidate.token)
    token_class = memory.token_classes[candidate.token]
    is_content = token_class % AFTER_SPACE <= DIGIT
    origin = _origin(source, tail, candidate)
    _note(guess, index, 30, _pair(guess.kind, guess.last_class), token_class, candidate.is_hint)
    _note(guess, index, 31, guess.kind, is_content, candidate.counts)
    _note(guess, index, 32, _pair(guess.kind, candidate.is_hint), origin, is_content)
    _note(guess, index, 33, _pair(max(guess.kind, LISTED), guess.last_class), tail.indent, token)
    _note(guess, index, 34, guess.state, token_in_guide, 0)
    if guess.kind >= NUMBER:
        _note(guess, index, 35, guess.kind, candidate.word_rank > 0, token)
    if candidate.word_rank:
        _describe_word(memory, source, guess, index, origin)
        return
    _note(guess, index, 36, guess.state, tail.last_in_guide, token_in_guide)
    _note(guess, index, 37, tail.indent, tail.last, token)
    if not is_content:  # An object tends to close once the message has been used up.
        left = _scale((source.message_end - max(tail.furthest, source.message_start)) >> 1)
        _note(guess, index, 38, token, left, 0)
        _note(guess, index, 39, guess.state, token_in_guide, _pair(left, tail.run > 1))
    if candidate.place != NOWHERE:
        _describe_copy(memory, source, tail, guess, index)


@kernel
def describe_all(memory: Memory, source: CopySource, tail: Tail, guess: Guess) -> None:
    _describe_others(memory, tail, guess)
    for index in range(1, guess.candidates.size):
        _describe(memory, source, tail, guess, index)
