"""Position servos hold their pose until the first command arrives."""

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import surefoot as sf
from surefoot.common.signals import Signals
from surefoot.evaluation.rollout import collect_rollout
from surefoot.policies.exploration import CorrelatedRandomPolicy
from surefoot.training.pretraining.hilp import HILP
from surefoot.training.pretraining.trainer import Pretrainer
from surefoot.worlds.factory import make_world

# Without gravity, only a target away from the start pose can move the joint.
PENDULUM = """<mujoco><option gravity="0 0 0" integrator="implicitfast"/>
  <worldbody><body><joint name="j" armature=".1"/><geom size=".1"/></body></worldbody>
  <actuator>{}</actuator><keyframe><key name="home" qpos="1.2"/></keyframe></mujoco>"""
SERVOS = {  # the element, and its ctrl per radian
    "position": ('<position joint="j" kp="9" gear="2"/>', 2),
    "filtered": ('<position joint="j" kp="9" timeconst=".05"/>', 1),
    "pid": ('<pid joint="j" kp="9" ki="2" slewmax="1" input="pos"/>', 1),
    "dcmotor": (
        '<dcmotor joint="j" motorconst="1" resistance="1" controller="9 0 0 1" input="pos"'
        ' ctrlrange="-2 2"/>',
        1,
    ),
    "intvelocity": ('<intvelocity joint="j" kp="9" actrange="-2 2" ctrlrange="-1 1"/>', 0),
    "motor": ('<motor joint="j" ctrlrange="0.5 1"/>', 0),
}


@pytest.fixture
def load_pendulum(tmp_path):
    def load_world(name, settings=""):
        (tmp_path / "pendulum.xml").write_text(PENDULUM.format(SERVOS[name][0]))
        (tmp_path / "robot.toml").write_text(f'mjcf = "pendulum.xml"\n{settings}')
        return make_world(tmp_path / "robot.toml")

    return load_world


@pytest.mark.parametrize("name", SERVOS)
def test_delay_queue_holds_start_pose(load_pendulum, name):
    world = load_pendulum(name).vary(delay=0.05)
    initial_states = world.sample_initial_states(np.random.default_rng(0), 3)
    env = world.create_env(3)
    first_signals = Signals(world.signal_columns, env.reset(initial_states).signals)
    assert_allclose(first_signals["j.ctrl"], SERVOS[name][1] * initial_states[:, 0], rtol=1e-6)
    if name != "motor":  # its ctrlrange excludes 0
        assert_allclose(env.step(np.full((3, 1), -1.0)).states, initial_states, atol=1e-9)


def test_settle_holds_start_pose(load_pendulum):
    expected = load_pendulum("position").sample_initial_states(np.random.default_rng(0), 3)
    settled = load_pendulum("position", "settle = 0.2").sample_initial_states(np.random.default_rng(0), 3)
    assert_allclose(settled, expected, atol=1e-9)


def test_delay_set_mid_episode_keeps_latest_target(load_pendulum):
    world = load_pendulum("position")
    final_states = []
    for delay in (0, 0.05):
        env = world.create_env(1)
        env.reset(np.array([[1.2, 0]]))
        env.step(np.array([[2.0]]))
        env.set_dynamics(
            world.dynamics_parameters.compute_model_fields(world.vary(delay=delay).dynamics[None])
        )
        final_states.append(env.step(np.array([[2.0]])).states)
    assert_allclose(*final_states, atol=1e-12)


def test_exported_delayed_servo_holds_keyframe_in_mujoco(load_pendulum, tmp_path):
    load_pendulum("position", "pd = { kp = 9, kd = 1 }").vary(delay=0.05).write(path := tmp_path / "twin.xml")
    assert "mj_initCtrlHistory" in path.read_text()
    model = mujoco.MjModel.from_xml_path(str(path))
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, model.key("home").id)
    mujoco.mj_initCtrlHistory(model, data, 0, None, np.full(model.actuator_history[0, 0], data.ctrl[0]))
    mujoco.mj_step(model, data, 50)
    assert_allclose(data.qpos, 1.2)


def test_compute_signals_reproduces_rollout_signals(load_pendulum):
    world = load_pendulum("position")
    rng = np.random.default_rng(0)
    rollout = collect_rollout(
        world, CorrelatedRandomPolicy(world, rng), world.sample_initial_states(rng, 3), 4
    )
    episodes = rollout.to_episodes()
    actions = world.compute_previous_actions(episodes.states, episodes.actions, episodes.terminals)
    assert_array_equal(
        world.compute_signals(episodes.states, actions).values, rollout.flatten_frames(rollout.signals)
    )


def test_offline_data_begins_with_hold_targets(load_pendulum, small_settings):
    world = load_pendulum("filtered", 'observation = ["j.pos", "j.ctrl"]')
    data = sf.collect(world, 600)
    data.actions[data.terminals] = 0  # unused by definition
    trainer = Pretrainer(world, HILP, small_settings, seed=0, dataset_size=len(data))
    trainer.fill_replay_buffer(data)
    first_rows = np.flatnonzero(np.roll(data.terminals, 1))
    positions, targets = trainer.replay_buffer.critic_observations[first_rows, :2].T
    assert_allclose(targets, positions, atol=1e-6)


def test_mirrored_episodes_begin_with_hold_targets(tmp_path):
    (tmp_path / "ant.toml").write_text(
        'mjcf = "gymnasium:envs/mujoco/assets/ant.xml"\n'
        'observation = ["ankle_1.pos", "ankle_1.ctrl"]\npd = { kp = 20, kd = 1 }'
    )
    features = sf.HilpSettings(8, (16,), updates=1)
    settings = sf.PretrainSettings(
        features=features, mirror_after=1, episodes=2, episode_steps=5, updates=1, skills=16, sample=64
    )
    trainer = Pretrainer(make_world(tmp_path / "ant.toml"), HILP, settings, seed=0)
    trainer.fill_replay_buffer(None)
    for _ in range(2):
        trainer.run_iteration()
    # An episode of 5 transitions has 6 rows, so any excess is mirrored episodes.
    assert len(trainer.replay_buffer) > trainer.num_transitions * 6 / 5
    positions, targets = trainer.replay_buffer.critic_observations[: len(trainer.replay_buffer) : 6, :2].T
    assert_allclose(targets, positions, atol=1e-6)
