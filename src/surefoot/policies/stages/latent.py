"""The latent stage: from a task latent to the setpoints that maximize its reward."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from surefoot.common.errors import SurefootError
from surefoot.policies.specs import check_array

if TYPE_CHECKING:
    from surefoot.policies.onnx.builder import GraphBuilder

# A signal whose effect on the reward is below this fraction of the largest one keeps its default.
MIN_RELATIVE_EFFECT = 0.17
MAX_SETPOINT = 1.3  # bounds a corrected setpoint, since the actor extrapolates only a little beyond [-1, 1]


@dataclass(frozen=True, eq=False)
class LatentStage:
    """Finds, along each task signal, the value at which a latent's reward `features . latent` is highest.

    The actor reads these setpoints, which it learns to follow in far fewer steps than a raw latent.

    Attributes:
        grid: The signal values that are compared, scaled so that each signal's range is [-1, 1],
            (num_points,).
        features: The mean features at each value of each signal, (num_signals, num_points, latent_dim).
        defaults: The scaled setpoints of the signals that a reward ignores, (num_signals,).
        gains: Multiply the setpoints: (1,), (num_signals,) or (num_envs, num_signals). Adaptation sets them.
        offsets: Are then added to the setpoints, with the same shapes.
    """

    grid: np.ndarray
    features: np.ndarray
    defaults: np.ndarray
    gains: np.ndarray = field(default_factory=lambda: np.ones(1, np.float32))
    offsets: np.ndarray = field(default_factory=lambda: np.zeros(1, np.float32))

    def __post_init__(self) -> None:
        if self.features.ndim != 3 or not self.features.size:
            raise SurefootError(
                "the latent stage's features must have the shape (num_signals, num_points, latent_dim), "
                f"not {self.features.shape}"
            )
        num_signals, num_points, _ = self.features.shape
        check_array("the latent stage's features", self.features, self.features.shape)
        check_array("the latent stage's grid", self.grid, (num_points,))
        check_array("the latent stage's defaults", self.defaults, (num_signals,))
        for name, values in {"gains": self.gains, "offsets": self.offsets}.items():
            shape = (1,) if values.shape == (1,) else (*values.shape[:-1][:1], num_signals)
            check_array(f"the latent stage's {name}", values, shape)

    @property
    def latent_dim(self) -> int:
        return self.features.shape[-1]

    @property
    def output_dim(self) -> int:
        return len(self.defaults)

    def compute_profiles(self, latents: np.ndarray) -> np.ndarray:
        """Return the rewards (..., num_signals, num_points) of `latents` (..., latent_dim) on the grid."""
        profiles = latents @ self.features.reshape(-1, self.latent_dim).T
        return profiles.reshape(*latents.shape[:-1], *self.features.shape[:2])

    def find_active_signals(self, latents: np.ndarray) -> np.ndarray:
        """Return the mask (..., num_signals) of the signals that the rewards of `latents` depend on."""
        return _find_active_profiles(self.compute_profiles(latents))

    def step(self, latents: np.ndarray) -> np.ndarray:
        """Return the scaled setpoints (..., num_signals) of `latents` (..., latent_dim)."""
        profiles = self.compute_profiles(latents)
        is_active = _find_active_profiles(profiles)
        setpoints = np.where(is_active, self.grid[profiles.argmax(axis=-1)], self.defaults)
        return np.clip(self.gains * setpoints + self.offsets, -MAX_SETPOINT, MAX_SETPOINT)

    def to_onnx(self, builder: "GraphBuilder", latents: str) -> str:
        """Add `step` to a graph, and return its output."""
        profiles = builder("MatMul", latents, self.features.reshape(-1, self.latent_dim).T)
        profiles = builder("Reshape", profiles, [0, *self.features.shape[:2]])
        maxima = builder("ReduceMax", profiles, axes=[2], keepdims=0)
        effects = builder("Sub", maxima, builder("ReduceMin", profiles, axes=[2], keepdims=0))
        threshold = builder("Mul", builder("ReduceMax", effects, axes=[1]), MIN_RELATIVE_EFFECT)
        maximizers = builder("Gather", self.grid, builder("ArgMax", profiles, axis=2, keepdims=0))
        setpoints = builder("Where", builder("Less", effects, threshold), self.defaults, maximizers)
        setpoints = builder("Add", builder("Mul", setpoints, self.gains), self.offsets)
        return builder.add_clip(setpoints, -MAX_SETPOINT, MAX_SETPOINT)


def _find_active_profiles(profiles: np.ndarray) -> np.ndarray:
    effects = np.ptp(profiles, axis=-1)
    return effects >= MIN_RELATIVE_EFFECT * effects.max(axis=-1, keepdims=True)
