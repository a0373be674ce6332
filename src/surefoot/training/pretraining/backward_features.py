"""The backward features B, and the parts of a TD target that the forward-backward agents share."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from surefoot.nn import MLP
from surefoot.training.off_policy.critic_losses import TransitionBatch

SELF_TRANSITION_DISCOUNT = 0.6


class InputMask(nn.Module):
    """Sets to zero the inputs where `mask` (input_dim,) is false."""

    def __init__(self, mask: np.ndarray) -> None:
        super().__init__()
        self.mask = nn.Buffer(torch.from_numpy(mask).float(), persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs * self.mask


def compute_backward_features(network: MLP, critic_obs: Tensor, norm: float) -> Tensor:
    """Return B of `critic_obs`, as (batch_size, D) with rows of length `norm`."""
    return norm * functional.normalize(network(critic_obs)[0], dim=1)


def compute_self_transition_discounts(batch: TransitionBatch) -> Tensor:
    """Return the extra discounts (batch_size,), which are below 1 where the state did not change.

    TD treats each attempt to cross a wall that only some layouts have as an independent trial, and would
    otherwise expect one to succeed.
    """
    is_self_transition = (batch.critic_obs == batch.next_critic_obs).all(dim=1)
    return torch.where(is_self_transition, SELF_TRANSITION_DISCOUNT, 1.0)
