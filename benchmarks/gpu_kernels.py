"""The masking and drawing kernels alone, against XGrammar's kernel and an unguided draw."""

import statistics
from collections.abc import Callable, Sequence
from time import perf_counter

import torch

from benchmarks import contenders, report
from benchmarks.rounds import interleaved
from benchmarks.workload import Workload
from fastguide import allocate_bitmask
from fastguide.device import kernels
from fastguide.device.kernels.draw_arguments import Sampling
from fastguide.device.sampling import Sampler

CALLS = 20
MASK, UNGUIDED = "masking", "unguided softmax and draw"
SAMPLINGS = {
    "greedy": Sampling(temperature=0),
    "no filter": Sampling(),
    "`top_k=50`": Sampling(top_k=50),
    "`top_p=0.9`": Sampling(top_p=0.9),
}


def timer(work: Callable[[], object], is_on_gpu: bool) -> Callable[[], float]:
    """Microseconds a call. On a GPU they are replayed from a graph, so the host has no part."""

    def calls() -> None:
        for _ in range(CALLS):
            work()

    def timed() -> float:
        wait()
        began = perf_counter()
        run()
        wait()
        return 1e6 * (perf_counter() - began) / CALLS

    work()
    wait, run = lambda: None, calls
    if is_on_gpu:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            calls()
        wait, run = torch.cuda.synchronize, graph.replay
    return timed


def microseconds(scene: contenders.Scene, rivals: Sequence[str], rounds: int) -> dict[str, float]:
    """Every contender has the same masks, on the device already."""
    logits, scores = scene.logits, 3 * scene.scores
    bitmask = allocate_bitmask(*logits.shape)
    for row, matcher in enumerate(scene.matchers()):
        matcher.fill_bitmask(bitmask, row)
    masks = torch.from_numpy(bitmask).to(logits.device)
    numbers = torch.arange(len(masks), dtype=torch.int32, device=logits.device)
    kernel = kernels.kernel_for(logits)
    works = {MASK: lambda: kernel.mask(logits, logits, masks, numbers, False)}
    if "xgrammar" in rivals:
        import xgrammar

        works["masking, XGrammar"] = lambda: xgrammar.apply_token_bitmask_inplace(logits, masks)
    for name, sampling in SAMPLINGS.items():
        works[f"masking and drawing, {name}"] = lambda each=sampling: Sampler(scores, each).mask(
            masks, numbers
        )
    works[UNGUIDED] = lambda: torch.multinomial(scores.softmax(-1, torch.float32), 1)
    times = interleaved(
        {name: timer(each, scene.is_on_gpu) for name, each in works.items()}, rounds
    )
    return {name: statistics.median(each) for name, each in times.items()}


def table(
    work: Workload, place: str, sizes: Sequence[int], rivals: Sequence[str], rounds: int
) -> str:
    columns = [
        microseconds(contenders.Scene(work, size, torch.bfloat16, place), rivals, rounds)
        for size in sizes
    ]
    rows = ([name, *(report.figure(each[name]) for each in columns)] for name in columns[0])
    return report.table(["Microseconds of kernels", *(f"batch {size:,}" for size in sizes)], rows)
