"""The `Generator` against the quickest ways to run `generate`, on a model that has learnt answers.

The first tasks only warm each contender up. So graphs are captured and kernels compiled before the
clock starts, while the drafter has seen none of the timed schemas or answers.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

import fastguide
from benchmarks import contenders, report
from benchmarks.recorded_answers import BUDGET, Task
from fastguide import Generator

WARMING_TASKS = 2
ONE_BY_ONE = 2  # Prompts of each task, at batch 1.
EAGER = "eager `generate`"

Answerer = Callable[[Task, list[str]], list[str]]


class Race:
    def __init__(self, model: Any, tokenizer: Any, tasks: Sequence[Task]) -> None:
        self.model, self.tokenizer, self.tasks = model, tokenizer, tasks
        self.generator = Generator(model, tokenizer)
        self._longest = max(self._encode(task.prompts).input_ids.shape[1] for task in tasks)
        self._grammars: dict[type, Any] = {}

    def contenders(self, size: int, rivals: Sequence[str]) -> dict[str, Answerer]:
        """The model writes the same answers unguided, so a baseline needs no guide."""
        # One length for every call, or the static cache would be made and compiled anew.
        static = {"cache_implementation": "static", "max_cache_len": self._longest + BUDGET}
        answerers: dict[str, Answerer] = {
            "`Generator`": self._ours,
            EAGER: self._generate,
            "`generate`, static cache, compiled": partial(self._generate, **static),
        }
        if size == 1:  # transformers has it only for one row.
            answerers["`generate`, prompt lookup"] = partial(
                self._generate, prompt_lookup_num_tokens=10, max_matching_ngram_size=3
            )
        if "xgrammar" in rivals and contenders.imports("xgrammar"):
            answerers["`generate`, XGrammar's processor"] = self._with_xgrammar
            self._compile_grammars()
        return answerers

    def run(self, answer: Answerer, size: int) -> tuple[float, float]:
        """Tokens a second, and the share of the answers that are as recorded."""
        seconds = tokens = same = count = 0.0
        for number, task in enumerate(self.tasks):
            total = ONE_BY_ONE if size == 1 else len(task.prompts)
            for start in range(0, total, size):
                began = time.perf_counter()
                texts = answer(task, task.prompts[start : start + size])
                if number >= min(WARMING_TASKS, len(self.tasks) - 1):
                    seconds += time.perf_counter() - began
                    encoded = self.tokenizer(texts, add_special_tokens=False).input_ids
                    tokens += sum(len(each) + 1 for each in encoded)
                    same += sum(map(str.__eq__, texts, task.answers[start:]))
                    count += len(texts)
        return tokens / seconds, same / count

    def _ours(self, task: Task, prompts: list[str]) -> list[str]:
        options = {"as_text": True, "max_new_tokens": BUDGET, "progress": False}
        return self.generator(prompts, task.kind, **options)

    def _encode(self, prompts: list[str]) -> Any:
        chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
        return self.tokenizer.apply_chat_template(
            chats, add_generation_prompt=True, padding=True, return_tensors="pt"
        )

    def _generate(self, task: Task, prompts: list[str], **options: Any) -> list[str]:
        given = self._encode(prompts).to(self.model.device)
        output = self.model.generate(**given, max_new_tokens=BUDGET, do_sample=False, **options)
        written = output[:, given.input_ids.shape[1] :]
        return self.tokenizer.batch_decode(written, skip_special_tokens=True)

    def _compile_grammars(self) -> None:
        import xgrammar

        width = self.model.config.vocab_size
        info = xgrammar.TokenizerInfo.from_huggingface(self.tokenizer, vocab_size=width)
        compiler = xgrammar.GrammarCompiler(info)
        for task in self.tasks:
            if task.kind not in self._grammars:
                self._grammars[task.kind] = compiler.compile_json_schema(task.kind)

    def _with_xgrammar(self, task: Task, prompts: list[str]) -> list[str]:
        from xgrammar.contrib.hf import LogitsProcessor

        processor = LogitsProcessor(self._grammars[task.kind])
        return self._generate(task, prompts, logits_processor=[processor])


def table(title: str, race: Race, sizes: Sequence[int], rivals: Sequence[str]) -> str:
    """Each size has a drafter that has learnt nothing."""
    rows = []
    for size in sizes:
        fastguide.clear_caches()
        results = {
            name: race.run(each, size) for name, each in race.contenders(size, rivals).items()
        }
        for name, (speed, share) in results.items():
            ratio = f"{speed / results[EAGER][0]:.2f}"
            rows.append([f"batch {size}, {name}", report.figure(speed), ratio, f"{share:.0%}"])
        torch.compiler.reset()
    return report.table([title, "tokens/s", "times eager", "answers as recorded"], rows)
