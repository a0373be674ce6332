"""The runner of on-policy pretraining."""

from dataclasses import replace

from surefoot.common import storage
from surefoot.common.arguments import format_argument
from surefoot.common.errors import SurefootError
from surefoot.policies.foundation.model import Model
from surefoot.training.control.fast_physics import make_long_step_world
from surefoot.training.pretraining.base_runner import BasePretrainRunner
from surefoot.training.pretraining.ppo import PpoPretrainer
from surefoot.worlds.capabilities import require_simulator


class PpoPretrainRunner(BasePretrainRunner[PpoPretrainer]):
    """Runs a `PpoPretrainer`, and then trains the model's belief encoder."""

    default_minutes = 20.0

    def _create_trainer(self, checkpoint_record: storage.Record | None) -> PpoPretrainer:
        if self._data is not None:
            raise SurefootError(
                f"the method ppo learns from its own episodes, so it cannot use {format_argument('data')}"
            )
        if self._device.type != "cpu":
            self._notes.append("the method ppo trains on the CPU, since physics takes most of its time")
        world = require_simulator(self.world, "the method ppo")
        return PpoPretrainer(world, self.settings, self.config.seed or 0)

    def _initialize_trainer(self) -> None:
        self.trainer.learn_features()

    def _export_artifact(self, elapsed_seconds: float) -> Model:
        return self.trainer.export_model(self._create_training_record(elapsed_seconds, context="known"))

    def _finalize_artifact(self, artifact: Model) -> Model:
        fast_model = replace(artifact, world=make_long_step_world(self.trainer.world))
        return replace(self._add_belief(fast_model, self.trainer.ranges), world=artifact.world)
