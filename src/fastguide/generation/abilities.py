"""Finding out, once for each model, which short cuts give the logits that it would give without.

Architectures differ in ways that no attribute tells. Mamba, for one, runs several tokens onto a
warm cache without complaint, and gets them wrong. So each short cut is tried on a few tokens.
"""

import logging
import math
import weakref
from typing import Any, NamedTuple

import numpy as np
import torch

from fastguide.decoding.bitmask import allocate_bitmask
from fastguide.generation.calls import Call, has_usual_generate, logits_width, prepare
from fastguide.generation.output_layer import Wanted, plain_output_layer
from fastguide.generation.passes import Passes, Stride, stride_of_cache

logger = logging.getLogger("fastguide")

_PROMPT_LENGTH, _MORE = 4, 7
# For each pass, the true tokens that each row is fed, and the wrong ones that follow them.
_TRIALS: dict[Stride, list[tuple[dict[int, int], int]]] = {
    Stride.ONE: [({0: 1, 1: 1}, 0), ({1: 1}, 0)],
    Stride.EVEN: [({0: 1, 1: 1}, 0), ({1: 2}, 2), ({1: 1}, 0)],
    Stride.UNEVEN: [({0: 4, 1: 1}, 1), ({0: 1, 1: 2}, 1), ({1: 1}, 0)],
}
# Rounding alone moves the logits by less than this share of their spread. float32 allows for TF32.
_TOLERANCES = {torch.bfloat16: 0.1, torch.float16: 0.02, torch.float32: 0.01, torch.float64: 1e-4}


class _Abilities(NamedTuple):
    stride: Stride
    skips_logits: bool


_known: "weakref.WeakKeyDictionary[Any, _Abilities | None]" = weakref.WeakKeyDictionary()


def can_run(model: Any) -> bool:
    """Whether `Passes` can run this model at all."""
    if model.training or not has_usual_generate(model):
        return False
    if model not in _known:
        _known[model] = _find_abilities(model)
        logger.debug("%s has %s", type(model).__name__, _known[model])
    return _known[model] is not None


def passes_for(call: Call) -> tuple[Passes, Stride]:
    """For a plain call of a model that `can_run`."""
    abilities = _known[call.model]
    assert abilities
    layer = plain_output_layer(call.model) if abilities.skips_logits else None
    stride = min(abilities.stride, stride_of_cache(call))
    return Passes(call, stride, layer), stride


@torch.no_grad()
def _find_abilities(model: Any) -> _Abilities | None:
    tolerance = _TOLERANCES.get(model.dtype, max(_TOLERANCES.values()))
    for stride in sorted(Stride, reverse=True):
        for skips_logits in (False,) if plain_output_layer(model) is None else (True, False):
            try:
                if _error(model, stride, skips_logits) <= tolerance:
                    return _Abilities(stride, skips_logits)
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # A model that cannot take a short cut may fail in any way.
                logger.debug("%s fails at %r: %r", type(model).__name__, stride, error)
    return None


def _error(model: Any, stride: Stride, skips_logits: bool) -> float:
    """How far the logits of a trial are from those of one pass without a cache."""
    width = logits_width(model)
    ordinary = np.random.default_rng(0).integers(
        width // 8, width // 4, (2, _PROMPT_LENGTH + _MORE)
    )
    prompts, more = torch.split(torch.tensor(ordinary).to(model.device), [_PROMPT_LENGTH, _MORE], 1)
    options = {
        "max_new_tokens": _MORE,
        "num_beams": 1,
        "num_return_sequences": 1,
        "pad_token_id": 0,
        "use_cache": True,
    }
    call = prepare(model, prompts, attention_mask=torch.ones_like(prompts), **options)
    if not call.is_plain or stride > stride_of_cache(call):
        return math.inf
    inputs = {"input_ids": torch.cat([call.input_ids, more], 1)}
    if model.config.is_encoder_decoder:
        inputs = {"input_ids": prompts, "decoder_input_ids": inputs["input_ids"]}
    truth = model(**inputs, use_cache=False).logits[:, -_MORE - 1 :]
    passes = Passes(call, stride, plain_output_layer(model) if skips_logits else None)
    found, expected = [passes.read_prompts(_wanted([0, 1], [-1, -1], width))], [truth[:, 0]]
    taken, counts = {0: 0, 1: 0}, {0: 0, 1: 0}
    for next_counts, wrong in _TRIALS[stride]:
        passes.keep(
            [list(counts).index(row) for row in next_counts], [counts[row] for row in next_counts]
        )
        counts = next_counts
        blocks = [
            more[row, taken[row] :][:count].tolist() + [1] * wrong for row, count in counts.items()
        ]
        columns = [count - 1 - max(map(len, blocks)) for count in counts.values()]
        found.append(passes.feed(blocks, _wanted(list(range(len(blocks))), columns, width)))
        taken |= {row: taken[row] + count for row, count in counts.items()}
        expected.append(truth[list(counts), [taken[row] for row in counts]])
    ours, theirs = (
        torch.cat(each)[:, _checked_tokens(width)].float() for each in (found, expected)
    )
    is_scored = theirs.isfinite()  # Some models give -inf to tokens that they never write.
    errors = (ours - theirs).where(is_scored, 0).std(-1)  # A shift of a whole row changes nothing.
    return float(errors.max() / truth[truth.isfinite()].float().std())


def _checked_tokens(width: int) -> slice:
    start = 32 * (width // 256)
    return slice(start, start + 32)


def _wanted(rows: list[int], columns: list[int], width: int) -> Wanted:
    """The last position wants few tokens, and any other wants all."""
    bitmask = allocate_bitmask(len(rows), width)
    bitmask[-1] = 0
    bitmask[-1, _checked_tokens(width).start // 32] = -1
    return Wanted(rows, columns, bitmask)
