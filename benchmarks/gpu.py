"""Run the GPU tests, time a step and `generate` on the GPU, and put the tables in the docs.

It needs no network and no data. A rival that does not import is left out, and so is `Generator` if
its model is not on the machine.
"""

import argparse
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks import contenders, device, generator, random_model, refresh, report
from benchmarks.workload import VOCAB_SIZE, Workload
from harness import inputs

SECTION = "On a GPU"
RESULTS = "### Results\n"  # What follows it in the section is rewritten.


class Sizes(NamedTuple):
    vocabulary: int
    step_batches: Sequence[int]
    step_rounds: int
    model: Mapping[str, int]
    generate_batches: Sequence[int]
    generate_tokens: int
    generate_rounds: int


FULL = Sizes(VOCAB_SIZE, (1, 32, 256, 1024), 3, random_model.ONE_BILLION, (1, 32, 256), 64, 7)
SMALL = Sizes(4096, (1, 4), 1, random_model.TINY, (2,), 8, 1)


def setting(place: str, rivals: Sequence[str], work: Workload) -> str:
    packages = ["numba", "torch", "transformers", *rivals]
    card = "No GPU"
    if place == "cuda":
        runtime = f"ROCm {torch.version.hip}" if torch.version.hip else f"CUDA {torch.version.cuda}"
        card = f"{torch.cuda.get_device_name()}, {runtime}"
        packages += filter(contenders.imports, ["triton"])
    return report.paragraph(f"{card}; {report.setting(*packages)}. {work.describe()}")


def step_tables(place: str, rivals: Sequence[str], work: Workload, sizes: Sizes) -> Iterator[str]:
    names = [device.FLOOR, "fastguide, host", "fastguide, FSM"]
    clocks: dict[str, device.Clock] = {"alone": device.alone}
    if place == "cuda":
        names.append("fastguide, FSM graph")
        clocks["overlapped"] = device.Overlapped()
    names += ["dense add", "list to numpy", *rivals]
    columns: dict[str, list[list[str]]] = {label: [] for label in clocks}
    for size in sizes.step_batches:
        scene = contenders.Scene(work, size, torch.bfloat16, place)
        for label, times in device.microseconds(scene, names, clocks, sizes.step_rounds).items():
            columns[label].append(device.cells(times))
    batches = [f"batch {size:,}" for size in sizes.step_batches]
    for label, cells in columns.items():
        rows = zip(names, *cells, strict=True)
        yield report.table([f"Microseconds a step, {label}", *batches], rows)


def generate_table(place: str, work: Workload, sizes: Sizes) -> str:
    model = random_model.RandomModel(sizes.model, work.vocabulary, place)
    title = f"`generate`, {report.figure(model.model.num_parameters() / 1e6)}M parameters"
    rows = (
        [f"batch {size}", *model.compare(size, sizes.generate_tokens, sizes.generate_rounds)]
        for size in sizes.generate_batches
    )
    return report.table([title, "unguided tokens/s", *random_model.GUIDED], rows)


def generator_tables(place: str, name: str) -> Iterator[str]:
    """Drafts are right only as often as a model is predictable, so random weights will not do."""
    try:
        bench = generator.Bench(name, place)
    except OSError:
        yield report.paragraph(f"`Generator` is unmeasured, since {name} was not on that machine.")
        return
    yield report.paragraph(f"`Generator` with {name} in bfloat16, as [on the CPU](#generator):")
    yield from generator.tables(bench, list(generator.KINDS.values()))


def measure(place: str, rivals: Sequence[str], sizes: Sizes) -> Iterator[str]:
    """The paragraphs and tables of the results."""
    work = Workload(sizes.vocabulary)
    yield setting(place, rivals, work)
    yield from step_tables(place, rivals, work, sizes)
    yield generate_table(place, work, sizes)


def with_results(page: str, blocks: Sequence[str]) -> str:
    return refresh.with_ending(page, SECTION, RESULTS, "\n".join(blocks))


def run_gpu_tests() -> None:
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "tests/device"]
    if subprocess.run(command, cwd=refresh.ROOT, check=False).returncode:
        sys.exit("The GPU tests failed, so nothing was timed.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--small", action="store_true", help="tiny sizes and no tests; it needs no GPU"
    )
    parser.add_argument("--page", type=Path, help="write the page here, not over the one in docs/")
    parser.add_argument("--rivals", nargs="*", choices=contenders.RIVALS)
    parser.add_argument("--model", default=inputs.SMOLLM, help="a folder, or a name in the cache")
    parser.set_defaults(rivals=contenders.RIVALS)
    arguments = parser.parse_args()
    if arguments.small and arguments.page is None:
        parser.error("--small needs --page, since its figures are not for the docs")
    place = "cuda" if torch.cuda.is_available() else "cpu"
    page = refresh.PAGE.read_text("utf-8")
    with_results(page, [])  # A page without the section fails now, and not after the timing.
    if not arguments.small:
        if place == "cpu":
            sys.exit(f"torch {torch.__version__} finds no GPU. --small runs what a CPU can.")
        run_gpu_tests()
    rivals, blocks = list(filter(contenders.imports, arguments.rivals)), []
    real_model = () if arguments.small else generator_tables(place, arguments.model)
    for block in chain(measure(place, rivals, SMALL if arguments.small else FULL), real_model):
        print(block, flush=True)
        blocks.append(block)
    target = arguments.page or refresh.PAGE
    target.write_text(with_results(page, blocks), "utf-8")
    print(f"Wrote {target}.")
    if arguments.page is None:
        print("Update any other text in README.md and docs/ that calls GPU speed unmeasured.")


if __name__ == "__main__":
    main()
