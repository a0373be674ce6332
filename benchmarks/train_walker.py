"""The wall time to a Walker walk return of 900: `sf.train`, then Stable-Baselines3 on dm_control, in float32.

Every policy is evaluated in dm_control, and that time is not counted. A peer has its default settings, and
is stopped at `--max-ratio` times Surefoot's mean time.
"""

import argparse
import itertools
import tempfile
import time

import gymnasium
import numpy as np
import torch
from dm_control import suite
from measuring import print_hardware, print_record, summarize_samples
from stable_baselines3 import SAC, TD3
from stable_baselines3.common.noise import NormalActionNoise

import surefoot as sf
from surefoot.nn import precision

TARGET_RETURN = 900
EVALUATION_EPISODES = 5
UPDATES_PER_EVALUATION = 1024  # of Surefoot
STEPS_PER_EVALUATION = 4000  # of a peer
TD3_NOISE_STD = 0.1  # the TD3 paper's; Stable-Baselines3 has no exploration noise by default


class WalkerEnv(gymnasium.Env):
    """dm_control's Walker walk, with a flat observation."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (24,))
    action_space = gymnasium.spaces.Box(-1, 1, (6,))

    def __init__(self, seed):
        self._env = suite.load("walker", "walk", {"random": seed}, {"flat_observation": True})

    def reset(self, *, seed=None, options=None):
        return self._env.reset().observation["observations"].astype(np.float32), {}

    def step(self, action):
        time_step = self._env.step(action)
        obs = time_step.observation["observations"].astype(np.float32)
        return obs, time_step.reward, False, time_step.last(), {}


def evaluate_policy(policy):
    """Return the mean return. The episodes end early once it cannot reach `TARGET_RETURN`."""
    env = WalkerEnv(seed=1000)
    returns = []
    for _ in range(EVALUATION_EPISODES):
        obs, _ = env.reset()
        returns.append(0.0)
        is_last = False
        while not is_last:
            obs, reward, _, is_last, _ = env.step(policy.predict(obs, deterministic=True)[0])
            returns[-1] += reward
        if sum(1000 - value for value in returns) > (1000 - TARGET_RETURN) * EVALUATION_EPISODES:
            break
    return np.mean(returns)


def iterate_surefoot_policies(seed):
    with tempfile.TemporaryDirectory() as directory:
        for index in itertools.count():
            steps = (index + 1) * UPDATES_PER_EVALUATION
            policy = sf.train(
                "walker", directory, reward="walk", steps=steps, seed=seed, resume=index > 0, progress=False
            )
            yield policy, policy.evidence["transitions"]


def iterate_peer_policies(name, seed):
    noise = NormalActionNoise(np.zeros(6), np.full(6, TD3_NOISE_STD)) if name == "TD3" else None
    algorithm = {"SAC": SAC, "TD3": TD3}[name]
    agent = algorithm("MlpPolicy", WalkerEnv(seed), action_noise=noise, seed=seed, device="cpu")
    while True:
        agent.learn(STEPS_PER_EVALUATION, reset_num_timesteps=False)
        yield agent, agent.num_timesteps


def measure_training(name, seed, policies, timeout):
    """Print and return the seconds until one of `policies` reaches the target, or `timeout` has passed."""
    seconds = 0.0
    best_return = 0.0
    while best_return < TARGET_RETURN and seconds < timeout:
        start_time = time.perf_counter()
        policy, num_steps = next(policies)
        seconds += time.perf_counter() - start_time
        best_return = max(best_return, evaluate_policy(policy))
    print_record(trainer=name, seed=seed, seconds=round(seconds), steps=num_steps, best=round(best_return))
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--peers", nargs="*", choices=["SAC", "TD3"], default=["SAC", "TD3"])
    parser.add_argument("--max-ratio", type=float, default=10.0)
    options = parser.parse_args()
    precision.CPU_DTYPE = torch.float32
    seconds = [
        measure_training("surefoot", seed, iterate_surefoot_policies(seed), 600) for seed in options.seeds
    ]
    print_record(surefoot_seconds=summarize_samples(seconds))
    for name in options.peers:
        seed = options.seeds[0]
        timeout = options.max_ratio * np.mean(seconds)
        peer_seconds = measure_training(name, seed, iterate_peer_policies(name, seed), timeout)
        print_record(trainer=name, ratio=round(peer_seconds / np.mean(seconds), 1))
    print_hardware()


if __name__ == "__main__":
    main()
