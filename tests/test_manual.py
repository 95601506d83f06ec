"""The manual's pages run as they are written.

A tiny random model stands in for the real one, but for the README, the tutorial and the how-to
pages, whose outputs are also checked on the model that they name.
"""

import copy
import doctest
import re
import warnings
from pathlib import Path

import pydantic
import pytest
import torch
import transformers

import fastguide
from tests.generation import models

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
SNIPPET = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.M | re.S)
NEED_A_HOST = {"serving", "vllm", "llama-cpp", "mlx"}  # `make test-hosts` runs their examples.
STAND_ALONE = [ROOT / "README.md", DOCS / "tutorial.md", *DOCS.glob("how-to/*.md")]
PAGES = [
    page
    for page in sorted([ROOT / "README.md", *DOCS.rglob("*.md")])
    if page.stem not in NEED_A_HOST and SNIPPET.search(page.read_text("utf-8"))
]


class Person(pydantic.BaseModel):
    name: str
    age: int


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
@pytest.mark.filterwarnings("ignore::fastguide.RowWarning", "ignore:the token limit")
def test_a_page_runs(page, monkeypatch, capsys):
    model, tokenizer = copy.deepcopy(models.terse_model()), models.tokenizer()  # One trains it.
    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", lambda _: model)
    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", lambda _: tokenizer)
    monkeypatch.setattr(
        fastguide.limits, "GUIDE_BYTES", fastguide.limits.GUIDE_BYTES
    )  # One sets it.
    names = {"__name__": __name__}
    if page not in STAND_ALONE:
        names |= {"model": model, "tokenizer": tokenizer, "Person": Person}
    for code, shown in SNIPPET.findall(page.read_text("utf-8")):
        if "torch.cuda" not in code:
            exec(compile(code.replace('"cuda"', '"cpu"'), page, "exec", dont_inherit=True), names)
        printed = capsys.readouterr().out
        if shown and not re.search(r"generator[(.]|generate\(|tokenizer\.", code):
            assert printed == shown


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [each for each in PAGES if each in STAND_ALONE], ids=lambda page: page.stem
)
def test_a_page_prints_what_it_shows_on_the_real_model(page, capsys):
    def show(message, category, *_):
        if category is fastguide.RowWarning:
            print(f"RowWarning: {message}")

    names, snippets = {"__name__": __name__}, SNIPPET.findall(page.read_text("utf-8"))
    assert any(shown for _, shown in snippets)
    with warnings.catch_warnings(action="always"):
        warnings.showwarning = show
        for code, shown in snippets:
            exec(compile(code, page, "exec", dont_inherit=True), names)
            printed = capsys.readouterr().out
            if ".stream(" in code:  # Its steps depend on timings, and only the last is sure.
                assert printed.endswith("".join(shown.splitlines(keepends=True)[-1:]))
            else:
                assert printed == shown


@pytest.mark.parametrize("name", [each for each in fastguide.__all__ if each != "limits"])
@pytest.mark.filterwarnings("ignore::fastguide.RowWarning")
def test_a_public_name_has_examples_that_run(name):
    names = {each: getattr(fastguide, each) for each in fastguide.__all__}
    names |= {"model": models.terse_model(), "tokenizer": models.tokenizer(), "torch": torch}
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    for example in doctest.DocTestFinder().find(names[name], globs=names):
        runner.run(example)
    assert runner.tries
    assert not runner.failures


def test_the_reference_has_every_public_name():
    listed = re.findall(r"^::: fastguide\.(\w+)$", (DOCS / "reference.md").read_text("utf-8"), re.M)
    assert sorted(listed) == sorted(fastguide.__all__)
