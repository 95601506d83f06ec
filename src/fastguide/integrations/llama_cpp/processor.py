"""A logits processor for llama-cpp-python.

That host calls processors from C, which swallows their exceptions. It drops them under
`logit_bias`, and under drafts it does not say which position is being sampled. So the processor
wraps two public methods of its `Llama`, and follows the tokens that `generate` yields.
"""

import ctypes
import functools
import inspect
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastguide import Guide, Matcher, Vocabulary, allocate_bitmask
from fastguide.integrations.host_checks import check_parameters
from fastguide.integrations.llama_cpp.kernel import mask_scores

_HOST = "llama-cpp-python"
_Scores: TypeAlias = NDArray[np.float32]
_Arguments: TypeAlias = dict[str, Any]
# `Llama.detokenize` gives no text at all for a longer token, so the output would lose a piece.
_LONGEST_TEXT = 32
_LONGEST_NAME = 1024

_vocabularies: "weakref.WeakKeyDictionary[Any, Vocabulary]" = weakref.WeakKeyDictionary()


class LlamaCppGuideProcessor:
    """For `logits_processor=[...]` in the calls of one `Llama`. Each call starts a new text.

    Args:
        guide: A guide that was made with `vocabulary_of(llm)`.
        llm: The model. Its calls without such a processor stay as they are.
        max_new_tokens: A budget. Each text is complete within it, its stop token included.
    """

    def __init__(self, guide: Guide, llm: Any, *, max_new_tokens: int | None = None) -> None:
        if not isinstance(guide, Guide):
            raise TypeError(f"expected a Guide, got {type(guide).__name__}")
        self.guide = guide
        self.max_new_tokens = max_new_tokens
        _matcher_for(self, llm)
        mask_scores(np.zeros(1, np.float32), allocate_bitmask(1, 1))  # It compiles the kernel.
        _wrap(llm, "generate", _generate, "logits_processor", "grammar")
        _wrap(llm, "create_completion", _create_completion, "logits_processor", "logit_bias")

    def __repr__(self) -> str:
        return f"LlamaCppGuideProcessor({self.guide!r}, max_new_tokens={self.max_new_tokens})"

    def __call__(self, input_ids: object, scores: _Scores) -> NoReturn:
        """Report a misplaced processor. The host swallows errors, so this ends the text."""
        scores[:] = -np.inf
        scores[list(self.guide.eos_token_ids)] = 0
        raise RuntimeError(
            "a LlamaCppGuideProcessor must be in the logits_processor list of its own Llama"
        )


class _Run:
    """One call of `generate`. All that can fail is done between the host's calls from C."""

    def __init__(self, matcher: Matcher, width: int) -> None:
        self._matcher = matcher
        self._bitmask = allocate_bitmask(1, width)
        self._has_masked = False

    def __call__(self, input_ids: object, scores: _Scores) -> _Scores:
        mask_scores(scores, self._bitmask)
        self._has_masked = True
        return scores

    def follow(self, tokens: Iterator[int]) -> Generator[int, object, None]:
        self._matcher.fill_bitmask(self._bitmask)
        for token in tokens:
            if not self._has_masked:
                raise RuntimeError(
                    "llama-cpp-python sampled without the guide's mask. It does so after an "
                    "exception in a logits processor, which it only prints"
                )
            if not self._matcher.advance(token):
                raise RuntimeError(
                    f"llama-cpp-python sampled token {token}, which the guide had masked; "
                    "put the guide's processor after any other"
                )
            if (yield token) is not None:
                raise ValueError("tokens cannot be sent into a guided generation")
            self._has_masked = False
            self._matcher.fill_bitmask(self._bitmask)


def _matcher_for(processor: LlamaCppGuideProcessor, llm: Any) -> Matcher:
    vocabulary = vocabulary_of(llm)
    guide = processor.guide
    if guide.vocabulary is not vocabulary and guide.vocabulary.tokens != vocabulary.tokens:
        raise ValueError("the guide has other tokens than the model; make it on vocabulary_of(llm)")
    return guide.matcher(
        max_tokens=processor.max_new_tokens, eos_token_ids=vocabulary.eos_token_ids
    )


