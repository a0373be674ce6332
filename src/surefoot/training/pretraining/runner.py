"""The implementation of `sf.pretrain`, which saves a model."""

from collections.abc import Callable

from surefoot.common import plugins
from surefoot.common.episodes import Episodes
from surefoot.common.paths import PathLike
from surefoot.policies.foundation.model import Model
from surefoot.training.checkpoints import open_run_directory
from surefoot.training.pretraining.base_runner import PretrainConfig
from surefoot.training.pretraining.method import Method, OnPolicyMethod
from surefoot.training.pretraining.off_policy_runner import OffPolicyPretrainRunner
from surefoot.training.pretraining.ppo_runner import PpoPretrainRunner
from surefoot.worlds.base import World


def run_pretraining(
    world: World,
    world_argument: str,
    output_directory: PathLike,
    config: PretrainConfig,
    resolve_method: Callable[[str], Method | OnPolicyMethod],
    default_method: str,
    data: Episodes | None,
    resume: bool,
    force: bool,
    verbose: bool,
    device: str,
) -> Model:
    """Return the model that is trained and saved. `world_argument` is the world as the user named it."""
    with open_run_directory(output_directory, "model", resume, force) as directory:
        saved_record = directory.read_latest_record() if resume else None
        name = saved_record["recipe"]["method"] if saved_record else config.method or default_method
        is_on_policy = not plugins.is_plugin_name(name) and isinstance(resolve_method(name), OnPolicyMethod)
        runner_class = PpoPretrainRunner if is_on_policy else OffPolicyPretrainRunner
        runner = runner_class(
            world, config, directory, verbose, world_argument, resolve_method, default_method, data, device
        )
        return runner.run(resume)
