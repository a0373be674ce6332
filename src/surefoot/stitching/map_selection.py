"""Fits candidate maps, selects one on held-out anchors, and inserts it between encoder and controller."""

from typing import NamedTuple

import numpy as np

from surefoot.common import storage
from surefoot.common.errors import SurefootError, check_choice
from surefoot.policies.onnx.builder import GraphBuilder
from surefoot.policies.onnx.split_policy import EncoderController
from surefoot.stitching import anchor_checks
from surefoot.stitching.affine_maps import AffineMap, AffineMapFitter
from surefoot.stitching.anchors import Anchors
from surefoot.stitching.report import format_findings
from surefoot.stitching.scoring import NON_FINITE_AGREEMENT, StitchScore, StitchScorer, compute_r2
from surefoot.stitching.sources import StitchSource

MAP_NAMES = ("naive", "saps", "ridge")
# Consecutive anchors are correlated, so whole blocks are held out: every fifth of twenty.
NUM_BLOCKS = 20
HOLDOUT_INTERVAL = 5
# A map of the whole stack is skipped if the stack exceeds this dimension and a per-frame map exceeds this R².
MAX_STACK_DIM = 4096
SUFFICIENT_PER_FRAME_R2 = 0.9


class MapCandidate(NamedTuple):
    """A map's hyperparameters and its score on the held-out anchors."""

    name: str  # one of MAP_NAMES
    num_frames: int  # that share the map
    penalty: float | None  # for ridge only
    score: StitchScore

    def to_json(self) -> storage.Record:
        return {"map": self.name, "frames": self.num_frames, **self.score.to_json()}


