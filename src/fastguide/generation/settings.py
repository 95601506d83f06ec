"""The options of one call of a `Generator`, checked."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

_SAMPLING_OPTIONS = ("temperature", "top_k", "top_p", "min_p", "typical_p")
_REFUSED_OPTIONS = {
    "batch_size": "give it to the Generator",
    "max_length": "give max_new_tokens",
    "num_return_sequences": "give n",
    "return_dict_in_generate": "use generator.generate, or model.generate with a guide",
    "streamer": "use generator.stream",
}
_ONE_PLAIN_SEQUENCE = {"num_return_sequences": 1, "return_dict_in_generate": False}
_OVER_THE_CONFIG = {"num_beams": 1, "use_cache": True}  # Training often leaves the cache off.


@dataclass(frozen=True, kw_only=True)
class Settings:
    """They are as `Generator.__call__` describes them."""

    max_new_tokens: int | None = None
    n: int | None = None
    seed: int | None = None
    retries: int = 0
    describe: bool = False
    use_template: bool = True
    template_options: Mapping[str, Any] | None = None
    as_text: bool = False
    finish: bool = True
    repair: bool = True
    as_result: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)  # For `model.generate`.

    def __post_init__(self) -> None:
        for name in self.options.keys() & _REFUSED_OPTIONS:
            raise TypeError(f"this call takes no {name}; {_REFUSED_OPTIONS[name]}")
        for name, least in (("max_new_tokens", 1), ("n", 1), ("retries", 0), ("seed", 0)):
            if (count := getattr(self, name)) is not None:
                object.__setattr__(self, name, at_least(least, count, name))

    @classmethod
    def among(cls, arguments: Mapping[str, Any], **others: Any) -> "Settings":
        """The settings among the arguments of one of the generator's methods."""
        names = {each.name for each in fields(cls)} & arguments.keys()
        return cls(**{name: arguments[name] for name in names}, **others)

    def generate_options(self, model: Any, tokenizer: Any) -> dict[str, Any]:
        """The options for `model.generate`, with a generator's own defaults."""
        options = {
            name: each
            for name, each in self.options.items()
            if each is not None or name not in (*_SAMPLING_OPTIONS, "do_sample")
        }
        if options.get("temperature") == 0:  # transformers refuses it, and users mean greedy.
            options = {name: options[name] for name in options if name not in _SAMPLING_OPTIONS}
            options["do_sample"] = False
        config = options.get("generation_config") or model.generation_config
        if options.get("stop_strings", config.stop_strings):
            options = {"tokenizer": getattr(tokenizer, "tokenizer", tokenizer)} | options
        has_samples = (self.n or 1) > 1
        if "generation_config" not in options:
            samples = has_samples or any(name in options for name in _SAMPLING_OPTIONS)
            options = _OVER_THE_CONFIG | {"do_sample": samples} | options
        if has_samples and not options.get("do_sample", config.do_sample):
            raise ValueError(f"n={self.n} needs sampling, since greedy outputs are all the same")
        return _ONE_PLAIN_SEQUENCE | options


def at_least(least: int, count: int, name: str) -> int:
    if operator.index(count) < least:
        raise ValueError(f"{name} must be {least} or more, got {count}")
    return operator.index(count)
