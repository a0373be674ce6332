"""MetaDynamic: a set encoder whose output, the signature, identifies dynamics (Found-adapt, eq. 4, 14, 15).

    eta = rho(mean_j enc(phi(s_j))),   loss = cross-entropy + 0.1 * NT-Xent

It is trained on the policy's rollouts under 12 variations of gravity, friction and motor strength, and then
frozen. The actor and the features are not trained on those rollouts.

Settings: `PretrainSettings.signature_updates`.

Departure from the paper: it specifies neither `DYNAMICS_FACTORS` nor `TEMPERATURE`, so both were chosen here.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from surefoot.common import storage
from surefoot.common.signals import Signals
from surefoot.evaluation.rollout import collect_rollout
from surefoot.nn import Learner, descend
from surefoot.policies.foundation.model import Model
from surefoot.training.modules.numpy_conversion import to_numpy_mlp
from surefoot.worlds.base import World
from surefoot.worlds.capabilities import HasDynamicsParameters

DYNAMICS_FACTORS = {
    "gravity": (0.6, 1.3, 2.0, 3.0, 4.0),
    "friction": (0.4, 3.0, 9.0),
    "strength": (0.5, 0.75, 1.4),
}
HIDDEN_SIZE = 128
SIGNATURE_DIM = 64
CONTRASTIVE_WEIGHT = 0.1
TEMPERATURE = 0.2
LEARNING_RATE = 2e-3
NUM_EPISODES = 64  # for each variation
EPISODE_STEPS = 100
SET_SIZE = 96
NUM_VALIDATION_BATCHES = 8


def compute_contrastive_loss(signatures: Tensor) -> Tensor:
    """Return NT-Xent for (2, num_variations, D). A set's positive is the other set of its variation."""
    unit_vectors = functional.normalize(signatures.flatten(0, 1), dim=-1)
    num_sets = len(unit_vectors)
    is_self = torch.eye(num_sets, dtype=torch.bool)
    logits = (unit_vectors @ unit_vectors.T / TEMPERATURE).masked_fill(is_self, -torch.inf)
    return functional.cross_entropy(logits, torch.arange(num_sets).roll(num_sets // 2))


def train_signature(model: Model, seed: int, num_updates: int) -> tuple[storage.Arrays, float]:
    """Return the arrays of enc and rho, and their classification accuracy on held-out episodes."""
    generator = torch.Generator().manual_seed(seed)
    embeddings = _collect_embeddings(model, np.random.default_rng(seed))
    num_variations, num_states, feature_dim = embeddings.shape
    training_embeddings, validation_embeddings = embeddings.tensor_split([num_states * 3 // 4], dim=1)

    encoder = Learner([feature_dim, HIDDEN_SIZE, HIDDEN_SIZE], generator)
    projector = Learner([HIDDEN_SIZE, HIDDEN_SIZE, SIGNATURE_DIM], generator)
    classifier = Learner([SIGNATURE_DIM, num_variations], generator)
    labels = torch.arange(num_variations).repeat(2)

    def sample_signatures(pool: Tensor) -> Tensor:
        state_indices = torch.randint(pool.shape[1], (len(labels), SET_SIZE), generator=generator)
        sets = pool[labels[:, None], state_indices]
        return projector(encoder(sets.flatten(0, 1)).relu().view(len(labels), SET_SIZE, -1).mean(dim=1))[0]

    for _ in range(num_updates):
        signatures = sample_signatures(training_embeddings)
        classification_loss = functional.cross_entropy(classifier(signatures)[0], labels)
        contrastive_loss = compute_contrastive_loss(signatures.view(2, num_variations, -1))
        descend(
            [encoder, projector, classifier],
            classification_loss + CONTRASTIVE_WEIGHT * contrastive_loss,
            LEARNING_RATE,
        )
    with torch.no_grad():
        logits = [
            classifier(sample_signatures(validation_embeddings))[0] for _ in range(NUM_VALIDATION_BATCHES)
        ]
    accuracy = (torch.stack(logits).argmax(-1) == labels).float().mean().item()
    arrays = storage.add_prefix("encoder", to_numpy_mlp(encoder.network).to_arrays())
    arrays |= storage.add_prefix("projector", to_numpy_mlp(projector.network).to_arrays())
    return arrays, accuracy


def _list_dynamics_variations(world: World) -> np.ndarray:
    """Return the dynamics of `world`, followed by those with each nonzero parameter scaled."""
    assert isinstance(world, HasDynamicsParameters)
    slices = world.dynamics_parameters.slices
    changes = [
        {name: f"{factor}x"}
        for name, factors in DYNAMICS_FACTORS.items()
        if name in slices and world.dynamics[slices[name]].any()
        for factor in factors
    ]
    return np.array([world.vary(change).dynamics for change in [{}, *changes]])


def _collect_embeddings(model: Model, rng: np.random.Generator) -> Tensor:
    """Return features (num_variations, num_states, feature_dim) along episodes of the same random latents."""
    world = model.world
    variations = _list_dynamics_variations(world)
    dynamics = variations.repeat(NUM_EPISODES, axis=0)
    policy = model.policy(np.tile(model.sample_prior_latents(rng, NUM_EPISODES), (len(variations), 1)))
    initial_states = world.sample_initial_states(rng, len(dynamics))
    rollout = collect_rollout(world.with_dynamics(dynamics), policy, initial_states, EPISODE_STEPS)
    critic_obs = Signals(world.signal_columns, rollout.signals).stack(world.critic_observation)
    critic_obs = np.where(rollout.valid_mask[..., None], critic_obs, 0)
    embeddings = torch.from_numpy(model.compute_embeddings(critic_obs.swapaxes(0, 1)))
    return embeddings.view(len(variations), NUM_EPISODES * (EPISODE_STEPS + 1), -1)
