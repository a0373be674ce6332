"""Reader for CSV and TSV files, including PlotJuggler's exports."""

import csv
import io
import re
from dataclasses import replace
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from surefoot.common import limits
from surefoot.common.errors import SurefootError
from surefoot.logs.column_map import ColumnMap
from surefoot.logs.formats.csv_layout import (
    LIST_START,
    NULL_VALUES,
    NUMBER,
    CsvLayout,
    detect_layout,
    has_decimal_commas,
)
from surefoot.logs.formats.table import convert_table, find_episode_column
from surefoot.logs.formats.time_column import find_time_column
from surefoot.logs.log import Log

if TYPE_CHECKING:
    import polars as pl

SAMPLE_BYTES = 1 << 20
SAMPLE_LINES = 200
_EXCLUDED_SUFFIXES = (".toml", ".md", ".yaml", ".yml", ".py", ".obj", ".stl")

TextSource = Path | bytes  # a file, or its content after a repair


def can_read(path: Path, head: bytes) -> bool:
    """Return whether `path` has a CSV suffix, or has lines of numbers and is not markup, JSON or TOML."""
    if path.suffix.lower() in (".csv", ".tsv"):
        return bool(head)
    if b"\0" in head or head.lstrip(b"\xef\xbb\xbf \r\n").startswith((b"<", b"{", b"[")):
        return False
    row_pattern = rb"^[^=\n]*\d\"? *[,\t;| ][ \",\t;|]*[-+.]?\d[^=\n]*$"
    rows = re.findall(row_pattern, head[:8192].replace(b"\r", b"\n"), re.MULTILINE)
    return path.suffix.lower() not in _EXCLUDED_SUFFIXES and len(rows) > 2


def read_log(path: Path, column_map: ColumnMap) -> Log:
    """Return the log in a CSV file. The separator, header line and decimal mark are detected."""
    import polars as pl

    limits.check_file_size(path, path.stat().st_size)
    source: TextSource = path
    lines, line_ending = _read_sample(source)
    if any("\0" in line for line in lines):
        raise SurefootError(f"{path} contains NUL bytes, so it is not a plain text log; save it as UTF-8")
    if any(map(LIST_START.search, lines)):
        source = _quote_list_cells(path.read_bytes())
        lines, line_ending = _read_sample(source)
    layout = detect_layout(path, lines)
    headers = layout.headers
    source = _preserve_commented_rows(source, layout)
    line_count = _count_lines(source, line_ending)
    limits.check_table_size(path, line_count, len(headers))
    limits.check_declared_values(path, line_count * len(headers), [path])  # Polars pads short lines

    time_header = find_time_column(str(path), headers, column_map.time)
    episode_header = find_episode_column(str(path), headers, column_map)
    channel_headers = [
        header
        for header, cells in layout.sample_cells.items()
        if header not in (time_header, episode_header) and (not cells or any(map(NUMBER.fullmatch, cells)))
    ]
    numeric_headers = channel_headers
    if time_header and any(map(NUMBER.fullmatch, layout.sample_cells[time_header])):
        numeric_headers = [time_header, *channel_headers]
    uses_decimal_commas = has_decimal_commas(path, layout, numeric_headers)
    table = _parse_table(
        path, source, layout, line_ending, set(() if uses_decimal_commas else channel_headers)
    )

    notes = []
    if table[headers[-1]].has_nulls() and _is_last_line_truncated(path, source, layout):
        table = table.filter(~pl.all_horizontal(pl.all().is_null()))[:-1]
        notes.append("dropped the last line, which is truncated")
    if uses_decimal_commas:  # Polars's `decimal_comma` option would also accept 1.200, as 1.2
        table = table.with_columns(_replace_decimal_commas(path, table[header]) for header in numeric_headers)
        table = table.with_columns(table[header].cast(float) for header in channel_headers)
    log = convert_table(str(path), "plotjuggler" if time_header == "__time" else "csv", table, column_map)
    return replace(log, notes=(*notes, *log.notes))


def _parse_table(
    path: Path, source: TextSource, layout: CsvLayout, line_ending: str, float_headers: set[str]
) -> "pl.DataFrame":
    """Return the data rows, with the columns `float_headers` as floats and the others as strings."""
    import polars as pl

    try:
        return pl.read_csv(
            source,
            has_header=False,
            skip_lines=layout.header_index + 1,
            separator=layout.separator,
            eol_char=line_ending,
            schema={
                header: pl.Float64 if header in float_headers else pl.String for header in layout.headers
            },
            null_values=NULL_VALUES,
            comment_prefix="#",
            encoding="utf8-lossy",
            glob=False,
        )
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n")[0].replace("dtype `f64`", "a number")
        raise SurefootError(f"{path}: {cause}; each row needs a number or a blank for each header") from error


