from dataclasses import replace

import numpy as np
import pytest

import surefoot as sf
from surefoot.training.off_policy.replay_buffer import Experience


@pytest.fixture
def tiny_settings(small_settings, monkeypatch):
    """Settings that pretrain in a fraction of a second, for tests in which the model need not learn."""
    monkeypatch.setattr("surefoot.training.pretraining.feature_objective.NUM_FIT_SAMPLES", 2048)
    monkeypatch.setattr("surefoot.training.pretraining.meta_dynamic.NUM_EPISODES", 4)
    monkeypatch.setattr("surefoot.training.belief.base.NUM_NORMALIZER_SAMPLES", 4096)
    monkeypatch.setattr("surefoot.training.belief.base.CALIBRATION_BATCH_SIZE", 32)
    return replace(
        small_settings,
        features=replace(small_settings.features, updates=4),
        belief=sf.BeliefSettings(window=10, updates=4),
        updates=2,
        skills=64,
        capacity=2000,
        sample=512,
        signature_updates=1,
    )


@pytest.fixture
def add_episode():
    """A function that adds one episode with the given critic observations to a replay buffer of the arm."""

    def add(replay_buffer, critic_obs):
        num_rows = len(critic_obs)
        episode = sf.Episodes(
            observations=critic_obs,
            actions=np.zeros((num_rows, 2)),
            states=np.zeros((num_rows, 4)),
            terminals=np.arange(num_rows) == num_rows - 1,
            absorbing=np.zeros(num_rows, dtype=bool),
            state_layout=replay_buffer.world.state_layout,
            period=0.025,
        )
        replay_buffer.add(Experience(episode, critic_obs))

    return add
