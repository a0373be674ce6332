"""The robust multiple-shooting objective: residuals, their noise scales and their costs.

Each window's start state is fitted too, near its measurement. Treating a noisy start as exact would bias
the fit towards dynamics that are insensitive to it, such as heavy damping.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from surefoot.identification.parameter_space import ParameterSpace
from surefoot.identification.replay import Replayer
from surefoot.identification.shooting_windows import (
    ShootingWindows,
    is_position_controlled,
    is_torque_controlled_base,
)
from surefoot.logs.preprocessing.joint_geometry import JointLayout

DEGREES_OF_FREEDOM = 4.0  # of the Student-t residuals; a contact that lands one step late is an outlier
# The quantile of the residuals that gives their scale. Joints that mostly rest need a high one.
FIXED_BASE_QUANTILE = 0.9
MOVING_BASE_QUANTILE = 0.75
MIN_MOTION_FRACTION = 0.03  # of the largest among channels of one kind
MIN_MOTION = 1e-3
MIN_RELATIVE_NOISE = 1e-4  # of a channel's motion
MIN_GROUP_NOISE = 0.7  # of the median noise among channels of one kind, so that an idle joint cannot dominate
ESTIMATED_POSITION_STD = 0.005  # m, of a start position that was estimated and not measured
ESTIMATED_VELOCITY_STD = 0.2  # m/s or rad/s
MAX_COARSE_TIMESTEP = 0.0101  # seconds; beyond this, MuJoCo softens constraints that have its default solref
COARSE_TOLERANCES = (0.1, 0.2)  # of a channel's motion; between these, the tolerance is the residuals' scale
MAX_COARSE_NOISE_RATIO = 4.0
MAX_NOISE_AUTOCORRELATION = 0.3
MAX_NOISE_RATIO = 2.0
MIN_MODEL_ERROR = 0.005  # of the motion


@dataclass(frozen=True)
class ShootingEstimate:
    parameters: np.ndarray  # (parameters,)
    start_offsets: np.ndarray  # (windows, 2 nv) from each window's measured start
    residuals: np.ndarray  # (windows, checkpoints, channels)

    @property
    def active(self) -> np.ndarray:
        """(parameters,) true where a parameter is not nominal."""
        return self.parameters != 0


def compute_robust_weights(scaled_residuals: np.ndarray) -> np.ndarray:
    """Return each residual's weight in iteratively reweighted least squares."""
    return (DEGREES_OF_FREEDOM + 1) / (DEGREES_OF_FREEDOM + scaled_residuals**2)


def is_significant(gains: np.ndarray, confidence: float) -> bool:
    """Return whether the mean of the windows' `gains` (windows,) is positive, by a one-sided t-test."""
    return bool(gains.mean() > stdtrit(len(gains) - 1, confidence) * gains.std(ddof=1) / np.sqrt(len(gains)))


def compute_robust_costs(scaled_residuals: np.ndarray) -> np.ndarray:
    """Return twice the negative log-likelihood (...) of (..., checkpoints, channels) in units of noise."""
    return (DEGREES_OF_FREEDOM + 1) * np.log1p(scaled_residuals**2 / DEGREES_OF_FREEDOM).sum(axis=(-2, -1))


