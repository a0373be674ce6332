"""A model's domain randomization, and the encoding of sampled dynamics as the actor's context.

The context has one entry for each dynamics parameter, and one for each actuator's strength. An entry is 0
for the nominal dynamics, and 1 or -1 at the bound that is further from them. What the context omits, such
as which link is heavier, is still randomized, so the policy must be robust to it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from surefoot.common import storage
from surefoot.policies.foundation.randomization_config import RangeArrays, get_parameter_name, resolve_ranges
from surefoot.worlds.capabilities import HasDynamicsParameters
from surefoot.worlds.mujoco import parameter_migration
from surefoot.worlds.mujoco.parameters import DYNAMICS_VERSION
from surefoot.worlds.mujoco.simulator import Simulator

PER_ELEMENT_PARAMETERS = ("strength",)  # each of their elements has its own context entry


@dataclass(frozen=True)
class DynamicsRanges:
    """The randomization range of each element of the dynamics vector. The arrays are (dynamics_dim,)."""

    nominal: np.ndarray
    low: np.ndarray
    high: np.ndarray
    parameter_index: np.ndarray  # the dynamics parameter that the element belongs to
    probability: np.ndarray  # that its parameter is randomized in an episode
    is_log_scale: np.ndarray  # whether its deviation from nominal is a log ratio instead of a difference
    context_index: np.ndarray  # the context entry that it contributes to, or -1 if it is not randomized
    context_weight: np.ndarray  # its weight in that entry
    origin: np.ndarray = field(default_factory=lambda: np.zeros(1))  # subtracted before taking a log ratio

    @staticmethod
    def from_world(
        world: Simulator,
        overrides: Sequence[str] = (),
        version: int = DYNAMICS_VERSION,
        defaults: RangeArrays | None = None,
    ) -> "DynamicsRanges":
        """Return the default ranges around `world.dynamics`, with `overrides` such as "gravity=7..40@0.8".

        `version` is the dynamics version in which both are defined. The result is in the current version.
        `defaults` replaces the default ranges.
        """
        if version == 1:
            version1_world = parameter_migration.make_version1_view(world)
            return DynamicsRanges.from_world(version1_world, overrides).convert_version1(world)
        parameters = world.dynamics_parameters
        nominal = world.dynamics
        bounds, probability = resolve_ranges(world, overrides, defaults)
        low = np.minimum(bounds[0], nominal)
        high = np.maximum(bounds[1], nominal)
        is_randomized = (high > low) & np.isfinite(high) & (probability > 0)

        parameter_index = np.zeros(len(nominal), dtype=int)
        is_nonnegative = np.zeros(len(nominal), dtype=bool)
        for index, (name, elements) in enumerate(parameters.slices.items()):
            parameter_index[elements] = index
            is_nonnegative[elements] = parameters.by_name[name].low >= 0

        entry_names = np.array([_get_entry_name(name) for name in parameters.names])
        index_by_entry = {name: index for index, name in enumerate(dict.fromkeys(entry_names[is_randomized]))}
        context_index = np.full(len(nominal), -1)
        context_index[is_randomized] = [index_by_entry[name] for name in entry_names[is_randomized]]
        weight = np.where(entry_names == "mass", nominal, 1.0) * is_randomized
        entry_weights = np.bincount(context_index[is_randomized], weight[is_randomized])
        weight[is_randomized] /= entry_weights[context_index[is_randomized]]

        return DynamicsRanges(
            nominal=nominal,
            low=np.where(is_randomized, low, nominal),
            high=np.where(is_randomized, high, nominal),
            parameter_index=parameter_index,
            probability=probability,
            is_log_scale=is_randomized & is_nonnegative & (low > 0),
            context_index=context_index,
            context_weight=weight,
        )

    def convert_version1(self, world: Simulator) -> "DynamicsRanges":
        """Convert these version 1 ranges to the current version. Equal physics keeps its context."""
        scale, offset = parameter_migration.compute_version1_conversion(world)
        low, high = (
            np.where(bound == self.nominal, world.dynamics, scale * bound + offset)
            for bound in (self.low, self.high)
        )
        return replace(self, nominal=world.dynamics, low=low, high=high, origin=offset)

    @property
    def context_dim(self) -> int:
        return int(self.context_index.max(initial=-1)) + 1

    @property
    def context_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper bounds of the context, each (context_dim,)."""
        return self._encode_context(self.low), self._encode_context(self.high)

    @property
    def _is_randomized(self) -> np.ndarray:
        return self.context_index >= 0

    def sample_dynamics(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Return `count` dynamics vectors, (count, dynamics_dim).

        A randomized parameter with several elements changes in one of them (40% of samples), in each
        independently (20%), or in all together (40%).
        """
        shape = (count, len(self.parameter_index))
        num_parameters = int(self.parameter_index.max(initial=0)) + 1

        def sample_per_parameter() -> np.ndarray:
            return rng.random((count, num_parameters))[:, self.parameter_index]

        num_elements = np.bincount(self.parameter_index)[self.parameter_index]
        element_index = np.arange(shape[1]) - np.searchsorted(self.parameter_index, self.parameter_index)
        mode_quantile = np.where(num_elements == 1, 0, sample_per_parameter())
        is_single = mode_quantile < 0.4
        is_shared = mode_quantile > 0.6
        is_changed = sample_per_parameter() < self.probability
        is_changed &= ~is_single | (element_index == (sample_per_parameter() * num_elements).astype(int))
        direction_quantile = np.where(is_shared, sample_per_parameter(), rng.random(shape))
        magnitude = np.where(is_shared, sample_per_parameter(), rng.random(shape))
        # On a real robot, all elements are rarely at their extremes at once.
        magnitude *= np.where(is_single, 1, sample_per_parameter())

        extent_below = -self._compute_deviation(self.low)
        extent_above = self._compute_deviation(self.high)
        is_below = direction_quantile * (extent_below + extent_above) < extent_below
        bound = np.where(is_below, self.low, self.high)
        with np.errstate(invalid="ignore"):  # an infinite nominal value has no range
            changed = self.nominal + magnitude * (bound - self.nominal)
        return np.where(is_changed & self._is_randomized, changed, self.nominal)

    def context(self, dynamics: np.ndarray) -> np.ndarray:
        """Encode dynamics as the actor's context.

        Args:
            dynamics: Dynamics vectors (..., dynamics_dim), such as `world.dynamics`. They are clipped to
                the ranges, because the actor was trained on no context outside them.

        Returns:
            The contexts, (..., context_dim).
        """
        return self._encode_context(np.clip(dynamics, self.low, self.high))

    def _compute_deviation(self, dynamics: np.ndarray) -> np.ndarray:
        """Return each element's log ratio to, or difference from, its nominal value; 0 if not randomized."""
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = (dynamics - self.origin) / (self.nominal - self.origin)
            deviation = np.where(self.is_log_scale, np.log(ratio), dynamics - self.nominal)
        return np.where(self._is_randomized, deviation, 0.0)

    def _compute_max_deviation(self) -> np.ndarray:
        return np.maximum(-self._compute_deviation(self.low), self._compute_deviation(self.high))

    def _encode_context(self, dynamics: np.ndarray) -> np.ndarray:
        normalized = self._compute_deviation(dynamics) / np.maximum(self._compute_max_deviation(), 1e-300)
        is_member = self.context_index[:, None] == np.arange(self.context_dim)
        return (normalized @ (is_member * self.context_weight[:, None])).astype(np.float32)

    def find_out_of_range(self, dynamics: np.ndarray, tolerance: float = 0.02) -> np.ndarray:
        """Return the mask of `dynamics` that are outside their range by over `tolerance` times its length."""
        with np.errstate(invalid="ignore"):
            margin = np.where(self._is_randomized, tolerance * (self.high - self.low), 0)
        return (dynamics < self.low - margin) | (dynamics > self.high + margin)

    def decode_context(
        self, world: HasDynamicsParameters, context: np.ndarray
    ) -> Mapping[str, tuple[float, str]]:
        """Return the physical value and unit of each entry of `context` (context_dim,), by name.

        Mass is the total over all bodies. Any other parameter is the mean of its randomized elements.
        """
        parameters = world.dynamics_parameters
        max_deviation = self._compute_max_deviation()
        decoded = {}
        for index, entry_value in enumerate(context.tolist()):
            elements = np.flatnonzero(self.context_index == index)
            deviation = entry_value * max_deviation[elements]
            is_log_scale = self.is_log_scale[elements]
            log_scale_change = (self.nominal - self.origin)[elements] * np.expm1(deviation * is_log_scale)
            values = self.nominal[elements] + np.where(is_log_scale, log_scale_change, deviation)

            element_name = parameters.names[elements[0]]
            parameter_name = get_parameter_name(element_name)
            if parameter_name == "mass":
                is_fixed = (self.parameter_index == self.parameter_index[elements[0]]) & ~self._is_randomized
                value = values.sum() + self.nominal[is_fixed].sum()
            else:
                value = values.mean()
            decoded[_get_entry_name(element_name)] = (float(value), parameters.by_name[parameter_name].unit)
        return decoded

    def format_ranges(self, world: HasDynamicsParameters) -> storage.Record:
        """Return each context entry's range as text, in the terms of `decode_context`."""
        low, high = (self.decode_context(world, bound) for bound in self.context_bounds)
        return {
            name: f"{low[name][0]:.3g} to {high_value:.3g} {unit}".strip()
            for name, (high_value, unit) in high.items()
        }

    def to_arrays(self) -> storage.Arrays:
        return {
            "centre": self.nominal,
            "low": self.low,
            "high": self.high,
            "knob": self.parameter_index,
            "chance": self.probability,
            "by_factor": self.is_log_scale,
            "entry": self.context_index,
            "weight": self.context_weight,
            "origin": self.origin,
        }

    @staticmethod
    def from_arrays(arrays: storage.Arrays) -> "DynamicsRanges":
        """Invert `to_arrays`. Older models have no "origin"."""
        ranges = DynamicsRanges(
            nominal=arrays["centre"],
            low=arrays["low"],
            high=arrays["high"],
            parameter_index=arrays["knob"],
            probability=arrays["chance"],
            is_log_scale=arrays["by_factor"],
            context_index=arrays["entry"],
            context_weight=arrays["weight"],
        )
        return replace(ranges, origin=arrays.get("origin", ranges.origin))


def _get_entry_name(element_name: str) -> str:
    """Return the name of the context entry that an element of the dynamics vector contributes to."""
    parameter_name = get_parameter_name(element_name)
    return element_name if parameter_name in PER_ELEMENT_PARAMETERS else parameter_name
