"""Masking and drawing in Triton: one launch sums each row's words, and a second picks its token.

`draw_arguments.py` has the method. Each row has scratch memory of float32, in which `room` places
each hold the words' peaks, their weights, a list of words, and two sums for each block.
"""

import functools

import torch
import triton
import triton.language as tl

from fastguide.device.kernels import draw_arguments as arguments
from fastguide.device.kernels.draw_arguments import Draw
from fastguide.device.kernels.triton_launch import (
    direct_kernel,
    row_of,
    vector_length,
    vector_lengths,
)

# Triton reads only globals that are constexpr.
TILE = tl.constexpr(128)  # Words that are read together.
PEAKS, WEIGHTS, LISTED, BLOCK_SUMS, SCRATCH_PARTS = map(tl.constexpr, range(5))
LOWEST, HIGHEST = map(tl.constexpr, (arguments.LOWEST, arguments.HIGHEST))
NO_TOKEN = tl.constexpr(arguments.NO_TOKEN)


@triton.jit
def _tokens(words: tl.tensor) -> tl.tensor:
    return words[:, None] * 32 + tl.arange(0, 32)[None, :]


@triton.jit
def _scores(
    logits: tl.tensor, width: tl.tensor, words: tl.tensor, bits: tl.tensor, lanes: tl.constexpr
) -> tl.tensor:
    """The scores of some words: finite where the bit is set, and elsewhere -inf."""
    tokens = _tokens(words)
    is_inside = tokens < width // lanes * lanes  # It tells Triton that vectors are whole.
    scores = tl.load(logits + tokens, is_inside & (bits != 0)[:, None], 0).to(tl.float32)
    scores = tl.maximum(tl.where(scores < HIGHEST, scores, HIGHEST), LOWEST)
    is_allowed = ((bits[:, None] >> tl.arange(0, 32)[None, :]) & 1) != 0
    return tl.where(is_allowed & is_inside, scores, -float("inf"))


@triton.jit
def _bits(mask: tl.tensor, mask_words: tl.tensor, words: tl.tensor) -> tl.tensor:
    """A negative `mask_words` stands for no mask. A negative word has no token."""
    bits = tl.load(mask + words, (words >= 0) & (words < mask_words), 0)
    return tl.where((words >= 0) & (mask_words < 0), -1, bits)


