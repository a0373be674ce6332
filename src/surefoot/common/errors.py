"""The exception for invalid input, and the error messages that many modules share."""

import difflib
from collections.abc import Collection, Iterable

MAX_LISTED_NAMES = 24


class SurefootError(ValueError):
    """Invalid input. The message is one line that names the cause and the fix."""

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(message.split()))


def format_names(names: Iterable[str]) -> str:
    """Return `names` separated by commas, truncated after MAX_LISTED_NAMES, or "none"."""
    names = list(names)
    num_omitted = len(names) - MAX_LISTED_NAMES
    text = ", ".join(names[:MAX_LISTED_NAMES]) or "none"
    return f"{text} and {num_omitted} more" if num_omitted > 0 else text


def make_unknown_name_error(kind: str, name: str, valid_names: Iterable[str]) -> SurefootError:
    """Return the error for an unknown `name` of a `kind`, with the closest match and the valid names."""
    valid_names = list(valid_names)
    matches = difflib.get_close_matches(name, valid_names, n=1)
    hint = f" (did you mean {matches[0]!r}?)" if matches else ""
    return SurefootError(f"unknown {kind} {name!r}{hint}; choose from: {format_names(valid_names)}")


def check_choice(kind: str, name: str, valid_names: Collection[str]) -> str:
    """Return `name`, or raise SurefootError if it is not in `valid_names`."""
    if name not in valid_names:
        raise make_unknown_name_error(kind, str(name), valid_names)
    return name
