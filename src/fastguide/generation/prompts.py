"""From texts and chats to a model's inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

Chat: TypeAlias = Sequence[Mapping[str, Any]]
Prompt: TypeAlias = str | Chat


@dataclass
class Encoded:
    ids: list[int]
    prefix: str  # The start of the reply, if the chat ends with one.
    media_chat: Chat | None  # If it has images. Their tensors are made again for each batch.


def is_one_prompt(prompts: object) -> bool:
    is_chat = isinstance(prompts, list | tuple) and prompts and isinstance(prompts[0], Mapping)
    return isinstance(prompts, str | Mapping) or bool(is_chat)


class PromptEncoder:
    """It leaves the tokenizer's own settings, such as its padding side, as they are."""

    def __init__(
        self, tokenizer: Any, instruction: str, template_options: Mapping[str, Any]
    ) -> None:
        self._processor = tokenizer
        self._tokenizer = getattr(tokenizer, "tokenizer", tokenizer)
        self._instruction = instruction
        self._template_options = template_options
        self._has_template = bool(getattr(tokenizer, "chat_template", None))
        if template_options and not self._has_template:
            raise ValueError(f"this tokenizer has no chat template to take {[*template_options]}")

    def encode(self, prompt: Prompt) -> Encoded:
        if isinstance(prompt, str) and not self._has_template:
            text = f"{prompt}\n\n{self._instruction}\n" if self._instruction else prompt
            return Encoded(self._tokenizer.encode(text) or [self._start_id()], "", None)
        chat = self._chat(
            [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        )
        prefix = _text_of(chat[-1]["content"]) if chat[-1]["role"] == "assistant" else ""
        inputs = self._apply_template([chat])
        has_media = any(
            part["type"] != "text" for message in chat for part in _parts(message.get("content"))
        )
        ids = torch.as_tensor(inputs["input_ids"][0]).tolist()
        if prefix and not self._tokenizer.decode(ids[-len(prefix.encode()) :]).endswith(prefix[-1]):
            prefix = prefix.rstrip()  # Many templates trim a message.
        return Encoded(ids, prefix, chat if has_media else None)

    def collate(self, prompts: Sequence[Encoded], model: Any, pad_id: int) -> dict[str, Any]:
        """Batch prompts that all have media and the same kind of ending, or that all have none."""
        side = "right" if model.config.is_encoder_decoder else "left"
        if chats := [each.media_chat for each in prompts if each.media_chat]:
            padding = {"processor_kwargs": {"padding": True, "padding_side": side}}
            return dict(self._apply_template(chats, **padding).to(model.device, model.dtype))
        ids = [torch.tensor(each.ids) for each in prompts]
        pad = torch.nn.utils.rnn.pad_sequence
        return {
            "input_ids": pad(ids, True, pad_id, side).to(model.device),
            "attention_mask": pad([*map(torch.ones_like, ids)], True, 0, side).to(model.device),
        }

    def _start_id(self) -> int:
        """The token that stands for an empty prompt, since a model cannot start from nothing."""
        ids = self._tokenizer.bos_token_id, self._tokenizer.eos_token_id
        return int(next(each for each in ids if each is not None))

    def _chat(self, given: object) -> list[dict[str, Any]]:
        is_chat = isinstance(given, list | tuple) and all(
            isinstance(m, Mapping) and "role" in m for m in given
        )
        if not (is_chat and isinstance(given, list | tuple) and given):
            raise TypeError(
                'a prompt is a str, or a list of messages like {"role": "user", "content": "Hi"}; '
                f"got {type(given).__name__}"
            )
        if not self._has_template:
            raise ValueError("this tokenizer has no chat template; give the prompt as a str")
        chat = [dict(message) for message in given]
        last_asked = next((each for each in reversed(chat) if each["role"] == "user"), chat[0])
        if self._instruction and isinstance(last_asked["content"], str):
            last_asked["content"] += f"\n\n{self._instruction}"
        elif self._instruction:
            last_asked["content"] = [*last_asked["content"], *_parts(f"\n\n{self._instruction}")]
        if self._processor is not self._tokenizer:  # A processor's template reads only parts.
            chat = [message | {"content": _parts(message.get("content"))} for message in chat]
        return chat

    def _apply_template(self, chats: Sequence[Chat], **options: Any) -> Any:
        goes_on = chats[0][-1]["role"] == "assistant"
        return self._processor.apply_chat_template(
            chats,
            add_generation_prompt=not goes_on,
            continue_final_message=goes_on,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            **self._template_options,
            **options,
        )


def _parts(content: Any) -> list[Any]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content or ())


def _text_of(content: Any) -> str:
    return "".join(part.get("text", "") for part in _parts(content))
