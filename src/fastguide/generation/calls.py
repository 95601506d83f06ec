"""What `model.generate` makes of its arguments, taken from it just before its loop would start."""

from dataclasses import dataclass
from typing import Any

import torch
from transformers import Cache, DynamicCache, EncoderDecoderCache, GenerationMixin

# The arguments of a forward pass that are the same at each step, or that `Passes` keeps up to date.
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
    """This runs the encoder, if there is one."""
    call: Call = model.generate(*inputs, custom_generate=_intercept, **options)
    return call


def has_usual_generate(model: Any) -> bool:
    """Some models wrap `generate`, and work on what it returns."""
    return getattr(model.generate, "__func__", None) is GenerationMixin.generate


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
