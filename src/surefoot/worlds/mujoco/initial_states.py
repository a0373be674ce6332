"""The initial-state distribution of a MuJoCo robot."""

import mujoco
import numpy as np

from surefoot.common.errors import SurefootError, check_choice
from surefoot.worlds.mujoco.actuators import (
    compute_equilibrium_setpoints,
    compute_hold_ctrl,
    find_slew_limiters,
)
from surefoot.worlds.mujoco.introspection import (
    BALL,
    FREE,
    HINGE,
    SLIDE,
    MobileBase,
    clip_to_joint_limits,
    find_joint_equalities,
    find_loop_closures,
    find_robot_bodies,
    list_names,
    make_data_at_qpos,
)
from surefoot.worlds.mujoco.inverse_kinematics import solve_inverse_kinematics
from surefoot.worlds.mujoco.mjcf.maze_walls import compute_cell_centers
from surefoot.worlds.mujoco.robot_file import MazeConfig, RobotConfig, SiteStartConfig

EVALUATION_JOINT_NOISE = 0.05  # rad: half-width of the uniform noise about the home pose
MAX_EXPLORATION_JOINT_NOISE = 0.3  # rad: the largest such half-width in training
INITIAL_VELOCITY_PROBABILITY = 0.5  # that a training episode starts with a velocity perturbation
BASE_VELOCITY_STD = 0.6  # in units of sqrt(gravity * robot height)
JOINT_VELOCITY_STD = 2.0  # rad/s
ROBOT_HEIGHT_IN_RADII = 4  # a typical robot's height, in mean link radii
MAX_DEPENETRATION_ITERATIONS = 12
MAX_IK_ATTEMPTS = 64

_Z_AXIS = np.array([0.0, 0.0, 1.0])


