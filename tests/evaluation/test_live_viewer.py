"""The viewer runs in a subprocess, because GLFW keeps its first display for the life of a process."""

import os
import shutil
import subprocess
import sys

import pytest

from surefoot.evaluation.live_viewer import _advance_to_wall_time
from surefoot.evaluation.play_session import PlaySession

# Prints the session's status whenever it is drawn, so that the test can wait for a key's effect.
PLAY_SCRIPT = """
from surefoot.cli import main
from surefoot.evaluation.play_session import PlaySession

format_status = PlaySession.format_status
PlaySession.format_status = lambda session: print(status := format_status(session), flush=True) or status
main()
"""


@pytest.fixture
def headless_environment():
    environment = {name: value for name, value in os.environ.items() if "DISPLAY" not in name}
    return environment | {"PYGLFW_LIBRARY_VARIANT": "x11"}


@pytest.fixture
def virtual_display():
    """The name of a new Xvfb display."""
    if not (os.environ.get("CI") or (shutil.which("Xvfb") and shutil.which("xdotool"))):
        pytest.skip("needs Xvfb and xdotool")
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "480x360x24", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f":{int(server.stdout.readline())}"
        finally:
            server.terminate()


@pytest.fixture
def policy_path(run_cli, tmp_path):
    run_cli("prompt", "walker-hilp", "--reward", "near(speed_x, v, 1)", "--command", "v=-2..2", "-o", "drive")
    return tmp_path / "drive"


def test_window_receives_keys_and_closes_cleanly(policy_path, virtual_display, headless_environment):
    environment = headless_environment | {"DISPLAY": virtual_display}
    command = [
        sys.executable,
        "-c",
        PLAY_SCRIPT,
        "play",
        policy_path,
        "--vary",
        "mass=1.1x",
        "--seconds",
        "60",
    ]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as player:

        def wait_for_status(text):
            assert any(text in line for line in player.stdout), f"the viewer never showed {text!r}"

        def press_key(key):
            subprocess.run(["xdotool", "mousemove", "240", "180", "key", key], env=environment, check=True)

        try:
            wait_for_status("running")
            press_key("Up")
            wait_for_status("'> v': '0.4 ")
            press_key("space")
            wait_for_status("paused")
            press_key("BackSpace")
            wait_for_status("'paused': '0.0 s'")
            press_key("ctrl+q")  # MuJoCo's shortcut that closes the window
            player.communicate(timeout=30)
        finally:
            player.kill()
    assert player.returncode == 0


@pytest.mark.parametrize(("frame_time", "expected_steps"), [(-0.01, 0), (0.26, 11), (60, 41)])
def test_step_count_follows_wall_time_up_to_max_lag(walker_model, monkeypatch, frame_time, expected_steps):
    monkeypatch.setattr("time.monotonic", lambda: frame_time)
    session = PlaySession(walker_model.world, walker_model.prompt("walk"), seed=0)
    assert _advance_to_wall_time(session, 0.0, frame_time) > frame_time
    assert session.step_count == expected_steps


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can lack a display")
def test_missing_display_prints_one_line(policy_path, headless_environment):
    command = [sys.executable, "-m", "surefoot", "play", policy_path]
    result = subprocess.run(command, env=headless_environment, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "there is no display" in result.stderr


def test_world_without_mjcf_prints_one_line(run_cli):
    status, _, stderr = run_cli("play", "car-slow")
    assert status == 2 and "play needs an MJCF world" in stderr
