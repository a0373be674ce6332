import itertools

import numpy as np
import torch

from surefoot.adaptation.baselines import pad
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.policies.onnx.graph_policy import GraphPolicy

LEARNING_RATE = 0.05


def make_random_mlp(rng, *sizes):
    layers = (
        (rng.standard_normal(shape, np.float32) / 2, rng.standard_normal(shape[1], np.float32))
        for shape in itertools.pairwise(sizes)
    )
    return NumpyMLP(tuple(layers))


def test_graph_gradient_step_matches_autograd(arm, monkeypatch):
    monkeypatch.setattr(pad, "MAX_GRADIENT_NORM", 1e-6)  # so each encoding's gradient is normalized
    rng = np.random.default_rng(0)
    actor = make_random_mlp(rng, 4, 12, 2)
    inverse_model = make_random_mlp(rng, 24, 9, 2)
    obs_mean, obs_std = rng.uniform(0.5, 1, (2, 4)).astype(np.float32)
    policy = GraphPolicy(
        arm, pad.build_pad_graph(arm, actor, inverse_model, obs_mean, obs_std, LEARNING_RATE)
    )
    observations = rng.standard_normal((2, 1, 4), np.float32)
    first_obs, second_obs = observations
    first_action, memory = policy.step(first_obs)
    np.testing.assert_allclose(arm.normalize_actions(first_action), np.tanh(actor(first_obs)), atol=1e-5)

    preactivations = [
        torch.tensor(NumpyMLP(actor.layers[:1])(obs), requires_grad=True) for obs in observations
    ]
    encoding, next_encoding = map(torch.relu, preactivations)
    (w1, b1), (w2, b2) = (map(torch.tensor, layer) for layer in inverse_model.layers)
    predicted_action = (torch.cat([encoding, next_encoding - encoding], 1) @ w1 + b1).relu() @ w2 + b2
    loss = (predicted_action - torch.tensor(arm.normalize_actions(first_action))).square().sum()
    gradients = torch.autograd.grad(loss, preactivations)
    inputs = [np.append((obs - obs_mean) / obs_std, 1) for obs in observations]
    weight_delta = -LEARNING_RATE * sum(
        np.outer(layer_input, gradient / gradient.norm())
        for layer_input, gradient in zip(inputs, gradients, strict=True)
    )
    adapted_encoding = np.maximum(preactivations[1].detach().numpy() + inputs[1] @ weight_delta, 0)
    expected = np.tanh(NumpyMLP(actor.layers[1:])(adapted_encoding))
    assert np.abs(expected - np.tanh(actor(second_obs))).max() > 1e-3
    np.testing.assert_allclose(arm.normalize_actions(policy.step(second_obs, memory)[0]), expected, atol=1e-4)
    np.testing.assert_allclose(policy.step(first_obs, memory, np.array([True]))[0], first_action, atol=1e-6)
