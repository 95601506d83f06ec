"""The manual's pages run as they are written. A tiny random model stands in for the real one."""

import doctest
import re
from pathlib import Path

import pytest
import torch
import transformers

import fastguide
from tests.generation import models

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = [
    ROOT / "README.md",
    *(DOCS / f"{name}.md" for name in ("tutorial", "generator", "parsing")),
    *sorted(DOCS.glob("how-to/*.md")),
]
SNIPPET = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.M | re.S)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
@pytest.mark.filterwarnings("ignore::fastguide.RowWarning", "ignore:the token limit")
def test_a_page_runs(page, monkeypatch, capsys):
    model, tokenizer = models.terse_model(), models.tokenizer()
    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", lambda _: model)
    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", lambda _: tokenizer)
    snippets, names = SNIPPET.findall(page.read_text("utf-8")), {"__name__": __name__}
    assert snippets
    for code, shown in snippets:
        exec(compile(code, page, "exec", dont_inherit=True), names)
        printed = capsys.readouterr().out
        if shown and not re.search(r"generator[(.]|generate\(|tokenizer\.", code):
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
