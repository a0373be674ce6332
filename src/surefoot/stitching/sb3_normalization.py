"""The `VecNormalize` that a Stable-Baselines3 agent was trained under, which its saved file leaves out.

Without it, a stitched policy scores full agreement on the anchors and still outputs wrong actions. So the
normalization is recovered if possible. Otherwise the agent is rejected if it shows signs of one, and the
report has a warning if the evidence is inconclusive.
"""

import gc
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from surefoot.common.errors import SurefootError

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecNormalize

MIN_ERROR_RATIO = 2.0  # by which one hypothesis about the input scale must fit better than the other
ERROR_MARGIN = 0.1  # in natural log units, added to that ratio's bound
COMMON_SCALE_WEIGHT = 0.5  # of an error shared by all inputs; correlated gradients shrink every estimate


class Sb3Normalization(NamedTuple):
    """An agent's observation normalization, and warnings for the stitching report."""

    vec_normalize: "VecNormalize | None" = None  # None if observations reach the policy unchanged
    notes: tuple[str, ...] = ()


def resolve_normalization(agent: Any, requested: Any, anchors: np.ndarray, role: str) -> Sb3Normalization:
    """Return the normalization to fold into `agent`, whose `role` is "encoder" or "controller".

    `requested` is the user's `VecNormalize`, False for none, or None to detect it. `anchors` are raw.
    """
    policy = getattr(agent, "policy", agent)
    if policy.observation_space.shape is None:
        raise SurefootError("this policy's observation is a dictionary, and stitching needs one array")
    if requested is False:
        return Sb3Normalization()
    model = _find_owning_model(policy) if agent is policy else agent
    vec_normalize = model.get_vec_normalize_env() if requested is None and model else requested
    if vec_normalize is not None:
        _check_vec_normalize(vec_normalize, policy, bool(model and model.num_timesteps), role)
        return Sb3Normalization(vec_normalize if vec_normalize.norm_obs else None)
    if policy.observation_space.dtype == np.uint8:  # VecNormalize makes an image's space a float one
        return Sb3Normalization()

    has_stepped = model is not None and model.env is not None and model._last_obs is not None
    # An on-policy model sets this attribute only under VecNormalize. An off-policy one always does.
    is_on_policy = hasattr(model, "rollout_buffer") and model.num_timesteps > 0
    if has_stepped or (is_on_policy and model._last_original_obs is None):
        return Sb3Normalization()
    was_normalized = _detect_normalized_training(policy, anchors)
    advice = f"pass {role}_normalization=VecNormalize.load(PATH, venv)"
    if was_normalized or (is_on_policy and was_normalized is None):
        raise SurefootError(
            f"the {role} shows signs of training under VecNormalize, whose statistics it does not hold; "
            f"{advice}, or {role}_normalization=False if its observations were not normalized"
        )
    note = f"the {role} is assumed to take raw observations; if it was trained under VecNormalize, {advice}"
    return Sb3Normalization(notes=(note,))


def _find_owning_model(policy: Any) -> Any:
    """Return the live model that owns `policy`, or None. A policy holds no reference to its model."""
    from stable_baselines3.common.base_class import BaseAlgorithm

    models = (instance for instance in gc.get_objects() if issubclass(type(instance), BaseAlgorithm))
    return next((model for model in models if getattr(model, "policy", None) is policy), None)


def _check_vec_normalize(vec_normalize: Any, policy: Any, is_trained: bool, role: str) -> None:
    if "norm_obs" not in getattr(vec_normalize, "__dict__", ()):
        raise SurefootError(
            f"{role}_normalization must be a VecNormalize or False, not a {type(vec_normalize).__name__}"
        )
    if not vec_normalize.norm_obs:
        return
    shape = np.shape(getattr(vec_normalize.obs_rms, "mean", 0.0))  # a dictionary of statistics has no mean
    if sorted(shape) != sorted(policy.observation_space.shape):  # an image's channels may have moved
        raise SurefootError(
            f"the VecNormalize of the {role} is for observations of shape {shape}, and the {role} reads "
            f"{policy.observation_space.shape}"
        )
    if is_trained and vec_normalize.obs_rms.count < 1:
        raise SurefootError(
            f"the VecNormalize of the {role} has no statistics; read the saved ones with VecNormalize.load"
        )


def _estimate_input_scales(policy: Any, obs_dim: int) -> np.ndarray | None:
    """Return the RMS (obs_dim,) of each input in training, or None if the optimizer has no state for it.

    In the first layer a weight's gradient is the bias's times the input, and Adam and RMSprop store the
    mean square of both.
    """
    actor = getattr(policy, "actor", policy)
    state = getattr(getattr(actor, "optimizer", None), "state", {})
    layer = next((module for module in actor.modules() if isinstance(module, torch.nn.Linear)), None)
    if layer is None or layer.in_features != obs_dim:
        return None
    weight_state = state.get(layer.weight, {})
    bias_state = state.get(layer.bias, {})
    for key in ("exp_avg_sq", "square_avg"):
        if key in weight_state and key in bias_state:
            return (weight_state[key].sum(dim=0) / bias_state[key].sum()).sqrt().numpy(force=True)
    return None


def _detect_normalized_training(policy: Any, anchors: np.ndarray) -> bool | None:
    """Return True if the training inputs had unit scale, False if they had the anchors', and else None."""
    rows = anchors.reshape(len(anchors), -1)
    trained_scales = _estimate_input_scales(policy, rows.shape[1])
    if trained_scales is None:
        return None
    anchor_scales = np.sqrt(np.square(rows, dtype=float).mean(axis=0))
    is_informative = (trained_scales > 0) & (anchor_scales > 0)
    if not is_informative.any():
        return None

    def compute_error(scales: np.ndarray) -> float:
        log_ratios = np.log(trained_scales[is_informative] / scales[is_informative])
        return float(np.hypot(log_ratios.std(), COMMON_SCALE_WEIGHT * log_ratios.mean()))

    unit_error = compute_error(np.ones_like(anchor_scales))
    anchor_error = compute_error(anchor_scales)
    if max(unit_error, anchor_error) < MIN_ERROR_RATIO * min(unit_error, anchor_error) + ERROR_MARGIN:
        return None
    return unit_error < anchor_error
