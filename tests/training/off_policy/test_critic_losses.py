import numpy as np
import torch

from surefoot.training.off_policy.critic_losses import compute_bootstrap_values, sum_discounted_rewards


def test_n_step_return_bootstraps_at_time_limit_but_not_at_termination():
    discount = 0.9
    value = 1 / (1 - discount)  # of a reward of 1 at every step
    step_mask = torch.tensor([[1.0, 1, 1], [1, 0, 0], [1, 0, 0]])
    terminated = torch.tensor([False, False, True])
    rewards, discounts = sum_discounted_rewards(torch.ones(3, 3, 1), step_mask, discount)
    bootstrap_values = compute_bootstrap_values(
        torch.full((3, 1, 1), value), torch.ones(3, 1), terminated, discount
    )
    returns = rewards + discounts * bootstrap_values
    np.testing.assert_allclose(returns[:, 0], [value, value, 1 - discount * value], rtol=1e-6)
