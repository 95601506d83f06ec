"""A floor under the drafter, along recorded answers. It counts passes, and times nothing."""

from transformers import AutoTokenizer

from benchmarks import drafts, recorded_answers
from fastguide import json_guide
from harness import inputs


def test_a_pass_ends_at_the_first_wrong_draft():
    script = {0: [1, 2, 9], 3: [], 4: [5, 6, 7, 0]}
    assert drafts.passes_along([1, 2, 3, 4, 5, 6, 7, 0], lambda written: script.pop(written)) == 3
    assert not script


def test_tokens_a_pass_on_recorded_answers():
    tokenizer, found = AutoTokenizer.from_pretrained(inputs.SMOLLM), []
    for task in recorded_answers.tasks():
        guide = json_guide(task.kind, tokenizer)
        for prompt, answer in zip(task.prompts[:6], task.answers, strict=False):
            tokens = [*tokenizer.encode(answer), tokenizer.eos_token_id]
            found.append(drafts.Answer(guide, tokenizer.encode(prompt), tokens, 0))
    count = sum(len(each.tokens) for each in found)
    assert count / drafts.drafter_passes(found, tokenizer, learns=True) > 8
    assert count / drafts.drafter_passes(found, tokenizer, learns=False) > 5
