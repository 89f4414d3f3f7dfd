"""Parse tables of numbers in text, as programs and spreadsheets save them.

This module finds the delimiter and the first row of numbers, and `numpy.loadtxt` reads the numbers.
A table that could be read in two ways raises an error that gives the line.
"""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, islice, repeat
from typing import NamedTuple, NoReturn

import numpy as np

from cnnsim.io.parsing import plain_minus
from cnnsim.model.values import Array

_NUMBER = re.compile(r"[-+]?(?:(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?|nan|inf)", re.ASCII | re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
# An empty line, or one that could be a list such as "0,5, 2".
_DECIMALS = re.compile(r'[\s,;"]*|\s*(?:-?\d+(?:,\d+(?:[eE][-+]?\d+)?)?(?:, +|[\s;]*$))+')
# A spreadsheet's "#N/A" or "#DIV/0!", in any of its languages, is not a comment.
_HASH = r"#(?!N/[AD]|NV\b|[¡¿]?[A-ZÀ-ÝА-Я/0]{3,}[!?])"
_COMMENT = re.compile(rf'\n[ \t,;"]*(?:%|{_HASH}).*')
_TRAILING_COMMENT = re.compile(rf"(?<=[\d.;])[ \t]+(?:{_HASH}|%[ \t]*[^\W\d]).*")
# Cells that stand for a value but are not plain numbers, such as <0.1 or NA. "nA" is a unit.
_VALUE = re.compile(
    r"\W*\d\S*|#\S+|[<>≤≥][^>]*|(?![\[(]\W+[\])]|===)\W{1,3}"
    r"|\W*(?:none|null|nil|missing|undefined|true|false|nan|nat|inf|infinity|(?-i:NA|na|ND|nd)|n[/.][ad])\W*",
    re.IGNORECASE,
)
_QUALIFIER = re.compile(r"\b(?:about|approx\.?|around|ca\.|circa|above|below|over|under) (?=[-+.]?\d)", re.I)
_EMPTY = ' \t,;"\n\f\N{NO-BREAK SPACE}'
# The number of rows that are examined to find the delimiter and the margin.
_SAMPLE_ROWS = 50


class _Row(NamedTuple):
    line: int
    text: str
    fields: list[str]


def parse_table(text: str, *, allow_nan: bool = False, in_study: bool = False) -> Array:
    """Return the 2-D table in `text`, without titles, header, comments, or empty rows and margins.

    With `allow_nan`, a cell may be ``nan``. With `in_study`, a first row 0, 1, 2, ... is read by the rule
    of version 1 study files.
    """
    return _parse(text, allow_nan, in_study)[0]


def parse_with_header(text: str) -> tuple[Array, list[list[str]]]:
    """Return the table in `text`, and the fields of each line above it, comments included."""
    table, delimiter, line = _parse(text, False, False)
    lines = (above.lstrip("#% ") for above in text.split("\n", line)[: line - 1])
    if delimiter == " ":
        # A space between a name and its unit, as in "t (ms)", does not end a field.
        lines = (re.sub(r"(?<![)\]\s]) +(?=[(\[])", "", above) for above in lines)
    rows = (_fields(above, delimiter) for above in lines)
    return table, [filled for row in rows if (filled := [field for field in row if field])]


def _parse(text: str, allow_nan: bool, in_study: bool) -> tuple[Array, str, int]:
    """Return the table, its delimiter, and the number of its first line."""
    if "\0" in text:
        raise ValueError("is not UTF-8 text; save it as CSV (UTF-8), .npy, .mat or an image")
    # The leading line end makes each line's index equal to its line number.
    text = _without_comments(f"\n{plain_minus(text)}\n")
    end = text.find("\n", len(text.rstrip(_EMPTY)))
    last = [line.rstrip("; ") for line in text[:end].rsplit("\n", _SAMPLE_ROWS)[1:] if line.strip(_EMPTY)]
    delimiter = _delimiter([line for line in last if re.match(r"""[\s,;"]*[-+.]?\d""", line)])
    width = len(_fields(last[-1], delimiter)) if last else 0

    heading, rows = _Row(0, "", []), _rows(text, delimiter)
    for first in rows:
        if not _is_heading(first, delimiter, width):
            break
        heading = first
    else:
        raise ValueError("holds no row of numbers; remove any column of labels")
    sample = [first, *islice(rows, _SAMPLE_ROWS)]
    margin = min(next((k for k, field in enumerate(row.fields) if field), 0) for row in sample)
    body = _from_line(text, heading.line + 1)
    # pandas writes a missing value in a single column as "".
    if width - margin == 1 and (gap := re.search(r'\n *"" *\n', body)):
        _raise_bad_row(_Row(body.count("\n", 0, gap.end() - 1), "", [""]), first, 0, allow_nan)

    if (table := _with_row_numbers(text, delimiter, heading, sample, allow_nan)) is not None:
        return table, delimiter, first.line
    # The header "t,u" means two columns, but "current, nA" may be the header of one.
    if delimiter == "," and not re.fullmatch(r"[^,]*,[^, ][^,]*", heading.text):
        _check_single_commas(body, sample)
    table = _numbers(body, delimiter, first, margin, allow_nan)
    if in_study and len(table) > 1 and _counts_from_zero(first.fields):
        table = table[_study_has_header(_from_line(body, first.line + 1), delimiter, first) :]
    elif len(heading.fields) != width:
        _check_column_numbers(body, delimiter, first, table)
    return table, delimiter, first.line


def _without_comments(text: str) -> str:
    if (mark := max(text.rfind("#"), text.rfind("%"))) < 0:
        return text
    end = text.index("\n", mark)
    return _TRAILING_COMMENT.sub("", _COMMENT.sub("\n", text[:end])) + text[end:]


def _lines(text: str) -> io.TextIOWrapper:
    """Iterate over the lines of `text`. `io.StringIO` would use four bytes for each character."""
    return io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="\n")


