"""Scoring many replies in few passes, where each start that they share is read once.

The texts form a tree with a node for each token. A pass reads the next nodes in depth-first order,
and each attends to its ancestors. So only the keys and values of one path outlast a pass.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fastguide.device.kernels.attention_arguments import AttentionOptions
from fastguide.device.kernels.attention_torch import attend_with_bias
from fastguide.generation.cpu_products import Products
from fastguide.generation.kv_cache import shared_length
from fastguide.generation.packed_model import PackedModel, PackedPass, UnservedError

# In a pass. Its nodes are all compared with each other, which costs a CPU more than another pass.
_NODES_ON_CPU = 256
_NODES = 1024
_MOST_WANTED = 256  # Nodes with logits, in a pass.


class Reply(NamedTuple):
    context: list[int]
    tokens: list[int]


class _Tree(NamedTuple):
    """By node. The descendants of node `i` are those after it and before `ends[i]`."""

    tokens: NDArray[np.int64]
    depths: NDArray[np.int64]
    ends: NDArray[np.int64]
    paths: list[NDArray[np.int64]]  # By reply: the nodes before each of its tokens and its stop.


@torch.no_grad()
def log_likelihoods(
    model: Any, products: Products | None, replies: Sequence[Reply], stop_ids: list[int]
) -> torch.Tensor:
    """Each counts the stop token after it. Raises `UnservedError` if a hook changes values."""
    tree = _tree_of(replies)
    nodes = np.concatenate(tree.paths)
    targets = np.concatenate([[*reply.tokens, -1] for reply in replies])
    owners = np.repeat(np.arange(len(replies)), list(map(len, tree.paths)))
    totals = torch.zeros(len(replies), dtype=torch.float64)
    for wanted, logits in _passes(model, products, tree, np.unique(nodes)):
        logs = logits.to(torch.promote_types(logits.dtype, torch.float32)).log_softmax(-1)
        own = np.flatnonzero(np.isin(nodes, wanted))
        lines = np.searchsorted(wanted, nodes[own])
        of_stops = logs[:, stop_ids].logsumexp(-1)[lines].cpu()
        found = logs[lines, targets[own]].cpu().where(torch.tensor(targets[own] >= 0), of_stops)
        totals.index_add_(0, torch.tensor(owners[own]), found.double())
    return totals


def _tree_of(replies: Sequence[Reply]) -> _Tree:
    """In sorted order, a text shares the most with the one before it."""
    texts = [reply.context + reply.tokens for reply in replies]
    tokens, depths, ends = np.zeros((3, sum(map(len, texts))), np.int64)
    paths = {}
    path = previous = np.zeros(0, np.int64)
    count = 0
    for number in sorted(range(len(texts)), key=texts.__getitem__):
        text = np.array(texts[number])
        shared = shared_length(text, previous)
        new = np.arange(count, count + len(text) - shared)
        tokens[new] = text[shared:]
        depths[new] = range(shared, len(text))
        count += len(new)
        path = np.concatenate([path[:shared], new])
        ends[path] = count
        paths[number] = path[len(replies[number].context) - 1 :].copy()
        previous = text
    return _Tree(tokens[:count], depths[:count], ends[:count], [*map(paths.pop, range(len(texts)))])


def _passes(
    model: Any, products: Products | None, tree: _Tree, wanted: NDArray[np.int64]
) -> Iterator[tuple[NDArray[np.int64], torch.Tensor]]:
    """Read the tree. After each pass, yield its wanted nodes and their logits."""
    packed = PackedModel(model, products)
    most = _NODES_ON_CPU if model.device.type == "cpu" else _NODES
    last = None
    start = 0
    while start < len(tree.tokens):
        end = min(start + most, len(tree.tokens), *wanted[_MOST_WANTED:][:1])
        own, wanted = wanted[wanted < end], wanted[wanted >= end]
        last = _Pass(tree, start, end, own, last, model.device)
        ids, positions = (last.on_device(each[start:end]) for each in (tree.tokens, tree.depths))
        logits = packed(ids, positions, last)
        if packed.altering_hooks:
            raise UnservedError("a hook changes values, and may count on a row's own shape")
        if len(own):
            yield own, logits
        start = end


class _Pass(PackedPass):
    """`nodes` are the new nodes' ancestors and then themselves. `layers` has their states."""

    def __init__(
        self,
        tree: _Tree,
        start: int,
        end: int,
        wanted: NDArray[np.int64],
        last: "_Pass | None",
        device: torch.device,
    ) -> None:
        self._device = device
        self.wanted = self.on_device(wanted - start if len(wanted) else np.zeros(1, np.int64))
        earlier = last.nodes if last else np.zeros(0, np.int64)
        kept = np.flatnonzero(tree.ends[earlier] > start)
        new = np.arange(start, end)
        self.nodes: NDArray[np.int64] = np.concatenate([earlier[kept], new])
        self.layers: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._earlier_layers: list[tuple[torch.Tensor, torch.Tensor]] = last.layers if last else []
        self._kept = self.on_device(kept)
        self._is_ancestor = (self.nodes <= new[:, None]) & (new[:, None] < tree.ends[self.nodes])
        self._distances = tree.depths[new, None] - tree.depths[self.nodes]
        self._biases: dict[object, torch.Tensor] = {}

    def on_device(self, array: NDArray[Any]) -> torch.Tensor:
        return torch.from_numpy(array).to(self._device)

    def attend(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, options: AttentionOptions
    ) -> torch.Tensor:
        keys, values = key.to(value.dtype), value
        if self._earlier_layers:
            old_keys, old_values = self._earlier_layers.pop(0)
            keys = torch.cat([old_keys[:, self._kept], keys], 1)
            values = torch.cat([old_values[:, self._kept], values], 1)
        self.layers.append((keys, values))
        sharing = len(query) // len(keys)
        bias = self._bias(options.window, sharing, values.dtype)
        # The heads that share keys stand as more tokens, so that the keys are read only once.
        grouped = torch.unflatten(query.to(values.dtype), 0, (-1, sharing)).transpose(1, 2)
        found = attend_with_bias(
            grouped.flatten(1, 2)[None], keys[None], values[None], bias, options
        )
        return torch.unflatten(found[0], 1, (-1, sharing)).transpose(0, 1).flatten(1, 2)

    def _bias(self, window: int | None, sharing: int, dtype: torch.dtype) -> torch.Tensor:
        if (key := (window, sharing, dtype)) not in self._biases:
            is_seen = self._is_ancestor & (self._distances < (window or np.inf))
            bias = self.on_device(np.where(is_seen, np.float32(0), np.float32(-np.inf)))
            self._biases[key] = bias.to(dtype).repeat_interleave(sharing, 0)
        return self._biases[key]
