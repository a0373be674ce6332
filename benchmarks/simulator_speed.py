"""Closed-loop Walker control steps per second, with rewards, in Surefoot and in dm_control."""

import argparse
import time

import numpy as np
from dm_control import suite
from measuring import print_hardware, print_record, summarize_samples

import surefoot as sf
from surefoot.common.threads import use_single_blas_thread
from surefoot.evaluation.rollout import collect_rollout
from surefoot.worlds.tasks import resolve_reward

EPISODE_STEPS = 500
NUM_DM_CONTROL_EPISODES = 4


def measure_surefoot_throughput(policy, num_envs, seed):
    world = policy.world
    start_time = time.perf_counter()
    initial_states = world.sample_initial_states(np.random.default_rng(seed), num_envs)
    rollout = collect_rollout(world, policy, initial_states, EPISODE_STEPS)
    rollout.compute_rewards(resolve_reward("walk", world))
    return num_envs * EPISODE_STEPS / (time.perf_counter() - start_time)


def measure_dm_control_throughput(policy, env):
    start_time = time.perf_counter()
    with use_single_blas_thread():
        for _ in range(NUM_DM_CONTROL_EPISODES):
            time_step = env.reset()
            for _ in range(EPISODE_STEPS):
                obs = np.concatenate([np.ravel(term) for term in time_step.observation.values()])
                time_step = env.step(policy.predict(obs)[0])
    return NUM_DM_CONTROL_EPISODES * EPISODE_STEPS / (time.perf_counter() - start_time)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--num-envs", type=int, nargs="+", default=[1, 16, 128])
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    policy = sf.load("walker-hilp").prompt("walk")
    env = suite.load("walker", "walk", {"random": 0})
    for num_envs in options.num_envs:
        rates = [
            (measure_surefoot_throughput(policy, num_envs, seed), measure_dm_control_throughput(policy, env))
            for seed in range(options.repeats)
        ]
        surefoot_rates, dm_control_rates = np.array(rates).T
        print_record(
            num_envs=num_envs,
            surefoot=summarize_samples(surefoot_rates),
            dm_control=summarize_samples(dm_control_rates),
            ratio=summarize_samples(surefoot_rates / dm_control_rates, 2),
        )
    print_hardware()


if __name__ == "__main__":
    main()
