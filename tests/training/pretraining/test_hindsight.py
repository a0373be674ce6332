"""Hindsight goals, and the inputs of B."""

import numpy as np

import surefoot as sf
from surefoot import registry
from surefoot.training.pretraining.hindsight import MIN_LOOP_STEPS, count_loop_free_steps
from surefoot.training.pretraining.trainer import Pretrainer


def create_trainer(**fb_settings):
    settings = sf.PretrainSettings(fb=sf.FbSettings(**fb_settings), capacity=8000)
    trainer = Pretrainer(sf.make_world("point-mass"), registry.resolve_pretraining_method("fb"), settings, 0)
    trainer.fill_replay_buffer(None)
    return trainer


def test_loop_free_steps_equal_brute_force_count():
    cells = np.random.default_rng(0).integers(-1, 2, (300, 2)).cumsum(axis=0) // 2
    remaining_steps = np.tile(np.arange(50)[::-1], 6)

    def count_steps(start):
        last_visits = {}
        for row in range(start, start + remaining_steps[start] + 1):
            if row - last_visits.get(tuple(cells[row]), row) > MIN_LOOP_STEPS:
                return row - 1 - start
            last_visits[tuple(cells[row])] = row
        return remaining_steps[start]

    expected = [count_steps(start) for start in range(len(cells))]
    assert (expected < remaining_steps).any()
    assert count_loop_free_steps(cells, remaining_steps).tolist() == expected


def test_hindsight_latents_embed_later_states_of_the_episode():
    trainer = create_trainer(goals=1, hindsight=1)
    buffer = trainer.replay_buffer
    rng = np.random.default_rng(0)
    windows = buffer.get_windows(buffer.sample_indices(rng, 50), 1)
    latents, _ = trainer.objective.label_windows(buffer, windows, np.zeros((50, 0)), rng)
    future_obs = buffer.critic_observations[buffer.get_windows(windows.start_indices, 100).next_indices]
    embeddings = trainer.objective.task_inference.normalize_embeddings(
        trainer.objective.export_encoder()(future_obs)
    )
    assert np.abs(embeddings - latents[:, None]).max(axis=2).min(axis=1).max() < 0.05


def test_backward_features_read_only_signals_with_ranges():
    objective = create_trainer(inputs="ranges").objective
    critic_obs = np.random.default_rng(0).random((4, len(objective.world.critic_observation)), np.float32)
    critic_obs[:3, -2:] = 3  # the row and the column
    features = objective.export_encoder()(critic_obs)
    np.testing.assert_allclose(features[1:3], features[:2], atol=1e-6)
    assert np.abs(features[3] - features[0]).max() > 0.01
    training_features = objective.backward_map.target_network(objective.normalizer(critic_obs))[0]
    np.testing.assert_allclose(features, training_features, atol=0.01)
