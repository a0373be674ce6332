"""`Simulator`: a world defined by an MJCF model, with a settable state and per-environment dynamics."""

import contextlib
import copy
import functools
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import mujoco
import numpy as np

from surefoot.common.commands import CommandSpec
from surefoot.common.errors import SurefootError
from surefoot.common.paths import PathLike
from surefoot.common.signals import Signals
from surefoot.common.storage import Arrays, Record
from surefoot.common.threads import get_core_count
from surefoot.worlds.base import World
from surefoot.worlds.mujoco import ground, robot_defaults, robot_resolution
from surefoot.worlds.mujoco.actuators import find_motors, find_position_inputs, get_ctrl_unit
from surefoot.worlds.mujoco.feet import detect_feet, select_feet
from surefoot.worlds.mujoco.hardware.checklist import build_checklist
from surefoot.worlds.mujoco.hardware.derivation import Derivation
from surefoot.worlds.mujoco.initial_states import InitialStateSampler
from surefoot.worlds.mujoco.introspection import find_unlimited_hinges
from surefoot.worlds.mujoco.mjcf.assembly import ModelAssembly
from surefoot.worlds.mujoco.mjcf.packaged import is_packaged
from surefoot.worlds.mujoco.mjcf.source import MjcfSource, write_mjcf
from surefoot.worlds.mujoco.parameters import DYNAMICS_VERSION, DynamicsParameterSet
from surefoot.worlds.mujoco.physical_signals import PhysicalSignalNames, PhysicalSignalReader
from surefoot.worlds.mujoco.robot_file import RobotConfig, validate_robot_config
from surefoot.worlds.mujoco.sensors import SignalReader
from surefoot.worlds.mujoco.vector_env import MujocoVectorEnv

MAX_BATCH_SIZE = 4096  # states per batch in `compute_signals`, which bounds its memory use
MAX_ANGLE_PER_STEP = 0.8  # rad per control step, above which a hinge is overspeeding
NUM_SAMPLE_STATES = 512  # states from which the default observation and task ranges are estimated


