"""Files of records, as editors and spreadsheets save them."""

import io
import json
import tracemalloc

import pytest

from fastguide.cli import generate, main
from fastguide.cli.records import json_values
from fastguide.cli.records.prompt_file import open_prompts
from fastguide.generation import request
from tests.cli.test_cli import SMALL_MODEL
from tests.generation import models

TEMPLATE = "{{{name}}} is {age}"
PEOPLE = [{"name": 'Ada, "the first"\nof é', "age": "36"}, {"name": "{age}", "age": "7"}]
CSV = 'name,age\n"Ada, ""the first""\nof é",36\n{age},7\n'


def read(tmp_path, name, content, template=None, format=None, encoding="utf-8"):
    (path := tmp_path / name).write_bytes(content.encode(encoding, "surrogateescape"))
    with open_prompts(str(path), format, template) as records:
        assert len(records) == len(list(records))
        return list(records)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CSV),
        ("a.CSV", "sep=;\n" + CSV.replace(",3", ";3").replace(",7", ";7").replace(",a", ";a")),
        ("a.csv", "People,\n\n" + CSV.replace("name,age", " Name ,AGE,,").replace("7", "7,\n,")),
        ("a.csv", CSV.replace("\n{", "\nname,age\n{")),
        ("a.csv", 'age, name\n36, "Ada, ""the first""\nof é"\n7, {age}'),
        ("a.tsv", 'name\tage\n"Ada, ""the first""\nof é"\t36\n{age}\t7'),
        ("a.json", json.dumps(PEOPLE)),
        ("a.json", json.dumps(PEOPLE, indent=2, ensure_ascii=False)),
        ("a.json", "\n".join(json.dumps(each, indent=1) for each in PEOPLE)),
        ("a.jsonl", "\n\n".join(map(json.dumps, PEOPLE))),
    ],
)
def test_each_form_gives_the_same_records(name, content, newline, encoding, tmp_path, monkeypatch):
    monkeypatch.setattr(json_values, "_CHUNK", 3)
    records = read(tmp_path, name, content.replace("\n", newline), TEMPLATE, encoding=encoding)
    assert [each.prompt for each in records] == ['{Ada, "the first"\nof é} is 36', "{{age}} is 7"]
    assert [dict([*each.labels.items()][1:]) for each in records] == PEOPLE


CHAT = [{"role": "user", "content": "Hi"}]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.txt", "é\u2028a \r\n \r\n{b}", [({"line": 1}, "é\u2028a"), ({"line": 3}, "{b}")]),
        ("a.txt", "Yes, so\nNo, not", [({"line": 1}, "Yes, so"), ({"line": 2}, "No, not")]),
        ("a.csv", ",prompt\n0,Hi", [({"line": 2, "column_1": "0"}, "Hi")]),
        ("a.tsv", 'id\tprompt\n1\t"Hi", he said', [({"line": 2, "id": "1"}, '"Hi", he said')]),
        ("a.tsv", "prompt\nYes, so", [({"line": 2}, "Yes, so")]),
        ("a.json", json.dumps(CHAT), [({"line": 1}, CHAT)]),
        ("a.json", json.dumps([CHAT, "Hi"]), [({"item": 1}, CHAT), ({"item": 2}, "Hi")]),
        (
            "a.jsonl",
            json.dumps({"custom_id": 7, "messages": CHAT, "value": 1, "input_value": 2}),
            [({"line": 1, "custom_id": 7, "input_input_value": 1, "input_value": 2}, CHAT)],
        ),
    ],
)
def test_records_without_a_template(name, content, expected, tmp_path):
    assert read(tmp_path, name, content) == expected


@pytest.mark.parametrize(
    ("name", "content", "template", "message"),
    [
        ("a.jsonl", "", None, "holds no prompt"),
        ("a.csv", "prompt\n", None, "holds no prompt"),
        ("a.jsonl", '"a"\n{"prompt": \n"b"]\n', None, "line 3 is not JSON"),
        ("a.json", '["a",\n"b"', None, "line 2: expected ',' or ']'"),
        ("a.json", '["a"]\n["b"]', None, "line 2: there is more after the array"),
        ("a.jsonl", '{"text": "a"}', None, r"it has \['text'\], of which --template"),
        ("a.jsonl", '"caf\udce9"', None, "save it as UTF-8"),
        ("a.jsonl", '{"a": 1}\n{"b": 2}', "{a}", "line 2 has no field 'a'"),
        ("a.csv", CSV, None, r"the first has \['name', 'age'\]; name the prompt's columns"),
        ("a.csv", CSV, "name", "--template names no field"),
        ("a.csv", "prompt\nYes, so", None, "line 2 has 2 cells, but the header has 1"),
        ("a.csv", "a,prompt\n1,Cut\nshort", None, "line 3 has 1 cells"),
        ("a.csv", 'a,prompt\n1,"Open\n2,b', None, "line 2 has a quote that is not closed"),
        ("a.csv", "a,a,prompt\n1,2,3", None, "2 columns named 'a'"),
        ("a.txt", CSV, None, "looks like CSV; pass --format csv"),
        ("a.txt", "a\tb\n1\t2", None, "looks like TSV"),
        ("a", '{"prompt": "a"}', None, "looks like JSON"),
        ("a.xlsx", "PK", None, "save it as CSV"),
    ],
)
def test_an_unclear_file_gets_its_cause(name, content, template, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, name, content, template)


