import numpy as np
import torch

import surefoot as sf
from surefoot.nn import Normalizer, limit_torch_threads
from surefoot.training.modules.numpy_conversion import to_numpy_mlp
from surefoot.training.off_policy.replay_buffer import ReplayBuffer
from surefoot.training.pretraining.hilp import HilpRepresentation


def test_feature_distance_on_a_chain_is_the_discounted_step_count(arm, add_episode):
    num_states = len(arm.critic_observation)
    states = np.eye(num_states, dtype=np.float32)
    buffer = ReplayBuffer(arm, capacity=num_states, embedding_dim=1)
    add_episode(buffer, states)
    settings = sf.HilpSettings(
        dimensions=4, hidden=(32,), horizon=10.0, expectile=0.9, readout=0.0, updates=900
    )
    representation = HilpRepresentation(num_states, settings, torch.Generator().manual_seed(0))
    with limit_torch_threads(1):
        representation.fit(
            buffer, Normalizer(num_states), states, torch.zeros(num_states, 4), np.random.default_rng(0)
        )
    features = to_numpy_mlp(representation.encoder.network)(states)
    expected = (1 - 0.9 ** np.arange(num_states)) / (1 - 0.9)
    np.testing.assert_allclose(np.linalg.norm(features - features[-1], axis=1)[::-1], expected, atol=0.35)
