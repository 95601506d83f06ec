"""transformers' continuous batching, with a guide for each request."""

import copy
from collections.abc import Sequence
from typing import Any, Self

from transformers import ContinuousBatchingConfig, GenerationConfig
from transformers.generation.continuous_batching import ContinuousBatchingManager, RequestState
from transformers.generation.continuous_batching.requests import GenerationOutput

from fastguide import Batch, Guide
from fastguide.integrations.host_checks import check_attributes, check_parameters
from fastguide.integrations.transformers.continuous_rows import KEYWORD, Guidance, RowsProcessor

_HOST = "transformers"


class GuidedBatchingManager(ContinuousBatchingManager):
    """A `ContinuousBatchingManager` whose `add_request` takes a guide. `with` starts and stops it.

    The arguments are those of `model.init_continuous_batching`. CUDA graphs and asynchronous
    batching are off, because each mask depends on the token before it.
    """

    def __init__(
        self,
        model: Any,
        generation_config: GenerationConfig | None = None,
        continuous_batching_config: ContinuousBatchingConfig | None = None,
    ) -> None:
        generation_config = copy.deepcopy(generation_config or model.generation_config)
        if generation_config.eos_token_id is None:
            generation_config.eos_token_id = model.generation_config.eos_token_id
        super().__init__(model, generation_config, _synchronous(continuous_batching_config))
        self._width: int = model.config.get_text_config().vocab_size
        self._first_guide: Guide | None = None
        _insert(RowsProcessor(self._width), self.logit_processor)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self.stop(hard_stop=error_type is not None)
        self.destroy()

    def add_request(
        self,
        input_ids: list[int],
        request_id: str | None = None,
        max_new_tokens: int | None = None,
        streaming: bool = False,
        record_timestamps: bool = False,
        eos_token_id: int | list[int] | None = None,
        *,
        guide: Guide | None = None,
        finish: bool = False,
        **logit_processor_kwargs: Any,
    ) -> str | None:
        """Queue a request, and return its id. A guide that cannot serve it raises here.

        Args:
            guide: The request's guide. It takes the request's stop ids in place of its own.
            finish: Complete the text within `max_new_tokens`.
        """
        if finish and guide is None:
            raise ValueError("finish=True needs a guide")
        if guide is not None:
            config = self.generation_config
            budget = config.max_new_tokens if max_new_tokens is None else max_new_tokens
            if finish and budget is None:
                raise ValueError("finish=True needs max_new_tokens")
            stop_ids = config.eos_token_id if eos_token_id is None else eos_token_id
            guidance = self._checked(guide, stop_ids, budget if finish else None, len(input_ids))
            eos_token_id = list(guidance.stop_ids)
            logit_processor_kwargs[KEYWORD] = guidance
        return super().add_request(
            input_ids,
            request_id=request_id,
            max_new_tokens=max_new_tokens,
            streaming=streaming,
            record_timestamps=record_timestamps,
            eos_token_id=eos_token_id,
            **logit_processor_kwargs,
        )

    def _checked(
        self, guide: Guide, stop_ids: Any, budget: int | None, prompt_length: int
    ) -> Guidance:
        """Make a request's guidance.

        Whatever would raise on the manager's thread is tried on the caller's.
        """
        if not isinstance(guide, Guide):
            raise TypeError(f"expected a Guide or None, got {type(guide).__name__}")
        matcher = guide.matcher(max_tokens=budget, eos_token_ids=stop_ids, vocab_size=self._width)
        first = self._first_guide = self._first_guide or guide
        if guide.vocabulary is not first.vocabulary:
            Batch([first, guide])  # It compares their tokenizers.
        return Guidance(guide, matcher.eos_token_ids, budget, prompt_length)


def generate_batch(
    model: Any,
    inputs: Sequence[list[int]],
    guides: Guide | Sequence[Guide | None],
    *,
    max_new_tokens: int | None = None,
    finish: bool = False,
    generation_config: GenerationConfig | None = None,
    continuous_batching_config: ContinuousBatchingConfig | None = None,
) -> dict[str, GenerationOutput]:
    """`model.generate_batch` with guides. The outputs are in the order of the prompts.

    Args:
        model: A model that supports continuous batching.
        inputs: The token ids of each prompt.
        guides: One guide for every prompt, or a list with a guide or None for each.
        max_new_tokens: The most tokens of each output.
        finish: Complete each guided text within them.
        generation_config, continuous_batching_config: As for `model.generate_batch`.
    """
    listed = list(guides) if isinstance(guides, Sequence) else [guides] * len(inputs)
    if len(listed) != len(inputs):
        raise ValueError(f"got {len(listed)} guides for {len(inputs)} prompts")
    outputs: list[GenerationOutput] = []
    with GuidedBatchingManager(model, generation_config, continuous_batching_config) as manager:
        for number, (ids, guide) in enumerate(zip(inputs, listed, strict=True)):
            is_budgeted = finish and guide is not None
            manager.add_request(
                ids, f"req_{number}", max_new_tokens, guide=guide, finish=is_budgeted
            )
        while len(outputs) < len(inputs) * manager.num_return_sequences:
            if output := manager.get_result(timeout=1):
                outputs.append(output)
            elif not manager.is_running():
                cause = manager.background_thread_status.fatal_error
                raise RuntimeError("continuous batching has stopped") from cause
    outputs.sort(key=_prompt_number)
    if failed := next((each for each in outputs if each.error), None):
        raise RuntimeError(f"prompt {_prompt_number(failed)} failed: {failed.error}")
    return {each.request_id: each for each in outputs}


def _prompt_number(output: GenerationOutput) -> int:
    """Return the number of an output's prompt.

    Further sequences of the request "req_7" are named as in "req_7__child#0".
    """
    return int(output.request_id.split("_")[1])


def _synchronous(config: ContinuousBatchingConfig | None) -> ContinuousBatchingConfig:
    config = copy.copy(config or ContinuousBatchingConfig())
    check_attributes(_HOST, config, "use_async_batching", "use_cuda_graph", "cuda_graph_booleans")
    if config.use_async_batching or any(config.cuda_graph_booleans):
        raise ValueError(
            "guides cannot be combined with use_async_batching or use_cuda_graph, "
            "which would run a step without its masks"
        )
    config.use_async_batching = config.use_cuda_graph = False
    return config


def _insert(processor: RowsProcessor, processors: Any) -> None:
    """Put the processor among the manager's own.

    transformers has no argument for this. As in `generate`, it goes after bans, before top-k.
    """
    bookkeeping = "logits_processor", "tensors_required", "do_processing", "supported_keys"
    check_attributes(_HOST, processors, *bookkeeping)
    check_parameters(_HOST, processors.prepare_tensor_args, "requests_in_batch")
    fields = "initial_tokens", "generated_tokens", "logit_processor_kwargs", "error"
    check_attributes(_HOST, RequestState("", []), *fields)
    is_warper = [type(each).__name__.endswith("Warper") for each in processors.logits_processor]
    processors.logits_processor.insert([*is_warper, True].index(True), processor)
    processors.tensors_required += 1
    processors.do_processing = True
    processors.supported_keys.update(processor.supported_kwargs)
