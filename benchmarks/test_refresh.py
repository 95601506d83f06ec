"""Putting a benchmark's output into the docs."""

from pathlib import Path

import pytest

from benchmarks import refresh

PAGE = """## One

```sh
python -m benchmarks.a --fast
```

| old |
| --- |

Words.

| older |
| --- |

## Two

| by hand |
| --- |
"""


def test_a_command_replaces_the_tables_that_follow_it():
    assert refresh.commands_of(PAGE) == [("One", "python -m benchmarks.a --fast")]
    output = "A machine\n\n| new |\n| --- |\n| \\1 |\n\nnoise\n| newer |\n| --- |\n"
    expected = PAGE.replace("| old |\n| --- |\n", "| new |\n| --- |\n| \\1 |\n")
    updated = refresh.with_output(PAGE, "python -m benchmarks.a --fast", output)
    assert updated == expected.replace("older", "newer")
    with pytest.raises(ValueError, match="printed 0 tables"):
        refresh.with_output(PAGE, "python -m benchmarks.a --fast", "skipped\n")


def test_the_readme_repeats_the_figures_of_the_docs():
    root = Path(__file__).parent.parent
    readme, page = (root / "README.md").read_text("utf-8"), refresh.PAGE.read_text("utf-8")
    assert refresh.headline(page) in readme
