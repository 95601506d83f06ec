"""Stands in for SGLang's compiled kernels, which have no CPU build.

Those that greedy speculative decoding needs are written out here. Any other raises if it is called.
"""

import ctypes
import functools
import sys

import torch

sys.modules[f"{__name__}.speculative"] = sys.modules[__name__]


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def kernel(*arguments, **named):
        raise NotImplementedError(f"sgl_kernel.{name} has no stand-in")

    return kernel


def assign_extend_cache_locs_cpu(rows, cells, starts, ends, out, width):
    spans = zip(rows, starts, ends, strict=True)
    taken = torch.cat([cells[row, start:end] for row, start, end in spans])
    out[: len(taken)] = taken


def assign_req_to_token_pool_cpu(rows, cells, starts, ends, given, width):
    parts = given.split((ends - starts).tolist())
    for row, start, end, part in zip(rows, starts, ends, parts, strict=True):
        cells[row, start:end] = part


def fill_accept_out_cache_loc_cpu(accepted, cells, out):
    taken = cells[accepted[accepted >= 0].long()]
    out[: len(taken)] = taken


def copy_all_layer_kv_cache_cpu(addresses, sizes, targets, sources):
    for address, size in zip(addresses.tolist(), sizes.tolist(), strict=True):
        cells = [ctypes.string_at(address + size * each, size) for each in sources.tolist()]
        for target, cell in zip(targets.tolist(), cells, strict=True):
            ctypes.memmove(address + size * target, cell, size)


def reconstruct_indices_from_tree_mask(
    mask, lengths, positions, index, child, sibling, count, size
):
    _let_attention_verify_trees()
    trees = mask.view(count, size, size)
    positions.copy_((trees.sum(-1) - 1 + lengths[:, None]).flatten())
    index.copy_(torch.arange(count * size).view(count, size))
    child.fill_(-1)
    sibling.fill_(-1)
    for number, tree in enumerate(trees):
        for node in range(size - 1, 0, -1):
            parent = tree[node, :node].nonzero().max()
            sibling[number, node] = child[number, parent]
            child[number, parent] = node


def verify_tree_greedy_cpu(predicts, accept_index, accept_token_num, candidates, **named):
    child, sibling = named["retrive_next_token"], named["retrive_next_sibling"]
    for number, choices in enumerate(named["target_predict"]):
        node = depth = 0
        while node >= 0:
            accept_index[number, depth] = flat = named["retrive_index"][number, node]
            accept_token_num[number] = depth
            predicts[flat] = choice = choices[node]
            node = child[number, node]
            while node >= 0 and candidates[number, node] != choice:
                node = sibling[number, node]
            depth += 1


@functools.cache
def _let_attention_verify_trees():
    """SGLang's attention in plain torch knows no trees, and its other CPU backend is compiled."""
    from sglang.srt.layers.attention.torch_native_backend import TorchNativeAttnBackend as Backend

    forward_extend, run = Backend.forward_extend, Backend._run_sdpa_forward_extend

    def remember_batch(backend, q, k, v, layer, forward_batch, *others, **named):
        backend.batch = forward_batch
        return forward_extend(backend, q, k, v, layer, forward_batch, *others, **named)

    def attend(backend, queries, out, keys, values, cells, rows, lengths, *others, **named):
        if not backend.batch.forward_mode.is_target_verify():
            return run(backend, queries, out, keys, values, cells, rows, lengths, *others, **named)
        size = backend.batch.spec_info.draft_token_num
        trees = backend.batch.spec_info.custom_mask.view(-1, size, size)
        for number, (row, length) in enumerate(zip(rows, lengths, strict=True)):
            own, seen = slice(number * size, (number + 1) * size), cells[row, : length + size]
            out[own] = torch.nn.functional.scaled_dot_product_attention(
                *(each.transpose(0, 1) for each in (queries[own], keys[seen], values[seen])),
                torch.cat([torch.ones(size, length, dtype=torch.bool), trees[number]], 1),
                scale=named["scaling"],
                enable_gqa=named["enable_gqa"],
            ).transpose(0, 1)
        return out

    Backend.forward_extend, Backend._run_sdpa_forward_extend = remember_batch, attend
