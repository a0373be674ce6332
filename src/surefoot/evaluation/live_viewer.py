"""Real-time display of a `PlaySession` in `mujoco.viewer`."""

import math
import queue
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import mujoco

from surefoot.common.errors import SurefootError
from surefoot.common.threads import use_single_blas_thread
from surefoot.evaluation.play_session import PlaySession
from surefoot.evaluation.tracking_camera import frame_robot
from surefoot.worlds.mujoco.mjcf.source import compile_spec
from surefoot.worlds.mujoco.simulator import Simulator

FRAME_SECONDS = 1 / 60
MAX_STEPPING_SECONDS = 0.1  # between frames, so that a slow simulation stays responsive
MAX_LAG_SECONDS = 1.0  # a simulation that is further behind real time does not catch up
FLOOR_MATERIAL = "surefoot_floor"


def run_viewer(session: PlaySession, seconds: float | None = None) -> None:
    """Run `session` in a window, until that is closed or `seconds` of wall time have passed."""
    world = session.world
    model = _compile_display_model(world)
    data = mujoco.MjData(model)
    data.qpos[:] = world.home_qpos
    key_codes: queue.SimpleQueue[int] = queue.SimpleQueue()  # the viewer's thread reports the key presses
    with _open_viewer(model, data, key_codes.put) as viewer, use_single_blas_thread():
        with viewer.lock():
            frame_robot(viewer.cam, model, data, world.base)
            viewer.cam.azimuth += 30
            viewer.cam.elevation -= 8
            if world.base is not None:
                viewer.cam.type = mujoco.mjtCamera.mjCAMERA_TRACKING
                viewer.cam.trackbodyid = world.base.body_id
        step_time = time.monotonic()
        end_time = math.inf if seconds is None else step_time + seconds
        while viewer.is_running() and (frame_time := time.monotonic()) < end_time:
            while not key_codes.empty():
                session.handle_key(key_codes.get())
            step_time = _advance_to_wall_time(session, step_time, frame_time)
            data.qpos[:] = session.state[: model.nq]
            mujoco.mj_fwdPosition(model, data)
            viewer.set_texts(
                [
                    _make_overlay(session.format_status(), mujoco.mjtGridPos.mjGRID_TOPLEFT),
                    _make_overlay(session.format_key_help(), mujoco.mjtGridPos.mjGRID_BOTTOMLEFT),
                ]
            )
            viewer.sync()
            time.sleep(max(0.0, frame_time + FRAME_SECONDS - time.monotonic()))


def _advance_to_wall_time(session: PlaySession, step_time: float, frame_time: float) -> float:
    """Run the control steps that are due from `step_time` to `frame_time`, and return when the next is due.

    The number of steps follows the clock, so slow rendering does not slow the simulation.
    """
    step_time = max(step_time, frame_time - MAX_LAG_SECONDS)
    while step_time <= frame_time:
        session.step()
        step_time += session.world.period
        if time.monotonic() > frame_time + MAX_STEPPING_SECONDS:
            break
    return step_time


def _make_overlay(texts: dict[str, str], position: mujoco.mjtGridPos) -> tuple[None, Any, str, str]:
    """Return an entry for `Handle.set_texts`, with the keys of `texts` in a column beside its values."""
    return None, position, "\n".join(texts), "\n".join(texts.values())


def _compile_display_model(world: Simulator) -> mujoco.MjModel:
    """Return the model with its visual elements. A plain floor gets a checker texture, to show motion."""
    spec = world.build_spec()
    plain_planes = [
        geom for geom in spec.geoms if geom.type == mujoco.mjtGeom.mjGEOM_PLANE and not geom.material
    ]
    spec.add_texture(
        name=FLOOR_MATERIAL,
        type=mujoco.mjtTexture.mjTEXTURE_2D,
        builtin=mujoco.mjtBuiltin.mjBUILTIN_CHECKER,
        rgb1=[0.3, 0.4, 0.5],
        rgb2=[0.2, 0.3, 0.4],
        width=64,
        height=64,
    )
    material = spec.add_material(name=FLOOR_MATERIAL, texuniform=True, texrepeat=[2, 2])
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = FLOOR_MATERIAL
    for plane in plain_planes:
        plane.material = FLOOR_MATERIAL
    return compile_spec(spec)


@contextmanager
def _open_viewer(
    model: mujoco.MjModel, data: mujoco.MjData, key_callback: Callable[[int], None]
) -> Iterator[Any]:
    """Yield the `Handle` of a passive viewer, or raise `SurefootError` if no window can be opened."""
    if sys.platform != "darwin":  # there, only mjpython's thread may call GLFW
        _check_display()
    import mujoco.viewer  # loads GLFW

    existing_threads = set(threading.enumerate())
    try:
        viewer = mujoco.viewer.launch_passive(
            model, data, key_callback=key_callback, show_left_ui=False, show_right_ui=False
        )
    except RuntimeError as error:
        raise SurefootError(f"{error}; run: mjpython -m surefoot play ...") from error
    viewer_threads = set(threading.enumerate()) - existing_threads
    try:
        yield viewer
    finally:
        viewer.close()
        # The interpreter terminates GLFW at exit, which crashes a thread that is still rendering.
        for thread in viewer_threads:
            thread.join()


def _check_display() -> None:
    """Raise `SurefootError` unless an OpenGL window can be created. `launch_passive` would block forever."""
    with warnings.catch_warnings(action="ignore"):  # GLFW reports its errors as warnings
        import glfw

        if not glfw.init():
            raise SurefootError(
                "there is no display to open a window on; set DISPLAY, or write a video with "
                "surefoot evaluate POLICY --video FILE"
            )
        glfw.window_hint(glfw.VISIBLE, False)
        window = glfw.create_window(1, 1, "", None, None)
        glfw.default_window_hints()
        if not window:
            raise SurefootError("the display has no OpenGL driver; on Debian, run: apt install libgl1")
        glfw.destroy_window(window)
