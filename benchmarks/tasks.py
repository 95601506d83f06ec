"""The requests of the serving benchmarks, and how each mode of serving asks for their shapes."""

import json
from typing import Any, NamedTuple

import jsonschema

from fastguide.integrations.vllm import guided_args

MAX_TOKENS = 40
CHOICES = ["foo", "bar", "baz", "buzz"]
FASTGUIDE_MODES = ("fastguide-processor", "fastguide-backend")
STOCK_MODES = ("xgrammar", "guidance", "outlines", "lm-format-enforcer")


class Task(NamedTuple):
    """`kind` is None, "choice", "json_object" or "json"."""

    prompt: str
    kind: str | None = None
    source: Any = None

    def is_met_by(self, text: str, may_run_on: bool) -> bool:
        """With `ignore_eos`, stock backends leave the text after the stop token free."""
        if self.kind == "choice":
            return text.startswith(tuple(self.source)) if may_run_on else text in self.source
        try:
            value, end = json.JSONDecoder().raw_decode(text := text.strip())
        except ValueError:
            return False
        schema = self.source if self.kind == "json" else {"type": "object"}
        is_valid = jsonschema.Draft202012Validator(schema).is_valid(value)
        return is_valid and (may_run_on or end == len(text))

    def http_fields(self, mode: str) -> dict[str, Any]:
        if self.kind is None or mode == "unguided":
            return {}
        if mode == "fastguide-processor":
            return {"vllm_xargs": guided_args(**{self.kind: self.source})}
        if self.kind == "choice":
            return {"structured_outputs": {"choice": self.source}}
        if self.kind == "json_object":
            return {"response_format": {"type": "json_object"}}
        schema = {"name": "person", "schema": self.source}
        return {"response_format": {"type": "json_schema", "json_schema": schema}}


def tasks(user: int, suffix: str = "") -> list[Task]:
    """A suffix on a key makes a schema that no cache has seen."""
    fields = {"name": {"type": "string"}, f"age{suffix}": {"type": "integer"}}
    person = {"type": "object", "properties": fields, "required": list(fields)}
    person["additionalProperties"] = False
    return [
        Task(f"Tell me about the number {user}."),
        Task(f"Pick word {user % 4 + 1} of foo, bar, baz and buzz.", "choice", CHOICES),
        Task(f"Write a short JSON object with the id {user}.", "json_object", True),
        Task(f"Invent a person of age {20 + user % 60}, as JSON.", "json", person),
    ]
