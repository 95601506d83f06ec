"""Finding where a request's thought ends, with the server's own reasoning parser."""

from collections.abc import Sequence
from typing import Any

from vllm.reasoning import ReasoningParserManager

from fastguide.integrations.vllm.settings import logger


def reasoning_parser(vllm_config: Any, tokenizer: Any) -> Any:
    """The parser by which the scheduler delays a grammar, or None if it delays none."""
    config = vllm_config.structured_outputs_config
    if not config.reasoning_parser or config.enable_in_reasoning:
        return None
    try:
        if config.reasoning_parser_plugin:
            ReasoningParserManager.import_reasoning_parser(config.reasoning_parser_plugin)
        return ReasoningParserManager.get_reasoning_parser(config.reasoning_parser)(tokenizer)
    except Exception as error:
        logger.warning("fastguide's drafts will not follow a grammar after a thought: %r", error)
        return None


class Thought:
    def __init__(self, parser: Any, prompt: Sequence[int]) -> None:
        self._parser = parser
        self.tokens = list(prompt)

    def answer_start(self, new_tokens: Sequence[int]) -> int | None:
        """Add tokens. If they end the thought, return where in `tokens` the grammar starts."""
        start = len(self.tokens)
        if end := self._parser.find_reasoning_end(new_tokens):
            self.tokens += new_tokens
            if end.offset == len(new_tokens):
                return None
            return int(start + end.offset + (not end.implicit))
        for count, token in enumerate(new_tokens, 1):
            self.tokens.append(token)
            if self._parser.is_reasoning_end_streaming(self.tokens, (token,)):
                self.tokens += new_tokens[count:]
                return start + count
        return None
