"""llama-cpp-python, on models that llama.cpp's own converter has made."""

import gc
import json
import re
import subprocess
import sys
import weakref

import numpy as np
import pytest
from huggingface_hub import snapshot_download
from llama_cpp import Llama, LlamaGrammar
from llama_cpp.llama_speculative import LlamaDraftModel
from transformers import AutoTokenizer

from fastguide import Vocabulary, choice_guide, regex_guide
from fastguide.integrations.llama_cpp import LlamaCppGuideProcessor, vocabulary_of
from fastguide.integrations.llama_cpp.kernel import mask_scores
from tests.integrations.conformance import OTHER_STOP, STOP, TOKENS, Conformance, Reply
from tests.integrations.hosts import support
from tests.integrations.hosts.install import CONVERTER, MODEL

SEVEN = 39
swallowed = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


def convert(folder, target):
    subprocess.run([sys.executable, CONVERTER, folder, "--outfile", target], check=True)
    return str(target)


def load(path, **options):
    return Llama(path, n_ctx=256, n_threads=1, n_threads_batch=1, verbose=False, **options)


@pytest.fixture(scope="module")
def gguf(model_folder):
    return convert(model_folder, model_folder / "tiny.gguf")


@pytest.fixture(scope="module")
def llm(gguf):
    return load(gguf)


def processor_for(pattern, llm):
    return LlamaCppGuideProcessor(regex_guide(pattern, vocabulary_of(llm)), llm)


def complete(llm, *processors, **options):
    return llm("Go", logits_processor=list(processors), **options)["choices"][0]["text"]


class TestConformance(Conformance):
    @pytest.fixture
    def host(self, llm, monkeypatch):
        known, sampled, sample = {}, [], llm.sample
        monkeypatch.setattr(llm, "sample", lambda **k: sampled.append(sample(**k)) or sampled[-1])

        def generate(request, temperature):
            options = {"max_tokens": request.max_tokens, "temperature": temperature}
            if guide := request.guide(vocabulary_of(llm)):
                processor = LlamaCppGuideProcessor(guide, llm, max_new_tokens=request.budget)
                key = str(request.source), request.budget
                options["logits_processor"] = [known.setdefault(key, processor)]
            if request.bans_stop:
                options["logit_bias"] = dict.fromkeys(vocabulary_of(llm).eos_token_ids, -np.inf)
            sampled.clear()
            text = llm(list(request.prompt), **options)["choices"][0]["text"]
            return Reply(sampled[:], text)

        return lambda requests, temperature: [generate(each, temperature) for each in requests]


def test_installation():
    support.check_installation("llama-cpp-python")


def test_the_example_on_a_real_model_without_torch(tmp_path):
    folder = snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    model = convert(folder, tmp_path / "real.gguf")
    *_, line = support.run_example("with_llama_cpp", model, has_torch=False)
    assert {key: type(value) for key, value in json.loads(line).items()} == {
        "name": str,
        "age": int,
    }


def test_the_tokens_are_the_tokenizers_less_those_that_the_host_would_drop(llm):
    theirs = Vocabulary.from_tokenizer(AutoTokenizer.from_pretrained(MODEL))
    ours = vocabulary_of(llm)
    assert ours.tokens[:TOKENS] == tuple(t if t and len(t) <= 32 else None for t in theirs.tokens)
    assert not any(ours.tokens[TOKENS:])
    assert {STOP, OTHER_STOP} <= set(ours.eos_token_ids)
    assert ours.special_tokens["<|im_start|>"] == 1
    longest = max(filter(None, theirs.tokens), key=len)
    bias = {theirs.tokens.index(longest): 100}
    guide = choice_guide([longest.decode()], ours)
    text = complete(llm, LlamaCppGuideProcessor(guide, llm), logit_bias=bias, max_tokens=100)
    assert text == longest.decode()


