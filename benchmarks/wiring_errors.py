"""`check` on 20 planted wiring errors and 20 correct noisy logs, of the imported Go1, Go2 and G1 policies.

Each error is planted in a trainer's own control loop, in stock MuJoCo, on a robot and on joints that the
seed selects. A log lasts 20 s or five falls. In every other log, the logged readings have their own sensor
noise, independent of the noise that the policy saw. Every fourth log starts after the policy did, and the
Go1's logs lack its linear velocity in those cases. An error counts as named only if it is the only finding
and names the planted joints. DIRECTORY is described in trainer_loops.py.
"""

import argparse
import time
from collections import deque
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np
from measuring import print_hardware, print_record
from stock_legged_robot import NOISE
from trainer_loops import COMMAND_NAMES, FILES, PERIOD, TrainerLoop, has_fallen

import surefoot as sf

LOG_STEPS = 1000
MAX_EPISODES = 5
MIN_EPISODE_STEPS = 30  # a log continues at least this long, even if the robot has fallen
ALL_ROBOTS = tuple(FILES)
# The expected cause of each error, and the robots that it can be planted on.
ERRORS = {
    "two joints swapped": ("joint order", ALL_ROBOTS),
    "two targets swapped": ("joint order", ALL_ROBOTS),
    "left and right legs swapped": ("joint order", ("go1", "go2")),
    "joint map omitted": ("joint order", ("g1",)),
    "joint sign": ("sign", ALL_ROBOTS),
    "gyroscope axis sign": ("sign", ALL_ROBOTS),
    "gravity sign": ("sign", ALL_ROBOTS),
    "action scale": ("scale", ALL_ROBOTS),
    "joint velocity scale": ("scale", ALL_ROBOTS),
    "gyroscope scale": ("scale", ALL_ROBOTS),
    "gyroscope in degrees": ("degrees", ALL_ROBOTS),
    "joint positions in degrees": ("degrees", ALL_ROBOTS),
    "quaternion order": ("quaternion order", ALL_ROBOTS),
    "wrong default pose": ("default pose", ALL_ROBOTS),
    "default pose not subtracted": ("default pose", ALL_ROBOTS),
    "history reversed": ("history order", ("g1",)),
    "history frame by frame": ("history order", ("g1",)),
    "control rate": ("rate", ALL_ROBOTS),
    "delayed readings": ("latency", ALL_ROBOTS),
    "delayed targets": ("latency", ALL_ROBOTS),
}


class MiswiredLoop(TrainerLoop):
    """A trainer's loop with one of `ERRORS`, or with none.

    Attributes:
        joints: The names of the joints that a finding must name.
    """

    def __init__(self, directory, name, error, rng):
        self._error = error
        self._delay = int(rng.integers(1, 4))
        super().__init__(directory, name)
        self._pair = rng.choice(12, 2, replace=False)  # of leg joints
        self._factor = rng.choice([0.5, 2.0])
        self._axis = rng.integers(3)
        self.period = rng.choice([2 * PERIOD, 0.6 * PERIOD]) if error == "control rate" else PERIOD
        joint_count = {"two joints swapped": 2, "two targets swapped": 2, "joint sign": 1}.get(error, 0)
        self.joints = [self.joint_names[index] for index in self._pair[:joint_count]]
        if error == "two joints swapped":
            self.order = self._swap_pair(np.arange(self.model.nu))[self.order]
        elif error == "left and right legs swapped":
            self.order = self.order.reshape(2, 2, 3)[:, ::-1].ravel()
        elif error == "joint map omitted":
            self.order = np.arange(self.model.nu)
        elif error == "action scale":
            self.action_scale *= self._factor
        elif error == "wrong default pose":
            self.default_pose = self.default_pose + rng.choice([-0.1, 0, 0.1], self.model.nu)

    def _swap_pair(self, values):
        values[self._pair] = values[self._pair[::-1]]
        return values

    def reset(self):
        super().reset()
        self._queue = deque(maxlen=self._delay + 1)

    def _delay_value(self, value):
        self._queue.append(value)
        return self._queue[0]

    def compute_gravity(self, quaternion):
        gravity = super().compute_gravity(np.roll(quaternion, -(self._error == "quaternion order")))
        return -gravity if self._error == "gravity sign" else gravity

    def stack_history(self, frames):
        if self._error == "history frame by frame":
            return np.concatenate([term for frame in frames for term in frame])
        return super().stack_history(frames[::-1] if self._error == "history reversed" else frames)

    def compute_targets(self, readings, command):
        readings = {name: values.copy() for name, values in readings.items()}
        match self._error:
            case "joint sign":
                readings["pos"][self._pair[0]] *= -1
                readings["vel"][self._pair[0]] *= -1
            case "gyroscope axis sign":
                readings["gyro"][self._axis] *= -1
            case "joint velocity scale":
                readings["vel"] *= 20 if self.name == "g1" else 0.05
            case "gyroscope scale":
                readings["gyro"] *= 5 if self.name == "g1" else 0.25
            case "gyroscope in degrees":
                readings["gyro"] = np.degrees(readings["gyro"])
            case "joint positions in degrees":
                readings["pos"] = np.degrees(readings["pos"])
            case "default pose not subtracted":
                readings["pos"][self.order] += self.default_pose
            case "delayed readings":
                readings = self._delay_value(readings)
        targets = super().compute_targets(readings, command)
        match self._error:
            case "joint sign":
                targets[self._pair[0]] *= -1
            case "two targets swapped":
                self._swap_pair(targets)
            case "delayed targets":
                return self._delay_value(targets)
        return targets


