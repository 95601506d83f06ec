"""What a `Generator` tells about an output, beside its value."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fastguide.generation.transcript import Step


class FieldScore(NamedTuple):
    """How sure the model was of one value, and how well the format suited it there."""

    probability: float  # Of all the value's tokens, under their masks.
    allowed_mass: float  # The least at any of those tokens.

    @classmethod
    def of(cls, steps: Sequence[Step]) -> "FieldScore":
        return cls(
            math.exp(sum(step.logprob for step in steps)),
            min((step.allowed_mass for step in steps), default=1.0),
        )


@dataclass(frozen=True)
class Result:
    """One prompt's output, from `Generator.generate`.

    Attributes:
        value: What calling the generator would return, or None if the row failed.
        error: Why the row failed, or None.
        text: The output, or as much of it as was written.
        prompt_ids: What the model read before it wrote.
        token_ids: What the model wrote, with its stop token. They start with any end of the prompt
            that it wrote again. For a value that was repaired, they hold the model's own spelling.
        logprobs: For each token, its log-probability among those that the mask allowed.
        allowed_mass: For each token, the model's probability of all that the mask allowed.
        fields: From a JSON pointer to that value's `probability` and least `allowed_mass`.
        passes: How many forward passes the row took part in.
        attempts: How many answers it took, with retries. The other attributes are the last one's.

    Examples:
        >>> result = Generator(model, tokenizer).generate("Is 7 prime?", bool)
        >>> len(result.token_ids) == len(result.logprobs) == len(result.allowed_mass)
        True
    """

    value: Any = None
    error: Exception | None = None
    text: str = ""
    token_ids: list[int] = field(default_factory=list, repr=False)
    logprobs: list[float] = field(default_factory=list, repr=False)
    allowed_mass: list[float] = field(default_factory=list, repr=False)
    fields: dict[str, FieldScore] = field(default_factory=dict, repr=False)
    passes: int = 0
    prompt_ids: list[int] = field(default_factory=list, repr=False)
    attempts: int = field(default=1, repr=False)


class Probabilities(dict[Any, float]):
    """From each choice to its probability among the choices, the likeliest first."""

    def __init__(self, pairs: Iterable[tuple[Any, float]] = (), allowed_mass: float = 1.0) -> None:
        super().__init__(sorted(pairs, key=lambda pair: -pair[1]))
        self.allowed_mass = allowed_mass
        """The model's probability of answering with any of the choices, and then stopping."""
