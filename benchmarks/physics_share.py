"""The fraction of each rollout, search and training loop's wall time that is spent in MuJoCo's own step."""

import contextlib
import tempfile
import time
from unittest import mock

import numpy as np
from measuring import print_hardware, print_record, summarize_samples
from mujoco.batch import Batch

import surefoot as sf
from surefoot.common.commands import CommandSchedule
from surefoot.evaluation.rollout import collect_rollout

NUM_ENVS = 128
ROLLOUT_STEPS = 100
NUM_ROLLOUTS = 3


def measure_physics_share(function, *arguments, **keywords):
    """Return the percentage of the call's wall time in `Batch.step` and `Batch.rollout`."""
    durations = []

    def add_timer(method):
        def call_method(*arguments, **keywords):
            start_time = time.perf_counter()
            result = method(*arguments, **keywords)
            durations.append(time.perf_counter() - start_time)
            return result

        return call_method

    with contextlib.ExitStack() as stack:
        for name in ("step", "rollout"):
            stack.enter_context(mock.patch.object(Batch, name, add_timer(getattr(Batch, name))))
        start_time = time.perf_counter()
        function(*arguments, **keywords)
        return round(100 * sum(durations) / (time.perf_counter() - start_time), 1)


def measure_rollout(policy, seed):
    world = policy.world
    rng = np.random.default_rng(seed)
    initial_states = world.sample_initial_states(rng, NUM_ENVS)
    commands = CommandSchedule.sample(policy.commands, rng, NUM_ENVS, ROLLOUT_STEPS, world.period)
    return measure_physics_share(
        collect_rollout, world, policy, initial_states, ROLLOUT_STEPS, commands=commands
    )


def main():
    for name, task in (("walker", "run"), ("quadruped", "run"), ("go2", "joystick"), ("so101", "reach")):
        policy = sf.load(name).prompt(task)
        shares = [measure_rollout(policy, seed) for seed in range(NUM_ROLLOUTS)]
        print_record(loop=f"rollout of {name}", percent=summarize_samples(shares))

    model = sf.load("walker")
    log = sf.record(model.world.vary(gravity=21), model.prompt("run"))
    print_record(loop="identify", percent=measure_physics_share(sf.identify, model.world, log))
    twin = sf.identify(model.world, log)
    print_record(loop="latent search", percent=measure_physics_share(sf.adapt, model, log, "run", twin=twin))
    for name, task in (("walker", "walk"), ("go2", "joystick")):
        with tempfile.TemporaryDirectory() as directory:
            share = measure_physics_share(sf.train, name, directory, reward=task, steps=1152, progress=False)
        print_record(loop=f"train {name}", percent=share)
    print_hardware()


if __name__ == "__main__":
    main()
