"""Finds the table in a CSV file, however a program, a spreadsheet or a person saved it."""

import codecs
import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from ..model.reasons import Code, RefusedError

_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 50
_RULED = re.compile(r"^(.*\w.*)\n( *-+(?: +-+)+) *$", re.MULTILINE)
"""A header, and under each of its titles a run of dashes that gives the column's width."""
# UTF-32 first, since its little-endian mark begins with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}

Row = tuple[int, list[str]]
"""The line that it starts on, and its cells."""


def refusal(message: str) -> RefusedError:
    return RefusedError(Code.INVALID, message)


@dataclass(frozen=True, slots=True)
class Sheet:
    name: str
    delimiter: str
    header: Row
    rows: list[Row]

    def column(self, title: str) -> int | None:
        line, titles = self.header
        found = [index for index, each in enumerate(titles) if _key(each) == _key(title)]
        if len(found) > 1:
            raise refusal(f"{self.name}, line {line}: two columns are named {title!r}; rename one")
        return found[0] if found else None


def read_sheet(data: bytes, name: str, wanted: Sequence[str]) -> Sheet:
    """The header is the first of the early rows that has the most of the `wanted` titles."""
    text, keys = _decode(data, name), set(map(_key, wanted))
    if ruled := _RULED.search("\n".join(text[: 1 << 16].splitlines()[:_MOST_TITLE_ROWS])):
        sheet = _fixed_width(text, name, ruled)
        if len(keys.intersection(map(_key, sheet.header[1]))) > 1:
            return sheet
    candidates = [(d, row) for d in _DELIMITERS for row in _early_rows(text, d)]
    if not candidates:
        raise refusal(
            f"{name} holds no table; give a CSV file with a header and a row for each job"
        )

    def likelihood(candidate: tuple[str, Row]) -> tuple[int, int, int]:
        line, cells = candidate[1]
        return len(keys.intersection(map(_key, cells))), len(cells), -line

    delimiter, header = max(candidates, key=likelihood)
    (first, titles), rows = header, []
    for line, cells in _rows(text, delimiter, name):
        # Files that were joined end to end repeat their header.
        if line <= first or cells == titles:
            continue
        if any(cells[len(titles) :]):
            raise refusal(
                f"{name}, line {line}: {len(cells)} cells, but the header has {len(titles)}; "
                f"put quotes around a value that holds {delimiter!r}"
            )
        rows.append((line, cells))
    return Sheet(name, delimiter, header, rows)


def _fixed_width(text: str, name: str, ruled: re.Match[str]) -> Sheet:
    starts = [dashes.start() for dashes in re.finditer("-+", ruled[2])]
    spans = [slice(*ends) for ends in zip(starts, [*starts[1:], None])]
    first = ruled.string.count("\n", 0, ruled.start()) + 1
    header, *rows = (
        (number, [line[span].strip() for span in spans])
        for number, line in enumerate(text.splitlines(), 1)
        if number >= first and line.strip(" -")
    )
    return Sheet(name, ",", header, [row for row in rows if row[1] != header[1]])


def _key(title: str) -> str:
    return "_".join(title.casefold().lstrip("#").replace("-", " ").replace("_", " ").split())


def _decode(data: bytes, name: str) -> str:
    encoding = next((e for mark, e in _MARKS.items() if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and 0 in data[:2]:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    for attempt in (encoding, "cp1252"):
        try:
            text = data.decode(attempt)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.replace("\ufeff", "").rstrip("\x1a")
    raise refusal(f"{name} is not text; unpack it, or save it as CSV in UTF-8")


def _early_rows(text: str, delimiter: str) -> Iterator[Row]:
    try:
        yield from islice(_rows(text[: 1 << 20], delimiter, "", strict=False), _MOST_TITLE_ROWS)
    except RefusedError:
        return  # If this is the delimiter after all, the full reading will say what is wrong.


def _rows(text: str, delimiter: str, name: str, *, strict: bool = True) -> Iterator[Row]:
    """Those that are not blank."""
    lines = io.StringIO(text, newline=None)
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict), 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            is_comment = bool(cells) and cells[0].startswith("#") and not any(cells[1:])
            if any(cells) and not is_comment:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise refusal(f"{name}, line {line}: {error}; check the quotes on that line") from None
