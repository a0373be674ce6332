import numpy as np
import pytest
import torch

from surefoot.training.pretraining.meta_dynamic import compute_contrastive_loss


def test_contrastive_loss_of_orthogonal_signatures():
    """Each set has one positive at a cosine of 1, and two negatives at 0."""
    loss = compute_contrastive_loss(3 * torch.eye(2).expand(2, 2, 2))
    assert loss.item() == pytest.approx(np.log(1 + 2 * np.exp(-1 / 0.2)), rel=1e-4)
