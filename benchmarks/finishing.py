"""Token budgets and forced tokens, on MaskBench's schemas with Llama 3's tokens."""

import argparse
import collections
import contextlib
import itertools
import json
import multiprocessing
import random
from pathlib import Path
from time import perf_counter

import numpy as np
from transformers import AutoTokenizer

from benchmarks import report
from fastguide import GrammarError, Guide, LimitError, Vocabulary, allocate_bitmask, json_guide
from harness import budget_walks, inputs, samplers
from harness.corpus import guides, instances
from tests import oracle

SPARE_TOKENS = 8
FAR = 1_000  # Spare tokens of a budget that does not bind.
WALKS, FEW_WALKS = 2_775, 25  # For each vocabulary, schema and style of whitespace.

Cases = list[inputs.Case]


def finish(cases: Cases) -> None:
    rng, outcomes = random.Random(0), collections.Counter[str]()
    for case, guide in guides(cases, inputs.llama3()):
        validator = oracle.validator_of(case.schema)
        for goes_on in (False, True):
            for spare in (0, rng.randrange(1, 64), 64):
                try:
                    text = samplers.sample_text(guide, guide.min_tokens() + spare, rng, goes_on)
                    outcome = "valid" if validator.is_valid(json.loads(text)) else "invalid"
                except (LimitError, AssertionError) as error:
                    outcome = "LimitError" if isinstance(error, LimitError) else "unfinished"
                outcomes[outcome] += 1
                if outcome != "valid":
                    print(f"{case.name}, {spare} spare tokens: {outcome}")
    columns = ["valid", "invalid", "unfinished", "LimitError"]
    report.print_table(["Outputs", *columns], [[outcomes.total(), *(outcomes[c] for c in columns)]])


def _count_valid_walks(name: str, number: int) -> tuple[int, int]:
    """A walk raises if it overruns its budget. Those of the last schema take a second each."""
    tokenizer = (
        inputs.llama3() if name == "Llama 3" else AutoTokenizer.from_pretrained(inputs.SMOLLM)
    )
    case = budget_walks.SCHEMAS[number]
    count = FEW_WALKS if case is budget_walks.SCHEMAS[-1] else WALKS
    walks = budget_walks.values(Vocabulary.from_tokenizer(tokenizer), count, [case])
    validator = oracle.validator_of(case[0])
    verdicts = [validator.is_valid(value) for _, value in walks]
    return len(verdicts), sum(verdicts)


def overrun(_: Cases) -> None:
    names, numbers = ("Llama 3", "SmolLM2"), range(len(budget_walks.SCHEMAS))
    with multiprocessing.get_context("fork").Pool(2) as pool:
        counts = pool.starmap(_count_valid_walks, itertools.product(names, numbers), chunksize=1)
    totals = np.reshape(counts, (len(names), -1, 2)).sum(axis=1)
    report.print_table(
        ["Vocabulary", "walks", "valid, and within the budget"],
        ([name, *(f"{n:,}" for n in row)] for name, row in zip(names, totals, strict=True)),
    )


def gap(cases: Cases) -> None:
    """The vocabulary is ASCII, and the commonest tokens of each schema's own instances."""
    gaps, minimums, tokens = [], [], Vocabulary.from_tokenizer(inputs.llama3()).tokens
    for case, whole in guides(cases, inputs.llama3(), whitespace="compact", max_depth=4):
        counts = collections.Counter(t for each in instances(case, whole, True) for t in each[:-1])
        small = {bytes([byte]) for byte in range(32, 127)}
        small.update(tokens[token] for token, _ in counts.most_common(100))
        vocabulary = Vocabulary([*sorted(small), None], len(small))
        with contextlib.suppress(GrammarError):
            guide = Guide(whole.grammar, vocabulary)
            if 2 < guide.min_tokens() <= 40 and "uniqueItems" not in json.dumps(case.schema):
                minimums.append(samplers.true_minimum(guide))
                gaps.append(guide.min_tokens() - minimums[-1])
    cells = [len(gaps), f"{np.mean(minimums):.1f}", f"{np.mean(np.equal(gaps, 0)):.0%}"]
    cells += [f"{np.mean(gaps):.2f}", min(gaps), max(gaps)]
    columns = ["Schemas", "mean true minimum", "exact", "mean excess", "least", "greatest"]
    report.print_table(columns, [cells])


