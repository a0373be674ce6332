"""Steps per second of the pixel worlds and of Gymnasium's, with a 96 x 96 image at each step."""

import time

import cv2
import gymnasium
import numpy as np
from measuring import print_hardware, print_record, summarize_samples

import surefoot as sf
from surefoot.common.signals import Signals

NUM_REPEATS = 3
NUM_WARMUP_STEPS = 60  # these fill the renderer's sprite caches
MAX_GYMNASIUM_STEPS = 400


def record_scripted_actions(world, seeds):
    """Return the scripted controller's one-hot actions, (num_envs, action_dim) for each step."""
    env = world.create_env(len(seeds))
    result = env.reset(seeds)
    action_sequence = []
    while len(action_sequence) < world.episode_steps and not result.terminated.all():
        action_indices = world.compute_scripted_actions(Signals(world.signal_columns, result.signals))
        action_sequence.append(np.eye(len(world.actions))[action_indices])
        result = env.step(action_sequence[-1])
    return action_sequence


def measure_surefoot_speed(world, seeds, action_sequence):
    """Return the steps per second over whole episodes, including their resets."""
    start_time = time.perf_counter()
    env = world.create_env(len(seeds))
    result = env.reset(seeds)
    num_steps = 0
    for actions in action_sequence:
        num_steps += (~result.terminated).sum()
        result = env.step(actions)
        world.render_images(env)
    return num_steps / (time.perf_counter() - start_time)


def measure_gymnasium_speed(env, seed, action_sequence):
    """Return the steps per second of `env` on the first environment's actions, excluding the reset."""
    env.reset(seed=int(seed))
    start_time = time.perf_counter()
    num_steps = 0
    for actions in action_sequence[:MAX_GYMNASIUM_STEPS]:
        _, _, terminated, _, _ = env.step(int(actions[0].argmax()))
        num_steps += 1
        if env.render_mode:
            cv2.resize(env.render(), (96, 96), interpolation=cv2.INTER_AREA)
        if terminated:
            break
    return num_steps / (time.perf_counter() - start_time)


def main():
    gymnasium_envs = {
        "car-racing": gymnasium.make("CarRacing-v3", continuous=False),
        "lunar-lander": gymnasium.make("LunarLander-v3", render_mode="rgb_array"),
    }
    for name, gymnasium_env in gymnasium_envs.items():
        world = sf.make_world(name)
        for num_envs in (1, 20):
            seeds = world.sample_initial_states(np.random.default_rng(num_envs), num_envs)
            action_sequence = record_scripted_actions(world, seeds)
            measure_surefoot_speed(world, seeds, action_sequence[:NUM_WARMUP_STEPS])
            surefoot_speeds = []
            gymnasium_speeds = []
            for _ in range(NUM_REPEATS):
                surefoot_speeds.append(measure_surefoot_speed(world, seeds, action_sequence))
                gymnasium_speeds.append(measure_gymnasium_speed(gymnasium_env, seeds[0, 0], action_sequence))
            print_record(
                world=name,
                rows=num_envs,
                surefoot=summarize_samples(surefoot_speeds),
                gymnasium=summarize_samples(gymnasium_speeds),
                ratio=summarize_samples(np.divide(surefoot_speeds, gymnasium_speeds), 1),
            )
    print_hardware()


if __name__ == "__main__":
    main()
