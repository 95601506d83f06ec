"""One decoding step of a batch, by each contender. It needs no network and no data.

A step takes the sampled tokens, which are on the device, and masks the logits. Each row follows one
of 32 schemas. This command times the CPU, and `benchmarks.gpu` a GPU. A rival that does not import
is left out.
"""

import argparse
import statistics
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from time import perf_counter

import torch

from benchmarks import contenders, report
from benchmarks.contenders import Contender, Scene
from benchmarks.rounds import interleaved
from benchmarks.workload import STEPS, VOCAB_SIZE, Workload

DTYPES = {"bfloat16": torch.bfloat16, "float32": torch.float32}
FLOOR = "one write pass"
ROUND_SECONDS = 0.5  # A slow contender takes as many steps as fit.

Clock = Callable[[Contender], float]  # Takes one step, and returns its seconds.


def alone(contender: Contender) -> float:
    """From an idle device until the logits are masked, by the host's clock."""
    wait = torch.cuda.synchronize if contender.scene.is_on_gpu else lambda: None
    wait()
    began = perf_counter()
    contender.prefetch()
    contender.step()
    wait()
    return perf_counter() - began


class Overlapped:
    """From the end of a stand-in forward pass until the logits are masked, by the GPU's clock.

    The pass is queued first, so what the host does while it runs is free.
    """

    def __init__(self) -> None:
        self.weights = torch.randn(8192, 8192, dtype=torch.bfloat16, device="cuda")
        self.product = torch.empty_like(self.weights)
        self.passed = torch.cuda.Event(enable_timing=True)
        self.masked = torch.cuda.Event(enable_timing=True)

    def __call__(self, contender: Contender) -> float:
        torch.cuda.synchronize()
        contender.prefetch()
        for _ in range(3):
            torch.mm(self.weights, self.weights, out=self.product)
        self.passed.record()
        contender.step()
        self.masked.record()
        self.masked.synchronize()
        return self.passed.elapsed_time(self.masked) / 1000


def one_round(contender: Contender, clock: Clock, steps: int) -> float:
    """The median seconds of a step. Every mask is checked."""
    scene, times = contender.scene, []
    contender.restart()
    for number in range(steps):
        scene.set_step(number)
        contender.prepare()
        times.append(clock(contender))
        if contender.masks and not scene.is_masked_after(number):
            raise RuntimeError(f"{type(contender).__name__} gave a wrong mask at step {number}")
    return statistics.median(times)


def steps_that_fit(contender: Contender) -> int:
    one_round(contender, alone, 1)  # The first step may compile a kernel.
    return max(1, min(STEPS, int(ROUND_SECONDS / one_round(contender, alone, 1))))


def microseconds(
    scene: Scene, names: Sequence[str], clocks: Mapping[str, Clock], rounds: int
) -> dict[str, dict[str, float]]:
    """By clock and by contender, the median step at the contender's best setting."""
    settings = {name: contenders.settings_of(name, scene) for name in names}
    steps = {each: steps_that_fit(each) for name in names for each in settings[name]}
    results = {}
    for label, clock in clocks.items():
        runs = {each: partial(one_round, each, clock, count) for each, count in steps.items()}
        times = interleaved(runs, rounds)
        results[label] = {
            name: 1e6 * min(statistics.median(times[each]) for each in settings[name])
            for name in names
        }
    return results


def cells(times: Mapping[str, float]) -> list[str]:
    return [f"{report.figure(t)} ({report.figure(t / times[FLOOR])}x)" for t in times.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 16, 256])
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=list(DTYPES))
    parser.add_argument("--vocab-size", type=int, default=VOCAB_SIZE)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, help="by default torch's")
    parser.add_argument("--rivals", nargs="*", choices=contenders.RIVALS)
    parser.set_defaults(rivals=contenders.RIVALS)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads or torch.get_num_threads())
    rivals = list(filter(contenders.imports, arguments.rivals))
    names = [FLOOR, "fastguide, matchers", "fastguide, host", "fastguide, FSM", *rivals]
    work, rows = Workload(arguments.vocab_size), []
    report.print_setting("torch", *rivals)
    print(f"Threads: {torch.get_num_threads()}. {work.describe()}\n")
    for dtype in arguments.dtypes:
        for size in arguments.batches:
            scene = Scene(work, size, DTYPES[dtype], "cpu")
            times = microseconds(scene, names, {"alone": alone}, arguments.rounds)["alone"]
            rows.append([f"{dtype}, batch {size}", *cells(times)])
    report.print_table(["Microseconds a step", *names], rows)


if __name__ == "__main__":
    main()