@pytest.mark.parametrize("name", ["llama-spm", "llama-bpe", "qwen2", "phi-3"])
def test_other_vocabularies_spell_what_the_host_decodes(name):
    llm = Llama(str(CONVERTER.parent / f"models/ggml-vocab-{name}.gguf"), vocab_only=True)
    vocabulary, text = vocabulary_of(llm), "a  naïve\n\t🦙 \x01 日本"
    ids = llm.tokenize(text.encode(), add_bos=False)
    assert b"".join(vocabulary.tokens[each] for each in ids) == llm.detokenize(ids)
    assert llm.token_eos() in vocabulary.eos_token_ids
    assert vocabulary.tokens[llm.token_bos()] is None


def test_logit_bias_counts_within_the_grammar(llm):
    processors = [processor_for("[0-9]{3}", llm)]
    reply = llm("Go", logits_processor=processors, logit_bias={SEVEN: 50, 504: 99})
    assert (reply["choices"][0]["text"], len(processors)) == ("777", 1)


def test_a_streamed_chat_with_a_bare_processor(llm):
    chat, processor = [{"role": "user", "content": "Hi"}], processor_for("é[0-9]{3}🦙", llm)
    chunks = llm.create_chat_completion(chat, logits_processor=processor, stream=True)
    text = "".join(each["choices"][0]["delta"].get("content") or "" for each in chunks)
    assert re.fullmatch("é[0-9]{3}🦙", text)


def test_drafts_change_nothing(gguf, llm):
    class Sevens(LlamaDraftModel):
        def __call__(self, input_ids, /, **options):
            return np.array([SEVEN] * 3, np.intc)

    drafting, pattern = load(gguf, draft_model=Sevens()), "(7{5}[a-f]){3}"
    texts = [
        complete(each, processor_for(pattern, each), temperature=0, max_tokens=40)
        for each in (llm, drafting)
    ]
    assert re.fullmatch(pattern, texts[0])
    assert texts[0] == texts[1]


@swallowed
def test_what_would_unguide_the_text_raises(llm):
    def fail(input_ids, scores):
        raise ZeroDivisionError

    processor = processor_for("[0-9]{3}", llm)
    with pytest.raises(RuntimeError, match="without the guide's mask"):
        complete(llm, fail, processor)
    with pytest.raises(RuntimeError, match="which the guide had masked"):
        complete(llm, processor, lambda _, scores: np.where(scores > -np.inf, -np.inf, 0))
    with pytest.raises(TypeError, match="LlamaCppGuideProcessor"):
        complete(llm, processor.guide)
    with pytest.raises(ValueError, match="cannot be combined"):
        complete(llm, processor, grammar=LlamaGrammar.from_string('root ::= "a"'))
    with pytest.raises(ValueError, match="vocabulary_of"):
        LlamaCppGuideProcessor(regex_guide("a", AutoTokenizer.from_pretrained(MODEL)), llm)


@swallowed
def test_a_processor_in_another_llama_writes_nothing(gguf, llm):
    assert complete(load(gguf), processor_for("[0-9]{3}", llm)) == ""


def test_a_model_is_freed_with_its_last_reference(gguf):
    llm = load(gguf)
    processor_for("a", llm)
    reference = weakref.ref(llm)
    gc.disable()
    try:
        del llm
        assert reference() is None
    finally:
        gc.enable()


def test_a_changed_method_fails_at_the_start(llm, monkeypatch):
    monkeypatch.setattr(Llama, "generate", lambda self, tokens: None)
    with pytest.raises(RuntimeError, match=r"does not fit.*logits_processor"):
        processor_for("a", llm)


@pytest.mark.parametrize("width", [1, 31, 32, 70])
def test_the_kernel_agrees_with_numpy(width):
    rng = np.random.default_rng(width)
    for density in [0.02, 0.5, 1] * 20:
        allowed, records = rng.random(96) < density, rng.random((width, 3), np.float32)
        records[rng.random(width) < 0.7, 1] = -np.inf
        expected = records.copy()
        expected[~allowed[:width], 1] = -np.inf
        if expected[:, 1].max() == -np.inf:
            expected[allowed[:width], 1] = 0
        mask_scores(records[:, 1], np.packbits(allowed, bitorder="little").view(np.int32))
        assert np.array_equal(records, expected)
