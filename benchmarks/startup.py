"""What a new process waits for: its first mask, its vocabulary, and a generator's first calls."""

import copy
import functools
import os
import statistics
import subprocess
import sys
import tempfile
from time import perf_counter

from benchmarks import report
from benchmarks.rounds import interleaved, ratio_cell
from harness import inputs

SCRIPT = """
from time import perf_counter
from harness import inputs
import torch
tokenizer = inputs.llama3()
marks = [perf_counter()]
from fastguide import Vocabulary, json_guide
marks.append(perf_counter())
vocabulary = Vocabulary.from_tokenizer(tokenizer)
marks.append(perf_counter())
guide = json_guide({"properties": {"name": {"type": "string"}}}, tokenizer)
guide(torch.zeros(1, 1, dtype=torch.long), torch.zeros(1, len(tokenizer)))
marks.append(perf_counter())
print(*(later - earlier for earlier, later in zip(marks, marks[1:])), marks[-1] - marks[0])
"""
# The README's call and then another, or as many tokens of unguided generation.
CALLS = """
import sys
from time import perf_counter
from pydantic import BaseModel
from transformers import AutoModelForCausalLM, AutoTokenizer
from harness.inputs import SMOLLM

class Person(BaseModel):
    name: str
    age: int

model = AutoModelForCausalLM.from_pretrained(SMOLLM)
tokenizer = AutoTokenizer.from_pretrained(SMOLLM)
if sys.argv[1] == "guided":
    from fastguide import Generator
    generator = Generator(model, tokenizer)
for name, age in ("Ada Lovelace", 36), ("Alan Turing", 41):
    prompt = f"Extract the person as JSON: {name}, aged {age}."
    length = len(tokenizer.encode(f'{{"name": "{name}", "age": {age}}}')) + 1
    chat = [{"role": "user", "content": prompt}]
    began = perf_counter()
    if sys.argv[1] == "guided":
        generator(prompt, Person)
    else:
        ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        model.generate(**ids, min_new_tokens=length, max_new_tokens=length)
    print(perf_counter() - began)
"""


def run(cache: str) -> list[float]:
    environment = os.environ | {"NUMBA_CACHE_DIR": cache}
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment)
    return [float(word) for word in output.split()]


def compare_vocabularies() -> None:
    """Ours includes the tables that a vocabulary's first guide sets up."""
    import llguidance.hf

    from fastguide import Vocabulary, regex_guide

    regex_guide("a", Vocabulary([b"a", None], 1))  # Loads the kernels.
    builders, times = (lambda each: regex_guide("a", each), llguidance.hf.from_tokenizer), []
    for build in builders * 3:
        tokenizer = copy.deepcopy(inputs.llama3())
        began = perf_counter()
        build(tokenizer)
        times.append(perf_counter() - began)
    ours, theirs = min(times[::2]), min(times[1::2])
    cells = map(report.figure, (ours, theirs, ours / theirs))
    report.print_table(
        ["Seconds, best of 3", "fastguide", "llguidance", "ratio"], [["vocabulary", *cells]]
    )


def compare_first_calls() -> None:
    def seconds(side: str) -> list[float]:
        return list(
            map(float, subprocess.check_output([sys.executable, "-c", CALLS, side]).split())
        )

    sides = {side: functools.partial(seconds, side) for side in ("guided", "unguided")}
    times = interleaved(sides, 5)
    rows = []
    for number, title in enumerate(("first call", "second call")):
        ours, theirs = ([each[number] for each in times[side]] for side in sides)
        medians = (report.figure(statistics.median(each)) for each in (ours, theirs))
        rows.append([title, *medians, ratio_cell(ours, theirs)])
    report.print_table(["Seconds in a new process", "`Generator`", "unguided", "ratio"], rows)


def main() -> None:
    report.print_setting("numba", "transformers")
    with tempfile.TemporaryDirectory() as cache:
        first = run(cache)
        later = [
            statistics.median(each) for each in zip(*[run(cache) for _ in range(5)], strict=True)
        ]
    report.print_table(
        ["Seconds", "import", "vocabulary", "kernels and first mask", "total"],
        [
            ["first use", *map(report.figure, first)],
            ["later, median of 5", *map(report.figure, later)],
        ],
    )
    compare_vocabularies()
    compare_first_calls()


if __name__ == "__main__":
    main()
