"""Differences, offsets and interpolation of MuJoCo states, whose qpos mixes scalars and quaternions."""

from dataclasses import dataclass

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from surefoot.logs.preprocessing.rotations import compute_rotation_vectors, interpolate_quaternions
from surefoot.worlds.mujoco.actuators import compute_equilibrium_setpoints
from surefoot.worlds.mujoco.introspection import BALL, FREE, HINGE, find_actuator_joints, find_position_servos
from surefoot.worlds.mujoco.sensors import get_state_units


@dataclass(frozen=True)
class JointLayout:
    """The indices of a model's joints in a state, which is qpos, qvel and act concatenated.

    Every dictionary is keyed by qpos index. A scalar coordinate is a hinge, a slide, or one axis of a free
    joint's translation.
    """

    state_names: list[str]
    nq: int
    nv: int
    scalar_dofs: dict[int, int]  # the qvel index of each scalar coordinate
    quaternion_dofs: dict[int, int]  # by each quaternion's first index: that of its angular velocity
    hinge_indices: list[int]  # in qpos
    ranges: dict[int, tuple[float, float]]  # of the limited scalar joints
    servos: dict[int, tuple[int, float]]  # the position actuator's index, and its target for a command of 1

    @staticmethod
    def from_model(model: mujoco.MjModel) -> "JointLayout":
        """Return the layout of `model`."""
        scalar_dofs: dict[int, int] = {}
        quaternion_dofs = {}
        ranges = {}
        for joint_id, joint_type in enumerate(model.jnt_type.tolist()):
            qpos_index = int(model.jnt_qposadr[joint_id])
            dof_index = int(model.jnt_dofadr[joint_id])
            scalar_count = {FREE: 3, BALL: 0}.get(joint_type, 1)
            scalar_dofs |= {qpos_index + axis: dof_index + axis for axis in range(scalar_count)}
            if scalar_count != 1:
                quaternion_dofs[qpos_index + scalar_count] = dof_index + scalar_count
            elif model.jnt_limited[joint_id]:
                ranges[qpos_index] = tuple(model.jnt_range[joint_id].tolist())
        unit_setpoints = compute_equilibrium_setpoints(model, model.actuator_gear[:, 0])
        setpoint_gains = unit_setpoints - compute_equilibrium_setpoints(model, np.zeros(model.nu))
        is_servo = find_position_servos(model)
        servos = {
            int(model.jnt_qposadr[joint_id]): (actuator_index, 1 / gain if gain else 0)
            for actuator_index, (joint_id, gain) in enumerate(
                zip(find_actuator_joints(model), setpoint_gains, strict=True)
            )
            if joint_id >= 0 and is_servo[actuator_index] and model.jnt_qposadr[joint_id] in scalar_dofs
        }
        return JointLayout(
            state_names=list(get_state_units(model)),
            nq=model.nq,
            nv=model.nv,
            scalar_dofs=scalar_dofs,
            quaternion_dofs=quaternion_dofs,
            hinge_indices=model.jnt_qposadr[model.jnt_type == HINGE].tolist(),
            ranges=ranges,
            servos=servos,
        )

    @property
    def qvel_slice(self) -> slice:
        """The indices of qvel in a state."""
        return slice(self.nq, self.nq + self.nv)

    def get_velocity_index(self, qpos_index: int) -> int:
        """Return the index in a state of a scalar coordinate's velocity."""
        return self.nq + self.scalar_dofs[qpos_index]

    def compute_displacements(self, states: np.ndarray) -> np.ndarray:
        """Return the (rows - 1, nv) displacement from each state to the next, in the frames of qvel."""
        return self._subtract_positions(states[1:], states[:-1])

    def subtract_states(self, states: np.ndarray, references: np.ndarray) -> np.ndarray:
        """Return (..., 2 nv): the displacements and the changes in velocity from `references` to `states`."""
        velocity_changes = states[..., self.qvel_slice] - references[..., self.qvel_slice]
        return np.concatenate([self._subtract_positions(states, references), velocity_changes], axis=-1)

    def _subtract_positions(self, states: np.ndarray, references: np.ndarray) -> np.ndarray:
        differences = states[..., list(self.scalar_dofs)] - references[..., list(self.scalar_dofs)]
        displacements = np.empty((*differences.shape[:-1], self.nv))
        displacements[..., list(self.scalar_dofs.values())] = differences
        for qpos_index, dof_index in self.quaternion_dofs.items():
            block = slice(qpos_index, qpos_index + 4)
            displacements[..., dof_index : dof_index + 3] = compute_rotation_vectors(
                references[..., block], states[..., block]
            )
        return displacements

    def add_offsets(self, states: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return `states` (..., state_dim) plus `offsets` (..., 2 nv): the inverse of `subtract_states`."""
        shape = np.broadcast_shapes(states.shape[:-1], offsets.shape[:-1])
        states = np.broadcast_to(states, (*shape, states.shape[-1])).copy()
        offsets = np.broadcast_to(offsets, (*shape, 2 * self.nv))
        states[..., list(self.scalar_dofs)] += offsets[..., list(self.scalar_dofs.values())]
        states[..., self.qvel_slice] += offsets[..., self.nv :]
        for qpos_index, dof_index in self.quaternion_dofs.items():
            block = slice(qpos_index, qpos_index + 4)
            rotations = Rotation.from_quat(states[..., block].reshape(-1, 4), scalar_first=True)
            increments = Rotation.from_rotvec(offsets[..., dof_index : dof_index + 3].reshape(-1, 3).copy())
            states[..., block] = (rotations * increments).as_quat(scalar_first=True).reshape(*shape, 4)
        return states

    def interpolate_states(self, start: np.ndarray, end: np.ndarray, fractions: np.ndarray) -> np.ndarray:
        """Return the (rows, state_dim) states at `fractions` (rows,) of the way from `start` to `end`."""
        states = start + fractions[:, None] * (end - start)
        for qpos_index in self.quaternion_dofs:
            block = slice(qpos_index, qpos_index + 4)
            states[:, block] = interpolate_quaternions(start[:, block], end[:, block], fractions)
        return states
