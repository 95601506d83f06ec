import copy

import numpy as np
import pytest
import torch

from fastguide import LimitError, allocate_bitmask, limits, regex_guide
from tests import support

A, B, AB, NEWLINE, STOP = range(5)


@pytest.fixture
def guide():
    return regex_guide(r"(ab)+\n?", support.vocabulary_of(["a", "b", "ab", "\n"]))


def test_life_cycle(guide):
    matcher = guide.matcher()
    assert matcher.allowed_tokens() == [A, AB]
    assert not matcher.advance(STOP)
    assert not matcher.advance(B)
    assert matcher.advance(AB)
    assert (matcher.is_accepting, matcher.is_finished) == (True, False)
    assert matcher.allowed_tokens() == [A, AB, NEWLINE, STOP]
    assert matcher.advance(STOP)
    assert matcher.is_finished
    assert matcher.allowed_tokens() == [STOP]
    assert not matcher.advance(A)
    matcher.rollback(1)
    assert not matcher.is_finished
    assert matcher.advance(A)
    matcher.reset()
    assert (matcher.allowed_tokens(), matcher.is_accepting) == ([A, AB], False)


def test_validate_does_not_move(guide):
    matcher = guide.matcher()
    assert matcher.validate([A, B, STOP, A]) == 3
    assert matcher.validate(torch.tensor([AB, B])) == 1
    assert matcher.validate([A, -1]) == 1
    assert matcher.validate([]) == 0
    assert matcher.allowed_tokens() == [A, AB]


@pytest.mark.parametrize("fork", [lambda matcher: matcher.fork(), copy.copy, copy.deepcopy])
def test_a_fork_is_independent_and_can_roll_back(guide, fork):
    matcher = guide.matcher()
    matcher.advance(A)
    twin = fork(matcher)
    twin.rollback(1)
    assert (matcher.allowed_tokens(), twin.allowed_tokens()) == ([B], [A, AB])


@pytest.mark.parametrize("count", [-1, 2])
def test_rollback_stays_within_the_history(guide, count):
    matcher = guide.matcher()
    matcher.advance(A)
    matcher.rollback(0)
    with pytest.raises(ValueError, match="roll back"):
        matcher.rollback(count)
    assert matcher.allowed_tokens() == [B]


@pytest.mark.parametrize("token", [-1, 5, 31, 2**31, 2**70, -(2**70), np.int64(99)])
def test_ids_out_of_range_are_refused(guide, token):
    assert guide.matcher().advance(token) is False


def test_a_text_token_that_stops_is_not_text(guide):
    assert guide.matcher(eos_token_ids=[B, STOP]).allowed_tokens() == [AB]
    matcher = guide.matcher(eos_token_ids=NEWLINE)
    matcher.advance(AB)
    assert matcher.allowed_tokens() == [A, AB, NEWLINE]
    assert matcher.advance(NEWLINE)
    assert matcher.is_finished


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_fill_overwrites_exactly_one_row(guide, convert):
    bitmask = allocate_bitmask(3, 70)
    guide.matcher().fill_bitmask(convert(bitmask), np.int64(1))
    assert bitmask.tolist() == [[-1] * 3, [1 << A | 1 << AB, 0, 0], [-1] * 3]


def read_only():
    bitmask = allocate_bitmask(1, 257)
    bitmask.flags.writeable = False
    return bitmask


@pytest.mark.parametrize(
    ("bitmask", "row", "error"),
    [
        (allocate_bitmask(1, 256), 0, ValueError),
        (allocate_bitmask(1, 257)[0], 0, ValueError),
        (allocate_bitmask(1, 257)[None], 0, ValueError),
        (allocate_bitmask(1, 600)[:, ::2], 0, ValueError),
        (np.asfortranarray(allocate_bitmask(2, 257)), 0, ValueError),
        (read_only(), 0, ValueError),
        (torch.zeros(9, 2, dtype=torch.int32).T, 0, ValueError),
        (torch.zeros(1, 9, dtype=torch.int32, device="meta"), 0, ValueError),
        (np.zeros((1, 9), np.int64), 0, TypeError),
        (np.zeros((1, 9), ">i4"), 0, TypeError),
        (np.zeros((1, 9), np.float32), 0, TypeError),
        (torch.zeros(1, 9), 0, TypeError),
        ([[0] * 9], 0, TypeError),
        (allocate_bitmask(1, 257), 0.0, TypeError),
        (allocate_bitmask(1, 257), 1, IndexError),
        (allocate_bitmask(1, 257), -1, IndexError),
        (allocate_bitmask(1, 257), 2**64, IndexError),
        (allocate_bitmask(0, 257), 0, IndexError),
    ],
)
def test_fill_checks_its_arguments(bitmask, row, error):
    matcher = regex_guide("a", support.byte_vocabulary()).matcher()
    with pytest.raises(error):
        matcher.fill_bitmask(bitmask, row)


def test_a_limit_in_one_sequence_leaves_the_guide_usable(monkeypatch):
    monkeypatch.setattr(limits, "WORK_PER_CALL", 50_000)
    guide = regex_guide("a|b(?=[xy]*x[xy]{30}$)[xy]*y[xy]{30}", support.byte_vocabulary())
    matcher = guide.matcher()
    with pytest.raises(LimitError):
        matcher.advance(ord("b"))
    assert matcher.advance(ord("a"))
    assert matcher.allowed_tokens() == [256]
