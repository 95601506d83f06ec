import io
import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from fastguide.cli import main

ROOT = Path(__file__).parents[2]
SCHEMA = str(ROOT / "examples" / "person.schema.json")
PERSON = '{"name": "Ada", "born": 1815, "field": "mathematics"}'
BACK_REFERENCE = json.dumps({"type": "string", "pattern": r"^(.+)\1$"})
SMALL_MODEL = ["--model", "distilbert/distilgpt2"]


@pytest.mark.parametrize(
    ("arguments", "status", "output"),
    [
        (["--json", SCHEMA], 0, "ok: it compiles"),
        (["--json", SCHEMA, PERSON], 0, "ok: the text matches"),
        (["--json", SCHEMA, "--whitespace", "compact", PERSON], 1, "line 1, column 9: found ' '"),
        (["--json", SCHEMA, PERSON[:-1]], 1, "found the end of the text"),
        (["--json", '{"properties": {}}', "--no-extra-keys", '{"a": 1}'], 1, "column 2"),
        (["--regex", "[0-9]+", "12x"], 1, "expected '0' to '9' or the end of the text"),
        (["--regex", "雪山", "雪川"], 1, "column 2: found '川'\n  雪川\n    ^\nexpected '山'"),
        (["--choice", "a", "--choice", "b", "b"], 0, "ok: the text matches"),
        (["--choice", "yes", "no", "--", "maybe"], 1, "expected 'no' or 'yes'"),
        (["--json", "missing.json"], 2, "No such file"),
        (["--json", '{"items": {"$ref": "b.json"}}'], 2, "#/items/$ref"),
        (["--regex", "a("], 2, "column 2"),
        (["--json", '{"$ref": "b.json"}'], 2, "supply it as --document b.json=FILE"),
        (["--json", BACK_REFERENCE], 2, "pass --no-strict"),
        (["--json", BACK_REFERENCE, "--no-strict", '"ab"'], 0, "ok: the text matches"),
        (["--json", "type: object"], 2, "only from a .yaml or .yml file"),
        (["--json", "```json\n{}\n```"], 2, "code fence"),
        (["--json", ""], 2, "it is empty"),
        (["--json", "datetime:date", '"2024-02-30"'], 1, "column 10"),
        (["--json", "datetime:dat"], 2, "cannot import datetime:dat: AttributeError"),
        (["--json", "math:pi"], 2, "fastguide: "),
        (["--grammar", 'start: "a"'], 2, "takes the name of a file"),
    ],
)
def test_check(arguments, status, output, capsys):
    assert main(["check", *arguments]) == status
    captured = capsys.readouterr()
    assert output in (captured.err if status == 2 else captured.out)


def test_check_points_at_the_character(capsys, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO('{\n  "name": "Ada",\n  "field": 1\n}\n'))
    assert main(["check", "--json", SCHEMA, "-"]) == 1
    assert capsys.readouterr().out.splitlines() == [
        "line 3, column 4: found 'f'",
        '    "field": 1',
        "     ^",
        "expected 'born\":'",
    ]


def test_generate_json(capsys):
    assert main(["generate", "--json", SCHEMA, "Describe Marie Curie as JSON."]) == 0
    jsonschema.validate(json.loads(capsys.readouterr().out), json.loads(Path(SCHEMA).read_text()))


@pytest.mark.parametrize("model", ["distilbert/distilgpt2", "google-t5/t5-small"])
def test_generate_with_other_models(model, capsys):
    assert (
        main(["generate", "--model", model, "--temperature", "1", "--choice", "é", "oui", "Yes?"])
        == 0
    )
    assert capsys.readouterr().out in ("é\n", "oui\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--device", "abacus", "Hi"], "device"), (["a " * 1500], "prompt has")],
)
def test_generate_explains_bad_options(arguments, message, capsys):
    assert main(["generate", "--regex", "a", *SMALL_MODEL, *arguments]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "status", "output", "note"),
    [
        (["--regex", "[0-9]{50}"], 1, "", "cut off: it needs 51 tokens"),
        (["--regex", "[0-9]{50}", "--no-finish"], 1, "[0-9]{6}\n", "was cut off"),
        (["--regex", "[a-z ]{20,}!"], 0, "[a-z ]{20,}!\n", "closed early"),
    ],
)
def test_generate_with_few_tokens(arguments, status, output, note, capsys):
    assert main(["generate", *arguments, "--max-new-tokens", "6", "Tell a story."]) == status
    captured = capsys.readouterr()
    assert re.fullmatch(output, captured.out)
    assert note in captured.err


