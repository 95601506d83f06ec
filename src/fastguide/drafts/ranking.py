"""The candidates' chances: a softmax of sums of hashed features' weights, trained by AdaGrad."""

import math

from fastguide.automaton.arena import mix
from fastguide.drafts.candidates import CONTEXTS, FEATURES, MARKS, MASK, Candidate, Guess
from fastguide.drafts.mask_summaries import LISTED, NUMBER
from fastguide.drafts.memory import Memory, count_outcome, weight_index
from fastguide.drafts.source import NOWHERE, CopySource, Tail
from fastguide.drafts.token_classes import AFTER_SPACE, DIGIT
from fastguide.native import kernel, linked

_RATE = 0.3
_FIRST_SQUARES = 0.1
_MAX_SQUARES = 30.0  # So that it never stops learning.
_LEAST_ERROR = 0.01
_MAX_SCORE = 40.0
_NEAR = 200  # Bytes after the last key, within which a schema in the prompt has the next.


@kernel
def _note(guess: Guess, index: int, name: int, first: int, second: int) -> None:
    """Give a candidate a feature. `name` tells it from others that have the same values."""
    candidate = guess.candidates[index]
    feature = weight_index(mix(mix(name, first), second))
    guess.features[FEATURES * index + candidate.feature_count] = feature
    candidate.feature_count += 1


@kernel
def _scale(count: int) -> int:
    """0, 1, 2, 3, and then one more for each doubling, up to 7."""
    return count if count < 4 else 4 + (count >= 6) + (count >= 12) + (count >= 24)


@kernel
def _origin(source: CopySource, tail: Tail, candidate: Candidate) -> int:
    """Where a candidate is copied from, as a number below 8."""
    place = candidate.place
    if place == NOWHERE:
        return 0
    if place >= source.prompt_end:
        return 1
    if source.message_start <= place < source.message_end:
        return 2 + source.places[place].is_copied
    if NOWHERE < tail.key_cursor <= place:
        return 4 + min(2 * (place - tail.key_cursor) // _NEAR, 2)
    return 7


@kernel
def _describe_others(tail: Tail, guess: Guess) -> None:
    setting = 16 * guess.kind + guess.last_class
    _note(guess, 0, 1, setting, _scale(tail.run) if tail.kind == guess.kind else 0)
    _note(guess, 0, 2, setting, 2 * _scale(guess.longest_match) + (tail.cursor == NOWHERE))
    _note(guess, 0, 3, guess.digest, guess.last_class)
    _note(guess, 0, 4, guess.state, guess.last_class)


@linked
def _describe(memory: Memory, source: CopySource, tail: Tail, guess: Guess, index: int) -> None:
    candidate = guess.candidates[index]
    token = candidate.token
    kind = guess.kind
    token_class = memory.token_classes[token]
    is_content = token_class % AFTER_SPACE <= DIGIT
    origin = _origin(source, tail, candidate)
    setting = 16 * kind + guess.last_class
    _note(guess, index, 5, setting, 2 * token_class + candidate.is_hint)
    _note(guess, index, 6, 2 * kind + is_content, candidate.counts)
    _note(guess, index, 7, guess.state, token)
    _note(guess, index, 8, max(kind, LISTED) + 8 * tail.indent, 16 * token + guess.last_class)
    _note(guess, index, 9, 2 * kind + candidate.is_hint, 2 * origin + is_content)
    if kind >= NUMBER:
        _note(guess, index, 22, kind + 8 * (candidate.word_rank > 0), token)
    if candidate.word_rank:
        before = candidate.word_before
        before_class = before & 3 if before > 0xFF else 4 + memory.byte_classes[before]
        is_in_last_line = candidate.place > source.last_line
        _note(guess, index, 23, is_in_last_line, origin)
        _note(guess, index, 24, guess.state, _scale((source.message_end - candidate.place) >> 2))
        _note(guess, index, 10, 8 * kind + origin, _scale(candidate.word_rank))
        _note(guess, index, 11, 8 * kind + origin, 16 * token_class + before_class)
        _note(guess, index, 12, kind, candidate.word_before)
        _note(guess, index, 13, guess.state, candidate.word_before)
        _note(guess, index, 14, guess.state, 16 * token_class + before_class)
        return
    _note(guess, index, 15, guess.contexts[0], token)
    _note(guess, index, 16, mix(tail.last, tail.indent), token)
    if not is_content:
        left = _scale((source.message_end - max(tail.furthest, source.message_start)) >> 1)
        _note(guess, index, 25, token, left)
    if candidate.place != NOWHERE:
        goes_on = candidate.place == tail.cursor
        is_longest = candidate.match == guess.longest_match
        is_aligned = source.places[candidate.place].starts_token
        match = 4 * _scale(candidate.match) + 2 * is_longest + goes_on
        _note(guess, index, 17, 2 * kind + is_content, match)
        _note(
            guess,
            index,
            18,
            8 * kind + origin,
            4 * _scale(candidate.votes) + 2 * is_aligned + goes_on,
        )
        _note(guess, index, 19, 2 * setting + goes_on, token_class)
        _note(guess, index, 20, is_longest, goes_on)
        if kind >= NUMBER:
            _note(guess, index, 21, guess.state, 2 * token_class + goes_on)
            after = (
                candidate.place
                + memory.trie.token_start[token + 1]
                - memory.trie.token_start[token]
            )
            if goes_on and after < source.places.size:  # A point within a number is no full stop.
                _note(guess, index, 27, token_class, memory.byte_classes[source.places[after].byte])
            if goes_on and candidate.place < source.message_end:
                _note(guess, index, 26, token_class, _scale(source.message_end - candidate.place))


@linked
def rank(memory: Memory, source: CopySource, tail: Tail, guess: Guess) -> int:
    """Give each candidate its chance. Return the likeliest one's index, or 0 if there is none."""
    count = guess.candidates.size
    for index in range(count):
        guess.candidates[index].feature_count = 0
        if index:
            _describe(memory, source, tail, guess, index)
    _describe_others(tail, guess)
    total = 0.0
    for index in range(count):
        score = 0.0
        for position in range(guess.candidates[index].feature_count):
            score += memory.weights[guess.features[FEATURES * index + position]].value
        guess.candidates[index].chance = math.exp(min(max(score, -_MAX_SCORE), _MAX_SCORE))
        total += guess.candidates[index].chance
    best = 0
    for index in range(count):
        guess.candidates[index].chance /= total
        if not best or guess.candidates[index].chance > guess.candidates[best].chance:
            best = index
    return best


@linked
def train(memory: Memory, guess: Guess, token: int) -> int:
    """Learn that a ranked guess was followed by this token. Return its candidate's index, or 0."""
    right = 0
    for index in range(1, guess.candidates.size):
        if guess.candidates[index].token == token:
            right = index
    for index in range(guess.candidates.size):
        error = (index == right) - guess.candidates[index].chance
        if abs(error) < _LEAST_ERROR:
            continue
        for position in range(guess.candidates[index].feature_count):
            weight = memory.weights[guess.features[FEATURES * index + position]]
            weight.squares = min(weight.squares + error * error, _MAX_SQUARES)
            weight.value += _RATE * error / math.sqrt(_FIRST_SQUARES + weight.squares)
    is_content = memory.token_classes[token] % AFTER_SPACE <= DIGIT
    for order in range(CONTEXTS):
        if not is_content or order < MASK or (order != MARKS and guess.kind <= LISTED):
            count_outcome(memory, guess.contexts[order], token)
    return right