class LogStyle(NamedTuple):
    """How a log differs from what the policy saw."""

    has_own_noise: bool
    is_partial: bool  # it starts after the policy did, and lacks the base's linear velocity


def add_noise(readings, rng):
    noisy = {name: rng.normal(values, NOISE.get(name, 0.0)) for name, values in readings.items()}
    mujoco.mju_quatIntegrate(noisy["quat"], rng.normal(size=3), NOISE["orientation"])
    return noisy


def record_log(loop, style, rng):
    rows = []
    terminals = []
    action_names = [f"{loop.model.actuator(index).name}.ctrl" for index in range(loop.model.nu)]
    for _ in range(MAX_EPISODES):
        data = loop.create_data()
        loop.reset()
        first_step = int(rng.integers(3, 12)) if style.is_partial else 0
        for step, command in enumerate(loop.sample_commands(rng, first_step + LOG_STEPS - len(rows))):
            true_readings = loop.read_sensors(data)
            readings = add_noise(true_readings, rng)
            targets = loop.compute_targets(readings, command)
            loop.step_physics(data, targets, loop.period)
            logged = add_noise(true_readings, rng) if style.has_own_noise else readings
            row = loop.name_readings(
                {key: logged[key] for key in logged if key != "lin_vel" or not style.is_partial}
            )
            row |= dict(zip(action_names, targets, strict=True))
            row |= {f"command.{name}": value for name, value in zip(COMMAND_NAMES, command, strict=True)}
            rows += [row] * (step >= first_step)
            if step >= MIN_EPISODE_STEPS and has_fallen(data):
                break
        terminals.append(len(rows) - 1)
        if len(rows) >= LOG_STEPS:
            break
    channels = {name: np.array([row[name] for row in rows], float) for name in rows[0]}
    is_last = np.isin(range(len(rows)), terminals)
    return sf.Log("the log", "arrays", channels, is_last, np.zeros_like(is_last), period=loop.period)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print_hardware()
    directory = arguments.directory
    policies = {
        name: sf.import_policy(
            directory / name / onnx, directory / name / f"{name}.xml", directory / name / config
        )
        for name, (onnx, config) in FILES.items()
    }
    counts = {"named": 0, "detected": 0, "false_alarms": 0}
    durations = []
    for index, error in enumerate([*ERRORS, *[None] * len(ERRORS)]):
        rng = np.random.default_rng([arguments.seed, index])
        cause, robots = ERRORS.get(error, (None, [ALL_ROBOTS[index % 3]]))
        loop = MiswiredLoop(directory, str(rng.choice(robots)), error, rng)
        variant = (index + arguments.seed) % 4
        style = LogStyle(has_own_noise=variant % 2 == 1, is_partial=(index // 4 + variant) % 4 == 0)
        log = record_log(loop, style, rng)
        start_time = time.process_time()
        report = sf.check_wiring(policies[loop.name], log)
        durations.append(time.process_time() - start_time)
        is_named = report.causes == [cause] and all(joint in report.findings[0] for joint in loop.joints)
        counts["named"] += is_named
        counts["detected" if error else "false_alarms"] += not report.consistent
        print_record(
            error=error,
            robot=loop.name,
            rows=len(log),
            **style._asdict(),
            correct=is_named if error else report.consistent,
            core_seconds=round(durations[-1], 2),
            findings=report.findings,
        )
    print_record(
        **counts,
        median_core_seconds=round(np.median(durations), 2),
        max_core_seconds=round(max(durations), 2),
    )


if __name__ == "__main__":
    main()
