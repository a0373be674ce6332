"""Commands, velocities and quaternions that contradict the rest of a log."""

import numpy as np
import polars as pl
import pytest
from polars import col
from scipy.spatial.transform import Rotation

from surefoot.common.errors import SurefootError
from surefoot.logs.preprocessing import bind_logs
from surefoot.logs.preprocessing.quaternion_order import check_quaternion_order


def test_mostly_clipped_motor_commands_raise(arm_table, arm, write_csv):
    path = write_csv(arm_table.with_columns(col("elbow.ctrl") * 1000))
    with pytest.raises(SurefootError, match=r"elbow\.ctrl .* clipped to its ctrlrange .* wrong unit"):
        bind_logs(path, arm)
    assert np.abs(bind_logs(path, arm, columns={"elbow.ctrl": {"clip": [-1, 1]}}).actions[:, 1]).max() == 1


@pytest.mark.parametrize("rest_row_count", [0, 400])
def test_servo_targets_in_degrees_raise(rest_row_count, servo_table, servo, write_csv):
    table = pl.concat([servo_table[0]] * rest_row_count + [servo_table]).drop("time")
    with pytest.raises(SurefootError, match=r'ctrlrange .* unit = "deg"'):
        bind_logs(write_csv(table.with_columns(col(servo.actions[0]).degrees())), servo)


@pytest.mark.parametrize("velocity", [0.0, 1.5])
def test_constant_velocities_are_estimated_from_positions(
    velocity, arm_table_500hz, arm_table, arm, write_csv
):
    episodes = bind_logs(write_csv(arm_table_500hz.with_columns(col("^.*vel$") * 0 + velocity)), arm)
    np.testing.assert_allclose(episodes.states[1:-1], arm_table.to_numpy()[1:-1, 1:5], atol=0.05)
    assert "constant while their joints move: shoulder.vel, elbow.vel" in " ".join(episodes.notes)


def test_constant_velocity_that_matches_the_positions_is_used(free_body_table, free_body, write_csv):
    assert not any("constant" in note for note in bind_logs(write_csv(free_body_table), free_body).notes)


def test_scalar_last_base_quaternion_raises(free_body_table, free_body, write_csv):
    renames = {f"root.pos_q{old}": f"root.pos_q{new}" for old, new in zip("xyzw", "wxyz", strict=True)}
    with pytest.raises(SurefootError, match=r"root\.pos_qw to root\.pos_qz hold a quaternion in x, y, z, w"):
        bind_logs(write_csv(free_body_table.rename(renames)), free_body)


@pytest.mark.parametrize("yaw", [0.0, 1.0, np.pi / 2, np.pi])
def test_quaternion_order_is_detected_in_small_noisy_rotations(yaw):
    rng = np.random.default_rng(0)
    time = np.arange(800) / 200
    rotations = Rotation.from_euler("xyz", 0.03 * np.sin(time[:, None] * [9, 13, 5]) + [0, 0, yaw])
    gyro = (rotations[:-1].inv() * rotations[1:]).as_rotvec() * 200 + rng.normal(0, 0.05, (799, 3))
    scalar_last = rotations[:-1].as_quat() + rng.normal(0, 5e-4, (799, 4))
    check_quaternion_order("imu", np.roll(scalar_last, 1, axis=1), gyro, time[:-1])
    with pytest.raises(SurefootError, match="quaternion"):
        check_quaternion_order("imu", scalar_last, gyro, time[:-1])
