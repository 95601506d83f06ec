"""From texts and chats to a model's inputs."""

import json
import threading
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from pydantic_core import to_jsonable_python

from fastguide.generation.instructions import Instruction
from fastguide.generation.kv_cache import shared_length
from fastguide.vocabulary import Vocabulary

Chat: TypeAlias = Sequence[Mapping[str, Any]]
Prompt: TypeAlias = str | Chat | Sequence[int] | torch.Tensor | np.ndarray

_END_TOKENS = 32  # Enough for the markers of a thought.

# A call may change a fast tokenizer's padding, which fails while another thread encodes.
_tokenizing = threading.Lock()


@dataclass
class Encoded:
    ids: list[int]
    text: str  # All that the messages say.
    is_plain_text: bool = False  # Whether the output goes on from the prompt, with no template.
    prefix: str = ""  # The start of the reply, if the chat ends with one.
    trimmed: str = ""  # The space at the end of the prefix that the template has left out.
    before_reply: str = ""  # The last text that the template has written.
    chat: Chat | None = None  # What the template was given.
    has_media: bool = False  # Images' tensors are made for each batch.


def is_one_prompt(prompts: object) -> bool:
    is_chat = isinstance(prompts, list | tuple) and prompts and isinstance(prompts[0], Mapping)
    return isinstance(prompts, str | Mapping) or bool(is_chat) or _are_ids(prompts)


def _are_ids(prompt: object) -> bool:
    if isinstance(prompt, torch.Tensor | np.ndarray):
        return prompt.ndim == 1 and _are_ids(prompt[:1].tolist())
    return isinstance(prompt, list | tuple) and bool(prompt) and _is_id(prompt[0])


