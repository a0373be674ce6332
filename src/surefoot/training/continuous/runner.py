"""The implementation of `sf.train` for a MuJoCo robot."""

from dataclasses import replace

from surefoot.common import storage
from surefoot.common.arguments import format_argument
from surefoot.common.errors import SurefootError, format_names
from surefoot.common.paths import PathLike
from surefoot.common.settings import PretrainSettings, TrainSettings
from surefoot.policies.latent_policy import LatentPolicy
from surefoot.training.checkpoints import RunDirectory, open_run_directory
from surefoot.training.continuous import ppo, td3
from surefoot.training.runner import Runner
from surefoot.training.train_config import DEFAULT_MINUTES, TrainConfig
from surefoot.worlds.capabilities import require_simulator
from surefoot.worlds.mujoco.simulator import Simulator
from surefoot.worlds.tasks import resolve_reward

ContinuousTrainer = ppo.TaskPpoTrainer | td3.TaskTd3Trainer


def run_continuous_training(
    world: Simulator,
    world_argument: str,
    output_directory: PathLike,
    config: TrainConfig,
    resume: bool,
    force: bool,
    verbose: bool,
) -> LatentPolicy:
    """Return the policy that is trained and saved: by PPO for a hardware robot, and else by TD3."""
    with open_run_directory(output_directory, "policy", resume, force) as directory:
        return ContinuousTrainRunner(world, config, directory, verbose, world_argument).run(resume)


class ContinuousTrainRunner(Runner[TrainConfig, ContinuousTrainer, LatentPolicy]):
    """Runs a `TaskPpoTrainer` or a `TaskTd3Trainer`."""

    default_minutes = DEFAULT_MINUTES

    def __init__(
        self,
        world: Simulator,
        config: TrainConfig,
        directory: RunDirectory,
        verbose: bool,
        world_argument: str,
    ) -> None:
        super().__init__(world, config, directory, verbose)
        self._world_argument = world_argument

    def _create_trainer(self, checkpoint_record: storage.Record | None) -> ContinuousTrainer:
        world = require_simulator(self.world, "train")
        if self.config.reward is None:
            examples = f", such as {format_names(world.tasks)}" if world.tasks else ""
            raise SurefootError(
                f"train needs {format_argument('reward')}: an expression or a task of {world.name}{examples}"
            )
        reward = resolve_reward(self.config.reward, world)
        settings = self.config.settings or TrainSettings()
        seed = self.config.seed or 0
        if world.is_hardware:
            return ppo.TaskPpoTrainer(world, reward, _create_ppo_settings(settings), seed)
        return td3.TaskTd3Trainer(world, reward, _create_td3_settings(settings), seed)

    def _initialize_trainer(self) -> None:
        self.trainer.initialize_training()

    def _export_artifact(self, elapsed_seconds: float) -> LatentPolicy:
        world = require_simulator(self.world, "train")
        changes = [f"{name}={value:.12g}" for name, value in world.summary()["varied"].items()]
        evidence = {
            "method": "ppo" if world.is_hardware else "td3",
            **self.config.describe_run(self._world_argument, changes, self.trainer, elapsed_seconds),
        }
        return replace(self.trainer.get_policy(), world=world, task=self.config.reward, evidence=evidence)


def _create_ppo_settings(settings: TrainSettings) -> PretrainSettings:
    _check_settings(settings, ("rate",))
    defaults = ppo.DEFAULT_SETTINGS
    return replace(defaults, ppo=replace(defaults.ppo, rate=settings.rate or defaults.ppo.rate))


def _create_td3_settings(settings: TrainSettings) -> PretrainSettings:
    _check_settings(settings, ("rate", "horizon", "episodes"))
    agent = td3.DEFAULT_SETTINGS.agent
    agent = replace(agent, rate=settings.rate or agent.rate, horizon=settings.horizon or agent.horizon)
    return replace(td3.DEFAULT_SETTINGS, agent=agent, episodes=settings.episodes)


def _check_settings(settings: TrainSettings, supported_names: tuple[str, ...]) -> None:
    """Raise SurefootError if a setting outside `supported_names` differs from its default."""
    for name, value in settings.get_given_values().items():
        if name not in supported_names and value != getattr(TrainSettings(), name):
            supported = ", ".join(format_argument(f"settings.{key}") for key in supported_names)
            raise SurefootError(
                f"{format_argument(f'settings.{name}')} does not apply to this robot; "
                f"its training reads only {supported}"
            )
