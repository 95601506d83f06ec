"""The probability of each choice as the whole answer to a prompt."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from fastguide.decoding.compiled import as_bytes
from fastguide.generation.guides import Guides
from fastguide.generation.healing import Healer, Start
from fastguide.generation.job import room_after
from fastguide.generation.prompts import Encoded, Prompt, PromptEncoder
from fastguide.generation.result import Probabilities
from fastguide.generation.scoring import log_likelihoods
from fastguide.masks.forced_tokens import tokenize


class Question(NamedTuple):
    prompt: Encoded
    context: list[int]
    replies: list[tuple[int, list[int]]]  # A choice's number, and the tokens of one spelling of it.


class Classifier:
    """`values` is from each choice's text to what stands for it in the result."""

    def __init__(
        self,
        model: Any,
        encoder: PromptEncoder,
        guides: Guides,
        values: Mapping[str, Any],
        stop_ids: list[int],
    ) -> None:
        self._model = model
        self._encoder = encoder
        self._values = values
        self._stop_ids = stop_ids
        self._vocabulary = guides.vocabulary
        self._whole_replies = [encoder.encode_reply(text, self._vocabulary) for text in values]
        self._healer = Healer(guides.guide_to(list(values)), model.config.is_encoder_decoder)

    def question(self, prompt: Prompt) -> Question:
        """Raises a `ValueError` if the prompt is too long, or no choice starts with its prefill."""
        encoded = self._encoder.encode(prompt)
        start = self._healer.start(encoded)
        is_fresh = not (encoded.prefix or encoded.is_plain_text)
        if is_fresh or self._model.config.is_encoder_decoder:
            replies = list(enumerate(self._whole_replies))
        else:
            replies = self._continuations(start)
        room_after(self._model, len(start.ids) + max(len(tokens) for _, tokens in replies))
        return Question(encoded, start.ids, replies)

    def probabilities(self, question: Question, batch_size: int) -> Probabilities:
        prompt, context, replies = question
        inputs = self._encoder.collate([prompt], [context], self._model, self._stop_ids[0])
        numbers, spellings = zip(*replies, strict=True)
        logs = log_likelihoods(self._model, inputs, spellings, self._stop_ids, batch_size)
        shares = logs.new_zeros(len(self._values))
        shares.index_add_(0, torch.tensor(numbers), logs.softmax(0))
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