@pytest.mark.parametrize(
    ("name", "output"),
    [
        ("person", r"Person\(name='Ada Lovelace', age=36\)\n"),
        ("batch", r"(positive|negative)\n\d{4}\n.+\n"),
        ("continuous_batching", r".* is (positive|negative)\n.* in \d{4}\nOnce upon a .+\n"),
        ("own_loop", r".* is \d+(\.\d+){3} \(stopped\)\n.* in \d{4} \(stopped\)\n"),
        ("sql", r"SELECT .* FROM (cities|rivers).*;\n"),
        ("reasoning", r"Answer\(is_prime=(True|False)\)\n"),
        ("tools", r"(add|capital) \{.*\} -> \S+\n"),
        ("image", r"Figure\(shape='\w+', color='red'\)\n"),
    ],
)
def test_examples(name, output, capsys):
    runpy.run_path(ROOT / "examples" / f"{name}.py")
    assert re.fullmatch(output, capsys.readouterr().out)


def test_check_with_another_document_and_any_key_order(tmp_path):
    (path := tmp_path / "pair.json").write_text('{"required": ["a", "b"]}')
    arguments = ["check", "--json", '{"$ref": "urn:pair"}', "--document", f"urn:pair={path}"]
    assert main([*arguments, '{"b": 1, "a": 1}']) == 1
    assert main([*arguments, "--key-order", "any", '{"b": 1, "a": 1}']) == 0


def test_check_a_grammar_that_imports_from_its_folder(tmp_path):
    (tmp_path / "units.lark").write_text('UNIT: "kg"')
    (path := tmp_path / "main.lark").write_text("start: /[0-9]+/ UNIT\n%import .units.UNIT")
    assert [main(["check", "--grammar", str(path), text]) for text in ("3kg", "3g")] == [0, 1]


def test_check_under_an_ascii_locale():
    environment = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    command = [sys.executable, "-m", "fastguide", "check", "--regex", "é{2}", "éè"]
    result = subprocess.run(command, env=environment, capture_output=True)
    assert "column 2: found 'è'" in result.stdout.decode(), result.stderr


@pytest.mark.parametrize("option", ["pet.yaml", "cli_pets:Pet", "more/cli_zoo.py:Pet"])
def test_a_schema_in_yaml_or_in_python(option, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("more").mkdir()
    Path("pet.yaml").write_text("type: object\nproperties:\n  legs: {type: integer}\n")
    for name in ("cli_pets.py", "more/cli_zoo.py"):
        Path(name).write_text("import pydantic\nclass Pet(pydantic.BaseModel):\n    legs: int\n")
    assert main(["check", "--json", option, '{"legs": 4}']) == 0
    assert main(["check", "--json", option, '{"legs": "4"}']) == 1


def test_a_warning_has_no_python_in_it(capsys):
    assert main(["check", "--json", '{"type": "string", "maxLenght": 2}']) == 0
    assert re.fullmatch(
        "(?s)fastguide: warning: the schema .*maxLength.[?]\n", capsys.readouterr().err
    )


def test_a_start_rule_and_ignored_text(tmp_path, capsys):
    (path := tmp_path / "query.lark").write_text('query: "a" ";"\n%ignore /[^a;]/')
    assert main(["check", "--grammar", str(path)]) == 2
    assert "pass --start RULE" in capsys.readouterr().err
    options = ["--grammar", str(path), "--start", "query"]
    assert main(["generate", *SMALL_MODEL, *options, "Once upon"]) == 0
    assert re.fullmatch("[^a;]{0,16}a[^a;]{0,16};\n", capsys.readouterr().out)
    assert main(["check", *options, "a  ; "]) == 0
    assert main(["check", *options, "--max-ignored", "1", "a  ;"]) == 1
