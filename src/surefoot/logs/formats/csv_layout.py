"""Detection of a CSV file's separator, header line and decimal mark from a sample of its lines."""

import csv
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from surefoot.common.errors import SurefootError, format_names
from surefoot.logs.formats.list_cells import is_list_cell

SEPARATORS = "\t;|, "  # in the order tried: the last two also occur inside cells
_MISSING_WORDS = ["na", "n/a", "n.a.", "<na>", "null", "none", "nil", "missing", "-", "--", "?"]
_SPREADSHEET_ERRORS = [
    "#N/A",
    "#N/A N/A",
    "#NA",
    "#NV",
    "#DIV/0!",
    "#VALUE!",
    "#NUM!",
    "#REF!",
    "#NAME?",
    "#NULL!",
]
NULL_VALUES = sorted(
    {"", " ", "NaT"}
    | {
        change_case(word)
        for word in _MISSING_WORDS + _SPREADSHEET_ERRORS
        for change_case in (str.lower, str.upper, str.title)
    }
)
NUMBER = re.compile(
    r"\s*+[-+]?((\d++(,\d{3}(?=[.,]))*+([.,]\d*+)?|[.,]\d++)(e[-+]?\d++)?|nan|inf)\s*+", re.IGNORECASE
)
LIST_START = re.compile(r"""(?<![^,;|\t"]) *+(?:\w++\()?[\[(]\s*+(?:[\w.]++\()?[-+.]?\d""")
_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?\s*")


class CsvLayout(NamedTuple):
    """The structure of a CSV file."""

    separator: str
    header_index: int  # zero-based line number
    headers: list[str]
    sample_cells: dict[str, list[str]]  # by header: the non-null cells in the sampled lines


def detect_layout(path: Path, lines: list[str]) -> CsvLayout:
    """Return the layout of the file at `path`, given its first `lines`.

    The header is the line with the most distinct cells among the full-width lines above the first data row.
    """
    for separator in SEPARATORS:
        rows = [
            next(csv.reader([line.removeprefix("#").lstrip(" ")], delimiter=separator), []) for line in lines
        ]
        row_lengths = Counter(len(row) for row in rows if _has_numbers(row))
        column_count = row_lengths.most_common(1)[0][0] if row_lengths else 0
        full_rows = {index: row for index, row in enumerate(rows) if len(row) == column_count and any(row)}
        first_data_index = next(
            (index for index, row in full_rows.items() if _has_numbers(row) and lines[index][0] != "#"), 0
        )
        header_candidates = [index for index in full_rows if index < first_data_index]
        if column_count > 1 and header_candidates:
            break
    else:
        raise SurefootError(f"{path} needs a header line, then rows of numbers with a cell for each header")
    header_index = max(header_candidates, key=lambda index: len(set(filter(str.strip, rows[index]))))
    headers = [cell.strip() or f"column {number}" for number, cell in enumerate(rows[header_index], 1)]
    if duplicates := [header for header, count in Counter(headers).items() if count > 1]:
        raise SurefootError(f"{path} has more than one column named {format_names(duplicates)}; rename them")
    data_rows = [row for index, row in full_rows.items() if index >= first_data_index]
    sample_cells = {
        header: [row[index] for row in data_rows if row[index].strip() not in NULL_VALUES]
        for index, header in enumerate(headers)
    }
    return CsvLayout(separator, header_index, headers, sample_cells)


def has_decimal_commas(path: Path, layout: CsvLayout, headers: list[str]) -> bool:
    """Return whether the columns `headers` use decimal commas. Raise `SurefootError` if that is ambiguous."""
    comma_cells = [
        (header, cell)
        for header in headers
        for cell in layout.sample_cells[header]
        if "," in cell and NUMBER.fullmatch(cell)
    ]
    if comma_cells and all(_THOUSANDS.fullmatch(cell) for _, cell in comma_cells):
        header, cell = comma_cells[0]
        raise SurefootError(
            f"{path}: the comma in {cell!r}, in column {header}, may mark thousands or decimals; "
            "save the numbers with decimal points and no thousands separators"
        )
    return bool(comma_cells)


def _has_numbers(cells: list[str]) -> bool:
    return any(NUMBER.fullmatch(cell) or (LIST_START.match(cell) and is_list_cell(cell)) for cell in cells)
