from dataclasses import replace

import numpy as np
import pytest
import torch

import surefoot as sf
from surefoot.adaptation.baselines import found_adapt
from surefoot.policies.foundation import reward_regression
from surefoot.policies.foundation.reward_regression import RegressionMoments
from surefoot.policies.foundation.task_inference import BackwardInference

LATENT_DIM = 6


def sample_regression_data(num_samples, rng):
    """Return random features (num_samples, LATENT_DIM) and rewards (num_samples,)."""
    return rng.normal(size=(num_samples, LATENT_DIM)), rng.normal(size=num_samples)


def test_joint_regression_equals_stacked_least_squares(monkeypatch):
    monkeypatch.setattr(reward_regression, "RIDGE", 0.0)
    rng = np.random.default_rng(0)
    source_features, source_rewards = sample_regression_data(300, rng)
    target_features, target_rewards = sample_regression_data(80, rng)
    weight = 5
    expected = np.linalg.lstsq(
        np.vstack([source_features, weight**0.5 * target_features]),
        np.append(source_rewards, weight**0.5 * target_rewards),
    )[0]
    source_moments = RegressionMoments.from_samples(source_features, source_rewards, 0)
    target_moments = RegressionMoments.from_samples(target_features, target_rewards, 0)
    actual = source_moments.add_weighted(target_moments, weight * 80 / 300).solve()
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_residual_adapter_starts_as_identity_and_matches_autograd():
    rng = np.random.default_rng(0)
    initial_latent, latent_gradient = rng.normal(size=(2, LATENT_DIM))
    adapter = found_adapt.ResidualAdapter(initial_latent, rng.normal(size=4), rng)
    np.testing.assert_array_equal(adapter.forward(), initial_latent)

    adapter.parameters += rng.normal(size=adapter.parameters.shape) / 10
    adapter.forward()
    hidden_layer = torch.tensor(adapter._hidden_layer, requires_grad=True)
    output_layer = torch.tensor(adapter._output_layer, requires_grad=True)
    activations = torch.tanh(hidden_layer @ torch.tensor(adapter._input))
    residual = adapter._output_scale * output_layer @ torch.nn.functional.pad(activations, (0, 1), value=1.0)
    residual.backward(torch.tensor(latent_gradient))
    expected = np.append(hidden_layer.grad, output_layer.grad)
    np.testing.assert_allclose(adapter.backward(latent_gradient), expected, atol=1e-12)


@pytest.mark.parametrize("anchor_weight", [0.0, 2.0])
def test_residual_adapter_converges_to_least_squares_on_log(anchor_weight):
    rng = np.random.default_rng(0)
    moments = RegressionMoments.from_samples(*sample_regression_data(80, rng), 0)
    initial_latent = np.full(LATENT_DIM, 0.1)
    latents, losses = found_adapt.train_residual_adapter(
        initial_latent, np.ones(4), moments, anchor_weight, rng, num_updates=1500
    )
    expected = np.linalg.solve(
        moments.gram + anchor_weight * np.eye(LATENT_DIM), moments.cross + anchor_weight * initial_latent
    )
    np.testing.assert_allclose(latents[-1], expected, atol=2e-3)
    assert losses[-1] < losses[0]


def test_signature_is_permutation_invariant_and_separates_dynamics(walker_model):
    world = walker_model.world

    def collect_embeddings(gravity, seed):
        log = sf.collect(world.vary(gravity=gravity), 3000, model=walker_model, seed=seed)
        return walker_model.encoder(
            world.compute_signals(log.states, log.actions).stack(world.critic_observation)
        )

    def compute_signature(embeddings):
        return found_adapt.compute_dynamics_signature(walker_model, embeddings)

    embeddings = collect_embeddings(9.81, 0)
    signature = compute_signature(embeddings)
    assert signature.shape == (64,)
    np.testing.assert_allclose(compute_signature(embeddings[::-1]), signature, atol=1e-3)
    same_dynamics_distance = np.linalg.norm(signature - compute_signature(collect_embeddings(9.81, 1)))
    other_dynamics_distance = np.linalg.norm(signature - compute_signature(collect_embeddings(30, 0)))
    assert other_dynamics_distance > 2 * same_dynamics_distance


def test_ablations_combine_their_stages(walker_model):
    prompt = walker_model.prompt("walk")
    log = sf.record(walker_model.world.vary(gravity=17), prompt, 2000)

    def infer_latent(**settings):
        return sf.adapt(
            walker_model, log, "walk", method="found", settings=sf.AdaptSettings(**settings)
        ).latent

    init_latent = infer_latent(stages="init")
    summed_latent = init_latent + infer_latent(stages="dyna")
    combined_latent = infer_latent(stages="init+dyna")
    np.testing.assert_allclose(
        combined_latent / np.linalg.norm(combined_latent),
        summed_latent / np.linalg.norm(summed_latent),
        atol=1e-5,
    )
    np.testing.assert_allclose(infer_latent(stages="init", weight=1e-9), prompt.latent, atol=1e-2)
    assert np.abs(infer_latent(stages="all", anchor=0) - init_latent).max() > 0.1


def test_fb_model_keeps_its_prompt_if_the_log_has_no_weight(walker_model):
    model = replace(walker_model, task_inference=BackwardInference())
    # FB's loss makes the features orthonormal and leaves their mean, which the reward's offset multiplies.
    rng = np.random.default_rng(0)
    sample = model.embedded_sample
    features = np.linalg.qr(sample.features + 1 + rng.normal(size=sample.features.shape))[0]
    vars(model)["embedded_sample"] = replace(sample, features=np.float32(features * np.sqrt(len(features))))
    prompt = model.prompt("walk")
    settings = sf.AdaptSettings(stages="init", weight=1e-9)
    policy = sf.adapt(model, sf.record(model.world, prompt, 200), "walk", method="found", settings=settings)
    np.testing.assert_allclose(policy.latent, prompt.latent, atol=1e-3)


def test_default_keeps_return_in_unchanged_dynamics_from_log_of_one_task():
    model = sf.load("jaco")
    task = next(iter(model.world.tasks))
    prompt = model.prompt(task)
    adapted = sf.adapt(model, sf.record(model.world, prompt, 2000, seed=3), task, method="found")
    results = sf.evaluate(model.world, task, episodes=12, seed=3, prompt=prompt, adapted=adapted)
    assert np.linalg.norm(adapted.latent - prompt.latent) < 0.101 * np.linalg.norm(prompt.latent)
    assert results["adapted"].mean > 0.9 * results["prompt"].mean > 100