def _is_id(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def with_question(prompt: Any, question: str) -> Prompt:
    """The prompt, with a question as the last paragraph of its last user message."""
    if isinstance(prompt, str):
        return f"{prompt}\n\n{question}"
    if _are_ids(prompt):
        raise ValueError("a question cannot be added to a prompt of token ids")
    return _with_instruction(_checked_chat(prompt), Instruction(after=f"\n\n{question}"))


class PromptEncoder:
    """It leaves the tokenizer's own settings, such as its padding side, as they are."""

    def __init__(
        self,
        tokenizer: Any,
        instruction: Instruction,
        template_options: Mapping[str, Any],
        use_template: bool = True,
    ) -> None:
        self._processor = tokenizer
        self._tokenizer = getattr(tokenizer, "tokenizer", tokenizer)
        self._instruction = instruction
        self._template_options = template_options
        self._no_template = ""  # Why there is none.
        if not use_template:
            self._no_template = "use_template=False leaves no chat template"
        elif not getattr(tokenizer, "chat_template", None):
            self._no_template = "this tokenizer has no chat template"
        if template_options and self._no_template:
            raise ValueError(f"{self._no_template} to take {[*template_options]}")

    def encode(self, prompt: Any) -> Encoded:
        if _are_ids(prompt):
            return self._from_ids(prompt.tolist() if hasattr(prompt, "tolist") else prompt)
        if isinstance(prompt, str) and self._no_template:
            before, after = self._instruction
            return self._from_text(before + prompt + (after and f"{after}\n"))
        if isinstance(prompt, str):
            prompt = [{"role": "user", "content": prompt}]
        chat = _checked_chat(prompt)
        if self._no_template:
            raise ValueError(f"{self._no_template}; give the prompt as a str")
        if "tool_calls" not in str(self._processor.chat_template):
            chat = [_with_calls_as_text(message) for message in chat]
        return self._from_chat(_with_instruction(chat, self._instruction))

    def with_turn(self, prompt: Encoded, answer: str, reply: str) -> Encoded:
        """The prompt, then the model's answer and a reply to that, ready for another answer."""
        if prompt.chat:
            has_prefill = prompt.chat[-1]["role"] == "assistant"
            end = len(prompt.chat) - has_prefill
            turn = {"role": "assistant", "content": answer}, {"role": "user", "content": reply}
            return self._from_chat([*prompt.chat[:end], *turn, *prompt.chat[end:]])
        if not prompt.is_plain_text:
            raise ValueError("a prompt of token ids has no place for a reply")
        return self._from_text(f"{prompt.text}{answer}\n\n{reply}\n\n")

    def _from_ids(self, given: Sequence[Any]) -> Encoded:
        """The model reads exactly these, so nothing is healed or added."""
        if any(self._instruction):
            raise ValueError("describe=True cannot add to a prompt of token ids")
        count = len(self._tokenizer)
        for token in given:
            if not (_is_id(token) and 0 <= token < count):
                raise ValueError(f"a prompt's token ids are from 0 to {count - 1}, got {token!r}")
        ids = list(map(int, given))
        return Encoded(ids, self._decode(ids), before_reply=self._decode(ids[-_END_TOKENS:]))

    def _from_text(self, text: str) -> Encoded:
        """A text that a template has written has its start token already."""
        start = self._tokenizer.bos_token
        has_start = bool(start and text.startswith(start))
        with _tokenizing:
            ids = self._tokenizer.encode(text, add_special_tokens=not has_start)
        end = self._decode(ids[-_END_TOKENS:])
        return Encoded(ids or [self._start_id()], text, is_plain_text=True, before_reply=end)

    def _from_chat(self, chat: Chat) -> Encoded:
        if self._processor is not self._tokenizer:  # A processor's template reads only parts.
            chat = [{**message, "content": _parts(message.get("content"))} for message in chat]
        prefix = _text_of(chat[-1]["content"]) if chat[-1]["role"] == "assistant" else ""
        inputs = self._apply_template([chat])
        has_media = any(
            part["type"] != "text" for message in chat for part in _parts(message.get("content"))
        )
        ids = torch.as_tensor(inputs["input_ids"][0]).tolist()
        trimmed = ""
        if prefix and not self._decode(ids[-len(prefix.encode()) :]).endswith(prefix[-1]):
            trimmed = prefix[len(prefix.rstrip()) :]  # Many templates trim a message.
        text = "\n".join(_text_of(message.get("content")) for message in chat)
        end = self._decode(ids[-len(prefix.encode()) - _END_TOKENS :])
        before_reply = end.rpartition(prefix.strip())[0] if prefix.strip() else end
        return Encoded(ids, text, False, prefix, trimmed, before_reply, chat, has_media)

    def _decode(self, ids: list[int]) -> str:
        with _tokenizing:
            return str(self._tokenizer.decode(ids))

    def encode_reply(self, text: str, vocabulary: Vocabulary) -> list[int]:
        """The tokens of a whole reply, in which nothing is a special token."""
        with _tokenizing:
            tokens: list[int] = self._tokenizer.encode(
                text, add_special_tokens=False, split_special_tokens=True
            )
        if not all(vocabulary.tokens[token] for token in tokens):
            raise ValueError(f"this vocabulary cannot spell the choice {text!r}")
        return tokens

    def form_of(self, prompt: Encoded, context: list[int], model: Any) -> Hashable:
        """A key that is equal for the prompts that `collate` can batch, with these contexts."""
        if not (prompt.has_media or model.config.is_encoder_decoder):
            return None
        kept = _common_length(prompt.ids, context)
        role = prompt.has_media and prompt.chat and prompt.chat[-1]["role"]
        return role, len(prompt.ids) - kept, len(context) - kept

    def collate(
        self, prompts: Sequence[Encoded], contexts: Sequence[list[int]], model: Any, pad_id: int
    ) -> dict[str, Any]:
        """Batch some prompts. Each context is a prompt's ids, with another end."""
        is_seq2seq = model.config.is_encoder_decoder
        side = "right" if is_seq2seq else "left"
        chats = [each.chat for each in prompts if each.has_media and each.chat]
        if not (chats or is_seq2seq):
            return _padded(contexts, pad_id, side, model.device)
        if chats:
            padding = {"processor_kwargs": {"padding": True, "padding_side": side}}
            inputs = dict(self._apply_template(chats, **padding).to(model.device, model.dtype))
        else:
            inputs = _padded([each.ids for each in prompts], pad_id, side, model.device)
        dropped = len(prompts[0].ids) - _common_length(prompts[0].ids, contexts[0])
        ends = inputs["input_ids"].new_tensor(
            [ids[len(each.ids) - dropped :] for each, ids in zip(prompts, contexts, strict=True)]
        )
        if is_seq2seq:
            return inputs | ({"decoder_input_ids": ends} if ends.numel() else {})
        return _with_ends(inputs, dropped, ends)

    def _start_id(self) -> int:
        """The token that stands for an empty prompt, since a model cannot start from nothing."""
        ids = self._tokenizer.bos_token_id, self._tokenizer.eos_token_id
        return int(next(each for each in ids if each is not None))

    def _apply_template(self, chats: Sequence[Chat], **options: Any) -> Any:
        goes_on = chats[0][-1]["role"] == "assistant"
        with _tokenizing:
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


def _checked_chat(given: object) -> list[dict[str, Any]]:
    """A copy, whose messages may be changed."""
    messages = given if isinstance(given, list | tuple) else ()
    if not (messages and all(isinstance(each, Mapping) and "role" in each for each in messages)):
        raise TypeError(
            'a prompt is a str, a list of messages like {"role": "user", "content": "Hi"}, '
            f"or a list of token ids; got {type(given).__name__}"
        )
    return [dict(message) for message in messages]


def _with_instruction(chat: list[dict[str, Any]], instruction: Instruction) -> Chat:
    last_asked = next((each for each in reversed(chat) if each["role"] == "user"), chat[0])
    before, after = instruction
    if isinstance(content := last_asked.get("content"), str):
        last_asked["content"] = before + content + after
    elif before or after:
        last_asked["content"] = [*_parts(before or None), *_parts(content), *_parts(after or None)]
    return chat


def _with_calls_as_text(message: dict[str, Any]) -> dict[str, Any]:
    """For a template that would drop a message's calls. They are written in the default format."""
    if not message.get("tool_calls"):
        return message
    lines = [_text_of(message.get("content"))]
    for call in message["tool_calls"]:
        function = call.get("function", call)
        given = function.get("arguments", {})
        arguments = json.loads(given) if isinstance(given, str) else to_jsonable_python(given)
        written = json.dumps({"name": function["name"], "arguments": arguments}, ensure_ascii=False)
        lines += ["<tool_call>", written, "</tool_call>"]
    return message | {"content": "\n".join(filter(None, lines))}


def _common_length(first: list[int], second: list[int]) -> int:
    return shared_length(np.array(first), np.array(second))


def _padded(
    prompts: Sequence[list[int]], pad_id: int, side: str, device: torch.device
) -> dict[str, Any]:
    ids = list(map(torch.tensor, prompts))
    pad = torch.nn.utils.rnn.pad_sequence
    return {
        "input_ids": pad(ids, True, pad_id, side).to(device),
        "attention_mask": pad([*map(torch.ones_like, ids)], True, 0, side).to(device),
    }


def _with_ends(inputs: dict[str, Any], dropped: int, ends: torch.Tensor) -> dict[str, Any]:
    """The inputs with other last tokens. Those are text, which every kind of token type marks 0."""
    kept = inputs["input_ids"].shape[1] - dropped
    added = {"input_ids": ends, "attention_mask": torch.ones_like(ends)}
    added |= {name: torch.zeros_like(ends) for name in inputs if name.endswith("token_type_ids")}
    return inputs | {
        name: torch.cat([inputs[name][:, :kept], each], 1)
        for name, each in added.items()
        if name in inputs
    }


def _parts(content: Any) -> list[Any]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content or ())


def _text_of(content: Any) -> str:
    return "".join(part.get("text", "") for part in _parts(content))
