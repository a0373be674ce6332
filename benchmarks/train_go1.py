"""The wall time to a Go1 joystick score of 0.85: `sf.train`, then rsl_rl's PPO, in float32.

DIRECTORY holds `go1/go1.xml`. rsl_rl has Isaac Lab's settings for the Go1 on flat ground, and trains in
Surefoot's own environment: the same physics, observations, randomization and reward. Every policy is judged
as in `go2_joystick.py`, and that time is not counted. rsl_rl is stopped at `--max-ratio` times Surefoot's
mean time.
"""

import argparse
import contextlib
import io
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from go2_joystick import load_robot, measure_joystick
from measuring import print_hardware, print_record, summarize_samples
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from stock_legged_robot import Shift
from tensordict import TensorDict

import surefoot as sf
from surefoot.common.threads import use_single_blas_thread
from surefoot.nn import precision
from surefoot.training.continuous.ppo import DEFAULT_SETTINGS, TaskPpoTrainer
from surefoot.worlds.tasks import resolve_reward

TARGET_SCORE = 0.85
EVALUATION_SECONDS = 45.0  # of rsl_rl's training, between evaluations
ROLLOUT_STEPS = 24
ACTION_SCALE = 0.25
EPISODE_STEPS = 1000


def create_peer_config():
    network = {"class_name": "MLPModel", "hidden_dims": [128, 128, 128], "activation": "elu"}
    distribution = {"class_name": "GaussianDistribution", "init_std": 1.0}
    return {
        "num_steps_per_env": ROLLOUT_STEPS,
        "save_interval": 1000,
        "obs_groups": {"actor": ["actor"], "critic": ["critic"]},
        "actor": network | {"distribution_cfg": distribution},
        "critic": network,
        "algorithm": {"class_name": "PPO"},  # its defaults are Isaac Lab's
    }


class PeerEnv(VecEnv):
    """The environment of `trainer`, at the low difficulty with which Surefoot's curriculum starts."""

    def __init__(self, trainer, num_envs, seed):
        self._env = trainer.create_env(num_envs, 0.0, np.random.default_rng(seed))
        self._period = trainer.world.period
        self._step_count = 0
        self.num_envs = num_envs
        self.num_actions = len(trainer.world.actions)
        self.max_episode_length = EPISODE_STEPS
        self.episode_length_buf = torch.zeros(num_envs, dtype=torch.long)
        self.device = "cpu"
        self.cfg = {}

    def get_observations(self):
        inputs = {"actor": self._env.actor_inputs, "critic": self._env.critic_inputs}
        return TensorDict({name: torch.from_numpy(values) for name, values in inputs.items()}, self.num_envs)

    def step(self, actions):
        rewards, is_terminal = self._env.step(ACTION_SCALE * actions.numpy())
        self._step_count += 1
        if self._step_count % ROLLOUT_STEPS == 0:
            self._env.apply_events(ROLLOUT_STEPS)
        scaled_rewards = torch.from_numpy(self._period * rewards).float()  # as in Isaac Lab
        return self.get_observations(), scaled_rewards, torch.from_numpy(is_terminal), {}


class PeerActor:
    """rsl_rl's actor, with the interface of a `LatentPolicy`'s."""

    def __init__(self, network, original):
        self._network = network
        self.input_dim = original.input_dim
        self.output_dim = original.output_dim

    @torch.no_grad()
    def __call__(self, inputs):
        obs = TensorDict({"actor": torch.from_numpy(inputs).float()}, len(inputs))
        return ACTION_SCALE * self._network(obs).numpy()


class PythonController:
    """Replaces an `ExportedController`, for a policy whose actor cannot be exported."""

    def __init__(self, exported, policy):
        self.metadata = exported.metadata
        self.period = exported.period
        self._policy = policy

    def reset(self):
        self._memory = None

    def compute_targets(self, readings, command):
        obs = np.float32([[readings[name] for name in self.metadata["observation_names"]]])
        targets, self._memory = self._policy.step(obs, self._memory, command=command)
        return targets[0]


def measure_surefoot(path, seed, arguments):
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.perf_counter()
        policy = sf.train(
            path, directory, reward="joystick", steps=arguments.steps, seed=seed, progress=False
        )
        seconds = time.perf_counter() - start_time
    figures = measure_joystick(load_robot(policy, arguments, Shift()), arguments)
    print_record(
        trainer="surefoot", seed=seed, seconds=round(seconds), steps=policy.evidence["transitions"], **figures
    )
    return seconds


def measure_peer(path, num_envs, timeout, arguments):
    """Print and return the seconds until rsl_rl reaches the target score, or `timeout` has passed."""
    world = sf.make_world(path)
    seed = arguments.seeds[0]
    trainer = TaskPpoTrainer(world, resolve_reward("joystick", world), DEFAULT_SETTINGS, seed)
    trainer.initialize_training()
    policy = trainer.get_policy()
    robot = load_robot(policy, arguments, Shift())
    torch.manual_seed(seed)
    with contextlib.redirect_stdout(io.StringIO()):
        runner = OnPolicyRunner(PeerEnv(trainer, num_envs, seed), create_peer_config())
    actor = PeerActor(runner.alg.get_policy(), policy.actor)
    robot.controller = PythonController(robot.controller, replace(policy, actor=actor))
    seconds = 0.0
    num_steps = 0
    scores = []
    while max(scores, default=0) < TARGET_SCORE and seconds < timeout:
        start_time = time.perf_counter()
        with use_single_blas_thread():
            while time.perf_counter() - start_time < min(EVALUATION_SECONDS, timeout - seconds):
                runner.learn(1)
                num_steps += num_envs * ROLLOUT_STEPS
        seconds += time.perf_counter() - start_time
        scores.append(measure_joystick(robot, arguments)["score"])
    print_record(trainer="rsl_rl", num_envs=num_envs, seconds=round(seconds), steps=num_steps, scores=scores)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=3456, help="Surefoot's budget, in gradient updates")
    parser.add_argument("--num-envs", type=int, nargs="*", default=[4096, 256], help="of rsl_rl")
    parser.add_argument("--max-ratio", type=float, default=5.0)
    parser.set_defaults(robot="go1", noise_scale=1.0, episodes=10, seed=0)
    arguments = parser.parse_args()
    precision.CPU_DTYPE = torch.float32
    path = arguments.directory / "go1" / "go1.xml"
    seconds = [measure_surefoot(path, seed, arguments) for seed in arguments.seeds]
    print_record(surefoot_seconds=summarize_samples(seconds))
    for num_envs in arguments.num_envs:
        peer_seconds = measure_peer(path, num_envs, arguments.max_ratio * np.mean(seconds), arguments)
        print_record(trainer="rsl_rl", num_envs=num_envs, ratio=round(peer_seconds / np.mean(seconds), 1))
    print_hardware()


if __name__ == "__main__":
    main()
