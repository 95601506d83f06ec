"""The `Generator`: from a prompt to a typed value."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from typing import Any

from tqdm.auto import tqdm

from fastguide.decoding.hf.warnings import describe_other_tokenizer
from fastguide.errors import warn
from fastguide.generation import workspaces
from fastguide.generation.calls import logits_width
from fastguide.generation.classifier import Classifier, Question
from fastguide.generation.guides import Guides, is_one_output
from fastguide.generation.job import Job
from fastguide.generation.prompts import Prompt, is_one_prompt
from fastguide.generation.request import Request, failure, requests_for
from fastguide.generation.scheduler import run_all, values_so_far
from fastguide.generation.settings import Settings, at_least
from fastguide.generation.submissions import Submissions
from fastguide.grammar.choice import Choices

_PROGRESS_DELAY = 2  # Seconds.


class Generator:
    """Runs a transformers model, and returns values of the type that is asked for.

    Keep it between calls, since it keeps their guides. Requests from several threads share their
    forward passes if they come through `submit`.

    Args:
        model: A model that can generate: decoder-only, encoder-decoder or vision.
        tokenizer: The model's tokenizer, or its multimodal processor.
        batch_size: How many outputs are written together.
        max_pending: How many submitted requests may be waiting or running.

    Raises:
        TypeError: The model cannot generate, or the tokenizer is not one of transformers.

    Examples:
        >>> generator = Generator(model, tokenizer)
        >>> generator("Is 7 prime?", bool) in (True, False)
        True
    """

    def __init__(
        self, model: Any, tokenizer: Any, *, batch_size: int = 16, max_pending: int = 1024
    ) -> None:
        if not hasattr(model, "generate"):
            hint = "load one with AutoModelForCausalLM.from_pretrained"
            if hasattr(tokenizer, "generate"):
                hint = "the arguments are swapped: the tokenizer comes second"
            raise TypeError(
                f"expected a model that can generate, got {type(model).__name__}; {hint}"
            )
        self._guides = Guides(model, tokenizer)
        if not hasattr(tokenizer, "apply_chat_template"):
            raise TypeError(
                f"expected a tokenizer from transformers, got {type(tokenizer).__name__}"
            )
        if message := describe_other_tokenizer(self._guides.vocabulary, logits_width(model)):
            warn(message)
        self.model = model
        self.tokenizer = tokenizer
        self._batch_size = at_least(1, batch_size, "batch_size")
        self._submissions = Submissions(self._batch_size, at_least(1, max_pending, "max_pending"))

    def __repr__(self) -> str:
        name = self.model.name_or_path or type(self.model).__name__
        return f"<Generator for {name} on {self.model.device}>"

    def __call__(
        self,
        prompts: Prompt | Iterable[Prompt],
        output: object,
        *,
        max_new_tokens: int | None = None,
        n: int | None = None,
        seed: int | None = None,
        retries: int = 0,
        batch_size: int | None = None,
        describe: bool = False,
        use_template: bool = True,
        template_options: Mapping[str, Any] | None = None,
        as_text: bool = False,
        finish: bool = True,
        repair: bool = True,
        progress: bool | None = None,
        **options: Any,
    ) -> Any:
        """The value for one prompt, or a list with a value for each prompt.

        Args:
            prompts: A text, a chat or a list of token ids; or a list of such prompts.
            output: A Python type, a schema, a compiled regex, choices, a `Grammar` or a `Guide`;
                or a list with one of these for each prompt.
            max_new_tokens: A budget. Each text is complete within it. Without one, the model may
                write until its context is full.
            n: Give a list of so many samples in place of each value.
            seed: With it, a prompt's samples depend on nothing else that is running.
            retries: How often the model may answer again, after it has seen a validator's refusal.
            batch_size: How many outputs are written together. By default the generator's own.
            describe: Add the schema, with its descriptions, to the prompt.
            use_template: If False, the model reads a text as it is, without the chat template.
            template_options: For the chat template, such as `enable_thinking`.
            as_text: Return the text, and not the value that it stands for.
            finish: If False, `max_new_tokens` cuts a text off, and its row fails.
            repair: Where the format forces a date or a number against the model, ask for it again
                and convert the model's own spelling. If that cannot be done, the row fails.
            progress: Whether to show a bar. By default a slow list does, on a terminal.
            **options: For `model.generate`. Decoding is greedy unless they, or `n`, ask to sample.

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
        settings = Settings.among(locals())
        is_alone = is_one_prompt(prompts) and n is None
        give = functools.partial(Request.value_or_error, is_alone=is_alone)
        return self._run(prompts, output, settings, batch_size, progress, give)

    def generate(
        self,
        prompts: Prompt | Iterable[Prompt],
        output: object,
        *,
        max_new_tokens: int | None = None,
        n: int | None = None,
        seed: int | None = None,
        retries: int = 0,
        batch_size: int | None = None,
        describe: bool = False,
        use_template: bool = True,
        template_options: Mapping[str, Any] | None = None,
        as_text: bool = False,
        finish: bool = True,
        repair: bool = True,
        progress: bool | None = None,
        **options: Any,
    ) -> Any:
        """As a call, with the same arguments, but a `Result` stands in place of each value.

        A row that fails has its error in its result, and neither raises nor warns.

        Examples:
            >>> result = Generator(model, tokenizer).generate("Is 7 prime?", bool)
            >>> result.error, result.text in ("true", "false")
            (None, True)
        """
        settings = Settings.among(locals(), as_result=True)
        return self._run(prompts, output, settings, batch_size, progress, Request.result)

    def submit(
        self,
        prompt: Prompt,
        output: object,
        *,
        max_new_tokens: int | None = None,
        n: int | None = None,
        seed: int | None = None,
        retries: int = 0,
        describe: bool = False,
        use_template: bool = True,
        template_options: Mapping[str, Any] | None = None,
        as_text: bool = False,
        as_result: bool = False,
        finish: bool = True,
        repair: bool = True,
        **options: Any,
    ) -> Future[Any]:
        """Start a request, and return a future of what a call would give for its one prompt.

        Any thread may call it. The request joins the running batch as soon as a place is free, and
        the future's `cancel` ends it, even then. With `as_result`, the future has what `generate`
        would give.

        Raises:
            queue.Full: `max_pending` requests are waiting or running.
            GrammarError: The output is malformed, or cannot be enforced.
            ValueError: The budget is too small for any output. Other errors are the future's.

        Examples:
            >>> future = Generator(model, tokenizer).submit("Is 7 prime?", bool)
            >>> future.result() in (True, False)
            True
        """

        def outcome() -> object:
            given = [
                each.result() if as_result else each.value_or_error(is_alone=n is None)
                for each in requests
            ]
            return given[0] if n is None else given

        requests = requests_for(self._job(output, Settings.among(locals())), 0, prompt)
        return self._submissions.submit(self.model, requests, outcome)

    def stream(
        self,
        prompt: Prompt,
        output: object,
        *,
        max_new_tokens: int | None = None,
        seed: int | None = None,
        retries: int = 0,
        describe: bool = False,
        use_template: bool = True,
        template_options: Mapping[str, Any] | None = None,
        as_text: bool = False,
        finish: bool = True,
        repair: bool = True,
        **options: Any,
    ) -> Iterator[Any]:
        """Yield the value so far whenever it changes, as plain data, and last the whole value.

        It takes one prompt. Its other arguments, errors and warnings are those of a call. A date or
        a number appears only once it is whole, and needs no repair. A retry starts a new value.

        Examples:
            >>> for value in Generator(model, tokenizer).stream("Is 7 prime?", ["yes", "no"]):
            ...     last = value
        """
        (request,) = requests_for(self._job(output, Settings.among(locals())), 0, prompt)
        if request.error:
            raise request.error
        return _stream(self.model, request)

    def classify(
        self,
        prompts: Prompt | Iterable[Prompt],
        choices: Choices | Mapping[str, Choices],
        *,
        batch_size: int | None = None,
        describe: bool = False,
        use_template: bool = True,
        template_options: Mapping[str, Any] | None = None,
        progress: bool | None = None,
    ) -> Any:
        """A dict from each choice to its probability, the likeliest first; or a list of such dicts.

        It compares the model's likelihood of each whole choice and of a stop token after it. The
        dict's attribute `allowed_mass` is the sum of those likelihoods.

        Args:
            prompts: A prompt, as in a call, or a list of them. A prefill starts the choice.
            choices: Strings, a `Literal` or an `Enum`. Or a dict from questions to their choices.
                Each question is then asked after the prompt, which is read only once, and each
                prompt gets a dict from the questions to their probabilities.
            batch_size: How many prompts are scored together. By default the generator's own.
            describe: Add the choices to the prompt.
            use_template: If False, the model reads a text as it is, without the chat template.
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
        size = self._size(batch_size)
        options = template_options or {}
        questions = [
            Question(self.model, self._guides, text, own, describe, options, use_template)
            for text, own in _pairs(choices)
        ]
        classifier = Classifier(self.model, self._guides.stop_ids, size)
        is_one = is_one_prompt(prompts)
        listed: list[Any] = [prompts] if is_one else list(prompts)
        results: dict[int, Any] = {}
        with _progress_bar(len(listed), False if is_one else progress) as bar:
            for start in range(0, len(listed), size):
                asked = {}
                for number, prompt in enumerate(listed[start : start + size], start):
                    try:
                        asked[number] = [question.about(prompt) for question in questions]
                    except Exception as error:  # A chat template can raise anything.
                        results[number] = failure(number, error, is_one)
                for number, found in zip(asked, classifier.answers([*asked.values()]), strict=True):
                    by_text = dict(zip((each.text for each in questions), found, strict=True))
                    results[number] = by_text.get(None, by_text)
                bar.update(len(results) - start)
        return results[0] if is_one else [results[number] for number in range(len(listed))]

    def release(self) -> None:
        """Free the keys, values and CUDA graphs that are kept for the model between calls.

        Examples:
            >>> Generator(model, tokenizer).release()
        """
        workspaces.release(self.model)

    def _run(
        self,
        prompts: Any,
        output: Any,
        settings: Settings,
        batch_size: int | None,
        progress: bool | None,
        give: Callable[[Request], object],
    ) -> Any:
        is_shared = is_one_output(output)
        jobs = self._jobs([output] if is_shared else output, settings)
        is_one = is_one_prompt(prompts)
        listed = [prompts] if is_one else list(prompts)
        if is_shared:
            jobs *= len(listed)
        if len(jobs) != len(listed):
            raise ValueError(
                f"a list of outputs needs one for each of the {len(listed)} prompts, but has "
                f"{len(jobs)}; for a choice between types, pass their union"
            )
        requests = (
            request
            for number, (job, prompt) in enumerate(zip(jobs, listed, strict=True))
            for request in requests_for(job, number, prompt)
        )
        count = settings.n or 1
        samples: list[list[object]] = [[None] * count for _ in listed]
        with _progress_bar(count * len(listed), False if is_one else progress) as bar:
            for ended in run_all(self.model, requests, self._size(batch_size)):
                for request in ended:
                    samples[request.number][request.sample] = give(request)
                    bar.update()
        values = samples if settings.n else [own[0] for own in samples]
        return values[0] if is_one else values

    def _jobs(self, outputs: Iterable[object], settings: Settings) -> list[Job]:
        """A job for each output. Equal ones share theirs."""
        job_for = functools.cache(lambda guide: self._job(guide, settings))
        return [job_for(self._guides.guide_to(each)) for each in outputs]

    def _job(self, output: object, settings: Settings) -> Job:
        return Job(self.model, self._guides, self._guides.guide_to(output), settings)

    def _size(self, batch_size: int | None) -> int:
        return self._batch_size if batch_size is None else at_least(1, batch_size, "batch_size")


def _stream(model: Any, request: Request) -> Iterator[Any]:
    yield from values_so_far(model, request)
    yield request.value_or_error(is_alone=True)


def _pairs(choices: Any) -> list[tuple[str | None, Choices]]:
    """Each question's text, if it has one, and its choices."""
    if not isinstance(choices, Mapping):
        return [(None, choices)]
    if not choices or not all(isinstance(question, str) for question in choices):
        raise TypeError("a dict of questions needs at least one, each a str, as its keys")
    return list(choices.items())


def _progress_bar(total: int, progress: bool | None) -> Any:
    if progress is None:
        return tqdm(total=total, unit="prompt", disable=None, delay=_PROGRESS_DELAY)
    return tqdm(total=total, unit="prompt", disable=not progress)
