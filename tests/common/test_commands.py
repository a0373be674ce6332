"""Parsing, validation and sampling of run-time commands."""

import numpy as np
import pytest

import surefoot as sf
from surefoot.common.commands import NO_COMMANDS, CommandSchedule, CommandSpec, parse_commands

SPEC = CommandSpec({"v": (-1, 2), "h": (0.9, 1.3)})


@pytest.mark.parametrize(
    "arguments", [["v=-1..2", "h=0.9..1.3"], ["v=-1..+2, h=.9..13e-1"], ["v=-1.0..2.\r\n", "\th=0.9..1.3"]]
)
def test_parse_commands_keeps_order_and_values(arguments):
    assert list(parse_commands(arguments).items()) == [("v", (-1, 2)), ("h", (0.9, 1.3))]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("v=2..-1", "reversed; write -1..2"),
        ("v=0..inf", "must be finite"),
        ("v=nan..1", "must be finite"),
        ("v=0..1e300", "must be finite"),
        ("v=0...5", "NAME=LOW..HIGH"),
        ("v=0,5..1,5", "NAME=LOW..HIGH"),
        ("v=0:1", "NAME=LOW..HIGH"),
        ("v=0..", "NAME=LOW..HIGH"),
        ("v", "such as v=-1..2"),
        ("v=0..1 v=0..2", "given twice"),
        ("tip.x=0..1", "must be an identifier"),
        ("lambda=0..1", "must be an identifier"),
    ],
)
def test_parse_commands_rejects_invalid_text(text, message):
    with pytest.raises(sf.SurefootError, match=message):
        parse_commands([text])


@pytest.mark.parametrize("ranges", [["v"], {"v": (0, 1, 2)}, {"v": "0..1"}, {"v": None}, {1: (0, 1)}])
def test_command_spec_rejects_invalid_python_values(ranges):
    with pytest.raises(sf.SurefootError, match="command"):
        CommandSpec(ranges)


@pytest.mark.parametrize(
    "command", [[1, 3], np.array([[1, 3]] * 3), {"h": 3, "v": 1}, {"h": np.full(3, 3), "v": 1}]
)
def test_to_batch_accepts_arrays_and_mappings(command):
    assert SPEC.to_batch(command, 3).tolist() == [[1, 3]] * 3


@pytest.mark.parametrize(
    ("spec", "command", "message"),
    [
        (SPEC, None, "needs `command`.* v=-1..2 h=0.9..1.3"),
        (SPEC, [1], r"shape \(2,\) or \(3, 2\)"),
        (SPEC, np.zeros((2, 2)), r"not \(2, 2\)"),
        (SPEC, {"v": 1}, "no value for h"),
        (SPEC, {"v": 1, "h": 1, "w": 1}, "unknown command 'w'"),
        (SPEC, ["fast", 1], "real numbers"),
        (NO_COMMANDS, [1], "has no commands"),
    ],
)
def test_to_batch_rejects_invalid_command(spec, command, message):
    with pytest.raises(sf.SurefootError, match=message):
        spec.to_batch(command, 3)


def test_schedule_is_stratified_and_changes_every_three_seconds():
    schedule = CommandSchedule.sample(SPEC, np.random.default_rng(0), 12, episode_steps=400, period=0.02)
    speeds = schedule.expand_to_frames(400)["v"]
    assert np.flatnonzero(np.diff(speeds[1:, 0])).tolist() == [149, 299]
    assert np.histogram(speeds[200], bins=12, range=(-1, 2))[0].tolist() == [1] * 12


def test_schedule_without_commands_consumes_no_random_numbers():
    rng = np.random.default_rng(0)
    assert CommandSchedule.sample(NO_COMMANDS, rng, 4, 100, 0.02).expand_to_frames(100) == {}
    assert rng.random() == np.random.default_rng(0).random()
