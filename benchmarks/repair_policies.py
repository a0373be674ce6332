"""Imported policies, repaired from a 30 s onboard log of a changed robot, and judged in stock MuJoCo.

Each drop-in export runs in its trainer's own loop, with sensor noise. For each shift, it prints the joystick
score before and after, the fraction of the lost score that is recovered, the repaired policy's score on the
unchanged robot, and the seconds that `adapt` took. DIRECTORY is described in trainer_loops.py.
"""

import argparse
import tempfile
import time
from pathlib import Path

import mujoco
import numpy as np
from imported_policies import compute_score
from measuring import print_hardware, print_record
from stock_legged_robot import JOINT_DAMPING, Shift
from trainer_loops import COMMAND_NAMES, FILES, PERIOD, TrainerLoop, has_fallen
from wiring_errors import add_noise

import surefoot as sf

EPISODE_STEPS = 600
LOG_STEPS = 1500
SHIFTS = {  # selected only by what they cost the original policy
    "go1": [
        Shift(delay=0.04),
        Shift(strength=0.4),
        Shift(payload=8, gains=0.6, delay=0.02),
        Shift(friction=0.25, delay=0.032),
    ],
    "go2": [
        Shift(delay=0.04),
        Shift(payload=4, strength=0.6),
        Shift(gains=0.5, delay=0.02),
        Shift(friction=0.08),
    ],
    "g1": [Shift(delay=0.08)],
}


class ShiftedLoop(TrainerLoop):
    """A trainer's loop on a changed robot."""

    def __init__(self, directory, name, shift, onnx_path=None):
        self._shift = shift
        super().__init__(directory, name, onnx_path)
        model = self.model
        if name in JOINT_DAMPING:
            model.dof_damping[6:] = JOINT_DAMPING[name]
        base_id = model.jnt_bodyid[0]
        model.body_inertia[base_id] *= 1 + shift.payload / model.body_mass[base_id]
        model.body_mass[base_id] += shift.payload
        if shift.friction is not None:
            model.geom_friction[:, 0] = shift.friction
        model.actuator_forcerange *= shift.strength
        model.jnt_actfrcrange *= shift.strength
        model.actuator_gainprm *= shift.strength * shift.gains
        model.actuator_biasprm *= shift.strength * shift.gains
        mujoco.mj_setConst(model, mujoco.MjData(model))

    def reset(self):
        super().reset()
        self._queue = [self._start_pose] * round(self._shift.delay / self.model.opt.timestep)

    def step_physics(self, data, targets):
        for _ in range(round(PERIOD / self.model.opt.timestep)):
            self._queue.append(targets)
            data.ctrl = self._queue.pop(0)
            mujoco.mj_step(self.model, data)
        mujoco.mj_forward(self.model, data)


def run_episode(loop, num_steps, rng):
    """Return the score, which is 0 after a fall, whether the robot fell, and the rows of its log."""
    data = loop.create_data()
    loop.reset()
    action_names = [f"{loop.model.actuator(index).name}.ctrl" for index in range(loop.model.nu)]
    command_names = [f"command.{name}" for name in COMMAND_NAMES]
    total_score = 0.0
    rows = []
    for command in loop.sample_commands(rng, num_steps):
        readings = add_noise(loop.read_sensors(data), rng)
        targets = loop.compute_targets(readings, command)
        onboard_readings = {name: values for name, values in readings.items() if name != "lin_vel"}
        outputs = zip([*action_names, *command_names], [*targets, *command], strict=True)
        rows.append(loop.name_readings(onboard_readings) | dict(outputs))
        loop.step_physics(data, targets)
        if has_fallen(data):
            break
        total_score += compute_score(data, command)
    return total_score / num_steps, has_fallen(data), rows


def measure_score(loop, arguments):
    """Return the mean score and the number of falls. Every policy gets the same commands."""
    scores, falls, _ = zip(
        *(
            run_episode(loop, EPISODE_STEPS, np.random.default_rng([arguments.seed, 0, index]))
            for index in range(arguments.episodes)
        ),
        strict=True,
    )
    return {"score": round(float(np.mean(scores)), 3), "falls": int(sum(falls))}


def record_log(loop, rng):
    """Return `LOG_STEPS` of the IMU, the encoders, the commands and the targets. A fall ends an episode."""
    rows = []
    last_indices = []
    while len(rows) < LOG_STEPS:
        rows += run_episode(loop, LOG_STEPS - len(rows), rng)[2]
        last_indices.append(len(rows) - 1)
    channels = {name: np.array([row[name] for row in rows], float) for name in rows[0]}
    is_last = np.isin(range(len(rows)), last_indices)
    return sf.Log("the log", "arrays", channels, is_last, np.zeros_like(is_last), period=PERIOD)


def report_robot(name, arguments):
    directory = arguments.directory
    onnx_name, config_name = FILES[name]
    files = directory / name
    robot = sf.make_world(files / f"{name}.xml")
    robot = robot.vary(damping=JOINT_DAMPING[name]) if name in JOINT_DAMPING else robot
    policy = sf.import_policy(files / onnx_name, robot, files / config_name)
    nominal = measure_score(ShiftedLoop(directory, name, Shift()), arguments)
    print_record(robot=name, shift={}, **nominal)
    for index, shift in enumerate(SHIFTS[name]):
        if arguments.shifts and index not in arguments.shifts:
            continue
        loop = ShiftedLoop(directory, name, shift)
        before = measure_score(loop, arguments)
        log = record_log(loop, np.random.default_rng([arguments.seed, 1, index]))
        start_time = time.perf_counter()
        repaired = sf.adapt(policy, log, refine=arguments.refine, seed=arguments.seed)
        seconds = time.perf_counter() - start_time
        with tempfile.TemporaryDirectory() as temporary_path:
            path = Path(temporary_path) / "repaired.onnx"
            repaired.export(path, drop_in=True)
            after = measure_score(ShiftedLoop(directory, name, shift, path), arguments)
            unchanged = measure_score(ShiftedLoop(directory, name, Shift(), path), arguments)
        print_record(
            robot=name,
            shift={key: value for key, value in shift._asdict().items() if value != getattr(Shift(), key)},
            before=before,
            after=after,
            recovered=round((after["score"] - before["score"]) / (nominal["score"] - before["score"]), 2),
            unchanged_robot=unchanged,
            seconds=round(seconds, 1),
            twin_seconds=round(repaired.evidence["twin"]["seconds"], 1),
            updates=repaired.evidence.get("updates"),
            findings=repaired.evidence["findings"][
                : repaired.evidence["findings"].index(repaired.evidence["verdict"]) + 1
            ],
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--robots", nargs="+", choices=FILES, default=list(FILES))
    parser.add_argument("--shifts", type=int, nargs="+", help="their indices; the default is all")
    parser.add_argument("--episodes", type=int, default=10, help="of 12 s, for each score")
    parser.add_argument("--refine", type=float, help="seconds")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print_hardware()
    for name in arguments.robots:
        report_robot(name, arguments)


if __name__ == "__main__":
    main()
