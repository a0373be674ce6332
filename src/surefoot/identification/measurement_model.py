"""The channels that a fit compares with the simulation: the measured state, torques and the accelerometer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from mujoco.batch import Batch
from scipy.spatial.transform import Rotation

from surefoot.logs.preprocessing import imu
from surefoot.logs.preprocessing.state_trajectory import StateTrajectory
from surefoot.worlds.mujoco import introspection
from surefoot.worlds.mujoco.simulator import Simulator


@dataclass(frozen=True)
class MeasurementModel:
    """The channels are nv positions, nv velocities, then `sensor_names`.

    Attributes:
        sensor_names: The accelerometer's three channels, if logged, then each logged `ACTUATOR.torque`.
        is_measured: (channels,) false for a channel that was estimated, which is no evidence.
        sensor_lag: 1 if a row's sensors are from the physics step before it, 0 if from the step after it.
    """

    world: Simulator
    sensor_names: tuple[str, ...]
    is_measured: np.ndarray
    sensor_lag: int = 1

    @staticmethod
    def from_trajectories(world: Simulator, trajectories: Sequence[StateTrajectory]) -> "MeasurementModel":
        """Return the model of the channels that every trajectory has."""
        sensor_names = [
            name
            for name in trajectories[0].sensors
            if all(name in trajectory.sensors for trajectory in trajectories)
        ]
        is_measured = np.all([trajectory.is_measured for trajectory in trajectories], axis=0)
        return MeasurementModel(
            world, tuple(sensor_names), np.append(is_measured, [True] * len(sensor_names)) > 0
        )

    def without_sensors(self) -> "MeasurementModel":
        """Return this model with only the state counted as evidence."""
        return replace(
            self, is_measured=self.is_measured & (np.arange(self.channel_count) < 2 * self.world.model.nv)
        )

    @property
    def channel_count(self) -> int:
        return len(self.is_measured)

    @property
    def channel_dofs(self) -> np.ndarray:
        """(channels,) the degree of freedom that each channel belongs to."""
        model = self.world.model
        joints = dict(
            zip(
                introspection.list_names(model, "actuator"),
                introspection.find_actuator_joints(model),
                strict=True,
            )
        )
        if self.world.base is not None:
            joints |= dict.fromkeys(imu.ACCELEROMETER, self.world.base.joint_ids[0])
        sensor_joints = [joints[name.removesuffix(".torque")] for name in self.sensor_names]
        return np.concatenate([np.arange(model.nv), np.arange(model.nv), model.jnt_dofadr[sensor_joints]])

    @property
    def channel_groups(self) -> np.ndarray:
        """(channels,) a label that is equal for channels of one kind, such as the joint velocities."""
        model = self.world.model
        blocks = np.minimum(np.arange(self.channel_count) // model.nv, 2)
        base_joints = self.world.base.joint_ids if self.world.base else ()
        return 2 * blocks + np.isin(model.dof_jntid[self.channel_dofs], base_joints)

    @property
    def recorded_fields(self) -> tuple[str, ...]:
        """The MuJoCo fields that `compute_sensors` needs."""
        return ("qacc", "qfrc_actuator") if self.is_measured[2 * self.world.model.nv :].any() else ()

    def compute_sensors(
        self, states: np.ndarray, fields: Mapping[str, np.ndarray], batch: Batch
    ) -> np.ndarray:
        """Return (rows, samples, sensors), from the states and `recorded_fields` of the rows of `batch`."""
        model = self.world.model
        sensors = fields["qfrc_actuator"][..., self.channel_dofs[2 * model.nv :]]
        if self.world.base is not None and imu.ACCELEROMETER[0] in self.sensor_names:
            joint = self.world.base.joint_ids[0]
            qpos_index = model.jnt_qposadr[joint]
            dof = model.jnt_dofadr[joint]
            position, mounting = imu.compute_mounting_pose(self.world)
            orientations = Rotation.from_quat(
                states[..., qpos_index + 3 : qpos_index + 7].reshape(-1, 4), scalar_first=True
            )
            angular_velocities = states[..., model.nq + dof + 3 : model.nq + dof + 6].reshape(-1, 3)
            linear = fields["qacc"][..., dof : dof + 3] - batch.expand("opt.gravity")[:, None]
            angular = fields["qacc"][..., dof + 3 : dof + 6].reshape(-1, 3)
            forces = orientations.apply(linear.reshape(-1, 3), inverse=True)
            forces += np.cross(angular, position) + np.cross(
                angular_velocities, np.cross(angular_velocities, position)
            )
            sensors[..., :3] = mounting.apply(forces, inverse=True).reshape(linear.shape)
        return sensors
