"""The implementation of `sf.train` for discrete actions."""

import hashlib
from dataclasses import replace
from typing import cast

import torch

from surefoot.common import storage
from surefoot.common.arguments import format_argument
from surefoot.common.errors import SurefootError
from surefoot.common.paths import PathLike
from surefoot.common.settings import TrainSettings
from surefoot.policies.base import Policy
from surefoot.policies.onnx.split_policy import SplitPolicy, load_graph_policy
from surefoot.training.checkpoints import RunDirectory, open_run_directory
from surefoot.training.on_policy.dagger import DaggerTrainer
from surefoot.training.on_policy.ppo import PpoTrainer
from surefoot.training.on_policy.trainer import OnPolicyTrainer
from surefoot.training.runner import Runner
from surefoot.training.train_config import DEFAULT_MINUTES, TrainConfig
from surefoot.worlds.base import World
from surefoot.worlds.capabilities import HasSettings, HasTrainDefaults
from surefoot.worlds.tasks import resolve_reward

PPO_LEARNING_RATE = 1e-3
DAGGER_LEARNING_RATE = 2e-3


def run_on_policy_training(
    world: World,
    output_directory: PathLike,
    config: TrainConfig,
    teacher: Policy | None,
    resume: bool,
    force: bool,
    verbose: bool,
) -> SplitPolicy:
    """Return the policy that is trained and saved: by DAgger if there is a `teacher`, and else by PPO."""
    if not (isinstance(world, HasTrainDefaults) and world.is_discrete):
        raise SurefootError(
            "train needs a MuJoCo robot, a pixel world or a Gymnasium environment with Discrete actions; "
            f"for {world.name}, use pretrain"
        )
    with open_run_directory(output_directory, "policy", resume, force) as directory:
        TrainRunner(world, config, directory, verbose, teacher).run(resume)
        return cast(SplitPolicy, load_graph_policy(output_directory))


def apply_default_settings(
    world: HasTrainDefaults, settings: TrainSettings, uses_pixels: bool, has_teacher: bool
) -> TrainSettings:
    """Return `settings` with the defaults of the world and the algorithm in place of each None."""
    defaults: storage.Record = {
        **world.default_train_settings,
        **(world.pixel_train_settings if uses_pixels else {}),
        "rate": DAGGER_LEARNING_RATE if has_teacher else PPO_LEARNING_RATE,
    }
    return replace(
        settings, **{name: value for name, value in defaults.items() if getattr(settings, name) is None}
    )


class TrainRunner(Runner[TrainConfig, OnPolicyTrainer, SplitPolicy]):
    """Runs a `DaggerTrainer` if there is a teacher, and a `PpoTrainer` otherwise."""

    default_minutes = DEFAULT_MINUTES

    def __init__(
        self,
        world: World,
        requested_config: TrainConfig,
        directory: RunDirectory,
        verbose: bool,
        teacher: Policy | None,
    ) -> None:
        self._teacher = None if teacher is None else _bind_teacher(teacher, world)
        if self._teacher:
            graph_hash = hashlib.sha256(self._teacher.graph.model.SerializeToString()).hexdigest()[:16]
            requested_config = replace(requested_config, teacher=graph_hash)
        super().__init__(world, requested_config, directory, verbose)

    def _check_resume(self, record: storage.Record, has_checkpoint: bool) -> None:
        if self.config.teacher and not self._teacher:
            raise SurefootError(f"this run has a teacher; pass it again with {format_argument('teacher')}")

    def _create_trainer(self, checkpoint_record: storage.Record | None) -> OnPolicyTrainer:
        world = self.world
        assert isinstance(world, HasTrainDefaults)
        config = self.config
        settings = config.settings or TrainSettings()
        uses_pixels = bool(config.pixels or self._teacher or not world.observation)
        self._check_arguments(settings, uses_pixels)
        settings = apply_default_settings(world, settings, uses_pixels, bool(self._teacher))
        seed = config.seed or 0
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            if self._teacher:
                return DaggerTrainer(world, settings, seed, self._teacher)
            default_task = "practice" if "practice" in world.tasks else "reward"
            return PpoTrainer(
                world, uses_pixels, settings, seed, resolve_reward(config.reward or default_task, world)
            )

    def _check_arguments(self, settings: TrainSettings, uses_pixels: bool) -> None:
        pixels_argument = format_argument("pixels", True)
        teacher_argument = format_argument("teacher")
        if uses_pixels and not self.world.image_shape:
            raise SurefootError(
                f"{self.world.name} has no images to learn from; "
                f"leave out {pixels_argument} and {teacher_argument}"
            )
        pixel_settings = {
            "relative": settings.relative,
            "frames": settings.frames,
            "pooling": settings.pooling,
        }
        for name, value in pixel_settings.items():
            if value and not uses_pixels:
                raise SurefootError(
                    f"{format_argument(f'settings.{name}')} applies only to pixels; "
                    f"add {teacher_argument} or {pixels_argument}"
                )
        if self._teacher and self.config.reward:
            raise SurefootError(
                "a student imitates its teacher and reads no reward; "
                f"give {format_argument('reward')} when training the teacher"
            )

    def _export_artifact(self, elapsed_seconds: float) -> SplitPolicy:
        changes = _list_changed_settings(self.world)
        evidence: storage.Record = {
            "method": "dagger" if self._teacher else "ppo",
            **self.config.describe_run(self.world.name, changes, self.trainer, elapsed_seconds),
        }
        if self._teacher:
            evidence["teacher"] = self._teacher.evidence | {"hash": self.config.teacher}
        return self.trainer.export_policy(evidence)


def _bind_teacher(teacher: Policy, world: World) -> SplitPolicy:
    """Return `teacher` bound to `world`. Raise SurefootError unless PPO trained it there, from state."""
    if (
        not (isinstance(teacher, SplitPolicy) and teacher.evidence.get("method") == "ppo")
        or teacher.observes_images
    ):
        raise SurefootError(
            "a teacher must be a policy that train made from state observations, with neither "
            f"{format_argument('pixels', True)} nor {format_argument('teacher')}"
        )
    if _get_nonvisual_settings(teacher.world) != _get_nonvisual_settings(world):
        changes = " ".join(_list_changed_settings(teacher.world)) or "the default settings"
        raise SurefootError(
            f"the teacher was trained with {changes}; "
            f"give the same {format_argument('world.vary(...)', flag='--vary')} here"
        )
    return teacher.bind_to_world(world)


def _get_nonvisual_settings(world: World | None) -> storage.Record:
    """Return the settings of `world` other than its visual variant."""
    if not isinstance(world, HasSettings):
        return {}
    return {name: value for name, value in world.settings.items() if name != "look"}


def _list_changed_settings(world: World | None) -> list[str]:
    """Return "NAME=VALUE" for each setting of `world` that is not at its default."""
    if not isinstance(world, HasSettings):
        return []
    return [
        f"{name}={value}" for name, value in world.settings.items() if value != world.default_settings[name]
    ]
