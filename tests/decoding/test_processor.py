"""The processor on the call patterns of `generate`, scripted. `test_transformers` runs models."""

import copy
import threading

import pytest
import torch

from fastguide import GuideProcessor, choice_guide
from fastguide.device import buffers
from tests import support
from tests.generation import models

A, B, C, AB, STOP = range(5)


@pytest.fixture
def guide():
    return choice_guide(["abc", "ba"], support.vocabulary_of(["a", "b", "c", "ab"]))


def allowed(processor, *rows, width=5):
    scores = torch.zeros(len(rows), width)
    masked = processor(torch.tensor(rows, dtype=torch.long), scores)
    assert not scores.any()
    return [row.isfinite().nonzero().flatten().tolist() for row in masked]


def test_beams_swap_split_and_die(guide):
    assert allowed(guide, [C], [C]) == [[A, B, AB]] * 2
    assert allowed(guide, [C, A], [C, B]) == [[B], [A]]
    assert allowed(guide, [C, B, A], [C, A, B]) == [[STOP], [C]]
    assert allowed(guide, [C, A, B, C], [C, A, B, 99]) == [[STOP], [STOP]]
    assert allowed(guide, [C, A, B, 99, C], [C, A, B, C, STOP]) == [[STOP], [STOP]]


def test_drafts_are_taken_back(guide):
    rows = [[], [A], [A, A], [A, A, B], [A], [A, B], [], [B]]
    expected = [[A, B, AB], [B], [STOP], [STOP], [B], [C], [A, B, AB], [A]]
    assert [allowed(guide, row)[0] for row in rows] == expected


def test_a_new_call_is_noticed(guide):
    for prompt in ([C], [C], [A], [A, B, C, A], [A, B]):
        assert allowed(guide, prompt) == [[A, B, AB]]
        assert allowed(guide, [*prompt, B]) == [[A]]
    assert allowed(guide, [A, B, B, A], [A, B, B, A]) == [[A, B, AB]] * 2


def test_reset_settles_the_ambiguous_case(guide):
    processor = guide.processor()
    allowed(processor, [C])
    processor.reset()
    assert allowed(processor, [C, B]) == [[A, B, AB]]


def test_each_thread_has_its_own_sequences(guide):
    allowed(guide, [C])
    thread = threading.Thread(target=allowed, args=(guide, [A, A]))
    thread.start()
    thread.join()
    assert allowed(guide, [C, B]) == [[A]]


def test_a_guide_for_each_prompt_covers_its_beams(guide):
    processor = GuideProcessor([guide, None, choice_guide(["c"], guide.vocabulary)])
    assert allowed(processor, *[[A]] * 6) == [[A, B, AB]] * 2 + [[0, 1, 2, 3, 4]] * 2 + [[C]] * 2
    with pytest.raises(ValueError, match="3 guides do not divide among 4 rows"):
        allowed(processor, *[[A]] * 4)


def test_a_row_that_earlier_processors_emptied_gets_its_legal_tokens_back(guide):
    scores = torch.tensor([[-torch.inf, -torch.inf, 1, -torch.inf, 1]])
    assert guide(torch.tensor([[C]]), scores).tolist() == [[0, 0, -torch.inf, 0, -torch.inf]]


def test_results_stay_intact_while_any_view_of_them_is_held(guide, monkeypatch):
    monkeypatch.setattr(buffers, "_LEAST_BYTES", 0)
    kept = []
    for step in range(12):
        masked = guide(torch.tensor([[C]]), torch.full((1, 5), float(step)))
        if step % 3 == 0:
            kept.append(masked[0, A] if step % 2 else masked.numpy()[0, A:B])
    assert [view.item() for view in kept] == [0, 3, 6, 9]


def test_logits_of_other_widths():
    guide = choice_guide(["ab", "b"], support.vocabulary_of(["", "a", "b"]), eos_token_ids=0)
    assert allowed(guide, [0], width=70) == [[1, 2]]
    narrow = choice_guide(["ab", "a"], guide.vocabulary, eos_token_ids=0)
    assert allowed(narrow, [0], width=4) == allowed(narrow, [0], width=2) == [[1]]
    assert allowed(narrow, [0, 1], width=2) == [[0]]
    with pytest.raises(ValueError, match="no stop token"):
        allowed(guide.processor(eos_token_ids=3), [0], width=3)


def test_an_assistant_of_another_width_does_not_disturb_the_main_model(guide):
    allowed(guide, [C], width=8)
    assert allowed(guide, [C, A], width=5) == [[B]]
    allowed(guide, [B, B, B], width=5)
    assert allowed(guide, [C, A, B], width=8) == [[C]]


@pytest.mark.parametrize("guides", [[], "guide", [None, 1]])
def test_bad_guides(guides):
    with pytest.raises(TypeError):
        GuideProcessor(guides)


def test_within_generate_a_guide_stops_as_the_model_does():
    guide, inputs = choice_guide(["yes"], models.tokenizer()), models.inputs_of(["No"])
    output = models.model().generate(
        **inputs, logits_processor=[guide], eos_token_id=7, max_new_tokens=9
    )
    *text, stop = output[0, inputs.input_ids.shape[1] :].tolist()
    assert (models.tokenizer().decode(text), stop) == ("yes", 7)


def test_a_padding_token_that_decodes_is_still_text():
    tokenizer = copy.deepcopy(models.tokenizer())
    tokenizer.pad_token_id = tokenizer.convert_tokens_to_ids("!")
    assert list(choice_guide(["!"], tokenizer).matcher().allowed_tokens()) == [
        tokenizer.pad_token_id
    ]
