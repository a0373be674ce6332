"""A vectorized MuJoCo environment: copies of a model stepped on a thread pool, with per-copy dynamics."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from surefoot.common.errors import SurefootError
from surefoot.worlds.base import StepResult
from surefoot.worlds.mujoco.actuators import compute_hold_ctrl, find_position_inputs
from surefoot.worlds.mujoco.introspection import SLIDE, MobileBase, get_model_field, make_data_at_qpos
from surefoot.worlds.mujoco.model_fields import ModelFields
from surefoot.worlds.mujoco.physical_signals import SUBSTEP_FIELDS, PhysicalSignalReader
from surefoot.worlds.mujoco.sensors import SignalReader

_STAGE = mujoco.mjtStage
_DIVERGENCE_WARNINGS = [
    int(mujoco.mjtWarning.__members__[f"mjWARN_BAD{name}"]) for name in ("QPOS", "QVEL", "QACC", "CTRL")
]


class _ViewCachingBatch(Batch):
    """`Batch.bind` builds a new view of a state field at each call, which costs more than using it."""

    @functools.cached_property
    def _views(self) -> dict[str, np.ndarray]:
        return {}

    def bind(self, name: str) -> np.ndarray:
        if name not in self._views:
            self._views[name] = super().bind(name)
        return self._views[name]


class MujocoVectorEnv:
    """The `VectorEnv` of a `Simulator`.

    Attributes:
        batch: The underlying `mujoco.batch.Batch`, for callers that simulate whole trajectories in one call.
    """

    def __init__(
        self,
        select_model: Callable[[ModelFields], mujoco.MjModel],
        fields: ModelFields,
        base: MobileBase | None,
        signal_reader: SignalReader,
        num_envs: int,
        substeps: int,
        num_threads: int,
        physical_reader: PhysicalSignalReader | None = None,
    ) -> None:
        """`select_model(fields)` returns a nominal model in which overrides of `fields` take effect.

        The signals of `physical_reader` follow those of `signal_reader`.
        """
        self._physical_reader = physical_reader
        self._select_model = select_model
        self._base = base
        self._last_signals: np.ndarray | None = None
        self._signal_reader = signal_reader
        self._num_envs = num_envs
        self._substeps = substeps
        self._all_false = np.zeros(num_envs, dtype=bool)
        self._stepped_ids: np.ndarray | None = None
        self._create_batch(select_model(fields), min(num_threads, num_envs))
        self.set_dynamics(fields)

    def _create_batch(self, model: mujoco.MjModel, num_threads: int) -> None:
        is_sleep_enabled = bool(model.opt.enableflags & mujoco.mjtEnableBit.mjENBL_SLEEP)
        self.batch: Batch = _ViewCachingBatch(model, self._num_envs, num_threads, persistent=is_sleep_enabled)
        self._model = model
        self._state_arrays = [self.batch.bind(name) for name in ("qpos", "qvel", "act")]
        self._ctrl = self.batch.bind("ctrl")
        self._is_servo = find_position_inputs(model)
        self._history_indices, self._history_actuators = _find_target_history_indices(model)
        self._overridden_fields: set[str] = set()
        self._are_signals_bound = False

    def set_dynamics(self, fields: ModelFields) -> None:
        """Override `fields`, each (num_envs, ...), and restore every other model field. States are kept.

        A longer delay or a moved center of mass may need a recompiled model. Then `batch` is replaced, and
        position servos keep their latest targets.
        """
        model = self._select_model(fields)
        if model.nhistory > self._model.nhistory or (model.body_simple != self._model.body_simple).any():
            states = np.concatenate(self._state_arrays, axis=1)
            targets = np.where(self._is_servo, self._ctrl, 0.0)
            were_signals_bound = self._are_signals_bound
            self._create_batch(model, self.batch.nthread)
            if were_signals_bound:
                self.reset(states, targets)
            else:
                self.set_state(states)
                self._set_initial_ctrl(None, targets)
        for name in self._overridden_fields - set(fields):
            self.batch.expand(name)[:] = get_model_field(self._model, name)
        for name, values in fields.items():
            self.batch.expand(name)[:] = values
        if any(name in mujoco.MjModel._setconst_inputs for name in self._overridden_fields | set(fields)):
            self.batch.set_const()
        self._overridden_fields = set(fields)
        self._gravity_directions = _compute_gravity_directions(fields.get("opt.gravity", model.opt.gravity))

    def set_state(self, states: np.ndarray) -> None:
        """Set `states` (num_envs, state_dim) and clear the warm start and history, with no forward pass."""
        self._write_states(None, states)

    def _write_states(self, env_ids: np.ndarray | None, states: np.ndarray) -> None:
        """Apply `set_state` to the environments `env_ids`. Here and below, None selects every environment."""
        self.batch.reset(env_ids, stage=_STAGE.mjSTAGE_NONE)
        offset = 0
        for array in self._state_arrays:
            array[_select_rows(env_ids)] = states[:, offset : offset + array.shape[1]]
            offset += array.shape[1]

    def compute_hold_actions(self) -> np.ndarray:
        """Return the actions (num_envs, nu) that hold each position servo still; 0 for other actuators."""
        return self._compute_hold_actions(None)

    def _compute_hold_actions(self, env_ids: np.ndarray | None) -> np.ndarray:
        rows = _select_rows(env_ids)
        if not self._is_servo.any():
            return np.zeros_like(self._ctrl[rows])
        lengths = self.batch.bind("actuator_length")
        self.batch.forward(env_ids, stage=_STAGE.mjSTAGE_POS)
        return compute_hold_ctrl(self._model, lengths[rows])

    def _set_initial_ctrl(self, env_ids: np.ndarray | None, actions: np.ndarray | float) -> None:
        """Set ctrl, and fill each position servo's delay queue with it. Other queues stay at 0."""
        rows = _select_rows(env_ids)
        self._ctrl[rows] = actions
        if len(self._history_indices):
            history = self.batch.bind("history")
            queues = history[rows]
            queues[:, self._history_indices] = self._ctrl[rows][:, self._history_actuators]
            history[rows] = queues

    def reset(self, initial_states: np.ndarray, actions: np.ndarray | float | None = None) -> StepResult:
        """Start episodes at `initial_states` (num_envs, state_dim).

        `actions` (num_envs, nu) are taken as the previous actions. By default they hold the initial pose.
        """
        self._start_episodes(None, initial_states, actions)
        return self._make_step_result()

    def reset_envs(self, mask: np.ndarray, initial_states: np.ndarray) -> StepResult:
        """Start episodes at `initial_states` (mask.sum(), state_dim) where `mask` (num_envs,) is true.

        Those environments hold their initial pose, and are no longer diverged. The others are unaffected,
        and their rows of the result repeat the signals of their last step. `reset` must have been called.
        """
        last_signals = self._last_signals
        if last_signals is None:
            raise SurefootError("reset_envs was called before reset, which starts every environment")
        env_ids = np.flatnonzero(mask)
        if np.shape(mask) != (self._num_envs,) or len(initial_states) != len(env_ids):
            raise SurefootError(
                f"mask must have shape ({self._num_envs},) and initial_states one row for each true entry; "
                f"mask has shape {np.shape(mask)} and {len(env_ids)} true, for {len(initial_states)} rows"
            )
        if len(env_ids):
            self._start_episodes(env_ids, initial_states, None)
        result = self._make_step_result()
        is_running = np.logical_not(mask)
        result.signals[is_running] = last_signals[is_running]
        return result

    def push_base(self, velocity_changes: np.ndarray) -> None:
        """Add `velocity_changes` (num_envs, 3), in m/s in the world frame, to a floating base's velocity.

        A planar base takes the components along its slides. The signals show the change after the next step.
        """
        if self._base is None:
            raise SurefootError("push_base needs a robot whose base has a free joint or slides")
        model = self._model
        velocities = self.batch.bind("qvel")
        if self._base.is_free:
            address = model.jnt_dofadr[self._base.joint_ids[0]]
            velocities[:, address : address + 3] += velocity_changes
        else:
            slide_ids = [joint_id for joint_id in self._base.joint_ids if model.jnt_type[joint_id] == SLIDE]
            axes = make_data_at_qpos(model, model.qpos0).xaxis[slide_ids]
            velocities[:, model.jnt_dofadr[slide_ids]] += velocity_changes @ axes.T

    def pause_envs(self, mask: np.ndarray) -> None:
        """Make `step` skip exactly the environments where `mask` (num_envs,) is true, until the next call."""
        self._stepped_ids = np.flatnonzero(~mask) if mask.any() else None

    def _start_episodes(
        self, env_ids: np.ndarray | None, initial_states: np.ndarray, actions: np.ndarray | float | None
    ) -> None:
        if not self._are_signals_bound:
            self._signal_reader.bind_fields(self.batch)
            if self._physical_reader:
                self._get_last_substep()  # binds the fields
            self._are_signals_bound = True
        self._write_states(env_ids, initial_states)
        self._set_initial_ctrl(env_ids, self._compute_hold_actions(env_ids) if actions is None else actions)
        needs_accelerations = (self._model.sensor_needstage == _STAGE.mjSTAGE_ACC).any()
        needs_accelerations |= self._physical_reader is not None
        self.batch.forward(env_ids, stage=_STAGE.mjSTAGE_ACC if needs_accelerations else _STAGE.mjSTAGE_VEL)

    def step(self, actions: np.ndarray) -> StepResult:
        """Apply `actions` (num_envs, nu), in actuator units, for one control step."""
        self._ctrl[:] = actions
        if self._physical_reader is None or self._substeps == 1:
            with self._mark_failures_as_diverged():
                self.batch.step(self._stepped_ids, nstep=self._substeps, stage=_STAGE.mjSTAGE_VEL)
            return self._make_step_result()
        return self._make_step_result(self._step_and_record())

    def _step_and_record(self) -> dict[str, np.ndarray]:
        """Advance one control step, and return the `substeps` of `PhysicalSignalReader.compute_signals`."""
        # `Batch.rollout` cannot also compute the final state's stages, so the last physics step is separate.
        num_recorded = self._substeps - 1
        env_ids = self._stepped_ids
        num_stepped = self._num_envs if env_ids is None else len(env_ids)
        records: dict[Any, np.ndarray] = {
            name: np.zeros((num_stepped, num_recorded, self.batch.bind(name).shape[1]))
            for name in SUBSTEP_FIELDS
        }
        with self._mark_failures_as_diverged():
            self.batch.rollout(num_recorded, record=SUBSTEP_FIELDS, ids=env_ids, out=records)
        with self._mark_failures_as_diverged():
            self.batch.step(env_ids, stage=_STAGE.mjSTAGE_VEL)
        substeps = {
            name: values.repeat(self._substeps, axis=1) for name, values in self._get_last_substep().items()
        }
        for name, values in substeps.items():
            values[_select_rows(env_ids), :-1] = records[name]
        return substeps

    def _get_last_substep(self) -> dict[str, np.ndarray]:
        """Return the current values of `SUBSTEP_FIELDS`, each (num_envs, 1, ...)."""
        return {name: self.batch.bind(name)[:, None] for name in SUBSTEP_FIELDS}

    @contextmanager
    def _mark_failures_as_diverged(self) -> Iterator[None]:
        try:
            yield
        except SimulationError as error:  # only the environments in `error.ids` failed to step
            self.batch.warning[error.ids, _DIVERGENCE_WARNINGS[0], 1] += 1

    @property
    def diverged(self) -> np.ndarray:
        """A mask (num_envs,) of the environments that have diverged since the last reset.

        MuJoCo resets a diverged simulation to a finite state, so only its warning counters show divergence.
        """
        return self.batch.warning[:, _DIVERGENCE_WARNINGS, 1].any(axis=1)

    def _make_step_result(self, substeps: dict[str, np.ndarray] | None = None) -> StepResult:
        signals = self._signal_reader.compute_signals(self.batch, self._gravity_directions)
        if self._physical_reader:
            substeps = substeps or self._get_last_substep()
            signals = np.hstack([signals, self._physical_reader.compute_signals(self.batch, substeps)])
        self._last_signals = signals
        return StepResult(
            states=np.concatenate(self._state_arrays, axis=1),
            signals=signals,
            terminated=self._all_false,
            truncated=self._all_false,
            diverged=self.diverged,
        )


