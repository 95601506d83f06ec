"""A decoding loop for transformers that feeds forced tokens to the model in one pass."""

from typing import Any

import torch

from fastguide import Guide, Matcher, mask_logits


def generate(
    model: Any, matcher: Matcher | Guide, *inputs: Any, streamer: Any = None, **options: Any
) -> torch.Tensor:
    """`model.generate` for one sequence, greedy or sampled, which skips the forced steps.

    Args:
        model: A model that can generate.
        matcher: It is advanced through the output, so it can be asked `is_finished` and
            `was_limited` afterwards. Its budget is the default `max_new_tokens`. A guide stands
            for a new matcher without a budget.
        inputs, streamer, options: As for `model.generate`.
    """
    matcher = matcher.matcher() if isinstance(matcher, Guide) else matcher
    if not isinstance(matcher, Matcher):
        raise TypeError(f"expected a Matcher or a Guide, got {type(matcher).__name__}")
    if matcher.tokens_left is not None and "max_length" not in options:
        options.setdefault("max_new_tokens", matcher.tokens_left)
    loop = _Loop(matcher, streamer)
    output: torch.Tensor = model.generate(*inputs, custom_generate=loop.run, **options)
    return output


class _Loop:
    def __init__(self, matcher: Matcher, streamer: Any) -> None:
        self._matcher, self._streamer = matcher, streamer

    def run(
        self,
        model: Any,
        input_ids: torch.Tensor,
        logits_processor: Any,
        stopping_criteria: Any,
        generation_config: Any,
        **model_kwargs: Any,
    ) -> torch.Tensor:
        if len(input_ids) != 1 or generation_config.return_dict_in_generate:
            raise ValueError(
                "this loop serves one sequence, without beams or return_dict_in_generate; "
                "pass logits_processor=[guide.processor()] to model.generate instead"
            )
        if self._streamer:
            self._streamer.put(input_ids.cpu())
        before, after = _around_the_mask(logits_processor)
        # The prompt goes in alone, since it may hold images or be given as embeddings.
        outputs = model._prefill(input_ids, generation_config, model_kwargs)  # noqa: SLF001
        while True:
            tokens = self._matcher.forced_tokens()
            if not tokens:
                scores = outputs.logits[:, -1].to(input_ids.device, torch.float32, copy=True)
                mask_logits(
                    scores := before(input_ids, scores), [self._matcher], override_bans=True
                )
                tokens = [_choose(after(input_ids, scores), generation_config.do_sample)]
            length = input_ids.shape[1]
            while tokens:
                input_ids, is_over = self._append(input_ids, tokens, stopping_criteria)
                if is_over:
                    if self._streamer:
                        self._streamer.end()
                    return input_ids
                tokens = self._matcher.forced_tokens()
            outputs = _forward(model, input_ids, input_ids.shape[1] - length, outputs, model_kwargs)

    def _append(
        self, input_ids: torch.Tensor, tokens: list[int], stopping_criteria: Any
    ) -> tuple[torch.Tensor, bool]:
        """The longer sequence, and whether it is over."""
        for token in tokens:
            if not self._matcher.advance(token):
                raise ValueError(f"a logits processor brought back the masked token {token}")
            input_ids = torch.cat([input_ids, input_ids.new_tensor([[token]])], dim=1)
            if self._streamer:
                self._streamer.put(torch.tensor([token]))
            if self._matcher.is_finished or stopping_criteria(input_ids, None).item():
                return input_ids, True
        return input_ids, False


def _around_the_mask(processors: Any) -> tuple[Any, Any]:
    """As in `generate`, the mask comes before temperature, top-k and the other warpers."""
    warpers = (n for n, each in enumerate(processors) if type(each).__name__.endswith("Warper"))
    first = next(warpers, len(processors))
    return type(processors)(processors[:first]), type(processors)(processors[first:])


def _choose(scores: torch.Tensor, is_sampled: bool) -> int:
    return int(torch.multinomial(scores.softmax(-1), 1) if is_sampled else scores.argmax())


def _forward(
    model: Any, input_ids: torch.Tensor, count: int, outputs: Any, model_kwargs: dict[str, Any]
) -> Any:
    """Feed the last `count` tokens."""
    is_seq2seq = model.config.is_encoder_decoder
    model_kwargs.update(
        model._update_model_kwargs_for_generation(outputs, model_kwargs, is_seq2seq, count)  # noqa: SLF001
    )
    length = count if model_kwargs["use_cache"] else None
    inputs = model.prepare_inputs_for_generation(
        input_ids, next_sequence_length=length, **model_kwargs
    )
    return model(**inputs, return_dict=True)
