"""The public API. Every name in `surefoot.__all__` but `bench` is defined or imported here."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from surefoot import registry
from surefoot.adaptation.outcome import Outcome
from surefoot.adaptation.pipeline import run_adapter
from surefoot.adaptation.problem import Problem
from surefoot.adaptation.report import check_report_supported, write_adaptation_report
from surefoot.common import storage
from surefoot.common.arguments import format_argument
from surefoot.common.episodes import Episodes
from surefoot.common.errors import SurefootError, format_names, make_unknown_name_error
from surefoot.common.paths import PathLike, check_output_file
from surefoot.common.progress import show_progress
from surefoot.common.settings import (
    AdaptSettings,
    AgentSettings,
    BeliefSettings,
    FbSettings,
    GoalSettings,
    HilpSettings,
    PpoSettings,
    PretrainSettings,
    TrainSettings,
)
from surefoot.evaluation.returns import Evaluation, evaluate
from surefoot.evaluation.rollout import record, require_policy
from surefoot.evaluation.video import video
from surefoot.identification.pipeline import fit_twin
from surefoot.identification.twin import Twin
from surefoot.logs import ColumnMapLike, Log
from surefoot.logs.preprocessing import LogSources, bind_logs, iterate_logs, read_log
from surefoot.logs.preprocessing.pipeline import select_world_for_logs
from surefoot.margins.pipeline import compute_margins
from surefoot.margins.result import MarginReport
from surefoot.policies.base import Policy
from surefoot.policies.foundation.model import Model
from surefoot.policies.latent_policy import LatentPolicy, OnlinePolicy
from surefoot.policies.loading import is_imported_policy, load_saved_policy
from surefoot.stitching.anchors import Anchors
from surefoot.stitching.recoloring import recolour
from surefoot.training.data_collection import check_vector_observation, collect_exploration_data
from surefoot.wiring.report import WiringReport
from surefoot.worlds.base import World
from surefoot.worlds.factory import WorldLike, make_world
from surefoot.worlds.mujoco.simulator import Simulator
from surefoot.worlds.tasks import Goal, Reward, Task

if TYPE_CHECKING:
    from surefoot.policies.imported.policy import ImportedPolicy
    from surefoot.policies.onnx.graph_policy import GraphPolicy
    from surefoot.policies.onnx.split_policy import SplitPolicy


def load(model: PathLike) -> Model:
    """Load a pretrained foundation model.

    Args:
        model: The name of a bundled model, or a directory written by `pretrain`.
    """
    directory = registry.resolve_model_path(model)
    if not directory.exists():
        choices = [*registry.BUNDLED_MODELS, "a directory written by pretrain"]
        raise make_unknown_name_error("model", str(model), choices)
    if is_imported_policy(directory):
        raise SurefootError(
            f"{model} is an imported policy, not a foundation model: a bundled one, or one from pretrain"
        )
    return Model.load(directory)


def load_adaptable(source: "Model | Policy | PathLike") -> "Model | ImportedPolicy":
    """Return the first argument of `adapt` as a foundation model or an imported policy."""
    if isinstance(source, str | os.PathLike):
        is_imported = is_imported_policy(registry.resolve_model_path(source))
        source = load_policy(source) if is_imported else load(source)
    if isinstance(source, Model):
        return source
    from surefoot.policies.imported.policy import ImportedPolicy  # onnx is slow to import

    if not isinstance(source, ImportedPolicy):
        raise SurefootError(
            f"`model` is a {type(source).__name__}, but adapt needs a foundation model or an imported policy"
        )
    return source


def load_policy(path: PathLike) -> "LatentPolicy | GraphPolicy | ImportedPolicy":
    """Load a policy.

    Args:
        path: The name of a bundled agent, a directory written by `policy.save` or a command, or an ONNX file.
    """
    resolved_path = registry.resolve_model_path(path)
    if not resolved_path.exists() and resolved_path.suffix.lower() != ".onnx":
        choices = [*registry.BUNDLED_AGENTS, "a saved directory", "an ONNX file"]
        raise make_unknown_name_error("policy", str(path), choices)
    return load_saved_policy(resolved_path)


def import_policy(
    path: PathLike, robot: WorldLike, config: PathLike | Sequence[PathLike] | None = None
) -> "ImportedPolicy":
    """Import another trainer's ONNX policy for a robot.

    Args:
        path: The ONNX file. Its mjlab or holosoma metadata is read, if it has any.
        robot: An MJCF file, a robot TOML file, or any other MuJoCo world that `make_world` accepts.
        config: One or several descriptions of what the metadata lacks: Unitree's `deploy.yaml`, Isaac Lab's
            IO descriptors, or a policy TOML file.

    Returns:
        A policy from raw sensor readings to joint targets. Its `world` has the policy's control period, PD
        gains and default pose. Its `evidence` lists each default that was applied, and the inputs that a
        real robot cannot measure.

    Raises:
        SurefootError: If a key is missing, or if two descriptions or the network contradict each other.
    """
    from surefoot.importing.pipeline import import_onnx_policy  # onnx is slow to import

    config_paths = [config] if isinstance(config, str | os.PathLike) else list(config or ())
    return import_onnx_policy(path, make_world(robot), config_paths)


def check_wiring(
    policy: Policy | PathLike, log: Episodes | Log | PathLike, *, columns: ColumnMapLike = None
) -> WiringReport:
    """Run a policy on a log's sensor readings, and explain any difference from the logged joint targets.

    Args:
        policy: The policy that was running when the log was recorded, or an argument for `load_policy`.
        log: A path, a `Log` or `Episodes`, with the readings and the targets of every control step.
        columns: The column map for a path: a TOML file or a mapping from channels to columns.

    Returns:
        The report. `consistent` is false if the log shows a wiring error, and `findings` names the causes.

    Raises:
        SurefootError: If the log lacks the channels or the control steps that the comparison needs.
    """
    from surefoot.wiring.diagnosis import diagnose_wiring

    policy = load_policy(policy) if isinstance(policy, str | os.PathLike) else require_policy(policy)
    logs = list(iterate_logs(log, columns))
    if len(logs) != 1:
        raise SurefootError(f"the wiring is checked on one log at a time, but {len(logs)} were given")
    return diagnose_wiring(policy, logs[0])


def measure_margins(
    policy: Policy | PathLike,
    logs: LogSources | None = None,
    *,
    task: Task | None = None,
    world: WorldLike | None = None,
    columns: ColumnMapLike = None,
    twin: Twin | None = None,
    episodes: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
    report: PathLike | None = None,
    force: bool = False,
    progress: bool = True,
) -> MarginReport:
    """Find where a policy starts to fail, and the commands that it ignores.

    The delay, payload, motor strength, gains, friction, slope, sensor noise and a push are varied one at a
    time. An episode fails if the robot falls, or if its score is clearly below that in nominal physics. A
    margin is the value at which one episode in five fails.

    Args:
        policy: A policy, or an argument for `load_policy`.
        logs: One log of the real robot or a list of them: paths, `Log`s or `Episodes`. A twin is fitted to
            them, and its position on each axis is reported.
        task: A task's name, a reward expression, a function of signals, a `Reward` or a `Goal`. The default
            is the policy's own. A standing robot's policy that has none is judged by its falls alone.
        world: The nominal world, in any form that `make_world` accepts. The default is the policy's.
        columns: The column map for logs given as paths: a TOML file or a mapping from channels to columns.
        twin: An earlier result of `identify`, in place of `logs`.
        episodes: The largest number of episodes on each axis, from 8 to 256. More give narrower intervals.
            The default is from 24 to 64, and is smaller for a model that is slower to simulate.
        seconds: The duration of an episode. The default is 4 for a robot that starts standing, and 10 for
            other MuJoCo robots, but at most the world's own duration.
        seed: The random seed.
        report: The path of an HTML report to write. A failure to write it is a warning.
        force: Overwrite an existing `report`.
        progress: Show progress on stderr.

    Returns:
        The `margins` with their 95% intervals, the response to the `commands`, and the `real_robot`.
    """
    if report is not None:
        check_output_file(report, force)
    if logs is not None and twin is not None:
        raise SurefootError("give either `logs` or `twin`, not both")
    policy = load_policy(policy) if isinstance(policy, str | os.PathLike) else require_policy(policy)
    world = policy.require_world() if world is None else make_world(world, like=policy.world)
    if task is None:
        task = getattr(policy, "task", None) or world.tasks.get("reward")
    loaded_logs = None if logs is None else list(iterate_logs(logs, columns))
    with show_progress(progress) as update_progress:
        result = compute_margins(
            world, policy, task, loaded_logs, twin, episodes, seconds, seed, update_progress
        )
    if report is not None:
        from surefoot.margins.report import write_report  # matplotlib is slow to import

        with _warn_on_report_failure(report):
            write_report(report, result, force)
    return result


def pretrain(
    world: WorldLike,
    out: PathLike,
    *,
    method: str | None = None,
    data: LogSources | None = None,
    columns: ColumnMapLike = None,
    minutes: float | None = None,
    steps: int | None = None,
    settings: PretrainSettings | None = None,
    seed: int | None = None,
    device: str = "cpu",
    resume: bool = False,
    force: bool = False,
    progress: bool = True,
) -> Model:
    """Train a foundation model with no task rewards, online in `world` or offline from `data`.

    Ctrl-C saves a checkpoint and the model, and then raises `KeyboardInterrupt`.

    Args:
        world: The environment, in any form that `make_world` accepts.
        out: The output directory, for the model, its checkpoint and its metrics.
        method: A built-in method's name, or `module:object`. The default is "ppo" for a hardware world
            with no `data` and no settings of other methods, and otherwise "belief-hilp".
        data: Logs or datasets to train on offline: paths, `Log`s or `Episodes`.
        columns: The column map for `data`: a TOML file or a mapping from channels to columns.
        minutes: The run's total training time. With neither this nor `steps`, it is 20 for ppo and else 15.
        steps: The run's total number of gradient updates.
        settings: The hyperparameters.
        seed: The random seed. The default is 0.
        device: The device for gradient updates: "cpu", "cuda" or "cuda:N".
        resume: Continue the run in `out`. An argument that is None then takes that run's value.
        force: Overwrite an existing run in `out`.
        progress: Show progress on stderr.

    Returns:
        The model, which is also saved in `out`.
    """
    from surefoot.training.pretraining.base_runner import PretrainConfig  # imports PyTorch
    from surefoot.training.pretraining.runner import run_pretraining

    world_argument = _format_world_argument(world)
    world = make_world(world)
    check_vector_observation(world)
    episodes = None if data is None else bind_logs(data, world, columns=columns)
    config = PretrainConfig(method=method, settings=settings, seed=seed, minutes=minutes, steps=steps)
    is_on_policy = world.is_hardware and data is None and not (settings and settings.has_off_policy_changes)
    return run_pretraining(
        world,
        world_argument,
        out,
        config,
        registry.resolve_pretraining_method,
        registry.HARDWARE_PRETRAINING_METHOD if is_on_policy else registry.DEFAULT_PRETRAINING_METHOD,
        episodes,
        resume,
        force,
        progress,
        device,
    )


def _format_world_argument(world: WorldLike) -> str:
    """Return `world` as the argument of the command that repeats a run."""
    return os.fspath(world) if isinstance(world, str | os.PathLike) else "WORLD"


def collect(
    world: WorldLike, steps: int, *, model: Model | None = None, rnd: bool = False, seed: int = 0
) -> Episodes:
    """Collect reward-free exploration data.

    By default the actions are temporally correlated noise, or the world's scripted policy if it has one, as
    a maze does.

    Args:
        world: The environment, in any form that `make_world` accepts.
        steps: The number of transitions, in control steps.
        model: Explore with this model's policy, at random latents and with action noise.
        rnd: Train an agent by random network distillation, as in ExORL, and return all of its experience.
            It cannot be combined with `model`.
        seed: The random seed.
    """
    world = make_world(world, like=model.world if model else None)
    return collect_exploration_data(world, steps, model, rnd, seed)


def identify(
    world: WorldLike,
    logs: LogSources,
    *,
    columns: ColumnMapLike = None,
    knobs: Sequence[str] | None = None,
    seed: int = 0,
    report: PathLike | None = None,
    force: bool = False,
) -> Twin:
    """Fit a simulator's dynamics parameters to logs (system identification).

    Args:
        world: An MJCF world, in any form that `make_world` accepts.
        logs: One log or a list of them: paths, `Log`s or `Episodes`.
        columns: The column map for logs given as paths: a TOML file or a mapping from channels to columns.
        knobs: The names of the dynamics parameters that may change, such as "mass". The default is all.
        seed: The random seed.
        report: The path of an HTML report to write. A failure to write it is a warning.
        force: Overwrite an existing `report`.

    Returns:
        The fitted simulator, with the changed parameters and their confidence intervals.
    """
    if report is not None:
        check_output_file(report, force)
    world = make_world(world)
    loaded_logs = list(iterate_logs(logs, columns))
    twin = fit_twin(select_world_for_logs(loaded_logs, world), loaded_logs, knobs, seed)
    if report is not None:
        from surefoot.identification.report import write_report  # matplotlib is slow to import

        with _warn_on_report_failure(report):
            write_report(report, twin, force)
    return twin


def adapt(
    model: "Model | ImportedPolicy | PathLike",
    logs: LogSources,
    task: Task | None = None,
    *,
    method: str = registry.DEFAULT_ADAPTER,
    columns: ColumnMapLike = None,
    refine: float | None = None,
    twin: Twin | None = None,
    settings: AdaptSettings | None = None,
    seed: int = 0,
    report: PathLike | None = None,
    force: bool = False,
) -> Any:
    """Adapt a model's policy for `task`, or an imported policy, to the robot that recorded `logs`.

    An imported policy must be the one that was running, since its wiring is checked against `logs` first.

    Args:
        model: A `Model` or an argument for `load`; or a result of `import_policy`, or its directory.
        logs: One log or a list of them: paths, `Log`s or `Episodes`.
        task: A task's name, a reward expression, a function of signals, a `Reward` or a `Goal`. If it
            has run-time commands, the result is one policy for their whole ranges. A model needs one. The
            default for an imported policy is to follow its commands, or else to recover its nominal behavior.
        method: A built-in adapter's name, or `module:object`. An imported policy has only the default.
        columns: The column map for logs given as paths: a TOML file or a mapping from channels to columns.
        refine: Seconds of fine-tuning a copy of the weights in the fitted simulator, at most 86,400. It
            needs the default `method`. The default is 0 for a model, and 60 for an imported policy.
        twin: An earlier result of `identify`, to reuse across tasks. By default it is fitted if needed.
        settings: The adapters' hyperparameters.
        seed: The random seed.
        report: The path of an HTML report to write. A failure to write it is a warning.
        force: Overwrite an existing `report`.

    Returns:
        The adapted policy. Its `evidence` holds the diagnostics, and printing it shows a summary.
    """
    source = load_adaptable(model)
    adapter = registry.resolve_adapter(method)
    if report is not None:
        check_output_file(report, force)
        check_report_supported(source.world)
    loaded_logs = iterate_logs(logs, columns)
    policy: Policy
    if isinstance(source, Model):
        if task is None:
            raise SurefootError(f"adapting a model needs a task, such as {format_names(source.world.tasks)}")
        policy, problem = run_adapter(
            adapter,
            source,
            loaded_logs,
            task,
            method=method,
            fine_tuning_seconds=refine or 0.0,
            twin=twin,
            settings=settings or AdaptSettings(),
            seed=seed,
        )
        twin = None if report is None else problem.twin  # a failed fit is an error, not a warning
    else:
        from surefoot.adaptation.repair import repair_policy

        if method != registry.DEFAULT_ADAPTER:
            raise SurefootError(f"the adapter {method} needs a foundation model, not an imported policy")
        policy, twin = repair_policy(source, loaded_logs, task, seconds=refine, twin=twin, seed=seed)
    if report is not None and twin is not None:
        with _warn_on_report_failure(report):
            write_adaptation_report(report, source, task, policy, twin, force)
    return policy


def train(
    world: WorldLike,
    out: PathLike,
    *,
    teacher: Policy | PathLike | None = None,
    pixels: bool = False,
    reward: str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    settings: TrainSettings | None = None,
    seed: int | None = None,
    resume: bool = False,
    force: bool = False,
    progress: bool = True,
) -> "LatentPolicy | SplitPolicy":
    """Train a policy for one task, from its reward or from a teacher.

    A MuJoCo robot is trained by PPO if it has the hardware defaults, and else by TD3. A world with discrete
    actions is trained by PPO or by DAgger.

    Ctrl-C saves a checkpoint and the agent, and then raises `KeyboardInterrupt`.

    Args:
        world: A MuJoCo robot, "car-racing", "lunar-lander", or a Gymnasium environment with discrete actions.
        out: The output directory, for the agent, its checkpoint and its metrics.
        teacher: Train from pixels by DAgger, imitating this agent that PPO trained from state. It is a
            policy, or an argument for `load_policy`.
        pixels: Run PPO on images, not on the state.
        reward: A task's name or a reward expression. A MuJoCo robot needs one; any other world has a default.
        minutes: The run's total training time. With neither this nor `steps`, it is 5.
        steps: The run's total number of gradient updates.
        settings: The hyperparameters.
        seed: The random seed. The default is 0.
        resume: Continue the run in `out`. An argument that is None then takes that run's value.
        force: Overwrite an existing run in `out`.
        progress: Show progress on stderr.

    Returns:
        The policy, which is also saved in `out`. With discrete actions, it has a separate encoder and
        controller, for `stitch`.
    """
    from surefoot.training.continuous.runner import run_continuous_training
    from surefoot.training.on_policy.runner import run_on_policy_training
    from surefoot.training.train_config import TrainConfig

    config = TrainConfig(
        pixels=pixels or None, reward=reward, settings=settings, seed=seed, minutes=minutes, steps=steps
    )
    teacher = load_policy(teacher) if isinstance(teacher, str | os.PathLike) else teacher
    world_argument = _format_world_argument(world)
    world = make_world(world)
    if isinstance(world, Simulator):
        if teacher or pixels:
            argument = format_argument("teacher" if teacher else "pixels")
            raise SurefootError(f"{world.name} has no images to learn from; leave out {argument}")
        return run_continuous_training(world, world_argument, out, config, resume, force, progress)
    return run_on_policy_training(world, out, config, teacher, resume, force, progress)


def anchors(
    encoder_world: WorldLike,
    controller_world: WorldLike,
    *,
    by: str = "render",
    driver: Policy | PathLike | None = None,
    count: int = registry.DEFAULT_ANCHOR_COUNT,
    seed: int = 0,
) -> Anchors:
    """Collect anchors for `stitch`: pairs of observations of the same states in two worlds.

    Args:
        encoder_world: The world in which the encoder was trained.
        controller_world: The world in which the controller was trained.
        by: How observations are paired: "render" renders one state in both worlds, "recolour" maps the
            colors of one world's images to the other's, and "replay" runs the same actions in both.
        driver: The policy that acts in `controller_world`, with occasional random actions. It is a policy,
            or an argument for `load_policy`. By default all actions are random.
        count: The number of pairs.
        seed: The random seed.
    """
    from surefoot.stitching.anchor_collection import collect_anchors

    driver = load_policy(driver) if isinstance(driver, str | os.PathLike) else driver
    return collect_anchors(make_world(encoder_world), make_world(controller_world), by, driver, count, seed)


def stitch(
    encoder: Any,
    controller: Any,
    anchors: Any = "render",
    *,
    map: str = "best",
    frames: int | None = None,
    count: int = registry.DEFAULT_ANCHOR_COUNT,
    world: WorldLike | None = None,
    seed: int = 0,
    encoder_normalization: Any = None,
    controller_normalization: Any = None,
) -> "SplitPolicy":
    """Join one agent's encoder to another's controller through an affine map, with no training.

    Args:
        encoder: The whole agent whose encoder is used: one of Surefoot's, "a.onnx:TENSOR", a
            Stable-Baselines3 model, a PyTorch module, (module, "submodule") or (encoder, controller) modules.
        controller: The whole agent whose controller is used, in the same forms.
        anchors: Paired observations: `Anchors`, an .npz file, or two arrays (num_pairs, *obs_shape). For
            Surefoot's agents, "render", "recolour" or "replay" collects them.
        map: The map between the latent spaces: "naive", "saps" or "ridge". "best" selects the one whose
            actions agree most with the controller's own.
        frames: If the latent is a frame stack, the number of frames. They share one map.
        count: The number of anchors to collect.
        world: The world in which the result will run, if the agents do not determine it.
        seed: The random seed for collecting anchors.
        encoder_normalization: For a Stable-Baselines3 `encoder`, the `VecNormalize` that it was trained
            with, or False for none. The default is the model's own.
        controller_normalization: The same for `controller`.

    Returns:
        The stitched policy. Its `evidence` holds the fit's scores, and printing it shows a summary.
    """
    from surefoot.stitching.pipeline import stitch_agents
    from surefoot.stitching.sources import check_not_pickle, parse_onnx_source

    check_not_pickle(encoder)
    check_not_pickle(controller)
    encoder, controller = (
        load_policy(agent) if isinstance(agent, str | os.PathLike) and not parse_onnx_source(agent) else agent
        for agent in (encoder, controller)
    )
    return stitch_agents(
        encoder,
        controller,
        anchors,
        map_name=map,
        num_frames=frames,
        anchor_count=count,
        world=None if world is None else make_world(world),
        seed=seed,
        encoder_normalization=encoder_normalization,
        controller_normalization=controller_normalization,
    )


@contextmanager
def _warn_on_report_failure(path: PathLike) -> Iterator[None]:
    """Turn the block's error into a warning, because raising would lose the result that `path` describes."""
    try:
        yield
    except (SurefootError, OSError) as error:
        warnings.warn(f"the report {path} was not written: {error}", stacklevel=4)
