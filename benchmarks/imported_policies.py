"""Imported Go1, Go2 and G1 policies, against their trainers' observation code in stock MuJoCo.

For each robot, it prints the largest difference in rad from the trainer's targets on the same readings: of
the saved policy, of its export, and of its drop-in export. It then prints the joystick score of the trainer's
loop, of the imported policy in the same stock MuJoCo, and of the imported policy in its own world.
DIRECTORY is described in trainer_loops.py.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from exported_controller import ExportedController
from measuring import print_hardware, print_record
from stock_legged_robot import measure_base
from trainer_loops import COMMAND_NAMES, FILES, TrainerLoop, has_fallen

import surefoot as sf

EPISODE_STEPS = 600


def compute_score(data, command):
    base = measure_base(data)
    speed_error = np.hypot(base["speed_x"] - command[0], base["speed_y"] - command[1])
    return (2 * np.exp(-(speed_error**2) / 0.25) + np.exp(-((base["spin_z"] - command[2]) ** 2) / 0.25)) / 3


def name_readings(loop, readings):
    return loop.name_readings(readings | {"gravity": loop.compute_gravity(readings["quat"])})


class PolicyController:
    """An imported policy, with the interface of `TrainerLoop`."""

    def __init__(self, policy, loop):
        self._policy = policy
        self._loop = loop
        self._memory = None

    def compute_targets(self, readings, command):
        named_readings = name_readings(self._loop, readings)
        obs = np.float32([named_readings[name] for name in self._policy.world.observation])
        targets, self._memory = self._policy.predict(obs, self._memory, command=command)
        return targets


def run_stock_episode(loop, controller, commands, on_step=None):
    """Return the score of `controller` in stock MuJoCo. It is 0 after a fall."""
    data = loop.create_data()
    total_score = 0.0
    for command in commands:
        readings = loop.read_sensors(data)
        targets = controller.compute_targets(readings, command)
        if on_step:
            on_step(readings, command, targets)
        loop.step_physics(data, targets)
        if has_fallen(data):
            break
        total_score += compute_score(data, command)
    return total_score / len(commands)


def run_world_episode(policy, loop, commands):
    """Return the score of `policy` in its own world, from the same initial state."""
    world = policy.world
    data = loop.create_data()
    env = world.create_env(1, 1)
    result = env.reset(np.concatenate([data.qpos, data.qvel])[None])
    columns = [world.signal_columns[name] for name in world.observation]
    memory = None
    total_score = 0.0
    for command in commands:
        targets, memory = policy.step(result.signals[:, columns], memory, command=command)
        result = env.step(targets)
        data.qpos, data.qvel = np.split(result.states[0], [loop.model.nq])
        if has_fallen(data):
            break
        total_score += compute_score(data, command)
    return total_score / len(commands)


def measure_episode(directory, name, policy, output_directory, rng):
    """Return the largest differences from the trainer's targets, and the three scores."""
    loop = TrainerLoop(directory, name)
    commands = loop.sample_commands(rng, EPISODE_STEPS)
    controller = PolicyController(policy, loop)
    exported = ExportedController(output_directory / "exported.onnx")
    drop_in = TrainerLoop(directory, name, output_directory / "drop-in.onnx")
    differences = []

    def compare_targets(readings, command, targets):
        candidates = [
            controller.compute_targets(readings, command),
            exported.compute_targets(
                name_readings(loop, readings), dict(zip(COMMAND_NAMES, command, strict=True))
            ),
            drop_in.compute_targets(readings, command),
        ]
        differences.append(np.abs(np.array(candidates) - targets).max(axis=1))

    scores = [
        run_stock_episode(loop, loop, commands, compare_targets),
        run_stock_episode(loop, PolicyController(policy, loop), commands),
        run_world_episode(policy, loop, commands),
    ]
    return np.max(differences, axis=0), scores


def measure_robot(directory, name, num_episodes, seed):
    onnx_name, config_name = FILES[name]
    files = directory / name
    rng = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as temporary_path:
        output_directory = Path(temporary_path)
        imported = sf.import_policy(files / onnx_name, files / f"{name}.xml", files / config_name)
        imported.save(output_directory / "policy")
        policy = sf.load_policy(output_directory / "policy")
        policy.export(output_directory / "exported.onnx")
        policy.export(output_directory / "drop-in.onnx", drop_in=True)
        episodes = [
            measure_episode(directory, name, policy, output_directory, rng) for _ in range(num_episodes)
        ]
    differences, scores = map(np.array, zip(*episodes, strict=True))
    record = {"robot": name, "episodes": num_episodes}
    for label, difference in zip(("policy", "export", "drop_in"), differences.max(axis=0), strict=True):
        record[f"{label}_difference"] = f"{difference:.1e}"
    for label, values in zip(("trainer", "imported", "own_world"), scores.T, strict=True):
        record[f"{label}_score"] = f"{values.mean():.4f} ± {values.std():.4f}"
    return record


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--robots", nargs="+", choices=FILES, default=list(FILES))
    parser.add_argument("--episodes", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print_hardware()
    for name in arguments.robots:
        print_record(**measure_robot(arguments.directory, name, arguments.episodes, arguments.seed))


if __name__ == "__main__":
    main()
