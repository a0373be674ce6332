"""Task inference for a reward with commands: a regression from the command to the latent.

The model is prompted at a sample of commands. Ridge regression on random ReLU features of the command then
fits those latents or, for a goal-conditioned model, those goals. The result is an MLP with one hidden layer.
"""

from typing import NamedTuple

import numpy as np

from surefoot.common.commands import CommandSpec
from surefoot.common.errors import SurefootError
from surefoot.policies.command_map import CommandMap
from surefoot.policies.foundation.task_inference import InferredTask, TaskInference, is_constant
from surefoot.policies.foundation.transitions import EmbeddedTransitions
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.worlds.base import World
from surefoot.worlds.tasks import Reward

SAMPLES_PER_SQUARED_DIM = 160  # the number of prompts is this times command_dim^2
MAX_SAMPLES = 1536
SAMPLES_PER_FEATURE = 3
BOUNDARY_FRACTION = 0.03  # of the samples that lie on each bound, where a clipped command does
CHUNK_SIZE = 128  # rewards that are in memory together
RIDGE = 1e-6  # the L2 penalty, relative to the mean variance of a feature
HELD_OUT_STRIDE = 8  # one sample in this many scores the regression
MIN_COMMAND_R2 = 0.8  # a lower held-out R^2 gets a warning
NUM_PROBES = 9  # the commands at which the reward's fit, and each command's effect, are checked


class CommandPrompts(NamedTuple):
    """The prompts at the sampled commands whose reward is not constant."""

    commands: np.ndarray  # (num_prompts, command_dim)
    encodings: np.ndarray  # (num_prompts, latent_dim), from `TaskInference.encode_rewards`
    constant_fraction: float  # of the sampled commands


