"""What the rows of a device benchmark decode. It needs no network and no data."""

import collections
import contextlib
import json
import random
import re
import sysconfig
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import sentences
from fastguide import Guide, Vocabulary, json_guide
from harness import inputs

VOCAB_SIZE = 128_256
SCHEMAS = 32
STEPS = 24
PLACES = 16  # Rows start at so many places in their instances, which makes all steps alike.


class Row(NamedTuple):
    schema: int
    prefix: list[int]  # Taken before the first step.
    script: list[int]  # A token for each step, and the one that follows them.


def made_up_vocabulary(size: int) -> Vocabulary:
    """From the words in Python's own library. Its last token stops."""
    counts = collections.Counter[bytes]()
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        counts.update(re.findall(rb" ?[A-Za-z]{2,12}| ?[^\w\s]{2,4}|\d{2,3}", path.read_bytes()))
    words = [word for word, _ in counts.most_common()]
    variants = (
        form for word in words for form in (word.upper(), word.title(), word + b"s", word[::-1])
    )
    tokens = list(dict.fromkeys([*(bytes([n]) for n in range(256)), *words, *variants]))[: size - 1]
    return Vocabulary([*tokens, *[None] * (size - len(tokens))], size - 1)


class Workload:
    """Schemas, with a guide and the tokens of one instance for each.

    The vocabulary is Llama 3's if it has that size and `llama-models` is installed.
    """

    def __init__(self, vocab_size: int) -> None:
        self.encoding: Any = None
        if vocab_size == VOCAB_SIZE:
            with contextlib.suppress(ImportError, metadata.PackageNotFoundError):
                self.encoding = inputs.llama3_tiktoken()
        if self.encoding:
            self.vocabulary = Vocabulary.from_tokenizer(self.encoding)
        else:
            self.vocabulary = made_up_vocabulary(vocab_size)
        self.stop_id = self.vocabulary.eos_token_ids[0]
        self._ids = {token: n for n, token in enumerate(self.vocabulary.tokens) if token}
        self.schemas: list[Any] = []
        self.guides: list[Guide] = []
        self._paths: list[list[int]] = []
        rng = random.Random(0)
        while len(self.schemas) < SCHEMAS:
            schema, instance = sentences.record(rng)
            if len(path := self.tokenize(json.dumps(instance).encode())) >= PLACES + STEPS:
                self.schemas.append(schema)
                self.guides.append(json_guide(schema, self.vocabulary, extra_keys=False))
                self._paths.append(path)

    def describe(self) -> str:
        whose = "Llama 3's" if self.encoding else "made up"
        return f"The vocabulary is {whose}, of {len(self.vocabulary):,} tokens."

    def tokenize(self, text: bytes) -> list[int]:
        """A made-up vocabulary has no tokenizer, so there the longest token wins."""
        if self.encoding:
            return self.encoding.encode_ordinary(text.decode())
        tokens = []
        while text:
            piece = next(text[:n] for n in range(16, 0, -1) if text[:n] in self._ids)
            tokens.append(self._ids[piece])
            text = text[len(piece) :]
        return tokens

    def rows(self, count: int) -> list[Row]:
        rng, rows = random.Random(0), []
        for number in range(count):
            schema, place = number % SCHEMAS, rng.randrange(PLACES)
            path = self._paths[schema]
            rows.append(Row(schema, path[:place], path[place : place + STEPS + 1]))
        return rows
