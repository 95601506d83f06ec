"""How often the answer is right: unguided, under each rival's masks, and from a `Generator`.

Decoding is greedy, so a rival's output is the unguided one for as long as it allows those tokens.
Only from there on is the model run for it, by a plain loop that shares no code with fastguide.
"""

import argparse
import collections
import datetime as dt
import functools
import json
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydantic
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import fastguide
from benchmarks import engines, report
from harness import answers, documents, inputs

LIMIT, RESAMPLES = 96, 2000
RIVALS = {"XGrammar": "xgrammar-dynamic", "llguidance": "llguidance", "outlines": "outlines-core"}
OLD_ORDER = 'fastguide, `key_order="schema"`'
NO_REPAIR = "fastguide, `repair=False`"

Answers = dict[str, list[Any]]  # By engine: the data of each answer, or None where it has failed.


class PlainLoop:
    """Runs the model on one sequence after another, and keeps what they have in common."""

    def __init__(self, model: Any) -> None:
        self._model, self._cache, self._read = model, DynamicCache(), []
        self.known: dict[tuple[int, ...], torch.Tensor] = {}

    @torch.no_grad()
    def logits(self, ids: list[int]) -> torch.Tensor:
        if tuple(ids) not in self.known:
            pairs = zip(self._read, ids[:-1], strict=False)
            kept = next((at for at, (a, b) in enumerate(pairs) if a != b), None)
            kept = min(len(self._read), len(ids) - 1) if kept is None else kept
            if kept < len(self._read):
                self._cache.crop(kept - len(self._read))
            given = torch.tensor([ids[kept:]])
            output = self._model(given, cache=self._cache, logits_to_keep=1)
            self._read, self.known[tuple(ids)] = ids, output.logits[0, -1]
        return self.known[tuple(ids)]


class Bench:
    """With a `store`, it keeps each list of answers there, and a later run does not repeat it."""

    def __init__(self, name: str, store: Path | None) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        self.generator, self._loop = fastguide.Generator(model, self.tokenizer), PlainLoop(model)
        self._bitmask = fastguide.allocate_bitmask(1, len(self.tokenizer))
        self._engines = {
            name: engines.ENGINES[each](self.tokenizer, self._bitmask)
            for name, each in RIVALS.items()
        }
        self._store = store
        self._stored = json.loads(store.read_bytes()) if store and store.exists() else {}

    def kept(self, name: str, make: Callable[[], Any]) -> Any:
        if name not in self._stored:
            self._stored[name] = make()
            if self._store:
                self._store.write_text(json.dumps(self._stored), "utf-8")
        return self._stored[name]

    def ours(self, prompts: Sequence[Any], outputs: Sequence[Any], **options: Any) -> list[Any]:
        """Prompts with the same output run as one batch."""
        groups = collections.defaultdict(list)
        for number, output in enumerate(outputs):
            groups[id(output)].append(number)
        found = {}
        for numbers in groups.values():
            given = [prompts[number] for number in numbers]
            results = self.generator.generate(
                given, outputs[numbers[0]], max_new_tokens=LIMIT, finish=False, **options
            )
            found |= {n: None if r.error else data_in(r.text) for n, r in zip(numbers, results)}  # noqa: B905
        return [found[number] for number in range(len(prompts))]

    def others(self, chats: Sequence[Any], schemas: Sequence[Any]) -> Answers:
        results = self.generator.generate(chats, str, max_new_tokens=LIMIT, finish=False)
        found: Answers = {"unguided": [data_in(each.text) for each in results]}
        compiled: dict[tuple[str, int], Any] = {}
        for chat, schema, result in zip(chats, schemas, results, strict=True):
            prompt = self.tokenizer.apply_chat_template(chat, add_generation_prompt=True).input_ids
            self._loop.known.clear()
            for name, engine in self._engines.items():
                try:
                    start = compiled.get((name, id(schema))) or engine.compile(schema)
                except (ValueError, RuntimeError):
                    found.setdefault(name, []).append(None)
                    continue
                if sum(each is schema for each in schemas) > 1:
                    compiled[name, id(schema)] = start
                tokens = self._follow(start(), prompt, result.token_ids)
                found.setdefault(name, []).append(data_in(self.tokenizer.decode(tokens)))
        return found

    def _follow(self, rival: engines.Sequence, prompt: list[int], free: list[int]) -> list[int]:
        tokens: list[int] = []
        while len(tokens) < LIMIT:
            rival.fill()
            allowed = np.unpackbits(self._bitmask.view(np.uint8), bitorder="little").astype(bool)
            agrees = tokens == free[: len(tokens)] and len(tokens) < len(free)
            if agrees and allowed[free[len(tokens)]]:
                token = free[len(tokens)]
            else:
                logits = self._loop.logits(prompt + tokens).numpy()
                token = int(np.where(allowed[: len(logits)], logits, -np.inf).argmax())
            if token == self.tokenizer.eos_token_id:
                break
            rival.advance(token)
            tokens.append(token)
        return tokens


