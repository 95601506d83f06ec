"""Real tokenizers and schemas, for the benchmarks and the tests. None is kept in the repository.

The large vocabularies come from their makers' packages, which `make` installs.
"""

import base64
import functools
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"

_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_LLAMA3_RANKS = ("llama-models", "llama_models/llama3/tokenizer.model")
_LLAMA3_NAMED = {0: "<|begin_of_text|>", 1: "<|end_of_text|>", 9: "<|eot_id|>"}
_LLAMA3_SPECIALS = [_LLAMA3_NAMED.get(i, f"<|reserved_special_token_{i}|>") for i in range(256)]
_QWEN_RANKS = ("dashscope", "dashscope/resources/qwen.tiktoken")
_QWEN_SPECIALS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]


def packaged_file(package: str, path: str) -> Path:
    return Path(str(metadata.distribution(package).locate_file(path)))


def _fast_tokenizer(ranks: tuple[str, str], specials: list[str], eos: str) -> Any:
    from transformers import PreTrainedTokenizerFast
    from transformers.convert_slow_tokenizer import TikTokenConverter

    backend = TikTokenConverter(
        str(packaged_file(*ranks)), extra_special_tokens=specials
    ).converted()
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=eos)


def _encoding(ranks: tuple[str, str], specials: list[str]) -> Any:
    import tiktoken

    lines = (line.split() for line in packaged_file(*ranks).read_bytes().splitlines())
    ranked = {base64.b64decode(token): int(rank) for token, rank in lines}
    special_ids = {name: len(ranked) + index for index, name in enumerate(specials)}
    return tiktoken.Encoding(
        ranks[0], pat_str=_SPLIT, mergeable_ranks=ranked, special_tokens=special_ids
    )


@functools.cache
def llama3() -> Any:
    """Llama 3's 128,256 tokens, as a transformers tokenizer."""
    return _fast_tokenizer(_LLAMA3_RANKS, _LLAMA3_SPECIALS, "<|eot_id|>")


@functools.cache
def llama3_tiktoken() -> Any:
    return _encoding(_LLAMA3_RANKS, _LLAMA3_SPECIALS)


@functools.cache
def qwen() -> Any:
    return _fast_tokenizer(_QWEN_RANKS, _QWEN_SPECIALS, "<|im_end|>")


@functools.cache
def qwen_tiktoken() -> Any:
    return _encoding(_QWEN_RANKS, _QWEN_SPECIALS)


@functools.cache
def llama4() -> Any:
    ranks = ("llama-models", "llama_models/llama4/tokenizer.model")
    return _fast_tokenizer(ranks, ["<|eot|>"], "<|eot|>")


@functools.cache
def mistral() -> Any:
    """Mistral 7B's 32,000 pieces. It puts no space before a text, as in the middle of a reply."""
    from transformers import AutoTokenizer

    with tempfile.TemporaryDirectory() as folder:
        model = packaged_file("mistral-common", "mistral_common/data/tokenizer.model.v1")
        shutil.copy(model, Path(folder) / "tokenizer.model")
        config = {"tokenizer_class": "LlamaTokenizer", "add_prefix_space": False}
        (Path(folder) / "tokenizer_config.json").write_text(json.dumps(config))
        return AutoTokenizer.from_pretrained(folder)


TOKENIZERS = {"llama3": llama3, "llama4": llama4, "mistral": mistral}


class Case(NamedTuple):
    """A MaskBench schema, and its instances as (text, is_valid)."""

    name: str
    schema: Any
    instances: list[tuple[str, bool]]


def data_folder() -> Path | None:
    folder = os.environ.get("FASTGUIDE_DATA")
    return Path(folder) if folder else None


def maskbench_cases(data: Path, every: int = 1) -> Iterator[Case]:
    for path in sorted((data / "maskbench" / "data").glob("*.json"))[::every]:
        case = json.loads(path.read_bytes())
        tests = case.get("tests", [])
        instances = [(json.dumps(t["data"], ensure_ascii=False), t["valid"]) for t in tests]
        yield Case(path.stem, case["schema"], instances)
