"""The `Generator`: from a prompt to a typed value."""

import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tqdm.auto import tqdm

from fastguide.decoding.hf.warnings import describe_other_tokenizer, stop_ids_of
from fastguide.errors import RowWarning, warn
from fastguide.generation import workspaces
from fastguide.generation.calls import logits_width
from fastguide.generation.classifier import Classifier
from fastguide.generation.guides import Guides, tools_of
from fastguide.generation.instructions import Instruction, instruction_for
from fastguide.generation.job import Job
from fastguide.generation.prompts import Prompt, PromptEncoder, is_one_prompt
from fastguide.generation.repair.documents import Documents
from fastguide.generation.result import Result
from fastguide.generation.task import FIRST_STAGE, Task, Terms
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
_ONE_PLAIN_SEQUENCE = {"num_return_sequences": 1, "return_dict_in_generate": False}
_OVER_THE_CONFIG = {"num_beams": 1, "use_cache": True}  # Training often leaves the cache off.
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
        self._guides = Guides(tokenizer, self._vocabulary, self._stop_ids)

    def __repr__(self) -> str:
        name = self.model.name_or_path or type(self.model).__name__
        return f"<Generator for {name} on {self.model.device}>"

    def __call__(
        self,
        prompts: Prompt | Iterable[Prompt],
        output: object,
        *,
        max_new_tokens: int | None = None,
        batch_size: int = 16,
        describe: bool = False,
        template_options: Mapping[str, Any] | None = None,
        as_text: bool = False,
        finish: bool = True,
        repair: bool = True,
        progress: bool | None = None,
        **options: Any,
    ) -> Any:
        """The value for one prompt, or a list with a value for each prompt.

        Args:
            prompts: A text or a chat, or a list of them.
            output: A Python type, a schema, a compiled regex, choices, a `Grammar` or a `Guide`.
            max_new_tokens: A budget. Each text is complete within it. Without one, the model may
                write until its context is full.
            batch_size: How many prompts run together.
            describe: Add the schema, with its descriptions, to the prompt.
            template_options: For the chat template, such as `enable_thinking`.
            as_text: Return the text, and not the value that it stands for.
            finish: If False, `max_new_tokens` cuts a text off, and its row fails.
            repair: Where the format forces a date or a number against the model, ask for it again
                and convert the model's own spelling. If that cannot be done, the row fails.
            progress: Whether to show a bar. By default a slow list does, on a terminal.
            **options: For `model.generate`. Decoding is greedy unless they ask for sampling.

        Raises:
            GrammarError: The output is malformed, or cannot be enforced.
            CutOffError: A prompt that came alone looped, or its text ended before it was complete.
            ValueError: The budget is too small for any output, or a prompt that came alone failed.

        Warns:
            RowWarning: The budget changed a row's value. Or a row of a list failed, and its
                exception stands in its place.

        Examples:
            >>> prompts = ["Is 7 prime?", "Is 8 prime?"]
            >>> first, second = Generator(model, tokenizer)(prompts, ["yes", "no"])
        """
        job = self._job(output, max_new_tokens, describe, template_options, finish, repair, options)
        is_one = is_one_prompt(prompts)
        values = {
            number: _failure(number, error, is_one) if error else value
            for number, _, value, error in _outcomes(job, prompts, batch_size, as_text, progress)
        }
        return values[0] if is_one else [values[number] for number in range(len(values))]

    def generate(
        self,
        prompts: Prompt | Iterable[Prompt],
        output: object,
        *,
        max_new_tokens: int | None = None,
        batch_size: int = 16,
        describe: bool = False,
        template_options: Mapping[str, Any] | None = None,
        as_text: bool = False,
        finish: bool = True,
        repair: bool = True,
        progress: bool | None = None,
        **options: Any,
    ) -> Any:
        """A `Result` for one prompt, or a list with a `Result` for each prompt.

        Its arguments are those of a call. A row that fails has its error in its result, and
        neither raises nor warns.

        Examples:
            >>> result = Generator(model, tokenizer).generate("Is 7 prime?", bool)
            >>> result.error, result.text in ("true", "false")
            (None, True)
        """
        job = self._job(
            output, max_new_tokens, describe, template_options, finish, repair, options, True
        )
        results = {
            number: task.result(value, error) if task else Result(error=error)
            for number, task, value, error in _outcomes(job, prompts, batch_size, as_text, progress)
        }
        if is_one_prompt(prompts):
            return results[0]
        return [results[number] for number in range(len(results))]

    def stream(
        self,
        prompt: Prompt,
        output: object,
        *,
        max_new_tokens: int | None = None,
        describe: bool = False,
        template_options: Mapping[str, Any] | None = None,
        as_text: bool = False,
        finish: bool = True,
        repair: bool = True,
        **options: Any,
    ) -> Iterator[Any]:
        """Yield the value so far whenever it changes, as plain data, and last the whole value.

        It takes one prompt. Its other arguments, errors and warnings are those of a call. A date or
        a number appears only once it is whole, and needs no repair.

        Examples:
            >>> for value in Generator(model, tokenizer).stream("Is 7 prime?", ["yes", "no"]):
            ...     last = value
        """
        job = self._job(output, max_new_tokens, describe, template_options, finish, repair, options)
        return _values_so_far(job, job.task(0, prompt), as_text)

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

        It compares the model's likelihood of each whole choice and of a stop token after it. The
        dict's attribute `allowed_mass` is the sum of those likelihoods.

        Args:
            prompts: A text or a chat, or a list of them. A prefill is the start of the choice.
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
        instruction = instruction_for(Grammar.choice(values)) if describe else Instruction()
        encoder = PromptEncoder(self.tokenizer, instruction, template_options or {})
        classifier = Classifier(self.model, encoder, self._guides, values, self._stop_ids)
        is_one = is_one_prompt(prompts)
        listed: list[Any] = [prompts] if is_one else list(prompts)
        results: list[Any] = []
        with _progress_bar(len(listed), False if is_one else progress) as bar:
            for number, prompt in enumerate(listed):
                try:
                    question = classifier.question(prompt)
                except Exception as error:  # A chat template can raise anything.
                    results.append(_failure(number, error, is_one))
                else:
                    results.append(classifier.probabilities(question, batch_size))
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
        max_new_tokens: int | None,
        describe: bool,
        template_options: Mapping[str, Any] | None,
        finish: bool,
        repair: bool,
        options: dict[str, Any],
        scores_stop: bool = False,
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
        instruction = instruction_for(guide.grammar) if describe else Instruction()
        encoder = PromptEncoder(self.tokenizer, instruction, template_options)
        width = logits_width(self.model)
        limit = None if max_new_tokens is None else _positive(max_new_tokens, "max_new_tokens")
        # A budget that is too small for every prompt is the call's error, and not each row's.
        guide.matcher(
            max_tokens=limit if finish else None, eos_token_ids=stop_ids, vocab_size=width
        )
        terms = Terms(
            guide=guide,
            stop_ids=stop_ids,
            width=width,
            max_new_tokens=limit,
            finishes=finish,
            repairs=repair,
            first_stage=max(FIRST_STAGE, options.get("min_new_tokens") or 0),
            documents=Documents(guide),
            guides=self._guides,
        )
        return Job(self.model, terms, encoder, self._with_defaults(options), scores_stop)

    def _with_defaults(self, options: dict[str, Any]) -> dict[str, Any]:
        unset = [name for name in (*_SAMPLING_OPTIONS, "do_sample") if options.get(name) is None]
        options = {name: each for name, each in options.items() if name not in unset}
        if options.get("temperature") == 0:  # transformers refuses it, and users mean greedy.
            options = {
                name: each for name, each in options.items() if name not in _SAMPLING_OPTIONS
            }
            options["do_sample"] = False
        config = options.get("generation_config") or self.model.generation_config
        if options.get("stop_strings", config.stop_strings):
            options = {"tokenizer": getattr(self.tokenizer, "tokenizer", self.tokenizer)} | options
        if "generation_config" in options:
            return _ONE_PLAIN_SEQUENCE | options
        samples = any(name in options for name in _SAMPLING_OPTIONS)
        return _ONE_PLAIN_SEQUENCE | _OVER_THE_CONFIG | {"do_sample": samples} | options


