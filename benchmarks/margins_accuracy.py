"""The delay, payload and friction margins of imported policies, tested in stock MuJoCo.

For each axis, it prints the fraction of episodes that fail in the trainer's own loop: at the near end of the
margin's interval, at the margin, and at the far end. If the interval is right, the first is below 0.2 and the
last is above it. The loop does not use Surefoot. DIRECTORY is described in trainer_loops.py.
"""

import argparse
import time
from pathlib import Path

import mujoco
import numpy as np
from imported_policies import compute_score
from measuring import print_hardware, print_record
from trainer_loops import COMMAND_RANGES, FILES, PERIOD, TrainerLoop, has_fallen

import surefoot as sf

AXES = ("delay", "payload", "friction")
NOISE = {"pos": 0.01, "vel": 0.5, "gyro": 0.1}  # the standard deviations that `margins` simulates
GRAVITY_NOISE = 0.02
NOMINAL_FRICTION = {"go1": 0.6, "go2": 0.8, "g1": 0.6}  # of the feet, in each MJCF


class ShiftedLoop(TrainerLoop):
    """The trainer's loop with noisy sensors, `delay` in ms, `payload` in kg and a sliding `friction`."""

    def __init__(self, directory, name, delay=0.0, payload=0.0, friction=None):
        super().__init__(directory, name)
        model = self.model
        model.body_inertia[1] *= 1 + payload / model.body_mass[1]
        model.body_mass[1] += payload
        mujoco.mj_setConst(model, mujoco.MjData(model))
        if friction is not None:
            ratio = friction / NOMINAL_FRICTION[name]
            model.geom_friction[:, 0] *= ratio
            model.pair_friction[:, :2] *= ratio
        self._substeps = round(PERIOD / model.opt.timestep)
        self._delay = divmod(round(delay / 1000 / model.opt.timestep), self._substeps)

    def compute_gravity(self, quaternion):
        return self._rng.normal(super().compute_gravity(quaternion), GRAVITY_NOISE)

    def run_episode(self, seed, num_steps):
        """Return the mean score, and whether the robot fell. The commands change once."""
        rng = self._rng = np.random.default_rng(seed)
        commands = rng.uniform(*np.transpose(COMMAND_RANGES[self.name]), (2, 3)).repeat(
            num_steps // 2, axis=0
        )
        self.reset()
        data = self.create_data()
        delay_steps, delay_substeps = self._delay
        queue = [data.qpos[7:].copy()] * (delay_steps + 1)
        total_score = 0.0
        for command in commands:
            readings = self.read_sensors(data)
            readings |= {name: rng.normal(readings[name], std) for name, std in NOISE.items()}
            queue.append(self.compute_targets(readings, command))
            data.ctrl = queue[-2 - delay_steps]
            mujoco.mj_step(self.model, data, delay_substeps)
            seconds = (self._substeps - delay_substeps) * self.model.opt.timestep
            self.step_physics(data, queue[-1 - delay_steps], seconds)
            if has_fallen(data):
                return total_score / num_steps, True
            total_score += compute_score(data, command)
        return total_score / num_steps, False


def measure_robot(directory, name, num_episodes, seed):
    onnx_name, config_name = FILES[name]
    files = directory / name
    policy = sf.import_policy(files / onnx_name, files / f"{name}.xml", files / config_name)
    start_time = time.process_time()
    result = sf.measure_margins(policy, seed=seed, progress=False)
    print(result)
    print_record(robot=name, cpu_seconds=round(time.process_time() - start_time, 1))
    num_steps = round(result.episode_seconds / PERIOD)

    def run_episodes(**shift):
        loop = ShiftedLoop(directory, name, **shift)
        return np.transpose([loop.run_episode([seed, index], num_steps) for index in range(num_episodes)])

    nominal_scores, nominal_falls = run_episodes()
    print_record(
        robot=name, stock_score=round(nominal_scores.mean(), 3), stock_falls=int(nominal_falls.sum())
    )
    for axis in AXES:
        margin = result.margins[axis]
        record = {}
        for label, value in {"near": margin.near, "margin": margin.value, "far": margin.far}.items():
            if value is not None:
                scores, falls = run_episodes(**{axis: value})
                failures = (falls > 0) | (scores < nominal_scores - result.baseline.max_score_loss)
                record[label] = f"{value:.3g}: {failures.mean():.2f}"
        print_record(robot=name, axis=axis, episodes=num_episodes, **record)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--robots", nargs="+", choices=FILES, default=list(FILES))
    parser.add_argument("--episodes", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print_hardware()
    for name in arguments.robots:
        measure_robot(arguments.directory, name, arguments.episodes, arguments.seed)


if __name__ == "__main__":
    main()