def admit(cases: Cases) -> None:
    verdicts = []
    for case, guide in guides(cases, inputs.llama3()):
        for tokens in instances(case, guide, is_compact=True):
            try:
                matcher = guide.matcher(max_tokens=len(tokens) - 1 + SPARE_TOKENS)
                verdicts.append(matcher.validate(tokens) == len(tokens))
            except ValueError:
                verdicts.append(False)
            if not verdicts[-1]:
                print(f"{case.name}: not admitted")
    report.print_table(["Instances", "admitted"], [[len(verdicts), f"{np.mean(verdicts):.2%}"]])


def speed(cases: Cases) -> None:
    """Each side has guides and a lexeme cache of its own. Of three warm passes, the best counts."""
    whole = Vocabulary.from_tokenizer(inputs.llama3())
    twin, bound_twin = (Vocabulary(whole.tokens, whole.eos_token_ids) for _ in range(2))
    bitmask, totals = allocate_bitmask(1, len(inputs.llama3())), np.zeros((2, 2))

    def run(guide: Guide, tokens: list[int], budget: int | None) -> float:
        matcher = guide.matcher(max_tokens=budget)
        began = perf_counter()
        for token in tokens:
            matcher.fill_bitmask(bitmask)
            matcher.advance(token)
        return perf_counter() - began

    steps = 0
    for case, guide in guides(cases, inputs.llama3()):
        plain, budgeted = (Guide(guide.grammar, each) for each in (twin, bound_twin))
        for tokens in instances(case, guide, is_compact=False):
            times = [
                [run(plain, tokens, None), run(budgeted, tokens, len(tokens) + FAR)]
                for _ in range(4)
            ]
            totals += times[0], np.min(times[1:], axis=0)
            steps += len(tokens)
    report.print_table(
        [f"Microseconds a step, {steps:,} steps", "no budget", "budget", "ratio"],
        (
            [name, *map(report.figure, 1e6 * row / steps), f"{row[1] / row[0]:.3g}"]
            for name, row in zip(("cold", "warm"), totals, strict=True)
        ),
    )


def forced(cases: Cases) -> None:
    rows = []
    for extra_keys in (None, False):
        runs, forced_count, total = [], 0, 0
        for case, guide in guides(
            cases, inputs.llama3(), whitespace="compact", extra_keys=extra_keys
        ):
            for tokens in instances(case, guide, is_compact=True):
                matcher, position, total = guide.matcher(), 0, total + len(tokens) - 1
                while position < len(tokens):
                    if run := matcher.forced_tokens():
                        runs.append(run == tokens[position : position + len(run)])
                        forced_count += len(run) * runs[-1]
                    for token in run if run and runs[-1] else [tokens[position]]:
                        position += matcher.advance(token)
        shares = f"{np.mean(runs):.2%}", f"{forced_count / total:.1%}"
        rows.append([f"extra_keys={extra_keys}", f"{len(runs):,}", *shares])
    report.print_table(["Options", "runs", "as the tokenizer writes them", "tokens forced"], rows)


PARTS = {part.__name__: part for part in (finish, gap, admit, speed, forced, overrun)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=inputs.data_folder(), help="holds maskbench/")
    parser.add_argument("--every", type=int, default=1, help="take every n-th schema")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS)[:-1])
    arguments = parser.parse_args()
    if arguments.data is None:
        parser.exit(message="skipped: set --data or FASTGUIDE_DATA to a jsonschemabench checkout\n")
    report.use_one_thread()
    report.print_setting("numba", "transformers")
    tiny = json_guide({"const": 1}, Vocabulary([b"1", None], 1))  # Loads the kernels.
    tiny.matcher(max_tokens=2).forced_tokens()
    cases = list(inputs.maskbench_cases(arguments.data, arguments.every))
    for part in arguments.parts:
        PARTS[part](cases)


if __name__ == "__main__":
    main()