def _outcomes(
    job: Job, prompts: Any, batch_size: int, as_text: bool, progress: bool | None
) -> Iterator[tuple[int, Task | None, Any, Exception | None]]:
    """Run the prompts. As each ends, yield its number, its task, and its value or its error."""
    batch_size = _positive(batch_size, "batch_size")
    is_one = is_one_prompt(prompts)
    tasks = []
    for number, prompt in enumerate([prompts] if is_one else prompts):
        try:
            tasks.append(job.task(number, prompt))
        except Exception as error:  # A chat template can raise anything.
            yield number, None, None, error
    with _progress_bar(len(tasks), False if is_one else progress) as bar:
        for ended in job.run_whole(tasks, batch_size):
            for task in ended:
                try:
                    value = task.value(as_text)
                except Exception as error:  # So can a validator.
                    yield task.number, task, None, error
                else:
                    yield task.number, task, value, None
            bar.update(len(ended))


def _values_so_far(job: Job, task: Task, as_text: bool) -> Iterator[Any]:
    last = None
    for ended in job.run([task], 1, streams=True):
        if not ended and (value := task.value_so_far(as_text)) != last:
            yield (last := value)
    yield task.value(as_text)


def _failure(number: int, error: Exception, is_alone: bool) -> Exception:
    """What stands in a list for a row that failed. A prompt that came alone raises instead."""
    if is_alone:
        raise error
    warn(RowWarning(number, f"it failed, and this error stands in its place: {error}"))
    return error


def _positive(count: int, name: str) -> int:
    if operator.index(count) < 1:
        raise ValueError(f"{name} must be 1 or more, got {count}")
    return operator.index(count)


def _progress_bar(total: int, progress: bool | None) -> Any:
    if progress is None:
        return tqdm(total=total, unit="prompt", disable=None, delay=_PROGRESS_DELAY)
    return tqdm(total=total, unit="prompt", disable=not progress)
