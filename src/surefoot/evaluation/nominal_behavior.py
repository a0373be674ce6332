"""A reward for behaving as a policy does in its nominal simulator, for a policy that has no task."""

import numpy as np

from surefoot.common.commands import CommandSchedule
from surefoot.common.errors import SurefootError
from surefoot.common.signals import Signals
from surefoot.evaluation.falls import find_frames_after_fall
from surefoot.evaluation.rollout import collect_rollout
from surefoot.policies.base import Policy
from surefoot.worlds.capabilities import require_simulator
from surefoot.worlds.mujoco.simulator import Simulator
from surefoot.worlds.tasks import Reward

NUM_EPISODES = 32
EPISODE_SECONDS = 6.0
SETTLING_FRACTION = 0.25  # of an episode. Its frames are left out, or staying at the start would score well.
NUM_REFERENCE_FRAMES = 1024
# The difference in a signal, in its own unit, that counts as a distance of 1.
JOINT_TOLERANCES = {".pos": 0.1, ".vel": 2.0}
BASE_TOLERANCES = {
    "speed_x": 0.15,
    "speed_y": 0.15,
    "spin_z": 0.3,
    "height": 0.03,
    "tilt_x": 0.1,
    "tilt_y": 0.1,
}
COMMAND_TOLERANCE = 0.15  # of a command's range


def has_nominal_behavior(policy: Policy) -> bool:
    """Return whether `policy` reads joint encoders in a simulator of its own."""
    return policy.observation_noise is not None and isinstance(policy.world, Simulator)


def create_nominal_behavior_reward(policy: Policy) -> Reward:
    """Return 1 / (1 + d^2), for the distance d to the nearest state that `policy` visits in its own world.

    The nearest state is used, and not the one at the same time, because a gait's phase drifts. The joints,
    the base's motion and the commands have equal weights in the distance.
    """
    world = require_simulator(policy.require_world(), "the nominal behavior of a policy")
    rng = np.random.default_rng(0)
    joint_tolerances = {
        name: tolerance
        for suffix, tolerance in JOINT_TOLERANCES.items()
        for name in world.observation
        if name.endswith(suffix)
    }
    command_tolerances = {
        name: COMMAND_TOLERANCE * (high - low) for name, (low, high) in policy.commands.items() if low < high
    }
    groups = (joint_tolerances, BASE_TOLERANCES if world.stance else {}, command_tolerances)
    scales = {name: tolerance * len(group) ** 0.5 for group in groups for name, tolerance in group.items()}

    def compute_features(signals: Signals) -> np.ndarray:
        columns = np.broadcast_arrays(*(signals[name] / scale for name, scale in scales.items()))
        return np.stack(columns, axis=-1, dtype=np.float32)

    num_steps = min(round(EPISODE_SECONDS / world.period), world.episode_steps)
    commands = CommandSchedule.sample(policy.commands, rng, NUM_EPISODES, num_steps, world.period)
    initial_states = world.sample_initial_states(rng, NUM_EPISODES)
    rollout = collect_rollout(world, policy, initial_states, num_steps, commands=commands)
    is_reference = rollout.valid_mask & ~find_frames_after_fall(rollout)[-1]
    is_reference[: round(SETTLING_FRACTION * num_steps)] = False
    if not is_reference.any():
        raise SurefootError(
            f"the policy falls in every episode of the unchanged {world.name}, so it has no nominal "
            "behavior; check its import with evaluate, or give a reward"
        )
    features = compute_features(Signals(world.signal_columns, rollout.signals, rollout.commands))
    references = rng.choice(features[is_reference], NUM_REFERENCE_FRAMES)
    center = references.mean(axis=0)  # keeps the expanded square accurate in float32
    references -= center

    def compute_rewards(signals: Signals) -> np.ndarray:
        features = compute_features(signals) - center
        squared_distances = np.square(references).sum(axis=1) - 2 * features @ references.T
        return 1 / (1 + np.maximum(squared_distances.min(axis=-1) + np.square(features).sum(axis=-1), 0))

    vars(compute_rewards)["description"] = "nominal behavior"
    return Reward(compute_rewards, commands=policy.commands)
