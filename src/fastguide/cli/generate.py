"""Streaming guided text from a transformers model, for `fastguide generate`."""

import codecs
import sys
from collections.abc import Callable
from typing import Any

import torch
import transformers
from transformers.generation.streamers import BaseStreamer

from fastguide.decoding.guide import Guide
from fastguide.decoding.matcher import Matcher
from fastguide.grammar import Grammar
from fastguide.integrations.transformers import generate


class TooFewTokensError(ValueError):
    pass


class _ByteStreamer(BaseStreamer):
    """Writes the very bytes that the guide saw. A tokenizer's `decode` may tidy spaces away."""

    def __init__(self, guide: Guide, write: Callable[[str], object]) -> None:
        self._guide = guide
        self._write = write
        self._decoder = codecs.getincrementaldecoder("utf-8")()
        self._is_prompt = True

    def put(self, value: torch.Tensor) -> None:
        for token_id in [] if self._is_prompt else value.flatten().tolist():
            if token_id not in self._guide.eos_token_ids:
                self._write(self._decoder.decode(self._guide.vocabulary.tokens[token_id] or b""))
        self._is_prompt = False

    def end(self) -> None:
        pass


def stream(
    grammar: Grammar,
    prompt: str,
    write: Callable[[str], object],
    *,
    model_name: str,
    device: str | None,
    max_new_tokens: int,
    temperature: float,
    seed: int | None,
    finish: bool,
) -> Matcher:
    """Load a model and write its answer piece by piece. Returns the matcher at its end."""
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(model_name)
    model = _load_model(model_name, device or ("cuda" if torch.cuda.is_available() else "cpu"))
    guide = Guide(grammar, tokenizer, eos_token_ids=model.generation_config.eos_token_id)
    if tokenizer.chat_template:
        conversation = [{"role": "user", "content": prompt}]
        inputs = tokenizer.apply_chat_template(
            conversation, add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
    else:
        inputs = tokenizer(prompt or tokenizer.eos_token, return_tensors="pt")
    room = getattr(model.config, "max_position_embeddings", None) or sys.maxsize
    if (length := inputs.input_ids.shape[1]) >= room:
        raise ValueError(f"the prompt has {length} tokens, and {model_name} reads only {room}")
    if seed is not None:
        torch.manual_seed(seed)
    max_new_tokens = min(max_new_tokens, room - length)
    if finish and max_new_tokens < (least := guide.min_tokens()):
        raise TooFewTokensError(
            f"the answer would be cut off: it needs {least} tokens, and has {max_new_tokens}"
        )
    matcher = guide.matcher(max_tokens=max_new_tokens if finish else None)
    generate(
        model,
        matcher,
        **inputs.to(model.device),
        streamer=_ByteStreamer(guide, write),
        max_new_tokens=max_new_tokens,
        num_beams=1,
        eos_token_id=list(guide.eos_token_ids),
        pad_token_id=guide.eos_token_ids[0],
        do_sample=temperature > 0,
        **({"temperature": temperature} if temperature > 0 else {}),
    )
    return matcher


def _load_model(name: str, device: str) -> Any:
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"cannot use the device {device!r}: {error}") from None
    is_seq2seq = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
    loader = transformers.AutoModelForSeq2SeqLM if is_seq2seq else transformers.AutoModelForCausalLM
    # Most CPUs emulate 16-bit arithmetic slowly.
    model: Any = loader.from_pretrained(name, dtype=torch.float32 if device == "cpu" else "auto")
    return model.to(device)
