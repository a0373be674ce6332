"""Real SO-101 and Go2 logs: fit some runs, and replay the others open loop in stock MuJoCo.

DATA_DIRECTORY holds `so101/` and `go2/`; docs/benchmarks/identification.md says where they come from.
"""

import argparse
import itertools
import json
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np
import polars as pl
from measuring import print_hardware, print_record, summarize_samples
from sysid_baseline import fit_factors, load_spec_with_sensors

import surefoot as sf

EXAMPLES = Path(__file__).parents[1] / "examples"
REPLAY_SECONDS = 20.0
ROBOTS = {
    "so101": ("so101.xml", ("chirp_sweep", "pick_place", "random_waypoints")),
    "go2": ("go2-on-stand.xml", ("excitation_1.npz", "excitation_2.npz")),
}
SHARED_KNOBS = ["kp", "kd", "damping", "joint_friction", "armature"]
SYSID_WINDOW_COUNT = 32
SYSID_ITERATIONS = 20


class RecordedRun(NamedTuple):
    time: np.ndarray  # (rows,) seconds
    positions: np.ndarray  # (rows, joints)
    velocities: np.ndarray  # (rows, joints)
    targets: np.ndarray  # (rows, joints)


def load_run(path):
    """Read a published run without Surefoot's readers."""
    if path.suffix == ".npz":
        arrays = np.load(path)
        return RecordedRun(
            *(arrays[name].astype(float) for name in ("time", "dof_pos", "dof_vel", "des_dof_pos"))
        )
    states = pl.read_csv(path / "state_motor.csv")
    columns = (states["positions"], states["velocities"], pl.read_csv(path / "control.csv")["positions"])
    arrays = (np.array([json.loads(cell) for cell in column]) for column in columns)
    return RecordedRun(states["timestamp"].to_numpy() * 1e-6, *arrays)


def compute_replay_error(model, run, start_time=0.0):
    """Return the RMS joint error in rad of one open-loop replay from the state measured at `start_time`."""
    first_row, last_row = np.searchsorted(run.time, run.time[0] + start_time + np.array([0, REPLAY_SECONDS]))
    data = mujoco.MjData(model)
    data.qpos = run.positions[first_row]
    data.qvel = run.velocities[first_row]
    errors = []
    for row in range(first_row, last_row):
        data.ctrl = run.targets[row]
        while data.time < run.time[row + 1] - run.time[first_row] - model.opt.timestep / 2:
            mujoco.mj_step(model, data)
        errors.append(data.qpos - run.positions[row + 1])
    return float(np.sqrt(np.mean(np.square(errors))))


def load_saved_model(twin):
    """Save `twin`, and load the file with stock MuJoCo."""
    with tempfile.TemporaryDirectory() as directory:
        twin.save(Path(directory, "twin.xml"))
        return mujoco.MjModel.from_xml_path(str(Path(directory, "twin.xml")))


def fit_with_sysid(mjcf_path, runs, window_seconds):
    """Fit the parameters of `SHARED_KNOBS`, as log factors, with `mujoco.sysid` and its default optimizer."""
    spec = load_spec_with_sensors(mjcf_path)
    model = spec.compile()

    def build_model(factors):
        varied = spec.copy()
        kp_factor, kd_factor, *joint_factors = factors
        for actuator in varied.actuators:
            actuator.gainprm[0] *= kp_factor
            actuator.biasprm[1] *= kp_factor
            actuator.biasprm[2] *= kd_factor
        for joint, (damping, friction, armature) in zip(
            varied.joints, np.reshape(joint_factors, (-1, 3)), strict=True
        ):
            joint.damping = joint.damping * damping
            joint.frictionloss *= friction
            joint.armature *= armature
        return varied.compile()

    step_times = np.arange(round(window_seconds / model.opt.timestep) + 1) * model.opt.timestep
    windows = []
    for run in runs:
        for start_time in np.linspace(
            0, run.time[-1] - window_seconds - 0.1, SYSID_WINDOW_COUNT // len(runs)
        ):
            first_row = np.searchsorted(run.time, start_time)
            last_row = np.searchsorted(run.time, run.time[first_row] + window_seconds)
            rows = slice(first_row, last_row + 1)
            times = run.time[rows] - run.time[first_row]
            # mujoco.sysid interpolates between rows, so each target is repeated for every step that holds it.
            held_targets = run.targets[rows][np.searchsorted(times, step_times + model.opt.timestep / 2) - 1]
            states = np.hstack([run.positions[rows], run.velocities[rows]])
            resampled = np.column_stack([np.interp(step_times, times, column) for column in states.T])
            windows.append((held_targets, resampled))
    max_log_factors = np.full(2 + 3 * model.njnt, np.log(1000))
    return fit_factors(spec, step_times, windows, build_model, max_log_factors, SYSID_ITERATIONS)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("robot", choices=list(ROBOTS))
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--fit", nargs="+", help="the runs to fit; by default, all but one in turn")
    parser.add_argument(
        "--sysid", action="store_true", help="compare with mujoco.sysid on the same parameters"
    )
    options = parser.parse_args()
    mjcf_name, run_names = ROBOTS[options.robot]
    directory = options.data_directory / options.robot
    runs = {name: load_run(directory / name) for name in run_names}
    world = sf.make_world(directory / mjcf_name)
    nominal = mujoco.MjModel.from_xml_path(str(directory / mjcf_name))
    print_record(
        fit="none", **{name: round(compute_replay_error(nominal, run), 4) for name, run in runs.items()}
    )

    for fitted_names in (
        [options.fit] if options.fit else itertools.combinations(run_names, len(run_names) - 1)
    ):
        paths = [directory / name for name in fitted_names]
        unfitted = {name: run for name, run in runs.items() if name not in fitted_names}
        models = []
        seconds = []
        twins = []
        for seed in range(options.seeds):
            start_time = time.perf_counter()
            knobs = SHARED_KNOBS if options.sysid else None
            twins.append(
                sf.identify(
                    world, paths, columns=EXAMPLES / f"{options.robot}-columns.toml", knobs=knobs, seed=seed
                )
            )
            seconds.append(time.perf_counter() - start_time)
            models.append(load_saved_model(twins[-1]))
        print_record(
            fit="identify",
            runs=fitted_names,
            **{
                name: summarize_samples([compute_replay_error(model, run) for model in models], 4)
                for name, run in unfitted.items()
            },
            trusted=sum(twin.trusted for twin in twins),
            gravity_unchanged=sum(np.array_equal(model.opt.gravity, nominal.opt.gravity) for model in models),
            seconds=summarize_samples(seconds, 1),
        )
        if options.sysid:
            start_time = time.perf_counter()
            model = fit_with_sysid(
                directory / mjcf_name, [runs[name] for name in fitted_names], twins[0].horizon
            )
            elapsed = round(time.perf_counter() - start_time, 1)
            errors = {name: round(compute_replay_error(model, run), 4) for name, run in unfitted.items()}
            print_record(fit="mujoco.sysid", runs=fitted_names, **errors, seconds=elapsed)
    print_hardware()


if __name__ == "__main__":
    main()
