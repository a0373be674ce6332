"""Mirror symmetries, and the data augmentation that uses them."""

import numpy as np
import pytest

import surefoot as sf
from surefoot.training.pretraining.hilp import BELIEF_HILP
from surefoot.training.pretraining.trainer import Pretrainer
from surefoot.worlds.mujoco.symmetry import find_mirror_symmetries

ANT = "gymnasium:envs/mujoco/assets/ant.xml"
HUMANOID = "gymnasium:envs/mujoco/assets/humanoid.xml"


@pytest.mark.parametrize(
    ("name", "expected_count"), [(ANT, 3), (HUMANOID, 1), ("walker", 0), ("ant-maze", 0)]
)
def test_symmetry_count_of_known_robots(name, expected_count):
    assert len(find_mirror_symmetries(sf.make_world(name))) == expected_count


def test_weakened_leg_breaks_symmetry():
    world = sf.make_world("quadruped")
    weakened_leg = {f"strength.{motor}_front_left": 0.05 for motor in ("yaw", "lift", "extend")}
    assert len(find_mirror_symmetries(world)) == 3
    assert not find_mirror_symmetries(world.vary(weakened_leg))


def test_mirrored_dynamics_produce_mirrored_trajectory():
    world = sf.make_world("quadruped")
    rng = np.random.default_rng(0)
    changed = world.vary({"slope": 10, "slope_y": -7, "wind": 8, "strength.lift_front_left": 0.2})
    initial_states = world.sample_initial_states(rng, 4, explore=True)
    actions = rng.uniform(-0.8, 0.8, (5, 4, 12))

    def compute_final_states(dynamics, initial_states, actions):
        env = world.with_dynamics(dynamics).create_env(4)
        env.reset(initial_states)
        return [env.step(action) for action in actions][-1].states

    for symmetry in find_mirror_symmetries(world):
        mirrored_states = compute_final_states(
            symmetry.dynamics(changed.dynamics), symmetry.states(initial_states), symmetry.actions(actions)
        )
        np.testing.assert_allclose(
            mirrored_states,
            symmetry.states(compute_final_states(changed.dynamics, initial_states, actions)),
            atol=0.01,
        )


def test_mirrored_episodes_are_stored_but_not_counted():
    overrides = {"episodes": 2, "episode_steps": 5, "updates": 1, "skills": 16, "sample": 64}
    settings = sf.PretrainSettings(features=sf.HilpSettings(8, (16,), updates=1), mirror_after=1, **overrides)
    trainer = Pretrainer(sf.make_world(ANT), BELIEF_HILP, settings, 0)
    trainer.fill_replay_buffer(None)
    for _ in range(2):
        trainer.run_iteration()
    assert (trainer.num_transitions, len(trainer.replay_buffer)) == (6 * 2 * 5, (6 + 3) * 2 * 6)
    forward_velocities = trainer.replay_buffer.states[60:108, 15].reshape(4, 12)
    np.testing.assert_array_equal(forward_velocities, np.outer([1, 1, -1, -1], forward_velocities[0]))
    assert trainer.replay_buffer.critic_observations[60:108].any(axis=1).all()
    with pytest.raises(sf.SurefootError, match="walker has no mirror symmetry"):
        Pretrainer(sf.make_world("walker"), BELIEF_HILP, settings, 0)
