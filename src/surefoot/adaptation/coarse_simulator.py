"""A copy of the twin with a longer physics timestep, in which candidates are cheaper to rank."""

import numpy as np

from surefoot.common.commands import CommandSchedule
from surefoot.evaluation.rollout import collect_rollout
from surefoot.policies.base import Policy
from surefoot.worlds.mujoco.simulator import Simulator

COMPARISON_STEPS = 2  # control steps over which a coarse simulator is compared with the exact one
# Limits on the RMS state error over the initial states, as a fraction of the RMS state change.
MAX_MEDIAN_ERROR = 0.14
MAX_WORST_ERROR = 3.0


def find_coarse_simulator(world: Simulator, policy: Policy, initial_states: np.ndarray) -> Simulator:
    """Return `world` with the fewest substeps at which `policy`'s rollouts stay close to the exact ones.

    `initial_states` is (num_envs, state_dim). For a stiff model, the result is `world` itself.
    """
    commands = CommandSchedule.sample(
        policy.commands, np.random.default_rng(0), len(initial_states), world.episode_steps, world.period
    )
    exact_states = collect_rollout(world, policy, initial_states, COMPARISON_STEPS, commands=commands).states[
        -1
    ]
    state_change = np.sqrt(np.mean((exact_states - initial_states) ** 2, axis=0)) + 1e-6
    substeps = 1
    while substeps < world.substeps:
        coarse_world = world.with_substeps(substeps)
        rollout = collect_rollout(coarse_world, policy, initial_states, COMPARISON_STEPS, commands=commands)
        errors = np.sqrt(np.mean(((rollout.states[-1] - exact_states) / state_change) ** 2, axis=1))
        is_accurate = np.median(errors) < MAX_MEDIAN_ERROR and errors.max() < MAX_WORST_ERROR
        if is_accurate and not rollout.diverged.any():
            return coarse_world
        substeps += 1 + substeps // 4
    return world
