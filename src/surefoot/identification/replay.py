"""Open-loop replay of shooting windows under many candidate dynamics at once."""

import mujoco
import numpy as np
from mujoco.batch import Batch

from surefoot.identification.measurement_model import MeasurementModel
from surefoot.identification.shooting_windows import ShootingWindows
from surefoot.logs.preprocessing.joint_geometry import JointLayout
from surefoot.worlds.mujoco.simulator import Simulator

BATCH_SIZE = 192
CONVERGED_ITERATIONS = 20
MIN_SOLVER_ITERATIONS = 5  # models made for GPU training stop the solver after fewer
MAX_RESIDUAL = 1e3  # given to a simulation that diverges
_DISABLE = mujoco.mjtDisableBit
_STATE = int(mujoco.mjtState.mjSTATE_QPOS) | int(mujoco.mjtState.mjSTATE_QVEL)


class Replayer:
    """Simulates windows and compares them with their measurements.

    Attributes:
        has_contacts: False if contacts are not simulated, as no logged pose of a fixed base has any.
        is_solver_truncated: True if the model stops the constraint solver before it converges.
        model_fields: Values of MuJoCo model fields that replace the world's in every replay.
    """

    def __init__(self, world: Simulator, measurement: MeasurementModel, has_contacts: bool) -> None:
        self.world = world
        self.measurement = measurement
        self.has_contacts = has_contacts
        self.is_solver_truncated = world.model.opt.iterations < MIN_SOLVER_ITERATIONS
        self._step_counts: list[int] = []
        self._joints = JointLayout.from_model(world.model)
        self._target_shifts = _compute_target_shifts(self._joints, world.model.nu)
        # Commands were clipped when the log was bound, before an encoder offset shifts them.
        flags = int(_DISABLE.mjDSBL_CLAMPCTRL) | int(_DISABLE.mjDSBL_SENSOR)
        flags |= 0 if has_contacts else int(_DISABLE.mjDSBL_CONTACT)
        self.model_fields = {"opt.disableflags": np.array(world.model.opt.disableflags | flags)}

    @property
    def physics_step_count(self) -> int:
        """The physics steps simulated so far, by this replayer and its copies."""
        return sum(self._step_counts)

    def copy(
        self,
        world: Simulator | None = None,
        measurement: MeasurementModel | None = None,
        add_contacts: bool = False,
    ) -> "Replayer":
        """Return a replayer of an edited copy of the world, or of other channels."""
        replayer = Replayer(
            world or self.world, measurement or self.measurement, self.has_contacts or add_contacts
        )
        replayer._step_counts = self._step_counts
        return replayer

    def compute_residuals(
        self,
        windows: ShootingWindows,
        dynamics: np.ndarray,
        encoder_offsets: np.ndarray,
        start_offsets: np.ndarray,
        stride: int = 1,
        is_smooth: bool = False,
    ) -> np.ndarray:
        """Return simulated minus measured channels, (candidates, windows, checkpoints, channels).

        Args:
            windows: The windows to replay.
            dynamics: (candidates, dynamics).
            encoder_offsets: (candidates, nv), added to a measured position to get the true one.
            start_offsets: (candidates, windows, 2 nv) or broadcastable to it, added to the start states.
            stride: The number of physics steps to merge into one, for a faster and less exact replay.
            is_smooth: Converge the solver even if the model stops it early, which is discontinuous.
        """
        world = self.world
        candidate_count = len(dynamics)
        state_dim = 2 * world.model.nv
        timestep = stride * windows.timestep
        # Sensors may be compared one step after the last checkpoint.
        step_count = int(np.ceil(windows.times.max() / timestep - 1e-6)) + bool(
            self.measurement.recorded_fields
        )
        self._step_counts.append(candidate_count * len(windows) * step_count)

        # Delays are applied to the commands here, so the batch runs with none.
        delay_slice = world.dynamics_parameters.slices["delay"]
        delays, delay_indices = np.unique(dynamics[:, delay_slice].ravel(), return_inverse=True)
        commands = np.stack(
            [
                windows.compute_commands(self._compute_delay_steps(delay), step_count, stride)
                for delay in delays
            ]
        )
        dynamics = dynamics.copy()
        dynamics[:, delay_slice] = 0
        target_shifts = (encoder_offsets @ self._target_shifts)[:, None, None]
        encoder_offsets = np.pad(encoder_offsets, ((0, 0), (0, world.model.nv)))[:, None]
        start_states = self._joints.add_offsets(windows.start_states, start_offsets + encoder_offsets)

        # A row of the batch keeps its dynamics for several windows, as deriving its constants is slow.
        pass_count = -(-len(windows) * candidate_count // max(BATCH_SIZE, candidate_count))
        group_size = -(-len(windows) // pass_count)
        row_count = candidate_count * group_size
        physics = world.with_dynamics(dynamics.repeat(group_size, axis=0)).create_env(row_count)
        for name, values in (self.model_fields | {"opt.timestep": timestep}).items():
            physics.batch.expand(name)[:] = values
        residuals = np.empty((candidate_count, *windows.times.shape, self.measurement.channel_count))
        for first in range(0, len(windows), group_size):
            group = np.minimum(np.arange(first, first + group_size), len(windows) - 1)
            group_starts = start_states[:, group].reshape(row_count, -1)
            controls = commands[delay_indices[:, None], group] + target_shifts
            physics.set_state(group_starts)
            controls = controls.reshape(row_count, step_count, -1)
            if self.is_solver_truncated:
                self._prepare_solver(physics.batch, controls[:, 0], is_smooth)
            records = physics.batch.rollout(
                step_count, controls, record=[_STATE, *self.measurement.recorded_fields]
            )
            states = records.pop(_STATE)
            states = np.concatenate([group_starts[:, None, : states.shape[-1]], states], axis=1)
            steps = np.tile(windows.times[group] / timestep, (candidate_count, 1))
            shape = (candidate_count, group_size, steps.shape[1], -1)
            errors = np.zeros((*shape[:-1], self.measurement.channel_count))
            errors[..., :state_dim] = self._joints.subtract_states(
                _interpolate_steps(states, steps).reshape(shape), windows.states[group]
            )
            errors[..., :state_dim] -= encoder_offsets[:, None]
            if records:
                steps -= self.measurement.sensor_lag
                fields = {name: _interpolate_steps(values, steps) for name, values in records.items()}
                sensors = self.measurement.compute_sensors(
                    _interpolate_steps(states, steps), fields, physics.batch
                )
                errors[..., state_dim:] = sensors.reshape(shape) - windows.sensors[group]
            errors[physics.diverged.reshape(candidate_count, group_size)] = MAX_RESIDUAL
            residuals[:, group] = errors
        return np.clip(np.nan_to_num(residuals, copy=False, nan=MAX_RESIDUAL), -MAX_RESIDUAL, MAX_RESIDUAL)

    def _prepare_solver(self, batch: Batch, controls: np.ndarray, is_smooth: bool) -> None:
        """Converge a solver that the model stops early: for the whole replay, or only for its warm start."""
        names = ("iterations", "ls_iterations")
        for name in names:
            batch.expand(f"opt.{name}")[:] = CONVERGED_ITERATIONS
        if not is_smooth:
            accelerations = batch.bind("qacc")
            batch.bind("ctrl")[:] = controls
            batch.forward()
            batch.bind("qacc_warmstart")[:] = accelerations
            for name in names:
                batch.expand(f"opt.{name}")[:] = getattr(self.world.model.opt, name)

    def _compute_delay_steps(self, delay: float) -> np.ndarray:
        """Return each actuator's delay in physics steps, for the parameter value `delay`."""
        model = self.world.model
        parameters = self.world.dynamics_parameters
        delays = np.append(self.world.dynamics[parameters.slices["delay"]], delay)
        nominal_steps, steps = parameters.compute_actuator_delays(delays) / model.opt.timestep
        steps = steps + np.ceil(nominal_steps - 1e-6) - nominal_steps  # MuJoCo rounds the nominal delay up
        if model.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4:
            return steps - np.clip(steps - 1, 0, 1) / 6  # its last stage already reads the next command
        return steps


def _interpolate_steps(trajectories: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return (rows, samples, values): `trajectories` (rows, steps, values) at fractional `steps`."""
    indices = np.clip(steps.astype(int), 0, trajectories.shape[1] - 2)
    rows = np.arange(len(steps))[:, None]
    before = trajectories[rows, indices]
    return before + (steps - indices)[..., None] * (trajectories[rows, indices + 1] - before)


def _compute_target_shifts(joints: JointLayout, actuator_count: int) -> np.ndarray:
    """Return (nv, actuators). A servo reads its own encoder, so an encoder offset shifts its target too."""
    shifts = np.zeros((joints.nv, actuator_count))
    for qpos_index, (actuator, target_scale) in joints.servos.items():
        shifts[joints.scalar_dofs[qpos_index], actuator] = 1 / target_scale if target_scale else 0
    return shifts