def _from_line(text: str, line: int) -> str:
    """Blank the lines above `line`, so that the others keep their line numbers."""
    return "\n" * line + text.split("\n", line)[-1]


def _row(text: str, line: int, delimiter: str) -> _Row:
    found = next(islice(_lines(text), line, None)).rstrip("; \n")
    return _Row(line, found, _fields(found, delimiter))


def _rows(text: str, delimiter: str) -> Iterator[_Row]:
    for n, line in enumerate(_lines(text)):
        if line.strip(_EMPTY) and (fields := _fields(line := line.rstrip("; \n"), delimiter)):
            yield _Row(n, line, fields)


def _delimiter(lines: list[str]) -> str:
    # A title that begins with a number may hold any punctuation, so use only the rows below it.
    sample = "\n".join(line.strip(" ") for line in lines[len(lines) > 1 :])
    for delimiter in ";\t":
        if delimiter in sample:
            return delimiter
    bare = re.sub(r'"[^"\n]*"', "0", sample) if '"' in sample else sample
    return "," if "," in bare and not (" " in bare and re.search(r"\d +[-+]?\d", bare)) else " "


def _fields(line: str, delimiter: str) -> list[str]:
    if '"' in line:
        try:
            fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            fields = [line]
    else:
        fields = line.split(None if delimiter == " " else delimiter)
    fields = [field.strip() for field in fields]
    while fields and not fields[-1]:
        fields.pop()
    return fields


