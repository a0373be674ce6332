import numpy as np
import pytest
import torch
from torch import nn

import surefoot as sf

TEST_STATES = np.random.default_rng(1).normal(size=(50, 6)).astype(np.float32)


def make_diagonal_layer(diagonal, first_bias):
    layer = nn.Linear(2, 2)
    layer.weight.data = torch.diag(torch.tensor(diagonal)).float()
    layer.bias.data = torch.tensor([first_bias, 0.0])
    return layer


@pytest.mark.parametrize("map_name", ["saps", "ridge", "best"])
def test_map_inverts_known_rotation(agent_pair, run_modules, map_name):
    policy = sf.stitch(*agent_pair, map=map_name)
    expected = run_modules(agent_pair.target, TEST_STATES)
    np.testing.assert_allclose(policy.step(TEST_STATES[:, ::-1])[0], expected, atol=1e-3)
    assert policy.evidence["cosine"] > 0.999
    assert policy.evidence["agreement"] > 0.999
    assert "poor" not in str(policy)


def test_low_agreement_is_reported_as_poor(agent_pair):
    policy = sf.stitch(*agent_pair, map="naive")
    assert policy.evidence["poor"]
    assert "This stitch is poor" in str(policy)


def test_too_few_anchors_are_reported_as_poor(make_agent_pair):
    policy = sf.stitch(*make_agent_pair(num_anchors=7))
    assert policy.evidence["poor"]
    assert "too few" in str(policy)


def test_map_with_chance_agreement_is_not_selected():
    """The action depends on an input that the source encoder drops. The naive map always gives action 0."""
    full_encoder = make_diagonal_layer([1, 1], 0)
    partial_encoder = make_diagonal_layer([1, 0], 9)
    head = nn.Sequential(make_diagonal_layer([1, 1], 0), nn.Softmax(1))
    selected_maps = []
    highest_agreement_maps = []
    for seed in range(8):
        states = np.random.default_rng(seed).normal([0.5, 0], 1, (100, 2)).astype(np.float32)
        evidence = sf.stitch((partial_encoder, head), (full_encoder, head), (states, states)).evidence
        selected_maps.append(evidence["map"])
        highest_agreement_maps.append(max(evidence["trials"], key=lambda trial: trial["agreement"])["map"])
    assert "naive" in highest_agreement_maps
    assert "naive" not in selected_maps


def test_selection_uses_action_agreement_not_latent_error():
    """The controller reads one low-variance dimension that needs no map, and that ridge shrinks to zero."""
    signal, distractors, noise = np.random.default_rng(0).normal(size=(3, 60, 30))
    source_obs = np.column_stack([1e-3 * signal[:, 0], distractors]).astype(np.float32)
    target_obs = np.column_stack([1e-3 * signal[:, 0], noise - distractors]).astype(np.float32)
    head = nn.Linear(31, 1, bias=False)
    head.weight.data = 1000 * torch.eye(1, 31)
    agent = nn.Sequential(nn.Hardtanh(-9, 9), head)
    evidence = sf.stitch((agent, "0"), (agent, "0"), (source_obs, target_obs)).evidence
    trials = {trial["map"]: trial for trial in evidence["trials"]}
    assert evidence["map"] == "naive"
    assert trials["naive"]["cosine"] < 0 < trials["ridge"]["cosine"]


@pytest.mark.parametrize(
    "weights", [[[50, 0], [0, 1]], [[50, 1], [50, -1]]], ids=["small action dimension", "logit difference"]
)
def test_large_output_does_not_mask_error_in_small_one(weights):
    states = np.random.default_rng(0).normal(size=(300, 2)).astype(np.float32)
    head = nn.Linear(2, 2, bias=False)
    head.weight.data = torch.tensor(weights).float()
    agent = nn.Hardtanh(-9, 9), head
    assert sf.stitch(agent, agent, (states * np.float32([1, 0]), states)).evidence["agreement"] < 0.1


@pytest.mark.parametrize("num_anchors", [40, 400])
def test_unequal_latent_dims_and_underdetermined_fit(make_agent_pair, run_modules, num_anchors):
    (encoder, _), target, anchors = make_agent_pair(num_anchors)
    source = nn.Sequential(encoder, nn.Linear(16, 96)), nn.Linear(96, 2)
    policy = sf.stitch(source, target, anchors)
    expected = run_modules(target, TEST_STATES)
    np.testing.assert_allclose(policy.step(TEST_STATES[:, ::-1])[0], expected, atol=0.01)
    assert policy.evidence["widths"] == [96, 16]
    with pytest.raises(sf.SurefootError, match="equal dimension, and these have 96 and 16"):
        sf.stitch(source, target, anchors, map="naive")


class FrameStackAgent(nn.Module):
    """Encodes each of 4 frames by folding the stack into the batch, and unfolds it by the batch size."""

    def __init__(self, encoder):
        super().__init__()
        self.encoder = encoder
        self.flatten = nn.Flatten()
        self.head = nn.Linear(4 * 16, 3)

    def forward(self, obs):
        latents = self.encoder(obs.reshape(-1, obs.shape[-1]))
        return self.head(self.flatten(latents.view(obs.shape[0], 4, -1)))


@pytest.mark.parametrize("submodule", ["encoder", "flatten"])
def test_frames_of_a_stack_share_one_map(make_agent_pair, run_modules, submodule):
    """20 stacks are too few for a map of 64 dimensions, and enough for one of 16."""
    pair = make_agent_pair(num_anchors=480)
    source = FrameStackAgent(pair.source[0])
    target = FrameStackAgent(pair.target[0])
    source_obs, target_obs = (obs.reshape(-1, 4, 6) for obs in pair.anchors)
    arguments = (source, submodule), (target, submodule), (source_obs[:20], target_obs[:20])
    policy = sf.stitch(*arguments)
    assert policy.evidence["frames"] == 4
    assert policy.evidence["widths"] == [16, 16]
    for rows in (slice(20, 21), slice(20, None)):
        expected = run_modules([target], target_obs[rows])
        np.testing.assert_allclose(policy.step(source_obs[rows])[0], expected, atol=1e-3)
    assert sf.stitch(*arguments, frames=1).evidence["explained"] < 0.9
