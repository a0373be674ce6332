"""Printing of a command's result, as JSON or as text."""

import json
import sys
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

LINE_WIDTH = 110
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"  # keeps a signal and its unit on one line


def print_result(record: Any, text: object, as_json: bool, written_paths: Sequence[Path | None] = ()) -> None:
    """Print `record` as JSON, or else `text`, on stdout. List `written_paths` on stderr."""
    print(json.dumps(record, indent=1) if as_json else text, flush=True)
    for path in filter(None, written_paths):
        print(f"wrote {path}", file=sys.stderr)


def format_outline(record: dict[str, Any]) -> str:
    """Return nested dictionaries as indented text."""
    return "\n".join(_generate_outline_lines(record, "")).replace(_NO_BREAK_SPACE, " ")


def _generate_outline_lines(record: dict[str, Any], indent: str) -> Iterator[str]:
    for key, raw_value in record.items():
        value = _condense_entry(key, raw_value)
        if key == "notes":
            yield from (f"{indent}note: {note}" for note in value)
        elif isinstance(value, dict) and value:
            yield f"{indent}{key}:"
            yield from _generate_outline_lines(value, indent + "  ")
        else:
            line = f"{key}: {_format_inline(value)}"
            yield textwrap.fill(line, LINE_WIDTH, initial_indent=indent, subsequent_indent=indent + "    ")


def _condense_entry(key: str, value: Any) -> Any:
    """Return a shorter form of the entries that would take many lines."""
    if key == "signals":
        return [f"{name}{_NO_BREAK_SPACE}({unit})" if unit else name for name, unit in value.items()]
    if key == "dynamics":
        return {
            f"{name} ({parameter['unit']})".removesuffix(" ()"): _format_inline(parameter["nominal"])
            for name, parameter in value.items()
        }
    return _format_inline(value) if key == "settings" else value


def _format_inline(value: Any) -> str:
    if isinstance(value, dict):
        entries = (
            f"{key}=({_format_inline(child)})"
            if isinstance(child, dict | list)
            else f"{key}={_format_inline(child)}"
            for key, child in value.items()
        )
        return ", ".join(entries) or "none"
    if isinstance(value, list | tuple):
        return ", ".join(map(_format_inline, value)) or "none"
    if isinstance(value, float):
        return f"{value:.6g}"
    return "none" if value is None else str(value)