def _select_rows(env_ids: np.ndarray | None) -> np.ndarray | slice:
    """Return the index of `env_ids` in a batch's arrays; every row for None."""
    return slice(None) if env_ids is None else env_ids


def _compute_gravity_directions(gravity: np.ndarray) -> np.ndarray | None:
    """Return the unit vectors (num_envs or 1, 3) of `gravity`, with -z for 0, or None if none is tilted."""
    gravity = np.atleast_2d(gravity)
    if not gravity[:, :2].any():
        return None
    gravity = np.where(gravity.any(axis=1, keepdims=True), gravity, [0, 0, -1])
    return gravity / np.linalg.norm(gravity, axis=1, keepdims=True)


def _find_target_history_indices(model: mujoco.MjModel) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices in `MjData.history` of the position servos' past targets, and their actuator ids.

    MuJoCo does not document the buffer's layout, so it is probed by writing NaN with `mj_initCtrlHistory`.
    """
    actuator_ids = np.full(model.nhistory, -1)
    sample_counts = model.actuator_history[:, 0] * find_position_inputs(model)
    if sample_counts.any():
        data = mujoco.MjData(model)
        for actuator in np.flatnonzero(sample_counts):
            mujoco.mj_initCtrlHistory(model, data, actuator, None, np.full(sample_counts[actuator], np.nan))
            actuator_ids[np.isnan(data.history) & (actuator_ids < 0)] = actuator
    indices = np.flatnonzero(actuator_ids >= 0)
    return indices, actuator_ids[indices]
