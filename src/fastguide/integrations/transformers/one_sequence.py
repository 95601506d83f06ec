"""`model.generate` under a matcher, in fewer forward passes."""

from typing import Any

import torch

from fastguide import Guide, Matcher
from fastguide.generation import routes
from fastguide.generation.generate_loop import GenerateLoop
from fastguide.generation.loop import DecodingLoop
from fastguide.generation.output import Output


def generate(
    model: Any, matcher: Matcher | Guide, *inputs: Any, streamer: Any = None, **options: Any
) -> torch.Tensor:
    """`model.generate` for one sequence, greedy or sampled, which checks drafts from the grammar.

    Args:
        model: A model that can generate.
        matcher: It is advanced through the output, so it can be asked `is_finished` and
            `was_limited` afterwards. Its budget is the default `max_new_tokens`. A guide stands
            for a new matcher without a budget.
        *inputs: As for `model.generate`.
        streamer: As for `model.generate`.
        **options: As for `model.generate`.

    Raises:
        ValueError: There are several prompts, beams or returned sequences. Use a `Generator`.
    """
    matcher = matcher.matcher() if isinstance(matcher, Guide) else matcher
    if not isinstance(matcher, Matcher):
        raise TypeError(f"expected a Matcher or a Guide, got {type(matcher).__name__}")
    if matcher.tokens_left is not None and "max_length" not in options:
        options.setdefault("max_new_tokens", matcher.tokens_left)
    prompts: Any = inputs[0] if inputs else options.get("input_ids", options.get("inputs"))
    _check_one_sequence(model, prompts, options)
    is_text = prompts is not None and not prompts.is_floating_point()
    row = Output(matcher, prompts[0].tolist() if is_text else [])
    output = None
    while output is None:
        if route := routes.choose(model, *inputs, **options):
            call, passes = route
            with routes.until_a_hook_interferes():
                loop = DecodingLoop.for_call(call, passes, [row])
                output = _run(loop, call.input_ids, row, streamer)
        else:
            output = GenerateLoop(model, [row], *inputs, streamer=streamer, **options).run()
    if row.error:
        raise row.error
    return output


def _check_one_sequence(model: Any, prompts: Any, options: dict[str, Any]) -> None:
    config = options.get("generation_config") or model.generation_config
    beams, sequences, returns_dict = (
        options.get(name, getattr(config, name))
        for name in ("num_beams", "num_return_sequences", "return_dict_in_generate")
    )
    given = options.get("inputs_embeds", [None]) if prompts is None else prompts
    if max(len(given), beams or 1, sequences or 1) > 1 or returns_dict:
        raise ValueError(
            "this loop serves one sequence, without beams or return_dict_in_generate; use a "
            "Generator, or pass logits_processor=[guide.processor()] to model.generate"
        )


def _run(loop: DecodingLoop, prompts: torch.Tensor, row: Output, streamer: Any) -> torch.Tensor:
    shown = 0
    for number, _ in enumerate(loop.run()):
        if streamer is not None:
            if number == 0:  # Until the first pass is over, the run may be left for another.
                streamer.put(prompts.cpu())
            for token in row.tokens[shown:]:
                streamer.put(torch.tensor([token]))
        shown = len(row.tokens)
    if streamer is not None:
        streamer.end()
    return torch.cat([prompts, prompts.new_tensor([row.tokens])], dim=1)
