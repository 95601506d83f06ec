"""CSV and TSV as spreadsheets save them. The columns that a prompt needs identify the header."""

import collections
import csv
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TextIO

_DELIMITERS = ",\t;|"
_MOST_TITLE_ROWS = 20
_MOST_CELL_LENGTH = (1 << 31) - 1


class _Header(NamedTuple):
    line: int
    cells: list[str]
    dialect: dict[str, Any]


def read_table(
    file: TextIO, needed: Sequence[str], usual_delimiter: str
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each row's first line, and its cells by column. Empty rows are skipped."""
    csv.field_size_limit(_MOST_CELL_LENGTH)
    header = _find_header(file, needed, usual_delimiter)
    names = _column_names(header, needed)
    for line, cells in _rows(file, header.dialect):
        if line <= header.line or _trimmed(cells) in ([], header.cells):  # Files may be joined.
            continue
        if len(cells) < len(header.cells) or len(_trimmed(cells)) > len(header.cells):
            raise ValueError(
                f"line {line} has {len(cells)} cells, but the header has {len(header.cells)}; put "
                f"quotes around a cell that holds {header.dialect['delimiter']!r} or a line break"
            )
        yield line, dict(zip(names, cells, strict=False))


def _find_header(file: TextIO, needed: Sequence[str], usual_delimiter: str) -> _Header:
    """Of the delimiters that give a row with those columns, that which gives the most."""
    wanted = {name.casefold() for name in needed}
    found, first_rows = [], []
    for delimiter, skips_spaces in itertools.product(usual_delimiter + _DELIMITERS, (False, True)):
        dialect = {"delimiter": delimiter, "skipinitialspace": skips_spaces, "strict": False}
        rows = list(itertools.islice(_rows(file, dialect), _MOST_TITLE_ROWS))
        first_rows += [_trimmed(cells) for _, cells in rows if _trimmed(cells)][:1]
        for line, cells in rows:
            is_spaced = any(cell.startswith(" ") for cell in cells[1:])
            if wanted <= {cell.strip().casefold() for cell in cells} and not is_spaced:
                found.append(_Header(line, _trimmed(cells), dialect | {"strict": True}))
                break
    if not first_rows:
        raise ValueError("it holds no prompt")
    if not found:
        raise ValueError(
            f"no row is a header with the columns {list(needed)}, and the first has "
            f"{[cell[:40] for cell in max(first_rows, key=len)]}; name the prompt's columns in "
            "--template, as in 'Who is {name}?'"
        )
    header = min(found, key=lambda each: (each.line, -len(each.cells)))
    if header.dialect["delimiter"] == "\t" and not _has_sound_quotes(file, header.dialect):
        header.dialect["quoting"] = csv.QUOTE_NONE  # Only spreadsheets quote the cells of a TSV.
    return header


def _column_names(header: _Header, needed: Sequence[str]) -> list[str]:
    """A needed column gets the template's spelling, and one without a name gets its number."""
    missing = {name.casefold(): name for name in needed if name not in header.cells}
    names = [
        missing.get(cell.casefold(), cell) or f"column_{number}"
        for number, cell in enumerate(header.cells, 1)
    ]
    name, count = collections.Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(f"line {header.line} has {count} columns named {name!r}; rename one")
    return names


def _rows(file: TextIO, dialect: dict[str, Any]) -> Iterator[tuple[int, list[str]]]:
    file.seek(0)
    reader = csv.reader(file, **dialect)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise _QuoteError(
            f"line {line} has a quote that is not closed at the end of its cell ({error}); "
            "double each quote within a quoted cell"
        ) from None


class _QuoteError(ValueError):
    pass


def _has_sound_quotes(file: TextIO, dialect: dict[str, Any]) -> bool:
    try:
        collections.deque(_rows(file, dialect), maxlen=0)
    except _QuoteError:
        return False
    return True


def _trimmed(cells: list[str]) -> list[str]:
    """Without the space around each cell, and the empty cells at the end."""
    trimmed = [cell.strip() for cell in cells]
    while trimmed and not trimmed[-1]:
        trimmed.pop()
    return trimmed
