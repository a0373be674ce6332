"""What the runners of all pretraining methods share: arguments, the training record and the belief stage."""

import copy
import dataclasses
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np

from surefoot.common import plugins, storage
from surefoot.common.arguments import format_argument
from surefoot.common.episodes import Episodes
from surefoot.common.errors import SurefootError
from surefoot.common.settings import SELF_SUPERVISED_BELIEF_METHODS, PretrainSettings
from surefoot.common.threads import get_core_count
from surefoot.policies.foundation.model import Model
from surefoot.training.checkpoints import RunDirectory
from surefoot.training.modules.devices import parse_device
from surefoot.training.off_policy.dynamics_sampler import DynamicsSampler
from surefoot.training.off_policy.replay_buffer import ReplayBuffer
from surefoot.training.pretraining.belief_stage import count_belief_updates, train_belief
from surefoot.training.run_config import RunConfig, format_command
from surefoot.training.runner import ResumableTrainer, Runner
from surefoot.worlds.base import World
from surefoot.worlds.capabilities import HasPretrainDefaults

ModelTrainerT = TypeVar("ModelTrainerT", bound=ResumableTrainer)


@dataclass(frozen=True, kw_only=True)
class PretrainConfig(RunConfig):
    """The saved arguments of `sf.pretrain`."""

    method: str | None
    settings: PretrainSettings | None

    def merge_with_saved(self, record: storage.Record, world: World) -> Self:
        """A run whose record does not name its belief encoder has the one without a transformer."""
        record = copy.deepcopy(record)
        if record["recipe"]["method"] in SELF_SUPERVISED_BELIEF_METHODS:
            record["recipe"]["settings"]["belief"].setdefault("encoder", "pooling")
        return super().merge_with_saved(record, world)


class BasePretrainRunner(Runner[PretrainConfig, ModelTrainerT, Model]):
    """A runner whose artifact is a model."""

    def __init__(
        self,
        world: World,
        requested_config: PretrainConfig,
        directory: RunDirectory,
        verbose: bool,
        world_argument: str,
        resolve_method: Callable[[str], Any],
        default_method: str,
        data: Episodes | None,
        device: str,
    ) -> None:
        super().__init__(world, requested_config, directory, verbose)
        self._world_argument = world_argument
        self._resolve_method = resolve_method
        self._default_method = default_method
        self._data = data
        self._dataset_size = None if data is None else len(data)
        self._device = parse_device(device)
        self._notes: list[str] = []

    @property
    def settings(self) -> PretrainSettings:
        return self.config.settings or PretrainSettings()

    def _get_default_settings(self, method: str) -> PretrainSettings:
        defaults = self.world.pretrain_defaults if isinstance(self.world, HasPretrainDefaults) else {}
        return defaults.get(method, PretrainSettings())

    @property
    def _uses_dataset(self) -> bool:
        return False

    def _check_resume(self, record: storage.Record, has_checkpoint: bool) -> None:
        # Importing a module that a saved file names would run untrusted code.
        if plugins.is_plugin_name(str(self.config.method)) and not self.requested_config.method:
            raise SurefootError(
                "this run's method is a plugin, which is never imported from a checkpoint; "
                f"pass it again with {format_argument('method', self.config.method)}"
            )

    def _apply_defaults(self, config: PretrainConfig) -> PretrainConfig:
        method = config.method or self._default_method
        return replace(
            super()._apply_defaults(config),
            method=method,
            settings=(config.settings or PretrainSettings()).with_defaults(
                self._get_default_settings(method)
            ),
        )

    def _create_training_record(self, elapsed_seconds: float, context: str) -> storage.Record:
        """Return the model's `training`. `context` is what its actor was conditioned on, as in `Method`."""
        return {
            "command": self._format_command(),
            **dataclasses.asdict(self.config),
            "updates": self.trainer.num_updates,
            "transitions": self.trainer.num_transitions,
            "seconds": elapsed_seconds,
            "context": context,
            "cores": get_core_count(),
            "notes": self._notes,
        }

    def _add_belief(
        self,
        model: Model,
        dynamics_sampler: DynamicsSampler,
        signal_scale: np.ndarray | None = None,
        dataset: ReplayBuffer | None = None,
    ) -> Model:
        """Return `model` with a supervised belief encoder. The arguments are those of `train_belief`."""
        if self.verbose:
            print("training the belief...", file=sys.stderr)
        num_updates = count_belief_updates(self.settings, self.trainer.num_updates)
        belief, metrics = train_belief(
            model, self.settings, dynamics_sampler, self.config.seed or 0, num_updates, signal_scale, dataset
        )
        return add_model_component(model, "belief", belief, metrics)

    def _format_command(self) -> str:
        """Return the command that repeats the run, with its budget as a number of updates."""
        arguments: list[object] = ["pretrain", self._world_argument, "--method", self.config.method]
        arguments += ["--steps", self.trainer.num_updates, "--seed", self.config.seed]
        if self._uses_dataset:
            arguments += ["--data", "DATA"]
        if self._device.type != "cpu":
            arguments += ["--device", self._device.type]
        defaults = self._get_default_settings(str(self.config.method))
        return format_command(arguments, self.settings, defaults, "MODEL")


def add_model_component(model: Model, name: str, arrays: storage.Arrays, metrics: storage.Record) -> Model:
    return replace(
        model, components={**model.components, name: arrays}, training={**model.training, **metrics}
    )