class Simulator(World):
    """A world simulated by MuJoCo. Create one with `make_world`.

    Args:
        source: The MJCF text and assets, with the robot file's scene edits already applied.
        robot: The robot file's settings.
        derivation: What the hardware defaults changed in `source`, or None if they changed nothing.

    Attributes:
        model: The nominal `mujoco.MjModel`, without visual-only elements.
        base: The robot's mobile base, or None for a fixed-base robot.
        home_qpos: The home pose, (nq,).
        home_signals: The default signals in the home pose, with a batch size of 1.
        feet: The geom ids of each foot, by name.
        stance: The standing pose, or None for a robot that has no feet and therefore cannot fall.
        has_workspace_ranges: Whether `ranges` is an arm's derived workspace; false in a loaded world.
        substeps: Physics steps per control step.
        dynamics_parameters: The names, units and nominal values of the entries of `dynamics`.
        dynamics: The parameter values, (dynamics_dim,) or per environment (num_envs, dynamics_dim).
    """

    def __init__(self, source: MjcfSource, robot: RobotConfig, derivation: Derivation | None = None) -> None:
        assembly = ModelAssembly(source)
        robot_resolution.check_imu_site(robot, assembly)
        self.source = source
        self.robot = robot
        self.name = robot.name or PurePath(source.main_file).stem
        self.is_hardware = bool(robot.hardware)
        self.derivation = derivation
        self.has_workspace_ranges = False
        self._assembly = assembly
        self.model = assembly.model
        self.base = assembly.base
        self.home_qpos = ground.compute_home_qpos(self.model, self.base)
        self.state_layout = {"qpos": self.model.nq, "qvel": self.model.nv, "act": self.model.na}
        self.dynamics_parameters = DynamicsParameterSet(self.model, self.base)
        self.dynamics = self.dynamics_parameters.nominal
        self._option_overrides: dict[str, np.ndarray] = {}
        self._state_sampler = InitialStateSampler(
            self.model, self.base, self.home_qpos, assembly.link_radius, robot
        )
        self._init_signals()
        self._init_control()
        self._init_tasks_and_observations()
        self.stance = self._compute_stance()

    def _init_signals(self) -> None:
        num_sensors = self._assembly.num_user_sensors
        reader = SignalReader(self.model, self.base, self.home_qpos, num_sensors, self.robot.imu)
        reader.add_squashed_signals(
            robot_resolution.iter_squash_requests(self.robot, reader.units, has_sensors=num_sensors > 0)
        )
        self._signal_reader = reader
        self.units = reader.units
        self.non_state_signals = frozenset(reader.non_state_signals)
        self.signal_columns = {name: column for column, name in enumerate(reader.units)}

        if self.robot.feet is None:
            self.feet = detect_feet(self.model, self.base, self.home_qpos)
        else:
            self.feet = select_feet(self.model, self.robot.feet)
        physical_reader = PhysicalSignalReader(self.model, self.feet, {*reader.units, *self.robot.tasks})
        self._physical_reader = physical_reader
        self._has_physical_signals = False
        self._sensor_assemblies: list[ModelAssembly] = []  # compiled on first use, and shared by all copies

    def _init_control(self) -> None:
        self.episode_steps = self.robot.episode_steps
        self.action_rate_cost = self.robot.action_rate_cost
        self.period, self.substeps = robot_resolution.resolve_control_period(self.robot, self.model)
        action_ranges = robot_resolution.resolve_action_ranges(self.robot, self._assembly, self.home_qpos)
        self.actions = tuple(action_ranges)
        self.motor_actions = frozenset(np.array(self.actions)[find_motors(self.model)].tolist())
        self.action_unit = get_ctrl_unit(self.model)
        self.action_low, self.action_high = np.array([*action_ranges.values()], dtype=np.float32).T

    def _init_tasks_and_observations(self) -> None:
        robot = self.robot

        def compute_signals_with_hold(states: np.ndarray) -> Signals:
            return self.compute_signals(states, self.compute_hold_actions(states))

        @functools.cache
        def get_sample() -> Signals:
            states = self._state_sampler.sample_states(
                np.random.default_rng(0), NUM_SAMPLE_STATES, uniform_probability=0.8, explore=True
            )
            return compute_signals_with_hold(states)

        home_state = np.concatenate([self.home_qpos, np.zeros(self.model.nv + self.model.na)])
        home_signals = compute_signals_with_hold(home_state[None])
        self.ranges = robot_resolution.resolve_task_ranges(robot, self._assembly, home_signals, get_sample)
        self.posture = robot_resolution.resolve_posture(robot, self.ranges, home_signals)
        self.home_signals = home_signals
        robot_resolution.check_tasks(robot, home_signals, self.physical_signal_units)
        self.tasks = robot.tasks
        self.commands = CommandSpec(robot.commands)

        def resolve_patterns(patterns: tuple[str, ...] | None) -> tuple[str, ...]:
            if patterns is None:
                return robot_defaults.choose_observation(self.model, self.base, get_sample())
            return patterns

        observation = resolve_patterns(robot.observation)
        privileged = resolve_patterns(robot.privileged)
        has_sensors = self._assembly.num_user_sensors > 0
        self.observation = robot_resolution.match_signal_patterns(
            observation, self.signal_columns, has_sensors
        )
        self.critic_observation = robot_resolution.match_signal_patterns(
            [*self.observation, *privileged, *self.ranges], self.signal_columns, has_sensors
        )

    def vary(self, changes: Mapping[str, Any] | None = None, /, **more_changes: Any) -> "Simulator":
        """Return a copy of this world with changed dynamics parameters.

        Args:
            changes: New values by parameter ("mass") or by element ("strength.right_knee"). A value is a
                number in the unit that `summary()` gives, or a multiple of the nominal value such as "1.3x".
            **more_changes: More changes, as in `vary(gravity=24, mass="1.3x")`.
        """
        all_changes = {**(changes or {}), **more_changes}
        return self.with_dynamics(self.dynamics_parameters.apply_changes(self.dynamics, all_changes))

    def with_spec(self, spec: mujoco.MjSpec) -> "Simulator":
        """Return a world with these settings and dynamics on `spec`, an edit of `source.parse_spec()`."""
        robot = validate_robot_config(self._serialize_robot_config(), self.name)
        world = Simulator(self.source.with_spec(spec), robot, self.derivation).with_dynamics(self.dynamics)
        return world.with_physical_signals() if self._has_physical_signals else world

    def with_general_ranges(self) -> "Simulator":
        """Return a copy with the general default `ranges` in place of an arm's derived workspace.

        An off-policy model follows rewards only within its ranges, so a box would limit it.
        """
        if not self.has_workspace_ranges:
            return self
        robot = self.robot.model_copy(update={"ranges": None})
        return Simulator(self.source, robot).with_dynamics(self.dynamics)

    def make_original_world(self) -> "Simulator | None":
        """Return the nominal world with the MJCF's own actuators, or None unless this one has derived gains.

        It is also None if the MJCF makes no world without those gains, as when its motors have no range.
        """
        if self.derivation is None or not self.derivation.has_gains:
            return None
        robot = self.derivation.robot
        # The robot file's other settings may depend on the hardware defaults.
        minimal_robot = RobotConfig(mjcf=robot.mjcf, name=robot.name, period=robot.period, imu=robot.imu)
        for config in (robot, minimal_robot):
            with contextlib.suppress(SurefootError):
                return Simulator(self.derivation.source, config)
        return None

    def with_action_repeat(self, action_repeat: int) -> "Simulator":
        """Return a copy in which one step spans `action_repeat` control steps of this world."""
        world = self._with_scaled_period(action_repeat)
        world.substeps = self.substeps * action_repeat
        return world

    def with_physical_signals(self) -> "Simulator":
        """Return a copy that also reports contacts, torques and power. Its physics is unchanged."""
        if self._has_physical_signals:
            return self
        if not self._sensor_assemblies:
            self._sensor_assemblies.append(
                self._assembly.with_sensors(self._physical_reader.add_contact_sensors)
            )
        world = copy.copy(self)
        world._assembly = self._sensor_assemblies[0]
        world._has_physical_signals = True
        world.units = {**self.units, **self.physical_signal_units}
        world.signal_columns = {name: column for column, name in enumerate(world.units)}
        world.non_state_signals = self.non_state_signals.union(self.physical_signal_units)
        return world

    @property
    def physical_signal_names(self) -> PhysicalSignalNames:
        """The names of the signals that `with_physical_signals` adds."""
        return self._physical_reader.names

    @property
    def physical_signal_units(self) -> Mapping[str, str]:
        """The units of the signals that `with_physical_signals` adds, by name."""
        return self._physical_reader.units

    def _compute_stance(self) -> ground.Stance | None:
        if self.base is None or not self.feet:
            return None
        ground_height = ground.compute_ground_height(self.model, self.base)
        standing_height = max(
            float(self.home_signals["height"][0]) - ground_height, self._assembly.link_radius
        )
        ground_pairs = ground.find_support_pairs(self.model, self.base.body_id)
        foot_geom_ids = {geom_id for geom_ids in self.feet.values() for geom_id in geom_ids}
        return ground.Stance(
            ground_height,
            standing_height,
            starts_standing=self.robot.start == "home",
            has_only_foot_collisions=all(geom_id in foot_geom_ids for _, geom_id in ground_pairs),
        )

    def with_substeps(self, substeps: int) -> "Simulator":
        """Return a copy with `substeps` physics steps per control step. Fewer is faster and less accurate."""
        world = copy.copy(self)
        world.substeps = substeps
        world._option_overrides = {"opt.timestep": np.array([self.period / substeps])}
        return world

    def sample_initial_states(
        self, rng: np.random.Generator, num_envs: int, explore: bool = False
    ) -> np.ndarray:
        states = self._state_sampler.sample_episode_starts(rng, num_envs, explore)
        settle_steps = round(self.robot.settle / self.period)
        if explore or not settle_steps:
            return states
        dynamics = self.dynamics if self.dynamics.ndim == 1 else self.dynamics_parameters.nominal
        env = self.with_dynamics(dynamics).create_env(num_envs)
        result = env.reset(states)
        hold_actions = env.compute_hold_actions()
        for _ in range(settle_steps):
            result = env.step(hold_actions)
        return result.states

    def create_env(self, num_envs: int, num_threads: int | None = None) -> MujocoVectorEnv:
        dynamics = np.atleast_2d(self.dynamics)
        if len(dynamics) not in (1, num_envs):
            raise SurefootError(
                f"this world has dynamics for {len(dynamics)} environments, but num_envs is {num_envs}"
            )
        return MujocoVectorEnv(
            select_model=self._assembly.select_model,
            fields=self.dynamics_parameters.compute_model_fields(dynamics) | self._option_overrides,
            base=self.base,
            signal_reader=self._signal_reader,
            num_envs=num_envs,
            substeps=self.substeps,
            num_threads=num_threads or get_core_count(),
            physical_reader=self._physical_reader if self._has_physical_signals else None,
        )

    def compute_signals(self, states: np.ndarray, actions: np.ndarray) -> Signals:
        values = np.empty((len(states), len(self.signal_columns)), dtype=np.float32)
        has_shared_dynamics = len(np.atleast_2d(self.dynamics)) == 1
        batch_size = MAX_BATCH_SIZE if has_shared_dynamics else max(len(states), 1)
        for offset in range(0, len(states), batch_size):
            rows = slice(offset, offset + batch_size)
            values[rows] = self.create_env(len(states[rows])).reset(states[rows], actions[rows]).signals
        return Signals(self.signal_columns, values)

    def compute_hold_actions(self, states: np.ndarray) -> np.ndarray:
        actions = super().compute_hold_actions(states)
        if find_position_inputs(self.model).any():
            nominal_world = self.with_dynamics(self.dynamics_parameters.nominal)
            for offset in range(0, len(states), MAX_BATCH_SIZE):
                rows = slice(offset, offset + MAX_BATCH_SIZE)
                env = nominal_world.create_env(len(states[rows]))
                env.set_state(states[rows])
                actions[rows] = env.compute_hold_actions()
        return actions

    def detect_overspeed(self, states: np.ndarray) -> np.ndarray:
        """Return a mask (...) of the `states` in which a fixed-base robot's unlimited hinge is overspeeding.

        A strong motor can accelerate such a hinge without bound.
        """
        is_checked = find_unlimited_hinges(self.model) & (self.base is None)
        velocities = states[..., self.model.nq + self.model.jnt_dofadr[is_checked]]
        return (np.abs(velocities) * self.period > MAX_ANGLE_PER_STEP).any(axis=-1)

    def build_spec(self) -> mujoco.MjSpec:
        """Return the complete model, with its visual elements and this world's dynamics."""
        return self._assembly.build_spec(self._get_shared_dynamics())

    def write(self, path: PathLike, force: bool = False) -> None:
        """Write the model, with this world's dynamics, as a single MJCF file that unmodified MuJoCo loads.

        Args:
            path: The output file. Meshes and textures are written to the directory `STEM_assets` beside it.
            force: Whether to overwrite an existing file.
        """
        write_mjcf(self.build_spec(), path, force)

    def summary(self) -> Record:
        """Return `World.summary()`, with the physical signals, nominal `dynamics` and `varied` entries.

        For a hardware world it begins with `check`: what to compare with the real robot.
        """
        changes = self.dynamics_parameters.find_changes(self._get_shared_dynamics())
        summary: Record = {"name": self.name}
        if self.is_hardware:
            summary["check"] = build_checklist(self)
        return summary | {
            **super().summary(),
            "hardware": self.is_hardware,
            "signals": {**self.units, **self.physical_signal_units},
            "dynamics": self.dynamics_parameters.summarize(),
            "varied": changes,
        }

    def serialize(self) -> tuple[Record, Arrays]:
        record = {
            "kind": "mujoco",
            "robot": self._serialize_robot_config(),
            "digest": self.source.digest,
            "dynamics": self.dynamics_parameters.find_changes(self._get_shared_dynamics()),
            "dynamics_version": DYNAMICS_VERSION,
        }
        files = {} if self._is_saved_by_name() else dict(self.source.files)
        if self.derivation is not None:
            record["derivation"], original_files = self.derivation.serialize()
            files |= original_files
        return record, {name: np.frombuffer(content, dtype=np.uint8) for name, content in files.items()}

    def _serialize_robot_config(self) -> Record:
        """Return the robot file's settings with defaults resolved, so that later defaults do not apply."""
        bounds = zip(self.actions, self.action_low.tolist(), self.action_high.tolist(), strict=True)
        return self.robot.model_dump() | {
            "name": self.name,
            "period": self.period,
            "observation": self.observation,
            "ranges": self.ranges,
            "posture": self.posture,
            "privileged": self.critic_observation[len(self.observation) :],
            "actions": {name.removesuffix(".ctrl"): (low, high) for name, low, high in bounds},
            "mjcf": self.robot.mjcf if self._is_saved_by_name() else self.source.main_file,
        }

    def _is_saved_by_name(self) -> bool:
        """Return whether the MJCF is a built-in robot's, which is saved by its location and digest."""
        return is_packaged(self.robot.mjcf) and not self.source.is_custom

    def _get_shared_dynamics(self) -> np.ndarray:
        """Return the dynamics vector (dynamics_dim,), which must not be per environment."""
        dynamics = np.atleast_2d(self.dynamics)
        if len(dynamics) > 1:
            raise SurefootError(
                f"this world has dynamics for {len(dynamics)} environments and cannot be written; "
                "select one row of world.dynamics"
            )
        return dynamics[0]
