"""Masking and drawing in numba. `draw_arguments.py` has the method."""

import math

import numpy as np
import torch

from fastguide.device.kernels.draw_arguments import HIGHEST, LOWEST, NO_TOKEN, Draw
from fastguide.device.kernels.mask_numba import in_parallel
from fastguide.native import (
    F32,
    F64,
    I32,
    I64,
    U8,
    Record,
    Table,
    address_of,
    append,
    count_bits,
    floats_at,
    halfwords_at,
    kernel,
    linked,
    long_entry,
    longs_at,
    lowest_bit,
    place,
    record,
    score_vectors,
    words_at,
    wrapping_product,
)
from fastguide.native.addresses import record_at
from fastguide.native.score_vectors import peak_of, rank_of, reaching, score_of, weight_of

FORMATS = {
    torch.float32: score_vectors.FLOAT32,
    torch.bfloat16: score_vectors.BFLOAT16,
    torch.float16: score_vectors.FLOAT16,
    torch.float64: score_vectors.FLOAT64,
}

_ALL = 0xFFFFFFFF
_SCRATCH_HEADER = 1024  # Bytes for a `_Row` and its tail.


@record
class _Word(Record):
    """32 tokens of which some are allowed."""

    index: I32
    bits: I32
    peak: F32
    weight: F32


_WORD_BYTES = 16


@record
class _Row(Record):
    """The row that a thread is drawing from. Each filter drops words from `words`."""

    logits: I64
    width: I64
    form: I64
    item_bytes: I64
    peak: F64
    scale: F64
    floor: F64  # The tokens that are left are ahead of one with this score...
    tie_end: I64  # ...and this id.
    random: I64
    words: Table[_Word]
    tail: Table[
        U8
    ]  # A copy of a last word that is not whole, so that no read passes the row's end.


_row_at = record_at(_Row)


@kernel
def _address(row: _Row, index: int) -> int:
    is_whole = 32 * index + 32 <= row.width
    return row.logits + 32 * index * row.item_bytes if is_whole else row.tail.data


@kernel
def _inside(row: _Row, index: int) -> int:
    """The bits of a word's tokens that the logits have."""
    return _ALL >> max(32 * index + 32 - row.width, 0)


@linked
def _list_words(row: _Row, mask: int, mask_words: int) -> None:
    """Find each allowed word's peak, and the row's. `mask` is an address, or 0 to allow all."""
    tail = halfwords_at(row.logits + (row.width & ~31) * row.item_bytes)
    for position in range((row.width & 31) * row.item_bytes >> 1):
        halfwords_at(row.tail.data)[position] = tail[position]
    count = (row.width + 31) >> 5
    peak = -math.inf
    row.words.size = 0
    for index in range(min(count, mask_words) if mask else count):
        bits = words_at(mask)[index] if mask else -1
        if bits and bits & _inside(row, index):
            word = row.words[append(row.words)]
            word.index = index
            word.bits = bits & _inside(row, index)
            word.peak = peak_of(_address(row, index), row.form, word.bits)
            peak = max(peak, word.peak)
    row.peak = peak
    row.floor = LOWEST
    row.tie_end = row.width


@linked
def _reaching(row: _Row, word: _Word, floor: float) -> int:
    return reaching(_address(row, word.index), row.form, word.bits, floor)


@linked
def _drop_words_below(row: _Row, floor: float) -> None:
    kept = 0
    for position in range(row.words.size):
        word = row.words[position]
        if word.peak >= floor:
            row.words[kept].index = word.index
            row.words[kept].bits = word.bits
            row.words[kept].peak = word.peak
            kept += 1
    row.words.size = kept


@linked
def _raise_floor(row: _Row, top_k: int, counts_tokens: bool) -> None:
    """Raise it to a score that just `top_k` tokens reach, or so many peaks, and their equals."""
    low = rank_of(row.floor)
    high = rank_of(row.peak)
    while low < high:
        middle = (low + high + 1) >> 1
        floor = score_of(middle)
        count = 0
        for position in range(row.words.size):
            count += row.words[position].peak >= floor
        if counts_tokens:
            count = 0
            for position in range(row.words.size):
                count += count_bits(_reaching(row, row.words[position], floor))
        if count < top_k:
            high = middle - 1
            continue
        low = middle
        _drop_words_below(row, floor)
        if count == top_k:
            break
    row.floor = score_of(low)


@linked
def _weigh(row: _Row) -> float:
    """Drop the tokens that the floor cuts off, and weigh each word. Return the total."""
    is_filtered = row.floor > LOWEST or row.tie_end < row.width
    if is_filtered:
        _drop_words_below(row, row.floor)
    above = score_of(rank_of(row.floor) + 1)
    total = 0.0
    for position in range(row.words.size):
        word = row.words[position]
        if is_filtered:
            ties = (1 << min(max(row.tie_end - 32 * word.index, 0), 32)) - 1
            bits = _reaching(row, word, row.floor) & ties if ties else 0
            word.bits = bits if ties == _ALL else bits | _reaching(row, word, above)
        address = _address(row, word.index)
        word.weight = weight_of(address, row.form, word.bits, row.peak, row.scale)
        total += word.weight
    return total


