"""Prompting with run-time commands, checked against direct prompts and in the simulator."""

from dataclasses import replace

import numpy as np
import pytest

import surefoot as sf
from surefoot.common.commands import CommandSchedule
from surefoot.common.signals import Signals
from surefoot.evaluation.rollout import collect_rollout
from surefoot.policies.foundation.task_inference import TASK_INFERENCE_BY_KEY

TEMPLATE = "near(speed_x, {v}, 1) * near(height, {h}, 0.2)"
TASK = sf.Reward(TEMPLATE.format(v="v", h="h"), commands={"v": (-1, 2), "h": (0.9, 1.3)})


def run_constant_commands(policy, commands, num_steps):
    """Return the signals (num_steps + 1, num_envs) of one episode for each row of `commands`."""
    world = policy.world
    initial_states = world.sample_initial_states(np.random.default_rng(0), len(commands))
    schedule = CommandSchedule(policy.commands, np.array([commands]), num_steps)
    rollout = collect_rollout(world, policy, initial_states, num_steps, commands=schedule)
    return Signals(world.signal_columns, rollout.signals)


@pytest.mark.parametrize("key", ["state", "backward"])
def test_command_latents_match_direct_prompts(walker_model, key):
    model = replace(walker_model, task_inference=TASK_INFERENCE_BY_KEY[key])
    policy = model.prompt(TASK)
    commands = np.array([[-1, 0.9], [2, 1.3], [-0.37, 1.21], [0.8, 1.02], [1.6, 0.95]])
    expected_latents = np.stack([model.prompt(TEMPLATE.format(v=v, h=h)).latent for v, h in commands])
    cosines = np.mean(policy.compute_command_latents(commands) * expected_latents, axis=1)
    assert cosines.min() > 0.995
    assert policy.evidence["command_fit"] > 0.99


def test_walker_speed_follows_command():
    policy = sf.load("walker").prompt(sf.Reward("stand * near(speed_x, v, 1)", commands={"v": (-2, 2)}))
    speeds = np.array([-2, -1, 0, 1, 2])
    signals = run_constant_commands(policy, speeds.repeat(25)[:, None], 240)
    # At -2 m/s, episodes vary by about 0.3 m/s, and rounding differences change each one.
    mean_speeds = signals["speed_x"][120:].mean(axis=0).reshape(len(speeds), -1)
    np.testing.assert_allclose(np.median(mean_speeds, axis=1), speeds, atol=0.3)


def test_goal_conditioned_model_reaches_commanded_goals_around_walls():
    goal = sf.Goal({"puck.x": "x", "puck.y": "y"}, within=0.5, commands={"x": (0, 4), "y": (0, 4)})
    goals = np.array([[4, 0], [2, 2], [0, 4], [4, 4]])
    signals = run_constant_commands(sf.load("point-maze").prompt(goal), goals, 500)
    np.testing.assert_allclose(signals.stack(["puck.x", "puck.y"])[-1], goals, atol=0.4)


def test_function_reads_commands_like_signals(walker_model):
    commands = {"v": (-1, 2)}
    function_policy = walker_model.prompt(sf.Reward(lambda s: -abs(s.speed_x - s.v), commands=commands))
    expression_policy = walker_model.prompt(sf.Reward("-abs(speed_x - v)", commands=commands))
    obs = np.random.default_rng(0).normal(size=(3, 24))
    np.testing.assert_allclose(
        function_policy.step(obs, command=[0.3])[0], expression_policy.step(obs, command=[0.3])[0], atol=1e-5
    )


def test_partly_unreachable_range_is_noted(walker_model):
    policy = walker_model.prompt(sf.Reward("height > h", commands={"h": (0.5, 5)}))
    assert any("of the commands the reward is constant" in note for note in policy.evidence["notes"])


@pytest.mark.parametrize(
    ("source", "commands", "message"),
    [
        ("near(speed_x, height, 1)", {"height": (0, 1)}, "height has the name of a signal"),
        ("near(speed_x, walk, 1)", {"walk": (0, 1)}, "walk has the name of a task"),
        ("near(speed_x, pi, 1)", {"pi": (0, 1)}, "pi has the name of a constant"),
        ("near(speed_x, v, 1)", {"v": (0, 1), "h": (0, 1)}, "does not depend on the command h"),
        (lambda s: s.speed_x, {"v": (0, 1)}, "does not depend on the command v"),
        ("near(speed_x, v, h)", {"v": (0, 1)}, "unknown task or signal 'h'.*make it a command"),
        ("near(speed_x, v, 1)", {"v": 1}, "single value 1"),
        ("height > h", {"h": (50, 60)}, "constant .* at nearly all of h=50..60"),
    ],
)
def test_invalid_commands_raise(walker_model, source, commands, message):
    with pytest.raises(sf.SurefootError, match=message):
        walker_model.prompt(sf.Reward(source, commands=commands))
