"""The policy network that `sf.train` trains: an encoder of one frame, and a controller of stacked latents."""

import numpy as np
import torch
from torch import Tensor, nn

from surefoot.common.settings import TrainSettings
from surefoot.nn import RunningNormalizer, SavedMembers, SavedModule, create_orthogonal_mlp
from surefoot.policies.onnx.builder import GraphBuilder
from surefoot.policies.onnx.graph import Port
from surefoot.policies.onnx.split_policy import EncoderController
from surefoot.training.modules.cnn import CnnEncoder
from surefoot.training.modules.onnx_tracing import trace_to_onnx
from surefoot.training.modules.relative_encoding import RelativeEncoding, render_anchor_images
from surefoot.worlds.base import World

HIDDEN_SIZE = 128
LATENT_DIFFERENCE_GAIN = 4.0  # a latent changes little from one frame to the next
LOGIT_INIT_GAIN = 0.01  # so that the initial policy is nearly uniform
NUM_BACKGROUND_IMAGES = 64


class FrameStackController(SavedModule):
    """Maps stacked latents (batch_size, num_frames * latent_dim), oldest first, to action logits."""

    def __init__(self, latent_dim: int, num_frames: int, num_actions: int) -> None:
        super().__init__()
        self._latent_dim = latent_dim
        self._num_frames = num_frames
        self.mlp = create_orthogonal_mlp(
            [num_frames * latent_dim, HIDDEN_SIZE, HIDDEN_SIZE, num_actions], LOGIT_INIT_GAIN
        )

    def get_saved_members(self) -> SavedMembers:
        return {"layers": self.mlp}

    def compute_features(self, stacked_latents: Tensor) -> Tensor:
        """Return the differences between consecutive latents, followed by the newest latent."""
        if self._num_frames == 1:
            return stacked_latents
        differences = stacked_latents[:, self._latent_dim :] - stacked_latents[:, : -self._latent_dim]
        return torch.cat(
            [LATENT_DIFFERENCE_GAIN * differences, stacked_latents[:, -self._latent_dim :]], dim=1
        )

    def forward(self, stacked_latents: Tensor) -> Tensor:
        return self.mlp(self.compute_features(stacked_latents))


class PolicyNetwork(SavedModule):
    """An encoder and a controller. `forward` runs only the encoder.

    A frame is an image if `uses_pixels`, and a state observation otherwise.
    """

    def __init__(self, world: World, uses_pixels: bool, settings: TrainSettings) -> None:
        super().__init__()
        obs_dim = len(world.observation)
        encoder_dim = settings.latent if uses_pixels else HIDDEN_SIZE
        self.uses_pixels = uses_pixels
        self.num_frames = settings.frames or 1
        self.latent_dim = settings.relative or encoder_dim
        self._frame_shape = world.image_shape if uses_pixels else (obs_dim,)
        self._num_actions = len(world.actions)

        # A checkpoint stores the optimizer's state in the order in which these are assigned.
        self.state_normalizer = RunningNormalizer(obs_dim)
        self.encoder: nn.Module = (
            CnnEncoder(world.image_shape, encoder_dim, attention=settings.pooling == "attention")
            if uses_pixels
            else nn.Sequential(
                self.state_normalizer, *create_orthogonal_mlp([obs_dim, encoder_dim]), nn.SiLU()
            )
        )
        self.relative_encoding = (
            RelativeEncoding(settings.relative, encoder_dim) if settings.relative else None
        )
        self._anchor_images = render_anchor_images(world, settings.relative) if settings.relative else None
        self.controller = FrameStackController(self.latent_dim, self.num_frames, self._num_actions)

    def get_saved_members(self) -> SavedMembers:
        return {
            "scaling": self.state_normalizer,
            "senses": self.encoder,
            "relative": self.relative_encoding,
            "controller": self.controller,
        }

    @property
    def stacked_dim(self) -> int:
        """The dimension of the controller's input."""
        return self.num_frames * self.latent_dim

    def forward(self, frames: Tensor) -> Tensor:
        """Return the latents (len(frames), latent_dim) of `frames`."""
        latents = self.encoder(frames)
        return self.relative_encoding(latents) if self.relative_encoding else latents

    def encode_stacks(self, frames: Tensor, stack_indices: np.ndarray) -> Tensor:
        """Return the controller's inputs. `stack_indices` (batch_size, num_frames) index `frames`."""
        return self(frames)[torch.from_numpy(stack_indices)].flatten(1)

    def initialize_statistics(self, frames: Tensor, state_obs: Tensor) -> None:
        """Fit the normalization of the inputs to the first rollouts."""
        self.state_normalizer.update(state_obs)
        if isinstance(self.encoder, CnnEncoder):
            self.encoder.fit_background(frames[:: 1 + len(frames) // NUM_BACKGROUND_IMAGES])

    def update_anchors(self, num_updates: int) -> None:
        """Refresh the anchors of the relative encoding, if there is one."""
        if self.relative_encoding and self._anchor_images is not None:
            self.relative_encoding.update_anchors(self.encoder, self._anchor_images, num_updates)

    def export_onnx(self, frame_stride: int) -> EncoderController:
        """Return the ONNX graphs, which act at every step on frames that are `frame_stride` steps apart."""
        encoder = trace_to_onnx(self, torch.zeros(2, *self._frame_shape), "obs", ["latent"])
        logits_graph = trace_to_onnx(self.controller, torch.zeros(2, self.stacked_dim), "latent", ["scores"])
        builder = GraphBuilder(logits_graph)
        (logits,) = builder.inline_graph(logits_graph, "scoring/", "latent")
        ports = [Port.make_float32(name, self._num_actions) for name in ("action", "scores")]
        outputs = builder.add_outputs([builder("Hardmax", logits), logits], ports)
        controller = builder.build(logits_graph.inputs, outputs, {"action_is_one_hot": "true"})
        return EncoderController(encoder, controller, self.num_frames, frame_stride)
