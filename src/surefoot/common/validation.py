"""Validation of user input with pydantic, and the conversion of its errors to one-line messages."""

import dataclasses
import reprlib
import typing
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import pydantic
from pydantic_core import ErrorDetails

from surefoot.common.errors import SurefootError, make_unknown_name_error

T = TypeVar("T")

_UNKNOWN_KEY_ERRORS = ("extra_forbidden", "unexpected_keyword_argument")
_LIST_ERRORS = ("list_type", "tuple_type")
_TABLE_ERRORS = ("dict_type", "model_type", "dataclass_type")


def validate_input(schema: type[T], data: Any, *, source: str, hints: Mapping[str, str] | None = None) -> T:
    """Return `data` validated as `schema`, or raise a `SurefootError` that describes the first error.

    Args:
        schema: A pydantic model, a dataclass or any other annotation that pydantic supports.
        data: The parsed input, such as a TOML table.
        source: Where `data` came from, such as a path. The message starts with it.
        hints: For each top-level key, a description of its valid values to append to the message.
    """
    try:
        return pydantic.TypeAdapter(schema).validate_python(data)
    except pydantic.ValidationError as error:
        # A misspelled key is also reported as a missing one, and the misspelling is the cause.
        details = min(error.errors(), key=lambda details: details["type"] not in _UNKNOWN_KEY_ERRORS)
        path = _get_key_path(details, data)
        if details["type"] in _UNKNOWN_KEY_ERRORS:
            valid_keys = (".".join([*path[:-1], name]) for name in _get_valid_keys(schema, path[:-1]))
            message = str(make_unknown_name_error("key", ".".join(path), valid_keys))
        else:
            message = format_validation_error(details, ".".join(path) or "the value")
        if hints and path and path[0] in hints:
            message += f"; {path[0]} takes {hints[path[0]]}"
        raise SurefootError(f"{source}: {message}") from error


def format_validation_error(details: ErrorDetails, name: str) -> str:
    """Return one pydantic error as a message about the key or argument `name`."""
    if details["type"] == "missing":
        return f"{name} is missing"
    value = reprlib.repr(details["input"])
    if details["type"] in _LIST_ERRORS:
        reason = f"expected a list, such as [{value}]"
    elif details["type"] in _TABLE_ERRORS:
        reason = "expected a table"
    elif details["type"] == "value_error":
        reason = str(details["ctx"]["error"])
    else:
        reason = details["msg"][0].lower() + details["msg"][1:]
    return f"{name} = {value}: {reason}"


def _get_key_path(details: ErrorDetails, data: Any) -> list[str]:
    """Return the error's location in `data`, without the labels that pydantic gives to union members."""
    path = []
    for depth, key in enumerate(details["loc"], start=1):
        is_key = isinstance(data, Mapping) and key in data
        is_index = isinstance(data, list | tuple) and isinstance(key, int) and key < len(data)
        if is_key or is_index:
            data = data[key]
            path.append(str(key))
        elif depth == len(details["loc"]) and details["type"] in ("missing", *_UNKNOWN_KEY_ERRORS):
            path.append(str(key))
    return path


def _get_valid_keys(schema: Any, path: Sequence[str]) -> list[str]:
    """Return the field names of the model at `path` in `schema`."""
    fields = _get_fields(schema)
    for key in path:
        # A key that is not a field indexes a dict or list, whose items `_get_fields` has already resolved.
        fields = _get_fields(fields.get(key)) or fields
    return list(fields)


def _get_fields(annotation: Any) -> dict[str, Any]:
    """Return the field annotations of the first pydantic model or dataclass within `annotation`."""
    if dataclasses.is_dataclass(annotation):
        return {field.name: field.type for field in dataclasses.fields(annotation)}
    if hasattr(annotation, "model_fields"):
        return {name: field.annotation for name, field in annotation.model_fields.items()}
    return next(filter(None, map(_get_fields, typing.get_args(annotation))), {})
