"""Policy adaptation during deployment: PAD (Hansen et al. 2021).

After each control step, the encoder h, which is the actor's first layer, takes one gradient step on an
inverse dynamics loss:

    W <- W - learning_rate * grad_W |inverse(h(s), h(s')) - a|^2 / 2,   h(s) = relu(W s + b)

It needs no reward and reads no log. The change to W is in the policy's memory, so it is reset with each
episode. The gradient is computed analytically in the ONNX graph, so an exported policy also adapts.

Departure from the paper: the policy is already trained, so the inverse model is fitted afterwards, on the
frozen encoder.
"""

import numpy as np

from surefoot.adaptation.baselines.mlp_regressor import MlpRegressor, compute_mse_loss
from surefoot.adaptation.baselines.source_domain import (
    NUM_SOURCE_STEPS,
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
from surefoot.policies.onnx.guard import LAST_ACTION
from surefoot.worlds.base import World

HIDDEN_DIM = 128
NUM_UPDATES = 800
MAX_GRADIENT_NORM = 1.0  # of the gradient at each encoding


def adapt_by_pad(problem: Problem) -> Outcome:
    """Return a policy that updates its encoder at every step."""
    world = problem.model.world
    rng = np.random.default_rng([problem.seed, 4])
    actor = build_prompted_actor(problem)
    source = collect_source_transitions(problem, rng)
    encoder = NumpyMLP(actor.layers[:1])
    encodings = np.maximum(encoder(source.obs), 0)
    encoding_changes = np.maximum(encoder(source.next_obs), 0) - encodings
    inputs = np.hstack([encodings, encoding_changes])
    # Each half of the inputs shares one scale, or a rarely active unit would get a very large gradient.
    # The regressor normalizes by sample statistics, so it gets two samples with this mean and scale.
    input_std = np.repeat([encodings.std(), encoding_changes.std()], encoder.output_dim)
    sample_inputs = inputs.mean(axis=0) + np.outer([-1, 1], input_std).astype(np.float32)
    regressor = MlpRegressor(sample_inputs, (HIDDEN_DIM, len(world.actions)), compute_mse_loss, rng)
    inverse_model = regressor.fit(inputs, source.actions, NUM_UPDATES)
    obs_mean = source.obs.mean(axis=0)
    obs_std = source.obs.std(axis=0) + 1e-3
    graph = build_pad_graph(world, actor, inverse_model, obs_mean, obs_std, problem.settings.pace)
    return Outcome(
        GraphPolicy(world, graph), simulator_steps=NUM_SOURCE_STEPS, live_steps=world.episode_steps
    )


def build_pad_graph(
    world: World,
    actor: NumpyMLP,
    inverse_model: NumpyMLP,
    obs_mean: np.ndarray,
    obs_std: np.ndarray,
    learning_rate: float,
) -> OnnxGraph:
    """Return the graph from `obs` and `memory` to `action` and `next_memory`.

    The memory holds the previous observation, the previous action in [-1, 1], the change to the encoder's
    weights (obs_dim + 1, encoding_dim) on normalized observations, and a flag that is 1 after the first step.
    """
    graph = GraphBuilder()
    obs_dim = len(obs_mean)
    action_dim = len(world.actions)
    encoder = NumpyMLP(actor.layers[:1])
    memory_sizes = [obs_dim, action_dim, (obs_dim + 1) * encoder.output_dim, 1]
    previous_obs, previous_action, weight_delta, has_previous = graph.split_columns("memory", memory_sizes)
    export.add_action_scaling(graph, previous_action, world, name=LAST_ACTION)
    weight_delta = graph("Reshape", weight_delta, [0, obs_dim + 1, encoder.output_dim])

    # Normalizes an observation and appends a 1, so that the last row of `weight_delta` is a bias.
    identity = np.eye(obs_dim + 1, dtype=np.float32)
    normalizer = NumpyMLP(((identity[:-1], identity[-1]),)).with_input_normalization(obs_mean, obs_std)
    normalized_inputs = {
        obs: graph("Unsqueeze", graph.add_mlp(normalizer, obs), [1]) for obs in (previous_obs, "obs")
    }

    def add_encoder(obs: str, delta: str) -> str:
        frozen_output = graph.add_mlp(encoder, obs)
        return graph(
            "Relu",
            graph("Add", frozen_output, graph("Flatten", graph("MatMul", normalized_inputs[obs], delta))),
        )

    encodings = [add_encoder(obs, weight_delta) for obs in normalized_inputs]
    gradients = _add_inverse_loss_gradients(graph, inverse_model, encodings[0], encodings[1], previous_action)
    for obs, encoding, encoding_gradient in zip(normalized_inputs, encodings, gradients, strict=True):
        gradient = graph("Mul", encoding_gradient, graph("Sign", encoding))  # through the ReLU
        norm = graph("Max", graph("ReduceL2", gradient, axes=[1]), MAX_GRADIENT_NORM)
        step_size = graph("Div", graph("Mul", has_previous, learning_rate), norm)
        step = graph("Unsqueeze", graph("Mul", gradient, step_size), [1])
        outer_product = graph("Mul", graph("Transpose", normalized_inputs[obs], perm=[0, 2, 1]), step)
        weight_delta = graph("Sub", weight_delta, outer_product)

    action = graph("Tanh", graph.add_mlp(NumpyMLP(actor.layers[1:]), add_encoder("obs", weight_delta)))
    export.add_action_scaling(graph, action, world)
    next_flag = graph("Max", has_previous, 1.0)
    graph("Concat", "obs", action, graph("Flatten", weight_delta), next_flag, axis=1, name="next_memory")
    memory_dim = sum(memory_sizes)
    return graph.build(
        [Port.make_float32("obs", obs_dim), Port.make_float32("memory", memory_dim)],
        [Port.make_float32("action", action_dim), Port.make_float32("next_memory", memory_dim)],
    )


def _add_inverse_loss_gradients(
    graph: GraphBuilder, inverse_model: NumpyMLP, encoding: str, next_encoding: str, action: str
) -> tuple[str, str]:
    """Add the inverse dynamics loss's gradients at the two encodings, and return their tensor names."""
    (hidden_weight, hidden_bias), (output_weight, output_bias) = inverse_model.layers
    inputs = graph("Concat", encoding, graph("Sub", next_encoding, encoding), axis=1)
    hidden = graph("Relu", graph("Gemm", inputs, hidden_weight, hidden_bias))
    error = graph("Sub", graph("Gemm", hidden, output_weight, output_bias), action)
    hidden_gradient = graph("Mul", graph("MatMul", error, output_weight.T), graph("Sign", hidden))
    input_gradient = graph("MatMul", hidden_gradient, hidden_weight.T)
    direct_gradient, change_gradient = graph.split_columns(input_gradient, [inverse_model.input_dim // 2] * 2)
    return graph("Sub", direct_gradient, change_gradient), change_gradient
