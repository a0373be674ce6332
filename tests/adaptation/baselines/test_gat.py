from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import scipy.stats
import torch

import surefoot as sf
from surefoot.adaptation.baselines import gat
from surefoot.adaptation.target_logs import TargetLogs
from surefoot.logs.preprocessing import iterate_logs
from surefoot.policies.exploration import CorrelatedRandomPolicy
from surefoot.policies.numpy_mlp import NumpyMLP


class SliderEnv(gymnasium.Env):
    """A first-order system whose input is the action plus `action_bias`."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, action_bias=0.0):
        self.action_bias = action_bias

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-1, 1, 1)
        self.step_count = 0
        return self.position, {}

    def step(self, action):
        self.position = 0.9 * self.position + 0.1 * (action + self.action_bias)
        self.step_count += 1
        return self.position, 0.0, False, self.step_count == 50, {}


@pytest.mark.parametrize(("adapter", "expected_fraction"), [(gat.adapt_by_gat, 1), (gat.adapt_by_ugat, 0.7)])
def test_grounding_cancels_action_bias(adapter, expected_fraction):
    world = sf.make_world(SliderEnv())
    actor = NumpyMLP(((np.float32([[-0.3]]), np.float32([0])),))
    prompt = sf.LatentPolicy(world, actor, np.zeros(0), np.zeros(0))
    log = sf.record(SliderEnv(0.3), CorrelatedRandomPolicy(world, np.random.default_rng(0)), 2000)
    problem = sf.Problem(
        model=SimpleNamespace(world=world),  # GAT reads nothing else of the model
        reward=sf.Reward("reward"),
        prompt=prompt,
        target_logs=TargetLogs(iterate_logs(log, None), world),
        settings=sf.AdaptSettings(grounding=1.0, accepted=0.7),
    )
    obs = log.observations[log.transition_indices]
    corrections = adapter(problem).policy.step(obs)[0] - prompt.step(obs)[0]
    is_corrected = np.abs(corrections) > 1e-4
    assert is_corrected.mean() == pytest.approx(expected_fraction, abs=0.01)
    assert np.median(corrections[is_corrected]) == pytest.approx(-0.3, abs=0.06)


def test_evidential_loss_matches_monte_carlo_marginal_likelihood(monkeypatch):
    monkeypatch.setattr(gat, "EVIDENCE_PENALTY_WEIGHT", 0.0)
    outputs = torch.tensor([[0.2, 0.5, 1.0, -0.3]])
    rng = np.random.default_rng(0)
    nu, alpha, beta = (torch.nn.functional.softplus(outputs[0, 1:]) + gat.SOFTPLUS_OFFSET).tolist()
    variances = scipy.stats.invgamma(alpha + 1, scale=beta).rvs(200_000, rng)
    density = scipy.stats.norm(rng.normal(0.2, np.sqrt(variances / nu)), np.sqrt(variances)).pdf(1.1).mean()
    loss = gat.compute_evidential_loss(outputs, torch.tensor([[1.1]]))
    assert loss.item() == pytest.approx(-np.log(density), abs=0.02)
