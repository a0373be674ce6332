"""Observations, rewards and initial states, compared with dm_control and Gymnasium."""

import gymnasium
import mujoco
import numpy as np
import pytest
from dm_control import manipulation, suite
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import ks_2samp

import surefoot as sf
from surefoot.common.signals import Signals
from surefoot.worlds.tasks import resolve_reward


def flatten_observation(observation):
    return np.concatenate([np.ravel(term) for name, term in observation.items() if name != "target_position"])


@pytest.mark.parametrize("task", ["stand", "walk", "run"])
def test_walker_observations_and_rewards_match_dm_control(harness, task):
    world = harness.load_world("walker")
    reference_env = suite.load("walker", task, task_kwargs={"random": 1})
    reference_env.reset()
    # Start upright and moving, so that every factor of the rewards varies.
    with reference_env.physics.reset_context():
        reference_env.physics.data.qvel[1:3] = 3, 1
    env = world.create_env(1)
    env.reset(reference_env.physics.get_state()[None])
    for action in harness.make_actions(world, 40):
        time_step = reference_env.step(action)
        signals = Signals(world.signal_columns, env.step(action[None]).signals)
        expected = flatten_observation(time_step.observation)
        assert_allclose(signals.stack(world.observation)[0], expected, atol=1e-5)
        assert_allclose(resolve_reward(task, world)(signals), time_step.reward, atol=1e-5)
        if task == "stand":
            mujoco.mj_subtreeVel(reference_env.physics.model.ptr, reference_env.physics.data.ptr)
            flip_factor = np.clip(reference_env.physics.named.data.subtree_angmom["torso"][1] / 5, 0, 1)
            assert_allclose(
                resolve_reward("flip", world)(signals),
                time_step.reward * (5 * flip_factor + 1) / 6,
                atol=1e-5,
            )


def test_walker_initial_states_match_dm_control(harness):
    reference_env = suite.load("walker", "stand", task_kwargs={"random": 0})
    expected = []
    for _ in range(300):
        reference_env.reset()
        expected.append(reference_env.physics.get_state())
    actual = harness.load_world("walker").sample_initial_states(np.random.default_rng(0), 1000)
    assert ks_2samp(actual.round(9), np.round(expected, 9)).pvalue.min() > 1e-3


@pytest.mark.parametrize(("name", "env_id"), [("hopper", "Hopper-v5"), ("ant", "Ant-v5")])
def test_trajectories_match_gymnasium(harness, name, env_id):
    world = harness.load_world(name)
    reference_env = gymnasium.make(env_id, frame_skip=world.substeps).unwrapped
    reference_env.reset(seed=0)
    env = world.create_env(1)
    env.reset(reference_env.state_vector()[None])
    for action in harness.make_actions(world, 20):
        expected = reference_env.step(action)[0]
        result = env.step(action[None])
        assert_allclose(result.states[0], reference_env.state_vector(), atol=1e-9)
        assert_allclose(
            Signals(world.signal_columns, result.signals).height,
            expected[0],
            atol=0.03 if name == "hopper" else 1e-6,
        )


@pytest.mark.parametrize("name", ["walker", "ant", "arm", "drives"])
def test_step_signals_match_signals_computed_from_state(harness, name):
    world = harness.load_world(name).vary(mass="1.2x")
    env = world.create_env(4)
    env.reset(world.sample_initial_states(np.random.default_rng(0), 4, explore=True))
    actions = np.tile(harness.make_actions(world, 1), (4, 1))
    result = env.step(actions)
    state_derived_names = [name for name in world.signal_columns if not name.startswith("accelerometer")]
    step_signals = Signals(world.signal_columns, result.signals)
    assert_allclose(
        step_signals.stack(state_derived_names),
        world.compute_signals(result.states, actions).stack(state_derived_names),
        atol=1e-6,
    )


