"""Conversion between modules and checkpoint arrays, under keys that do not depend on attribute names."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from surefoot.common.errors import SurefootError


@dataclass(frozen=True)
class ConcatenatedTensors:
    """Tensors that are saved as one flat vector."""

    tensors: list[Tensor]

    def get_value(self) -> Tensor:
        return nn.utils.parameters_to_vector(self.tensors)

    def set_value(self, value: Tensor) -> None:
        chunks = value.split([tensor.numel() for tensor in self.tensors])
        for tensor, chunk in zip(self.tensors, chunks, strict=True):
            tensor.copy_(chunk.view_as(tensor))


@dataclass(frozen=True)
class EqualTensors:
    """Tensors that always hold the same value, which is saved once."""

    tensors: list[Tensor]

    def get_value(self) -> Tensor:
        return self.tensors[0]

    def set_value(self, value: Tensor) -> None:
        for tensor in self.tensors:
            tensor.copy_(value)


TensorGroup = ConcatenatedTensors | EqualTensors
SavedMembers = dict[str, nn.Module | Tensor | TensorGroup | None]


class SavedModule(nn.Module, ABC):
    """A module whose checkpoint keys are listed explicitly, by `get_saved_members`."""

    @abstractmethod
    def get_saved_members(self) -> SavedMembers:
        """Return each parameter, buffer and submodule by its name in a checkpoint."""

    def update_derived_state(self) -> None:
        """Recompute the state that is derived from the saved members. `load_saved_arrays` calls it."""


def get_saved_arrays(module: nn.Module) -> dict[str, np.ndarray]:
    """Return the state of `module` by checkpoint key. An array may share memory with a CPU tensor."""
    return {key: group.get_value().numpy(force=True) for key, group in _get_tensor_groups(module).items()}


@torch.no_grad()
def load_saved_arrays(module: nn.Module, arrays: Mapping[str, np.ndarray]) -> None:
    """Load what `get_saved_arrays` returned. Raise SurefootError if the keys or shapes differ."""
    groups = _get_tensor_groups(module)
    for key in sorted({*groups, *arrays}):
        expected_shape = tuple(groups[key].get_value().shape) if key in groups else "no such array"
        saved_shape = arrays[key].shape if key in arrays else "no such array"
        if saved_shape != expected_shape:
            raise SurefootError(
                f"the checkpoint does not match the networks at {key!r}: it has {saved_shape}, and they "
                f"have {expected_shape}; resume with the code that wrote it, or start a new run"
            )
    for key, group in groups.items():
        group.set_value(torch.from_numpy(arrays[key]))
    for submodule in module.modules():
        if isinstance(submodule, SavedModule):
            submodule.update_derived_state()


def _get_tensor_groups(module: nn.Module) -> dict[str, TensorGroup]:
    """Return the tensors of `module` by checkpoint key.

    A tensor that no table lists, as in a user's subclass, keeps its `state_dict` key.
    """
    groups = dict(_iterate_tensor_groups(module, prefix=""))
    listed_ids = {id(tensor) for group in groups.values() for tensor in group.tensors}
    state = module.state_dict(keep_vars=True)
    return groups | {
        key: EqualTensors([tensor]) for key, tensor in state.items() if id(tensor) not in listed_ids
    }


def _iterate_tensor_groups(module: nn.Module, prefix: str) -> Iterator[tuple[str, TensorGroup]]:
    members = module.get_saved_members() if isinstance(module, SavedModule) else _get_named_members(module)
    for name, member in members.items():
        if isinstance(member, nn.Module):
            yield from _iterate_tensor_groups(member, f"{prefix}{name}.")
        elif member is not None:
            yield prefix + name, EqualTensors([member]) if isinstance(member, Tensor) else member


def _get_named_members(module: nn.Module) -> SavedMembers:
    """Return the table of a PyTorch layer or a user's module: its attribute names, as in `state_dict`."""
    state = module.state_dict(keep_vars=True)
    child_names = dict.fromkeys(key.partition(".")[0] for key in state if "." in key)
    members: SavedMembers = {key: tensor for key, tensor in state.items() if "." not in key}
    return members | {name: module.get_submodule(name) for name in child_names}
