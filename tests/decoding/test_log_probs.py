"""`masked_log_probs`, against masks that are worked out with `re` on a vocabulary of bytes."""

import re

import pytest
import torch

from fastguide import Vocabulary, masked_log_probs, regex_guide
from fastguide.decoding import log_probs

TOKENS = [b"a", b"b", b"ab", b"1", b"12", None, None]
STOP, WIDTH = 5, 9
VOCABULARY = Vocabulary(TOKENS, STOP)
PATTERNS = ["[ab]+1", "a?(12)*", None]
IDS = [[0, 2, 1, 3, STOP, STOP, 0], [-100, 0, -100, 4, 4, 4, 4], [8, STOP, 3, -1, -1, -1, -1]]


def guides():
    return [each and regex_guide(each, VOCABULARY) for each in PATTERNS]


def expected(logits, temperature):
    rows = []
    for pattern, ids, own in zip(PATTERNS, IDS, logits, strict=True):
        text, row = "", [own.new_zeros(())] * len(ids)
        for place, token in enumerate(ids):
            if token < 0:
                continue
            allowed = list(range(WIDTH))
            if pattern:
                allowed = [STOP] * bool(re.fullmatch(pattern, text)) + [
                    number
                    for number, piece in enumerate(TOKENS[:STOP])
                    if any(re.fullmatch(pattern, text + piece.decode() + end) for end in ("", "1"))
                ]
            row[place] = (own[place, allowed] / temperature).log_softmax(0)[allowed.index(token)]
            if pattern and token == STOP:
                break
            text += TOKENS[token].decode() if pattern else ""
        rows.append(torch.stack(row))
    return torch.stack(rows)


def new_logits(dtype=torch.float64):
    return torch.randn(3, 7, WIDTH, generator=torch.manual_seed(0)).to(dtype).requires_grad_()


@pytest.mark.parametrize("span", [1, 2 * WIDTH, 1 << 20])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_values_and_gradients(dtype, span, monkeypatch):
    monkeypatch.setattr(log_probs, "_SPAN_ON_CPU", span)
    logits, weights = new_logits(dtype), torch.arange(21).view(3, 7) / 9
    before = logits.detach().clone()
    found = masked_log_probs(logits, torch.tensor(IDS), guides(), temperature=0.7)
    truth = expected(logits.to(found.dtype), 0.7)
    torch.testing.assert_close(found, truth)
    gradients = (torch.autograd.grad((each * weights).sum(), logits) for each in (found, truth))
    torch.testing.assert_close(*gradients)
    assert logits.equal(before)


def test_gradcheck():
    assert torch.autograd.gradcheck(
        lambda logits: masked_log_probs(logits, IDS, guides(), temperature=1.3), new_logits()
    )


def test_a_budget_and_stop_ids_change_the_masks():
    logits, guide = torch.zeros(1, 3, WIDTH), guides()[0]
    found = masked_log_probs(logits, [[0, 3, 6]], guide, max_tokens=3, eos_token_ids=[5, 6])
    assert found.exp()[0].tolist() == pytest.approx([1 / 3, 1, 1 / 2])


@pytest.mark.parametrize(
    ("ids", "options", "message"),
    [
        ([[-100, 0, 4]], {}, "row 0 has the token 4 at 2"),
        ([[0, STOP]], {}, "row 0 has the token 5 at 1"),
        ([[0, 0, 0]], {"max_tokens": 3}, "the token 0 at 1"),
        (torch.zeros(1, 2).long(), {}, "1 rows of 3 tokens, but token_ids has 1 of 2"),
        ([[0], [0]], {}, "token_ids has 2"),
        ([[0, 99]], {}, "none for the token 99"),
        ([[0]], {"temperature": 0}, "above 0"),
    ],
)
def test_mistakes(ids, options, message):
    with pytest.raises(ValueError, match=message):
        masked_log_probs(torch.zeros(1, 3, WIDTH), ids, guides()[0], **options)
