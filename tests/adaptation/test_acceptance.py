import numpy as np
import pytest

import surefoot as sf
from surefoot.adaptation.acceptance import compare_policies, find_worse_commands
from surefoot.common.commands import NO_COMMANDS, CommandSchedule, CommandSpec
from surefoot.evaluation.rollout import collect_rollout
from surefoot.evaluation.task_failure import ConstantPolicy

NUM_EPISODES = 12
SPLAYED_LEGS = [-1.6, -1.6, 1.6, 1.6]  # targets in rad, at which the trunk rests on the floor
BENT_LEGS = [-0.3, -0.3, 0.3, 0.3]


def run_acceptance_test(world, num_falls, nominal_world=None):
    """Compare a standing prompt with a candidate that crouches, and falls in `num_falls` episodes."""
    world = world.with_physical_signals()
    prompt = ConstantPolicy(world, np.array([BENT_LEGS]) / 3)
    candidate = ConstantPolicy(
        world, np.array([SPLAYED_LEGS] * num_falls + [BENT_LEGS] * (NUM_EPISODES - num_falls))
    )
    original = ConstantPolicy(nominal_world or world, np.array([BENT_LEGS]) / 3)
    initial_states = np.tile(np.append(world.home_qpos, np.zeros(world.model.nv)), (NUM_EPISODES, 1))
    rollouts = [
        collect_rollout(world, policy, initial_states, world.episode_steps) for policy in (prompt, candidate)
    ]
    commands = CommandSchedule(NO_COMMANDS, np.zeros((1, NUM_EPISODES, 0)), world.episode_steps)
    test = compare_policies(sf.Reward("hl.pos > 0.25"), original, world, *rollouts, commands)
    assert test.gain.low > 0
    return test


@pytest.mark.parametrize(("num_falls", "is_passed"), [(0, True), (3, True), (4, False)])
def test_higher_return_with_clearly_more_falls_is_rejected(make_legged_world, num_falls, is_passed):
    test = run_acceptance_test(make_legged_world(), num_falls)
    assert test.is_passed == is_passed
    assert f"fell in {num_falls} of 12 episodes" in test.describe_failure()


def test_falls_are_allowed_if_prompt_has_them_in_nominal_dynamics(make_legged_world):
    world = make_legged_world()
    assert run_acceptance_test(world, 12, nominal_world=world.vary(strength=0.01, gravity=30)).is_passed


@pytest.mark.parametrize("settings", ["start = 'tumbled'", "posture = {}"])
def test_fall_check_needs_standing_start_and_posture(make_legged_world, settings):
    assert run_acceptance_test(make_legged_world(settings), 12).is_passed


@pytest.mark.parametrize(("loss", "expected_commands"), [(0.2, {"v": (1, 2)}), (0.01, None)])
def test_loss_in_one_third_of_command_range_is_found_despite_mean_gain(loss, expected_commands):
    rng = np.random.default_rng(0)
    commands = CommandSchedule.sample(CommandSpec({"h": (0, 1), "v": (-1, 2)}), rng, NUM_EPISODES, 600, 0.02)
    baseline_rewards = rng.random((600, NUM_EPISODES))
    gains = np.where(commands.expand_to_frames(600)["v"][1:] > 1, -loss, 0.5)
    assert gains.mean() > 0.2
    assert find_worse_commands(baseline_rewards, baseline_rewards + gains, commands) == expected_commands
