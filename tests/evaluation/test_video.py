import os
import subprocess
import sys

import imageio.v3 as imageio
import numpy as np
import pytest

import surefoot as sf
from surefoot.evaluation.video import VideoUnavailableError, draw_caption, select_gl_backend


def test_video_has_one_panel_per_policy(arm_model, tmp_path):
    policies = {"up": arm_model.prompt("hand.z"), "down": arm_model.prompt("-hand.z")}
    try:
        sf.video(arm_model.world, "hand.z", policies, tmp_path / "arm.gif")
    except VideoUnavailableError:
        if os.environ.get("CI"):
            raise
        pytest.skip("no OpenGL")
    last_frame = imageio.imread(tmp_path / "arm.gif")[-1].astype(int)
    up, down = (
        np.nonzero(panel[..., 0] > panel[..., 2] + 30)[0].mean() for panel in np.hsplit(last_frame, 2)
    )
    assert up < down - 30  # the mean row of the orange arm


def test_missing_opengl_skips_video_with_one_line(arm_model, tmp_path):
    arm_model.prompt("hand.z").save(tmp_path / "policy")
    command = [sys.executable, "-m", "surefoot", "evaluate", "policy", "--episodes", "2", "--video", "a.mp4"]
    process = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"MUJOCO_GL": "off"}, capture_output=True, text=True
    )
    assert (process.returncode, len(process.stderr.splitlines())) == (0, 1)
    assert "no video" in process.stderr and "mean return" in process.stdout
    assert not (tmp_path / "a.mp4").exists()


def test_captions_are_distinct_and_single_line():
    def render_caption(name):
        return draw_caption(np.zeros((80, 200, 3), np.uint8), name, ["return 0"]).tobytes()

    names = ["é", "ж", "$x^$", "runs/" * 30 + "a", "runs/" * 30 + "b"]
    assert len(set(map(render_caption, names))) == len(names)
    assert render_caption("a\nb") == render_caption("a b")


@pytest.mark.parametrize("alias", ["glx", "on", "1"])
def test_mujoco_gl_aliases_select_a_backend(monkeypatch, alias):
    monkeypatch.setenv("MUJOCO_GL", alias)
    assert select_gl_backend() in ("osmesa", "egl", "glfw", "cgl")
