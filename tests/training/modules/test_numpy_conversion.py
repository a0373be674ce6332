import numpy as np
import pytest
import torch

from surefoot.nn import Learner, Normalizer, create_ensemble_mlp
from surefoot.training.modules.numpy_conversion import load_numpy_mlps, to_numpy_mlp


@pytest.mark.parametrize("sizes", [[5, 16, 16, 3], [5, 16, 1], [5, 1]])
def test_numpy_mlp_matches_network_and_normalizer(sizes):
    network = create_ensemble_mlp(sizes, torch.Generator().manual_seed(0))
    raw_inputs = np.random.default_rng(0).normal(3, 2, (20, 5)).astype(np.float32)
    normalizer = Normalizer(5)
    normalizer.fit(raw_inputs)
    expected = network(normalizer(raw_inputs))[0].detach()
    np.testing.assert_allclose(to_numpy_mlp(network, normalizer)(raw_inputs), expected, atol=0.01)


def test_loading_numpy_mlps_restores_every_ensemble_member():
    source = create_ensemble_mlp([5, 16, 3], torch.Generator().manual_seed(0), ensemble_size=2)
    learner = Learner([5, 16, 3], torch.Generator().manual_seed(1), ensemble_size=2)
    load_numpy_mlps(learner, [to_numpy_mlp(source, member_index=index) for index in range(2)])
    for network in (learner.network, learner.target_network):
        torch.testing.assert_close(network.state_dict(), source.state_dict(), rtol=0, atol=0)
