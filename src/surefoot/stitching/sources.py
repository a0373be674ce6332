"""Loads an agent in any supported format as an ONNX encoder and controller."""

import os
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from surefoot.common.errors import SurefootError
from surefoot.policies.base import Policy
from surefoot.policies.onnx.graph import OnnxGraph
from surefoot.policies.onnx.guard import remove_guard
from surefoot.policies.onnx.split_policy import EncoderController, SplitPolicy
from surefoot.stitching.graph_analysis import find_default_cut
from surefoot.stitching.graph_splitting import split_graph, split_metadata

MAX_FRAMES_PER_LATENT = 16
MAX_LATENT_DIM = 100_000
NUM_DTYPE_CHECK_ROWS = 100
PICKLE_SUFFIXES = (".zip", ".pt", ".pth")


@dataclass(frozen=True)
class StitchSource:
    """One of the two agents of a stitch, split at its latent."""

    label: str  # its name in error messages
    networks: EncoderController
    frames_per_latent: int = 1  # one observation's latent may be a stack of this many frames' latents
    cut_name: str | None = None  # the tensor or submodule at which it was split, for the report
    notes: tuple[str, ...] = ()  # warnings for the report

    def encode_anchors(self, observations: np.ndarray, num_frames: int) -> np.ndarray:
        """Return the latents (num_anchors, num_frames * latent_dim).

        Each row of `observations` is a stack of `num_frames` observations, or a single one that is repeated.
        """
        encoder = self.networks.encoder
        is_stacked = (
            num_frames > 1
            and observations.shape[1:2] == (num_frames,)
            and encoder.inputs[0].accepts_shape(observations.shape[2:])
        )
        if not is_stacked:
            _check_input_compatibility(encoder, observations, self.label)
        frames = observations.reshape(-1, *observations.shape[2:]) if is_stacked else observations
        latents = encoder(frames)[0]
        if not np.isfinite(latents).all():
            raise SurefootError(
                f"{self.label} outputs latents that are not finite on these anchors; check their scale"
            )
        return latents.reshape(len(observations), -1) if is_stacked else np.tile(latents, num_frames)


def parse_onnx_source(source: object) -> tuple[str, str | None] | None:
    """Return the path and the tensor name of `a.onnx[:TENSOR]`, or None for any other source.

    A tensor name may itself contain colons.
    """
    text = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
    match = re.fullmatch(r"(.*?\.onnx)(?::(.*))?", text, re.IGNORECASE | re.DOTALL)
    return (match[1], match[2] or None) if match else None


def check_not_pickle(source: object) -> None:
    """Raise SurefootError if `source` is the path of a Stable-Baselines3 or PyTorch file."""
    if isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(PICKLE_SUFFIXES):
        raise SurefootError(
            f"{source} holds a pickle, which could run code; load it in Python, and pass the loaded object"
        )


def load_stitch_source(
    source: Any, observations: np.ndarray, role: str, normalization: Any = None
) -> StitchSource:
    """Convert an agent to ONNX and split it.

    Args:
        source: The `encoder` or `controller` argument of `stitch`.
        observations: (num_anchors, ...) that agent's anchors.
        role: "encoder" or "controller".
        normalization: A Stable-Baselines3 agent's `VecNormalize`, False for none, or None to detect it.
    """
    is_pair = isinstance(source, tuple | list) and len(source) == 2
    network, cut = source if is_pair else (source, None)
    is_sb3_agent = hasattr(getattr(network, "policy", network), "_predict")
    if not is_sb3_agent and normalization is not None and normalization is not False:
        raise SurefootError(
            f"{role}_normalization is for a Stable-Baselines3 agent, and the {role} is not one"
        )
    label = f"the {role}"
    if isinstance(source, SplitPolicy):
        return StitchSource(label, _attach_metadata(source))
    if isinstance(source, Policy):
        raise SurefootError(
            f"{label} has no separate encoder and controller; export it, and pass the ONNX file"
        )

    notes: tuple[str, ...] = ()
    if onnx_source := parse_onnx_source(network):
        label, suffix_tensor = onnx_source
        cut = cut or suffix_tensor
        tensor = cut
        graph = remove_guard(OnnxGraph.from_file(label))
    else:
        # These import PyTorch, which ONNX sources do not need.
        from surefoot.stitching.sb3_normalization import resolve_normalization
        from surefoot.stitching.torch_import import Sb3Predictor, convert_to_onnx

        if is_sb3_agent:
            vec_normalize, notes = resolve_normalization(network, normalization, observations, role)
            network = Sb3Predictor(getattr(network, "policy", network), vec_normalize)
        graph, tensor = convert_to_onnx(network, cut, observations, label)
    if len(graph.inputs) != 1:
        names = ", ".join(port.name for port in graph.inputs)
        raise SurefootError(f"{label} has the inputs {names}, and stitching needs exactly one")
    _check_input_compatibility(graph, observations, label)
    tensor = tensor or find_default_cut(graph, label)
    networks, latent_shape = split_graph(graph, tensor, observations, label)
    if networks.latent_dim > MAX_LATENT_DIM:
        raise SurefootError(
            f"{label}: {tensor} has {networks.latent_dim:,} dimensions, over the limit of "
            f"{MAX_LATENT_DIM:,}; cut it later"
        )
    cut_name = (cut or tensor) if isinstance(cut, str | None) else None  # a pair of modules has no cut name
    num_frames = _infer_frames_per_latent(latent_shape, observations.shape[1:], networks.latent_dim)
    return StitchSource(label, networks, num_frames, cut_name, notes)


def _attach_metadata(policy: SplitPolicy) -> EncoderController:
    """Return the policy's networks, each with its part of the policy's ONNX metadata."""
    encoder_metadata, controller_metadata = split_metadata(policy.get_metadata())
    networks = policy.encoder_controller
    return networks._replace(
        encoder=networks.encoder.with_metadata(encoder_metadata),
        controller=networks.controller.with_metadata(controller_metadata),
    )


def _infer_frames_per_latent(
    latent_shape: tuple[int, ...], obs_shape: tuple[int, ...], latent_dim: int
) -> int:
    """Return the leading axis of the latent, or else of the observation, if it can be a frame stack."""
    shape = latent_shape if len(latent_shape) > 1 else obs_shape
    num_frames = shape[0] if len(shape) > 1 else 1
    return num_frames if num_frames <= MAX_FRAMES_PER_LATENT and latent_dim % num_frames == 0 else 1


def _check_input_compatibility(graph: OnnxGraph, observations: np.ndarray, label: str) -> None:
    port = graph.inputs[0]
    if port.shape == observations.shape[1:]:
        raise SurefootError(f"{label} takes {port}, with no batch axis; export it with one")
    if not port.accepts_shape(observations.shape[1:]):
        raise SurefootError(
            f"{label} takes {port}, and its anchors have the shape {observations.shape}; "
            "give each agent its own observations"
        )
    if port.dtype.kind in "iu" and port.dtype != observations.dtype:
        sample = observations[:NUM_DTYPE_CHECK_ROWS]
        if (sample.astype(port.dtype) != sample).any():
            raise SurefootError(
                f"{label} takes {port}, which cannot represent its anchors; pass them unscaled"
            )