def data_in(text: str) -> Any:
    """The first object in a text, which may have words or a code fence around it."""
    try:
        return json.JSONDecoder().raw_decode(text, text.index("{"))[0]
    except ValueError:
        return None


def f1(counts: np.ndarray) -> np.ndarray:
    """From `[..., questions, 3]` counts of right, given and true slots."""
    right, given, true = np.moveaxis(counts.sum(-2), -1, 0)
    return 200 * right / (given + true)


def share(counts: np.ndarray) -> np.ndarray:
    """From `[..., questions, 2]` counts of right values and of all."""
    right, every = np.moveaxis(counts.sum(-2), -1, 0)
    return 100 * right / every


def cell(counts: Sequence[Sequence[int]], score: Callable[[np.ndarray], np.ndarray]) -> str:
    """The score, with its 95% interval from resampling the questions."""
    table = np.array(counts)
    draws = np.random.default_rng(0).integers(len(table), size=(RESAMPLES, len(table)))
    low, high = np.percentile(score(table[draws]), (2.5, 97.5))
    return f"{score(table):.1f} ({low:.0f} to {high:.0f})"


def answer_questions(bench: Bench, name: str, questions: Sequence[answers.Question]) -> Answers:
    chats, schemas, _ = zip(*questions, strict=True)
    in_order = {id(each): fastguide.Grammar.json(each, key_order="schema") for each in schemas}
    old = [in_order[id(each)] for each in schemas]
    return bench.kept(f"{name}: others", lambda: bench.others(chats, schemas)) | {
        OLD_ORDER: bench.kept(f"{name}: old", lambda: bench.ours(chats, old, repair=False)),
        "fastguide": bench.kept(f"{name}: ours", lambda: bench.ours(chats, schemas)),
    }


def slots_and_calls(bench: Bench, data: Path, every: int) -> str:
    columns = {}
    for order, is_in_order in (("in order", True), ("out of order", False)):
        questions = list(answers.snips(data, is_in_order))
        columns[f"SNIPS slot F1, examples {order}"] = {
            engine: cell([*map(answers.slots_found, found, (q.truth for q in questions))], f1)
            for engine, found in answer_questions(bench, f"SNIPS {order}", questions).items()
        }
    for order, is_in_order in (("in order", True), ("out of order", False)):
        questions = list(answers.bfcl(data, is_in_order))[::every]
        truths = [each.truth for each in questions]
        columns[f"BFCL % right, example {order}"] = {
            engine: cell([(each, 1) for each in map(answers.is_right_call, found, truths)], share)
            for engine, found in answer_questions(bench, f"BFCL {order}", questions).items()
        }
    engine_names = next(iter(columns.values()))
    rows = ([name, *(each[name] for each in columns.values())] for name in engine_names)
    return report.table(["", *columns], rows)


class Judged(NamedTuple):
    was_copied: bool  # Whether the model has the document's spelling in a `str` field.
    outcome: str  # "right", "wrong" or "error".
    is_error_due: bool  # Whether the document has a value that is ambiguous, or cannot be absent.


def judge(document: documents.Document, copied: Any, answer: Any) -> Iterator[Judged]:
    fields = document.typed.model_fields
    adapters = {key: pydantic.TypeAdapter(fields[key].annotation) for key in document.facts}
    is_error_due = any(
        fact.is_ambiguous or (fact.value is None and not _is_right(adapters[key], None, None))
        for key, fact in document.facts.items()
    )
    for key, fact in document.facts.items():
        outcome = "error"
        if isinstance(answer, dict):
            is_right = key in answer and _is_right(adapters[key], answer[key], fact.value)
            outcome = "right" if is_right else "wrong"
        was_copied = fact.value is not None and (copied or {}).get(key) == fact.spelling
        yield Judged(was_copied, outcome, is_error_due)


def _is_right(adapter: pydantic.TypeAdapter, data: Any, truth: Any) -> bool:
    try:
        value = adapter.validate_python(data)
    except ValueError:
        return False
    return (value.replace(tzinfo=None) if isinstance(value, dt.time) else value) == truth


