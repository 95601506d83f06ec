"""The speculative algorithm FASTGUIDE. To the rest of SGLang, it is one that drafts n-grams."""

from typing import Any

from sglang.srt.speculative.spec_info import CustomSpecAlgo, SpeculativeAlgorithm

_NGRAM = SpeculativeAlgorithm.NGRAM
# What SGLang asks of an algorithm, other than how to make its worker.
_TRAITS = ("is_", "has_", "supports_", "uses_", "carries_", "need_")


class _Algorithm(CustomSpecAlgo):  # type: ignore[misc]
    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        for name in vars(SpeculativeAlgorithm):
            if name.startswith(_TRAITS):
                setattr(self, name, getattr(_NGRAM, name))

    def handle_server_args(self, server_args: Any) -> None:
        _NGRAM.handle_server_args(server_args)

    def build_disagg_draft_input(self, *arguments: Any, **named: Any) -> Any:
        return _NGRAM.build_disagg_draft_input(*arguments, **named)


def register_algorithm() -> None:
    register = SpeculativeAlgorithm.register
    register("FASTGUIDE", supports_overlap=True, spec_class=_Algorithm)(_worker_class)


def _worker_class(server_args: Any) -> type:
    from fastguide.integrations.sglang.worker import Worker

    return Worker
