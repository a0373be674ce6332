import itertools
from unittest import mock

import numpy as np
import pytest

import surefoot as sf
from surefoot.benchmark.protocol_job import Trial
from surefoot.benchmark.protocols import variants

START_CELL = (1, 1)
GOAL_CELL = (4, 7)
GOAL_TASK = "reach_4_7"


@pytest.fixture(scope="module")
def maze_model_path(tmp_path_factory):
    settings = sf.PretrainSettings(
        features=sf.HilpSettings(dimensions=8, hidden=(16,)),
        agent=sf.AgentSettings(critic=(32,)),
        belief=sf.BeliefSettings(updates=2),
        capacity=20_000,
        updates=2,
    )
    directory = tmp_path_factory.mktemp("maze") / "model"
    sf.pretrain("doors", directory, method="belief-fb", steps=2, settings=settings, progress=False)
    return str(directory)


def compute_hitting_probability(walls, num_steps):
    """Return the exact probability that a uniform random walk reaches the goal within `num_steps`."""
    occupancy = np.zeros(walls.shape)
    occupancy[START_CELL] = 1
    for _ in range(num_steps):
        occupancy = sum(
            np.roll(occupancy, shift, axis) * ~walls + occupancy * np.roll(walls, -shift, axis)
            for shift, axis in itertools.product((1, -1), (0, 1))
        )
        occupancy /= 4
        occupancy[GOAL_CELL] = 0
    return 1 - occupancy.sum()


def test_random_control_matches_markov_chain_success_rate(maze_model_path):
    world = sf.make_world("doors")
    expected = [
        compute_hitting_probability(type(world).generate_walls(variant), world.episode_steps)
        for variant in world.held_out_variants
    ]
    rewards, _ = variants.protocol(Trial(maze_model_path, None, None, GOAL_TASK, 0, 400), control="random")
    np.testing.assert_allclose(rewards.max(axis=0).mean(axis=0), expected, atol=0.05)
    assert np.ptp(expected) > 0.1


def test_alignment_turns_latent_towards_belief(maze_model_path):
    trial = Trial(maze_model_path, None, None, GOAL_TASK, 0, 1)
    with mock.patch.object(variants, "collect_rollout", wraps=variants.collect_rollout) as spy:
        variants.protocol(trial, history=30, alignment=1e4)
    policy = spy.call_args.args[1]
    directions = policy.context[:, :8] / np.linalg.norm(policy.context[:, :8], axis=1, keepdims=True)
    np.testing.assert_allclose(policy.latent, 8**0.5 * directions, atol=0.01)


def test_shuffled_control_uses_context_of_another_variant(maze_model_path):
    trial = Trial(maze_model_path, None, None, GOAL_TASK, 0, 2)
    contexts = {}
    for control in ("none", "shuffled"):
        with mock.patch.object(variants, "collect_rollout", wraps=variants.collect_rollout) as spy:
            _, evidence = variants.protocol(trial, history=30, control=control)
        assert evidence["target_steps"] == 30
        world, policy, *_ = spy.call_args.args  # the last rollout is the evaluation
        contexts[control] = policy.context
    source_rows = (contexts["shuffled"][:, None] == contexts["none"]).all(axis=-1).argmax(axis=1)
    assert (world.dynamics[source_rows] != world.dynamics).all()
    assert len(set(source_rows)) == len(source_rows)
    with pytest.raises(sf.SurefootError, match="did you mean 'shuffled'"):
        variants.protocol(trial, control="shufled")
