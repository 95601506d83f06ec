"""What the prompts of one call share, if they have the same output."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from transformers import GenerationConfig

from fastguide.decoding.guide import Guide
from fastguide.generation.calls import logits_width
from fastguide.generation.guides import ByIdentity, Guides, tools_of
from fastguide.generation.healing import Healer
from fastguide.generation.instructions import Instruction, instruction_for
from fastguide.generation.prompts import Encoded, PromptEncoder
from fastguide.generation.repair.documents import Documents
from fastguide.generation.settings import Settings
from fastguide.generation.task import FIRST_STAGE, Task, Terms
from fastguide.vocabulary.vocabulary import checked_token_ids

# Each counts from the start of a call's output, and so would act again on a row that resumes one.
_COUNTING_OPTIONS = (
    "begin_suppress_tokens",
    "forced_bos_token_id",
    "forced_eos_token_id",
    "min_length",
    "min_new_tokens",
)
_UNSTATED_ROOM = 1 << 17  # For a model that has no longest context, as a recurrent one.


class Job:
    """The rows of jobs with an equal `key` can share a call of `model.generate`.

    Raises:
        ValueError: The guide, the settings and the model do not fit together.
    """

    def __init__(self, model: Any, guides: Guides, guide: Guide, settings: Settings) -> None:
        vocabulary, tokenizer = guides.vocabulary, guides.tokenizer
        if guide.vocabulary is not vocabulary and guide.vocabulary.tokens != vocabulary.tokens:
            raise ValueError("this guide was made for another tokenizer than the generator's")
        self.settings = settings
        self._model = model
        options = settings.generate_options(model, tokenizer)
        stop_ids = sorted({*guides.stop_ids, *guide.eos_token_ids})
        if (given := options.get("eos_token_id")) is not None:
            stop_ids = list(checked_token_ids(given, len(vocabulary), "eos_token_id"))
        self._options: dict[str, Any] = options | {"eos_token_id": stop_ids}
        self._options.setdefault("pad_token_id", stop_ids[0])
        template_options = dict(settings.template_options or {})
        uses_template = settings.use_template and getattr(tokenizer, "chat_template", None)
        if uses_template and (tools := tools_of(guide.grammar)):
            template_options.setdefault("tools", tools)
        instruction = instruction_for(guide.grammar) if settings.describe else Instruction()
        self.encoder = PromptEncoder(
            tokenizer, instruction, template_options, settings.use_template
        )
        self.key = _frozen([self._options, template_options])
        self._terms = Terms(
            guide=guide,
            stop_ids=stop_ids,
            width=logits_width(model),
            max_new_tokens=settings.max_new_tokens,
            finishes=settings.finish,
            repairs=settings.repair,
            scores_stop=settings.as_result,
            first_stage=max(FIRST_STAGE, options.get("min_new_tokens") or 0),
            documents=Documents(guide),
            guides=guides,
        )
        # A budget that is too small for every prompt is the call's error, and not each row's.
        budget = settings.max_new_tokens if settings.finish else None
        guide.matcher(max_tokens=budget, eos_token_ids=stop_ids, vocab_size=self._terms.width)
        self._by_guide: dict[Guide, tuple[Terms, Healer]] = {}
        config = options.get("generation_config") or model.generation_config
        self.counting_options = [
            name for name in _COUNTING_OPTIONS if options.get(name, getattr(config, name, None))
        ]

    def task(self, number: int, prompt: Encoded, sample: int) -> Task:
        room = room_after(self._model, len(prompt.ids))
        terms, healer = self._terms_after(prompt)
        start = healer.start(prompt)
        given = self.settings.seed
        seed = None if given is None else hash((given, sample, *prompt.ids))
        return Task(terms, number, prompt, start, room + len(prompt.ids) - len(start.ids), seed)

    def arguments(
        self, prompts: Sequence[Encoded], contexts: Sequence[list[int]], limit: int, resumes: bool
    ) -> dict[str, Any]:
        """Those of `model.generate`, for rows with these contexts and this limit."""
        unset = self.counting_options
        if not resumes:  # Without a budget, the row's limit is not the output's.
            has_budget = self.settings.max_new_tokens is not None
            unset = [name for name in unset if name == "forced_eos_token_id" and not has_budget]
        inputs = self.encoder.collate(prompts, contexts, self._model, self._options["pad_token_id"])
        return self._options | dict.fromkeys(unset) | {"max_new_tokens": limit} | inputs

    def _terms_after(self, prompt: Encoded) -> tuple[Terms, Healer]:
        guide = self._terms.guides.after(self._terms.guide, prompt.before_reply)
        if guide not in self._by_guide:
            terms = replace(self._terms, guide=guide, documents=Documents(guide))
            self._by_guide[guide] = terms, Healer(guide, self._model.config.is_encoder_decoder)
        return self._by_guide[guide]


def _frozen(option: object) -> Hashable:
    if isinstance(option, Mapping):
        return frozenset((name, _frozen(each)) for name, each in option.items())
    if isinstance(option, list | tuple):
        return tuple(map(_frozen, option))
    is_plain = option is None or isinstance(option, int | float | str | GenerationConfig)
    return repr(option) if is_plain else ByIdentity(option)


def room_after(model: Any, length: int) -> int:
    """How many tokens the model can write after a prompt."""
    config = model.config.get_text_config(decoder=True)
    context = getattr(config, "max_position_embeddings", None)
    if not context:
        return _UNSTATED_ROOM
    if length >= context:
        raise ValueError(f"the prompt has {length} tokens, and the model reads only {context}")
    return int(context) - (1 if model.config.is_encoder_decoder else length)
