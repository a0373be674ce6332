"""Grounded action transformation: GAT (Hanna and Stone 2017) and UGAT (Da et al. 2023).

The papers ground the simulator; here the transformation is reversed, to correct a frozen policy. A forward
model predicts the effect of the policy's action in the simulator (the source domain), and an inverse model
of the target domain gives the action that has the same effect there:

    a' = a + grounding * (inverse_target(s, d) - inverse_source(s, d)),   d = forward_source(s, a)

UGAT keeps a unless the target's inverse model has low uncertainty, which it estimates by evidential
regression (Amini et al. 2020).

Departures from the papers, both in the baselines' favor: the target's inverse model is initialized from the
source's, and their difference is used, so that the errors they share cancel.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from surefoot.adaptation.baselines.mlp_regressor import LEARNING_RATE, MlpRegressor, compute_mse_loss
from surefoot.adaptation.baselines.source_domain import (
    NUM_SOURCE_STEPS,
    ObservedTransitions,
    build_prompted_actor,
    collect_source_transitions,
)
from surefoot.adaptation.outcome import Outcome
from surefoot.adaptation.problem import Problem
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.policies.onnx import export
from surefoot.policies.onnx.builder import GraphBuilder
from surefoot.policies.onnx.graph import OnnxGraph, Port
from surefoot.policies.onnx.graph_policy import GraphPolicy
from surefoot.worlds.base import World

HIDDEN_SIZES = (128, 128)
SOURCE_UPDATES = 600
TARGET_UPDATES = 200
GAT_GROUNDING = 0.3
UGAT_GROUNDING = 1.0
EVIDENCE_PENALTY_WEIGHT = 0.02
SOFTPLUS_OFFSET = 1e-3  # keeps the evidential parameters away from zero
NUM_EVIDENTIAL_OUTPUTS = 4  # per action: the mean, nu, alpha and beta


class GroundingModels(NamedTuple):
    """The MLPs of the grounded policy. An effect is a normalized change of the observation."""

    actor: NumpyMLP  # observation to pre-tanh action
    source_forward: NumpyMLP  # (observation, action) to effect
    source_inverse: NumpyMLP  # (observation, effect) to action
    target_inverse: NumpyMLP


def adapt_by_gat(problem: Problem) -> Outcome:
    """Return a policy that corrects every action."""
    models, _ = _train_grounding_models(problem, is_evidential=False)
    grounding = GAT_GROUNDING if problem.settings.grounding is None else problem.settings.grounding
    world = problem.model.world
    return Outcome(
        GraphPolicy(world, _build_grounded_graph(world, models, grounding)), simulator_steps=NUM_SOURCE_STEPS
    )


def adapt_by_ugat(problem: Problem) -> Outcome:
    """Return a policy that corrects an action only where the target's inverse model has low uncertainty."""
    models, target = _train_grounding_models(problem, is_evidential=True)
    grounding = UGAT_GROUNDING if problem.settings.grounding is None else problem.settings.grounding
    world = problem.model.world
    uncertainties = _build_grounded_graph(world, models, grounding, max_uncertainty=np.inf)(target.obs)[1]
    max_uncertainty = float(np.quantile(uncertainties, problem.settings.accepted))
    graph = _build_grounded_graph(world, models, grounding, max_uncertainty)
    return Outcome(GraphPolicy(world, graph), simulator_steps=NUM_SOURCE_STEPS)


def compute_evidential_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    """Return the normal-inverse-gamma negative log-likelihood, plus a penalty on evidence times error.

    `outputs` is (batch_size, 4 * action_dim), and `targets` is (batch_size, action_dim).
    """
    mean, *raw_parameters = outputs.chunk(NUM_EVIDENTIAL_OUTPUTS, dim=1)
    nu, alpha, beta = (functional.softplus(raw) + SOFTPLUS_OFFSET for raw in raw_parameters)
    alpha = alpha + 1
    error = targets - mean
    degrees_of_freedom = 2 * alpha
    scale = (beta * (1 + nu) / (nu * alpha)).sqrt()
    marginal = torch.distributions.StudentT(degrees_of_freedom, 0, scale, validate_args=False)
    return (EVIDENCE_PENALTY_WEIGHT * error.abs() * (2 * nu + alpha) - marginal.log_prob(error)).mean()


def _train_grounding_models(
    problem: Problem, is_evidential: bool
) -> tuple[GroundingModels, ObservedTransitions]:
    """Return the trained models, and the target domain's transitions."""
    world = problem.model.world
    rng = np.random.default_rng([problem.seed, 3])
    actor = build_prompted_actor(problem)
    target = ObservedTransitions.from_episodes(problem.log(False), world)
    source = collect_source_transitions(problem, rng)
    effect_std = (source.next_obs - source.obs).std(axis=0) + 1e-6
    source_effects = (source.next_obs - source.obs) / effect_std
    target_effects = (target.next_obs - target.obs) / effect_std

    forward_inputs = np.hstack([source.obs, source.actions])
    forward_model = MlpRegressor(forward_inputs, (*HIDDEN_SIZES, len(effect_std)), compute_mse_loss, rng)
    source_forward = forward_model.fit(forward_inputs, source_effects, SOURCE_UPDATES)

    inverse_inputs = np.hstack([source.obs, source_effects])
    output_dim = len(world.actions) * (NUM_EVIDENTIAL_OUTPUTS if is_evidential else 1)
    compute_loss = compute_evidential_loss if is_evidential else compute_mse_loss
    inverse_model = MlpRegressor(inverse_inputs, (*HIDDEN_SIZES, output_dim), compute_loss, rng)
    source_inverse = inverse_model.fit(inverse_inputs, source.actions, SOURCE_UPDATES)
    target_inverse = inverse_model.fit(
        np.hstack([target.obs, target_effects]), target.actions, TARGET_UPDATES, LEARNING_RATE / 3
    )
    return GroundingModels(actor, source_forward, source_inverse, target_inverse), target


def _build_grounded_graph(
    world: World, models: GroundingModels, grounding: float, max_uncertainty: float | None = None
) -> OnnxGraph:
    """Return the grounded policy's graph. With `max_uncertainty`, its second output is the uncertainty."""
    graph = GraphBuilder()
    action_dim = len(world.actions)
    outputs = [Port.make_float32("action", action_dim)]
    action = graph("Tanh", graph.add_mlp(models.actor, "obs"))
    effect = graph.add_mlp(models.source_forward, graph("Concat", "obs", action, axis=1))
    inverse_inputs = graph("Concat", "obs", effect, axis=1)
    (source_action,) = graph.split_columns(graph.add_mlp(models.source_inverse, inverse_inputs), [action_dim])
    target_action, *raw_parameters = graph.split_columns(
        graph.add_mlp(models.target_inverse, inverse_inputs),
        [action_dim] * (models.target_inverse.output_dim // action_dim),
    )
    correction = graph("Mul", graph("Sub", target_action, source_action), grounding)
    if max_uncertainty is not None:
        nu, alpha, beta = (graph("Add", graph("Softplus", raw), SOFTPLUS_OFFSET) for raw in raw_parameters)
        # The epistemic variance. "doubt" is the output's name in exported files.
        uncertainty = graph("ReduceMean", graph("Div", beta, graph("Mul", nu, alpha)), axes=[1], name="doubt")
        correction = graph("Where", graph("Greater", uncertainty, max_uncertainty), 0.0, correction)
        outputs.append(Port.make_float32(uncertainty, 1))
    export.add_action_scaling(graph, graph("Clip", graph("Add", action, correction), -1.0, 1.0), world)
    return graph.build([Port.make_float32("obs", len(world.observation))], outputs)
