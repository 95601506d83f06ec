"""Streaming guided text from a transformers model, for `fastguide generate`."""

import argparse
import codecs
import sys
from typing import Any

import torch
import transformers
from transformers.generation.streamers import BaseStreamer

from fastguide.decoding.guide import Guide
from fastguide.grammar import Grammar
from fastguide.integrations.transformers import generate


class _ByteStreamer(BaseStreamer):
    """Writes the very bytes that the guide saw. A tokenizer's `decode` may tidy spaces away."""

    def __init__(self, guide: Guide) -> None:
        self._guide = guide
        self._decoder = codecs.getincrementaldecoder("utf-8")()
        self._is_prompt = True

    def put(self, value: torch.Tensor) -> None:
        tokens = self._guide.vocabulary.tokens
        for token_id in [] if self._is_prompt else value.flatten().tolist():
            if token_id not in self._guide.eos_token_ids:
                print(self._decoder.decode(tokens[token_id] or b""), end="", flush=True)
        self._is_prompt = False

    def end(self) -> None:
        pass


def stream_answer(grammar: Grammar, prompt: str, options: argparse.Namespace) -> bool:
    """Load a model and print its answer piece by piece. Return whether the answer is complete."""
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(options.model)
    model = _load_model(
        options.model, options.device or ("cuda" if torch.cuda.is_available() else "cpu")
    )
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
        raise ValueError(f"the prompt has {length} tokens, and {options.model} reads only {room}")
    if options.seed is not None:
        torch.manual_seed(options.seed)
    max_new_tokens = min(options.max_new_tokens, room - length)
    if not options.no_finish and max_new_tokens < (least := guide.min_tokens()):
        print(
            f"fastguide: the answer would be cut off: it needs {least} tokens, and has "
            f"{max_new_tokens}; raise --max-new-tokens",
            file=sys.stderr,
        )
        return False
    matcher = guide.matcher(max_tokens=None if options.no_finish else max_new_tokens)
    generate(
        model,
        matcher,
        **inputs.to(model.device),
        streamer=_ByteStreamer(guide),
        max_new_tokens=max_new_tokens,
        num_beams=1,
        eos_token_id=list(guide.eos_token_ids),
        pad_token_id=guide.eos_token_ids[0],
        do_sample=options.temperature > 0,
        **({"temperature": options.temperature} if options.temperature > 0 else {}),
    )
    print()
    if not matcher.is_finished or matcher.was_limited:
        what = "may have been closed early" if matcher.is_finished else "was cut off"
        print(
            f"fastguide: the answer {what}; raise --max-new-tokens, "
            "or bound the grammar's strings and arrays",
            file=sys.stderr,
        )
    return matcher.is_finished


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