def _open_source(source: TextSource) -> IO[bytes]:
    return source.open("rb") if isinstance(source, Path) else io.BytesIO(source)


def _open_text(source: TextSource) -> io.TextIOWrapper:
    return io.TextIOWrapper(_open_source(source), encoding="utf-8-sig", errors="replace")


def _read_sample(source: TextSource) -> tuple[list[str], str]:
    """Return the first lines, and the character that ends a line."""
    with _open_text(source) as file:
        lines = file.read(SAMPLE_BYTES).split("\n", SAMPLE_LINES)[:SAMPLE_LINES]
        return lines, "\r" if file.newlines == "\r" else "\n"


def _quote_list_cells(content: bytes) -> bytes:
    """Return `content` with each list of numbers on one line and in quotes, and no unterminated last cell."""

    def normalize_cell(match: re.Match[bytes]) -> bytes:
        if match[0].startswith(b'"'):
            return match[0].replace(b"\r", b" ").replace(b"\n", b" ")
        return b'"' + match[0].strip() + b'"'

    cell = rb'"[^"]*+"|(?<![^,;|\t\r\n]) *+(?:\[[^\[\]"\r\n]*+\]|\([^()"\r\n]*+\))(?= *+(?:[,;|\t\r\n]|$))'
    content = re.sub(cell, normalize_cell, content)
    if content.count(b'"') % 2:
        content = re.sub(rb'\A((?:[^"]*+"[^"]*+")*+[^"]*?)[,;|\t]?"[^"\n]*+\Z', rb"\1", content)
    return content


def _preserve_commented_rows(source: TextSource, layout: CsvLayout) -> TextSource:
    """Return `source` with the data rows that start with # preserved as rows, since Polars skips comments.

    A first cell such as #N/A becomes blank, and so does every cell of a row that was commented out.
    """
    with _open_source(source) as file:
        if all(b"#" not in block for block in iter(lambda: file.read(SAMPLE_BYTES), b"")):
            return source
        file.seek(0)
        lines = file.read().splitlines(keepends=True)
    column_count = len(layout.headers)
    for index, line in enumerate(lines):
        if index > layout.header_index and line.startswith(b"#"):
            cells = next(csv.reader([line.decode(errors="replace")], delimiter=layout.separator))
            is_overflow = len(cells) == column_count and len(cells[0]) > 2 and not cells[0].strip("#")
            if is_overflow or cells[0] in NULL_VALUES:
                lines[index] = b"NA" + line[len(cells[0]) :]
            elif len(cells) == column_count and NUMBER.fullmatch(cells[0].lstrip("#")):
                line_ending = line[len(line.rstrip(b"\r\n")) :]
                lines[index] = layout.separator.join(["NA"] * column_count).encode() + line_ending
    return b"".join(lines)


def _count_lines(source: TextSource, line_ending: str) -> int:
    line_count = 1
    with _open_source(source) as file:
        while block := file.read(SAMPLE_BYTES):
            line_count += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(line_ending)))
    return line_count


def _replace_decimal_commas(path: Path, column: "pl.Series") -> "pl.Series":
    """Return a string column of numbers with its decimal commas replaced by points."""
    text = column.str.strip_chars().replace("", None)
    converted = text.str.replace(",", ".", literal=True)
    is_invalid = text.str.contains(".", literal=True) | converted.cast(float, strict=False).is_null()
    for row in (is_invalid & text.is_not_null()).arg_true().head(1):
        raise SurefootError(
            f"{path} has decimal commas, but {column.name} is {text[row]!r} in row {row}; "
            "use one decimal mark throughout, and no thousands separators"
        )
    return converted


def _is_last_line_truncated(path: Path, source: TextSource, layout: CsvLayout) -> bool:
    """Return whether the last line has too few cells.

    Any other such line raises `SurefootError`, since its cells may be in the wrong columns.
    """
    column_count = len(layout.headers)
    short_line_number = 0
    with _open_text(source) as file:
        for line_number, line in enumerate(file, 1):
            if not line.strip():
                continue
            if short_line_number:
                raise SurefootError(
                    f"{path}: line {short_line_number} has fewer cells than the {column_count} headers; "
                    "correct or remove it"
                )
            unquoted = re.sub(r'"[^"]*"', "", line) if '"' in line else line
            is_short = unquoted.count(layout.separator) < column_count - 1
            if is_short and line_number > layout.header_index and line[0] != "#":
                short_line_number = line_number
    return short_line_number > 0