def dates_and_numbers(bench: Bench, count: int) -> str:
    made = list(documents.documents(count))
    chats = [[{"role": "user", "content": each.prompt}] for each in made]
    types = [each.typed for each in made]
    schemas = {kind: kind.model_json_schema() | {"additionalProperties": False} for kind in types}
    strings = [each.as_strings for each in made]
    copies = bench.kept("documents: str", lambda: bench.ours(chats, strings))
    found = bench.kept("documents: others", lambda: bench.others(chats, [*map(schemas.get, types)]))
    found = found | {
        NO_REPAIR: bench.kept("documents: old", lambda: bench.ours(chats, types, repair=False)),
        "fastguide": bench.kept("documents: ours", lambda: bench.ours(chats, types)),
    }
    judged = {name: [*map(list, map(judge, made, copies, each))] for name, each in found.items()}

    def percent(values: Iterable[Sequence[Judged]], outcome: str) -> str:
        return cell(
            [(sum(v.outcome == outcome for v in each), len(each)) for each in values], share
        )

    rows = []
    for name, values in judged.items():
        clear = [[v for v in each if v.was_copied and not v.is_error_due] for each in values]
        copied = [[v for v in each if v.was_copied] for each in values]
        pairs = list(zip(judged[NO_REPAIR], values, strict=True))
        lost = [
            ours.outcome == "error"
            for before, after in pairs
            for theirs, ours in zip(before, after, strict=True)
            if theirs.outcome == "right" and not theirs.is_error_due
        ]
        lost_rows = [
            after[0].outcome == "error"
            for before, after in pairs
            if all(v.outcome == "right" and not v.is_error_due for v in before)
        ]
        errors = [f"{sum(e)} of {len(e)}" * (name == "fastguide") for e in (lost, lost_rows)]
        wrong = f"{sum(v.outcome == 'wrong' for each in copied for v in each)}"
        all_values = percent(values, "right"), percent(values, "wrong")
        of_copied = percent(clear, "right"), f"{wrong} of {sum(map(len, copied))}"
        rows.append([name, *all_values, *of_copied, *errors])
    header = ["Dates and numbers", "% right", "% wrong, with no error", "% right of those copied"]
    header += ["wrong of those copied", "right values lost to errors", "right rows lost"]
    return report.table(header, rows)


def descriptions(bench: Bench, data: Path, count: int) -> str:
    """Prompts with no example, which do not name the keys."""
    made = list(documents.documents(count, seed=1))
    questions = list(answers.snips(data))[::4]
    texts = [each.prompt.rpartition("\n\n")[0] for each in made]
    texts += [each.chat[-1]["content"] for each in questions]
    prompts = [f"Extract as JSON: {text}" for text in texts]
    outputs = [each.typed for each in made] + [each.schema for each in questions]
    rows = []
    for describe in (False, True):
        name = f"`describe={describe}`"
        found = bench.kept(name, functools.partial(bench.ours, prompts, outputs, describe=describe))
        judged = (list(judge(each, None, answer)) for each, answer in zip(made, found))  # noqa: B905
        values = [(sum(v.outcome == "right" for v in each), len(each)) for each in judged]
        slots = map(answers.slots_found, found[count:], (each.truth for each in questions))
        rows.append([name, cell(values, share), cell(list(slots), f1)])
    return report.table(["With no example", "dates and numbers, % right", "SNIPS slot F1"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--parts", nargs="+", default=["slots", "documents", "descriptions"])
    parser.add_argument("--bfcl-every", type=int, default=10, help="take every nth question")
    parser.add_argument("--documents", type=int, default=96)
    parser.add_argument("--store", type=Path, help="a file that keeps the answers, to resume a run")
    parser.add_argument("--data", type=Path, default=inputs.data_folder())
    arguments = parser.parse_args()
    if arguments.data is None and arguments.parts != ["documents"]:
        parser.exit(message="skipped: set --data or FASTGUIDE_DATA to a folder with the samples\n")
    warnings.simplefilter("ignore", fastguide.RowWarning)
    report.print_setting("transformers", "xgrammar", "llguidance", "outlines-core")
    bench = Bench(arguments.model, arguments.store)
    if "slots" in arguments.parts:
        print(slots_and_calls(bench, arguments.data, arguments.bfcl_every), flush=True)
    if "documents" in arguments.parts:
        print(dates_and_numbers(bench, arguments.documents), flush=True)
    if "descriptions" in arguments.parts:
        print(descriptions(bench, arguments.data, arguments.documents // 2), flush=True)


if __name__ == "__main__":
    main()
