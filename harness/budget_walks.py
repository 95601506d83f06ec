"""Walks that try to overrun a budget, where the values still owed must differ from those taken.

They favour punctuation and the shortest values, since those use up what a completion counts on.
"""

import functools
import json
import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastguide import Guide, Vocabulary, allocate_bitmask, json_guide
from harness import samplers

_STRING: dict[str, Any] = {"type": "string"}
_WEIGHTS = {"punctuation": 6, "short": 3, "any": 1}
_SPARE_TOKENS = (0, 0, 1, 2, 3, 5, 8, 20)


def _unique(items: dict[str, Any], least: int) -> dict[str, Any]:
    return {"type": "array", "items": items, "uniqueItems": True, "minItems": least}


SCHEMAS: list[tuple[dict[str, Any], dict[str, Any]]] = [
    (_unique(_STRING, 2), {}),
    (_unique(_STRING, 5), {}),
    (_unique(_STRING | {"maxLength": 1}, 4), {}),
    (_unique(_STRING | {"pattern": "^[a0]*$"}, 5), {}),
    (_unique({"type": "integer"}, 12), {}),
    (_unique({"type": "integer", "minimum": 0, "maximum": 12}, 9), {}),
    ({"type": "object", "minProperties": 2}, {}),
    ({"type": "object", "minProperties": 4, "additionalProperties": {"type": "integer"}}, {}),
    ({"type": "object", "minProperties": 3, "required": ["", "a"]}, {"key_order": "any"}),
    ({"type": "object", "minProperties": 2, "additionalProperties": _unique(_STRING, 2)}, {}),
]


@functools.lru_cache(maxsize=8)
def _favourites(vocabulary: Vocabulary) -> dict[str, NDArray[np.int64]]:
    def made_of(alphabet: bytes, longest: int) -> NDArray[np.int64]:
        tokens = vocabulary.tokens
        return np.flatnonzero([t and len(t) <= longest and not t.strip(alphabet) for t in tokens])

    return {"punctuation": made_of(b'"[]{},:', 8), "short": made_of(b'"[]{},:a0 ', 2)}


def walk(guide: Guide, budget: int, rng: random.Random) -> list[int]:
    """The tokens up to the stop token. It raises if a mask is empty, or the budget is overrun."""
    favourites, bitmask = _favourites(guide.vocabulary), allocate_bitmask(1, len(guide.vocabulary))
    matcher, taken = guide.matcher(max_tokens=budget), []
    while not matcher.is_finished:
        matcher.fill_bitmask(bitmask)
        (kind,) = rng.choices(list(_WEIGHTS), list(_WEIGHTS.values()))
        liked = favourites.get(kind, favourites["short"][:0])
        liked = liked[bitmask[0, liked >> 5] >> (liked & 31) & 1 == 1]
        token = int(rng.choice(liked)) if len(liked) else samplers.pick(bitmask[0], rng)
        if token is None or len(taken) == budget or not matcher.advance(token):
            raise AssertionError(f"no way on after {taken}, with a budget of {budget}")
        taken.append(token)
    return taken


def values(
    vocabulary: Vocabulary, count: int, schemas: Sequence[tuple[Any, Any]] = SCHEMAS
) -> Iterator[tuple[Any, Any]]:
    """A schema and a value, `count` times for each schema and each style of whitespace."""
    rng = random.Random(0)
    for schema, options in schemas:
        for whitespace in ("compact", "flexible"):
            guide = json_guide(schema, vocabulary, whitespace=whitespace, **options)
            for _ in range(count):
                tokens = walk(guide, guide.min_tokens() + rng.choice(_SPARE_TOKENS), rng)
                yield schema, json.loads(b"".join(vocabulary.tokens[t] or b"" for t in tokens))