class InitialStateSampler:
    """Samples states (num_envs, nq + nv + na). Only the robot is randomized; scene objects stay at home."""

    def __init__(
        self,
        model: mujoco.MjModel,
        base: MobileBase | None,
        home_qpos: np.ndarray,
        link_radius: float,
        robot: RobotConfig,
    ) -> None:
        if isinstance(robot.start, SiteStartConfig):
            check_choice("[start] site", robot.start.site, list_names(model, "site"))
        if robot.maze and (base is None or len(base.horizontal_qpos_indices) != 2):
            raise SurefootError("a maze needs a robot that can move over the ground along both x and y")
        self._model = model
        self._base = base
        self._home_qpos = home_qpos
        self._link_radius = link_radius
        self._robot = robot
        self._vertical_qpos_index = base.vertical_qpos_index if base else None
        self._is_robot_body = find_robot_bodies(model)
        self._is_base_joint = np.isin(range(model.njnt), base.joint_ids if base else ())

        dof_joints = model.dof_jntid
        dof_offsets = np.arange(model.nv) - model.jnt_dofadr[dof_joints]
        dof_types = model.jnt_type[dof_joints]
        self._is_linear_dof = (dof_types == SLIDE) | ((dof_types == FREE) & (dof_offsets < 3))
        self._is_base_dof = self._is_base_joint[dof_joints]
        self._is_vertical_dof = self._is_base_dof & (
            model.jnt_qposadr[dof_joints] + dof_offsets == self._vertical_qpos_index
        )
        half_ranges = np.where(model.jnt_limited, np.ptp(model.jnt_range, axis=1) / 2, np.inf)[dof_joints]
        # The displacement of each degree of freedom that corresponds to 1 rad of noise.
        self._dof_scales = np.where(self._is_linear_dof, np.minimum(half_ranges, link_radius), 1.0)
        self._dof_scales *= self._is_robot_body[model.dof_bodyid]

        self._has_closed_loop = bool(find_loop_closures(model).any())
        self._home_contact_pairs = set(self._measure_penetrations(make_data_at_qpos(model, home_qpos)))

    def sample_episode_starts(self, rng: np.random.Generator, num_envs: int, explore: bool) -> np.ndarray:
        """Sample from the distribution that the robot file's `start` selects.

        `explore` adds states near the home pose, velocity perturbations, and positions throughout a maze.
        """
        start = self._robot.start
        base = self._base
        uniform_probability = float(start != "home")
        # A fixed-base robot can recover from any pose, but a mobile robot may be unable to right itself.
        if explore and (start != "home" or base is None):
            uniform_probability = 0.5
        # dm_control leaves a planar robot at its home height, even if a foot then penetrates the floor.
        depenetrate = start == "home" or base is None or base.is_free
        states = self.sample_states(
            rng, num_envs, uniform_probability=uniform_probability, explore=explore, depenetrate=depenetrate
        )
        if isinstance(start, SiteStartConfig):
            data = mujoco.MjData(self._model)
            qpos, qvel, act = np.split(states, np.cumsum([self._model.nq, self._model.nv]), axis=1)
            qpos[:] = [self._sample_qpos_by_ik(rng, start, data) for _ in states]
            self._apply_joint_equalities(qpos, qvel)
            act[:] = self._compute_hold_activations(data, qpos)
        if explore and self._robot.maze and base:
            _randomize_pose_in_maze(rng, states, self._robot.maze, base)
        return states

    def sample_states(
        self,
        rng: np.random.Generator,
        num_envs: int,
        *,
        uniform_probability: float,
        explore: bool,
        depenetrate: bool = True,
    ) -> np.ndarray:
        """Sample states whose pose is uniform with `uniform_probability`, and otherwise near the home pose.

        `explore` widens the noise and adds velocity perturbations. `depenetrate` resolves penetrations.
        """
        qpos = self._sample_qpos_near_home(rng, num_envs, explore)
        # Independent joint positions would violate the constraint of a closed kinematic loop.
        is_uniform = rng.random(num_envs) < (0.0 if self._has_closed_loop else uniform_probability)
        qpos[is_uniform] = self._sample_uniform_qpos(rng, num_envs)[is_uniform]
        qvel = self._sample_qvel(rng, num_envs) if explore else np.zeros((num_envs, self._model.nv))
        self._apply_joint_equalities(qpos, qvel)
        if self._robot.start == "tumbled" and self._vertical_qpos_index is not None:
            qpos[is_uniform, self._vertical_qpos_index] = 0  # depenetration then lifts it onto the ground
        data = mujoco.MjData(self._model)
        if depenetrate:
            for env_qpos in qpos:
                self._resolve_penetrations(data, env_qpos)
        return np.hstack([qpos, qvel, self._compute_hold_activations(data, qpos)])

    def _sample_qpos_by_ik(
        self, rng: np.random.Generator, start: SiteStartConfig, data: mujoco.MjData
    ) -> np.ndarray:
        """Sample a collision-free qpos (nq,) that puts the site at a uniform point of its box."""
        site_id = list_names(self._model, "site").index(start.site)
        for qpos in self._sample_uniform_qpos(rng, MAX_IK_ATTEMPTS):
            target_position = rng.uniform(start.low, start.high)
            if solve_inverse_kinematics(self._model, data, qpos, site_id, target_position, start.facing):
                mujoco.mj_fwdPosition(self._model, data)
                if self._home_contact_pairs.issuperset(self._measure_penetrations(data)):
                    return qpos
        raise SurefootError(
            f"inverse kinematics found no collision-free pose with site {start.site!r} between "
            f"{list(start.low)} and {list(start.high)}; check low, high and facing under [start]"
        )

    def _sample_qpos_near_home(self, rng: np.random.Generator, num_envs: int, explore: bool) -> np.ndarray:
        qpos = np.tile(self._home_qpos, (num_envs, 1))
        half_width = (
            MAX_EXPLORATION_JOINT_NOISE * rng.random((num_envs, 1)) if explore else EVALUATION_JOINT_NOISE
        )
        scales = np.where(self._is_base_dof, ~self._is_linear_dof / 2, self._dof_scales)
        offsets = half_width * rng.uniform(-1, 1, (num_envs, self._model.nv)) * scales
        for env_qpos, offset in zip(qpos, offsets, strict=True):
            mujoco.mj_integratePos(self._model, env_qpos, offset, 1.0)
        if self._vertical_qpos_index is not None:  # ground clearance for the displaced legs
            qpos[:, self._vertical_qpos_index] += self._link_radius * np.abs(offsets).max(axis=1)
        return clip_to_joint_limits(self._model, qpos)

    def _sample_uniform_qpos(self, rng: np.random.Generator, num_envs: int) -> np.ndarray:
        """Sample as dm_control does: limited joints uniform in their range, other rotations uniform."""
        model = self._model
        qpos = np.tile(self._home_qpos, (num_envs, 1))
        is_randomized = self._is_robot_body[model.jnt_bodyid]
        if self._robot.start == "tumbled":
            is_randomized &= self._is_base_joint
        elif self._robot.start == "joints":
            is_randomized &= ~self._is_base_joint
        for joint in np.flatnonzero(is_randomized):
            joint_type = model.jnt_type[joint]
            address = model.jnt_qposadr[joint]
            is_limited = model.jnt_limited[joint]
            low, high = model.jnt_range[joint]
            if joint_type >= SLIDE and is_limited:
                qpos[:, address] = rng.uniform(low, high, num_envs)
            elif joint_type == HINGE:
                qpos[:, address] = rng.uniform(-np.pi, np.pi, num_envs)
            elif joint_type == SLIDE and not self._is_base_joint[joint]:
                qpos[:, address] += (
                    ROBOT_HEIGHT_IN_RADII / 2 * self._link_radius * rng.uniform(-1, 1, num_envs)
                )
            elif joint_type in (FREE, BALL):
                offset = address + 3 * (joint_type == FREE)
                qpos[:, offset : offset + 4] = _sample_quaternions(
                    rng, num_envs, high if is_limited else None
                )
        return qpos

    def _sample_qvel(self, rng: np.random.Generator, num_envs: int) -> np.ndarray:
        """Sample Gaussian velocities (num_envs, nv), in a fraction `INITIAL_VELOCITY_PROBABILITY` of rows."""
        base_std = BASE_VELOCITY_STD * np.sqrt(9.81 * ROBOT_HEIGHT_IN_RADII * self._link_radius)
        std = np.where(
            self._is_base_dof & self._is_linear_dof,
            base_std * np.where(self._is_vertical_dof, 0.2, 1.0),
            JOINT_VELOCITY_STD * self._dof_scales,
        )
        qvel = rng.normal(size=(num_envs, self._model.nv)) * std
        return qvel * (rng.random((num_envs, 1)) < INITIAL_VELOCITY_PROBABILITY)

    def _apply_joint_equalities(self, qpos: np.ndarray, qvel: np.ndarray) -> None:
        """Set each mimic joint's entries of `qpos` and `qvel`, in place, to satisfy its equality."""
        model = self._model
        for equality in find_joint_equalities(model):
            joints = [model.eq_obj1id[equality], model.eq_obj2id[equality]]
            mimic_address, source_address = model.jnt_qposadr[joints]
            mimic_dof, source_dof = model.jnt_dofadr[joints]
            polynomial = np.polynomial.Polynomial(model.eq_data[equality, : 5 if joints[1] >= 0 else 1])
            displacement = qpos[:, source_address] - model.qpos0[source_address]
            qpos[:, mimic_address] = model.qpos0[mimic_address] + polynomial(displacement)
            qvel[:, mimic_dof] = polynomial.deriv()(displacement) * qvel[:, source_dof]

    def _resolve_penetrations(self, data: mujoco.MjData, qpos: np.ndarray) -> None:
        """Update `qpos` (nq,) in place: lift a base that moves vertically, else interpolate toward home."""
        model = self._model
        offset_to_home = np.empty(model.nv)
        for _ in range(MAX_DEPENETRATION_ITERATIONS):
            data.qpos[:] = qpos
            mujoco.mj_fwdPosition(model, data)
            penetrations = self._measure_penetrations(data)
            if self._vertical_qpos_index is not None:
                external_depths = [
                    depth
                    for pair, depth in penetrations.items()
                    if not self._is_robot_body[model.geom_bodyid[[*pair]]].all()
                ]
                if not external_depths:
                    return
                qpos[self._vertical_qpos_index] += max(external_depths) + 1e-3 * self._link_radius
            elif self._home_contact_pairs.issuperset(penetrations):
                return
            else:
                mujoco.mj_differentiatePos(model, offset_to_home, 1.0, qpos, self._home_qpos)
                mujoco.mj_integratePos(model, qpos, offset_to_home, 0.3)
        qpos[:] = self._home_qpos

    def _measure_penetrations(self, data: mujoco.MjData) -> dict[tuple[int, int], float]:
        """Return the penetration depth, in m, of each intersecting geom pair that includes a robot geom."""
        depths: dict[tuple[int, int], float] = {}
        contacts = zip(data.contact.geom.tolist(), data.contact.dist.tolist(), strict=True)
        for (geom1, geom2), distance in contacts:
            if (
                distance < 0
                and min(geom1, geom2) >= 0  # a flex contact has geom id -1
                and self._is_robot_body[self._model.geom_bodyid[[geom1, geom2]]].any()
            ):
                depths[geom1, geom2] = max(-distance, depths.get((geom1, geom2), 0.0))
        return depths

    def _compute_hold_activations(self, data: mujoco.MjData, qpos: np.ndarray) -> np.ndarray:
        """Return activations (num_envs, na) that hold `qpos`, for servos whose setpoint is an activation."""
        model = self._model
        act = np.zeros((len(qpos), model.na))
        is_stateful = (model.actuator_actnum == 1) & (model.actuator_gaintype == mujoco.mjtGain.mjGAIN_FIXED)
        is_slew_limited = find_slew_limiters(model)
        if not (is_stateful | is_slew_limited).any():
            return act
        for env_qpos, env_act in zip(qpos, act, strict=True):
            data.qpos[:] = env_qpos
            mujoco.mj_fwdPosition(model, data)
            setpoints = compute_equilibrium_setpoints(model, data.actuator_length)
            hold_ctrl = compute_hold_ctrl(model, data.actuator_length)
            env_act[model.actuator_actadr[is_stateful]] = setpoints[is_stateful]
            env_act[model.actuator_actadr[is_slew_limited]] = hold_ctrl[is_slew_limited]
        return act


