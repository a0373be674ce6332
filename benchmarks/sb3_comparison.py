"""Training and inference speed against Stable-Baselines3, and startup time, in interleaved repeats."""

import argparse
import functools
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import gymnasium
import numpy as np
import onnxruntime
import torch
from measuring import print_hardware, print_record, summarize_samples
from stable_baselines3 import TD3
from stable_baselines3.common.logger import Logger

import surefoot as sf
from surefoot.common.threads import use_single_blas_thread
from surefoot.nn import limit_torch_threads, precision
from surefoot.training.off_policy.dynamics_sampler import create_constant_sampler
from surefoot.training.off_policy.single_task import SingleTaskObjective, SingleTaskTrainer
from surefoot.worlds.tasks import resolve_reward

NUM_REPEATS = 5
NUM_UPDATES = 64
NUM_INFERENCE_CALLS = 3000
HIDDEN_SIZES = [(256, 256), (256, 256, 256), (512, 512, 512)]


class SpacesOnlyEnv(gymnasium.Env):
    """An environment with the spaces of `world`. It is never stepped."""

    def __init__(self, world):
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (len(world.observation),))
        self.action_space = gymnasium.spaces.Box(-1, 1, (len(world.actions),))


def create_td3(world, hidden_sizes, buffer_size):
    policy_kwargs = {"net_arch": list(hidden_sizes)}
    return TD3(
        "MlpPolicy", SpacesOnlyEnv(world), buffer_size=buffer_size, policy_kwargs=policy_kwargs, device="cpu"
    )


def measure_seconds(function):
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_interleaved(*functions):
    """Return the seconds (num_functions, NUM_REPEATS) of each call, after one warm-up call of each."""
    seconds = [[measure_seconds(function) for function in functions] for _ in range(1 + NUM_REPEATS)]
    return np.transpose(seconds[1:])


def compare_training(world, hidden_sizes):
    """Each library samples batches of 256, and updates two critics, and the actor every second time."""
    agent_settings = sf.AgentSettings(actor=hidden_sizes, critic=hidden_sizes)
    settings = sf.PretrainSettings(agent=agent_settings, updates=NUM_UPDATES, episodes=8)
    objective = SingleTaskObjective(world, resolve_reward("walk", world), 0.0, 1.0, agent_settings.steps)
    trainer = SingleTaskTrainer.from_scratch(world, objective, create_constant_sampler(world), settings, 0)
    td3 = create_td3(world, hidden_sizes, buffer_size=10_000)
    td3.set_logger(Logger(None, []))
    rng = np.random.default_rng(0)
    buffer = trainer.replay_buffer
    for index in buffer.sample_indices(rng, 5000):
        obs = buffer.critic_observations[index : index + 2, : len(world.observation)]
        td3.replay_buffer.add(obs[:1], obs[1:], buffer.actions[index], rng.random(1), np.zeros(1), [{}])
    for dtype in dict.fromkeys([torch.float32, precision.CPU_DTYPE]):
        with mock.patch.object(precision, "CPU_DTYPE", dtype):
            surefoot_seconds, sb3_seconds = measure_interleaved(
                lambda: trainer._run_updates(rng), lambda: td3.train(NUM_UPDATES, agent_settings.batch)
            )
        print_record(
            hidden_sizes=hidden_sizes,
            precision=str(dtype),
            surefoot=summarize_samples(NUM_UPDATES / surefoot_seconds),
            stable_baselines3=summarize_samples(NUM_UPDATES / sb3_seconds),
            speedup=summarize_samples(sb3_seconds / surefoot_seconds, 2),
        )


def compare_inference(policy):
    """Print percentiles of the latency of one action."""
    hidden_sizes = [len(bias) for _, bias in policy.actor.layers[:-1]]
    td3 = create_td3(policy.world, hidden_sizes, buffer_size=1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "policy.onnx")
        policy.export(path)
        session = onnxruntime.InferenceSession(path, options)
    obs = np.random.default_rng(0).normal(size=(1, len(policy.world.observation))).astype(np.float32)
    functions = {
        "onnx": lambda: session.run(["action"], {"obs": obs}),
        "predict": lambda: policy.predict(obs[0]),
        "stable_baselines3": lambda: td3.predict(obs[0], deterministic=True),
    }
    seconds = [
        [[measure_seconds(function) for _ in range(NUM_INFERENCE_CALLS)] for function in functions.values()]
        for _ in range(NUM_REPEATS)
    ]
    for percentile in (50, 99):
        latencies = dict(zip(functions, 1e6 * np.percentile(seconds, percentile, axis=2).T, strict=True))
        print_record(
            hidden_sizes=hidden_sizes,
            percentile=percentile,
            microseconds={name: summarize_samples(samples, 1) for name, samples in latencies.items()},
            speedup=summarize_samples(latencies["stable_baselines3"] / latencies["onnx"], 1),
        )


def compare_startup():
    commands = [
        [Path(sys.executable).with_name("surefoot"), "--help"],
        [sys.executable, "-c", "import torch"],
    ]
    functions = [
        functools.partial(subprocess.run, command, check=True, capture_output=True) for command in commands
    ]
    help_seconds, import_seconds = measure_interleaved(*functions)
    print_record(
        help=summarize_samples(help_seconds, 3),
        import_torch=summarize_samples(import_seconds, 2),
        speedup=summarize_samples(import_seconds / help_seconds, 1),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["training", "inference", "startup"])
    selected = parser.parse_args().only
    with limit_torch_threads(1), use_single_blas_thread():
        if selected in (None, "training"):
            world = sf.load("walker").world
            for hidden_sizes in HIDDEN_SIZES:
                compare_training(world, hidden_sizes)
        if selected in (None, "inference"):
            for model_name in ("walker", "cheetah"):
                compare_inference(sf.load(model_name).prompt("walk"))
    if selected in (None, "startup"):
        compare_startup()
    print_hardware()


if __name__ == "__main__":
    main()
