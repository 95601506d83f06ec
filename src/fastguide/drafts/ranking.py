"""The candidates' chances: a softmax of sums of hashed features' weights, trained by AdaGrad."""

import math

from fastguide.drafts.candidates import (
    CONTEXTS,
    FEATURES,
    MARKS,
    MASK,
    STATE_AND_TOKEN,
    Guess,
    as_learnt,
    as_learnt_in_guide,
)
from fastguide.drafts.features import describe_all
from fastguide.drafts.mask_summaries import LISTED
from fastguide.drafts.memory import Memory, count_outcome
from fastguide.drafts.source import CopySource, Tail
from fastguide.drafts.structure import HIDDEN
from fastguide.drafts.token_classes import AFTER_SPACE, DIGIT
from fastguide.native import kernel, linked

_RATE = 0.3
_FIRST_SQUARES = 0.1
_MAX_SQUARES = 30.0  # So that it never stops learning.
_LEAST_ERROR = 0.01
_MAX_SCORE = 40.0


@linked
def rank(memory: Memory, source: CopySource, tail: Tail, guess: Guess) -> int:
    """Give each candidate its chance. Return the likeliest one's index, or 0 if there is none."""
    count = guess.candidates.size
    describe_all(memory, source, tail, guess)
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
    _count_outcomes(memory, guess, token)
    return right


@kernel
def _count_outcomes(memory: Memory, guess: Guess, token: int) -> None:
    if as_learnt_in_guide(memory, guess.zone, token) == HIDDEN:
        return
    count_outcome(memory, guess.contexts[STATE_AND_TOKEN], token)
    if as_learnt(memory, guess.zone, token) == HIDDEN:
        return
    is_content = memory.token_classes[token] % AFTER_SPACE <= DIGIT
    for order in range(STATE_AND_TOKEN + 1, CONTEXTS):
        if not is_content or order < MASK or (order != MARKS and guess.kind <= LISTED):
            count_outcome(memory, guess.contexts[order], token)
