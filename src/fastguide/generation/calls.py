"""What `model.generate` makes of its arguments, taken from it just before its loop would start."""

from dataclasses import dataclass
from typing import Any

import torch
from transformers import Cache, DynamicCache, EncoderDecoderCache, GenerationMixin

# The arguments of a forward pass that are the same at each step, or that a loop keeps up to date.
_FOR_EACH_STEP = {
    "attention_mask",
    "decoder_attention_mask",
    "encoder_outputs",
    "logits_to_keep",
    "position_ids",
    "use_cache",
}
FOR_THE_PROMPT = {
    "image_grid_thw",
    "image_sizes",
    "inputs_embeds",
    "mm_encoder_outputs",
    "mm_token_type_ids",
    "pixel_attention_mask",
    "pixel_values",
    "pixel_values_videos",
    "video_grid_thw",
}


@dataclass
class Call:
    model: Any
    input_ids: torch.Tensor  # The decoder's.
    processors: list[Any]
    criteria: list[Any]
    config: Any
    arguments: dict[str, Any]  # For the model.

    @property
    def cache(self) -> Any:
        return next((each for each in self.arguments.values() if isinstance(each, Cache)), None)

    @property
    def limit(self) -> int:
        """The limit on the new tokens."""
        return int(self.config.max_length - self.input_ids.shape[1])

    def prompts(self) -> list[list[int]]:
        """The decoder's, without the padding at their left."""
        prompts: list[list[int]] = self.input_ids.tolist()
        is_seq2seq = self.model.config.is_encoder_decoder
        mask = self.arguments.get("decoder_attention_mask" if is_seq2seq else "attention_mask")
        if mask is None or mask.shape != self.input_ids.shape:
            return prompts
        starts = mask.int().argmax(-1).tolist()
        return [ids[start:] for ids, start in zip(prompts, starts, strict=True)]

    @property
    def is_plain(self) -> bool:
        """Whether it has a cache that can grow, and no input that a step might have to extend."""
        cache = self.cache
        own = cache.self_attention_cache if isinstance(cache, EncoderDecoderCache) else cache
        given = {
            name for name, each in self.arguments.items() if each is not None and each is not cache
        }
        return (
            type(own) is DynamicCache
            and not own.offloading
            and given <= _FOR_EACH_STEP | FOR_THE_PROMPT
        )


def prepare(model: Any, *inputs: Any, **options: Any) -> Call:
    """Work out a call from the arguments of `generate`, and run the encoder if there is one."""
    call: Call = model.generate(*inputs, custom_generate=_intercept, **options)
    return call


def why_generate_is_unusual(model: Any) -> str | None:
    """What keeps `prepare` from standing for the model's `generate`, if anything.

    PEFT's wrapper adds nothing to it, for adapters that only change the layers of the model within.
    """
    if type(model).__module__.startswith("peft.") and hasattr(model, "active_peft_config"):
        for config in map(model.peft_config.get, model.active_adapters):
            is_in_layers = (
                config.peft_type not in ("XLORA", "POLY") and not config.is_prompt_learning
            )
            if not is_in_layers or getattr(config, "alora_invocation_tokens", None):
                return "its adapter works on the prompt too"
        model = model.get_base_model()
    if getattr(model.generate, "__func__", None) is not GenerationMixin.generate:
        return "it wraps `generate`"
    return "it is in training mode" if model.training else None


def logits_width(model: Any) -> int:
    width = getattr(model.get_output_embeddings(), "out_features", None)
    return int(width or model.config.get_text_config(decoder=True).vocab_size)


def _intercept(
    model: Any,
    input_ids: torch.Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    **model_kwargs: Any,
) -> Call:
    return Call(
        model, input_ids, logits_processor, stopping_criteria, generation_config, model_kwargs
    )
