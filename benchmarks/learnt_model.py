"""A Llama of any size that gives recorded answers. Making one downloads nothing.

Random weights would make drafts meaningless. So its first layers learn the answers by heart, and
the others add next to nothing. Drafts are then right as often as for the model that was recorded,
and a pass costs what it does in a real model of this size.
"""

import contextlib
import sysconfig
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import tokenizers
import torch
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

from benchmarks.recorded_answers import Task
from harness import inputs

TEMPLATE = (
    "{% for message in messages %}{{ message.role }}\n\n{{ message.content }}{{ eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}assistant\n\n{% endif %}"
)
_STOP = "<|eot_id|>"
_LEARNING_LAYERS = 2
_MAX_STEPS = 1500
_SURE = 0.5  # The least probability of any token of an answer, for it to count as learnt.


def new_tokenizer(size: int) -> Any:
    """Llama 3's, if it has that size and `llama-models` is installed. Else one is trained."""
    tokenizer = None
    if size == 128_256:
        with contextlib.suppress(ImportError, metadata.PackageNotFoundError):
            tokenizer = PreTrainedTokenizerFast(
                tokenizer_object=inputs.llama3().backend_tokenizer, eos_token=_STOP
            )
    tokenizer = tokenizer or _trained_tokenizer(size)
    tokenizer.chat_template = TEMPLATE
    tokenizer.pad_token = _STOP
    tokenizer.padding_side = "left"
    return tokenizer


def _trained_tokenizer(size: int) -> Any:
    """On Python's own library, which has both English and JSON's punctuation."""
    bytes_first = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = bytes_first
    backend.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=[_STOP],
        initial_alphabet=bytes_first.alphabet(),
        show_progress=False,
    )
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))[: size // 200]
    backend.train_from_iterator((path.read_text("utf-8") for path in paths), trainer)
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=_STOP)


def new_model(
    shape: Mapping[str, int], width: int, tokenizer: Any, tasks: Sequence[Task], device: str
) -> Any:
    """It has `width` logits, and is in bfloat16 on a GPU."""
    rows = [
        (_prompt_ids(tokenizer, prompt), tokenizer.encode(answer + _STOP, add_special_tokens=False))
        for task in tasks
        for prompt, answer in zip(task.prompts, task.answers, strict=True)
    ]
    used = sorted({token for prompt, answer in rows for token in prompt + answer})
    numbers = {token: number for number, token in enumerate(used)}
    learner = _llama({**shape, "num_hidden_layers": _LEARNING_LAYERS}, len(used), device)
    _learn(learner, [([*map(numbers.get, a)], [*map(numbers.get, b)]) for a, b in rows])
    model = _llama(shape, width, device, torch.float32 if device == "cpu" else torch.bfloat16)
    model.generation_config.eos_token_id = tokenizer.eos_token_id
    model.generation_config.pad_token_id = tokenizer.eos_token_id
    with torch.no_grad():
        embeddings = model.model.embed_tokens.weight
        embeddings.mul_(1e-3)[used] = learner.model.embed_tokens.weight.to(embeddings.dtype)
        model.model.norm.load_state_dict(learner.model.norm.state_dict())
        for layer, learnt in zip(model.model.layers, learner.model.layers, strict=False):
            layer.load_state_dict(learnt.state_dict())
        for layer in model.model.layers[_LEARNING_LAYERS:]:
            layer.self_attn.o_proj.weight.mul_(1e-6)
            layer.mlp.down_proj.weight.mul_(1e-6)
    return model.eval()


def _prompt_ids(tokenizer: Any, prompt: str) -> list[int]:
    chat = [{"role": "user", "content": prompt}]
    return tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]


def _llama(
    shape: Mapping[str, int], width: int, device: str, dtype: torch.dtype = torch.float32
) -> Any:
    config = LlamaConfig(**shape, vocab_size=width, tie_word_embeddings=True)
    torch.manual_seed(0)
    with torch.device(device):
        return AutoModelForCausalLM.from_config(config, dtype=dtype)


def _learn(model: Any, rows: Sequence[tuple[list[int], list[int]]]) -> None:
    """Until it is sure of every answer. One more class, with the logit 0, is the unused tokens."""
    pad = torch.nn.utils.rnn.pad_sequence
    ids = pad([torch.tensor(prompt + answer) for prompt, answer in rows], True).to(model.device)
    labels = [torch.tensor([-1] * (len(prompt) - 1) + answer + [-1]) for prompt, answer in rows]
    wanted = pad(labels, True, -1).to(model.device)
    rate = 0.4 / model.config.hidden_size
    optimiser = torch.optim.AdamW(model.parameters(), rate, (0.9, 0.95))
    for step in range(_MAX_STEPS):
        optimiser.param_groups[0]["lr"] = rate * min(step / 20, 1 - step / _MAX_STEPS)
        with torch.autocast(model.device.type, torch.bfloat16, enabled=ids.is_cuda):
            logits = model(input_ids=ids, use_cache=False).logits[wanted >= 0].float()
        logits = torch.nn.functional.pad(logits, (0, 1))
        losses = torch.nn.functional.cross_entropy(logits, wanted[wanted >= 0], reduction="none")
        if (-losses.max()).exp() > _SURE:
            return
        losses.mean().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        optimiser.zero_grad()
