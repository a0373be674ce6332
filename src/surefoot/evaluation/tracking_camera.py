"""Offscreen rendering of a MuJoCo world."""

import importlib
import warnings

import mujoco
import numpy as np

from surefoot.common.errors import SurefootError
from surefoot.worlds.mujoco.introspection import MobileBase, find_robot_bodies
from surefoot.worlds.mujoco.mjcf.source import compile_spec
from surefoot.worlds.mujoco.simulator import Simulator

IMAGE_WIDTH = 352
IMAGE_HEIGHT = 272


class VideoUnavailableError(SurefootError):
    """This machine or world cannot render a video. Callers skip the video and report the message."""


def frame_robot(
    camera: mujoco.MjvCamera, model: mujoco.MjModel, data: mujoco.MjData, base: MobileBase | None
) -> None:
    """Set the free `camera` to a side view that includes all moving geoms, in the pose of `data`."""
    camera.azimuth = 90
    camera.elevation = -12
    if base is None:
        first_robot_joint = find_robot_bodies(model)[model.jnt_bodyid].argmax()
        camera.lookat = data.xanchor[first_robot_joint]
    else:
        camera.lookat = data.subtree_com[base.body_id] * [1, 1, 0.9]
    is_moving = model.body_weldid[model.geom_bodyid] > 0
    radii = np.linalg.norm(data.geom_xpos - camera.lookat, axis=1) + model.geom_rbound
    camera.distance = 3.3 * radii[is_moving].max(initial=model.stat.meansize)


class TrackingCamera:
    """A side view that follows the robot's base. `gl_backend` names one of MuJoCo's OpenGL modules.

    Without `antialias`, a software renderer is about three times as fast.
    """

    def __init__(self, world: Simulator, gl_backend: str, antialias: bool = True) -> None:
        model = compile_spec(world.build_spec())
        model.vis.quality.offsamples *= antialias
        model.vis.global_.offwidth = IMAGE_WIDTH
        model.vis.global_.offheight = IMAGE_HEIGHT
        try:
            with warnings.catch_warnings(action="ignore"):
                gl_module = importlib.import_module(f"mujoco.{gl_backend}")
                self._gl_context = gl_module.GLContext(IMAGE_WIDTH, IMAGE_HEIGHT)
                self._gl_context.make_current()
                self._render_context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
        except Exception as error:  # each OpenGL backend raises a different exception
            raise VideoUnavailableError(
                "no video: OpenGL is not available; on a server, run: apt install libosmesa6"
            ) from error
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._render_context)
        self._base = world.base
        self._model = model
        self._data = mujoco.MjData(model)
        self._scene = mujoco.MjvScene(model, model.ngeom + model.nsite + 1000)
        for effect in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
            self._scene.flags[effect] = False  # they triple the time of a software renderer
        self._set_pose(world.home_qpos)
        self._camera = mujoco.MjvCamera()
        frame_robot(self._camera, model, self._data, self._base)

    def _set_pose(self, state: np.ndarray) -> None:
        self._data.qpos[:] = state[: self._model.nq]
        mujoco.mj_fwdPosition(self._model, self._data)

    def render(self, state: np.ndarray) -> np.ndarray:
        """Return the uint8 image (IMAGE_HEIGHT, IMAGE_WIDTH, 3) of a `state` that starts with qpos."""
        self._set_pose(state)
        if self._base is not None:
            self._camera.lookat[:2] = self._data.subtree_com[self._base.body_id, :2]
        categories = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(
            self._model, self._data, mujoco.MjvOption(), None, self._camera, categories, self._scene
        )
        if (gravity := self._model.opt.gravity)[:2].any():  # a slope tilts gravity, and not the ground
            for eye in self._scene.camera:
                eye.up = -gravity / np.linalg.norm(gravity)
        viewport = mujoco.MjrRect(0, 0, IMAGE_WIDTH, IMAGE_HEIGHT)
        mujoco.mjr_render(viewport, self._scene, self._render_context)
        pixels = np.empty((IMAGE_HEIGHT, IMAGE_WIDTH, 3), dtype=np.uint8)
        mujoco.mjr_readPixels(pixels, None, viewport, self._render_context)
        return pixels[::-1]  # OpenGL's first row is the bottom one

    def close(self) -> None:
        self._render_context.free()
        self._gl_context.free()
