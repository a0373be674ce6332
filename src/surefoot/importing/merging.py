"""The combination of several descriptions of one policy, which must agree on every key that they share."""

import fnmatch
import reprlib
from collections.abc import Callable, Sequence
from typing import Any

import mujoco
import numpy as np

from surefoot.common.errors import SurefootError, check_choice, make_unknown_name_error
from surefoot.importing.description import Source, TermDescription, make_missing_key_error

TOLERANCE = 5.1e-4  # mjlab rounds its metadata to three decimals


class MergedDescription:
    """Reads each key from all `sources`. Where they agree within `TOLERANCE`, the last one's value is used.

    Attributes:
        notes: What was assumed, ignored or overridden, as sentences for the user.
    """

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources
        self.notes = [note for source in sources for note in source.notes]

    def get(self, key: str, convert: Callable[[Any, Source], Any] = lambda value, _: value) -> Any:
        """Return the value of `key`, or None. `convert` gives each source's value a comparable form."""
        values = [
            (source, convert(getattr(source.description, key), source))
            for source in self._select_sources(key)
        ]
        return self._merge_values(key, values)

    def require_value(self, key: str, reason: str = "") -> Any:
        """Return the value of `key`, or raise `SurefootError` with the `reason` that it is needed."""
        if (value := self.get(key)) is None:
            raise make_missing_key_error(key, reason)
        return value

    def get_or_default(self, key: str, default: Any) -> Any:
        """Return the value of `key`, or else `default` with a note."""
        if (value := self.get(key)) is None:
            self.notes.append(f"{key} is not given, so it is {default}")
            return default
        return value

    def get_joint_values(
        self, key: str, joints: Sequence[str], all_joints: Sequence[str], model: mujoco.MjModel
    ) -> np.ndarray | None:
        """Return the values (len(joints),) of `key`, or None. A list may also cover `all_joints`."""

        def convert(value: Any, source: Source) -> np.ndarray:
            label = source.format_key(key)
            if isinstance(value, str):
                keyframes = [model.key(index).name for index in range(model.nkey)]
                qpos = model.key_qpos[keyframes.index(check_choice(f"keyframe ({label})", value, keyframes))]
                return np.array([qpos[model.joint(name).qposadr[0]] for name in joints])
            if isinstance(value, tuple) and len(value) not in (len(joints), len(all_joints)):
                raise SurefootError(f"{label} has {len(value)} values, but there are {len(joints)} joints")
            if isinstance(value, tuple):
                value = dict(zip(joints if len(value) == len(joints) else all_joints, value, strict=True))
            table = value if isinstance(value, dict) else {"*": value}
            for pattern in table:
                if pattern not in all_joints and not fnmatch.filter(all_joints, pattern):
                    raise make_unknown_name_error(f"joint ({label})", pattern, all_joints)
            return np.array([_look_up_joint(table, name, label) for name in joints])

        return self.get(key, convert)

    def get_terms(self) -> list[TermDescription]:
        """Return the observation's terms, each with the fields that any source gives it."""
        names = self.get("observation", lambda terms, _: tuple(term.name for term in terms))
        if names is None:
            raise make_missing_key_error("observation")
        sources = self._select_sources("observation")
        terms = []
        for index, name in enumerate(names):
            entries = [(source, (source.description.observation or ())[index]) for source in sources]
            fields = {
                field: self._merge_values(
                    "observation",
                    [
                        (source, value)
                        for source, term in entries
                        if (value := getattr(term, field)) is not None
                    ],
                    f"{field} of {name}: ",
                )
                for field in TermDescription.model_fields
            }
            terms.append(TermDescription(**fields))
        return terms

    def _select_sources(self, key: str) -> list[Source]:
        """Return the sources that give `key`: those that override it, if there are any."""
        sources = [source for source in self._sources if getattr(source.description, key) is not None]
        overrides = [source for source in sources if key in source.description.override]
        if overrides and (note := f"{key} in {overrides[0].name} overrides other sources") not in self.notes:
            self.notes.append(note)
        return overrides or sources

    @staticmethod
    def _merge_values(key: str, values: Sequence[tuple[Source, Any]], prefix: str = "") -> Any:
        if not values:
            return None
        last_source, last_value = values[-1]
        for source, value in values[:-1]:
            if difference := _find_difference(value, last_value):
                raise SurefootError(
                    f"{source.format_key(key)} contradicts {last_source.format_key(key)} ({prefix}"
                    f'{difference}); correct one, or set {key} and override = ["{key}"] in a policy TOML file'
                )
        return last_value


def _look_up_joint(table: dict[str, float], joint: str, label: str) -> float:
    """Return a joint's value: by its name, or else by the longest matching pattern."""
    if joint in table:
        return table[joint]
    patterns = [pattern for pattern in table if fnmatch.fnmatchcase(joint, pattern)]
    max_length = max(map(len, patterns), default=0)
    values = {table[pattern] for pattern in patterns if len(pattern) == max_length}
    if len(values) != 1:
        raise SurefootError(f"{label} has {len(values) or 'no'} values for {joint}; give it one")
    return values.pop()


def _find_difference(first: Any, second: Any) -> str:
    """Return a description of the first difference between two values, or "" if they agree."""
    sequences = [value for value in (first, second) if isinstance(value, tuple | np.ndarray)]
    if isinstance(first, dict) and first.keys() == second.keys():
        pairs = {key: (first[key], second[key]) for key in first}
    elif len({len(sequence) for sequence in sequences}) == 1:
        columns = [value if np.ndim(value) else [value] * len(sequences[0]) for value in (first, second)]
        pairs = {f"index {index}": pair for index, pair in enumerate(zip(*columns, strict=True))}
    elif sequences:
        return f"{len(first)} entries against {len(second)}"
    elif isinstance(first, float):
        return "" if np.isclose(first, second, rtol=0, atol=TOLERANCE) else f"{first:g} against {second:g}"
    else:
        return "" if first == second else f"{reprlib.repr(first)} against {reprlib.repr(second)}"
    differences = (f"{label}: {text}" for label, pair in pairs.items() if (text := _find_difference(*pair)))
    return next(differences, "")
