"""The official JSON Schema tests, with `key_order="any"`.

A schema is unsound if an invalid instance is accepted, and inexact if a valid one is not. Schemas
that need a remote document are left out, and so are tests that want a format to go unchecked.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fastguide import GrammarError, Vocabulary, json_guide

VERDICTS = ("exact", "inexact", "unsound")
_BYTES = Vocabulary([*(bytes([byte]) for byte in range(256)), None], 256)


def verdict_on(group: dict[str, Any]) -> str | None:
    tests = [test for test in group["tests"] if "only an annotation" not in test["description"]]
    if isinstance(group["schema"], dict) and "localhost" in group["schema"].get("$schema", ""):
        return None
    try:
        accepts = json_guide(group["schema"], _BYTES, key_order="any").accepts
        taken = [accepts(json.dumps(test["data"], ensure_ascii=False)) for test in tests]
    except GrammarError as error:
        if "another document" in str(error):
            return None
        taken = [False] * len(tests)
    pairs = {(is_taken, test["valid"]) for is_taken, test in zip(taken, tests, strict=True)}
    return "unsound" if (True, False) in pairs else "inexact" if (False, True) in pairs else "exact"


def judge(folder: Path) -> Iterator[tuple[str, str]]:
    """The name of each schema, and the verdict on it."""
    for path in sorted(folder.rglob("*.json")):
        for number, group in enumerate(json.loads(path.read_bytes())):
            if verdict := verdict_on(group):
                yield f"{path.relative_to(folder).as_posix()} {number}", verdict
