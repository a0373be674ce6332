"""The time of `identify` on a hanging chain of 6 and of 60 servo joints, whose motors are 20% weaker."""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from measuring import print_hardware, print_record, summarize_samples

import surefoot as sf

LOG_STEPS = 2000
NOISE_STDS = (0.001, 0.02)  # rad and rad/s, with --noisy


def make_chain_world(num_joints, directory):
    """Return one kinematic chain, the costliest topology, whose hinges alternate between two axes."""
    links = "".join(
        f'<body pos="0 0 -0.1"><joint name="j{index}" axis="{index % 2} {1 - index % 2} 0"/>'
        '<geom fromto="0 0 0 0 0 -0.1"/>'
        for index in range(num_joints)
    )
    servos = "".join(f'<position name="j{index}" joint="j{index}"/>' for index in range(num_joints))
    path = Path(directory, f"chain{num_joints}.xml")
    path.write_text(
        f"""<mujoco><option timestep="0.005" integrator="implicitfast"/>
        <default><joint damping="0.2" armature="0.05" range="-60 60"/><position kp="10" ctrlrange="-0.5 0.5"/>
        <geom type="capsule" size="0.02" contype="0" conaffinity="0"/></default>
        <worldbody>{links}{"</body>" * num_joints}</worldbody><actuator>{servos}</actuator></mujoco>"""
    )
    return sf.make_world(path)


def measure_fit(world, seed, is_noisy):
    log = sf.collect(world.vary(strength=0.8), LOG_STEPS, seed=seed)
    noise = np.repeat(NOISE_STDS, world.model.nv) * np.random.default_rng(seed).normal(size=log.states.shape)
    log = replace(log, states=log.states + is_noisy * noise)
    start_time = time.perf_counter()
    twin = sf.identify(world, log, seed=seed)
    seconds = time.perf_counter() - start_time
    print_record(joints=world.model.nv, seconds=round(seconds, 2), changes=[*map(str, twin.changes)])
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--noisy", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        worlds = [make_chain_world(num_joints, directory) for num_joints in (6, 60)]
    small, large = np.transpose(
        [[measure_fit(world, seed, options.noisy) for world in worlds] for seed in options.seeds]
    )
    print_record(
        small=summarize_samples(small, 2),
        large=summarize_samples(large, 1),
        ratio=round(large.sum() / small.sum(), 1),
    )
    print_hardware()


if __name__ == "__main__":
    main()
