"""A legged robot's exported policies, judged in stock MuJoCo with sensor noise.

DIRECTORY holds `go2/go2.xml`, `go1/go1.xml` or `g1/g1.xml`. The joystick score is the mean over steps of
(2 exp(-e_v^2 / 0.25) + exp(-e_w^2 / 0.25)) / 3, for the planar speed error e_v and the yaw rate error e_w.
It is 0 after a fall.

Modes:
    joystick  the score, the falls and the change of a target in one control step
    rewards   five typed rewards: each signal's error, as a fraction of its range
    shifts    ten changes of the robot: the fraction of the lost score that a 30 s onboard log recovers
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from exported_controller import ExportedController
from measuring import print_hardware, print_record
from stock_legged_robot import Shift, StockLeggedRobot

import surefoot as sf

COMMAND_LIMITS = {"vx": 1.0, "vy": 0.5, "yaw_rate": 1.0}  # m/s, m/s and rad/s, in both directions
ZERO_COMMAND_PROBABILITY = 0.3  # of each command; standing still then scores 0.54
COMMAND_SECONDS = 3.0
EPISODE_SECONDS = 12.0
REWARD_SECONDS = 6.0  # a typed reward's error is measured in the second half
LOG_SECONDS = 30.0
MIN_LOSS = 0.1  # of the score; the summary omits a shift that costs less
SHIFTS = {
    "delay 50 ms": Shift(delay=0.05),
    "delay 60 ms": Shift(delay=0.06),
    "friction 0.12": Shift(friction=0.12),
    "strength 0.3": Shift(strength=0.3),
    "gains 0.3": Shift(gains=0.3),
    "payload 10 kg, strength 0.45": Shift(payload=10, strength=0.45),
    "payload 8 kg, friction 0.15": Shift(payload=8, friction=0.15),
    "friction 0.2, delay 30 ms": Shift(friction=0.2, delay=0.03),
    "friction 0.15, delay 40 ms": Shift(friction=0.15, delay=0.04),
    "payload 10 kg, gains 0.4, delay 40 ms": Shift(payload=10, gains=0.4, delay=0.04),
}


def load_robot(policy, arguments, shift):
    """Return the stock robot under `shift`, driven by `policy`: an ONNX file, or a policy to export."""
    with tempfile.TemporaryDirectory() as directory:
        path = policy
        if isinstance(policy, sf.Policy):
            path = Path(directory) / "policy.onnx"
            policy.export(path)
        controller = ExportedController(path)
    mjcf_path = arguments.directory / arguments.robot / f"{arguments.robot}.xml"
    return StockLeggedRobot(mjcf_path, controller, shift, arguments.noise_scale)


def run_joystick_episode(robot, seconds, rng):
    """Return an episode, and its random commands (num_steps, 3)."""
    hold_steps = round(COMMAND_SECONDS / robot.controller.period)
    num_steps = round(seconds / robot.controller.period)
    commands = rng.uniform(-1, 1, (num_steps // hold_steps + 1, 3)) * [*COMMAND_LIMITS.values()]
    commands *= rng.random(commands.shape) >= ZERO_COMMAND_PROBABILITY
    commands = commands.repeat(hold_steps, axis=0)[:num_steps]
    return robot.run_episode([dict(zip(COMMAND_LIMITS, row, strict=True)) for row in commands], rng), commands


def measure_joystick(robot, arguments):
    """Return the joystick figures. Every robot gets the same commands and noise."""
    scores = []
    errors = []
    target_changes = []
    num_falls = 0
    for index in range(arguments.episodes):
        rng = np.random.default_rng([arguments.seed, 0, index])
        episode, commands = run_joystick_episode(robot, EPISODE_SECONDS, rng)
        velocities = np.column_stack([episode.signals[name] for name in ("speed_x", "speed_y", "spin_z")])
        differences = velocities - commands[: len(velocities)]
        errors.append(np.column_stack([np.hypot(*differences.T[:2]), np.abs(differences[:, 2])]))
        scores.append((np.exp(-(errors[-1] ** 2) / 0.25) @ [2 / 3, 1 / 3]).sum() / len(commands))
        target_changes.append(np.diff(episode.targets, axis=0))
        num_falls += episode.fell
    speed_error, yaw_rate_error = np.concatenate(errors).mean(axis=0)
    changes = np.abs(np.concatenate(target_changes))
    figures = {
        "score": np.mean(scores),
        "score_standard_error": np.std(scores) / np.sqrt(max(len(scores) - 1, 1)),
        "speed_error": speed_error,
        "yaw_rate_error": yaw_rate_error,
        "mean_target_change": changes.mean(),
        "rms_target_change": np.sqrt(np.mean(changes**2)),
        "max_target_change": changes.max(),
    }
    return {name: round(float(value), 3) for name, value in figures.items()} | {"falls": num_falls}


def report_joystick(arguments):
    policy = arguments.model
    if not policy.endswith(".onnx"):
        policy = sf.load(policy).prompt("joystick")
    figures = measure_joystick(load_robot(policy, arguments, Shift()), arguments)
    print_record(robot=arguments.robot, episodes=arguments.episodes, **figures)


def report_typed_rewards(arguments):
    model = sf.load(arguments.model)
    ranges = model.world.ranges

    def interpolate_range(signal, fraction):
        return round(float(np.interp(fraction, [0, 1], ranges[signal])), 3)

    targets_by_task = {
        "crouch while walking": {"height": interpolate_range("height", 0.15), "speed_x": 0.5},
        "pitch": {"tilt_x": interpolate_range("tilt_x", 0.85)},
        "roll": {"tilt_y": interpolate_range("tilt_y", 0.85)},
        "stand tall": {"height": interpolate_range("height", 0.85)},
        "walk a circle": {"speed_x": 0.6, "spin_z": 0.8},
    }
    for task, targets in targets_by_task.items():
        reward = " * ".join(
            f"near({signal}, {target}, {np.ptp(ranges[signal]) / 4:.3g})"
            for signal, target in targets.items()
        )
        robot = load_robot(model.prompt(reward), arguments, Shift())
        num_steps = round(REWARD_SECONDS / robot.controller.period)
        episode = robot.run_episode([{}] * num_steps, np.random.default_rng(arguments.seed))
        means = {}
        errors = {}
        for signal, target in targets.items():
            values = np.array_split(episode.signals[signal], 2)[1]
            means[signal] = round(values.mean(), 3)
            errors[signal] = round(np.abs(values - target).mean() / np.ptp(ranges[signal]), 3)
        print_record(task=task, reward=reward, mean=means, error_fraction=errors, fell=episode.fell)


def write_onboard_log(robot, path, rng):
    """Write `LOG_SECONDS` of the IMU, the encoders and the targets. A fallen robot starts a new episode."""
    period = robot.controller.period
    tables = []
    num_remaining = round(LOG_SECONDS / period)
    while num_remaining:
        episode, _ = run_joystick_episode(robot, num_remaining * period, rng)
        tables.append(pl.DataFrame(episode.log_rows).with_columns(episode=len(tables)))
        num_remaining -= len(episode.log_rows)
    table = pl.concat(tables).drop("^imu.gravity_.*$")
    table.with_columns(time=period * pl.int_range(pl.len())).write_csv(path)


def report_shifts(arguments):
    model = sf.load(arguments.model)
    prompt = model.prompt("joystick")
    nominal_score = measure_joystick(load_robot(prompt, arguments, Shift()), arguments)["score"]
    print_record(shift="none", score=nominal_score)
    budgets = {"frozen": 0.0} | ({"refined": arguments.refine} if arguments.refine else {})
    recovered_fractions = {name: [] for name in budgets}
    for index in arguments.shifts:
        shift_name, shift = [*SHIFTS.items()][index]
        robot = load_robot(prompt, arguments, shift)
        before = measure_joystick(robot, arguments)
        loss = nominal_score - before["score"]
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "log.csv"
            write_onboard_log(robot, path, np.random.default_rng([arguments.seed, 1, index]))
            log = sf.read_log(path, model.world)
        twin = sf.identify(model.world, log, seed=arguments.seed)
        results = {}
        for name, seconds in budgets.items():
            policy = sf.adapt(model, log, "joystick", refine=seconds, twin=twin, seed=arguments.seed)
            after = measure_joystick(load_robot(policy, arguments, shift), arguments)
            recovered = round((after["score"] - before["score"]) / loss, 2) if loss >= MIN_LOSS else None
            if recovered is not None:
                recovered_fractions[name].append(recovered)
            results[name] = {
                "score": after["score"],
                "falls": after["falls"],
                "recovered": recovered,
                "adapted": policy.evidence["adapted"],
                "refined": policy.evidence.get("refined", False),
                "seconds": round(policy.evidence["seconds"], 1),
            }
        print_record(
            shift=shift_name,
            before={key: before[key] for key in ("score", "falls")},
            **results,
            twin={
                "seconds": round(twin.seconds, 1),
                "doubt": twin.doubt,
                "changes": [*map(str, twin.changes)],
            },
        )
    for name, fractions in recovered_fractions.items():
        if fractions:
            mean = round(np.mean(fractions), 2)
            print_record(
                weights=name, shifts=len(fractions), mean_recovered=mean, min_recovered=min(fractions)
            )


def main():
    modes = {"joystick": report_joystick, "rewards": report_typed_rewards, "shifts": report_shifts}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("model", nargs="?", default="go2", help="a model; in joystick mode, or an ONNX file")
    parser.add_argument("--mode", choices=modes, default="joystick")
    parser.add_argument("--robot", choices=["go2", "go1", "g1"], default="go2")
    parser.add_argument("--episodes", type=int, default=10, help=f"of {EPISODE_SECONDS:g} s, for each score")
    parser.add_argument("--noise-scale", type=float, default=1.0)
    parser.add_argument("--shifts", type=int, nargs="+", default=range(len(SHIFTS)), help="their indices")
    parser.add_argument("--refine", type=float, default=60.0, help="seconds; 0 for frozen weights only")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    modes[arguments.mode](arguments)
    print_hardware()


if __name__ == "__main__":
    main()
