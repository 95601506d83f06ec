"""The three kernels against one slow definition, and the functions in front of them."""

import numpy as np
import pytest
import torch

from fastguide import (
    Vocabulary,
    allocate_bitmask,
    apply_bitmask,
    choice_guide,
    json_guide,
    limits,
    mask_logits,
)
from fastguide.device import kernels
from fastguide.device.kernels import mask_numba
from fastguide.device.mask_pool import pool_of
from tests import support

CPU = torch.device("cpu")
DTYPES = [torch.float32, torch.float16, torch.bfloat16]
WORDS = 300  # More than two of Triton's blocks.


def random_masks():
    rng = np.random.default_rng(0)
    masks = rng.integers(-(2**31), 2**31, (4, WORDS)).astype(np.int32)
    masks[1] = rng.choice([0, -1, 1 << 30, -(2**31)], WORDS)
    masks[2] = 0
    masks[2, [0, 270]] = 5
    masks[3] = -1
    return masks


def numbers(rows, device="cpu"):
    return torch.tensor(rows, dtype=torch.int32, device=device)


def allowed_by(masks, rows, width):
    def bit(row, token):
        return row < 0 or (token < 32 * WORDS and bool(masks[row, token // 32] >> token % 32 & 1))

    return torch.tensor([[bit(row, token) for token in range(width)] for row in rows])


@pytest.mark.parametrize(
    ("width", "offset"),
    [(32 * WORDS, 3), (32 * WORDS - 45, 3), (7, 3), (32 * WORDS - 40, 8), (32 * WORDS + 72, 8)],
)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kernel", support.KERNELS)
def test_kernels_agree(kernel, dtype, width, offset):
    """With the offset 8, rows are whole aligned vectors."""
    module, device = support.load_kernel(kernel)
    masks, rows = random_masks(), [2, -1, 0, 1, 3, 2]
    storage = torch.randn(2 * len(rows), width + 16, generator=torch.Generator().manual_seed(0))
    storage[:, 5] = torch.nan
    storage = storage.to(device, dtype)
    expected = storage.clone()
    allowed = allowed_by(masks, rows, width).to(device)
    expected[::2, offset : width + offset].masked_fill_(~allowed, -torch.inf)
    original, masks = storage.clone(), torch.from_numpy(masks).to(device)
    logits = storage[::2, offset : width + offset]

    def assert_same(found, wanted):
        torch.testing.assert_close(found, wanted, rtol=0, atol=0, equal_nan=True)

    copy = torch.empty(logits.shape, dtype=dtype, device=device)
    module.mask(logits, copy, masks, numbers(rows, device), True)
    assert_same(copy, expected[::2, offset : width + offset])
    assert_same(storage, original)
    module.mask(logits, logits, masks, numbers(rows, device), False)
    assert_same(storage, expected)


@pytest.mark.parametrize("width", [32 * WORDS, 32 * WORDS - 45], ids=["aligned", "unaligned"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_streaming_stores_give_the_same_scores(dtype, width, monkeypatch):
    monkeypatch.setattr(mask_numba, "_STREAMED_BYTES", 0)
    masks, rows = random_masks(), [2, 1, -1, 0, 3]
    logits, copy = (torch.randn(len(rows), width).to(dtype) for _ in range(2))
    expected = logits.masked_fill(~allowed_by(masks, rows, width), -torch.inf)
    mask_numba.mask(logits, copy, torch.from_numpy(masks), numbers(rows), True)
    mask_numba.mask(logits, logits, torch.from_numpy(masks), numbers(rows), False)
    assert copy.equal(expected)
    assert logits.equal(expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kernel", support.KERNELS)
@pytest.mark.parametrize("in_place", [False, True])
def test_bans_are_overridden_only_where_they_leave_nothing(kernel, dtype, in_place):
    module, device = support.load_kernel(kernel)
    first, last = [0, 2], [270 * 32, 270 * 32 + 2]
    source = torch.ones(4, 32 * WORDS, dtype=dtype, device=device)
    source[0, first + last] = source[1, first] = source[2, last] = source[3] = -torch.inf
    source[0, first] = torch.finfo(dtype).min
    target = source if in_place else torch.empty_like(source)
    module.mask(
        source,
        target,
        torch.from_numpy(random_masks()).to(device),
        numbers([2, 2, 2, -1], device),
        True,
    )
    finite = [row.isfinite().nonzero().flatten().tolist() for row in target]
    assert finite == [first + last, last, first, []]
    assert target[0, first + last].tolist() == [0] * 4


@pytest.mark.parametrize(
    "make_logits",
    [
        lambda: torch.zeros(2, 70),
        lambda: torch.zeros(2, 70, dtype=torch.float64),
        lambda: torch.zeros(70, 2).T,
        lambda: torch.zeros(2, 70, requires_grad=True) + 0,
        lambda: np.zeros((2, 70), np.float32),
    ],
    ids=["plain", "float64", "transposed", "in a graph", "numpy"],
)
@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_apply_bitmask(make_logits, convert):
    bitmask, logits = allocate_bitmask(4, 64), make_logits()
    bitmask[0] = [9, -(2**31)]
    apply_bitmask(logits, convert(bitmask)[::2])
    finite = [row.isfinite().nonzero().flatten().tolist() for row in torch.as_tensor(logits)]
    assert finite == [[0, 3, 63], list(range(64))]


def test_one_row_needs_no_batch_dimension():
    logits = torch.zeros(40)
    apply_bitmask(logits, np.array([2], np.int32))
    assert logits.isfinite().nonzero().tolist() == [[1]]


@pytest.mark.parametrize(
    ("logits", "bitmask", "error"),
    [
        (torch.zeros(2, 64), allocate_bitmask(1, 64), ValueError),
        (torch.zeros(1, 64), allocate_bitmask(2, 64), ValueError),
        (torch.zeros(1, 64), np.zeros((1, 1, 2), np.int32), ValueError),
        (torch.zeros(1, 64), np.zeros((1, 0), np.int32), ValueError),
        (torch.zeros(1, 64), allocate_bitmask(1, 128)[:, ::2], ValueError),
        (torch.zeros(1, 64), torch.zeros(1, 4, dtype=torch.int32)[:, ::2], ValueError),
        (torch.zeros(1, 64), np.zeros((1, 2), np.int64), TypeError),
        (torch.zeros(1, 64), [[0, 0]], TypeError),
        (torch.zeros(1, 64, dtype=torch.int32), allocate_bitmask(1, 64), TypeError),
        (torch.zeros(1, 1, 64), allocate_bitmask(1, 64), ValueError),
        (torch.zeros(1, 64).expand(2, 64), allocate_bitmask(2, 64), ValueError),
    ],
)
def test_apply_bitmask_checks_its_arguments(logits, bitmask, error):
    with pytest.raises(error):
        apply_bitmask(logits, bitmask)


def test_mask_logits_mixes_vocabularies_and_unguided_rows():
    small = choice_guide(["b"], support.vocabulary_of("ab")).matcher()
    large = choice_guide(["z"], support.byte_vocabulary()).matcher()
    logits = torch.zeros(3, 300)
    mask_logits(logits, [small, None, large])
    finite = [row.isfinite().nonzero().flatten().tolist() for row in logits]
    assert finite == [[1], list(range(300)), [ord("z")]]
    with pytest.raises(ValueError, match="2 matchers for 3 rows"):
        mask_logits(logits, [small, None])
    with pytest.raises(TypeError, match="Matcher or None"):
        mask_logits(logits, [small, None, "z"])


def test_a_warm_step_fills_no_mask_and_equal_masks_share_a_row():
    vocabulary = support.awkward_vocabulary()
    matchers = [
        json_guide({"type": "string", "minLength": n}, vocabulary).matcher() for n in (50, 60)
    ]
    misses = []
    for _ in range(3):
        mask_logits(torch.zeros(2, len(vocabulary)), matchers)
        misses.append(pool_of(vocabulary, CPU).info().misses)
    assert misses[0] == misses[2]
    assert pool_of(vocabulary, CPU).info().entries == 1


def test_narrow_logits_never_leave_a_row_empty():
    vocabulary = Vocabulary([None, b"a", b"b", b"c"], 0)
    matcher, logits = choice_guide(["ac", "b"], vocabulary).matcher(), torch.zeros(1, 3)
    mask_logits(logits, [matcher])
    assert support.finite(logits[0]) == [2]
    assert matcher.advance(1)
    with pytest.raises(ValueError, match="beyond the logits' 3 columns"):
        mask_logits(logits, [matcher])
    matcher = choice_guide(["a"], support.vocabulary_of("a")).matcher()
    mask_logits(torch.zeros(1, 1), [matcher])
    assert matcher.advance(0)
    with pytest.raises(ValueError, match="no stop token"):
        mask_logits(torch.zeros(1, 1), [matcher])


def test_a_triton_that_cannot_launch_gives_way_to_torch(monkeypatch):
    def fail(*arguments):
        raise RuntimeError("Failed to find C compiler")

    monkeypatch.setattr(support.load_kernel("triton")[0], "mask", fail)
    monkeypatch.setattr(
        torch, "zeros", lambda shape, dtype, device: torch.empty(shape, dtype=dtype)
    )
    with pytest.warns(RuntimeWarning, match="C compiler"):
        assert kernels.best_for.__wrapped__(torch.device("cuda")) is kernels.mask_torch


def test_the_pool_stays_within_its_budget(monkeypatch):
    monkeypatch.setattr(limits, "DEVICE_MASK_BYTES", 8 * 9 * 4)
    text = bytes(range(48, 120))
    vocabulary = support.vocabulary_of(support.SINGLE_BYTES)
    matcher = choice_guide([text.decode()], vocabulary).matcher()
    for position, byte in enumerate(text):
        logits = torch.zeros(1, 257)
        with torch.inference_mode(position % 3 == 0):
            mask_logits(logits, [matcher])
        assert logits[0].isfinite().nonzero().tolist() == [[byte]]
        matcher.advance(byte)
        assert pool_of(vocabulary, CPU).info().entries <= 8