def infer_commanded_task(
    inference: TaskInference, reward: Reward, sample: EmbeddedTransitions, world: World, encoder: NumpyMLP
) -> tuple[InferredTask, CommandMap]:
    """Return the task at the center of `reward.commands`, and the map from a command to an offset from it."""
    spec = reward.commands
    for name, (low, high) in spec.items():
        if np.float32(low) == np.float32(high):
            raise SurefootError(
                f"the command {name} has the single value {low:g}; give it a range, or write that number "
                "in the reward"
            )
    rng = np.random.default_rng(0)  # a prompt is deterministic
    commands, encodings, constant_fraction = _prompt_sampled_commands(inference, reward, sample, rng)
    _check_commands_affect_reward(reward, commands[:NUM_PROBES], sample, rng)

    center_index = (
        np.square((commands - spec.denormalize_commands(0.5)) / (spec.high - spec.low)).sum(axis=1).argmin()
    )
    center_task = inference.infer_task(reward.fix_commands(commands[center_index]), sample, world, encoder)
    mlp, command_r2 = _fit_mlp(spec, commands, encodings - encodings[center_index], rng)

    probes = [
        inference.infer_task(reward.fix_commands(command), sample, world, encoder).evidence
        for command in commands[:NUM_PROBES]
    ]
    median_probe = sorted(probes, key=lambda probe: probe.get("fit", -len(probe["notes"])))[len(probes) // 2]
    notes = [*median_probe["notes"]]
    if constant_fraction:
        notes.append(
            f"at {constant_fraction:.0%} of the commands the reward is constant on the model's sample of "
            "states, so the policy cannot follow those; narrow the ranges, or widen the reward's margins"
        )
    if command_r2 < MIN_COMMAND_R2:
        notes.append(
            f"the map from command to latent explains only {max(command_r2, 0):.0%} of the latent's "
            "variance; use fewer commands, narrower ranges or wider margins"
        )
    evidence = median_probe | {"command_fit": command_r2, "notes": notes}
    return center_task._replace(evidence=evidence), CommandMap(spec, mlp)


def _prompt_sampled_commands(
    inference: TaskInference, reward: Reward, sample: EmbeddedTransitions, rng: np.random.Generator
) -> CommandPrompts:
    spec = reward.commands
    num_samples = min(MAX_SAMPLES, SAMPLES_PER_SQUARED_DIM * len(spec) ** 2)
    center = spec.denormalize_commands(0.5)
    widened = center + (spec.sample_stratified(rng, num_samples) - center) / (1 - 2 * BOUNDARY_FRACTION)
    commands = []
    encodings = []
    for chunk in np.array_split(np.clip(widened, spec.low, spec.high), -(-num_samples // CHUNK_SIZE)):
        rewards = np.stack([reward.fix_commands(command)(sample.signals) for command in chunk])
        is_varying = ~is_constant(rewards)
        if is_varying.any():
            commands += [*chunk[is_varying]]
            encodings.append(inference.encode_rewards(rewards[is_varying], sample))
    if len(commands) < 2 * HELD_OUT_STRIDE:
        raise SurefootError(
            f"the reward ({reward}) is constant on the model's sample of states at nearly all of {spec}, so "
            "it defines no task; make it vary, for instance with a wider margin"
        )
    return CommandPrompts(np.stack(commands), np.concatenate(encodings), 1 - len(commands) / num_samples)


def _check_commands_affect_reward(
    reward: Reward, commands: np.ndarray, sample: EmbeddedTransitions, rng: np.random.Generator
) -> None:
    """Raise `SurefootError` if resampling one entry of `commands` (num_probes, command_dim) has no effect."""
    spec = reward.commands
    resampled_commands = spec.sample_stratified(rng, len(commands))
    for index, name in enumerate(spec):
        changed_commands = np.where(np.arange(len(spec)) == index, resampled_commands, commands)
        if all(
            np.array_equal(
                reward.fix_commands(before)(sample.signals), reward.fix_commands(after)(sample.signals)
            )
            for before, after in zip(commands, changed_commands, strict=True)
        ):
            raise SurefootError(
                f"the reward ({reward}) does not depend on the command {name}; use it in the reward, or "
                "remove it"
            )


def _fit_mlp(
    spec: CommandSpec, commands: np.ndarray, targets: np.ndarray, rng: np.random.Generator
) -> tuple[NumpyMLP, float]:
    """Return an MLP from `commands` to `targets` (num_samples, latent_dim), and its held-out R^2."""
    center = spec.denormalize_commands(0.5)
    half_width = (spec.high - spec.low) / 2
    inputs = (commands - center) / half_width
    # Each hidden unit's breakpoint passes through a sample, so that all of them lie inside the ranges.
    breakpoints = inputs[::SAMPLES_PER_FEATURE]
    directions = rng.normal(size=breakpoints.shape)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    hidden_bias = -np.vecdot(directions, breakpoints)
    features = np.maximum(inputs @ directions.T + hidden_bias, 0)

    is_held_out = np.arange(len(inputs)) % HELD_OUT_STRIDE == 1
    weight, bias = _solve_ridge(features[~is_held_out], targets[~is_held_out])
    squared_error = np.square(features[is_held_out] @ weight + bias - targets[is_held_out]).mean()
    r2 = 1 - squared_error / max(targets.var(axis=0).mean(), 1e-6)

    weight, bias = _solve_ridge(features, targets)
    hidden_layer = (directions.T.astype(np.float32), hidden_bias.astype(np.float32))
    mlp = NumpyMLP((hidden_layer, (weight.astype(np.float32), bias.astype(np.float32))))
    return mlp.with_input_normalization(center, half_width), float(r2)


def _solve_ridge(features: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weight (num_features, latent_dim) and the unpenalized bias (latent_dim,)."""
    feature_mean = features.mean(axis=0)
    centered_features = features - feature_mean
    gram = centered_features.T @ centered_features
    penalty = RIDGE * np.trace(gram) / len(gram)
    weight = np.linalg.solve(gram + penalty * np.eye(len(gram)), centered_features.T @ targets)
    return weight, targets.mean(axis=0) - feature_mean @ weight
