"""The runner of off-policy pretraining, online or from a dataset."""

import numpy as np

from surefoot.common import storage
from surefoot.common.arguments import format_argument
from surefoot.common.errors import SurefootError
from surefoot.policies.foundation.model import Model
from surefoot.training.pretraining.base_runner import BasePretrainRunner, add_model_component
from surefoot.training.pretraining.meta_dynamic import train_signature
from surefoot.training.pretraining.trainer import Pretrainer
from surefoot.worlds.capabilities import HasDynamicsParameters
from surefoot.worlds.mujoco.parameters import DYNAMICS_VERSION

MIN_OFFLINE_TRANSITIONS = 1000


class OffPolicyPretrainRunner(BasePretrainRunner[Pretrainer]):
    """Runs a `Pretrainer`, and then trains the model's signature and belief encoders."""

    default_minutes = 15.0

    @property
    def _uses_dataset(self) -> bool:
        return bool(self.trainer.dataset_size)

    def _check_resume(self, record: storage.Record, has_checkpoint: bool) -> None:
        super()._check_resume(record, has_checkpoint)
        if not has_checkpoint and record["offline_rows"] != self._dataset_size:
            raise SurefootError(
                f"this run was started with {record['offline_rows'] or 0:,} rows of offline data, not "
                f"{self._dataset_size or 0:,}, and has no checkpoint yet; give the same "
                f"{format_argument('data')}, or start a new run"
            )

    def _create_trainer(self, checkpoint_record: storage.Record | None) -> Pretrainer:
        if checkpoint_record:
            self._notes = checkpoint_record["notes"]
            return self._build_pretrainer(
                checkpoint_record["offline_rows"], checkpoint_record.get("ranges_version", 1)
            )
        if self._data is not None:
            num_transitions = len(self._data.transition_indices)
            if num_transitions < MIN_OFFLINE_TRANSITIONS:
                raise SurefootError(
                    f"the data has {num_transitions:,} transitions; give at least {MIN_OFFLINE_TRANSITIONS:,}"
                )
            self._notes += self._data.notes
        trainer = self._build_pretrainer(self._dataset_size, DYNAMICS_VERSION)
        if trainer.method.context == "known" and not trainer.has_context_labels:
            self._notes.append(
                "it has no context or belief, as its dynamics could not be varied; belief-fb needs no labels"
            )
        return trainer

    def _build_pretrainer(self, dataset_size: int | None, ranges_version: int) -> Pretrainer:
        method = self._resolve_method(str(self.config.method))
        self.world = self.world.with_general_ranges()
        return Pretrainer(
            self.world, method, self.settings, self.config.seed or 0, dataset_size, ranges_version
        )

    def _create_record(self, elapsed_seconds: float) -> storage.Record:
        return super()._create_record(elapsed_seconds) | {
            "notes": self._notes,
            "offline_rows": self.trainer.dataset_size,
            "ranges_version": self.trainer.ranges_version,
        }

    def _initialize_trainer(self) -> None:
        self.trainer.fill_replay_buffer(self._data)

    def _prepare_training(self, is_restored: bool) -> None:
        states = self.trainer.replay_buffer.states
        if (
            is_restored
            and self._data is not None
            and not np.array_equal(states, self._data.states.astype(np.float32))
        ):
            raise SurefootError(
                f"this run was started with other data; leave out {format_argument('data')}, "
                "or start a new run"
            )
        self.trainer.move_to_device(self._device)

    def _export_artifact(self, elapsed_seconds: float) -> Model:
        return self.trainer.export_model(
            self._create_training_record(elapsed_seconds, self.trainer.method.context)
        )

    def _finalize_artifact(self, artifact: Model) -> Model:
        """Add the dynamics signature and the supervised belief encoder, where the run supports them."""
        trainer = self.trainer
        model = artifact
        if isinstance(self.world, HasDynamicsParameters):
            signature, accuracy = train_signature(model, trainer.seed, trainer.settings.signature_updates)
            model = add_model_component(model, "signature", signature, {"signature_accuracy": accuracy})
        if not trainer.has_context_labels:
            return model
        signal_scale = trainer.objective.normalizer.scale.numpy()
        dataset = trainer.replay_buffer if trainer.is_offline else None
        return self._add_belief(model, trainer.dynamics_sampler, signal_scale, dataset)
