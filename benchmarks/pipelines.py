"""The `Generator` in pipelines: many callers, mixed lists, samples, questions and training.

Each line sets a feature beside the way that one would do the same work without it.
"""

import argparse
import functools
import operator
import random
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import fastguide
from benchmarks import extraction, recorded_answers, report
from benchmarks.rounds import interleaved, ratio_cell
from fastguide import Generator
from harness import inputs

BUDGET = 128
QUESTIONS = {
    f"Does the text mention {topic}? Answer Yes or No.": ["Yes", "No"]
    for topic in (
        *("a price", "a date", "a city", "a refund", "a flight", "a drug", "a meeting", "a job"),
        *("an invoice", "a parcel", "a fault", "a rating", "an age", "a street", "a company"),
        *("an order", "a salary", "an email address", "a deadline", "the weather"),
    )
}


class Contest(NamedTuple):
    """Both sides return a list, whose items are compared."""

    title: str
    ours: Callable[[], Sequence[Any]]
    other: Callable[[], Sequence[Any]]
    agree: Callable[[Any, Any], bool] | None = operator.eq


def mixed_requests(count: int, seed: int) -> list[tuple[str, Any, int]]:
    """Prompts, outputs and budgets: records of ten kinds, labels, years and stories."""
    rng, requests = random.Random(seed), []
    for number in range(count):
        kind = rng.choice(list(extraction.TEXTS))
        prompt = extraction.prompts_for(kind, 1, 1000 * seed + number)[0]
        text = prompt.partition("\n\n")[2]
        others = [
            (f"Is this a complaint? {text}", ["Yes", "No"], BUDGET),
            (f"Which number comes first? {text}", re.compile("[0-9]{1,6}"), BUDGET),
            (f"Write a story about this. {text}", str, rng.randrange(16, 96)),
        ]
        requests.append(rng.choice([*others, *[(prompt, kind, BUDGET)] * 3]))
    return requests


def callers(generator: Generator, seed: int) -> Iterator[Contest]:
    def submit(prompt: str, output: Any, budget: int) -> Any:
        return generator.submit(prompt, output, max_new_tokens=budget, as_text=True).result()

    def together(requests: list[Any]) -> list[Any]:
        with ThreadPoolExecutor(len(requests)) as threads:
            return list(threads.map(submit, *zip(*requests, strict=True)))

    def in_turn(requests: list[Any]) -> list[Any]:
        return [generator(*each[:2], max_new_tokens=each[2], as_text=True) for each in requests]

    for count in (1, 8, 64):
        requests = mixed_requests(count, seed)
        sides = (functools.partial(side, requests) for side in (together, in_turn))
        yield Contest(f"`submit`, {count} at once, against taking turns", *sides)


def lists(generator: Generator, seed: int) -> Iterator[Contest]:
    prompts = [prompt for prompt, _, _ in mixed_requests(64, seed)]
    answer = functools.partial(generator, output=str, max_new_tokens=BUDGET, progress=False)
    yield Contest(
        "A list of 64 free answers, against four lists of 16",
        lambda: answer(prompts),
        lambda: [text for start in range(0, 64, 16) for text in answer(prompts[start:][:16])],
    )


def samples(generator: Generator, seed: int) -> Iterator[Contest]:
    prompt = f"{_document(seed, 10)}\n\nExtract the first contact as JSON."
    sample = functools.partial(
        generator, output=extraction.Contact, temperature=0.7, max_new_tokens=BUDGET, as_text=True
    )

    def one_by_one() -> Iterator[Any]:
        for _ in range(8):
            generator.release()
            yield sample(prompt)

    title = "`n=8` for ten sentences, against eight calls that each read them"
    yield Contest(title, lambda: sample(prompt, n=8), lambda: [*one_by_one()], None)


def questions(generator: Generator, seed: int) -> Iterator[Contest]:
    def agree(first: dict[str, float], second: dict[str, float]) -> bool:
        return abs(first["Yes"] - second["Yes"]) < 1e-4

    def together(text: str) -> list[Any]:
        return list(generator.classify(text, QUESTIONS).values())

    def in_turn(text: str) -> list[Any]:
        return [generator.classify(f"{text}\n\n{each}", QUESTIONS[each]) for each in QUESTIONS]

    for sentences in (1, 5, 30):
        text = _document(seed, sentences)
        title = f"20 questions on {len(generator.tokenizer.encode(text))} tokens, against 20 calls"
        yield Contest(
            title, *(functools.partial(side, text) for side in (together, in_turn)), agree
        )


