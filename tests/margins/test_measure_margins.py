"""Margins and command responses with planted answers, the real robot's position, and the command line."""

import json
from dataclasses import replace

import numpy as np
import pytest

import surefoot as sf
from surefoot.evaluation.task_failure import make_hold_still_policy


def test_payload_margin_is_the_weight_that_sags_the_spring_to_the_tolerance(lift_result):
    margin = lift_result.margins["payload"]
    assert margin.near < 0.05 * 100 / 9.81 < margin.far < 1.3 * margin.near
    assert margin.cause == "score loss"


def test_delay_margin_is_the_tolerated_fraction_of_the_episode(lift_result):
    margin = lift_result.margins["delay"]
    expected = 1000 * lift_result.baseline.max_score_loss * lift_result.episode_seconds
    assert margin.value == pytest.approx(expected, abs=50)  # one control period


def test_two_sided_axis_fails_on_one_side_and_ground_axes_do_not_apply(lift_result):
    assert lift_result.margins["gains_low"].value < 1
    unfailing = lift_result.margins["gains_high"]
    assert (unfailing.value, unfailing.near, unfailing.far) == (None, 10, None)
    assert "beyond 10x" in str(lift_result)
    assert lift_result.inapplicable_axes == ["friction", "slope_up", "slope_down", "push"]


def test_log_places_real_robot_beyond_payload_margin(lift_result):
    robot = lift_result.real_robot
    payload = robot.readings["payload"]
    assert payload.status == "beyond"
    assert [payload.low, payload.value, payload.high] == pytest.approx([0.8] * 3, abs=0.02)
    assert (robot.readings["delay"].status, robot.readings["noise"].status) == ("unchanged", "unknown")
    assert len(robot.failures) == len(robot.trials) == 24


def test_untrusted_twin_gets_no_verdict(lift_result):
    twin = replace(lift_result.real_robot.twin, doubt="a planted doubt")
    policy = lift_result.scenarios.policy
    result = sf.measure_margins(policy, twin=twin, task=lift_result.task, episodes=8, progress=False)
    assert {reading.status for reading in result.real_robot.readings.values()} == {"untrusted", "unknown"}
    assert result.warnings == ["the twin is not trusted: a planted doubt"]


def test_standing_robot_slides_at_its_friction_angle_and_falls_when_pushed(make_legged_world):
    world = make_legged_world().vary(friction=0.2)
    policy = make_hold_still_policy(world, np.append(world.home_qpos, np.zeros(world.model.nv))[None])
    result = sf.measure_margins(policy, task="abs(speed_x) < 0.15", episodes=16, progress=False)
    friction_angle = np.degrees(np.arctan(0.2))
    assert result.margins["slope_up"].value == pytest.approx(friction_angle, abs=2)
    assert result.margins["slope_down"].value == pytest.approx(-friction_angle, abs=2)
    assert result.margins["friction"].value is None

    result = sf.measure_margins(policy, world=world.vary(friction=1.5), episodes=8, progress=False)
    assert result.task is None
    push = result.margins["push"]
    assert push.cause == "falls"
    assert len(push.example.episode.states) <= world.episode_steps

    result = sf.measure_margins(policy, world=world.vary(slope=70, friction=2), episodes=8, progress=False)
    assert not result.margins
    assert "already fails in nominal physics: the robot falls in 8 of 8 episodes" in str(result)


def test_dead_band_saturation_and_ignored_command_are_found(make_lift_policy):
    def compute_target(h):
        return np.where(np.abs(h) < 0.35, 0, np.minimum(h, 0.6))

    policy = make_lift_policy(compute_target, h=(-1, 1), unused=(0, 1))
    commands = sf.measure_margins(policy, task="near(lift.pos, h, 0.3)", episodes=8, progress=False).commands
    assert commands["h"].finding == "dead band -0.3 to 0.3; 1 gives 0.6"
    assert not commands["h"].is_ignored
    assert commands["unused"].finding == "ignored: it does not change the actions"


def test_policy_that_reverses_its_command_already_fails(make_lift_policy):
    policy = make_lift_policy(np.negative, h=(-1, 1))
    result = sf.measure_margins(policy, task="near(lift.pos, h, 1)", episodes=8, progress=False)
    assert "holding still" in result.nominal_failure
    assert not result.margins
    assert result.commands["h"].gain == pytest.approx(-1, abs=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "has no task"),
        ({"task": "lift.pos", "episodes": 7}, "between 8 and 256, not 7"),
        ({"task": "lift.pos", "seconds": np.nan}, "between 0.5 and 120, not nan"),
    ],
)
def test_invalid_argument_is_named(make_lift_policy, arguments, message):
    with pytest.raises(sf.SurefootError, match=message):
        sf.measure_margins(make_lift_policy(np.positive, h=(0, 1)), **arguments, progress=False)


def test_command_line_prints_strict_json_and_writes_page_without_opengl(run_cli, stage_model, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    stage_model.prompt("near(elbow.pos, -1, 1)").save("policy")
    arguments = ["margins", "policy", "--episodes", 8, "--seconds", 0.8, "--vary", "delay=0.01"]
    status, stdout, stderr = run_cli(*arguments, "--json", "--report", "margins.html")
    assert status == 0
    record = json.loads(stdout, parse_constant=pytest.fail)
    assert record["margins"]["delay"]["nominal"] == 10
    assert "wrote margins.html, with no video" in stderr
    status, stdout, stderr = run_cli(*arguments, "--report", "margins.html")
    assert (status, stdout) == (2, "")
    assert "--force" in stderr
