"""Supervised initialization of a legged robot's actor, which then steps in place to its gait clock."""

import numpy as np

from surefoot.policies.specs import ActionSpec
from surefoot.training.control.env import invert_action_map
from surefoot.training.control.learner import ROLLOUT_STEPS, PpoLearner
from surefoot.training.control.recipes import get_recipe
from surefoot.training.control.staged_env import StagedEnv
from surefoot.worlds.mujoco import introspection
from surefoot.worlds.mujoco.hardware.legs import find_leg_actuators, solve_base_height
from surefoot.worlds.mujoco.simulator import Simulator

NUM_ROLLOUTS = 8
NOISE_STD = 0.2  # of the actor's outputs, so that it cannot copy its previous targets
LEARNING_RATES = (2e-3, 2e-4)
MAX_LABEL = 0.9  # after the tanh


def compute_foot_lifts(world: Simulator) -> np.ndarray:
    """Return the changes of the joint targets (num_feet, action_dim) that lift each foot by its swing.

    They are zero if inverse kinematics cannot shorten the legs.
    """
    assert world.base
    model = world.model
    qpos = solve_base_height(model, world.base, world.feet, world.home_qpos, -get_recipe(world).swing_height)
    changes = (world.home_qpos if qpos is None else qpos) - world.home_qpos
    addresses = model.jnt_qposadr[introspection.find_actuator_joints(model)]
    return find_leg_actuators(model, world.feet) * changes[addresses]


def imitate_stepping(
    learner: PpoLearner, env: StagedEnv, world: Simulator, spec: ActionSpec, rng: np.random.Generator
) -> None:
    """Regress the actor on the home pose with each foot lifted in its swing phase, at the inputs of `env`."""
    lifts = compute_foot_lifts(world)
    home_targets = world.home_signals.stack(spec.position_terms)
    for learning_rate in np.linspace(*LEARNING_RATES, NUM_ROLLOUTS):
        env.apply_events(ROLLOUT_STEPS)
        inputs = []
        labels = []
        for _ in range(ROLLOUT_STEPS):
            targets = home_targets + env.compute_next_swings() @ lifts
            inputs.append(env.actor_inputs)
            labels.append(invert_action_map(targets, spec.offset, spec.scale, MAX_LABEL))
            env.step(labels[-1] + NOISE_STD * rng.standard_normal(targets.shape, np.float32))
        learner.regress_actor(np.concatenate(inputs), np.concatenate(labels), learning_rate, rng)
