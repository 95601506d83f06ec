"""Tokens a pass in a live vLLM on SNIPS and BFCL: our drafter, and vLLM's n-grams with XGrammar.

Each engine runs in a process of its own, and starts with nothing learnt. A request's passes are the
engine's steps in which it gained tokens.
"""

import argparse
import collections
import multiprocessing
import os
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from time import perf_counter
from typing import Any, NamedTuple

from benchmarks import report
from benchmarks.samples import parse_with_samples
from fastguide.integrations.vllm.settings import SWITCH
from harness import answers, vllm_server

MAX_TOKENS = 128
OURS, PLAIN = "fastguide", "fastguide, no drafts"
_NGRAMS = {"method": "ngram", "num_speculative_tokens": 16}
DRAFTERS: dict[str, dict[str, Any] | None] = {
    PLAIN: None,
    OURS: {"method": "fastguide"},
    "XGrammar and n-grams, by default": _NGRAMS,
    "XGrammar and n-grams of 1 to 8": _NGRAMS | {"prompt_lookup_min": 1, "prompt_lookup_max": 8},
}


class Answer(NamedTuple):
    tokens: list[int]
    passes: int


class Run(NamedTuple):
    answers: list[Answer]
    seconds: float


def serve(
    mode: str, model: str, samples: Sequence[list[answers.Question]], concurrency: int
) -> list[Run]:
    os.environ.update(vllm_server.ENVIRONMENT, VLLM_LOGGING_LEVEL="ERROR")
    os.environ.update(VLLM_ENABLE_V1_MULTIPROCESSING="0", ASYNC_SCHEDULING="1")
    os.environ[SWITCH] = str(int(mode in (OURS, PLAIN)))
    from vllm import LLM

    llm = LLM(
        model,
        speculative_config=DRAFTERS[mode],
        structured_outputs_config={"backend": "xgrammar"},
        max_num_seqs=concurrency,
        **vllm_server.CPU_OPTIONS | {"max_model_len": 4096} if vllm_server.is_cpu_only() else {},
    )
    return [_answer(llm, questions) for questions in samples]


def _answer(llm: Any, questions: list[answers.Question]) -> Run:
    from vllm.sampling_params import SamplingParams, StructuredOutputsParams

    engine = llm.llm_engine
    for number, (chat, schema, _) in enumerate(questions):
        ids = llm.get_tokenizer().apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        outputs = StructuredOutputsParams(json=schema)
        params = SamplingParams(max_tokens=MAX_TOKENS, temperature=0, structured_outputs=outputs)
        engine.add_request(str(number), {"prompt_token_ids": list(ids)}, params)
    tokens: dict[int, list[int]] = {}
    passes = collections.Counter[int]()
    began = perf_counter()
    while engine.has_unfinished_requests():
        for output in engine.step():
            tokens[int(output.request_id)] = list(output.outputs[0].token_ids)
            passes[int(output.request_id)] += 1
    found = [Answer(tokens[number], passes[number]) for number in range(len(questions))]
    return Run(found, perf_counter() - began)


def cells(run: Run, plain: Run) -> list[str]:
    """A model that loops is too easy to guess, so an answer that does not stop is left out."""
    ended = [each for each in run.answers if len(each.tokens) < MAX_TOKENS]
    tokens = sum(len(each.tokens) for each in ended)
    pairs = zip(run.answers, plain.answers, strict=True)
    same = sum(first.tokens == second.tokens for first, second in pairs)
    speed = sum(len(each.tokens) for each in run.answers) / run.seconds
    per_pass = f"{tokens / sum(each.passes for each in ended):.2f}"
    # On a CPU, Triton's interpreter takes most of the time.
    return [per_pass, str(same), *([] if vllm_server.is_cpu_only() else [report.figure(speed)])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--concurrency", type=int, default=4)
    arguments, samples = parse_with_samples(parser)
    runs = {}
    for mode in DRAFTERS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            work = mode, arguments.model, list(samples.values()), arguments.concurrency
            runs[mode] = pool.submit(serve, *work).result()
    report.print_setting("vllm", "xgrammar")
    header = ["Engine"]
    for name, questions in samples.items():
        header += [f"{name}: tokens a pass", f"same output, of {len(questions)}"]
        header += [] if vllm_server.is_cpu_only() else ["tokens/s"]
    rows = (
        [mode, *(cell for pair in zip(own, runs[PLAIN], strict=True) for cell in cells(*pair))]
        for mode, own in runs.items()
    )
    report.print_table(header, rows)


if __name__ == "__main__":
    main()