def stitch_sources(
    encoder: StitchSource,
    controller: StitchSource,
    anchors: Anchors,
    map_name: str,
    num_frames: int | None,
    is_discrete: bool,
) -> tuple[EncoderController, storage.Record]:
    """Connect one agent's encoder to another's controller.

    Args:
        encoder: The agent that supplies the encoder.
        controller: The agent that supplies the controller.
        anchors: Paired observations for the two agents.
        map_name: One of MAP_NAMES, or "best" to select by the held-out score.
        num_frames: The frames of a stacked latent that share one map. None infers it from the shapes.
        is_discrete: Whether the world's actions are known to be discrete.

    Returns:
        The stitched networks, and the policy's `evidence`.
    """
    check_choice("map", map_name, ("best", *MAP_NAMES))
    stack_size = controller.networks.num_frames
    source_latents = encoder.encode_anchors(anchors.encoder_obs, stack_size)
    target_latents = controller.encode_anchors(anchors.controller_obs, stack_size)
    num_anchors, source_dim = source_latents.shape
    target_dim = target_latents.shape[1]
    if map_name == "naive" and source_dim != target_dim:
        raise SurefootError(
            f"the naive map needs latents of equal dimension, and these have {source_dim} and {target_dim}"
        )
    anchor_checks.check_latents_vary(source_latents, encoder.label)
    anchor_checks.check_latents_vary(target_latents, controller.label)
    anchor_checks.check_row_alignment(source_latents, target_latents)

    block_indices = np.arange(num_anchors) * min(NUM_BLOCKS, num_anchors) // num_anchors
    is_held_out = block_indices % HOLDOUT_INTERVAL == HOLDOUT_INTERVAL // 2
    scorer = StitchScorer(controller.networks.controller, target_latents[is_held_out], is_discrete)
    is_large_stack = max(source_dim, target_dim) > MAX_STACK_DIM
    candidates: list[MapCandidate] = []
    for frame_count in _list_frame_counts(encoder, controller, num_frames, source_dim, target_dim):
        if candidates and is_large_stack and candidates[-1].score.latent_r2 > SUFFICIENT_PER_FRAME_R2:
            break
        # The identity does not depend on the frame count, so it is scored once.
        names = ["naive", "saps"] if source_dim == target_dim and not candidates else ["saps"]
        names = [name for name in names if map_name in ("best", name)]
        fitter = _create_fitter(source_latents[~is_held_out], target_latents[~is_held_out], frame_count)
        candidates += _score_candidates(fitter, names, frame_count, source_latents[is_held_out], scorer)
    best_latent_r2 = max(candidate.score.latent_r2 for candidate in candidates)
    anchor_checks.check_anchors_paired(best_latent_r2, num_anchors)

    eligible = (candidate for candidate in candidates if map_name in ("best", candidate.name))
    selected = max(eligible, key=lambda candidate: scorer.get_sort_key(candidate.score))
    if selected.score.agreement == NON_FINITE_AGREEMENT:
        raise SurefootError(
            f"{controller.label} outputs actions that are not finite on mapped latents; choose another cut"
        )
    fitter = _create_fitter(source_latents, target_latents, selected.num_frames)
    affine_map = _fit_map(fitter, selected.name, selected.penalty)
    evidence: storage.Record = {
        "map": selected.name,
        "frames": selected.num_frames,
        "anchors": num_anchors,
        "widths": [source_dim // selected.num_frames, target_dim // selected.num_frames],
        "output": controller.networks.controller.action_port.name,
        "cuts": [encoder.cut_name, controller.cut_name],
        **selected.score.to_json(),
        "poor": selected.score.agreement < scorer.min_agreement or not scorer.is_informative,
        "trials": [candidate.to_json() for candidate in candidates],
    }
    evidence["findings"] = format_findings(evidence, scorer)
    evidence["notes"] = [*anchors.notes, *encoder.notes, *controller.notes]
    return _insert_map(encoder.networks, controller.networks, affine_map), evidence


def _list_frame_counts(
    encoder: StitchSource, controller: StitchSource, num_frames: int | None, source_dim: int, target_dim: int
) -> list[int]:
    """Return the numbers of frames to try sharing a map across, largest first."""
    if num_frames is not None:
        if num_frames < 1 or source_dim % num_frames or target_dim % num_frames:
            raise SurefootError(
                f"frames must be a positive divisor of the latent dimensions {source_dim} and {target_dim}, "
                f"not {num_frames}"
            )
        return [num_frames]
    stack_size = controller.networks.num_frames
    if encoder.frames_per_latent == controller.frames_per_latent:
        stack_size *= controller.frames_per_latent
    return [stack_size, 1] if stack_size > 1 else [1]


def _create_fitter(source: np.ndarray, target: np.ndarray, num_frames: int) -> AffineMapFitter:
    """Return a fitter in which each frame of the stacked latents is a row."""
    num_rows = len(source) * num_frames
    return AffineMapFitter(source.reshape(num_rows, -1), target.reshape(num_rows, -1))


def _fit_map(fitter: AffineMapFitter, name: str, penalty: float | None = None) -> AffineMap:
    """Fit the map `name`. Only ridge has a `penalty`."""
    if penalty is not None:
        return fitter.fit_ridge(penalty)
    return fitter.fit_naive() if name == "naive" else fitter.fit_saps()


def _score_candidates(
    fitter: AffineMapFitter,
    names: list[str],
    num_frames: int,
    held_out_latents: np.ndarray,
    scorer: StitchScorer,
) -> list[MapCandidate]:
    """Score the maps in `names`, and then ridge, whose R² shows whether the anchors are paired."""
    candidates = [
        MapCandidate(name, num_frames, None, scorer.compute_score(_fit_map(fitter, name)(held_out_latents)))
        for name in names
    ]
    ridge_map, penalty = fitter.select_ridge(
        lambda affine_map: -compute_r2(affine_map(held_out_latents), scorer.target_latents)
    )
    return [
        *candidates,
        MapCandidate("ridge", num_frames, penalty, scorer.compute_score(ridge_map(held_out_latents))),
    ]


def _insert_map(
    source: EncoderController, target: EncoderController, affine_map: AffineMap
) -> EncoderController:
    """Return the encoder of `source` with the controller of `target`, which now begins with `affine_map`."""
    controller = target.controller
    (latent_port,) = controller.inputs
    encoder_batch_size = source.encoder.inputs[0].shape[0]
    controller_batch_size = latent_port.shape[0]
    if encoder_batch_size and controller_batch_size not in (None, encoder_batch_size):
        raise SurefootError(
            f"these graphs have the fixed batch sizes {encoder_batch_size} and {controller_batch_size}; "
            "export both with the same one"
        )
    input_port = latent_port._replace(shape=(controller_batch_size, target.num_frames * source.latent_dim))
    builder = GraphBuilder(controller)
    mapped = affine_map.add_to_graph(builder, input_port.name, latent_port.row_size)
    outputs = builder.add_outputs(builder.inline_graph(controller, "mapped/", mapped), controller.outputs)
    mapped_controller = builder.build([input_port], outputs, controller.metadata)
    return target._replace(encoder=source.encoder, controller=mapped_controller)
