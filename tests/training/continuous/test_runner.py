"""`sf.train` on MuJoCo robots."""

import numpy as np
import pytest

import surefoot as sf

REACH_TASK = "near(hand.x, 0.4, 0.15) * near(hand.z, 0.85, 0.15)"


@pytest.fixture
def make_arm(arm_file, tmp_path):
    def make_world(settings):
        (tmp_path / "arm.toml").write_text(f"mjcf = '{arm_file}'\nepisode_steps = 100\n{settings}")
        return sf.make_world(tmp_path / "arm.toml")

    return make_world


def test_td3_learns_task_and_resumes_exactly(make_arm, tmp_path):
    world = make_arm("hardware = false")
    options = {"settings": sf.TrainSettings(episodes=4, horizon=10), "reward": REACH_TASK, "progress": False}
    expected = sf.train(world, tmp_path / "whole", steps=384, **options)
    sf.train(world, tmp_path / "resumed", steps=256, **options)
    sf.train(world, tmp_path / "resumed", steps=384, resume=True, progress=False)
    policy = sf.load_policy(tmp_path / "resumed")
    np.testing.assert_equal(policy.actor.to_arrays(), expected.actor.to_arrays())
    assert (policy.task, policy.evidence["method"], policy.evidence["updates"]) == (REACH_TASK, "td3", 384)
    assert sf.evaluate(world, REACH_TASK, policy, episodes=4)["policy"].mean > 60


def test_ppo_learns_commanded_task_across_a_resume(make_arm, tmp_path, monkeypatch):
    world = make_arm(
        "[tasks]\nlift = 'near(hand.z, z, 0.1)'\n[commands]\nz = [0.7, 1.1]\n[ranges]\n'hand.z' = [0.6, 1.2]"
    )
    settings = sf.PretrainSettings(
        features=sf.HilpSettings(updates=100), ppo=sf.PpoSettings((32, 32), envs=32, rollouts=4), sample=512
    )
    monkeypatch.setattr("surefoot.training.continuous.ppo.DEFAULT_SETTINGS", settings)
    sf.train(world, tmp_path / "policy", reward="lift", steps=96, progress=False)
    sf.train(world, tmp_path / "policy", steps=576, resume=True, progress=False)
    policy = sf.load_policy(tmp_path / "policy")
    assert (policy.evidence["method"], list(policy.commands)) == ("ppo", ["z"])
    evaluation = sf.evaluate(world, "lift", policy, episodes=16)
    assert evaluation["policy"].mean > 2 * evaluation.hold_still_returns.mean()


def test_command_without_setpoint_is_rejected(make_arm, tmp_path):
    world = make_arm(
        "[tasks]\nlift = 'near(hand.z, 0.9, 0.2) - 0.001 * abs(elbow.vel - v)'\n[commands]\nv = [-1, 1]\n"
        "[ranges]\n'hand.z' = [0.6, 1.2]"
    )
    with pytest.raises(sf.SurefootError, match=r"the command v sets none of the task signals hand\.z"):
        sf.train(world, tmp_path / "policy", reward="lift", progress=False)
    assert not (tmp_path / "policy").exists()


def test_reward_of_physical_signal_gives_policy_of_plain_world(make_arm, tmp_path):
    world = make_arm("hardware = false").vary(gravity=5)
    settings = sf.TrainSettings(episodes=2)
    policy = sf.train(world, tmp_path / "policy", reward="-power", steps=1, settings=settings, progress=False)
    assert policy.world.signal_columns == world.signal_columns
    assert "--vary gravity=5 " in policy.evidence["command"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("walker", "needs --reward: an expression or a task of walker, such as stand"),
        ("walker --reward wakl", "did you mean 'walk'"),
        ("walker --reward walk --pixels", "no images to learn from; leave out --pixels"),
        ("walker --reward walk --entropy 0.1", "--entropy does not apply to this robot"),
        ("so101 --reward reach --horizon 10", "--horizon does not apply to this robot"),
    ],
)
def test_invalid_arguments_print_one_line_and_write_nothing(run_cli, tmp_path, arguments, message):
    status, _, stderr = run_cli("train", *arguments.split(), "-o", "policy")
    assert (status, stderr.count("\n")) == (2, 1)
    assert message in stderr
    assert not list(tmp_path.iterdir())