def training(generator: Generator, seed: int) -> Iterator[Contest]:
    tokenizer, tasks = generator.tokenizer, recorded_answers.tasks()
    rows = [
        (guide, [*tokenizer.encode(answer), tokenizer.eos_token_id])
        for task in tasks
        for guide in [fastguide.json_guide(task.kind, tokenizer)]
        for answer in task.answers
    ]
    random.Random(seed).shuffle(rows)
    for count in (2, 64):
        guides, ids = zip(*rows[:count], strict=True)
        logits = torch.randn(count, max(map(len, ids)), len(tokenizer), requires_grad=True)
        sides = (
            functools.partial(_with_gradient, score, logits, ids, guides)
            for score in (fastguide.masked_log_probs, _with_dense_masks)
        )
        title = f"`masked_log_probs` and its gradient for {count} rows, against dense masks"
        yield Contest(title, *sides, lambda first, second: first.allclose(second, atol=1e-4))


def _with_gradient(score: Callable[..., torch.Tensor], logits: torch.Tensor, *rest: Any) -> Any:
    found = score(logits, *rest)
    torch.autograd.grad(found.sum(), logits)
    return list(found.detach())


def _with_dense_masks(logits: torch.Tensor, ids: Sequence[list[int]], guides: Any) -> torch.Tensor:
    count, length, width = logits.shape
    bitmask = fastguide.allocate_bitmask(count * length, width)
    bitmask[:] = -1
    padded = torch.full((count, length), -1)
    for row, (guide, tokens) in enumerate(zip(guides, ids, strict=True)):
        matcher = guide.matcher()
        padded[row, : len(tokens)] = torch.tensor(tokens)
        for place, token in enumerate(tokens):
            matcher.fill_bitmask(bitmask, row * length + place)
            matcher.advance(token)
    bits = np.unpackbits(bitmask.view(np.uint8), 1, width, "little").view(bool)
    logs = logits.where(torch.from_numpy(bits).view_as(logits), -torch.inf).log_softmax(-1)
    return logs.gather(2, padded.clamp(min=0)[..., None])[..., 0].where(padded >= 0, 0)


def _document(seed: int, sentences: int) -> str:
    kinds = list(extraction.TEXTS)
    prompts = (extraction.prompts_for(kinds[n % 10], 1, seed + n)[0] for n in range(sentences))
    return " ".join(each.partition("\n\n")[2] for each in prompts)


PARTS = {each.__name__: each for each in (callers, lists, samples, questions, training)}


def row_for(contest: Contest, generator: Generator, rounds: int) -> list[str]:
    """Each run starts with nothing kept or learnt, since the rounds repeat their texts."""

    def run(side: Callable[[], Sequence[Any]]) -> tuple[float, Sequence[Any]]:
        fastguide.clear_caches()
        generator("Is 7 prime?", bool)
        generator.submit("Is 7 prime?", bool).result()
        began = perf_counter()
        found = side()
        return perf_counter() - began, found

    sides = {side: functools.partial(run, side) for side in (contest.ours, contest.other)}
    (ours, found), (others, expected) = (
        zip(*each, strict=True) for each in interleaved(sides, rounds).values()
    )
    same = ""
    if contest.agree:
        same = f"{sum(map(contest.agree, found[-1], expected[-1]))} of {len(found[-1])}"
    return [contest.title, report.figure(float(np.median(ours))), ratio_cell(others, ours), same]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=inputs.SMOLLM)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0, help="for the texts")
    arguments = parser.parse_args()
    is_gpu = torch.cuda.is_available()
    model = AutoModelForCausalLM.from_pretrained(
        arguments.model, dtype="auto" if is_gpu else "float32"
    )
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    generator = Generator(
        model.cuda() if is_gpu else model, tokenizer, batch_size=arguments.batch_size
    )
    warnings.simplefilter("ignore", fastguide.RowWarning)
    report.print_setting("torch", "transformers")
    contests = (each for name in arguments.parts for each in PARTS[name](generator, arguments.seed))
    rows = [row_for(each, generator, arguments.rounds) for each in contests]
    report.print_table(["Work", "seconds", "times as fast", "same results"], rows)


if __name__ == "__main__":
    main()
