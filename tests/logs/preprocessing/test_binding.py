"""A faulty log is repaired or raises an error that names the fault, and a valid log is unchanged."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars import col

import surefoot as sf
from surefoot.benchmark.log_corruption import corrupt_log
from surefoot.common.errors import SurefootError
from surefoot.logs.preprocessing import bind_logs
from surefoot.worlds.mujoco.sensors import get_state_units

ARRAY_FIELDS = ("observations", "actions", "states", "terminals", "absorbing")


def has_note(episodes, text):
    return any(text in note for note in episodes.notes)


def replace_cells(rows, value, *names):
    is_selected = pl.int_range(pl.len()).is_in(rows)
    return [pl.when(is_selected).then(value).otherwise(name).alias(name) for name in names]


@pytest.mark.parametrize("native", [False, True])
def test_fast_motion_round_trips_exactly(native, walker_episodes, walker, tmp_path):
    assert np.abs(walker_episodes.state_components["qvel"]).max() > 40
    walker_episodes.save(tmp_path / "log.npz")
    for source in (walker_episodes, tmp_path / "log.npz"):
        episodes = bind_logs(source, walker, native)
        assert (episodes.period, episodes.notes) == (walker.period, ())
        for field in ARRAY_FIELDS:
            np.testing.assert_array_equal(
                getattr(episodes, field), getattr(walker_episodes, field), strict=True
            )


@pytest.mark.parametrize("has_velocities", [True, False])
@pytest.mark.parametrize("noise", [0, 0.002, 0.05])
def test_fast_noisy_motion_is_not_split(noise, has_velocities, walker_episodes, walker, write_csv):
    states = walker_episodes.states + np.random.default_rng(0).normal(
        0, noise * np.repeat([1, 10], 9), (len(walker_episodes), 18)
    )
    table = pl.DataFrame(
        np.hstack([states, walker_episodes.actions]), [*get_state_units(walker.model), *walker.actions]
    )
    table = table.with_columns(time=np.arange(len(table)) * 0.025, terminals=walker_episodes.terminals)
    episodes = bind_logs(write_csv(table if has_velocities else table.drop("^.*vel$")), walker)
    np.testing.assert_array_equal(episodes.terminals, walker_episodes.terminals)
    np.testing.assert_array_equal(episodes.state_components["qpos"], states[:, :9])


def test_stiff_servo_triggers_no_jump_or_unit_check(servo_table, servo, write_csv):
    episodes = bind_logs(write_csv(servo_table), servo)
    assert (len(episodes), episodes.terminals.sum(), episodes.notes) == (201, 1, ())


@pytest.mark.parametrize("shift", [None, 1, -3])
def test_resets_are_detected_with_missing_or_shifted_done_flags(shift, walker_episodes, walker):
    flags = np.roll(walker_episodes.terminals, shift) if shift else np.zeros(len(walker_episodes), dtype=bool)
    episodes = bind_logs(replace(walker_episodes, terminals=flags), walker)
    assert has_note(episodes, "row 1000, row 2001")
    row_by_state = {
        state.tobytes(): index for index, state in enumerate(walker_episodes.state_components["qvel"])
    }
    source_rows = [
        row_by_state[state.tobytes()]
        for state in episodes.state_components["qvel"][episodes.transition_indices]
        if state.any()
    ]
    assert not walker_episodes.terminals[source_rows].any() and len(source_rows) > 2990


def test_high_rate_log_is_downsampled_to_control_period(arm_table_500hz, arm, write_csv, assert_arm_motion):
    assert_arm_motion(bind_logs(write_csv(arm_table_500hz), arm))
    native = bind_logs(write_csv(arm_table_500hz), arm, native=True)
    assert native.period == 0.002
    np.testing.assert_array_equal(native.states, arm_table_500hz.to_numpy()[:, 1:5])


def test_resampling_aligns_with_control_phase(arm_table_500hz, arm_table, arm, write_csv):
    np.testing.assert_allclose(
        bind_logs(write_csv(arm_table_500hz[3:]), arm).states, arm_table.to_numpy()[1:, 1:5], atol=1e-9
    )


def test_commands_are_averaged_over_each_step(arm_table_500hz, arm, write_csv):
    noise = np.random.default_rng(0).uniform(-1, 1, len(arm_table_500hz))
    episodes = bind_logs(write_csv(arm_table_500hz.with_columns(**{"elbow.ctrl": noise})), arm)
    np.testing.assert_allclose(episodes.actions[:-1, 1], noise[:-1].reshape(-1, 10).mean(axis=1), atol=1e-6)


def test_native_period_is_that_of_slowest_log(arm_table_500hz, arm, write_csv):
    episodes = bind_logs(
        [write_csv(arm_table_500hz, "a.csv"), write_csv(arm_table_500hz.gather_every(5), "b.csv")],
        arm,
        native=True,
    )
    assert episodes.period == 0.01
    np.testing.assert_allclose(episodes.states[:401], episodes.states[401:], atol=1e-9)


def test_jitter_and_short_dropouts_are_interpolated(arm_table_500hz, arm, write_csv, assert_arm_motion):
    time = arm_table_500hz["time"].to_numpy()
    jittered_time = time + np.random.default_rng(0).uniform(-4e-4, 4e-4, len(time)) * (time % 4 > 0)
    states = {
        name: np.interp(jittered_time, time, arm_table_500hz[name]) for name in arm_table_500hz.columns[1:5]
    }
    table = arm_table_500hz.with_columns(time=jittered_time, **states).filter(
        ~pl.int_range(pl.len()).is_in([503, 504])
    )
    episodes = bind_logs(write_csv(table), arm)
    assert has_note(episodes, "interpolated across short dropouts after row 502")
    assert_arm_motion(episodes, atol=0.02)


@pytest.mark.parametrize("fault", ["dropped", "blank", "zeros", "zeros with time", "outlier"])
def test_invalid_rows_split_the_episode(fault, arm_table, arm, write_csv):
    invalid_rows = [80] if fault == "outlier" else [80, 81, 82]
    table = {
        "dropped": arm_table.filter(~pl.int_range(pl.len()).is_in(invalid_rows)),
        "blank": arm_table.with_columns(replace_cells(invalid_rows, None, "elbow.vel")),
        "zeros": arm_table.with_columns(replace_cells(invalid_rows, 0.0, *arm_table.columns[1:5])),
        "zeros with time": arm_table.with_columns(replace_cells(invalid_rows, 0.0, *arm_table.columns)),
        "outlier": arm_table.with_columns(replace_cells(invalid_rows, 1.9, "elbow.pos")),
    }[fault]
    episodes = bind_logs(write_csv(table), arm)
    np.testing.assert_array_equal(
        episodes.states, np.delete(arm_table.to_numpy()[:, 1:5], invalid_rows, axis=0)
    )
    assert np.flatnonzero(episodes.terminals).tolist() == [79, 200 - len(invalid_rows)]
    assert has_note(episodes, "row 79")


@pytest.mark.parametrize("drop_fraction", [0.2, 0.5])
def test_dropped_rows_are_detected_without_timestamps(drop_fraction, walker_model):
    log = sf.record(walker_model.world, walker_model.prompt("walk"), 1000)
    is_retained = (np.random.default_rng(0).random(len(log)) > drop_fraction) | log.terminals
    episodes = bind_logs(
        replace(log, **{name: getattr(log, name)[is_retained] for name in ARRAY_FIELDS}), walker_model.world
    )
    next_states = {
        state.tobytes(): next_state for state, next_state in zip(log.states, log.states[1:], strict=False)
    }
    is_correct = [
        (next_states[episodes.states[row].tobytes()] == episodes.states[row + 1]).all()
        for row in episodes.transition_indices
    ]
    assert np.mean(is_correct) > 0.95 and len(is_correct) > 0.5 * 1000 * (1 - drop_fraction) ** 2


def test_vibration_is_not_detected_as_dropped_rows(arm):
    """The velocity varies within each step, so displacements are 1 to 2 times the predicted ones."""
    log = sf.collect(arm, 400, seed=0)
    rng = np.random.default_rng(0)
    velocities = rng.normal(size=(len(log), arm.model.nq))
    displacements = (
        (velocities[:-1] + velocities[1:]) / 2 * arm.period * rng.uniform(0.9, 2, (len(log) - 1, 1))
    )
    states = np.hstack([0.3 + np.vstack([0 * displacements[:1], displacements.cumsum(axis=0)]), velocities])
    assert len(bind_logs(replace(log, states=states), arm).transition_indices) == 400


@pytest.mark.parametrize("corruption", ["noise=0.5", "mask=0.5"])
@pytest.mark.parametrize("task", ["walk", "stand"])
def test_widespread_corrupted_rows_are_removed(walker_model, task, corruption):
    """A standing Walker is near its zero pose, where a row of zeros causes no jump."""
    world = walker_model.world
    log = sf.record(world, walker_model.prompt(task), 2000, seed=3)
    episodes = bind_logs(corrupt_log(log, world, corruption, np.random.default_rng(0)), world)
    expected = {state[-3:].astype(np.float32).tobytes() for state in log.states}
    is_valid = np.array([state[-3:].astype(np.float32).tobytes() in expected for state in episodes.states])
    is_valid_step = is_valid[episodes.transition_indices] & is_valid[episodes.transition_indices + 1]
    assert is_valid_step.mean() > 0.98 and is_valid_step.sum() > 0.7 * 2000 / 4


def test_blank_command_removes_one_transition(arm_table, arm, write_csv):
    episodes = bind_logs(write_csv(arm_table.with_columns(replace_cells([80], None, "elbow.ctrl"))), arm)
    assert np.flatnonzero(episodes.terminals).tolist() == [80, 200]


def test_rest_at_zero_pose_is_not_detected_as_zero_fill(arm, write_csv):
    time = np.arange(100) * 0.02
    elapsed = np.maximum(time - 0.5, 0)
    columns = {"pos": elapsed**2 / 2, "vel": elapsed, "ctrl": elapsed / 2}
    table = {
        f"{joint}.{suffix}": values for joint in ("shoulder", "elbow") for suffix, values in columns.items()
    }
    episodes = bind_logs(write_csv(pl.DataFrame(table | {"time": time})), arm)
    assert (len(episodes), episodes.notes) == (100, ())


def test_wrapped_angles_are_unwrapped(arm_table_500hz, arm, write_csv, assert_arm_motion):
    episodes = bind_logs(
        write_csv(arm_table_500hz.with_columns(col("shoulder.pos", "elbow.pos") % (2 * np.pi))), arm
    )
    assert_arm_motion(episodes)
    assert has_note(episodes, "unwrapped the angles shoulder.pos, elbow.pos")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (col("elbow.pos", "elbow.vel").degrees(), "elbow.pos.*degrees"),
        (col("shoulder.pos").degrees(), "shoulder.pos.*position seems to be in degrees"),
        (col("shoulder.vel").degrees(), "velocity seems to be in degrees"),
        (col("shoulder.pos", "shoulder.vel").degrees(), "shoulder.pos.*suggests degrees"),
        (-col("shoulder.vel"), "sign = -1"),
        (col("time") * 100, "units of both, and of the time"),
    ],
)
def test_wrong_unit_error_names_the_correction(change, message, arm_table_500hz, arm, write_csv):
    with pytest.raises(SurefootError, match=message):
        bind_logs(write_csv(arm_table_500hz.with_columns(change)), arm)


def test_log_without_timestamps_must_match_period(
    arm_table_500hz, arm_table, arm, write_csv, assert_arm_motion
):
    assert_arm_motion(bind_logs(write_csv(arm_table.drop("time")), arm))
    with pytest.raises(SurefootError, match=r"about 0\.002 s apart"):
        bind_logs(write_csv(arm_table_500hz.drop("time")), arm)
    assert_arm_motion(bind_logs(write_csv(arm_table_500hz.drop("time")), arm, columns={"period": 0.002}))


def test_commands_are_clipped_to_map_clip_and_ctrlrange(arm_table, arm, write_csv):
    table = arm_table.with_columns(col("shoulder.ctrl", "elbow.ctrl") * 10)
    episodes = bind_logs(write_csv(table), arm, columns={"shoulder.ctrl": {"clip": [-1.5, 0.5]}})
    np.testing.assert_allclose(
        episodes.actions[:-1], table.to_numpy()[:-1, 5:].clip([-1.5, -1], [0.5, 1]), atol=1e-6
    )
    assert has_note(episodes, "ctrlrange: elbow.ctrl")


def test_velocities_are_estimated_from_positions(arm_table_500hz, arm_table, arm, write_csv):
    episodes = bind_logs(write_csv(arm_table_500hz.drop("shoulder.vel", "elbow.vel")), arm)
    np.testing.assert_allclose(episodes.states[1:-1], arm_table.to_numpy()[1:-1, 1:5], atol=0.05)
    assert has_note(episodes, "estimated from positions: shoulder.vel, elbow.vel")


def test_quaternions_are_interpolated_across_a_change_of_sign(free_body_table, free_body, write_csv):
    signs = np.where(np.arange(len(free_body_table)) % 2, -1.0, 1.0)
    sparse = free_body_table.with_columns(col("^root.pos_q.$") * signs).gather_every(7)
    quaternions = bind_logs(write_csv(sparse), free_body).states[:, 3:7]
    expected = free_body_table.gather_every(10).to_numpy()[: len(quaternions), 4:8]
    np.testing.assert_allclose(
        quaternions * np.sign(np.sum(quaternions * expected, axis=1, keepdims=True)), expected, atol=1e-3
    )


@pytest.mark.parametrize(
    ("unmeasured", "note"), [("^.*vel.*$", "estimated"), ("^root.pos_[xy]$", "integrated")]
)
def test_unmeasured_base_state_is_estimated(unmeasured, note, free_body_table, free_body, write_csv):
    episodes = bind_logs(write_csv(free_body_table.drop(unmeasured)), free_body)
    np.testing.assert_allclose(
        episodes.states, free_body_table.gather_every(10).to_numpy()[:, 1:-1], atol=0.05
    )
    assert has_note(episodes, note)


@pytest.mark.parametrize("unmeasured", [["root.pos_z"], ["root.pos_qw"], ["root.pos_x", "root.vel_x"]])
def test_unobservable_base_state_raises(unmeasured, free_body_table, free_body, write_csv):
    with pytest.raises(
        SurefootError, match=f"lacks {unmeasured[0]}; it has .*wheel.pos.*stands on the ground"
    ):
        bind_logs(write_csv(free_body_table.drop(unmeasured)), free_body)


def test_invalid_episodes_raise(arm_episodes, arm, free_body):
    states = arm_episodes.states.copy()
    states[7, 2] = np.nan
    for changes, message in [
        ({"states": states}, "qvel has NaN .* row 7"),
        ({"actions": arm_episodes.actions[:, :1]}, "1 values per row in action, but robot has 2"),
        ({"actions": arm_episodes.actions[1:]}, "one row for each state"),
        ({"states": arm_episodes.states[:, :3]}, "do not fit the layout"),
        ({"period": 0.0}, "period must be a positive"),
    ]:
        with pytest.raises(SurefootError, match=message):
            bind_logs(replace(arm_episodes, **changes), arm)
    with pytest.raises(SurefootError, match="2 values per row in qpos, but robot has 8"):
        bind_logs(arm_episodes, free_body)
    with pytest.raises(SurefootError, match="no log"):
        bind_logs([], arm)
