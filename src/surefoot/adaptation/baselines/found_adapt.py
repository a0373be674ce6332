"""Found-adapt, as in section 4.2 and appendix G of its paper.

    z_src = argmin |Phi_sim z - r_sim|^2 + lambda |Phi_tar z - r_tar|^2              (3)
    eta = MetaDynamic({phi(s_j)})                                                   (4)
    theta* = argmin mean_j (Phi_tar,j g_theta(z_src, eta) - r_j)^2, in 200 steps    (5)
    z = sqrt(D) g / |g|                                                             (6)

Equation 5 is quadratic in g, so it needs only D x D statistics. The input of g is one fixed vector, so its
gradient is written analytically, and the default adapter, which calls this, does not import PyTorch.

Departures from the paper: Phi holds the model's reward features (states by default, as in the authors' code;
the paper writes differences); the regression has a small ridge penalty; z_src is normalized only at the end,
so that equation 5 starts from the scale that fits the rewards.
"""

import numpy as np

from surefoot.adaptation.outcome import Outcome
from surefoot.adaptation.problem import Problem
from surefoot.common import storage
from surefoot.policies.foundation.model import Model
from surefoot.policies.foundation.reward_regression import RegressionMoments, project_to_sphere
from surefoot.policies.numpy_mlp import NumpyMLP

NUM_UPDATES = 200
LEARNING_RATE = 1e-3
HIDDEN_DIM = 64
# Appendix I's two remedies. A log of one task spans few directions, and biases the regression in the others.
DEFAULT_ANCHOR_WEIGHT = 100.0
MAX_LATENT_CHANGE = 0.1  # as a fraction of the prompt's norm


def adapt_by_found_adapt(problem: Problem) -> Outcome:
    """Return the prompt with Found-adapt's latent."""
    latent, loss_change = infer_found_adapt_latent(problem, DEFAULT_ANCHOR_WEIGHT)
    if problem.settings.anchor is None and problem.settings.stages == "all":
        latent = clip_latent_change(problem.prompt.latent, latent)
    return Outcome(problem.policy(latent), {} if loss_change is None else {"loss_change": loss_change})


def clip_latent_change(prompt_latent: np.ndarray, latent: np.ndarray) -> np.ndarray:
    """Return `latent`, moved towards `prompt_latent` until it is within `MAX_LATENT_CHANGE` of it."""
    change = latent - prompt_latent
    max_distance = MAX_LATENT_CHANGE * np.linalg.norm(prompt_latent)
    return project_to_sphere(
        prompt_latent + change * max_distance / max(max_distance, np.linalg.norm(change))
    )


def infer_found_adapt_latent(
    problem: Problem, default_anchor_weight: float
) -> tuple[np.ndarray, float | None]:
    """Return the latent (latent_dim,), and the change in equation 5's loss, which is None in an ablation."""
    settings = problem.settings
    joint_latent = solve_joint_regression(problem)
    signature = compute_dynamics_signature(problem.model, problem.target_transitions.embeddings)
    if settings.stages == "all":
        rng = np.random.default_rng(problem.seed)
        anchor_weight = default_anchor_weight if settings.anchor is None else settings.anchor
        latents, losses = train_residual_adapter(
            joint_latent, signature, problem.target_moments, anchor_weight, rng
        )
        return project_to_sphere(latents[-1]), losses[-1] - losses[0]
    # The paper does not say how a signature becomes a latent of another size; here it is truncated or tiled.
    stage_latents = {
        "init": project_to_sphere(joint_latent),
        "dyna": project_to_sphere(np.resize(signature, len(joint_latent))),
    }
    summed_latent = np.sum([stage_latents[stage] for stage in settings.stages.split("+")], axis=0)
    return project_to_sphere(summed_latent), None


def solve_joint_regression(problem: Problem) -> np.ndarray:
    """Return z_src of equation 3, (latent_dim,), unnormalized."""
    # The moments are means, and equation 3 has sums.
    size_ratio = len(problem.target_transitions.features) / len(problem.model.embedded_sample.features)
    target_weight = problem.settings.weight * size_ratio
    return problem.source_moments.add_weighted(problem.target_moments, target_weight).solve()


