import gymnasium
import numpy as np

import surefoot as sf
from surefoot.training.on_policy.ppo import GAE_LAMBDA, compute_gae


class MovingSpotEnv(gymnasium.Env):
    """A spot moves left or right, and the action that equals its direction is rewarded."""

    observation_space = gymnasium.spaces.Box(0, 255, (16, 16), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.direction = self.np_random.integers([4, 2])
        self.num_steps = 0
        return self.step(0)[0], {}

    def step(self, action):
        self.position = (self.position + 2 * self.direction - 1) % 4
        self.num_steps += 1
        image = np.zeros((16, 16), np.uint8)
        image[6:10, 4 * self.position : 4 * self.position + 4] = 255
        return image, float(action == self.direction), False, self.num_steps > 20, {}


def test_gae_terminal_state_cuts_bootstrap():
    """The first episode terminates after two steps, and the second reaches a time limit after one."""
    rewards = np.array([[1.0, 2.0], [3.0, 0.0]])
    values = np.array([4.0, 5.0, 6.0])
    advantages = compute_gae(rewards, values, np.array([2, 1]), np.array([True, False]), discount=0.5)
    last_td_error = 3 - 5
    expected = [1 + 0.5 * 5 - 4 + 0.5 * GAE_LAMBDA * last_td_error, last_td_error, 2 + 0.5 * 6 - 6]
    np.testing.assert_allclose(advantages, expected)


def test_ppo_learns_from_state(tmp_path):
    policy = sf.train(
        "CartPole-v1", tmp_path, steps=400, settings=sf.TrainSettings(episodes=8), progress=False
    )
    assert sf.evaluate("CartPole-v1", "reward", policy, episodes=4)["policy"].mean > 120  # random gets 22


def test_ppo_learns_motion_from_stacked_frames(tmp_path):
    settings = sf.TrainSettings(frames=2, horizon=2.0, latent=16)
    policy = sf.train(MovingSpotEnv, tmp_path, steps=120, settings=settings, progress=False)
    assert policy.observes_images
    assert sf.evaluate(MovingSpotEnv, "reward", policy)["policy"].mean > 18  # random gets 10
