"""Virtual users of an OpenAI-compatible server, and what they measure."""

import asyncio
import base64
import io
import random
import uuid
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import openai

from benchmarks.tasks import MAX_TOKENS, Task, tasks


class Load(NamedTuple):
    users: int
    concurrency: int | None  # Or else the users arrive at random, `rate` a second.
    rate: float | None
    image: tuple[int, int] | None
    new_schemas: bool
    equal_lengths: bool
    timeout: float


class Reply(NamedTuple):
    first_token: float
    duration: float
    tokens: int
    is_valid: bool | None  # None where no shape was asked for.


class Round(NamedTuple):
    replies: list[Reply]
    errors: int
    seconds: float

    @property
    def tokens_a_second(self) -> float:
        return sum(reply.tokens for reply in self.replies) / self.seconds


def random_image(width: int, height: int) -> str:
    from PIL import Image

    pixels = np.random.default_rng().integers(256, size=(height, width, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()


class Users:
    def __init__(self, url: str, api_key: str, model: str, mode: str, load: Load) -> None:
        self.address = {"base_url": url, "api_key": api_key, "timeout": load.timeout}
        self.model, self.mode, self.load = model, mode, load

    def run(self) -> Round:
        return asyncio.run(self._all())

    async def _all(self) -> Round:
        load, rng, delay, visits = self.load, random.Random(0), 0.0, []
        seats = asyncio.Semaphore(load.concurrency or load.users)
        async with openai.AsyncOpenAI(**self.address, max_retries=0) as client:
            for user in range(load.users):
                image = load.image and random_image(*load.image)
                visits.append(self._visit(client, seats, user, delay, image))
                delay += rng.expovariate(load.rate) if load.rate else 0
            began = perf_counter()
            replies = [reply for each in await asyncio.gather(*visits) for reply in each]
            seconds = perf_counter() - began
        return Round([reply for reply in replies if reply], replies.count(None), seconds)

    async def _visit(
        self, client: Any, seats: asyncio.Semaphore, user: int, delay: float, image: str | None
    ) -> list[Reply | None]:
        await asyncio.sleep(delay)
        own = tasks(user, f"_{uuid.uuid4().hex[:6]}" if self.load.new_schemas else "")
        own = own[user % 4 :] + own[: user % 4]  # So that every batch mixes the four kinds.
        async with seats:
            return [await self._ask(client, task, image) for task in own]

    async def _ask(self, client: Any, task: Task, image: str | None) -> Reply | None:
        content: Any = task.prompt
        if image:
            picture = {"type": "image_url", "image_url": {"url": image}}
            content = [picture, {"type": "text", "text": task.prompt}]
        fields = task.http_fields(self.mode)
        began, first_token, text, tokens = perf_counter(), None, "", 0
        try:
            chunks = await client.chat.completions.create(
                model=self.model,
                messages=[{"role": "user", "content": content}],
                max_tokens=MAX_TOKENS,
                temperature=0,
                stream=True,
                stream_options={"include_usage": True},
                extra_body=fields | ({"ignore_eos": True} if self.load.equal_lengths else {}),
            )
            async for chunk in chunks:
                text += "".join(choice.delta.content or "" for choice in chunk.choices)
                first_token = first_token or (text and perf_counter() - began)
                tokens = chunk.usage.completion_tokens if chunk.usage else tokens
        except openai.OpenAIError:
            return None
        duration = perf_counter() - began
        is_valid = task.is_met_by(text, self.load.equal_lengths) if task.kind else None
        return Reply(first_token or duration, duration, tokens, is_valid)
