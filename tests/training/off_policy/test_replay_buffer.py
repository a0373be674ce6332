import numpy as np

from surefoot.training.off_policy.replay_buffer import ReplayBuffer


def test_windows_stay_within_an_episode_after_wraparound(arm, add_episode):
    buffer = ReplayBuffer(arm, capacity=50, embedding_dim=1)
    rng = np.random.default_rng(0)
    episode_ids = buffer.critic_observations[:, 0]
    steps = buffer.critic_observations[:, 1]
    for episode_id in range(40):
        num_rows = rng.integers(1 + (episode_id == 0), 12)
        critic_obs = np.zeros((num_rows, len(arm.critic_observation)))
        critic_obs[:, 0] = episode_id
        critic_obs[:, 1] = np.arange(num_rows)
        add_episode(buffer, critic_obs)
        start_indices, next_indices, step_mask = buffer.get_windows(buffer.sample_indices(rng, 200), 4)
        assert (episode_ids[next_indices] == episode_ids[start_indices, None]).all()
        assert (steps[next_indices] == steps[start_indices, None] + step_mask.cumsum(axis=1)).all()
        assert step_mask[:, 0].all()
        assert (
            episode_ids[buffer.get_future_indices(start_indices, 1000)] == episode_ids[start_indices]
        ).all()
