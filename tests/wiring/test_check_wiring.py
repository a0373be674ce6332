from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import surefoot as sf
from surefoot.wiring.diagnosis import require_consistent_wiring
from tests.policies.stages.test_stage_policies import make_policy
from tests.trainer_policies import (
    DEFAULT_POSE,
    FRAME_DIM,
    POLICY_TOML,
    ROBOT_FILE,
    ROBOT_JOINTS,
    ReferenceController,
    write_network,
)

NUM_STEPS = 120
CHANNEL_NAMES = {
    "gyro": [f"imu.gyro_{axis}" for axis in "xyz"],
    "quaternion": [f"imu.quat_{axis}" for axis in "wxyz"],
    "positions": [f"{joint}.pos" for joint in ROBOT_JOINTS],
    "velocities": [f"{joint}.vel" for joint in ROBOT_JOINTS],
    "command": ["command.vx", "command.vy", "command.yaw_rate"],
}


def import_test_policy(directory, **network_options):
    (directory / "policy.toml").write_text(POLICY_TOML)
    network_path = write_network(directory / "policy.onnx", 3 * FRAME_DIM, **network_options)
    return sf.import_policy(network_path, ROBOT_FILE, directory / "policy.toml")


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("wiring")


@pytest.fixture(scope="module")
def policy(directory):
    return import_test_policy(directory)


