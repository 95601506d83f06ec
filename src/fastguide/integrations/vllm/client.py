"""What a client can find out about a vLLM server."""

import inspect
import secrets
from typing import Any

from fastguide.integrations.vllm.arguments import guided_args


def check_server(client: Any, model: str | None = None) -> None:
    """Make sure that a server enforces `guided_*` fields, with one short request.

    A server that was started without fastguide's logits processor ignores those fields. This asks
    for a random number that the prompt does not mention, so only a guided reply can be right.

    Args:
        client: An `openai.OpenAI` client for the server.
        model: The served model's name. By default, the first that the server lists.

    Raises:
        RuntimeError: The server answered unguided.
        TypeError: The client is an asynchronous one.

    Examples:
        ```python
        check_server(OpenAI(base_url="http://localhost:8000/v1", api_key="none"))
        ```
    """
    if inspect.iscoroutinefunction(getattr(client, "close", None)):
        raise TypeError("check_server needs an openai.OpenAI client, and not an AsyncOpenAI")
    number = str(10**8 + secrets.randbelow(9 * 10**8))
    request = {
        "model": model or next(iter(client.models.list())).id,
        "prompt": "A number:",
        "max_tokens": len(number) + 1,
        "temperature": 0,
        "vllm_xargs": guided_args(choice=[number]),
    }
    # A model may have no chat template, and the client's own method for this is deprecated.
    reply = client.post("/completions", body=request, cast_to=object)
    if reply["choices"][0]["text"] != number:
        raise RuntimeError(
            f"the server at {client.base_url} ignores guided_* fields. Start it with "
            "--logits-processors fastguide.integrations.vllm:VLLMGuideProcessor"
        )