@triton.jit
def _mask_of(
    masks: tl.tensor, mask_words: tl.tensor, numbers: tl.tensor, row: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    number = tl.load(numbers + row).to(tl.int64)
    return masks + number * mask_words, tl.where(number >= 0, mask_words, -1)


@triton.jit
def _log_sum(scores: tl.tensor) -> tl.tensor:
    peak = tl.maximum(tl.max(scores), LOWEST)
    return peak + tl.log(tl.sum(tl.exp(scores - peak)))


@direct_kernel(warps=4)
def sum_words(
    logits: tl.tensor,
    stride: tl.int64,
    width: tl.int32,
    masks: tl.tensor,
    mask_words: tl.int32,
    numbers: tl.tensor,
    scratch: tl.tensor,
    scale: tl.float32,
    has_probabilities: tl.int32,
    room: tl.constexpr,
    lanes: tl.constexpr,
) -> None:
    """Each program finds a block of words' peaks, and their weights relative to those."""
    row = tl.program_id(0)
    block = tl.program_id(1)
    row_logits = row_of(logits, row, stride, lanes)
    mask, own_words = _mask_of(masks, mask_words, numbers, row)
    own = scratch + row.to(tl.int64) * SCRATCH_PARTS * room
    words = block * TILE + tl.arange(0, TILE)
    scores = _scores(row_logits, width, words, _bits(mask, own_words, words), lanes)
    peaks = tl.max(scores, 1)
    tl.store(own + PEAKS * room + words, peaks)
    if scale > 0:
        weights = tl.exp((scores - tl.maximum(peaks, LOWEST)[:, None]) * scale)
        tl.store(own + WEIGHTS * room + words, tl.sum(weights, 1))
    if has_probabilities != 0:
        unmasked = _scores(row_logits, width, words, words * 0 - 1, lanes)
        tl.store(own + BLOCK_SUMS * room + 2 * block, _log_sum(scores))
        tl.store(own + BLOCK_SUMS * room + 2 * block + 1, _log_sum(unmasked))


@triton.jit
def _list_words(own: tl.tensor, is_listed: tl.tensor, room: tl.constexpr) -> tl.tensor:
    """Write the list of some words, and return its length."""
    ones = is_listed.to(tl.int32)
    tl.debug_barrier()  # Every warp has read the last list.
    places = own + LISTED * room + tl.cumsum(ones, 0) - 1
    tl.store(places, tl.arange(0, room).to(tl.float32), is_listed)
    tl.debug_barrier()
    return tl.sum(ones)


@triton.jit
def _listed(own: tl.tensor, start: tl.tensor, count: tl.tensor, room: tl.constexpr) -> tl.tensor:
    """A tile of the list, filled up with -1."""
    places = start + tl.arange(0, TILE)
    return tl.load(own + LISTED * room + places, places < count, -1).to(tl.int32)


@triton.jit
def _rank_of(score: tl.tensor) -> tl.tensor:
    """Floats as integers of the same order."""
    bits = score.to(tl.int32, bitcast=True)
    return (bits ^ ((bits >> 31) & 0x7FFFFFFF)).to(tl.int64)


@triton.jit
def _score_of(rank: tl.tensor) -> tl.tensor:
    bits = rank.to(tl.int32)
    return (bits ^ ((bits >> 31) & 0x7FFFFFFF)).to(tl.float32, bitcast=True)


@triton.jit
def _narrow(
    low: tl.tensor, high: tl.tensor, middle: tl.tensor, count: tl.tensor, top_k: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """A step of bisection, where `count` scores reach the middle. Just `top_k` end the search."""
    low = tl.where(count >= top_k, middle, low)
    high = tl.where(count > top_k, high, tl.where(count == top_k, middle, middle - 1))
    return low, high


@triton.jit
def _top_k_floor(
    logits: tl.tensor,
    width: tl.tensor,
    mask: tl.tensor,
    mask_words: tl.tensor,
    own: tl.tensor,
    peaks: tl.tensor,
    floor: tl.tensor,
    top_k: tl.tensor,
    room: tl.constexpr,
    lanes: tl.constexpr,
) -> tl.tensor:
    """A score that the `top_k` highest reach, and no others but their equals."""
    low = _rank_of(floor)
    high = _rank_of(tl.max(peaks))
    while low < high:
        middle = (low + high + 1) >> 1
        count = tl.sum((peaks >= _score_of(middle)).to(tl.int32))
        low, high = _narrow(low, high, middle, count, top_k)
    length = _list_words(own, peaks >= _score_of(low), room)
    high = _rank_of(tl.max(peaks))
    while low < high:
        middle = (low + high + 1) >> 1
        count = length * 0
        start = length * 0
        while start < length:
            words = _listed(own, start, length, room)
            scores = _scores(logits, width, words, _bits(mask, mask_words, words), lanes)
            count += tl.sum((scores >= _score_of(middle)).to(tl.int32))
            start += TILE
        low, high = _narrow(low, high, middle, count, top_k)
    return _score_of(low)


@triton.jit
def _weights(
    scores: tl.tensor,
    words: tl.tensor,
    peak: tl.tensor,
    scale: tl.tensor,
    floor: tl.tensor,
    tie_end: tl.tensor,
) -> tl.tensor:
    """Those of the tokens that are ahead of one with the score `floor` and the id `tie_end`."""
    is_ahead = (scores > floor) | ((scores == floor) & (_tokens(words) < tie_end))
    return tl.where(is_ahead, tl.exp((scores - peak) * scale), 0.0)


@triton.jit
def _weigh_words(
    logits: tl.tensor,
    width: tl.tensor,
    mask: tl.tensor,
    mask_words: tl.tensor,
    own: tl.tensor,
    peaks: tl.tensor,
    scale: tl.tensor,
    floor: tl.tensor,
    tie_end: tl.tensor,
    room: tl.constexpr,
    lanes: tl.constexpr,
) -> tl.tensor:
    """Each word's sum of `_weights`."""
    peak = tl.max(peaks)
    length = _list_words(own, peaks >= floor, room)
    start = length * 0
    while start < length:
        words = _listed(own, start, length, room)
        scores = _scores(logits, width, words, _bits(mask, mask_words, words), lanes)
        sums = tl.sum(_weights(scores, words, peak, scale, floor, tie_end), 1)
        tl.store(own + WEIGHTS * room + words, sums, words >= 0)
        start += TILE
    tl.debug_barrier()
    return tl.load(own + WEIGHTS * room + tl.arange(0, room), peaks >= floor, 0.0)


@triton.jit
def _pick(weights: tl.tensor, uniform: tl.tensor) -> tl.tensor:
    """The first place with any weight at which the running sum passes the uniform's share."""
    places = tl.arange(0, weights.shape[0])
    has_passed = (weights > 0) & (tl.cumsum(weights, 0) > uniform * tl.sum(weights))
    last = tl.max(tl.where(weights > 0, places, 0))  # In case rounding keeps the sum below.
    return tl.min(tl.where(has_passed, places, last))


@triton.jit
def _first_peak(scores: tl.tensor) -> tl.tensor:
    places = tl.arange(0, scores.shape[0])
    return tl.min(tl.where(scores == tl.max(scores), places, scores.shape[0] - 1))


@direct_kernel(warps=8)
def pick_tokens(
    logits: tl.tensor,
    stride: tl.int64,
    width: tl.int32,
    masks: tl.tensor,
    mask_words: tl.int32,
    numbers: tl.tensor,
    scratch: tl.tensor,
    scale: tl.float32,
    has_probabilities: tl.int32,
    top_k: tl.int32,
    top_p: tl.float32,
    reach: tl.float32,
    override_bans: tl.int32,
    seeds: tl.tensor,
    tokens: tl.tensor,
    probabilities: tl.tensor,
    room: tl.constexpr,
    lanes: tl.constexpr,
) -> None:
    """Each program picks a row's word, and then a token in it."""
    row = tl.program_id(0)
    row_logits = row_of(logits, row, stride, lanes)
    mask, own_words = _mask_of(masks, mask_words, numbers, row)
    own = scratch + row.to(tl.int64) * SCRATCH_PARTS * room
    each_word = tl.arange(0, room)
    peaks = tl.load(own + PEAKS * room + each_word, 32 * each_word < width, -float("inf"))
    peak = tl.max(peaks)
    one = tl.zeros((1,), tl.int32)  # The shape of a list of one word.
    word = _first_peak(peaks)
    scores = _scores(row_logits, width, one + word, _bits(mask, own_words, one + word), lanes)
    token = 32 * word + _first_peak(tl.reshape(scores, (32,)))
    score = peak
    if (scale > 0) & (peak >= LOWEST):
        floor = tl.minimum(peak, LOWEST)
        tie_end = row * 0 + width
        if top_k > 0:
            floor = _top_k_floor(
                row_logits, width, mask, own_words, own, peaks, floor, top_k, room, lanes
            )
            weights = _weigh_words(
                row_logits, width, mask, own_words, own, peaks, scale, floor, tie_end, room, lanes
            )
        else:
            weights = tl.load(own + WEIGHTS * room + each_word, peaks >= floor, 0.0)
            weights *= tl.exp((peaks - peak) * scale)
        nucleus = top_p * tl.sum(weights)
        if reach < HIGHEST:
            floor = tl.maximum(floor, peak - reach)
            weights = _weigh_words(
                row_logits, width, mask, own_words, own, peaks, scale, floor, tie_end, room, lanes
            )
        seed = tl.load(seeds + row)
        attempt = row * 0
        while attempt >= 0:
            word = _pick(weights, tl.rand(seed, 2 * attempt))
            words = one + word
            found = _scores(row_logits, width, words, _bits(mask, own_words, words), lanes)
            in_word = _weights(found, words, peak, scale, floor, tie_end)
            token = 32 * word + _pick(tl.reshape(in_word, (32,)), tl.rand(seed, 2 * attempt + 1))
            score = tl.max(tl.where(_tokens(words) == token, found, -float("inf")))
            ahead = nucleus * 0
            if top_p < 1:
                floor = score
                tie_end = token
                weights = _weigh_words(
                    row_logits,
                    width,
                    mask,
                    own_words,
                    own,
                    peaks,
                    scale,
                    floor,
                    tie_end,
                    room,
                    lanes,
                )
                ahead = tl.sum(weights)
            attempt = tl.where((ahead > 0) & (ahead >= nucleus), attempt + 1, -1)
    has_token = (peak > LOWEST) | ((peak == LOWEST) & (override_bans != 0))
    tl.store(tokens + row, tl.where(has_token, token, NO_TOKEN))
    if has_probabilities != 0:
        blocks = tl.arange(0, room // TILE)
        sums = own + BLOCK_SUMS * room + 2 * blocks
        is_block = 32 * TILE * blocks < width
        allowed = _log_sum(tl.load(sums, is_block, -float("inf")))
        everything = _log_sum(tl.load(sums + 1, is_block, -float("inf")))
        tl.store(probabilities + row, tl.minimum(score - allowed, 0.0))
        tl.store(probabilities + tl.num_programs(0) + row, tl.exp(allowed - everything))


@functools.cache
def _compile_all(device: torch.device, dtype: torch.dtype, room: int) -> None:
    """Compile every variant, so that no step has to, whatever its logits' alignment or options."""
    logits, masks, floats, tokens = (
        torch.empty(1, dtype=each, device=device)
        for each in (dtype, torch.int32, torch.float32, torch.int64)
    )
    shared = logits, 0, 0, masks, 0, masks, floats, 0.0, 0
    for lanes in vector_lengths(logits):
        sum_words.compile(*shared, room, lanes)
        pick_tokens.compile(*shared, 0, 0.0, 0.0, 0, masks, tokens, floats, room, lanes)


def draw(draw: Draw, masks: torch.Tensor, numbers: torch.Tensor) -> None:
    logits = draw.logits
    count, width = logits.shape
    blocks = -(-width // (32 * TILE.value))
    room = TILE.value << (blocks - 1).bit_length()
    _compile_all(logits.device, logits.dtype, room)
    scratch = logits.new_empty((count, SCRATCH_PARTS.value * room), dtype=torch.float32)
    scale, *filters = draw.filters
    has_probabilities = int(draw.probabilities is not None)
    probabilities = scratch if draw.probabilities is None else draw.probabilities
    shared = logits, logits.stride(0), width, masks, masks.shape[1], numbers, scratch
    options = scale, has_probabilities
    constants = room, vector_length(logits)
    sum_words.launch((count, blocks), *shared, *options, *constants)
    results = draw.seeds, draw.tokens, probabilities
    pick_tokens.launch(
        (count, 1), *shared, *options, *filters, int(draw.override_bans), *results, *constants
    )
