"""The probability of each choice as the whole answer to a prompt, or to a question about it."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from fastguide.decoding.compiled import as_bytes
from fastguide.generation import model_probe, routes, scoring, tree_scoring
from fastguide.generation.guides import Guides
from fastguide.generation.healing import Healer, Start
from fastguide.generation.instructions import Instruction, instruction_for
from fastguide.generation.job import room_after
from fastguide.generation.packed_model import UnservedError
from fastguide.generation.prompts import Encoded, Prompt, PromptEncoder, with_question
from fastguide.generation.result import Probabilities
from fastguide.generation.tree_scoring import Reply
from fastguide.grammar import Grammar
from fastguide.grammar.choice import Choices, values_by_text
from fastguide.masks.forced_tokens import tokenize


class Asked(NamedTuple):
    """One question about one prompt."""

    question: "Question"
    prompt: Encoded
    numbers: list[int]  # By reply, the choice that it spells.
    replies: list[Reply]


class Question:
    """One set of choices. With no `text`, each prompt asks the question itself."""

    def __init__(
        self,
        model: Any,
        guides: Guides,
        text: str | None,
        choices: Choices,
        describe: bool,
        template_options: Mapping[str, Any],
        use_template: bool,
    ) -> None:
        self.text = text
        self._model = model
        self._values = values = values_by_text(choices)
        instruction = instruction_for(Grammar.choice(values)) if describe else Instruction()
        self.encoder = PromptEncoder(guides.tokenizer, instruction, template_options, use_template)
        self._vocabulary = guides.vocabulary
        self._whole_replies = [self.encoder.encode_reply(each, self._vocabulary) for each in values]
        self._healer = Healer(guides.guide_to(list(values)), model.config.is_encoder_decoder)

    def about(self, prompt: Prompt) -> Asked:
        """Raises a `ValueError` if the prompt is too long, or no choice starts with its prefill."""
        whole = prompt if self.text is None else with_question(prompt, self.text)
        encoded = self.encoder.encode(whole)
        start = self._healer.start(encoded)
        is_fresh = not (encoded.prefix or encoded.is_plain_text)
        if is_fresh or self._model.config.is_encoder_decoder:
            spellings = list(enumerate(self._whole_replies))
        else:
            spellings = self._continuations(start)
        room_after(self._model, len(start.ids) + max(len(tokens) for _, tokens in spellings))
        numbers = [number for number, _ in spellings]
        return Asked(self, encoded, numbers, [Reply(start.ids, tokens) for _, tokens in spellings])

    def probabilities(self, asked: Asked, logs: torch.Tensor) -> Probabilities:
        shares = logs.new_zeros(len(self._values))
        shares.index_add_(0, torch.tensor(asked.numbers), logs.softmax(0))
        pairs = zip(self._values.values(), shares.tolist(), strict=True)
        return Probabilities(pairs, allowed_mass=logs.logsumexp(0).exp().item())

    def _continuations(self, start: Start) -> list[tuple[int, list[int]]]:
        """Each choice that can follow the prompt, tokenized together with that prompt's end."""
        pieces = self._vocabulary.tokens
        before = b"".join(pieces[each] or b"" for each in start.ids[-4:] if each < len(pieces))
        spaces = (b"", b" ") if start.may_have_space else (b"",)
        rests = [
            (number, start.healed + space + text.removeprefix(start.prefix))
            for number, text in enumerate(map(as_bytes, self._values))
            if text.startswith(start.prefix)
            for space in spaces
        ]
        return [(number, [*tokenize(self._vocabulary, before, rest)]) for number, rest in rests]


class Classifier:
    """It scores in one tree where the model can, and else on the model's own cache."""

    def __init__(self, model: Any, stop_ids: list[int], batch_size: int) -> None:
        self._model = model
        self._stop_ids = stop_ids
        self._batch_size = batch_size

    def answers(self, prompts: Sequence[list[Asked]]) -> list[list[Probabilities]]:
        """For each prompt, the answer to each of its questions."""
        asked = [each for prompt in prompts for each in prompt]
        if not asked:
            return []
        logs = self._in_a_tree(asked)
        # In a shared pass, one prompt's overflow reaches the others through a weight of 0.
        if logs is None or logs.isnan().any():
            logs = torch.cat([part for prompt in prompts for part in self._on_the_cache(prompt)])
        parts = iter(torch.split(logs, [len(each.replies) for each in asked]))
        return [[each.question.probabilities(each, next(parts)) for each in own] for own in prompts]

    def _in_a_tree(self, asked: list[Asked]) -> torch.Tensor | None:
        if self._model.config.is_encoder_decoder or any(each.prompt.has_media for each in asked):
            return None
        replies = [reply for each in asked for reply in each.replies]
        longest = max(len(reply.context) + len(reply.tokens) for reply in replies)
        inputs = self._inputs(asked[0], replies[0].context)
        call = routes.call_for_slots(self._model, inputs | scoring.options_for(self._stop_ids))
        if call and longest <= routes.steady_length(self._model):
            products = model_probe.slot_route(call.model).products
            with contextlib.suppress(UnservedError):
                return tree_scoring.log_likelihoods(call.model, products, replies, self._stop_ids)
        return None

    def _on_the_cache(self, asked: list[Asked]) -> Iterator[torch.Tensor]:
        """A decoder reads the start that one prompt's questions share only once."""
        is_seq2seq = self._model.config.is_encoder_decoder
        for group in [[each] for each in asked] if is_seq2seq else [asked]:
            replies = [reply for each in group for reply in each.replies]
            start = scoring.shared_start(replies)
            if not start:
                yield from (part for each in group for part in self._on_the_cache([each]))
                continue
            inputs = self._inputs(group[0], start)
            rests = [Reply(context[len(start) :], tokens) for context, tokens in replies]
            yield scoring.log_likelihoods(
                self._model, inputs, rests, self._stop_ids, self._batch_size
            )

    def _inputs(self, asked: Asked, context: list[int]) -> dict[str, Any]:
        encoder = asked.question.encoder
        return encoder.collate([asked.prompt], [context], self._model, self._stop_ids[0])
