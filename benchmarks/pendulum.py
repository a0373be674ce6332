"""A real double pendulum: fit a first guess on one run and predict the other, beside `mujoco.sysid`.

DIRECTORY holds first-guess.xml, run-00.csv and run-01.csv.
docs/benchmarks/identification.md gives their source.
"""

import argparse
import time
from pathlib import Path

import mujoco
import numpy as np
from measuring import print_hardware, print_record, summarize_samples
from sysid_baseline import fit_factors, load_spec_with_sensors

import surefoot as sf
from surefoot.logs.preprocessing import bind_logs

COLUMNS = Path(__file__).with_name("pendulum-columns.toml")
HORIZON_STEPS = 100  # physics steps: 0.2 s
SHARED_KNOBS = ["mass", "inertia", "com_z", "damping", "joint_friction", "armature"]


def compute_prediction_error(model, run):
    """Return the RMS angle error of 0.2 s predictions in stock MuJoCo, from every 50 ms of `run`."""
    data = mujoco.MjData(model)
    errors = []
    for first in range(HORIZON_STEPS, len(run) - HORIZON_STEPS - 1, 25):
        mujoco.mj_resetData(model, data)
        for row in range(first - 20, first + HORIZON_STEPS):  # the first 20 steps only fill a delay's history
            if row <= first:
                data.qpos, data.qvel = np.split(run.states[row], 2)
            data.ctrl = run.actions[row]
            mujoco.mj_step(model, data)
        errors.append(data.qpos - run.states[first + HORIZON_STEPS, :2])
    return round(float(np.sqrt(np.mean(np.square(errors)))), 4)


def fit_with_sysid(path, run, iterations):
    """Fit the same twelve parameters as log factors, on 0.2 s windows that share each compiled model."""
    spec = load_spec_with_sensors(path)

    def build_model(factors):
        varied = spec.copy()
        for body, joint, link_factors in zip(
            varied.bodies[1:], varied.joints, factors.reshape(2, 6), strict=True
        ):
            mass, inertia, center, damping, friction, armature = link_factors
            body.mass *= mass
            body.inertia = body.inertia * mass * inertia
            body.ipos = body.ipos * center
            joint.damping = joint.damping * damping
            joint.frictionloss *= friction
            joint.armature *= armature
        return varied.compile()

    times = np.arange(HORIZON_STEPS + 1) * run.period
    slices = [
        slice(first, first + HORIZON_STEPS + 1)
        for first in range(0, len(run) - HORIZON_STEPS - 1, HORIZON_STEPS)
    ]
    windows = [(run.actions[rows].astype(float), run.states[rows]) for rows in slices]
    return fit_factors(spec, times, windows, build_model, np.full(12, 4.0), iterations)


def time_fit(fit, repeats):
    seconds = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        fitted = fit()
        seconds.append(time.perf_counter() - start_time)
    return fitted, summarize_samples(seconds, 2)


def evaluate_swing_up(model, directory):
    """Adapt from run 00, and evaluate in a twin of the held-out run 01. The top is at 1.5 m."""
    evaluation_world = sf.identify(model.world, directory / "run-01.csv", columns=COLUMNS).world
    for task in ("above(tip.z, 1.45, 0.5)", "near(tip.z, 1.5, 0.1)"):
        policies = {
            "before": model.prompt(task),
            "after": sf.adapt(model, directory / "run-00.csv", task, columns=COLUMNS),
        }
        scores = sf.evaluate(evaluation_world, task, policies, episodes=50, seed=1)
        print_record(
            task=task,
            in_the_first_guess=f"{sf.evaluate(model.world, task, policies['before'])['policy']}",
            unadapted=f"{scores['before']}",
            adapted=f"{scores['after']}",
            gain=f"{scores.compute_gain('after'):+}",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--model", help="a model pretrained on first-guess.xml: run the swing-up instead")
    options = parser.parse_args()
    if options.model:
        evaluate_swing_up(sf.load(options.model), options.directory)
        return print_hardware()
    guess = options.directory / "first-guess.xml"
    world = sf.make_world(guess)
    runs = [bind_logs(options.directory / f"run-0{number}.csv", world, True, COLUMNS) for number in (0, 1)]
    print_record(fit="first guess", error_on_run_01=compute_prediction_error(world.model, runs[1]))
    for name, fitted, knobs in (
        ("default", 0, None),
        ("twelve parameters", 0, SHARED_KNOBS),
        ("default, on run 01", 1, None),
    ):
        twin, seconds = time_fit(lambda: sf.identify(world, runs[fitted], knobs=knobs), options.repeats)  # noqa: B023
        errors = {
            f"error_on_run_0{index}": compute_prediction_error(twin.world.build_spec().compile(), run)
            for index, run in enumerate(runs)
        }
        print_record(fit=f"surefoot, {name}", **errors, seconds=seconds)
    for iterations in (5, 10, 200):  # 200 is its default
        model, seconds = time_fit(lambda: fit_with_sysid(guess, runs[0], iterations), options.repeats)  # noqa: B023
        errors = {
            f"error_on_run_0{index}": compute_prediction_error(model, run) for index, run in enumerate(runs)
        }
        print_record(fit=f"mujoco.sysid, at most {iterations} iterations", **errors, seconds=seconds)
    return print_hardware()


if __name__ == "__main__":
    main()
