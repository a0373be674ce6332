"""Argument names in messages: the keyword for a Python caller, and the flag on the command line."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_use_flag_names = ContextVar("use_flag_names", default=False)


@contextmanager
def use_flag_names() -> Iterator[None]:
    """Make `format_argument` return command-line flags within the block."""
    token = _use_flag_names.set(True)
    try:
        yield
    finally:
        _use_flag_names.reset(token)


def format_flag(name: str) -> str:
    """Return the flag of the Python argument `name`: `settings.mirror_after` gives `--mirror-after`."""
    return "--" + name.removeprefix("settings.").replace("_", "-")


def format_argument(name: str, value: object = None, *, flag: str | None = None) -> str:
    """Return an argument as the current caller writes it: `force=True` in Python, or `--force`.

    Args:
        name: The Python keyword. A field of the settings is `settings.FIELD`.
        value: The value to show, or None to show only the name.
        flag: The command-line spelling, where it does not follow from `name`.
    """
    if not _use_flag_names.get():
        return f"`{name}`" if value is None else f"`{name}={value!r}`"
    flag = flag or format_flag(name)
    return flag if value is None or value is True else f"{flag} {value}"
