"""Which modules of the front ends may import which."""

import re
from pathlib import Path

import fastguide.grammar

FOLDER = Path(fastguide.grammar.__file__).parent
# The first holds what is shared.
STAGES = ["json_schema", "resolve", "lint", "python_types", "normalise", "styles", "lower"]


def test_a_stage_of_json_schema_imports_no_later_one():
    for path in (FOLDER / "json_schema").rglob("[a-z]*.py"):
        if path.name == "reading.py":  # It comes before the stages, and uses two of them.
            continue
        imported = re.findall(
            r"from fastguide\.grammar\.json_schema\.(\w+)", path.read_text("utf-8")
        )
        assert not set(imported) & set(STAGES[STAGES.index(path.parent.name) + 1 :]), path


def test_the_front_ends_reach_the_automaton_through_its_queries():
    for path in set(FOLDER.rglob("*.py")) - {FOLDER / "language.py"}:
        imported = re.findall(r"from fastguide\.automaton(\S*)", path.read_text("utf-8"))
        assert set(imported) <= {".queries"}, path
