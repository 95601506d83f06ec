"""What `test_batch_property` does not reach: failures, odd logits and bad arguments."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

from fastguide import Batch, LimitError, Vocabulary, choice_guide, limits, regex_guide
from fastguide.masks import rows
from tests import support
from tests.support import finite

A, B, C, STOP = range(4)
COSTLY = "b(?=[xy]*x[xy]{30}$)[xy]*y[xy]{30}"


@pytest.fixture
def guide():
    return regex_guide("a+b", support.vocabulary_of("abc"))


def masks(batch, width=4):
    return list(map(finite, batch.mask(torch.zeros(len(batch), width))))


def test_each_way_to_end_and_to_take_it_back(guide):
    batch = Batch([guide, guide, guide, None], max_tokens=[None, None, 3, None])
    batch.advance([[A, B, STOP], [C], [A], [C]])
    assert batch.status == ["stopped", "illegal token", "running", "unguided"]
    assert batch.is_finished == [True, True, False, False]
    assert batch.is_accepting == [True, False, False, True]
    assert batch.was_limited == [False, False, True, False]
    assert masks(batch) == [[STOP], [STOP], [B], [A, B, C, STOP]]
    batch.rollback(1)
    assert masks(batch)[:3] == [[STOP], [A], [A]]
    assert not any(batch.is_finished + batch.was_limited)


@pytest.mark.parametrize("prefix", ["", "c"], ids=["in advance", "in mask"])
def test_a_limit_ends_one_row(prefix, monkeypatch):
    monkeypatch.setattr(limits, "WORK_PER_CALL", 50_000)
    costly = regex_guide(f"d|{prefix}(?:a|{COSTLY})", support.vocabulary_of(support.SINGLE_BYTES))
    batch, first = Batch([costly] * 2), ord(prefix or "b")
    logits = batch.step(torch.zeros(2, 257), [first, ord("d")])
    assert list(map(finite, logits)) == [[256], [256]]
    assert batch.status == ["limit reached", "running"]
    batch.select([1, 0, 0])
    assert [type(each) for each in batch.errors] == [type(None), LimitError, LimitError]
    batch.rollback([0, 1, 0])
    batch.advance([256, ord("d"), 256])
    assert batch.status == ["stopped", "running", "limit reached"]
    assert batch.errors[1] is None
    assert batch.errors[2].__traceback__ is None  # It would keep the callers' tensors alive.


@pytest.mark.parametrize("precompute", [False, True])
def test_narrow_logits_lead_into_no_dead_end(precompute):
    guide = choice_guide(["aac", "ab"], Vocabulary([None, b"a", b"b", b"c"], 0))
    batch = Batch([guide], precompute=precompute)
    batch.step(torch.zeros(1, 4), [1])
    assert [masks(batch, width) for width in (4, 3, 9)] == [[[1, 2]], [[2]], [[1, 2]]]
    assert Batch([guide], vocab_size=3).step(torch.zeros(3), [1]).isfinite().tolist() == [0, 0, 1]
    with pytest.raises(ValueError, match="no stop token"):
        Batch([guide], eos_token_ids=3).mask(torch.zeros(1, 3))


def test_numpy_logits_and_logits_with_an_axis_for_drafts(guide):
    batch, logits = Batch([guide]), np.zeros((1, 3, 4), np.float16)
    assert batch.step(logits, np.array([A], np.int32), [[B, STOP]]) is logits
    assert list(map(finite, torch.from_numpy(logits[0]))) == [[A, B], [STOP], [STOP]]
    frozen, out = np.broadcast_to(np.float32(1), (1, 4)), np.empty((1, 4), np.float32)
    assert batch.mask(frozen, out=out).tolist() == [[1, 1, -np.inf, -np.inf]]


@pytest.mark.parametrize("precompute", [False, True])
def test_the_last_positions_of_a_models_logits(guide, precompute):
    batch, logits = Batch([guide] * 2, precompute=precompute), torch.zeros(2, 3, 4)
    batch.step(logits[:, -2:], [A, -1], [[B], [A]])
    found = [list(map(finite, rows)) for rows in logits]
    assert found == [[[A, B, C, STOP], [A, B], [STOP]], [[A, B, C, STOP], [A], [A, B]]]


def test_no_rows_and_no_guides():
    assert Batch().step(torch.zeros(0, 4), []).shape == (0, 4)
    assert Batch([None]).mask(torch.ones(1, 4), out=torch.zeros(1, 4)).all()


def test_a_tokenizer_that_was_loaded_twice_is_the_same(guide):
    twin = regex_guide("c", support.vocabulary_of("abc"))
    assert masks(Batch([guide, twin])) == [[A], [C]]
    with pytest.raises(ValueError, match="same tokenizer"):
        Batch([guide, regex_guide("c", support.vocabulary_of("cba"))])


def test_a_row_that_cannot_be_precomputed_is_named_in_a_warning(guide):
    with pytest.warns(RuntimeWarning, match="on the host: it has a budget"):
        batch = Batch([guide, guide], max_tokens=[None, 5], precompute=True)
    for rows_taken, is_precomputed in (([0, 1], False), ([0], True)):
        batch.mask(torch.zeros(len(rows_taken), 4), rows=rows_taken)
        assert batch.is_precomputed == is_precomputed


def test_a_batch_moves_to_fsms_once_they_are_built(guide):
    batch = Batch([guide], precompute="background")
    batch.advance([A])
    for _ in range(2):  # At first, another guide's FSM may keep the worker busy.
        assert masks(batch) == [[A, B]]
        support.wait_for_fsms()
    assert (masks(batch), batch.is_precomputed) == ([[A, B]], True)


def test_warm_rows_never_reach_python(guide, monkeypatch):
    def run():
        batch = Batch([guide, guide, None], max_tokens=[None, 4, None])
        for token in (A, A, B, STOP, C):
            batch.select([1, 0, 2])
            batch.step(torch.zeros(3, 4), [token] * 3)
        return batch.status

    expected = run()
    for name in ("try_take", "try_write"):
        monkeypatch.setattr(rows, name, None)
    assert run() == expected == ["stopped", "stopped", "unguided"]


def test_the_history_of_beams_and_reused_rows_is_freed(guide):
    batch = Batch([guide] * 8)
    for step in range(3000):
        batch.step(torch.zeros(16, 4), [A] * 8, [A] * 8)
        batch.select([step % 8] * 8)
        if step % 100 == 0:
            for row in range(8):
                batch.reset(row, guide)
    assert batch.rows.history.steps.size < 1000


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda batch, guide: Batch(["a"]), TypeError),
        (lambda batch, guide: Batch([guide], max_tokens=[3, 3]), ValueError),
        (lambda batch, guide: Batch([guide], precompute="yes"), ValueError),
        (lambda batch, guide: batch.append(guide, max_tokens=2), ValueError),
        (lambda batch, guide: batch.reset(0, guide, eos_token_ids=9), ValueError),
        (lambda batch, guide: batch.reset(2, guide), IndexError),
        (lambda batch, guide: batch.advance([A]), ValueError),
        (lambda batch, guide: batch.advance(A), ValueError),
        (lambda batch, guide: batch.advance([0.0, 1.0]), TypeError),
        (lambda batch, guide: batch.advance([A, A], rows=[1, 1]), ValueError),
        (lambda batch, guide: batch.advance([A], rows=[-2]), IndexError),
        (lambda batch, guide: batch.step(torch.zeros(3, 4), [B, B]), ValueError),
        (lambda batch, guide: batch.step(torch.zeros(4, 4), [B, B], [[A]]), ValueError),
        (lambda batch, guide: batch.step(torch.zeros(4, 4), [B, B], [[0.5], [0.5]]), TypeError),
        (lambda batch, guide: batch.step(torch.zeros(2, 4).long(), [B, B]), TypeError),
        (lambda batch, guide: batch.mask(torch.zeros(2, 4), out=torch.zeros(2, 5)), ValueError),
        (lambda batch, guide: batch.fill_bitmask(np.zeros((1, 1), np.int32)), IndexError),
        (lambda batch, guide: batch.mask(x := torch.zeros(4).expand(2, 4), out=x), ValueError),
        (lambda batch, guide: batch.mask((x := torch.zeros(3, 4))[:2], out=x[1:]), ValueError),
        (lambda batch, guide: batch.mask(x := np.broadcast_to(0.0, (2, 4)), out=x), TypeError),
        (lambda batch, guide: copy.copy(batch), TypeError),
        (lambda batch, guide: pickle.dumps(Batch([None])), TypeError),
        (lambda batch, guide: batch.select([0, 2]), IndexError),
        (lambda batch, guide: batch.rollback([1, 2]), ValueError),
        (lambda batch, guide: batch.rollback(-1), ValueError),
    ],
)
def test_a_bad_call_changes_nothing(guide, call, error):
    batch = Batch([guide, guide])
    batch.advance([A, A])
    with pytest.raises(error):
        call(batch, guide)
    assert masks(batch) == [[A, B]] * 2


def test_a_batch_that_fills_bitmasks_needs_no_torch():
    program = (
        "import sys; from fastguide import Batch, Vocabulary, allocate_bitmask, choice_guide\n"
        "batch = Batch([choice_guide(['a'], Vocabulary([b'a', None], 1))]); batch.advance([0])\n"
        "batch.fill_bitmask(bitmask := allocate_bitmask(1, 2))\n"
        "assert bitmask.tolist() == [[2]] and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