def _is_heading(row: _Row, delimiter: str, width: int) -> bool:
    """Return whether a line is a title or header, rather than a first row with a mistake in it."""
    filled = [field for field in row.fields if field]
    line = " ".join(filled) + " "
    if all(map(_VALUE.fullmatch, _QUALIFIER.sub("", line).split())):
        # A date or "(1998)" cannot be a row of a table with several columns.
        return len(row.fields) == 1 < width and bool(re.fullmatch(r"\d+([-/.]\d+){2}.*|\(\d+\)", filled[0]))
    numbers = sum(bool(_NUMBER.fullmatch(field)) for field in filled)
    if delimiter == " ":
        # Values with units or notes, as in "<0.5 V", are a row. "100 samples" is a title.
        noted = re.fullmatch(rf"(?:[^\w\s]* ?\d\S* [^\d\s]+ ){{{width}}}", line)
        if noted and not re.match(r"\d\w* [^\W\d]{4}", line):
            return False
        # The spaces of "Run 3" or "Table 4.1 (nA)" may give it as many fields as a row has.
        worded = re.fullmatch(r"[^\W\d]{3,}[.:]?", filled[0]) and not _VALUE.fullmatch(filled[0])
        if worded and (2 * numbers < len(filled) or (len(filled) == 2 and filled[1].isdecimal())):
            return True
    return not numbers or (len(row.fields) != width and 2 * numbers <= len(filled))


def _counts_from_zero(fields: list[str]) -> bool:
    return all(field == str(k) for k, field in enumerate(fields))


def _with_row_numbers(
    text: str, delimiter: str, heading: _Row, sample: list[_Row], allow_nan: bool
) -> Array | None:
    """If the rows are numbered, as pandas and R write them, return the values; otherwise ``None``."""
    header, rows = (heading, sample) if sample[0].fields[0] else (sample[0], sample[1:])
    if not rows or not all(row.fields[0].isdecimal() for row in rows):
        return None
    corner, *names = header.fields or ["no header"]
    # R's write.table leaves the corner out, and quotes the row numbers alone.
    if corner and all(re.fullmatch(r'"\d+"[^"]+', row.text) for row in rows) and header.text.startswith('"'):
        corner, names = "", header.fields
    if corner or not all(names) or len(names) + 1 != len(rows[0].fields):
        return None
    table = _numbers(_from_line(text, rows[0].line), delimiter, rows[0], 0, allow_nan)
    index = table[:, 0]
    if header is not heading:
        # A header of numbers may be a first row that lacks a value, unless both axes are plainly numbered.
        labels = np.unique(index)
        square = names == [f"{label:.0f}" for label in labels] and np.array_equal(labels, index)
        if not square and not (_counts_from_zero(names) and len(labels) == len(index)):
            return None
    return None if (index % 1).any() else table[:, 1:]


def _check_column_numbers(body: str, delimiter: str, first: _Row, table: Array) -> None:
    """Raise an error if a first row 0, 1, 2, ... may be the header that pandas gives unnamed columns."""
    if len(table) < 2 or not _counts_from_zero(first.fields):
        return
    # Many signals start with 0, and small matrices and ramps with 0, 1, 2. They are taken as values if
    # there are whole numbers in the other rows too.
    usual = table.shape[1] <= 3 or (np.diff(table) == 1).all()
    rest = _from_line(body, first.line + 1)
    whole = r"(?<![\w.+-])[-+]?\d+(?![\w.])"
    if not usual or not re.search(whole, rest if delimiter == "," else rest.replace(",", ".")):
        _raise_ambiguous_header(first)


def _study_has_header(rest: str, delimiter: str, first: _Row) -> bool:
    """Return whether a first row 0, 1, 2, ... is a header. Version 1 study files depend on this rule."""
    values = re.findall(r"[^\s,;\"]+", rest if delimiter == "," else rest.replace(",", "."))
    if any(value.lstrip("+-").isdecimal() for value in values):
        return False
    python = all(repr(float(value)) == value for value in values)
    wholes, wide = python and any(value.endswith(".0") for value in values), len(first.fields) > 2
    if (wholes and wide) or (python and sum(len(value) > 17 for value in values) > 15):
        return True
    if wholes or wide:
        _raise_ambiguous_header(first)
    return False


def _raise_ambiguous_header(first: _Row) -> NoReturn:
    raise ValueError(
        f"line {first.line}: {', '.join(first.fields):.20} may be column numbers or values; remove the "
        "line if it is a header (header=False in pandas), or else write its first value as 0.0"
    )


