import gymnasium
import numpy as np
import pytest

import surefoot as sf
from surefoot.stitching import anchor_collection


@pytest.fixture(autouse=True)
def reduce_num_envs(monkeypatch):
    monkeypatch.setattr(anchor_collection, "NUM_ENVS", 3)


@pytest.mark.parametrize("world_name", ["car-racing", "lunar-lander"])
def test_render_recolor_and_replay_give_same_anchors(world_name):
    world = sf.make_world(world_name)
    rendered, recolored, replayed = (
        sf.anchors(world.vary(look="red"), world, by=method, count=30)
        for method in anchor_collection.ANCHOR_METHODS
    )
    look_difference = np.abs(rendered.encoder_obs - rendered.controller_obs.astype(int)).mean()
    assert rendered.encoder_obs.shape == (30, 96, 96, 3)
    assert look_difference > 20
    np.testing.assert_array_equal(replayed.encoder_obs, rendered.encoder_obs)
    np.testing.assert_array_equal(recolored.controller_obs, rendered.controller_obs)
    assert np.abs(recolored.encoder_obs - rendered.encoder_obs.astype(int)).mean() < 0.02 * look_difference
    assert not replayed.notes


def test_recoloring_rejects_different_camera():
    world = sf.make_world("car-racing")
    with pytest.raises(sf.SurefootError, match="more than their colors"):
        sf.anchors(world.vary(look="far"), world, by="recolour", count=10)


def test_replay_rejects_different_gravity():
    world = sf.make_world("lunar-lander")
    with pytest.raises(sf.SurefootError, match="the replay diverges after 0 steps"):
        sf.anchors(world, world.vary(gravity=-3), by="replay", count=10)


class PerturbedPendulum(gymnasium.ObservationWrapper):
    """A pendulum with doubled observations, whose velocity is perturbed at `perturbation_step`."""

    def __init__(self, perturbation_step):
        super().__init__(gymnasium.make("Pendulum-v1"))
        self.perturbation_step = perturbation_step

    def step(self, action):
        if self.env.get_wrapper_attr("_elapsed_steps") == self.perturbation_step:
            self.unwrapped.state[1] += 1
        return super().step(action)

    def observation(self, obs):
        return 2 * obs


@pytest.mark.parametrize(("perturbation_step", "num_notes"), [(60, 1), (None, 0)])
def test_replay_is_truncated_at_divergence(perturbation_step, num_notes):
    anchors = sf.anchors(lambda: PerturbedPendulum(perturbation_step), "Pendulum-v1", by="replay", count=100)
    np.testing.assert_array_equal(anchors.encoder_obs, 2 * anchors.controller_obs)
    assert len(anchors) == 100
    assert len(anchors.notes) == num_notes
    assert all("30%" in note for note in anchors.notes)


def test_unverifiable_replay_adds_note():
    def make_doubled_cartpole():
        return gymnasium.wrappers.TransformObservation(
            gymnasium.make("CartPole-v1"), lambda obs: 2 * obs, None
        )

    (note,) = sf.anchors(make_doubled_cartpole, "CartPole-v1", by="replay", count=10).notes
    assert "cannot show whether the replay diverged" in note


def test_anchors_exclude_evaluation_initial_states():
    world = sf.make_world("Pendulum-v1")
    initial_states = world.sample_initial_states(np.random.default_rng(0), 20)
    evaluation_obs = world.create_env(20).reset(initial_states).states[:, :3]
    anchor_obs = sf.anchors(world, world, by="replay", count=150).controller_obs
    assert np.abs(anchor_obs[:, None] - evaluation_obs).sum(axis=-1).min() > 1e-4
