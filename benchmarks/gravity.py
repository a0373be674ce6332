"""Gravity recovered by `identify` from 5,000 logged steps of the Walker, clean and with sensor noise."""

import argparse
from dataclasses import replace

import numpy as np
from measuring import WALKER_TASKS, print_hardware, print_record, summarize_samples

import surefoot as sf

NOISE = np.repeat([0.005, 0.1], 9)  # rad or m on positions, and per second on velocities


def fit_log(model, gravity, task, noisy, seed):
    """Return the twin fitted to one log of `task` at `gravity`."""
    log = sf.record(model.world.vary(gravity=gravity), model.prompt(task), seed=seed)
    noise = noisy * NOISE * np.random.default_rng(seed).normal(size=log.states.shape)
    return sf.identify(model.world, replace(log, states=log.states + noise), seed=seed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="walker-hilp")
    parser.add_argument("--gravities", type=float, nargs="+", default=[15, 24, 34, 44], help="in m/s^2")
    parser.add_argument("--seed", type=int, default=0, help="of the first task's log; each task adds 1")
    parser.add_argument("--noisy-only", action="store_true", help="skip the noise-free logs")
    arguments = parser.parse_args()
    model = sf.load(arguments.model)
    gravity_index = model.world.dynamics_parameters.names.index("gravity")
    for noisy in (True,) if arguments.noisy_only else (False, True):
        for gravity in arguments.gravities:
            twins = [
                fit_log(model, gravity, task, noisy, seed)
                for seed, task in enumerate(WALKER_TASKS, arguments.seed)
            ]
            errors = np.array([100 * (twin.world.dynamics[gravity_index] / gravity - 1) for twin in twins])
            changes = [change for twin in twins for change in twin.changes]
            intervals = [(change.low, change.high) for change in changes if change.name == "gravity"]
            print_record(
                gravity=gravity,
                noisy=noisy,
                worst_error_percent=round(np.abs(errors).max(), 3),
                errors_percent=errors.round(3).tolist(),
                half_widths_percent=[round(50 * (high - low) / gravity, 3) for low, high in intervals],
                covered_count=sum(low <= gravity <= high for low, high in intervals),
                other_changes=[change.name for change in changes if change.name != "gravity"],
                seconds=summarize_samples([twin.seconds for twin in twins], 2),
            )
    print_hardware()


if __name__ == "__main__":
    main()
