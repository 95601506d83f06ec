"""A real model's answers to the extraction tasks. This command records them again."""

import json
from pathlib import Path
from typing import NamedTuple

import torch
from pydantic import BaseModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks import extraction
from fastguide import Generator

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
PATH = Path(__file__).with_suffix(".json")
PROMPTS, BUDGET = 16, 160


class Task(NamedTuple):
    kind: type[BaseModel]
    prompts: list[str]
    answers: list[str]


def tasks() -> list[Task]:
    answers = json.loads(PATH.read_bytes())["answers"]
    return [
        Task(kind, extraction.prompts_for(kind, PROMPTS), answers[kind.__name__])
        for kind in extraction.TEXTS
    ]


def main() -> None:
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    generator = Generator(model, AutoTokenizer.from_pretrained(MODEL))
    answers = {
        kind.__name__: generator(
            extraction.prompts_for(kind, PROMPTS), kind, as_text=True, max_new_tokens=BUDGET
        )
        for kind in extraction.TEXTS
    }
    text = json.dumps({"written by": MODEL, "answers": answers}, indent=1, ensure_ascii=False)
    PATH.write_text(f"{text}\n", "utf-8")


if __name__ == "__main__":
    main()