def test_observation_is_invariant_to_base_translation_and_yaw(harness):
    world = harness.load_world("ant")
    states = world.sample_initial_states(np.random.default_rng(0), 8, explore=True)
    moved_states = states.copy()
    yaw_quaternion = np.array([np.cos(1), 0, 0, np.sin(1)])
    nq = world.model.nq
    moved_states[:, :2] += 5
    for state, moved_state in zip(states, moved_states, strict=True):
        mujoco.mju_mulQuat(moved_state[3:7], yaw_quaternion, state[3:7])
        mujoco.mju_rotVecQuat(moved_state[nq : nq + 3], state[nq : nq + 3], yaw_quaternion)
    observations = [
        world.compute_signals(batch, np.zeros((8, 8))).stack(world.critic_observation)
        for batch in (states, moved_states)
    ]
    assert_allclose(*observations, atol=1e-5)


@pytest.mark.parametrize("name", ["walker", "arm", "crawler"])
def test_initial_states_are_determined_by_seed(harness, name):
    states, same_seed_states, other_seed_states = (
        harness.load_world(name).sample_initial_states(np.random.default_rng(seed), 8) for seed in (0, 0, 1)
    )
    assert_array_equal(states, same_seed_states)
    assert len(np.unique(np.vstack([states, other_seed_states]), axis=0)) == 16


def load_dm_control_env(name, task, seed=1):
    if name == "jaco":
        return manipulation.load("reach_site_features", seed=seed)
    return suite.load(name, task, task_kwargs={"random": seed})


@pytest.mark.parametrize(
    ("name", "task"),
    [("cheetah", "run"), ("quadruped", "walk"), ("quadruped", "run"), ("jaco", "reach_top_left")],
)
def test_observations_and_rewards_match_dm_control(name, task):
    world = sf.make_world(name)
    reference_env = load_dm_control_env(name, task)
    reference_env.reset()
    if name == "cheetah":
        with reference_env.physics.reset_context():
            reference_env.physics.data.qvel[0] = 4
    if name == "jaco":  # just above the target, where the reward has a nonzero gradient
        assert reference_env.task.arm.set_site_to_xpos(
            reference_env.physics,
            np.random.RandomState(0),
            reference_env.task.hand.tool_center_point,
            [-0.09, 0.09, 0.08],
        )
        reference_env.physics.named.model.site_pos["target_site"] = -0.09, 0.09, 0.001
        reference_env.physics.forward()
    env = world.create_env(1)
    rewards = []
    env.reset(reference_env.physics.get_state()[None])
    spec = reference_env.action_spec()
    assert_allclose([world.action_low, world.action_high], [spec.minimum, spec.maximum], atol=1e-6)
    for action in np.random.default_rng(0).uniform(spec.minimum, spec.maximum, (25, len(world.actions))):
        time_step = reference_env.step(action)
        signals = Signals(world.signal_columns, env.step(action[None]).signals)
        assert_allclose(
            signals.stack(world.observation)[0], flatten_observation(time_step.observation), atol=2e-3
        )
        assert_allclose(resolve_reward(task, world)(signals), time_step.reward, atol=1e-4)
        rewards.append(time_step.reward)
    assert np.ptp(rewards) > 0.01 and reference_env.control_timestep() == world.period


@pytest.mark.parametrize(
    ("name", "signals"),
    [
        ("cheetah", ["rootz.pos", "rooty.pos", "bthigh.pos", "ffoot.pos", "rootx.vel"]),
        ("quadruped", ["upright", "tilt_x", "knee_back_left.pos", "height"]),
        (
            "jaco",
            ["pinchsite.x", "pinchsite.y", "pinchsite.z", "jaco_hand.xy", "jaco_hand.zz", "finger_1.pos"],
        ),
    ],
)
def test_initial_states_match_dm_control(name, signals):
    world = sf.make_world(name)
    reference_env = load_dm_control_env(name, "run")
    reference_states = []
    for _ in range(30):
        reference_env.reset()
        reference_states.append(reference_env.physics.get_state())
    actual, expected = (
        world.compute_signals(states, np.zeros((len(states), len(world.actions)))).stack(signals)
        for states in (world.sample_initial_states(np.random.default_rng(0), 100), np.array(reference_states))
    )
    assert ks_2samp(actual.round(2), expected.round(2)).pvalue.min() > 2e-3
