"""R3L (Ricciardi et al., 2024): a latent is replaced by its cosine similarities to the latents of anchors.

    relative(x)_i = cos(x, a_i)        a_i <- 0.999 a_i + 0.001 encoder(anchor_i), at each update

Agents that share the anchor states, each rendered in its own visual variant, can be stitched with no map.

Settings: `TrainSettings.relative` is the number of anchors.

Departures from the paper:
- The anchors are encoded every 16 updates, and their average moves as far as it would in that many.
- Latents are centered on the anchors' mean.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from surefoot.common.arguments import format_argument
from surefoot.common.errors import SurefootError
from surefoot.common.signals import Signals
from surefoot.nn import SavedMembers, SavedModule
from surefoot.worlds.base import World
from surefoot.worlds.capabilities import HasScriptedController, require_camera

ANCHOR_DECAY = 0.999  # per update
REFRESH_INTERVAL = 16  # updates
NUM_ANCHOR_ENVS = 8
ANCHOR_INTERVAL = 25  # steps between two anchors of an episode


class RelativeEncoding(SavedModule):
    """Maps latents (batch_size, latent_dim) to cosine similarities (batch_size, num_anchors)."""

    def __init__(self, num_anchors: int, latent_dim: int) -> None:
        super().__init__()
        self.anchor_latents = nn.Buffer(torch.zeros(num_anchors, latent_dim))

    def get_saved_members(self) -> SavedMembers:
        return {"anchors": self.anchor_latents}

    @torch.no_grad()
    def update_anchors(self, encoder: Callable[[Tensor], Tensor], images: Tensor, num_updates: int) -> None:
        """Move the anchors' latents towards `encoder(images)`, if `num_updates` is due for a refresh."""
        if num_updates % REFRESH_INTERVAL == 0:
            # The rate starts at 1, so that the untrained encoder's latents decay quickly.
            initial_rate = 4 * REFRESH_INTERVAL / (num_updates + 4 * REFRESH_INTERVAL)
            self.anchor_latents.lerp_(encoder(images), max(1 - ANCHOR_DECAY**REFRESH_INTERVAL, initial_rate))

    def forward(self, latents: Tensor) -> Tensor:
        center = self.anchor_latents.mean(0)
        return functional.normalize(latents - center) @ functional.normalize(self.anchor_latents - center).T


def render_anchor_images(world: World, num_anchors: int) -> Tensor:
    """Return images of the anchor states in `world`. The states depend on no seed and no setting."""
    if not isinstance(world, HasScriptedController):
        raise SurefootError(
            f"{format_argument('settings.relative')} needs a scripted policy to visit the anchor states, "
            f"and {world.name} has none"
        )
    camera = require_camera(world)
    default_world = world.vary(world.default_settings)
    one_hot_actions = np.eye(len(world.actions))
    rng = np.random.default_rng(0)
    env = default_world.create_env(NUM_ANCHOR_ENVS)
    images: list[np.ndarray] = []
    while len(images) < num_anchors:
        result = env.reset(default_world.sample_initial_states(rng, NUM_ANCHOR_ENVS))
        for step in range(1, default_world.episode_steps):
            signals = Signals(default_world.signal_columns, result.signals)
            result = env.step(one_hot_actions[world.compute_scripted_actions(signals)])
            if step % ANCHOR_INTERVAL == 0:
                images.extend(camera.render_images(env)[~result.terminated])
            if len(images) >= num_anchors or result.terminated.all():
                break
    return torch.from_numpy(np.array(images[:num_anchors]))