@pytest.mark.parametrize("name", ["a.json", "a.csv"])
def test_a_file_is_never_held_whole(name, tmp_path):
    texts = ["a" * 1000] * 5000
    content = json.dumps(texts) if name == "a.json" else "\n".join(["prompt", *texts])
    (path := tmp_path / name).write_text(content)
    tracemalloc.start()
    with open_prompts(str(path), None, None) as records:
        assert len(records) == len(texts)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(content) / 5


def test_a_file_of_prompts_to_json_lines(tmp_path, capsys):
    prompts = ["Once upon a", "a " * 1500, {"id": "\ud83d", "prompt": "Thank you very"}, " "]
    (path := tmp_path / "prompts.jsonl").write_text("\n\n".join(map(json.dumps, prompts * 2)))
    options = ["--prompts", str(path), "--max-new-tokens", "3", "--batch-size", "2"]
    assert main(["generate", *SMALL_MODEL, "--regex", " (?P<word>[a-z]+)[.]", *options]) == 1
    captured = capsys.readouterr()
    records = list(map(json.loads, captured.out.splitlines()))
    assert [each.pop("line") for each in records] == list(range(1, 16, 2))
    assert records[:4] == records[4:]
    assert records[0] == {"value": {"word": "time"}}  # The limit has changed nothing.
    assert "the prompt has" in records[1]["error"]
    assert records[2] == {"id": "\ud83d", "value": {"word": "much"}}
    assert "no text" in records[3]["error"]
    assert "4 of 8 prompts failed" in captured.err


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the command on a tiny model, in a folder with 30 records that have one prompt."""
    monkeypatch.setattr(generate, "_load", lambda *_: (models.model(), models.tokenizer()))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.csv").write_text(
        "id,prompt\n" + "".join(f"é{n},Hi\n" for n in range(30)), "utf-8"
    )
    options = ["--regex", "[a-z]{9}", "--temperature", "1", "--seed", "1", "--prompts", "in.csv"]
    return lambda *more: main(["generate", *options, *more])


@pytest.mark.parametrize("extra", [0, 3, 30])
def test_a_run_goes_on_where_it_was_cut(extra, run, tmp_path, monkeypatch):
    assert run("--output", "out", "--resume") == 0
    lines = (tmp_path / "out").read_bytes().splitlines(keepends=True)
    assert len({json.loads(each)["value"] for each in lines}) == 30
    (tmp_path / "out").write_bytes(b"".join(lines[:11]) + lines[11][:extra])
    begun, begin = [], request.Request.begin
    monkeypatch.setattr(request.Request, "begin", lambda *a: begun.append(a[0].number) or begin(*a))
    assert run("--output", "out", "--resume", "--batch-size", "3") == 0
    assert (tmp_path / "out").read_bytes() == b"".join(lines)
    assert begun == list(range(11, 30))


@pytest.mark.parametrize(
    ("options", "content", "message"),
    [
        ([], "anything", "pass --resume"),
        (["--resume"], "anything", "is not the answer to record 1"),
        (["--resume"], '{"line":2,"id":"other","value":"a"}\n', "is not the answer to record 1"),
    ],
)
def test_no_other_file_is_overwritten(options, content, message, run, tmp_path, capsys):
    (tmp_path / "out").write_text(content)
    assert run("--output", "out", *options) == 2
    assert message in capsys.readouterr().err
    assert (tmp_path / "out").read_text() == content


def test_records_from_a_pipe(run, monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(CSV.encode())))
    assert run("--prompts", "-", "--format", "csv", "--template", TEMPLATE) == 0
    assert [json.loads(each)["age"] for each in capsys.readouterr().out.splitlines()] == ["36", "7"]


def test_a_refused_answer_is_never_shown(run, tmp_path, capsys):
    (tmp_path / "picky.py").write_text(
        "import typing, pydantic\nseen = []\ndef check(value):\n    seen.append(value)\n"
        "    assert len(seen) > 1\n    return value\n"
        "Flag = typing.Annotated[bool, pydantic.AfterValidator(check)]\n"
    )
    assert main(["generate", "--json", "picky:Flag", "--retries", "1", "Is it?"]) == 0
    assert capsys.readouterr().out.strip() in ("true", "false")
    assert len(__import__("picky").seen) == 2


@pytest.mark.parametrize(
    ("name", "content", "status"),
    [
        ("a.txt", "\ufeffred\r\n\r\n dark, red \r\n", 0),
        ("a.json", '["red", "dark, red"]', 0),
        ("a.yaml", "- red\n- dark, red\n", 0),
        ("a.txt", "red\ndark\n", 1),
        ("a.json", '{"dark, red": 1}', 2),
        ("a.csv", "dark, red", 2),
    ],
)
def test_choices_from_a_file(name, content, status, tmp_path):
    (path := tmp_path / name).write_bytes(content.encode())
    assert main(["check", "--choices-file", str(path), "dark, red"]) == status


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "serve needs a model"), (["a/model", "--port", "1"], "pip install vllm")],
)
def test_serve_says_what_it_lacks(arguments, message, capsys):
    assert main(["serve", *arguments]) == 2
    assert message in capsys.readouterr().err