def _sample_quaternions(rng: np.random.Generator, count: int, max_angle: float | None) -> np.ndarray:
    """Sample rotations (count, 4): uniform, or with a uniform axis and an angle up to `max_angle` rad."""
    quaternions = rng.normal(size=(count, 4))
    if max_angle is None:
        return quaternions / np.linalg.norm(quaternions, axis=1, keepdims=True)
    axes = quaternions[:, 1:] / np.linalg.norm(quaternions[:, 1:], axis=1, keepdims=True)
    for quaternion, axis, angle in zip(quaternions, axes, rng.uniform(0, max_angle, count), strict=True):
        mujoco.mju_axisAngle2Quat(quaternion, axis, angle)
    return quaternions


def _randomize_pose_in_maze(
    rng: np.random.Generator, states: np.ndarray, maze: MazeConfig, base: MobileBase
) -> None:
    """Move the base in `states`, in place, to a random free cell, with a random yaw if it is a free body."""
    num_envs = len(states)
    cell_centers = rng.choice(compute_cell_centers(maze, ".S"), num_envs)
    offsets = maze.cell * rng.uniform(-1, 1, (num_envs, 2)) / 4
    states[:, base.horizontal_qpos_indices] += cell_centers + offsets
    if not base.is_free:
        return
    address = base.horizontal_qpos_indices[0] + 3
    yaws = rng.uniform(0, 2 * np.pi, num_envs)
    yaw_quaternion = np.empty(4)
    for quaternion, yaw in zip(states[:, address : address + 4], yaws, strict=True):
        mujoco.mju_axisAngle2Quat(yaw_quaternion, _Z_AXIS, yaw)
        mujoco.mju_mulQuat(quaternion, yaw_quaternion, quaternion.copy())
