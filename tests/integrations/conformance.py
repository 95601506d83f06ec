"""What every host's adapter must do. A host's tests derive from `Conformance`, and give a `host`.

The model is tiny and random, so nothing but the guide can make its text valid. It has a real
tokenizer, and logits that are padded beyond it. It likes the padding best, then a stop token that
only its generation config names, then the tokenizer's own stop token, and only then any text.
"""

import re
from typing import NamedTuple

import pytest
import torch
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

from fastguide import Grammar, Guide, limits
from tests.integrations.engines.cases import CASES, MODEL

TOKENS, WIDTH = 49_152, 49_216
STOP, OTHER_STOP = 2, 0
TAG = {
    "type": "structural_tag",
    "format": {
        "type": "tag",
        "begin": "<n>",
        "content": {"type": "json_schema", "json_schema": {"enum": [10, 20]}},
        "end": "</n>",
    },
}
KINDS = [*CASES, ("structural_tag", TAG, re.compile("<n>[12]0</n>").fullmatch)]
# After its first letter, each mask takes much work.
COSTLY = "c(?:a|a+|b(?=[xy]*x[xy]{30}$)[xy]*y[xy]{30})"


class Request(NamedTuple):
    """`kind` is None for no guide. With `bans_stop`, the host bans stop tokens before the guide."""

    kind: str | None = None
    source: object = None
    prompt: tuple[int, ...] = (504, 2988, 314)
    max_tokens: int = 120
    finish: bool = False
    bans_stop: bool = False

    def guide(self, tokenizer, **options):
        if self.kind is None:
            return None
        kind = self.kind
        if kind == "grammar":
            kind = "gbnf" if "::=" in self.source else "lark"
        return Guide(getattr(Grammar, kind)(self.source), tokenizer, **options)

    @property
    def budget(self):
        return self.max_tokens if self.finish else None


class Reply(NamedTuple):
    """`token_ids` end with the stop token, if there is one. `text` is as the host decodes it."""

    token_ids: list[int]
    text: str


def save_model(folder):
    config = LlamaConfig(
        vocab_size=WIDTH,
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=2,
        max_position_embeddings=512,
        tie_word_embeddings=False,
        bos_token_id=1,
        eos_token_id=[STOP, OTHER_STOP],
    )
    torch.manual_seed(0)
    model = LlamaForCausalLM(config).requires_grad_(False)
    # One feature is large at every position, so its column of the output layer acts as a bias.
    model.model.embed_tokens.weight.normal_()[:, 0] = 4
    bias = model.lm_head.weight.normal_(std=0.2)[:, 0].zero_()
    bias[TOKENS:], bias[OTHER_STOP], bias[STOP] = 20, 14, 8
    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(MODEL).save_pretrained(folder)
    return folder


class Conformance:
    """`host(requests, temperature)` gives a `Reply` for each, from one batch where it has batches.

    A request that fails raises. `lacks` says why a host cannot take a test, by the test's name.
    """

    lacks: dict[str, str] = {}  # noqa: RUF012
    refusal: type[Exception] = ValueError

    @pytest.fixture(autouse=True)
    def skip_what_the_host_lacks(self, request):
        if reason := self.lacks.get(request.node.originalname):
            pytest.skip(reason)

    @pytest.mark.parametrize("temperature", [0, 1.0])
    def test_each_kind_of_grammar(self, host, temperature):
        replies = host([Request(kind, source) for kind, source, _ in KINDS], temperature)
        for reply, (_, _, is_valid) in zip(replies, KINDS, strict=True):
            assert is_valid(reply.text)
            assert reply.token_ids[-1] in (STOP, OTHER_STOP)

    def test_reuse_with_prompts_that_look_like_an_earlier_output(self, host):
        request = Request("regex", "[0-9]{2}-[0-9]{2}")
        (first,) = host([request], 0)
        longer = [request._replace(prompt=(*request.prompt, *first.token_ids[:n])) for n in (1, 2)]
        again, *others = [*host([request, *longer], 0), *host(longer[:1], 0)]
        assert again == first
        assert all(re.fullmatch(request.source, each.text) for each in (first, *others))

    def test_a_mixed_batch_leaves_its_unguided_rows_alone(self, host):
        free = Request(max_tokens=6)
        short, long = Request("regex", "[a-c]"), Request("regex", "[0-9]{9}", prompt=(504,) * 7)
        replies = host([free, short, long, free], 0)
        assert re.fullmatch("[a-c] [0-9]{9}", f"{replies[1].text} {replies[2].text}")
        for reply in replies[0], replies[3]:
            assert [token >= TOKENS for token in reply.token_ids] == [True] * 6

    def test_every_stop_token_of_the_model_is_allowed_and_only_after_a_whole_text(self, host):
        (reply,) = host([Request("regex", "[0-9]{3,8}")], 0)
        assert re.fullmatch("[0-9]{3}", reply.text)
        assert reply.token_ids[3:] == [OTHER_STOP]

    def test_padded_logits_are_masked_where_any_text_is_allowed(self, host):
        free, guided = host([Request(max_tokens=5), Request("regex", "(?s).{99}", max_tokens=5)], 1)
        assert min(free.token_ids) >= TOKENS > max(guided.token_ids)

    @pytest.mark.parametrize("temperature", [0, 1.0])
    def test_an_earlier_ban_holds_until_it_leaves_no_token(self, host, temperature):
        (reply,) = host([Request("regex", "[0-9]{1,4}", max_tokens=9, bans_stop=True)], temperature)
        assert re.fullmatch("[0-9]{4}", reply.text)
        assert len(reply.token_ids) == 5

    @pytest.mark.parametrize("bad", [("regex", "("), ("json", {"type": "nonsense"})], ids=str)
    def test_a_bad_grammar_is_refused_and_the_host_goes_on(self, host, bad):
        with pytest.raises(self.refusal):
            host([Request(*bad)], 0)
        assert host([Request("regex", "alive")], 0)[0].text == "alive"

    def test_a_limit_in_the_middle_of_a_text_is_an_error(self, host):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(limits, "WORK_PER_CALL", 50_000)
            with pytest.raises(Exception, match="more work than"):
                host([Request("regex", COSTLY)], 0)
        assert host([Request("regex", "alive")], 0)[0].text == "alive"

    def test_a_budget_ends_a_text_that_would_be_cut_off(self, host):
        request = Request("regex", "[0-9]{4,}[0-9a-z]{0,900}!", max_tokens=8)
        ((cut_off,), (whole,)) = host([request], 0), host([request._replace(finish=True)], 0)
        assert not re.fullmatch(request.source, cut_off.text)
        assert re.fullmatch(request.source, whole.text)
        assert whole.token_ids[7:] == [OTHER_STOP]