def compute_dynamics_signature(model: Model, embeddings: np.ndarray) -> np.ndarray:
    """Return eta of equations 4 and 14, (signature_dim,), for `embeddings` (num_states, latent_dim).

    It is empty for a model that has no MetaDynamic encoder because its world's dynamics cannot be varied.
    """
    if "signature" not in model.components:
        return np.zeros(0)
    arrays = model.components["signature"]
    encoder = NumpyMLP.from_arrays(storage.select_by_prefix("encoder", arrays))
    projector = NumpyMLP.from_arrays(storage.select_by_prefix("projector", arrays))
    return projector(np.maximum(encoder(embeddings), 0).mean(axis=0))


class ResidualAdapter:
    """g(z, eta) = z + W2 tanh(W1 [z, eta] + b1) + b2, at one fixed input. W2 and b2 start at zero.

    `parameters` is one flat vector, of which both layers are views. A layer's last column is its bias.
    """

    def __init__(self, initial_latent: np.ndarray, signature: np.ndarray, rng: np.random.Generator) -> None:
        latent_dim = len(initial_latent)
        self._initial_latent = initial_latent
        self._input = np.concatenate([project_to_sphere(initial_latent), project_to_sphere(signature), [1.0]])
        hidden_layer_size = HIDDEN_DIM * len(self._input)
        self.parameters = np.zeros(hidden_layer_size + latent_dim * (HIDDEN_DIM + 1))
        self._hidden_layer = self.parameters[:hidden_layer_size].reshape(HIDDEN_DIM, -1)
        self._output_layer = self.parameters[hidden_layer_size:].reshape(latent_dim, -1)
        self._hidden_layer[:] = rng.normal(size=self._hidden_layer.shape) / np.sqrt(len(self._input))
        self._output_scale = np.linalg.norm(initial_latent) / np.sqrt(latent_dim * HIDDEN_DIM)

    def forward(self) -> np.ndarray:
        """Return the latent (latent_dim,)."""
        self._activations = np.append(np.tanh(self._hidden_layer @ self._input), 1.0)
        return self._initial_latent + self._output_scale * self._output_layer @ self._activations

    def backward(self, latent_gradient: np.ndarray) -> np.ndarray:
        """Return the gradient of `parameters`, given the gradient at the output of the last `forward`."""
        output_gradient = self._output_scale * latent_gradient
        hidden_gradient = (output_gradient @ self._output_layer * (1 - self._activations**2))[:-1]
        return np.append(np.outer(hidden_gradient, self._input), np.outer(output_gradient, self._activations))


def train_residual_adapter(
    initial_latent: np.ndarray,
    signature: np.ndarray,
    moments: RegressionMoments,
    anchor_weight: float,
    rng: np.random.Generator,
    num_updates: int = NUM_UPDATES,
) -> tuple[np.ndarray, list[float]]:
    """Minimize equation 5 with Adam, plus `anchor_weight` * |g - `initial_latent`|^2.

    Returns the latents (num_updates + 1, latent_dim) from the initial one to the last, and equation 5's
    loss at each, without its constant term mean(r^2).
    """
    adapter = ResidualAdapter(initial_latent, signature, rng)
    first_moment = np.zeros_like(adapter.parameters)
    second_moment = np.zeros_like(adapter.parameters)
    latents = []
    losses = []
    for step in range(1, num_updates + 2):
        latent = adapter.forward()
        latents.append(latent)
        losses.append(float(latent @ moments.gram @ latent - 2 * moments.cross @ latent))
        anchor_gradient = anchor_weight * (latent - initial_latent)
        gradient = adapter.backward(2 * (moments.gram @ latent - moments.cross + anchor_gradient))
        # Adam, with betas of 0.9 and 0.999.
        first_moment += 0.1 * (gradient - first_moment)
        second_moment += 0.001 * (gradient * gradient - second_moment)
        denominator = np.sqrt(second_moment / (1 - 0.999**step)) + 1e-10
        adapter.parameters -= LEARNING_RATE / (1 - 0.9**step) * first_moment / denominator
    return np.stack(latents), losses
