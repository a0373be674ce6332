"""Simulated logs that hold only what a legged robot measures."""

import numpy as np
from scipy.spatial.transform import Rotation

from surefoot.evaluation.rollout import record
from surefoot.logs import Log
from surefoot.policies.base import Policy
from surefoot.worlds.base import World
from surefoot.worlds.mujoco.sensors import get_sensor_value

# Standard deviations, by the end or the start of a channel's name, in rad and rad/s.
SENSOR_NOISE = {".pos": 0.005, ".vel": 0.2, "imu.gyro": 0.05}
ORIENTATION_NOISE = 0.01


def record_onboard_log(world: World, policy: Policy, num_steps: int, seed: int) -> Log:
    """Return a noisy log of joints, targets, the gyroscope and the orientation, with no base position.

    `world` must observe its joints and its gyroscope, and its IMU must be aligned with its free base.
    """
    episodes = record(world, policy, num_steps, seed=seed)
    rng = np.random.default_rng([seed, 1])
    channels = dict(zip(world.actions, episodes.actions.T, strict=True))
    for name, values in zip(world.observation, episodes.observations.T, strict=True):
        if std := get_sensor_value(SENSOR_NOISE, name, 0.0):
            channels[name] = values + rng.normal(0, std, len(values))
    errors = Rotation.from_rotvec(rng.normal(0, ORIENTATION_NOISE, (len(episodes), 3)))
    orientations = errors * Rotation.from_quat(episodes.states[:, 3:7], scalar_first=True)
    quaternion_names = [f"imu.quat_{axis}" for axis in "wxyz"]
    channels |= dict(zip(quaternion_names, orientations.as_quat(scalar_first=True).T, strict=True))
    return Log(
        "the onboard log", "arrays", channels, episodes.terminals, episodes.absorbing, period=world.period
    )
