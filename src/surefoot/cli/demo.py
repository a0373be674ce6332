"""The command that shows adaptation or stitching from end to end, on bundled models."""

import functools
import itertools
import sys
import textwrap
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import surefoot as sf
from surefoot.cli.options import ForceOption, JsonOption, SeedOption
from surefoot.cli.printing import print_result
from surefoot.common.errors import SurefootError

DEFAULT_TASK = "walk"
DEFAULT_GRAVITY = 24.0  # m/s^2
LOG_STEPS = 5000
WALKER_EPISODES = 20
GO2_PAYLOAD = 6.0  # kg
GO2_DELAY = 0.05  # seconds
GO2_LOG_SECONDS = 30
GO2_EPISODES = 6
GO2_REFINE_SECONDS = 60.0


class DemoResult(NamedTuple):
    """A demo's JSON record, and the arguments of its video."""

    record: dict[str, Any]
    world: "sf.World"
    task: str
    policies: "Mapping[str, sf.Policy]"
    video_seed: int


def run_demo(
    job: Literal["adapt", "go2", "stitch"] = "adapt",
    /,
    *,
    task: str | None = None,
    gravity: float | None = None,
    video: Path | None = None,
    seed: SeedOption = 0,
    force: ForceOption = False,
    json: JsonOption = False,
) -> None:
    """Run a demo, and write its video.

    Args:
        job: The demo to run.
        task: The Walker's task: a name or a reward expression. The default is walk.
        gravity: The Walker's changed gravity, in m/s^2. The default is 24.
        video: A .gif or .mp4 file. The default is demo.gif, numbered if that exists.
    """
    from surefoot.evaluation.video import VideoUnavailableError, check_video_path

    video = video or _get_default_video_path(force)
    check_video_path(video, force)
    print_step = functools.partial(print, file=sys.stderr if json else sys.stdout, flush=True)
    if job == "adapt":
        gravity = DEFAULT_GRAVITY if gravity is None else gravity
        result = _run_adaptation_demo(task or DEFAULT_TASK, gravity, seed, print_step)
    elif task is None and gravity is None:
        result = (_run_go2_demo if job == "go2" else _run_stitching_demo)(seed, print_step)
    else:
        raise SurefootError(f"--task and --gravity apply only to demo adapt; leave them out of demo {job}")
    try:
        sf.video(result.world, result.task, result.policies, video, seed=result.video_seed, force=force)
    except VideoUnavailableError as error:
        print_step(str(error))
        result.record["video"] = None
    else:
        print_step(f"5. Watch them side by side: {video}")
        result.record["video"] = str(video)
    if json:
        print_result(result.record, "", json)


def _get_default_video_path(force: bool) -> Path:
    """Return demo.gif or, if that exists and `force` is false, the first unused demo-N.gif."""
    paths = (Path("demo.gif" if number == 1 else f"demo-{number}.gif") for number in itertools.count(1))
    return next(path for path in paths if force or not path.exists())


def _run_adaptation_demo(
    task: str, gravity: float, seed: int, print_step: Callable[[str], None]
) -> DemoResult:
    model = sf.load("walker")
    policy = model.prompt(task)
    target_world = model.world.vary(gravity=gravity)
    nominal_return = sf.evaluate(model.world, task, policy, episodes=10, seed=seed)["policy"]
    print_step(
        f"1. A Walker pretrained with no task rewards, prompted with {task!r}, "
        f"scores {nominal_return.mean:.0f}."
    )

    log = sf.record(target_world, policy, LOG_STEPS, seed=seed)
    print_step(f"2. Gravity becomes {gravity:g} m/s^2. We log {LOG_STEPS:,} steps of the unadapted policy.")
    return _adapt_and_compare(
        model,
        policy,
        task,
        target_world,
        log,
        nominal_return.to_json(),
        WALKER_EPISODES,
        0.0,
        seed,
        print_step,
    )


def _adapt_and_compare(
    model: "sf.Model",
    policy: "sf.Policy",
    task: str,
    target_world: "sf.World",
    log: "sf.Log | sf.Episodes",
    nominal_return: dict[str, Any],
    num_episodes: int,
    refine_seconds: float,
    seed: int,
    print_step: Callable[[str], None],
) -> DemoResult:
    """Run steps 3 and 4 of an adaptation demo."""
    print_step("3. Surefoot adapts from that log alone...")
    adapted_policy = sf.adapt(model, log, task, refine=refine_seconds, seed=seed)
    print_step(_indent_text(adapted_policy))

    policies = {"before": policy, "after": adapted_policy}
    evaluation = sf.evaluate(target_world, task, policies, episodes=num_episodes, seed=seed + 1)
    print_step(f"4. Both policies, on the changed robot:\n{_indent_text(evaluation)}")
    record = {
        "nominal": nominal_return,
        "adaptation": adapted_policy.evidence,
        "evaluation": evaluation.to_json(),
    }
    return DemoResult(record, target_world, task, policies, seed)


def _run_go2_demo(seed: int, print_step: Callable[[str], None]) -> DemoResult:
    from surefoot.evaluation.onboard_log import record_onboard_log

    task = "joystick"
    model = sf.load("go2")
    policy = model.prompt(task)
    nominal_return = sf.evaluate(model.world, task, policy, episodes=GO2_EPISODES, seed=seed)["policy"]
    print_step(
        "1. A simulated Go2, pretrained with no task rewards, follows a joystick on its IMU and encoders. "
        f"It scores {nominal_return.mean:.0f} of {model.world.episode_steps}."
    )

    base_mass = model.world.summary()["dynamics"]["mass"]["nominal"]["base"]
    target_world = model.world.vary({"mass.base": base_mass + GO2_PAYLOAD, "delay": GO2_DELAY})
    log = record_onboard_log(target_world, policy, round(GO2_LOG_SECONDS / model.world.period), seed)
    print_step(
        f"2. It takes on {GO2_PAYLOAD:g} kg, and its commands arrive {1000 * GO2_DELAY:g} ms late. "
        f"We log {GO2_LOG_SECONDS} s of its noisy onboard sensors."
    )
    return _adapt_and_compare(
        model,
        policy,
        task,
        target_world,
        log,
        nominal_return.to_json(),
        GO2_EPISODES,
        GO2_REFINE_SECONDS,
        seed,
        print_step,
    )


def _run_stitching_demo(seed: int, print_step: Callable[[str], None]) -> DemoResult:
    encoder_agent = sf.load_policy("car-far-a")
    controller_agent = sf.load_policy("car-slow")
    print_step("1. One agent learned to race through a far camera. Another learned to keep a speed limit.")
    print_step("2. The new task is the speed limit through the far camera, on which neither was trained.")

    print_step(
        "3. Surefoot joins the first one's encoder to the second one's controller, with no training..."
    )
    stitched_policy = sf.stitch(encoder_agent, controller_agent, count=1000, seed=seed)
    print_step(_indent_text(stitched_policy))

    world = stitched_policy.require_world()
    policies = {"far racer": encoder_agent, "near slow driver": controller_agent, "stitched": stitched_policy}
    evaluation = sf.evaluate(world, "reward", policies, episodes=4, seed=seed + 1)
    print_step(
        f"4. All three, on unseen tracks, with the far camera and the limit:\n{_indent_text(evaluation)}"
    )
    record = {"stitch": stitched_policy.evidence, "evaluation": evaluation.to_json()}
    return DemoResult(record, world, "reward", policies, seed + 1)


def _indent_text(result: object) -> str:
    return textwrap.indent(str(result), "   ")
