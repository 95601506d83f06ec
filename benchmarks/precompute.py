"""Precomputing MaskBench's schemas for Llama 3, with `extra_keys=False` and `max_depth=8`."""

import argparse
import collections
import contextlib
from pathlib import Path
from time import perf_counter

import numpy as np

from benchmarks import report
from benchmarks.maskbench import Worker
from fastguide import GrammarError, LimitError, Vocabulary, json_guide
from harness import inputs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=inputs.data_folder(), help="holds maskbench/")
    parser.add_argument("--every", type=int, default=1, help="take every n-th schema")
    parser.add_argument("--rival-every", type=int, default=20, help="of those, for outlines-core")
    parser.add_argument("--timeout", type=float, default=5, help="for outlines-core, in seconds")
    parser.add_argument("--failures", action="store_true", help="list the schemas that do not fit")
    parser.add_argument("--key-order", default="required")
    arguments = parser.parse_args()
    if arguments.data is None:
        parser.exit(message="skipped: set --data or FASTGUIDE_DATA to a jsonschemabench checkout\n")
    report.use_one_thread()
    report.print_setting("numba", "outlines-core")
    tokenizer = inputs.llama3()
    rival = Worker("outlines-core", tokenizer)
    json_guide({"const": 1}, Vocabulary([b"1", None], 1)).precompute()  # Loads the kernels.
    outcomes, sizes, pairs, refusals = collections.Counter[str](), [], [], []
    for number, case in enumerate(inputs.maskbench_cases(arguments.data, arguments.every)):
        began, guide = perf_counter(), None
        with contextlib.suppress(GrammarError):
            guide = json_guide(
                case.schema, tokenizer, extra_keys=False, max_depth=8, key_order=arguments.key_order
            )
        if guide is None:
            outcomes["do not compile"] += 1
            continue
        try:
            fsm = guide.precompute()
        except LimitError as error:
            outcomes[cause := "need captures" if "remember" in str(error) else "too large"] += 1
            refusals.append(perf_counter() - began)
            if arguments.failures and cause == "too large":
                print(f"{case.name}, {refusals[-1]:.1f} s: {str(error)[:60]}", flush=True)
            continue
        seconds = perf_counter() - began
        outcomes["fit"] += 1
        sizes.append((fsm.state_count, len(fsm.masks), fsm.nbytes / 2**20, 1000 * seconds))
        if number % arguments.rival_every == 0:
            theirs = rival.run(case.schema, [], arguments.timeout)
            if theirs.outcome == "passed":
                pairs.append((seconds, theirs.first_mask / 1e9))
    share = outcomes["fit"] / (outcomes["fit"] + outcomes["too large"])
    report.print_table(
        ["Schemas", *outcomes, "fit, of those that need no captures", "slowest refusal, s"],
        [[outcomes.total(), *outcomes.values(), f"{share:.1%}", f"{max(refusals, default=0):.1f}"]],
    )
    report.print_table(
        ["An FSM", "states", "masks", "MiB", "milliseconds"],
        ([f"p{p}", *map(report.figure, np.percentile(sizes, p, axis=0))] for p in (50, 90, 99)),
    )
    ours, theirs = 1000 * np.median(pairs, axis=0)
    report.print_table(
        ["Median milliseconds", "fastguide", "outlines-core", "ratio"],
        [
            [
                f"{len(pairs)} schemas that both build",
                *map(report.figure, (ours, theirs, ours / theirs)),
            ]
        ],
    )


if __name__ == "__main__":
    main()
