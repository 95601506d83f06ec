"""Run the commands in the docs' pages of figures, and put the tables that they print in place.

A command's tables are those between it and the next command or section. The README's headline table
is then copied from the first command's times. The commands draw the charts themselves.
"""

import argparse
import re
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGE, README = ROOT / "docs" / "benchmarks.md", ROOT / "README.md"
PAGES = PAGE, ROOT / "docs" / "measurements.md"
NEED_OTHER_ENVIRONMENTS = ("vLLM", "Other hosts")

_COMMAND = re.compile(r"^```sh\n(python -m benchmarks\.[^`]*)\n```\n", re.MULTILINE)
_SECTION = re.compile(r"^## (.*)", re.MULTILINE)
_TABLE = re.compile(r"(?:^\|.*\n)+", re.MULTILINE)

_HEADLINE_START = "| Microseconds: fastguide / the rival |"
HEADLINE_FIGURES = {
    "first mask p50": "To the first mask, median",
    "cold mean": "For each token, new schema",
    "cold p99.9": "The slowest token in 1,000, new schema",
    "warm mean": "For each token, known schema",
}
_HEADLINE_RIVALS = {"llguidance": "llguidance", "glrmask": "GLRMask", "xgrammar": "XGrammar"}


def commands_of(page: str) -> list[tuple[str, str]]:
    """Each command, after the title of its section."""
    return [
        (_SECTION.findall(page, 0, match.start())[-1], match[1])
        for match in _COMMAND.finditer(page)
    ]


def with_output(page: str, command: str, output: str) -> str:
    start = next(match.end() for match in _COMMAND.finditer(page) if match[1] == command)
    ends = (syntax.search(page, start) for syntax in (_COMMAND, _SECTION))
    end = min((match.start() for match in ends if match), default=len(page))
    tables, wanted = _TABLE.findall(output), len(_TABLE.findall(page, start, end))
    if len(tables) != wanted:
        raise ValueError(f"{command} printed {len(tables)} tables, not {wanted}:\n{output}")
    return page[:start] + _TABLE.sub(lambda _: tables.pop(0), page[start:end]) + page[end:]


def with_ending(page: str, title: str, heading: str, text: str) -> str:
    """The page with `text` in place of all that follows a heading within a section."""
    start = next((match.end() for match in _SECTION.finditer(page) if match[1] == title), len(page))
    following = _SECTION.search(page, start)
    end = following.start() if following else len(page)
    kept, found, _ = page[start:end].partition(heading)
    if not found:
        raise ValueError(f"the page has no {heading.strip()!r} in a section {title!r}")
    rest = f"\n{page[end:]}" if following else ""
    return f"{page[:start]}{kept}{heading}\n{text}{rest}"


def headline(page: str) -> str:
    """For each figure, a rival is shown in the mode that does best against fastguide."""
    table = next(each for each in _TABLE.findall(page) if "**ratio**" in each)
    header, *rows = ([cell.strip(" *") for cell in line.split("|")] for line in table.splitlines())
    comparisons = list(zip(rows[1::3], rows[2::3], rows[3::3], strict=True))
    lines = [f"{_HEADLINE_START} Schemas | {' | '.join(HEADLINE_FIGURES.values())} |"]
    lines.append("|---|" + "--:|" * (1 + len(HEADLINE_FIGURES)))
    for engine, name in _HEADLINE_RIVALS.items():
        modes = [each for each in comparisons if each[0][1].startswith(engine)]
        counts, cells = set(), []
        for column in map(header.index, HEADLINE_FIGURES):
            theirs, ours, _ = max(modes, key=lambda mode: float(mode[2][column].replace(",", "")))
            counts.add(int(theirs[1].split()[-2]))
            cells.append(f"{ours[column]} / {theirs[column]}")
        version = re.findall(rf"{name}\s([0-9.]*[0-9])", page.partition("Software:")[2])[0]
        schemas = " or ".join(f"{count:,}" for count in sorted(counts))
        lines.append(f"| {name} {version} | {schemas} | {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def _refresh_readme() -> None:
    new = headline(PAGE.read_text("utf-8"))
    text = README.read_text("utf-8")
    old = next(each for each in _TABLE.findall(text) if each.startswith(_HEADLINE_START))
    README.write_text(text.replace(old, new), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"by default all but {NEED_OTHER_ENVIRONMENTS}")
    arguments, failures = parser.parse_args(), []
    commands = [(page, *each) for page in PAGES for each in commands_of(page.read_text("utf-8"))]
    if unknown := set(arguments.sections) - {section for _, section, _ in commands}:
        parser.error(f"no command stands under {sorted(unknown)}")
    for page, section, command in commands:
        is_default = not arguments.sections and section not in NEED_OTHER_ENVIRONMENTS
        if is_default or section in arguments.sections:
            print(f"$ {command}", flush=True)
            words = [sys.executable, *shlex.split(command.replace("\\\n", ""))[1:]]
            try:
                output = subprocess.check_output(words, cwd=ROOT, text=True, encoding="utf-8")
                print(output, flush=True)
                page.write_text(with_output(page.read_text("utf-8"), command, output), "utf-8")
            except (subprocess.CalledProcessError, ValueError) as error:
                failures.append(str(error))
    _refresh_readme()
    if failures:
        sys.exit("These keep their old tables:\n" + "\n".join(failures))


if __name__ == "__main__":
    main()
