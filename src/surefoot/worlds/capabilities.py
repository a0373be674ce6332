"""Protocols for the optional capabilities of a world. Shared code tests for these, never for a world's class.

A runtime protocol check takes microseconds, so it belongs before a loop, not inside one.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol, runtime_checkable

import mujoco
import numpy as np

from surefoot.common.errors import SurefootError
from surefoot.common.settings import PretrainSettings
from surefoot.common.signals import Signals
from surefoot.common.storage import Record
from surefoot.worlds.base import VectorEnv, World
from surefoot.worlds.mujoco.ground import Stance
from surefoot.worlds.mujoco.parameters import DynamicsParameterSet
from surefoot.worlds.mujoco.physical_signals import PhysicalSignalNames
from surefoot.worlds.mujoco.simulator import Simulator

Color = tuple[int, int, int]  # RGB, 0 to 255


@runtime_checkable
class HasMujocoModel(Protocol):
    """The world's joints and actuators are those of a MuJoCo model."""

    @property
    def model(self) -> mujoco.MjModel:
        """The compiled model, with nominal dynamics."""

    @property
    def home_qpos(self) -> np.ndarray:
        """The home pose, (nq,)."""


@runtime_checkable
class HasDynamicsParameters(Protocol):
    """`World.dynamics` is a vector of named physical parameters."""

    @property
    def dynamics_parameters(self) -> DynamicsParameterSet:
        """Their names, units and nominal values."""


@runtime_checkable
class HasPhysicalSignals(Protocol):
    """The world can report contacts, torques and power, which are not among its default signals."""

    @property
    def physical_signal_names(self) -> PhysicalSignalNames:
        """The names of those signals."""

    @property
    def physical_signal_units(self) -> Mapping[str, str]:
        """Their units, by name."""

    @property
    def home_signals(self) -> Signals:
        """The default signals in the home pose, with a batch size of 1."""

    @property
    def stance(self) -> Stance | None:
        """The standing pose, or None for a robot that cannot fall."""

    def with_physical_signals(self) -> World:
        """Return a copy that appends those signals to the default ones."""


@runtime_checkable
class HasVariants(Protocol):
    """`World.dynamics` is the index of one of a finite set of variants."""

    @property
    def num_training_variants(self) -> int:
        """Training uses the variants with an index below this."""

    @property
    def held_out_variants(self) -> range:
        """The indices on which results are reported."""


@runtime_checkable
class HasSettings(Protocol):
    """`World.vary` takes named settings, such as a game's look and rules."""

    @property
    def settings(self) -> Record:
        """The current value of every setting."""

    @property
    def default_settings(self) -> Record:
        """The default value of every setting."""


@runtime_checkable
class HasLooks(Protocol):
    """The world has visual variations: `vary(look=...)` changes its images and nothing else."""

    @property
    def look(self) -> str:
        """The name of the current look."""

    @property
    def palettes(self) -> Mapping[str, Sequence[Color]]:
        """The colors of each look. Entries with the same index are the same object's color."""


@runtime_checkable
class HasScriptedController(Protocol):
    """The world has a hand-coded controller, which reaches typical states with no training."""

    @property
    def default_settings(self) -> Record:
        """The settings that the controller is written for."""

    def compute_scripted_actions(self, signals: Signals) -> np.ndarray:
        """Return the index (num_envs,) of each environment's discrete action."""


@runtime_checkable
class HasPretrainDefaults(Protocol):
    """The world supplies the values of the `PretrainSettings` that a user does not give."""

    @property
    def pretrain_defaults(self) -> Mapping[str, PretrainSettings]:
        """The defaults by method. Other methods have the general defaults."""


@runtime_checkable
class HasTrainDefaults(Protocol):
    """The world supplies default values for the fields of `TrainSettings`."""

    @property
    def default_train_settings(self) -> Record:
        """The defaults for training from states."""

    @property
    def pixel_train_settings(self) -> Record:
        """Overrides of those defaults for training from images."""


@runtime_checkable
class HasCamera(Protocol):
    """The world renders image observations. Get one from `require_camera`."""

    def render_images(self, env: VectorEnv, /) -> np.ndarray:
        """Return the current images of `env`: uint8, (num_envs, *image_shape). Do not modify them."""


@runtime_checkable
class SupportsActionRepeat(Protocol):
    """The world can apply each action for several control steps."""

    def with_action_repeat(self, action_repeat: int) -> World:
        """Return a copy in which one step spans `action_repeat` steps of this world."""


@runtime_checkable
class SupportsPausing(Protocol):
    """The vector environment can skip the environments whose results are no longer needed."""

    def pause_envs(self, mask: np.ndarray, /) -> None:
        """Make `step` skip the environments where `mask` (num_envs,) is true."""


def require_simulator(world: World, purpose: str, advice: str = "") -> Simulator:
    """Return `world` as a MuJoCo simulator, or raise a SurefootError that names `purpose` and `advice`."""
    if not isinstance(world, Simulator):
        suffix = f"; {advice}" if advice else ""
        raise SurefootError(f"{purpose} needs an MJCF world, and {world.name} is not one{suffix}")
    return world


def require_camera(world: World) -> HasCamera:
    """Return `world` as a renderer of image observations, or raise SurefootError if it has none."""
    if not (world.image_shape and isinstance(world, HasCamera)):
        raise SurefootError(f"{world.name} has no camera")
    return world


def repeat_actions(world: World, action_repeat: int) -> World:
    """Return `world` with each action applied for `action_repeat` control steps. Any world accepts 1."""
    if action_repeat == 1:
        return world
    if not isinstance(world, SupportsActionRepeat):
        raise SurefootError(
            f"{world.name} does not support action repeat, so hold must be 1, not {action_repeat}"
        )
    return world.with_action_repeat(action_repeat)


def can_share_env(first: World, second: World) -> bool:
    """Return whether the worlds are variations of one game, so that each can render the other's states."""
    return isinstance(first, HasLooks) and isinstance(second, HasLooks) and first.name == second.name
