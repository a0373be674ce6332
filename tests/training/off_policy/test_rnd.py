import numpy as np

import surefoot as sf
from surefoot.training.off_policy.rnd import RndTrainer


def test_prediction_error_falls_only_at_visited_states():
    trainer = RndTrainer(sf.make_world("point-maze"), 2, seed=0)
    visited_obs = trainer.replay_buffer.critic_observations[: len(trainer.replay_buffer)].copy()
    unvisited_obs = visited_obs + np.float32([4, 4, 0, 0])
    initial_error = trainer.objective.compute_prediction_errors(visited_obs).mean()
    for _ in range(3):
        trainer.run_iteration()
    visited_error = trainer.objective.compute_prediction_errors(visited_obs).mean()
    unvisited_error = trainer.objective.compute_prediction_errors(unvisited_obs).mean()
    assert visited_error < min(initial_error, unvisited_error) / 5
