"""One self-contained HTML page on a policy's margins, with a plot and a video of each failure."""

import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from surefoot.common.paths import PathLike
from surefoot.evaluation.html_page import use_plot_style, write_page
from surefoot.evaluation.tracking_camera import TrackingCamera, VideoUnavailableError
from surefoot.evaluation.video import MAX_SECONDS, compute_frame_stride, draw_caption, select_gl_backend
from surefoot.evaluation.video_encoding import write_mp4
from surefoot.margins.plots import plot_command, plot_margin
from surefoot.margins.result import MarginReport, format_margin
from surefoot.margins.trials import Scenarios, Trial
from surefoot.worlds.base import World
from surefoot.worlds.capabilities import HasMujocoModel, require_simulator

FINAL_FRAME_COUNT = 15  # the last frame is repeated, so that a fall stays visible
PUSH_CAPTION_SECONDS = 0.5


class Clip(NamedTuple):
    """An episode to render. `label` names its conditions."""

    label: str
    world: World
    episode: Trial


def write_report(path: PathLike, result: MarginReport, force: bool) -> str | None:
    """Write the page, and return the reason why it has no videos, or None."""
    clips = _select_clips(result)
    videos = {}
    video_error = None
    try:
        for name, clip in clips.items():
            videos[name] = _render_video(result.scenarios, clip)
    except VideoUnavailableError as error:
        video_error = str(error)
    readings = result.real_robot.readings if result.real_robot else {}
    with use_plot_style():
        margin_plots = {
            name: plot_margin(margin, result.baseline.max_score_loss, readings.get(name))
            for name, margin in result.margins.items()
        }
        command_plots = {
            name: plot_command(response) for name, response in result.commands.items() if response.signal
        }
    write_page(
        path,
        force,
        "margins/report.html",
        result=result,
        format_margin=format_margin,
        margin_plots=margin_plots,
        command_plots=command_plots,
        captions={name: _describe_clip(result, clip) for name, clip in clips.items()},
        videos=videos,
        video_error=video_error,
    )
    return video_error


def _select_clips(result: MarginReport) -> dict[str, Clip]:
    """Return a nominal episode, a failure on each axis that has one, and an episode in the twin."""
    world = result.scenarios.world
    trials = sorted(result.baseline.trials, key=lambda trial: (not trial.fell, trial.score))
    clips = {"nominal": Clip("nominal", world, trials[0 if result.nominal_failure else len(trials) // 2])}
    for name, margin in result.margins.items():
        if example := margin.example:
            value = margin.range.format_value(margin.range.to_value(example.severity))
            changed_world = world.with_dynamics(example.episode.condition.dynamics)
            clips[name] = Clip(f"{name.replace('_', ' ')} {value}", changed_world, example.episode)
    if (robot := result.real_robot) and robot.trials:
        clips["twin"] = Clip("the twin", robot.twin.world, (robot.failures or robot.trials)[0])
    return clips


def _describe_clip(result: MarginReport, clip: Clip) -> str:
    episode = clip.episode
    label = clip.label[0].upper() + clip.label[1:]
    if episode.fell:
        outcome = "the simulation diverges" if episode.diverged else "the robot falls"
        return f"{label}: {outcome} after {(len(episode.states) - 1) * clip.world.period:.1f} s."
    if not result.task:
        return f"{label}: no fall."
    nominal_score = result.baseline.trials[episode.scenario].score
    comparison = (
        "" if clip.world is result.scenarios.world else f", against {nominal_score:.3g} in nominal physics"
    )
    return f"{label}: a score of {episode.score:.3g}{comparison}."


def _render_video(scenarios: Scenarios, clip: Clip) -> bytes:
    """Return an MP4 file's content. The frames are the states that the search simulated."""
    if not isinstance(clip.world, HasMujocoModel):
        raise VideoUnavailableError(f"no video: {clip.world.name} is not an MJCF world")
    world = require_simulator(clip.world, "rendering")
    episode = clip.episode
    stride = compute_frame_stride(world.period)
    commands = scenarios.commands.expand_to_frames(scenarios.num_steps)
    last_step = len(episode.states) - 1
    push_step = scenarios.push_steps[episode.scenario]
    first_step = max(0, last_step - round(MAX_SECONDS / world.period))
    first_step = min(first_step, push_step) if episode.condition.push_speed else first_step

    def generate_frames(camera: TrackingCamera) -> Iterator[np.ndarray]:
        for step in [*range(first_step, last_step, stride), last_step]:
            lines = [f"{name} {values[step, episode.scenario]:.2f}" for name, values in commands.items()]
            if episode.condition.push_speed and 0 <= (step - push_step) * world.period < PUSH_CAPTION_SECONDS:
                lines.append("pushed")
            frame = draw_caption(camera.render(episode.states[step]), clip.label, lines)
            yield from [frame] * (FINAL_FRAME_COUNT if step == last_step else 1)

    with (
        closing(TrackingCamera(world, select_gl_backend(), antialias=False)) as camera,
        tempfile.TemporaryDirectory() as directory,
    ):
        path = Path(directory, "video.mp4")
        write_mp4(path, generate_frames(camera), stride * world.period)
        return path.read_bytes()
