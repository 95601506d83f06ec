"""Run the GPU tests, time the kernels, a step and the `Generator`, and put the tables in the docs.

It needs no network and no data. A rival that does not import is left out.
"""

import argparse
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks import (
    contenders,
    device,
    gpu_generator,
    gpu_kernels,
    learnt_model,
    random_model,
    recorded_answers,
    refresh,
    report,
)
from benchmarks.workload import VOCAB_SIZE, Workload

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
    learnt_shapes: Mapping[str, Mapping[str, int]]
    tasks: int
    prompts: int  # Of each task, which are also the larger batch.


FULL = Sizes(
    vocabulary=VOCAB_SIZE,
    step_batches=(1, 32, 256, 1024),
    step_rounds=3,
    model=random_model.ONE_BILLION,
    generate_batches=(1, 32, 256),
    generate_tokens=64,
    generate_rounds=7,
    learnt_shapes={"1B": random_model.ONE_BILLION, "8B": random_model.EIGHT_BILLION},
    tasks=10,
    prompts=recorded_answers.PROMPTS,
)
SMALL = Sizes(
    vocabulary=4096,
    step_batches=(1, 4),
    step_rounds=1,
    model=random_model.TINY,
    generate_batches=(2,),
    generate_tokens=8,
    generate_rounds=1,
    learnt_shapes={"1B": random_model.TINY | {"num_hidden_layers": 3}},
    tasks=2,
    prompts=2,
)
PARTS = ("1B", "8B", "kernels", "step", "processor")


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


def generator_table(place: str, rivals: Sequence[str], sizes: Sizes, name: str) -> str:
    tasks = [
        task._replace(prompts=task.prompts[: sizes.prompts], answers=task.answers[: sizes.prompts])
        for task in recorded_answers.tasks()[: sizes.tasks]
    ]
    tokenizer = learnt_model.new_tokenizer(sizes.vocabulary)
    shape = sizes.learnt_shapes[name]
    model = learnt_model.new_model(shape, sizes.vocabulary, tokenizer, tasks, place)
    race = gpu_generator.Race(model, tokenizer, tasks)
    title = f"{report.figure(model.num_parameters() / 1e6)}M parameters"
    return gpu_generator.table(title, race, (1, sizes.prompts), rivals)


def measure(place: str, rivals: Sequence[str], sizes: Sizes, parts: Sequence[str]) -> Iterator[str]:
    """The paragraphs and tables of the results."""
    work = Workload(sizes.vocabulary)
    yield setting(place, rivals, work)
    for name in sizes.learnt_shapes:
        if name in parts:
            yield generator_table(place, rivals, sizes, name)
    if "kernels" in parts:
        yield gpu_kernels.table(work, place, sizes.step_batches, rivals, sizes.step_rounds)
    if "step" in parts:
        yield from step_tables(place, rivals, work, sizes)
    if "processor" in parts:
        yield generate_table(place, work, sizes)


def with_results(page: str, blocks: Sequence[str]) -> str:
    return refresh.with_ending(page, SECTION, RESULTS, "\n".join(blocks))


def run_gpu_tests() -> None:
    """With a GPU, the tests of the Triton kernels run on it too."""
    paths = "tests/device", "tests/generation/test_replay.py"
    command = [sys.executable, "-m", "pytest", "-q", "-k", "gpu or triton", *paths]
    if subprocess.run(command, cwd=refresh.ROOT, check=False).returncode:
        sys.exit("The GPU tests failed, so nothing was timed.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--small", action="store_true", help="tiny sizes and no tests; it needs no GPU"
    )
    parser.add_argument("--page", type=Path, help="write the page here, not over the one in docs/")
    parser.add_argument("--rivals", nargs="*", choices=contenders.RIVALS)
    parser.add_argument("--parts", nargs="*", choices=("tests", *PARTS), default=("tests", *PARTS))
    parser.set_defaults(rivals=contenders.RIVALS)
    arguments = parser.parse_args()
    if arguments.small and arguments.page is None:
        parser.error("--small needs --page, since its figures are not for the docs")
    if set(PARTS) - set(arguments.parts) and arguments.page is None:
        parser.error("--parts needs --page, since the docs would lose the other parts")
    place = "cuda" if torch.cuda.is_available() else "cpu"
    page = refresh.PAGE.read_text("utf-8")
    with_results(page, [])  # A page without the section fails now, and not after the timing.
    if not arguments.small:
        if place == "cpu":
            sys.exit(f"torch {torch.__version__} finds no GPU. --small runs what a CPU can.")
        if "tests" in arguments.parts:
            run_gpu_tests()
    rivals, blocks = list(filter(contenders.imports, arguments.rivals)), []
    for block in measure(place, rivals, SMALL if arguments.small else FULL, arguments.parts):
        print(block, flush=True)
        blocks.append(block)
    target = arguments.page or refresh.PAGE
    target.write_text(with_results(page, blocks), "utf-8")
    print(f"Wrote {target}.")
    if arguments.page is None:
        print("Update any other text in README.md and docs/ that calls GPU speed unmeasured.")


if __name__ == "__main__":
    main()
