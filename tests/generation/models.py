"""Tiny random models in float64, and a tokenizer with GPT-2's first 2,000 tokens."""

import contextlib
import copy
import functools
import json

import tokenizers
import torch
import transformers as hf

from tests import support

STOP, IMAGE, WIDTH = 2000, 2001, 2016
TEMPLATE = (
    "You are a careful reader, and you answer with nothing but what is asked for."
    "{% if tools %}{{ tools | tojson }}{% endif %}"
    "{% for message in messages %}\n{{ message.role }}: {{ message.content }}{% endfor %}"
    "{% if add_generation_prompt %}\nassistant: {% endif %}"
)
_SIZES = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "initializer_range": 0.3,
}
_MAMBA = {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4, "initializer_range": 0.3}
_WINDOWS = {"head_dim": 16, "sliding_window": 5}
ARCHITECTURES = {
    "llama": _SIZES,
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 2, "initializer_range": 0.3, "n_positions": 128},
    "mistral": _SIZES | _WINDOWS,
    "gemma2": _SIZES | _WINDOWS | {"final_logit_softcapping": 2.0},
    "cohere": _SIZES,
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 2, "initializer_range": 0.3},
    "mamba": _MAMBA,
    "falcon_mamba": _MAMBA,
    "jamba": _SIZES
    | {
        "attn_layer_period": 2,
        "attn_layer_offset": 1,
        "num_experts": 1,
        "use_mamba_kernels": False,
    },
    "lfm2": _SIZES | {"layer_types": ["conv", "full_attention"]},
    "recurrent_gemma": _SIZES | {"num_hidden_layers": 3, "attention_window_size": 8},
    "qwen3": _SIZES | {"head_dim": 8},
    "phi3": _SIZES,
    "gemma3_text": _SIZES | _WINDOWS | {"layer_types": ["sliding_attention", "full_attention"]},
    "t5": {"d_model": 32, "d_kv": 16, "d_ff": 32, "num_layers": 2, "num_heads": 2},
}


@functools.cache
def tokenizer():
    whole = json.loads(support.hub_tokenizer(support.GPT2).backend_tokenizer.to_str())["model"]
    vocab = {token: number for token, number in whole["vocab"].items() if number < STOP}
    merges = list(map(tuple, whole["merges"][: STOP - 256]))
    small = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, merges))
    small.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    small.decoder = tokenizers.decoders.ByteLevel()
    special = {"eos_token": "<end>", "pad_token": "<end>", "padding_side": "left"}
    return hf.PreTrainedTokenizerFast(tokenizer_object=small, chat_template=TEMPLATE, **special)


def model(name="llama"):
    return _model(name)


@functools.cache
def _model(name):
    ids = dict.fromkeys(("eos_token_id", "pad_token_id", "bos_token_id"), STOP)
    loader = hf.AutoModelForCausalLM
    if name == "t5":
        loader, ids["decoder_start_token_id"] = hf.AutoModelForSeq2SeqLM, STOP
    config = hf.AutoConfig.for_model(name, vocab_size=WIDTH, **ids, **ARCHITECTURES[name])
    torch.manual_seed(0)
    return loader.from_config(config).double().eval()


def with_adapter(config):
    """The Llama with a PEFT adapter that changes its output."""
    import peft

    torch.manual_seed(0)
    return peft.get_peft_model(copy.deepcopy(model()), config).eval()


def vision_model():
    """An image of 8 by 8 pixels takes the place of four tokens."""
    vision = hf.CLIPVisionConfig(**_SIZES, image_size=8, patch_size=4)
    config = hf.LlavaConfig(vision_config=vision, text_config=model().config, image_token_id=IMAGE)
    torch.manual_seed(0)
    return hf.LlavaForConditionalGeneration(config).double().eval()


@functools.cache
def terse_model():
    """It closes each string, object and text as soon as it may."""
    terse = copy.deepcopy(model())
    terse.lm_head.bias = torch.nn.Parameter(torch.zeros(WIDTH, dtype=terse.dtype))
    terse.lm_head.bias.data[[STOP, *tokenizer().convert_tokens_to_ids([*'"}],;'])]] = 99
    return terse


def inputs_of(prompts, is_seq2seq=False):
    chats = [[{"role": "user", "content": each}] for each in prompts]
    texts = tokenizer().apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
    side = "right" if is_seq2seq else "left"
    return tokenizer()(texts, padding=True, padding_side=side, return_tensors="pt")


def likelihoods(name, prompt, choices):
    """The log-probability of each choice and a stop token, from a plain pass of its own."""
    start, totals = inputs_of([prompt]).input_ids, []
    for choice in choices:
        ids = torch.tensor([[*tokenizer().encode(choice), STOP]])
        if name == "t5":
            logits = model(name)(input_ids=start, labels=ids).logits
        else:
            logits = model(name)(torch.cat([start, ids], 1)).logits[:, start.shape[1] - 1 : -1]
        totals.append(logits.log_softmax(-1).gather(2, ids[..., None]).sum().item())
    return totals


@contextlib.contextmanager
def counting_passes(model):
    """The shape of the ids in each forward pass."""
    shapes = []

    def note(_, __, given):
        shapes.append(tuple(given.get("decoder_input_ids", given.get("input_ids")).shape))

    with model.register_forward_pre_hook(note, with_kwargs=True):
        yield shapes
