"""The commands that train a model or an agent, and that collect training data."""

from pathlib import Path
from typing import Annotated

import surefoot as sf
from surefoot import registry
from surefoot.cli.options import (
    MULTIPLE_VALUES,
    ColumnsOption,
    ForceOption,
    JsonOption,
    OutputOption,
    SeedOption,
    VaryOption,
)
from surefoot.cli.printing import print_result
from surefoot.cli.settings_help import make_settings_parameter
from surefoot.common.config_parsing import parse_assignments
from surefoot.common.settings import PretrainSettings, TrainSettings

PRETRAIN_SETTINGS_PARAMETER = make_settings_parameter(PretrainSettings, registry.DEFAULT_PRETRAINING_METHOD)
TRAIN_SETTINGS_PARAMETER = make_settings_parameter(TrainSettings, "PPO")


def run_pretrain(
    world: str,
    /,
    *,
    output: OutputOption,
    method: str | None = None,
    data: Annotated[tuple[Path, ...], MULTIPLE_VALUES] = (),
    columns: ColumnsOption = None,
    minutes: float | None = None,
    steps: int | None = None,
    resume: bool = False,
    device: str = "cpu",
    seed: SeedOption | None = None,
    settings: Annotated[PretrainSettings, PRETRAIN_SETTINGS_PARAMETER] = PretrainSettings(),
    force: ForceOption = False,
    json: JsonOption = False,
) -> None:
    """Call `sf.pretrain`, and print the model's training record.

    Args:
        world: The environment: a built-in name, an MJCF file, a robot TOML file or a Gymnasium id.
        method: The pretraining algorithm. The default is ppo for a legged robot or an arm on position servos,
            and otherwise belief-hilp. `surefoot list` shows the others.
        data: Train offline on these logs or datasets.
        minutes: Total training time. With neither this nor --steps, it is 20 for ppo and else 15.
        steps: Total gradient updates.
        resume: Continue the run in the output directory, with its settings and seed.
        device: The device for gradient updates: cpu, cuda or cuda:NUMBER.
    """
    model = sf.pretrain(
        world,
        output,
        method=method,
        data=data or None,
        columns=columns,
        minutes=minutes,
        steps=steps,
        settings=settings,
        seed=seed,
        device=device,
        resume=resume,
        force=force,
    )
    print_result(model.training, model, json, [output])


def run_train(
    world: str,
    /,
    *,
    output: OutputOption,
    vary: VaryOption = (),
    teacher: Path | None = None,
    pixels: bool = False,
    reward: str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    resume: bool = False,
    seed: SeedOption | None = None,
    settings: Annotated[TrainSettings, TRAIN_SETTINGS_PARAMETER] = TrainSettings(),
    force: ForceOption = False,
    json: JsonOption = False,
) -> None:
    """Call `sf.train`, and print the agent's training record.

    Args:
        world: The environment: a MuJoCo robot, car-racing, lunar-lander, or a Gymnasium id with discrete
            actions.
        teacher: Train from pixels by DAgger, imitating this agent that PPO trained from state.
        pixels: Run PPO on images, not on the state.
        reward: A task's name or a reward expression. A MuJoCo robot needs one; any other world has a default.
        minutes: Total training time. With neither this nor --steps, it is 5.
        steps: Total gradient updates.
        resume: Continue the run in the output directory, with its settings and seed.
    """
    policy = sf.train(
        sf.make_world(world).vary(parse_assignments(vary)) if vary else world,
        output,
        teacher=teacher,
        pixels=pixels,
        reward=reward,
        minutes=minutes,
        steps=steps,
        settings=None if settings == TrainSettings() else settings,  # None lets --resume use the run's
        seed=seed,
        resume=resume,
        force=force,
    )
    print_result(policy.evidence, policy, json, [output])


def run_collect(
    world: str,
    /,
    *,
    output: OutputOption,
    steps: int = 100_000,
    model: str | None = None,
    rnd: bool = False,
    minari: bool = False,
    vary: VaryOption = (),
    seed: SeedOption = 0,
    force: ForceOption = False,
    json: JsonOption = False,
) -> None:
    """Call `sf.collect`, and save the episodes.

    Args:
        world: The environment: a built-in name, an MJCF file, a robot TOML file or a Gymnasium id.
        steps: Control steps to collect.
        model: Explore with this model's policy at random latents, not with random actions.
        rnd: Explore by random network distillation, which trains an agent.
        minari: Write a Minari dataset, not an .npz file.
    """
    from surefoot.cli.output_checks import check_log_output
    from surefoot.logs.formats.minari_writer import check_minari_output, write_minari

    check_output = check_minari_output if minari else check_log_output
    check_output(output, force)
    loaded_model = sf.load(model) if model else None
    nominal_world = sf.make_world(world, like=loaded_model.world if loaded_model else None)
    varied_world = nominal_world.vary(parse_assignments(vary))
    episodes = sf.collect(varied_world, steps, model=loaded_model, rnd=rnd, seed=seed)
    if minari:
        write_minari(episodes, output, varied_world.action_low, varied_world.action_high, force)
    else:
        episodes.save(output, force)
    print_result(episodes.summary(), episodes, json, [output])
