import json
from dataclasses import replace

import numpy as np
import pytest

import surefoot as sf
from surefoot.evaluation.falls import detect_falls
from surefoot.evaluation.rollout import collect_rollout
from surefoot.evaluation.task_failure import ConstantPolicy

SPLAYED_LEGS = [-1.6, -1.6, 1.6, 1.6]  # targets in rad, at which the trunk rests on the floor


def test_evaluation_reports_metrics_and_warnings(make_legged_world):
    world = make_legged_world()
    policies = {
        "still": ConstantPolicy(
            world, world.compute_hold_actions(world.sample_initial_states(np.random.default_rng(0), 3))
        ),
        "splayed": ConstantPolicy(world, np.array([SPLAYED_LEGS])),
    }
    evaluation = sf.evaluate(world, "-height", policies, episodes=3)
    still = evaluation.metrics["still"]
    splayed = evaluation.metrics["splayed"]
    assert still["falls"] == {"fell": 0, "never_stood": 0, "episodes": 3}
    assert still["non_foot_contacts"]["fraction"] == 0
    assert still["action_rate"] == {"mean": 0, "max": 0, "unit": "rad"}
    assert splayed["falls"]["fell"] == 3
    assert splayed["non_foot_contacts"]["fraction"] > 0.5
    assert splayed["action_rate"]["max"] == pytest.approx(1.6, abs=0.05)
    assert splayed["action_rate"]["mean"] == pytest.approx(1.6 / world.episode_steps, rel=0.03)
    assert (splayed["peak_torque"]["max"], splayed["peak_torque"]["unit"]) == (6, "N m")
    assert splayed["power"]["max"] > splayed["power"]["mean"] > 10 * still["power"]["mean"]

    np.testing.assert_array_equal(evaluation.hold_still_returns, evaluation.returns["still"])
    assert evaluation.warnings["splayed"] == ["the robot falls in 3 of 3 episodes"]
    assert "Warning (still): the return is not clearly better than that of holding still" in str(evaluation)
    assert "6 N m" in str(evaluation)
    record = json.loads(json.dumps(evaluation.to_json()))
    assert record["policies"]["splayed"]["metrics"] == splayed
    assert record["hold_still"]["mean"] == evaluation["still"].mean


def test_fixed_base_robot_has_no_falls_or_contacts(arm):
    evaluation = sf.evaluate(arm, "-power", ConstantPolicy(arm, arm.action_high[None]), episodes=2)
    metrics = evaluation.metrics["policy"]
    assert list(metrics) == ["action_rate", "peak_torque", "power"]
    assert evaluation["policy"].mean == pytest.approx(-metrics["power"]["mean"] * arm.episode_steps)


STANDING = (1.0, 1.0, 0)  # height as a fraction of the standing height, upright, and non-foot contacts
LYING = (0.2, 0.0, 1)


@pytest.mark.parametrize(
    ("start", "frames", "expected"),
    [
        ("home", [STANDING, LYING], (True, False)),
        ("home", [STANDING, (0.8, 0.2, 1)], (True, False)),
        ("home", [STANDING, (0.8, -1.0, 0), STANDING], (False, False)),  # a flip
        ("tumbled", [LYING] * 30, (False, True)),
        ("tumbled", [STANDING] * 5 + [LYING] + [STANDING] * 25, (False, False)),  # the initial drop
        ("tumbled", [LYING] + [STANDING] * 25 + [LYING], (True, False)),
    ],
)
def test_fall_needs_prior_standing_and_excludes_flips(make_legged_world, start, frames, expected):
    world = make_legged_world(f"start = '{start}'").with_physical_signals()
    initial_states = world.sample_initial_states(np.random.default_rng(0), 1)
    rollout = collect_rollout(world, ConstantPolicy(world, np.zeros((1, 4))), initial_states, len(frames) - 1)
    columns = [world.signal_columns[name] for name in ("height", "upright", "non_foot_contacts")]
    rollout.signals[:, 0, columns] = np.array(frames) * [world.stance.standing_height, 1, 1]
    falls = detect_falls(rollout)
    assert (falls.fell[0], falls.never_stood[0]) == expected
    assert not detect_falls(replace(rollout, lengths=np.array([0]))).fell[0]