class ShootingObjective:
    """The cost of parameters and start offsets on a set of windows.

    Attributes:
        motion: (channels,) the RMS change of each channel within a window.
        is_start_free: (2 nv,) true for the start offsets that are fitted.
        stride: The number of physics steps that are merged into one for a Jacobian, which need not be exact.
        allows_secants: If False, derivatives with respect to nonsmooth starts are exact and not secants.
        rng: The source of the secants' directions.
    """

    def __init__(self, space: ParameterSpace, replayer: Replayer, windows: ShootingWindows) -> None:
        self.space = space
        self.replayer = replayer
        self.windows = windows
        self.stride = 1
        self.allows_secants = True
        self.rng = np.random.default_rng(0)
        self.world = world = replayer.world
        joints = JointLayout.from_model(world.model)
        self._channel_groups = replayer.measurement.channel_groups
        self.motion = np.sqrt(np.mean(self.compute_measured_displacements() ** 2, axis=(0, 1)))
        for group in np.unique(self._channel_groups):  # an idle joint's encoder may not move at all
            members = self._channel_groups == group
            min_motion = max(MIN_MOTION_FRACTION * self.motion[members].max(), MIN_MOTION)
            self.motion[members] = np.maximum(self.motion[members], min_motion)
        self.is_start_free = np.ones(2 * joints.nv, dtype=bool)
        if world.base is not None:
            translation = [
                joints.scalar_dofs[index]
                for index in (*world.base.horizontal_qpos_indices, world.base.vertical_qpos_index)
                if index is not None
            ]
            if is_position_controlled(world):  # the servos soon correct any other error in the start
                is_base = np.isin(world.model.dof_jntid, world.base.joint_ids)
                self.is_start_free = np.append(is_base, np.isin(np.arange(joints.nv), translation))
            horizontal = translation[: len(world.base.horizontal_qpos_indices)]
            self.is_start_free[horizontal] = self.is_measured[horizontal]

    @property
    def is_measured(self) -> np.ndarray:
        """(channels,) true for the channels that count as evidence."""
        return self.replayer.measurement.is_measured

    @property
    def is_start_unmeasured(self) -> np.ndarray:
        """(2 nv,) true for the fitted start offsets that no sensor measures."""
        return self.is_start_free & ~self.is_measured[: len(self.is_start_free)]

    def select_windows(
        self, windows: slice | np.ndarray = slice(None), checkpoint_count: int | None = None
    ) -> "ShootingObjective":
        """Return the objective on some of the `windows`, as far as `checkpoint_count` checkpoints."""
        return ShootingObjective(
            self.space, self.replayer, self.windows.select_windows(windows, checkpoint_count)
        )

    def with_replayer(self, replayer: Replayer) -> "ShootingObjective":
        """Return this objective, and its stride, with another model or other channels."""
        objective = ShootingObjective(self.space, replayer, self.windows)
        objective.stride = self.stride
        return objective

    def compute_measured_displacements(self) -> np.ndarray:
        """Return (windows, checkpoints, channels): the state minus its start, and the centered sensors."""
        windows = self.windows
        changes = JointLayout.from_model(self.world.model).subtract_states(
            windows.states, windows.start_states[:, None]
        )
        return np.concatenate([changes, windows.sensors - windows.sensors.mean(axis=(0, 1))], axis=-1)

    def compute_residuals(
        self,
        parameters: np.ndarray,
        start_offsets: np.ndarray | None = None,
        stride: int = 1,
        is_smooth: bool = False,
    ) -> np.ndarray:
        """Return (candidates, windows, checkpoints, channels) for `parameters` (candidates, parameters)."""
        return self.replayer.compute_residuals(
            self.windows,
            self.space.compute_dynamics(parameters),
            self.space.compute_encoder_offsets(parameters),
            np.zeros(1) if start_offsets is None else start_offsets,
            stride,
            is_smooth,
        )

    def compute_estimate(
        self, parameters: np.ndarray, start_offsets: np.ndarray | None = None
    ) -> ShootingEstimate:
        """Return the estimate with these values. The starts are as measured by default."""
        if start_offsets is None:
            start_offsets = np.zeros((len(self.windows), len(self.is_start_free)))
        return ShootingEstimate(
            parameters, start_offsets, self.compute_residuals(parameters[None], start_offsets)[0]
        )

    def extend_estimate(self, estimate: ShootingEstimate) -> ShootingEstimate:
        """Return `estimate`, which is on the first windows, on all. The added starts are as measured."""
        added_count = len(self.windows) - len(estimate.start_offsets)
        return self.compute_estimate(
            estimate.parameters, np.pad(estimate.start_offsets, ((0, added_count), (0, 0)))
        )

    def estimate_noise(self, residuals: np.ndarray) -> np.ndarray:
        """Return each channel's scale of sensor noise and model error together; infinite if not measured."""
        quantile = MOVING_BASE_QUANTILE if self.world.base else FIXED_BASE_QUANTILE
        noise = np.quantile(np.abs(residuals), quantile, axis=(0, 1)) / ndtri((1 + quantile) / 2)
        noise *= np.sqrt(1 + 1 / residuals.shape[1])  # the fitted start absorbs one sample's noise
        relative_noise = np.median((noise / self.motion)[self.is_measured])
        noise = np.maximum(noise, self.motion * max(MIN_RELATIVE_NOISE, 0.05 * relative_noise))
        for group in np.unique(self._channel_groups[self.is_measured]):
            members = (self._channel_groups == group) & self.is_measured
            noise[members] = np.maximum(noise[members], MIN_GROUP_NOISE * np.median(noise[members]))
        return np.where(self.is_measured, noise, np.inf)

    def compute_relative_noise(self, estimate: ShootingEstimate) -> float:
        """Return the median over the measured channels of noise divided by motion."""
        return float(np.median((self.estimate_noise(estimate.residuals) / self.motion)[self.is_measured]))

    def is_sensor_noise(self, estimate: ShootingEstimate) -> bool:
        """Return whether the position residuals are as small and as uncorrelated in time as sensor noise."""
        channels = np.flatnonzero(self.is_measured[: self.world.model.nv])
        residuals = estimate.residuals[..., channels]
        products = np.sum(residuals[:, 1:] * residuals[:, :-1], axis=(0, 1))
        squares = np.sum(residuals[:, 1:] ** 2 + residuals[:, :-1] ** 2, axis=(0, 1)) / 2
        autocorrelation = np.median(products / np.maximum(squares, 1e-300))
        ratios = self.estimate_noise(estimate.residuals)[channels] / (
            self.windows.max_position_noise[channels] + 1e-12
        )
        return bool(autocorrelation < MAX_NOISE_AUTOCORRELATION and np.median(ratios) < MAX_NOISE_RATIO)

    def has_model_error(self, estimate: ShootingEstimate) -> bool:
        """Return whether the residuals are large and are not sensor noise, as in any log of real hardware."""
        return self.compute_relative_noise(estimate) > MIN_MODEL_ERROR and not self.is_sensor_noise(estimate)

    def get_start_noise(self, noise: np.ndarray) -> np.ndarray:
        """Return the standard deviation (2 nv,) of the start offsets, given the channels' `noise`."""
        defaults = np.repeat([ESTIMATED_POSITION_STD, ESTIMATED_VELOCITY_STD], self.world.model.nv)
        return np.where(self.is_measured[: len(defaults)], noise[: len(defaults)], defaults)

    def compute_window_costs(
        self, residuals: np.ndarray, start_offsets: np.ndarray, noise: np.ndarray
    ) -> np.ndarray:
        """Return (..., windows): the cost of the residuals and of the start offsets."""
        start_costs = np.square(start_offsets / self.get_start_noise(noise)).sum(axis=-1)
        return compute_robust_costs(residuals / noise) + start_costs

    def compute_costs(self, estimates: Sequence[ShootingEstimate]) -> np.ndarray:
        """Return the cost of each estimate's residuals and starts, with one noise scale for all."""
        noise = np.min([self.estimate_noise(estimate.residuals) for estimate in estimates], axis=0)
        return np.array(
            [
                self.compute_window_costs(estimate.residuals, estimate.start_offsets, noise).sum()
                for estimate in estimates
            ]
        )

    def is_exact(self, estimate: ShootingEstimate) -> bool:
        """Return whether the residuals are at the level of rounding, as for a simulated log without noise."""
        is_small = np.abs(estimate.residuals) < 3 * MIN_RELATIVE_NOISE * self.motion
        return bool(is_small[..., self.is_measured].mean() > 0.98)

    def is_noise_free(self, estimate: ShootingEstimate) -> bool:
        """Return whether most residuals are so small that the measured starts need no fitting."""
        return self.compute_relative_noise(estimate) < 5 * MIN_RELATIVE_NOISE

    def update_stride(
        self, estimate: ShootingEstimate, max_noise_ratio: float = MAX_COARSE_NOISE_RATIO
    ) -> None:
        """Set `stride` to the most physics steps that can be merged without changing the replay much.

        The change may be at most `max_noise_ratio` times the scale of the residuals of `estimate`.
        """
        stride = int(MAX_COARSE_TIMESTEP / self.windows.timestep)
        reference = estimate.residuals
        if self.replayer.is_solver_truncated:
            reference = self.compute_residuals(
                estimate.parameters[None], estimate.start_offsets, is_smooth=True
            )[0]
        noise = self.estimate_noise(estimate.residuals)
        tolerances = np.clip(noise / self.motion, *COARSE_TOLERANCES) * self.motion
        tolerances = np.minimum(tolerances, max_noise_ratio * noise)
        while stride > 1:
            coarse = self.compute_residuals(estimate.parameters[None], estimate.start_offsets, stride, True)[
                0
            ]
            errors = np.quantile(np.abs(coarse - reference), 0.75, axis=(0, 1)) / tolerances
            if np.quantile(errors[self.is_measured], 0.75) < 1:
                break
            stride //= 2
        self.stride = max(stride, 1)

    def has_nonsmooth_starts(self, estimate: ShootingEstimate) -> bool:
        """Return whether the noise in a start state can toggle contacts that decide the whole window.

        That is so for a moving base under torque control. Position servos correct the error instead.
        """
        return is_torque_controlled_base(self.world) and not self.is_noise_free(estimate)