def _check_single_commas(body: str, sample: list[_Row]) -> None:
    """Raise an error if every line is like ``0,5``: one decimal or two integers. A 2×2 matrix is allowed."""
    if [len(row.fields) for row in sample] == [2, 2] or not (comma := re.search(r",\d", body)):
        return
    if all(map(_DECIMALS.fullmatch, _lines(body))):
        row = _row(body, body.count("\n", 0, comma.start()), ",")
        raise ValueError(
            f"line {row.line}: {row.text.strip()!r:.40} is either two columns or a decimal comma; "
            "write decimals with a point, or put a space after each comma between columns"
        )


def _numbers(body: str, delimiter: str, first: _Row, margin: int, allow_nan: bool) -> Array:
    """Parse the rows of `body`, skipping `margin` empty columns on the left."""
    plain, separator = body, delimiter
    if margin or '"' in body:
        # The text has no zero bytes, so they can separate the fields once the quotes are removed.
        rewritten, separator = io.StringIO(), "\0"
        for text in _lines(body):
            fields = _fields(text.rstrip("; \n"), delimiter) if text.strip(_EMPTY) else []
            rewritten.write(separator.join(fields if any(fields[:margin]) else fields[margin:]) + "\n")
        plain = rewritten.getvalue()
    if separator != "," and "," in plain:
        _check_decimal_commas(plain, delimiter)
    lines = _lines(plain)
    stripped = map(str.rstrip, lines, repeat(_EMPTY.replace('"', "")))
    if separator != ",":
        stripped = map(str.replace, stripped, repeat(","), repeat("."))
    try:
        table = np.loadtxt(stripped, delimiter=separator.strip(" ") or None, comments=None, ndmin=2)
    except ValueError:
        # loadtxt reads one line at a time, so the bad line is the last one that it read.
        line = plain.count("\n") - sum(1 for _ in lines) - 1
    else:
        if not (bad := np.isinf(table) if allow_nan else ~np.isfinite(table)).any():
            return table
        filled = (n for n, text in enumerate(_lines(plain)) if text.strip(_EMPTY))
        line = next(islice(filled, int(bad.argmax()) // table.shape[1], None))
    _raise_bad_row(_row(body, line, delimiter), first, margin, allow_nan)


def _check_decimal_commas(plain: str, delimiter: str) -> None:
    """Raise an error if commas inside fields may be thousands separators rather than decimal commas."""
    fields = (field for field in re.finditer(r"[^\s;\0]+", plain) if "," in field[0].rstrip(","))
    if (first := next(fields, None)) and (
        "." in plain or (delimiter != ";" and all(_THOUSANDS.fullmatch(f[0]) for f in chain([first], fields)))
    ):
        line = plain.count("\n", 0, first.start())
        raise ValueError(
            f"line {line}: the comma in {first[0]!r:.40} may be a decimal comma or a separator; "
            "write decimals with a point, and no thousands separators"
        )


def _raise_bad_row(row: _Row, first: _Row, margin: int, allow_nan: bool) -> NoReturn:
    """Raise an error that says why `row` does not fit the table whose first row is `first`."""
    for column, field in enumerate(row.fields[margin:], margin + 1):
        value = float(field.replace(",", ".")) if _NUMBER.fullmatch(field) else np.inf
        if np.isinf(value) or (np.isnan(value) and not allow_nan):
            problem = f"{field!r:.40} is not a finite number" if field else "is empty"
            advice = " (if this line is a title, put # before it)" * (row.line == first.line)
            raise ValueError(
                f"line {row.line}, column {column}: {problem}; a table holds numbers only{advice}"
            )
    length = len(row.fields) - (0 if any(row.fields[:margin]) else margin)
    raise ValueError(
        f"line {row.line} has {length} value(s) where line {first.line} has {len(first.fields) - margin}"
    )
