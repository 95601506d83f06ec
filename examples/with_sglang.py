"""Guide SGLang's offline engine. An argument is a JSON object with more of the engine's options."""

import json
import sys

import sglang
from pydantic import BaseModel, Field


class Person(BaseModel, extra="forbid"):
    name: str = Field(max_length=20)
    age: int = Field(ge=0, le=120)


if __name__ == "__main__":  # SGLang starts other processes, which import this file.
    engine = sglang.Engine(
        model_path="HuggingFaceTB/SmolLM2-135M-Instruct",
        grammar_backend="fastguide",
        **json.loads(sys.argv[1] if sys.argv[1:] else "{}"),
    )
    person, year = engine.generate(
        ["Ada Lovelace is 36. As JSON:\n", "The Second World War ended in "],
        [
            {"temperature": 0, "json_schema": json.dumps(Person.model_json_schema())},
            {"temperature": 0, "regex": "[12][0-9]{3}"},
        ],
    )
    print(Person.model_validate_json(person["text"]))
    print(year["text"])
    engine.shutdown()
