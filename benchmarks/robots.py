"""Zero-shot scores of a model of an arbitrary MJCF file, on two rewards with opposite directions.

Each score is the mean of a signal over the second half of 20 episodes. The baselines are random latents and,
with --specialist, the same agent trained from scratch on the first reward alone.
"""

import argparse

import numpy as np
from measuring import print_hardware, print_record, summarize_samples

import surefoot as sf
from surefoot.evaluation.rollout import collect_rollout
from surefoot.policies.foundation.reward_regression import project_to_sphere
from surefoot.training.off_policy.dynamics_sampler import (
    CategoricalDynamicsSampler,
    UnconditionedDynamicsSampler,
)
from surefoot.training.off_policy.single_task import SingleTaskObjective, SingleTaskTrainer
from surefoot.worlds.tasks import resolve_reward

NUM_EPISODES = 20


def make_opposite_tasks(world):
    """Return a signal's name, and reward expressions in [0, 1] for its high and its low values."""
    if world.base is not None:
        home_height = world.posture["height"]
        max_speed = world.ranges["speed_x"][1]
        standing = f"above(height, {0.7 * home_height:.3f}, {0.3 * home_height:.3f}) * (1 + upright) / 2"
        return "speed_x", [
            f"{standing} * (5 * clip({sign}speed_x / {max_speed:.2f}, 0, 1) + 1) / 6" for sign in "+-"
        ]
    signal, (low, high) = next(iter(world.ranges.items()))
    return signal, [
        f"near({signal!r}, {target:.3f}, {(high - low) / 2:.3f})"
        for target in (0.9 * high + 0.1 * low, 0.1 * high + 0.9 * low)
    ]


def evaluate_policy(policy, task, signal):
    """Return the policy's return on `task`, and the mean of `signal` over the second half of an episode."""
    world = policy.world
    initial_states = world.sample_initial_states(np.random.default_rng(0), NUM_EPISODES)
    rollout = collect_rollout(world, policy, initial_states, world.episode_steps)
    returns = rollout.compute_rewards(resolve_reward(task, world)).sum(axis=0)
    signal_means = rollout.signals[world.episode_steps // 2 :, :, world.signal_columns[signal]].mean(axis=0)
    return {"return": summarize_samples(returns), signal: summarize_samples(signal_means, 2)}


def train_specialist(world, task, minutes):
    """Return a policy trained from scratch on `task`, with nominal dynamics."""
    settings = sf.PretrainSettings()
    dynamics_sampler = UnconditionedDynamicsSampler(CategoricalDynamicsSampler(world.dynamics[None]))
    objective = SingleTaskObjective(world, resolve_reward(task, world), 0.25, 4, settings.agent.steps)
    trainer = SingleTaskTrainer.from_scratch(world, objective, dynamics_sampler, settings, seed=0)
    for _ in trainer.train_for_seconds(60 * minutes):
        pass
    return trainer.get_policy()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="written by: surefoot pretrain ROBOT.xml --minutes 15 -o MODEL")
    parser.add_argument("--specialist", type=float, metavar="MINUTES", help="single-task training time")
    options = parser.parse_args()
    model = sf.load(options.model)
    signal, tasks = make_opposite_tasks(model.world)
    print_record(**{name: model.training[name] for name in ("command", "seconds", "cores")})
    for task in tasks:
        policy = model.prompt(task)
        latents = project_to_sphere(np.random.default_rng(0).normal(size=(NUM_EPISODES, len(policy.latent))))
        print_record(
            task=task,
            prompted=evaluate_policy(policy, task, signal),
            random_latents=evaluate_policy(model.policy(latents), task, signal),
        )
    if options.specialist:
        specialist = train_specialist(model.world, tasks[0], options.specialist)
        print_record(task=tasks[0], specialist=evaluate_policy(specialist, tasks[0], signal))
    print_hardware()


if __name__ == "__main__":
    main()