def _wrap(llm: Any, name: str, guided: Callable[..., Any], *parameters: str) -> None:
    """Send the calls of one method that have a guide to `guided`."""
    method = getattr(type(llm), name)
    check_parameters(_HOST, method, *parameters)
    signature = inspect.signature(method)
    reference = weakref.ref(llm)  # A cycle would keep the model's memory after a `del`.

    @functools.wraps(method)
    def wrapper(*positional: Any, **named: Any) -> Any:
        arguments = dict(signature.bind(reference(), *positional, **named).arguments)
        given = arguments.get("logits_processor") or []
        processors = list(given) if isinstance(given, (list, tuple)) else [given]
        if any(isinstance(each, Guide) for each in processors):
            raise TypeError("llama-cpp-python takes a guide as LlamaCppGuideProcessor(guide, llm)")
        if not any(isinstance(each, LlamaCppGuideProcessor) for each in processors):
            return method(reference(), *positional, **named)
        return guided(method, arguments | {"logits_processor": processors})

    setattr(llm, name, wrapper)


def _generate(method: Callable[..., Iterator[int]], arguments: _Arguments) -> Iterator[int]:
    llm = arguments["self"]
    processors = arguments["logits_processor"]
    processor, *others = (each for each in processors if isinstance(each, LlamaCppGuideProcessor))
    if others or arguments.get("grammar") is not None:
        raise ValueError("a guide cannot be combined with another, a grammar or a response_format")
    run = _Run(_matcher_for(processor, llm), llm.n_vocab())
    processors[processors.index(processor)] = run
    return run.follow(method(**arguments))


def _create_completion(method: Callable[..., Any], arguments: _Arguments) -> Any:
    if bias := arguments.pop("logit_bias", None):
        arguments["logits_processor"].insert(0, _biasing(bias, arguments["self"].n_vocab()))
    return method(**arguments)


def _biasing(bias: Mapping[int | str, float], width: int) -> Callable[[object, _Scores], _Scores]:
    ids = np.array([*map(int, bias)])
    amounts = np.array([*bias.values()], np.float32)
    if not 0 <= ids.min() <= ids.max() < width:
        raise ValueError(f"logit_bias has an id outside the {width} tokens")

    def add_bias(input_ids: object, scores: _Scores) -> _Scores:
        scores[ids] += amounts
        return scores

    return add_bias


def vocabulary_of(llm: Any) -> Vocabulary:
    """The tokens and all the stop ids of a `Llama`, to use in place of a tokenizer."""
    import llama_cpp

    if not isinstance(llm, llama_cpp.Llama):
        raise TypeError(f"expected a Llama, got {type(llm).__name__}")
    if llm in _vocabularies:
        return _vocabularies[llm]
    if not llm.model:
        raise ValueError("the Llama has been closed")
    vocab = llama_cpp.llama_model_get_vocab(llm.model)
    buffer = ctypes.create_string_buffer(_LONGEST_NAME)

    def piece(token: int, size: int, is_special: bool) -> bytes:
        length = llama_cpp.llama_token_to_piece(vocab, token, buffer, size, 0, is_special)
        return ctypes.string_at(buffer, max(length, 0))  # It is negative if they do not fit.

    ids = range(llm.n_vocab())
    special_tokens = {
        piece(token, _LONGEST_NAME, True).decode(errors="replace"): token
        for token in ids
        if llama_cpp.llama_vocab_is_control(vocab, token)
    }
    vocabulary = Vocabulary(
        [piece(token, _LONGEST_TEXT, False) or None for token in ids],
        [token for token in ids if llama_cpp.llama_vocab_is_eog(vocab, token)],
        special_tokens=special_tokens,
    )
    return _vocabularies.setdefault(llm, vocabulary)
