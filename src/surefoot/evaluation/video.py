"""Side-by-side videos of policies, from one shared initial state."""

import ctypes.util
import functools
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from surefoot.common.atomic_writes import write_atomically
from surefoot.common.commands import CommandSchedule
from surefoot.common.errors import SurefootError
from surefoot.common.paths import PathLike, check_output_file
from surefoot.evaluation.commands import resolve_evaluation_reward
from surefoot.evaluation.rollout import collect_rollout
from surefoot.evaluation.tracking_camera import IMAGE_HEIGHT, TrackingCamera, VideoUnavailableError
from surefoot.evaluation.video_encoding import WRITER_BY_SUFFIX
from surefoot.policies.base import Policy
from surefoot.worlds.base import VectorEnv
from surefoot.worlds.capabilities import HasMujocoModel, require_camera, require_simulator
from surefoot.worlds.factory import WorldLike, make_world
from surefoot.worlds.reward_signals import enable_reward_signals
from surefoot.worlds.tasks import Task

FRAME_RATE = 20  # Hz; the actual rate is the nearest divisor of the control rate
MAX_SECONDS = 8.0


def check_video_path(path: PathLike, force: bool) -> None:
    """Raise `SurefootError` unless `path` may be written and has a supported suffix."""
    if check_output_file(path, force).suffix.lower() not in WRITER_BY_SUFFIX:
        raise SurefootError(f"a video's name must end in {' or '.join(WRITER_BY_SUFFIX)}, unlike {path}")


def video(
    world: WorldLike,
    task: Task,
    policies: Mapping[str, Policy],
    path: PathLike,
    *,
    seed: int = 0,
    force: bool = False,
) -> None:
    """Write a video of the first 8 s of an episode, with a panel for each policy.

    Args:
        world: An MJCF world or one with RGB image observations, in any form that `make_world` accepts.
        task: The task whose cumulative reward each panel shows, with any run-time commands.
        policies: The policies, by the names that their panels show.
        path: The output `.mp4` or `.gif` file.
        seed: The seed of the initial state and the commands, which all policies share.
        force: Whether to overwrite an existing file.
    """
    check_video_path(path, force)
    if not policies:
        raise SurefootError("a video needs at least one policy")
    world = make_world(world)
    has_mujoco_model = isinstance(world, HasMujocoModel)
    if not (has_mujoco_model or world.image_shape[2:] == (3,)):
        raise VideoUnavailableError(
            f"no video: {world.name} is not an MJCF world, and its observation is not an RGB image"
        )
    num_steps = min(world.episode_steps, round(MAX_SECONDS / world.period))
    stride = compute_frame_stride(world.period)
    rng = np.random.default_rng(seed)
    initial_states = world.sample_initial_states(rng, 1)
    reward = resolve_evaluation_reward(task, world, policies.values())
    commands = CommandSchedule.sample(reward.commands, rng, 1, world.episode_steps, world.period)
    world = enable_reward_signals(world, reward)
    obs_camera = None if has_mujoco_model else require_camera(world)

    def render_panel(name: str, policy: Policy, camera: TrackingCamera | None) -> Iterator[np.ndarray]:
        observed_images: list[np.ndarray] = []

        def record_image(env: VectorEnv, _: np.ndarray) -> None:
            if obs_camera:
                observed_images.append(obs_camera.render_images(env)[0])

        rollout = collect_rollout(
            world, policy, initial_states, num_steps, step_callback=record_image, commands=commands
        )
        cumulative_rewards = np.append(0, rollout.compute_rewards(reward).cumsum())
        # An episode that ends early repeats its last frame.
        for step in np.minimum(np.arange(0, num_steps + 1, stride), rollout.lengths[0]):
            if camera:
                image = camera.render(rollout.states[step, 0])
            else:
                image = _upscale_image(observed_images[min(step, len(observed_images) - 1)])
            values = [f"return {cumulative_rewards[step]:.0f}"]
            values += [f"{command} {frames[step, 0]:.2f}" for command, frames in rollout.commands.items()]
            yield draw_caption(image, name, values)

    with ExitStack() as stack:
        camera = None
        if has_mujoco_model:
            simulator = require_simulator(world, "rendering")
            camera = stack.enter_context(closing(TrackingCamera(simulator, select_gl_backend())))
        temporary_path = stack.enter_context(write_atomically(path, force))
        panels = [render_panel(name, policy, camera) for name, policy in policies.items()]
        frames = map(np.hstack, zip(*panels, strict=True))
        WRITER_BY_SUFFIX[temporary_path.suffix.lower()](temporary_path, frames, stride * world.period)


def compute_frame_stride(period: float) -> int:
    """Return the number of control steps of `period` seconds between two frames of a video."""
    return max(1, round(1 / FRAME_RATE / period))


def select_gl_backend() -> str:
    """Return the name of a MuJoCo OpenGL module. MuJoCo's default needs a display, which a server lacks."""
    requested = os.environ.get("MUJOCO_GL", "").lower().strip()
    if requested in ("disable", "disabled", "off", "false", "0"):
        raise VideoUnavailableError(f"no video: MUJOCO_GL is {requested}; unset it")
    if requested in ("osmesa", "egl", "glfw", "cgl"):  # its other values select the default
        return requested
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        return "osmesa" if ctypes.util.find_library("OSMesa") else "egl"
    return "cgl" if sys.platform == "darwin" else "glfw"


def _upscale_image(image: np.ndarray) -> np.ndarray:
    """Enlarge `image` to about `IMAGE_HEIGHT` by an integer factor, with no interpolation."""
    factor = max(1, round(IMAGE_HEIGHT / len(image)))
    return image.repeat(factor, axis=0).repeat(factor, axis=1)


def draw_caption(image: np.ndarray, name: str, values: list[str]) -> np.ndarray:
    """Return `image` with `name` and `values` as lines at its top left, and a border on its right."""
    canvas = Image.fromarray(image)
    width, height = canvas.size
    draw = ImageDraw.Draw(canvas)
    caption = "\n".join([_truncate_name(name, width - 20), *values])
    draw.text((10, 8), caption, font=_load_font(), stroke_width=2, stroke_fill="black")
    draw.line([(width - 1, 0), (width - 1, height)], fill="white")
    return np.asarray(canvas)


@functools.cache
def _truncate_name(name: str, max_width: int) -> str:
    """Fit `name` on one line of `max_width` pixels. Its end is kept, because two paths differ there."""
    name = " ".join(name.split())
    starts = range(max(0, len(name) - max_width), len(name))
    suffixes = (f"…{name[start:]}" if start else name for start in starts)
    return next((text for text in suffixes if _load_font().getlength(text) <= max_width), "")


@functools.cache
def _load_font() -> ImageFont.FreeTypeFont:
    """Load Matplotlib's font, because Pillow's default has no accented letters."""
    import matplotlib  # slow to import

    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 16)
