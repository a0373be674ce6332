"""Evaluating and recording with run-time commands."""

import json
from dataclasses import replace

import numpy as np
import pytest

import surefoot as sf
from surefoot.common.commands import CommandSpec

ROBOT_FILE = """
mjcf = "{mjcf}"
episode_steps = 240

[commands]
unused = [0, 1]
angle = [-1, 0]

[tasks]
track = "near(elbow.pos, angle, 0.5)"
raised = "track * above(hand.z, 0.7, 0.3)"
lift = "hand.z"
"""


class ElbowPolicy(sf.Policy):
    """Sends the command `angle` to the elbow's servo, and stores every command that it receives."""

    commands = CommandSpec({"angle": (-1, 0)})

    def __init__(self, world):
        self.world = world
        self.received_commands = []

    def step(self, obs, memory=None, reset=None, *, command=None):
        angles = self.commands.to_batch(command, len(obs))[:, 0]
        self.received_commands.append(angles)
        return np.column_stack([np.zeros_like(angles), angles]), memory


def make_robot(arm_file, directory, text=ROBOT_FILE):
    (directory / "robot.toml").write_text(text.format(mjcf=arm_file.as_posix()))
    return sf.make_world(directory / "robot.toml")


@pytest.fixture(scope="module")
def world(arm_file, tmp_path_factory):
    return make_robot(arm_file, tmp_path_factory.mktemp("robot"))


def test_policies_share_commands_that_change_and_define_the_reward(world):
    first_policy = ElbowPolicy(world)
    second_policy = ElbowPolicy(world)
    evaluation = sf.evaluate(world, "angle", first=first_policy, second=second_policy, episodes=5)
    commands = np.array(first_policy.received_commands)
    np.testing.assert_array_equal(second_policy.received_commands, commands)
    assert len(np.unique(commands)) == 2 * 5
    np.testing.assert_allclose(evaluation.returns["first"], commands.sum(axis=0), rtol=1e-5)
    np.testing.assert_allclose(evaluation.hold_still_returns, commands.sum(axis=0), rtol=1e-5)


def test_tracking_error_matches_recorded_log(world, tmp_path):
    """`record` and `evaluate` sample the same episodes from one seed."""
    sf.record(world, ElbowPolicy(world), steps=480).save(tmp_path / "log.npz")
    log = sf.read_log(tmp_path / "log.npz", world)
    indices = np.flatnonzero(~log.terminals)
    commands = log.channels["command.angle"][indices]
    np.testing.assert_array_equal(log.channels["action[1]"][indices], commands)
    expected_error = np.abs(log.channels["qpos[1]"][indices + 1] - commands).mean()
    metrics = sf.evaluate(world, "raised", ElbowPolicy(world), episodes=2).metrics["policy"]
    assert metrics["tracking_error"] == {
        "angle": {"signal": "elbow.pos", "mean": pytest.approx(expected_error, rel=1e-4), "unit": "rad"}
    }


def test_task_overrides_range_of_policy_and_rejects_unknown_command(world):
    policy = ElbowPolicy(world)
    sf.evaluate(world, sf.Reward("lift", commands={"angle": -0.25}), policy, episodes=2)
    assert np.unique(policy.received_commands).tolist() == [-0.25]
    with pytest.raises(sf.SurefootError, match=r"nor a policy uses the command angel; .*: angle"):
        sf.evaluate(world, sf.Reward("track", commands={"angel": 0}), policy)


def test_named_task_has_only_the_commands_that_it_reads(world, arm_model, tmp_path):
    model = replace(arm_model, world=world)
    assert not model.prompt("lift").commands
    model.prompt("raised").save(tmp_path / "policy")
    policy = sf.load_policy(tmp_path / "policy")
    assert policy.commands == {"angle": (-1, 0)}
    assert policy.world.commands.items() >= {"unused": (0, 1), "angle": (-1, 0)}.items()


@pytest.mark.parametrize(
    ("line", "message"),
    [("lift = [0, 1]", "name of a task"), ("a = [1, 0]", "low must be less"), ("a.b = [0, 1]", "identifier")],
)
def test_invalid_command_in_robot_file_raises(arm_file, tmp_path, line, message):
    with pytest.raises(sf.SurefootError, match=message):
        make_robot(arm_file, tmp_path, ROBOT_FILE.replace("unused = [0, 1]", line))


def test_command_line_keeps_commands_from_prompt_to_evaluation(run_cli, world, arm_model):
    replace(arm_model, world=world).save("model")
    assert run_cli("prompt", "model", "--goal", "hand.z=z", "--command", "z=0.6..1", "-o", "lift")[0] == 0
    _, output, _ = run_cli("export", "lift", "-o", "lift.onnx", "--json")
    assert json.loads(output)["commands"] == {"z": [0.6, 1]}
    _, output, _ = run_cli("evaluate", "lift", "--episodes", "2", "--command", "z=0.8", "--json")
    evaluation = json.loads(output)
    assert evaluation["commands"] == {"z": [0.8, 0.8]}
    assert evaluation["policies"]["lift"]["metrics"]["tracking_error"]["z"]["signal"] == "hand.z"
    status, _, error = run_cli("prompt", "model", "--reward", "near(hand.z, h, 0.1)", "-o", "other")
    assert (status, error.count("\n")) == (2, 1)
    assert "--command h=LOW..HIGH" in error
