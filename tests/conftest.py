import os

import pytest
import torch

from fastguide import Vocabulary, limits
from fastguide.automaton import memory
from fastguide.masks import engine, history, vocabulary_cache
from harness import inputs

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))


@pytest.fixture(
    params=[
        pytest.param("default caches", marks=pytest.mark.default_caches),
        pytest.param("smallest caches", marks=pytest.mark.smallest_caches),
    ]
)
def cache_setting(request, monkeypatch):
    """The smallest caches grow and start afresh all the time. Use it with a new vocabulary."""
    if request.param == "smallest caches":
        monkeypatch.setattr(limits, "LEXEME_CACHE_BYTES", 0)
        monkeypatch.setattr(limits, "DEVICE_MASK_BYTES", 0)
        monkeypatch.setattr(history, "_FIRST_STEPS", 2)
        monkeypatch.setattr(memory, "FIRST_CAPACITY", 8)
        monkeypatch.setattr(limits, "GUIDE_BYTES", 0)
        monkeypatch.setattr(limits, "BUDGET_MASK_BYTES", 0)
        monkeypatch.setattr(vocabulary_cache, "_FIRST_ROWS", 1)
        monkeypatch.setattr(engine, "_FIRST_SPARSE_MASKS", 8)
        monkeypatch.setattr(engine, "_MAX_CREDIT", 20_000)
        monkeypatch.setattr(vocabulary_cache, "WORK_WITH_THE_GIL", 20)


@pytest.fixture(scope="session")
def data_folder():
    if (folder := inputs.data_folder()) is None:
        pytest.skip("set FASTGUIDE_DATA to a folder with maskbench/ and the JSON Schema tests/")
    return folder


@pytest.fixture(scope="session")
def llama3():
    return Vocabulary.from_tokenizer(inputs.llama3_tiktoken())
