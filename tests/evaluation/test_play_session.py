import numpy as np
import pytest

import surefoot as sf
from surefoot.evaluation.play_session import Key, PlaySession
from surefoot.evaluation.rollout import collect_rollout


@pytest.fixture(scope="module")
def commanded_policy(walker_model):
    reward = sf.Reward("near(speed_x, v, 1) * near(height, h, 0.3)", commands={"v": (-1, 3), "h": (0.8, 1.2)})
    return walker_model.prompt(reward)


def press_keys(session, *keys):
    for key in keys:
        session.handle_key(int(key))


def test_keys_select_increment_clip_and_restore_commands(commanded_policy):
    session = PlaySession(commanded_policy.world, commanded_policy, seed=0)
    np.testing.assert_allclose(session.command, [0, 1])
    press_keys(session, Key.UP, Key.UP, Key.RIGHT, Key.DOWN, ord("W"))
    np.testing.assert_allclose(session.command, [0.8, 0.96])
    assert session.format_status()["> h"] == "0.96  (0.8 to 1.2)"
    press_keys(session, Key.LEFT, *[Key.DOWN] * 20)
    assert session.command[0] == -1
    press_keys(session, *[Key.UP] * 3, Key.BACKSPACE)
    np.testing.assert_allclose(session.command, [0, 0.96])
    press_keys(session, Key.ENTER)
    np.testing.assert_allclose(session.command, [0, 1])


def test_commands_set_by_key_reach_policy(commanded_policy):
    session = PlaySession(commanded_policy.world, commanded_policy, seed=0)
    distances = []
    for key in (Key.UP, Key.DOWN):
        press_keys(session, Key.ENTER, *[key] * 5, Key.BACKSPACE)
        for _ in range(200):
            session.step()
        distances.append(session.state[1])
    assert distances[0] > 2 and distances[1] < -1


def test_session_matches_rollout_and_pauses_and_resets(walker_model):
    world = walker_model.world
    policy = walker_model.prompt("walk")
    session = PlaySession(world, policy, seed=0)
    rollout = collect_rollout(world, policy, session.state[None], 2)
    for key in (Key.UP, Key.SPACE, Key.RIGHT, Key.SPACE):
        press_keys(session, key)
        session.step()
    np.testing.assert_array_equal(session.state, rollout.states[2, 0])
    assert list(session.format_key_help()) == ["Space", "Backspace"]
    press_keys(session, Key.BACKSPACE, Key.SPACE)
    assert session.format_status() == {"paused": "0.0 s"}
    assert (session.state != rollout.states[0, 0]).any()


def test_divergence_stops_episode_until_reset(walker_model):
    session = PlaySession(walker_model.world.vary(strength=1e9), walker_model.prompt("run"), seed=0)
    for _ in range(10):
        session.step()
    assert "diverged" in session.format_status()
    press_keys(session, Key.BACKSPACE)
    assert "running" in session.format_status()
