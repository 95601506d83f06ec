"""Runs the Triton kernels' own Python on a driver that has no GPU, but compiles for a real one.

It is a program, since the other tests put Triton in its interpreter. For each call it prints the
kernels that were compiled, and those that were launched with the kinds of store in their PTX.
"""

import json
import re
import sys
import types

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import CompiledKernel

from fastguide.device.kernels import attention_triton, draw_triton, fsm_triton, mask_triton
from fastguide.device.kernels.attention_arguments import AttentionOptions, Packing
from fastguide.device.kernels.draw_arguments import Draw, Sampling
from fastguide.device.kernels.fsm_arguments import Launch, Machines

TARGETS = {
    "sm_80": GPUTarget("cuda", 80, 32),
    "sm_90": GPUTarget("cuda", 90, 32),
    "gfx942": GPUTarget("hip", "gfx942", 64),
}
SHARED_MEMORY = {"cuda": 99 << 10, "hip": 64 << 10}  # The least that a card of each kind has.
compiled, launched = [], []


def load(kernel):
    """In place of loading it onto a device. A launch must have just the signature's arguments."""
    if kernel.module is not None:
        return
    assert kernel.metadata.shared <= SHARED_MEMORY[kernel.metadata.target.backend], kernel.metadata
    compiled.append(kernel.name)
    ptx = kernel.asm.get("ptx", "")

    def launch(*given):
        arguments = given[9:]  # After the grid, the stream, the function, metadata and hooks.
        for kind, value in zip(kernel.src.signature.values(), arguments, strict=True):
            wanted = {"*": torch.Tensor, "i": int, "f": float, "c": object}[kind[0]]
            assert isinstance(value, wanted), (kernel.name, kind, value)
        kinds = {
            each: sorted(set(re.findall(rf"\b{each}\.global\S*", ptx))) for each in ("ld", "st")
        }
        launched.append({"name": kernel.name, **kinds})

    kernel.module, kernel._run = True, launch


def calls(dtype):
    words = torch.zeros((2, 4008), dtype=torch.int32)
    logits = torch.zeros((2, 128_256), dtype=dtype)
    odd, longs = logits[:, 1:], words.long()

    def draw(scores, probabilities=None, **settings):
        filters = Sampling(**settings).filters(scores.shape[1])
        draw_triton.draw(
            Draw(scores, words[0], filters, True, longs[0], probabilities), words, words[0]
        )

    def step(*given, **results):
        machines = Machines(words[0], words[0], words[0].byte(), 128_256, 32)
        fsm_triton.step(machines, Launch(2, words, *given, **results))

    def attend(tokens, cells, size=128, **options):
        keys = torch.zeros((8, cells, size), dtype=dtype)
        packing = Packing(*longs.view(-1)[: 3 * tokens].view(3, -1), [], 0)
        query = torch.zeros((tokens, 32, size), dtype=dtype)
        attention_triton.attend(query, keys, keys, packing, AttentionOptions(0.1, **options))

    return {
        "mask": lambda: mask_triton.mask(logits, logits, words, words[0], False),
        "mask a copy": lambda: mask_triton.mask(logits, logits.clone(), words, words[0], True),
        "mask odd rows": lambda: mask_triton.mask(
            odd[:1], odd[:1], words[:, :1], words[0, 1:], True
        ),
        "draw": lambda: draw(logits, temperature=0),
        "draw odd rows": lambda: draw(odd, torch.zeros(2, 2), top_k=1, top_p=0.5, min_p=0.1),
        "step": lambda: step(longs[:, 0]),
        "step with drafts": lambda: step(
            words[:, :2], longs[:, :1], words, masks=words, numbers=words
        ),
        "attend": lambda: attend(16, 1025),
        "attend again": lambda: attend(33, 64, window=1),
        "attend widely": lambda: attend(16, 65, 256, softcap=50.0, sinks=logits[0]),
    }


if __name__ == "__main__":
    target, dtype = TARGETS[sys.argv[1]], getattr(torch, sys.argv[2])
    driver = types.SimpleNamespace(
        get_current_target=lambda: target,
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
    )
    triton.runtime.driver.set_active(driver)
    CompiledKernel._init_handles = load
    report = {}
    for name, call in calls(dtype).items():
        if name.split()[0] in sys.argv[3:]:
            call()
            report[name] = {"compiled": compiled[:], "launched": launched[:]}
            compiled.clear()
            launched.clear()
    print(json.dumps(report))
