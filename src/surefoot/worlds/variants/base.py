"""The base class of worlds whose dynamics are one of a numbered set, split into training and held-out."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from surefoot.common.errors import SurefootError, check_choice
from surefoot.common.storage import Arrays, Record
from surefoot.worlds.observed_state import ObservedStateWorld

MAX_DIGITS = 19  # of a setting; `int` rejects very long strings with an error of its own


class VariantWorld(ObservedStateWorld):
    """A world whose `dynamics` is the index of a variant.

    `vary(variant=31)` selects the dynamics. `vary(trained=10)` limits training to variants 0 to 9.
    """

    held_out_variants: ClassVar[range]  # for evaluation; the variants below it are available for training
    num_variants: ClassVar[int] = 2**31

    def __init__(self, name: str, observation: Sequence[str], derived_signals: Sequence[str] = ()) -> None:
        super().__init__(name, observation, derived_signals)
        self.num_training_variants = self.held_out_variants.start
        self.dynamics = np.zeros(1, dtype=int)
        self._scripted_policy_rng: np.random.Generator | None = None  # None: follow the given actions

    def with_scripted_policy(self, rng: np.random.Generator) -> Self:
        world = copy.copy(self)
        world._scripted_policy_rng = rng
        return world

    def vary(self, changes: Mapping[str, Any] | None = None, /, **more_changes: Any) -> Self:
        world = copy.copy(self)
        valid_ranges = {
            "variant": range(self.num_variants),
            "trained": range(1, self.held_out_variants.start + 1),
        }
        for name, value in {**(changes or {}), **more_changes}.items():
            check_choice("dynamics parameter", name, valid_ranges)
            text = str(value).strip()
            if not (text.isdecimal() and len(text) <= MAX_DIGITS and int(text) in valid_ranges[name]):
                raise SurefootError(
                    f"{name}={value} must be an integer from {_format_range(valid_ranges[name])}"
                )
            if name == "variant":
                world.dynamics = np.array([int(text)])
            else:
                world.num_training_variants = int(text)
        return world

    def _get_env_variants(self, num_envs: int) -> np.ndarray:
        """Return the variant of each parallel environment, (num_envs,)."""
        return np.broadcast_to(self.dynamics, (num_envs, 1))[:, 0]

    def _get_settings(self) -> Record:
        """Return the arguments of `vary` that give this world."""
        return {"variant": self.dynamics.item(), "trained": self.num_training_variants}

    def summary(self) -> Record:
        variants = {
            "training": _format_range(range(self.num_training_variants)),
            "held_out": _format_range(self.held_out_variants),
        }
        return super().summary() | {"variants": variants, "varied": self._get_settings()}

    def serialize(self) -> tuple[Record, Arrays]:
        return {"kind": "family", "name": self.name, "varied": self._get_settings()}, {}


def _format_range(indices: range) -> str:
    return f"{indices.start} to {indices.stop - 1}"
