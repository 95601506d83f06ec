"""The `Generator`: from a prompt to a typed value."""

import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tqdm.auto import tqdm

from fastguide.decoding.hf.warnings import describe_other_tokenizer, stop_ids_of
from fastguide.errors import warn
from fastguide.generation import workspaces
from fastguide.generation.calls import logits_width
from fastguide.generation.guides import Guides, instruction_for, tools_of
from fastguide.generation.job import Job, room_after
from fastguide.generation.prompts import Prompt, PromptEncoder, is_one_prompt
from fastguide.generation.scoring import log_likelihoods
from fastguide.generation.values import failure, values_so_far, warn_if_limited, whole_value
from fastguide.grammar import Grammar
from fastguide.grammar.choice import Choices, values_by_text
from fastguide.vocabulary import Vocabulary
from fastguide.vocabulary.vocabulary import checked_token_ids

_SAMPLING_OPTIONS = ("temperature", "top_k", "top_p", "min_p", "typical_p")
_REFUSED_OPTIONS = {
    "max_length": "give max_new_tokens",
    "num_return_sequences": "repeat the prompt",
    "return_dict_in_generate": "use model.generate with a guide",
    "streamer": "use generator.stream",
}
_PROGRESS_DELAY = 2  # Seconds.


class Generator:
    """Runs a transformers model, and returns values of the type that is asked for.

    Keep it between calls, since it keeps their guides. Use it from one thread at a time.

    Args:
        model: A model that can generate: decoder-only, encoder-decoder or vision.
        tokenizer: The model's tokenizer, or its multimodal processor.

    Raises:
        TypeError: The model cannot generate, or the tokenizer is not one of transformers.

    Examples:
        >>> generator = Generator(model, tokenizer)
        >>> generator("Is 7 prime?", bool) in (True, False)
        True
    """

    def __init__(self, model: Any, tokenizer: Any) -> None:
        if not hasattr(model, "generate"):
            hint = "load one with AutoModelForCausalLM.from_pretrained"
            if hasattr(tokenizer, "generate"):
                hint = "the arguments are swapped: the tokenizer comes second"
            raise TypeError(
                f"expected a model that can generate, got {type(model).__name__}; {hint}"
            )
        self._vocabulary = Vocabulary.from_tokenizer(tokenizer)
        if not hasattr(tokenizer, "apply_chat_template"):
            raise TypeError(
                f"expected a tokenizer from transformers, got {type(tokenizer).__name__}"
            )
        if message := describe_other_tokenizer(self._vocabulary, logits_width(model)):
            warn(message)
        self.model = model
        self.tokenizer = tokenizer
        known = (
            each for each in stop_ids_of(model.generation_config) if each < len(self._vocabulary)
        )
        self._stop_ids = sorted(known) or list(self._vocabulary.eos_token_ids)
        self._guides = Guides(tokenizer, self._stop_ids)

    def __repr__(self) -> str:
        name = self.model.name_or_path or type(self.model).__name__
        return f"<Generator for {name} on {self.model.device}>"

    def __call__(
        self,
        prompts: Prompt | Iterable[Prompt],
        output: object,
        *,
        max_new_tokens: int = 512,
        batch_size: int = 16,
        describe: bool = False,
        template_options: Mapping[str, Any] | None = None,
        as_text: bool = False,
        finish: bool = True,
        progress: bool | None = None,
        **options: Any,
    ) -> Any:
        """The value for one prompt, or a list with a value for each prompt.

        Args:
            prompts: A text or a chat, or a list of them.
            output: A Python type, a schema, a compiled regex, choices, a `Grammar` or a `Guide`.
            max_new_tokens: A budget. Each text is complete within it.
            batch_size: How many prompts run together.
            describe: Add the schema, with its descriptions, to the prompt.
            template_options: For the chat template, such as `enable_thinking`.
            as_text: Return the text, and not the value that it stands for.
            finish: If False, `max_new_tokens` cuts a text off, and its row fails.
            progress: Whether to show a bar. By default a slow list does, on a terminal.
            **options: For `model.generate`. Decoding is greedy unless they ask for sampling.

        Raises:
            GrammarError: The output is malformed, or cannot be enforced.
            ValueError: The budget is too small for any output, or a prompt that came alone failed.

        Warns:
            RowWarning: The budget changed a row's value. Or a row of a list failed, and its
                exception stands in its place.

        Examples:
            >>> prompts = ["Is 7 prime?", "Is 8 prime?"]
            >>> first, second = Generator(model, tokenizer)(prompts, ["yes", "no"])
        """
        job = self._job(output, max_new_tokens, describe, template_options, finish, options)
        is_one = is_one_prompt(prompts)
        listed: list[Any] = [prompts] if is_one else list(prompts)
        results: dict[int, Any] = {}
        tasks = []
        for number, prompt in enumerate(listed):
            try:
                tasks.append(job.task(number, prompt))
            except Exception as error:  # A chat template can raise anything.
                results[number] = failure(number, error, is_one)
        with _progress_bar(len(tasks), False if is_one else progress) as bar:
            for ended in job.run_whole(tasks, _positive(batch_size, "batch_size")):
                for task in ended:
                    try:
                        results[task.number] = whole_value(job, task, as_text)
                    except Exception as error:  # So can a validator.
                        results[task.number] = failure(task.number, error, is_one)
                    else:
                        warn_if_limited(task)
                bar.update(len(ended))
        return results[0] if is_one else [results[number] for number in range(len(listed))]

    def stream(
        self,
        prompt: Prompt,
        output: object,
        *,
        max_new_tokens: int = 512,
        describe: bool = False,
        template_options: Mapping[str, Any] | None = None,
        as_text: bool = False,
        finish: bool = True,
        **options: Any,
    ) -> Iterator[Any]:
        """Yield the value so far whenever it changes, as plain data, and last the whole value.

        It takes one prompt. Its other arguments, errors and warnings are those of a call.

        Examples:
            >>> for value in Generator(model, tokenizer).stream("Three primes:", list[int]):
            ...     last = value
        """
        job = self._job(output, max_new_tokens, describe, template_options, finish, options)
        return values_so_far(job, job.task(0, prompt), as_text)

    def classify(
        self,
        prompts: Prompt | Iterable[Prompt],
        choices: Choices,
        *,
        batch_size: int = 16,
        describe: bool = False,
        template_options: Mapping[str, Any] | None = None,
        progress: bool | None = None,
    ) -> Any:
        """A dict from each choice to its probability, the likeliest first; or a list of such dicts.

        It compares the model's likelihood of each whole choice and of a stop token after it.

        Args:
            prompts: A text or a chat, or a list of them.
            choices: Strings, a `Literal` or an `Enum`.
            batch_size: How many choices are scored together.
            describe: Add the choices to the prompt.
            template_options: For the chat template, such as `enable_thinking`.
            progress: Whether to show a bar. By default a slow list does, on a terminal.

        Raises:
            ValueError: The vocabulary cannot spell a choice, or a prompt that came alone is too
                long. In a list, such a prompt gets a `RowWarning`, and its error as its result.

        Examples:
            >>> chances = Generator(model, tokenizer).classify("Is 7 prime?", ["Yes", "No"])
            >>> round(sum(chances.values()), 6)
            1.0
        """
        values = values_by_text(choices)
        batch_size = _positive(batch_size, "batch_size")
        instruction = instruction_for(Grammar.choice(values)) if describe else ""
        encoder = PromptEncoder(self.tokenizer, instruction, template_options or {})
        replies = list(map(self._tokens_of, values))
        is_one = is_one_prompt(prompts)
        listed: list[Any] = [prompts] if is_one else list(prompts)
        results: list[Any] = []
        with _progress_bar(len(listed), False if is_one else progress) as bar:
            for number, prompt in enumerate(listed):
                try:
                    encoded = encoder.encode(prompt)
                    room_after(self.model, len(encoded.ids) + max(map(len, replies)))
                except Exception as error:
                    results.append(failure(number, error, is_one))
                    continue
                inputs = encoder.collate([encoded], self.model, self._stop_ids[0])
                logs = log_likelihoods(self.model, inputs, replies, self._stop_ids, batch_size)
                pairs = zip(values.values(), logs.softmax(0).tolist(), strict=True)
                results.append(dict(sorted(pairs, key=lambda pair: -pair[1])))
                bar.update()
        return results[0] if is_one else results

    def release(self) -> None:
        """Free the keys, values and CUDA graphs that are kept for the model between calls.

        Examples:
            >>> Generator(model, tokenizer).release()
        """
        workspaces.release(self.model)

    def _job(
        self,
        output: object,
        max_new_tokens: int,
        describe: bool,
        template_options: Mapping[str, Any] | None,
        finish: bool,
        options: dict[str, Any],
    ) -> Job:
        for name in options.keys() & _REFUSED_OPTIONS:
            raise TypeError(f"a Generator takes no {name}; {_REFUSED_OPTIONS[name]}")
        guide = self._guides.guide_to(output)
        if (
            guide.vocabulary is not self._vocabulary
            and guide.vocabulary.tokens != self._vocabulary.tokens
        ):
            raise ValueError("this guide was made for another tokenizer than the generator's")
        stop_ids = sorted({*self._stop_ids, *guide.eos_token_ids})
        if (given := options.get("eos_token_id")) is not None:
            stop_ids = list(checked_token_ids(given, len(self._vocabulary), "eos_token_id"))
        template_options = dict(template_options or {})
        if getattr(self.tokenizer, "chat_template", None) and (tools := tools_of(guide.grammar)):
            template_options.setdefault("tools", tools)
        instruction = instruction_for(guide.grammar) if describe else ""
        encoder = PromptEncoder(self.tokenizer, instruction, template_options)
        limit = _positive(max_new_tokens, "max_new_tokens")
        return Job(
            self.model, guide, encoder, stop_ids, limit, finish, self._with_defaults(options)
        )

    def _with_defaults(self, options: dict[str, Any]) -> dict[str, Any]:
        if options.get("temperature") == 0:  # transformers refuses it, and users mean greedy.
            options = {
                name: each for name, each in options.items() if name not in _SAMPLING_OPTIONS
            }
            options["do_sample"] = False
        if "stop_strings" in options:
            options = {"tokenizer": getattr(self.tokenizer, "tokenizer", self.tokenizer)} | options
        if "generation_config" in options:
            return options
        samples = any(name in options for name in _SAMPLING_OPTIONS)
        return {"do_sample": samples, "use_cache": True} | options  # Training often leaves it off.

    def _tokens_of(self, choice: str) -> list[int]:
        tokenizer = getattr(self.tokenizer, "tokenizer", self.tokenizer)
        spellings = self._vocabulary.tokens
        tokens: list[int] = tokenizer.encode(
            choice, add_special_tokens=False, split_special_tokens=True
        )
        if not all(spellings[token] for token in tokens):
            raise ValueError(f"this vocabulary cannot spell the choice {choice!r}")
        return tokens


def _positive(count: int, name: str) -> int:
    if operator.index(count) < 1:
        raise ValueError(f"{name} must be 1 or more, got {count}")
    return operator.index(count)


def _progress_bar(total: int, progress: bool | None) -> Any:
    if progress is None:
        return tqdm(total=total, unit="prompt", disable=None, delay=_PROGRESS_DELAY)
    return tqdm(total=total, unit="prompt", disable=not progress)
