from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch import nn


class AgentPair(NamedTuple):
    """The first three arguments of `stitch`. Each agent is (encoder module, controller module)."""

    source: tuple[nn.Module, nn.Module]
    target: tuple[nn.Module, nn.Module]
    anchors: tuple[np.ndarray, np.ndarray]


class LambdaModule(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, inputs):
        return self.function(inputs)


class ResidualActorCritic(nn.Module):
    """Has a skip connection, and a value head on the input, as in Stable-Baselines3's export guide."""

    def __init__(self):
        super().__init__()
        self.first = nn.Linear(6, 8)
        self.inner = nn.Linear(8, 8)
        self.last = nn.Linear(8, 2)
        self.value = nn.Linear(6, 1)

    def forward(self, obs):
        hidden = self.first(obs).relu()
        return self.last(hidden + self.inner(hidden)), self.value(obs)


@pytest.fixture
def make_agent_pair():
    """The source's 6 observations are the target's reversed, and its 16 latents are rotated and shifted."""

    def create_pair(num_anchors=400):
        torch.manual_seed(0)
        encoder = nn.Sequential(nn.Linear(6, 16), nn.Tanh())
        reversal = nn.Linear(6, 6, bias=False)
        rotation = nn.Linear(16, 16)
        reversal.weight.data = torch.eye(6).flip(0)
        nn.init.orthogonal_(rotation.weight)
        heads = [nn.Sequential(nn.Linear(16, 12), nn.ReLU(), nn.Linear(12, 3)) for _ in range(2)]
        states = np.random.default_rng(0).normal(size=(num_anchors, 6)).astype(np.float32)
        return AgentPair(
            source=(nn.Sequential(reversal, encoder, rotation), heads[0]),
            target=(encoder, heads[1]),
            anchors=(states[:, ::-1], states),
        )

    return create_pair


@pytest.fixture
def agent_pair(make_agent_pair):
    return make_agent_pair()


@pytest.fixture
def run_modules():
    """Returns the output of a sequence of modules for a NumPy batch."""

    def compute_output(modules, obs):
        with torch.no_grad():
            return nn.Sequential(*modules)(torch.tensor(np.ascontiguousarray(obs))).numpy()

    return compute_output


@pytest.fixture
def make_lambda_module():
    return LambdaModule


@pytest.fixture
def residual_network():
    return ResidualActorCritic()
