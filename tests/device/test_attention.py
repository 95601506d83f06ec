"""Attention over packed rows, against the definition for one token at a time."""

import pytest
import torch

from fastguide.device.kernels.attention_arguments import TILE, AttentionOptions, Block, Packing
from tests import support

LENGTH = 100
BLOCKS = [Block(0, 70, 1), Block(1, 3, 4), Block(3, 0, 2), Block(4, 50, 37)]


def packing_of(blocks, device):
    tokens = [
        (
            each.slot * LENGTH + each.start + n,
            each.start + n,
            min(each.length - n, TILE) * (n % TILE == 0),
        )
        for each in blocks
        for n in range(each.length)
    ]
    return Packing(*torch.tensor(tokens, device=device).T.contiguous(), blocks, LENGTH)


def one_token(query, keys, values, cell, index, options):
    seen = slice(cell + 1 - min(index + 1, options.window or LENGTH), cell + 1)
    results = []
    for head, own in enumerate(query):
        shared = head * len(keys) // len(query)
        scores = keys[shared, seen] @ own * options.scale
        if options.softcap:
            scores = options.softcap * (scores / options.softcap).tanh()
        sink = 0 if options.sinks is None else options.sinks[head].exp()
        results.append(scores.exp() @ values[shared, seen] / (scores.exp().sum() + sink))
    return torch.stack(results)


@pytest.mark.parametrize(
    ("heads", "key_heads", "key_size", "value_size", "options"),
    [
        (2, 2, 16, 16, {}),
        (6, 2, 24, 8, {"window": 9}),
        (5, 1, 16, 16, {"softcap": 1.5}),
        (4, 2, 16, 16, {"window": 70, "sinks": torch.tensor([-1.0, 0, 2, 4])}),
    ],
)
@pytest.mark.parametrize("blocks", [BLOCKS, BLOCKS[:1]], ids=["uneven", "one token"])
@pytest.mark.parametrize("kernel", ["torch", "triton"])
def test_each_token_sees_its_own_past(
    kernel, blocks, heads, key_heads, key_size, value_size, options
):
    module, device = support.load_version("attention", kernel)
    torch.manual_seed(0)
    query = torch.randn(heads, sum(each.length for each in blocks), key_size).transpose(0, 1)
    keys, values = (torch.randn(key_heads, 5 * LENGTH + 1, each) for each in (key_size, value_size))
    options = AttentionOptions(0.3, **options)
    packing = packing_of(blocks, "cpu")
    places = zip(query, packing.cells.tolist(), packing.indices.tolist(), strict=True)
    expected = [one_token(own, keys, values, *place, options) for own, *place in places]
    if options.sinks is not None:
        options = options._replace(sinks=options.sinks.to(device))
    given = (each.to(device) for each in (query, keys, values))
    found = module.attend(*given, packing_of(blocks, device), options)
    torch.testing.assert_close(found.cpu(), torch.stack(expected), rtol=1e-4, atol=1e-4)
