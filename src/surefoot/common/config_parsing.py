"""Parsing of user configuration: TOML files, and NAME=VALUE assignments."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from surefoot.common.errors import SurefootError

MAX_CHARACTERS = 1_000_000
MAX_DEPTH = 32
MAX_INTEGER_BITS = 64

# tomllib's memory grows with the square of a dotted key's length, so a long key is rejected before parsing.
_LONG_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_DEPTH}}}""")


def read_toml(path: Path) -> dict[str, Any]:
    """Return the table in the TOML file `path`. Raises `SurefootError` if it is invalid or over a limit."""
    text = read_config_text(path, "TOML")
    if _LONG_KEY.search(text):
        raise _make_depth_error(path)
    try:
        table = tomllib.loads(text)
    except RecursionError as error:
        raise _make_depth_error(path) from error
    except ValueError as error:
        position = re.search(r"\(at line (\d+), column \d+\)$", str(error))
        line = text.split("\n")[int(position[1]) - 1] if position else ""
        excerpt = f", in {line[:80]!r}" if line else ""  # repr reveals invisible characters
        raise SurefootError(f"{path} cannot be read as TOML: {error}{excerpt}") from error
    _check_value_limits(table, path)
    return table


def read_config_text(path: Path, format_name: str) -> str:
    """Return the text of a UTF-8 file of at most `MAX_CHARACTERS`. Errors cite `format_name`."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except UnicodeDecodeError as error:
        raise SurefootError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except OSError as error:
        raise SurefootError(f"{path} cannot be read as {format_name}: {error}") from error
    if len(text) > MAX_CHARACTERS:
        raise SurefootError(
            f"{path} is over the limit of {MAX_CHARACTERS:,} characters for a {format_name} file"
        )
    return text


def _check_value_limits(value: Any, path: Path, depth: int = 0) -> None:
    if depth >= MAX_DEPTH:
        raise _make_depth_error(path)
    if isinstance(value, int) and value.bit_length() > MAX_INTEGER_BITS:
        raise SurefootError(f"{path} has an integer over the limit of {MAX_INTEGER_BITS} bits")
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            _check_value_limits(child, path, depth + 1)


def _make_depth_error(path: Path) -> SurefootError:
    return SurefootError(f"{path} nests over the limit of {MAX_DEPTH} deep")


def flatten_table(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield (dotted key, value) for each leaf. TOML parses the unquoted key `tip.z` as nested tables."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flatten_table(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def parse_assignments(arguments: Sequence[str], example: str = "gravity=24") -> dict[str, Any]:
    """Return the values of NAME=VALUE assignments by name. One argument may hold several, between spaces."""
    values: dict[str, str] = {}
    for token in " ".join(arguments).split():
        assignment = token.strip(",")
        name, _, value = assignment.partition("=")
        if not (name and value):
            raise SurefootError(
                f"{assignment!r} is not NAME=VALUE; write it with no spaces, such as {example}"
            )
        if values.setdefault(name, value) != value:
            raise SurefootError(f"{name} is given twice, as {values[name]} and as {value}")
    return values