def make_log(policy, directory, edit_inputs=None, edit_targets=None, **controller_attributes):
    """Return a log of the reference code on random readings. The edits affect only what that code sees."""
    rng = np.random.default_rng(0)
    inputs = {
        "gyro": rng.normal(0, 1, (NUM_STEPS, 3)),
        "quaternion": Rotation.from_rotvec(rng.normal(0, 0.2, (NUM_STEPS, 3))).as_quat(scalar_first=True),
        "positions": rng.normal(0, 0.3, (NUM_STEPS, 4)),
        "velocities": rng.normal(0, 2, (NUM_STEPS, 4)),
        "command": rng.uniform(-0.5, 0.5, (NUM_STEPS // 20, 3)).repeat(20, axis=0),
    }
    received = inputs | {key: edit(inputs[key]) for key, edit in (edit_inputs or {}).items()}
    gravity = Rotation.from_quat(received["quaternion"], scalar_first=True).inv().apply([0, 0, -1])
    controller = ReferenceController(directory / "policy.onnx")
    vars(controller).update(controller_attributes)
    columns = [received["gyro"], gravity, received["positions"], received["velocities"], received["command"]]
    targets = np.array([controller.compute_targets(*row) for row in zip(*columns, strict=True)])
    channels = dict(
        zip(policy.world.actions, (edit_targets(targets) if edit_targets else targets).T, strict=True)
    )
    for key, values in inputs.items():
        channels |= dict(zip(CHANNEL_NAMES[key], values.T, strict=True))
    is_last = np.arange(NUM_STEPS) == NUM_STEPS - 1
    return sf.Log("the log", "arrays", channels, is_last, np.zeros_like(is_last), period=0.02)


def select_rows(log, rows, **changes):
    terminals = np.arange(len(rows)) == len(rows) - 1
    channels = {name: values[rows] for name, values in log.channels.items()}
    return replace(log, channels=channels, terminals=terminals, absorbing=np.zeros_like(terminals), **changes)


def add_noise(log):
    rng = np.random.default_rng(1)
    noise = {".pos": 0.005, ".vel": 0.2, "gyro": 0.05, "quat": 0.005}
    stds = {name: sum(std for key, std in noise.items() if key in name) for name in log.channels}
    return replace(
        log, channels={name: rng.normal(values, stds[name]) for name, values in log.channels.items()}
    )


def stack_frame_by_frame(frames):
    return np.concatenate([term for frame in frames for term in frame])


@pytest.mark.parametrize(
    ("error", "cause", "text"),
    [
        ({"order": [0, 2, 3, 1]}, "joint order", "readings and the targets: fl and hl."),
        ({"order": [0, 1, 2, 3]}, "joint order", "the policy's hl is the robot's fl"),
        ({"edit_targets": lambda targets: targets * [1, -1, 1, 1]}, "sign", "fr is flipped in the targets"),
        ({"edit_inputs": {"command": lambda values: values * [1, 1, -1]}}, "sign", "command.yaw_rate"),
        ({"edit_inputs": {"gyro": np.degrees}}, "degrees", "gyroscope"),
        (
            {"edit_inputs": {"gyro": lambda values: values[:, [1, 0, 2]]}},
            "axis order",
            "imu.gyro_x and imu.gyro_y",
        ),
        ({"edit_inputs": {"velocities": lambda values: 3 * values}}, "scale", "joint velocities"),
        (
            {"edit_inputs": {"quaternion": lambda values: np.roll(values, 1, 1)}},
            "quaternion order",
            "read as",
        ),
        ({"action_scale": 0.5}, "scale", "move 2 times"),
        ({"action_scale": np.array([0.25, 0.25, 0.5, 0.25])}, "scale", "2 for hr."),
        ({"default_pose": DEFAULT_POSE + np.array([0, 0.2, 0, 0])}, "default pose", "fl by +0.20 rad"),
        ({"stack_history": stack_frame_by_frame}, "history order", "frame by frame"),
        ({"gait_period": 0.8}, "clock", "0.8 s"),
        ({"edit_targets": lambda targets: np.roll(targets, 2, axis=0)}, "latency", "2 control steps (40 ms)"),
        (
            {"edit_targets": lambda targets: np.random.default_rng(0).permutation(targets)},
            "unexplained",
            "no known",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_planted_error_is_named(policy, directory, error, cause, text):
    report = sf.check_wiring(policy, add_noise(make_log(policy, directory, **error)))
    assert report.causes == [cause]
    assert text in report.findings[0]
    assert report.to_json()["consistent"] is False


def test_two_errors_are_both_named(policy, directory):
    log = make_log(policy, directory, {"gyro": np.negative}, action_scale=0.5)
    assert sorted(sf.check_wiring(policy, log).causes) == ["scale", "sign"]


@pytest.mark.parametrize(
    "transform",
    [
        add_noise,
        lambda log: select_rows(log, np.arange(17, NUM_STEPS)),
        lambda log: select_rows(log, np.arange(NUM_STEPS).repeat(4), period=0.005),
        lambda log: select_rows(log, np.r_[:40, 47:NUM_STEPS], time=0.02 * np.r_[:40, 47:NUM_STEPS]),
        lambda log: replace(
            log, channels={name: log.channels[name] for name in log.channels if "vx" not in name}
        ),
    ],
    ids=["noisy", "late_start", "faster_logger", "lost_rows", "unlogged_command"],
)
def test_correct_log_is_consistent(policy, directory, transform):
    report = sf.check_wiring(policy, transform(make_log(policy, directory)))
    assert report.findings == []
    assert report.error < report.tolerance / 2


@pytest.mark.parametrize("period", [0.01, 0.04])
def test_wrong_control_rate_is_named(policy, directory, period):
    report = sf.check_wiring(policy, replace(add_noise(make_log(policy, directory)), period=period))
    assert report.causes == ["rate"]
    assert f"runs at {1 / period:g} Hz" in report.findings[0]


def test_uncheckable_logs_are_refused_by_check_and_skipped_by_the_guard(policy, directory):
    log = make_log(policy, directory)
    without_imu = replace(
        log, channels={name: log.channels[name] for name in log.channels if "imu" not in name}
    )
    for uncheckable_log, message in (
        (select_rows(log, np.arange(0, NUM_STEPS, 2), period=0.04), "log every control step"),
        (select_rows(log, np.arange(6)), "the check needs 10"),
        (without_imu, "lacks imu.gyro_x"),
    ):
        with pytest.raises(sf.SurefootError, match=message):
            sf.check_wiring(policy, uncheckable_log)
        assert message in require_consistent_wiring(policy, [log, uncheckable_log])[0]
    with pytest.raises(sf.SurefootError, match=r"wiring error.*action scale"):
        require_consistent_wiring(policy, [make_log(policy, directory, action_scale=0.5)])


def test_recurrent_policy(tmp_path):
    policy = import_test_policy(tmp_path, is_recurrent=True)
    assert sf.check_wiring(policy, make_log(policy, tmp_path)).error < 1e-5
    assert sf.check_wiring(policy, make_log(policy, tmp_path, {"gyro": np.negative})).causes == ["sign"]


@pytest.mark.parametrize("kind", ["commanded", "online", "incremental"])
def test_own_policy_with_stages(stage_model, kind):
    policy = make_policy(stage_model, kind)
    episodes = sf.record(policy.world, policy, 240)
    assert sf.check_wiring(policy, episodes).error < 1e-5
    report = sf.check_wiring(policy, replace(episodes, actions=episodes.actions * [1, -1]))
    assert report.findings == ["The sign of elbow is flipped in the targets."]


def test_own_stateless_policy(walker_model):
    policy = walker_model.prompt("walk")
    episodes = sf.record(policy.world, policy, 60)
    assert sf.check_wiring(policy, episodes).consistent
    report = sf.check_wiring(policy, replace(episodes, actions=episodes.actions[:, [1, 0, 2, 3, 4, 5]]))
    assert report.causes == ["joint order"]