@kernel
def _uniform(row: _Row) -> float:
    """The next number from [0, 1), by SplitMix64."""
    row.random += 1
    bits = wrapping_product(row.random, -0x61C8864680B583EB)
    bits = wrapping_product(bits ^ (bits >> 30 & (1 << 34) - 1), -0x40A7B892E31B1A47)
    bits = wrapping_product(bits ^ (bits >> 27 & (1 << 37) - 1), -0x6B2FB644ECCEEE15)
    bits ^= bits >> 31 & (1 << 33) - 1
    return (bits >> 11 & (1 << 53) - 1) / (1 << 53)


@linked
def _score(row: _Row, token: int) -> float:
    return peak_of(_address(row, token >> 5), row.form, 1 << (token & 31))


@kernel
def _pick(row: _Row, total: float) -> int:
    """A token of the words that have been weighed. Rounding never picks one without weight."""
    rest = _uniform(row) * total
    word = row.words[0]
    for position in range(row.words.size):
        if row.words[position].weight > 0:
            word = row.words[position]
            rest -= word.weight
            if rest < 0:
                break
    rest += word.weight
    bits = word.bits & _ALL
    chosen = NO_TOKEN
    while bits and (rest >= 0 or chosen == NO_TOKEN):
        token = 32 * word.index + lowest_bit(bits)
        weight = math.exp((_score(row, token) - row.peak) * row.scale)
        if weight > 0:
            chosen = token
        rest -= weight
        bits &= bits - 1
    return chosen


@kernel
def _first_peak(row: _Row) -> int:
    position = 0
    while row.words[position].peak < row.peak:
        position += 1
    word = row.words[position]
    return 32 * word.index + lowest_bit(_reaching(row, word, row.peak))


@kernel
def _sample(row: _Row, top_k: int, top_p: float, reach: float) -> int:
    if top_k:
        _raise_floor(row, top_k, False)
        _raise_floor(row, top_k, True)
    nucleus = total = _weigh(row) if top_p < 1 or reach >= HIGHEST else 0.0
    nucleus *= top_p
    if reach < HIGHEST:
        row.floor = max(row.floor, score_of(rank_of(row.peak - reach)))
        total = _weigh(row)
    while True:
        token = _pick(row, total)
        if top_p >= 1:
            return token
        row.floor = _score(row, token)
        row.tie_end = token
        total = _weigh(row)
        if total < nucleus or total == 0:
            return token


@linked
def _log_sum(row: _Row, mask: int, mask_words: int) -> float:
    """The logarithm of the allowed tokens' weight, relative to their peak."""
    _list_words(row, mask, mask_words)
    row.scale = 1.0
    return math.log(_weigh(row))


@long_entry
def _draw_rows(
    first: int,
    end: int,
    scratch: int,
    logits: int,
    row_bytes: int,
    width: int,
    form: int,
    item_bytes: int,
    masks: int,
    mask_words: int,
    numbers: int,
    seeds: int,
    scale: float,
    top_k: int,
    top_p: float,
    reach: float,
    override_bans: bool,
    tokens: int,
    logprobs: int,
    masses: int,
) -> None:
    """All that is not a size or an option is an address. The last two may be 0."""
    row = _row_at(scratch)
    row.width = width
    row.form = form
    row.item_bytes = item_bytes
    place(row.tail, scratch + _SCRATCH_HEADER // 2, 32 * item_bytes)
    place(row.words, scratch + _SCRATCH_HEADER, (width + 31) >> 5)
    for index in range(first, end):
        number = words_at(numbers)[index]
        mask = masks + 4 * number * mask_words if number >= 0 else 0
        row.logits = logits + index * row_bytes
        row.random = words_at(seeds)[index] << 31
        row.scale = scale
        _list_words(row, mask, mask_words)
        token = NO_TOKEN
        if row.peak > LOWEST or (row.peak == LOWEST and override_bans):
            token = _sample(row, top_k, top_p, reach) if scale else _first_peak(row)
        longs_at(tokens)[index] = token
        if logprobs:
            allowed = _log_sum(row, mask, mask_words)
            peak = row.peak
            floats_at(logprobs)[index] = _score(row, max(token, 0)) - peak - allowed
            everything = _log_sum(row, 0, 0)
            floats_at(masses)[index] = math.exp(peak - row.peak + allowed - everything)


def draw(draw: Draw, masks: torch.Tensor, numbers: torch.Tensor) -> None:
    logits = draw.logits
    count, width = logits.shape
    item_bytes = logits.element_size()
    logprobs = 0 if draw.probabilities is None else draw.probabilities.data_ptr()
    arguments = (
        *(logits.data_ptr(), logits.stride(0) * item_bytes, width),
        *(FORMATS[logits.dtype], item_bytes),
        *(masks.data_ptr(), masks.shape[1], numbers.data_ptr(), draw.seeds.data_ptr()),
        *(*draw.filters, draw.override_bans),
        *(draw.tokens.data_ptr(), logprobs, logprobs and logprobs + 4 * count),
    )

    def work(first: int, end: int) -> None:
        scratch = np.empty(_SCRATCH_HEADER + _WORD_BYTES * (width // 32 + 1), np.uint8)
        _draw_rows.run(first, end, address_of(scratch), *arguments)

    in_parallel(work, count, width * item_bytes)
