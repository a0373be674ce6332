"""The critics that are saved with a model, from which fine-tuning starts.

They are stored as one float16 vector: each layer's weights and then its biases, for the whole ensemble.
"""

import itertools

import torch
from torch import nn

from surefoot.common import storage
from surefoot.nn import Learner, Normalizer, create_ensemble_mlp
from surefoot.policies.foundation.model import Model
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.training.modules.numpy_conversion import to_numpy_mlp
from surefoot.training.off_policy.agents import NUM_CRITICS


def export_critics(critics: Learner, normalizer: Normalizer) -> storage.Arrays:
    """Return the weights of the target critics, and the normalization of their observations."""
    weights = nn.utils.parameters_to_vector(critics.target_network.parameters())
    return {
        "mean": normalizer.mean.numpy().copy(),
        "scale": normalizer.scale.numpy().copy(),
        "weights": weights.half().numpy(force=True),
    }


def load_critics(model: Model) -> tuple[list[NumpyMLP], Normalizer]:
    """Return the linear layers of each critic of `model`, and the normalizer of their observations."""
    world = model.world
    arrays = model.components["critics"]
    normalizer = Normalizer(len(world.critic_observation))
    normalizer.mean.copy_(torch.tensor(arrays["mean"]))
    normalizer.scale.copy_(torch.tensor(arrays["scale"]))

    conditioning_dim = model.encoder.output_dim + len(model.nominal_context)
    input_dim = len(world.critic_observation) + conditioning_dim + len(world.actions)
    sizes = [input_dim, *model.training["settings"]["agent"]["critic"]]
    weights = torch.tensor(arrays["weights"]).float()
    # The output dimension is not saved, so it is inferred from the number of weights.
    num_hidden_weights = sum((rows + 1) * columns for rows, columns in itertools.pairwise(sizes))
    output_dim = (len(weights) // NUM_CRITICS - num_hidden_weights) // (sizes[-1] + 1)
    critics = create_ensemble_mlp([*sizes, output_dim], torch.Generator(), NUM_CRITICS)
    nn.utils.vector_to_parameters(weights, critics.parameters())
    return [to_numpy_mlp(critics, member_index=index) for index in range(NUM_CRITICS)], normalizer
