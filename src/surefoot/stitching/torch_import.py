"""Converts PyTorch modules and Stable-Baselines3 policies to ONNX, with the cut as a named tensor."""

import json
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from surefoot.common.errors import SurefootError, make_unknown_name_error
from surefoot.policies.onnx.graph import OnnxGraph
from surefoot.training.modules.onnx_tracing import trace_to_onnx, use_eval_mode

CUT_TENSOR = "cut"
NUM_VERIFICATION_ROWS = 5  # on which the traced graph is compared with the module


class _CutCapture(nn.Module):
    """Runs `network` on inputs cast to `input_dtype`. Returns the action and the output of `cut_module`."""

    def __init__(self, network: nn.Module, cut_module: nn.Module | None, input_dtype: torch.dtype) -> None:
        super().__init__()
        self.network = network
        # A list keeps the submodule from being registered twice.
        self._cut_modules = [] if cut_module is None else [cut_module]
        self._input_dtype = input_dtype

    def forward(self, obs: Tensor) -> tuple[Tensor, ...]:
        captured: list[Tensor] = []
        hooks = [
            module.register_forward_hook(lambda _module, _inputs, output: captured.append(output))
            for module in self._cut_modules
        ]
        try:
            output = self.network(obs if obs.dtype == self._input_dtype else obs.to(self._input_dtype))
        finally:
            for hook in hooks:
                hook.remove()
        action = output[0] if isinstance(output, tuple | list) else output
        if not isinstance(action, Tensor):
            raise TypeError(f"it returns a {type(action).__name__}, and an action must be a tensor")
        if len(captured) != len(hooks) or not all(isinstance(latent, Tensor) for latent in captured):
            raise TypeError(
                f"its cut submodule is called {len(captured)} times, and must be called once and return "
                "one tensor"
            )
        return action, *captured


class Sb3Predictor(nn.Module):
    """Stable-Baselines3's deterministic `predict`, preceded by `vec_normalize` unless that is None."""

    def __init__(self, policy: Any, vec_normalize: Any) -> None:
        super().__init__()
        self.policy: Any = policy
        self._vec_normalize = vec_normalize

    def get_metadata(self) -> dict[str, str]:
        """Return ONNX metadata with the safe action of a continuous action space: the nearest to zero."""
        space = self.policy.action_space
        if not hasattr(space, "low"):
            return {}
        return {"safe_action": json.dumps(np.clip(0, space.low, space.high).ravel().tolist())}

    def forward(self, obs: Tensor) -> Tensor:
        if self._vec_normalize is not None:
            obs = self._normalize_obs(obs)
        obs = _match_channel_order(obs, self.policy.observation_space.shape)
        action = self.policy._predict(obs, deterministic=True)
        space = self.policy.action_space
        if not hasattr(space, "low"):
            return action
        action = action.reshape(-1, *space.shape)
        low = obs.new_tensor(space.low)
        high = obs.new_tensor(space.high)
        if self.policy.squash_output:
            return low + (action + 1) / 2 * (high - low)
        return action.minimum(high).maximum(low)

    def _normalize_obs(self, obs: Tensor) -> Tensor:
        normalizer = self._vec_normalize
        obs = _match_channel_order(obs, normalizer.obs_rms.mean.shape)
        mean = obs.new_tensor(normalizer.obs_rms.mean)
        std = obs.new_tensor(normalizer.obs_rms.var + normalizer.epsilon).sqrt()
        return ((obs - mean) / std).clamp(-normalizer.clip_obs, normalizer.clip_obs)


def convert_to_onnx(
    network: Any, cut: Any, observations: np.ndarray, label: str
) -> tuple[OnnxGraph, str | None]:
    """Trace a module in evaluation mode.

    Args:
        network: The module.
        cut: None, the name of a submodule, or the controller module that follows `network`.
        observations: (num_rows, ...) example inputs.
        label: The module's name in error messages.

    Returns:
        The graph, and the name of the cut tensor, which is None if `cut` is.
    """
    if isinstance(cut, nn.Module) and isinstance(network, nn.Module):
        network = nn.Sequential(network, cut)
        cut = "0"
    if not (isinstance(network, nn.Module) and isinstance(cut, str | None)):
        raise SurefootError(
            f"{label} is a {type(network).__name__}; expected an agent, an ONNX file, a Stable-Baselines3 "
            "model, a module, (module, submodule name) or (encoder module, controller module)"
        )
    cut_module = None if cut is None else _find_submodule(network, cut, label)
    output_names = ["action"] if cut is None else ["action", CUT_TENSOR]
    weights = next(network.parameters(), torch.zeros(()))
    examples = torch.from_numpy(observations[:NUM_VERIFICATION_ROWS].copy()).to(weights.device)
    input_dtypes = [weights.dtype]
    if not (examples.is_floating_point() or isinstance(network, Sb3Predictor)):
        input_dtypes.insert(0, examples.dtype)  # the module may scale integer inputs itself
    is_torchscript = isinstance(network, torch.jit.ScriptModule) and cut is None  # it cannot be wrapped
    for dtype in input_dtypes:
        module = network if is_torchscript else _CutCapture(network, cut_module, dtype)
        try:
            graph = _trace_and_verify(
                module, examples.to(dtype if is_torchscript else weights.dtype), output_names
            )
        except (RuntimeError, ValueError, TypeError, IndexError, AssertionError) as error:
            cause = str(error).strip().partition("\n")[0]
        else:
            metadata = network.get_metadata() if isinstance(network, Sb3Predictor) else {}
            return graph.with_metadata(metadata), None if cut is None else CUT_TENSOR
    raise SurefootError(f"{label} cannot be traced on anchors of shape {observations.shape[1:]}: {cause}")


def _find_submodule(network: nn.Module, name: str, label: str) -> nn.Module:
    root = network.policy if isinstance(network, Sb3Predictor) else network
    submodules = {path: module for path, module in root.named_modules(remove_duplicate=False) if path}
    if name not in submodules:
        raise SurefootError(f"{label}: {make_unknown_name_error('submodule', name, submodules)}")
    return submodules[name]


def _trace_and_verify(module: nn.Module, examples: Tensor, output_names: list[str]) -> OnnxGraph:
    """Return a graph whose actions on `examples` match the module's.

    A module whose trace hard-codes the batch size is traced again, with a batch size of 1.
    """
    with use_eval_mode(module):
        output = module(examples)
    expected = (output if isinstance(output, Tensor) else output[0]).numpy(force=True)
    for batch_size in (2, 1):
        graph = trace_to_onnx(module, examples[:batch_size], "obs", output_names)
        with suppress(SurefootError):
            actions = graph(examples.numpy(force=True))[0]
            if actions.size == expected.size and np.allclose(
                actions.reshape(expected.shape), expected, rtol=1e-2, atol=1e-3, equal_nan=True
            ):
                return graph
    raise ValueError(
        "the traced graph's actions differ from the module's, as when it samples its action or branches on "
        "its input"
    )


def _match_channel_order(obs: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Return a batch of images as channels-first if its rows do not have `shape`; otherwise `obs`."""
    return obs.permute(0, 3, 1, 2) if obs.ndim == 4 and tuple(obs.shape[1:]) != shape else obs
