"""The SO-101's reach policy, adapted from one real run and judged in stock MuJoCo in a twin of another.

DIRECTORY holds `so101/so101.xml` and the runs of isaac-sim2real/sage in `so101/RUN/`. The error is the mean
distance from the site `gripperframe` to its target over the last 0.5 s of the 3 s for which that is held.
"""

import argparse
import tempfile
from pathlib import Path

import mujoco
import numpy as np
from exported_controller import ExportedController
from measuring import print_hardware, print_record

import surefoot as sf

COLUMNS = Path(__file__).parents[1] / "examples" / "so101-columns.toml"
HOLD_SECONDS = 3.0
MEASURED_SECONDS = 0.5
TARGETS_PER_EPISODE = 4
ENCODER_RESOLUTION = 2 * np.pi / 4096  # rad
NOISE = {"pos": 0.001, "vel": 0.05}  # standard deviations: rad and rad/s


def reset_arm(model):
    """Return the arm in its zero pose, with its servos' delay buffers holding that pose."""
    data = mujoco.MjData(model)
    for index, (count, _) in enumerate(model.actuator_history):
        if count:
            mujoco.mj_initCtrlHistory(model, data, index, None, np.zeros(count))
    return data


def read_encoders(model, data, rng):
    positions = ENCODER_RESOLUTION * np.round(rng.normal(data.qpos, NOISE["pos"]) / ENCODER_RESOLUTION)
    channels = {"pos": positions, "vel": rng.normal(data.qvel, NOISE["vel"])}
    return {
        f"{model.joint(index).name}.{suffix}": value
        for suffix, values in channels.items()
        for index, value in enumerate(values)
    }


def measure_reach(model, controller, num_episodes, seed):
    """Return the reach figures. Every controller gets the same targets and noise."""
    metadata = controller.metadata
    actuator_ids = [model.actuator(name).id for name in controller.actuator_names]
    substeps = round(controller.period / model.opt.timestep)
    rng = np.random.default_rng(seed)
    errors = []
    max_target_change = 0.0
    for _ in range(num_episodes):
        data = reset_arm(model)
        controller.reset()
        for point in rng.uniform(metadata["command_low"], metadata["command_high"], (TARGETS_PER_EPISODE, 3)):
            command = dict(zip(metadata["command_names"], point, strict=True))
            distances = []
            for _ in range(round(HOLD_SECONDS / controller.period)):
                targets = controller.compute_targets(read_encoders(model, data, rng), command)
                max_target_change = max(max_target_change, np.abs(targets - data.ctrl[actuator_ids]).max())
                data.ctrl[actuator_ids] = targets
                mujoco.mj_step(model, data, substeps)
                distances.append(np.linalg.norm(data.site("gripperframe").xpos - point))
            errors.append(1000 * np.mean(distances[-round(MEASURED_SECONDS / controller.period) :]))
    return {
        "targets": len(errors),
        "median_error_mm": round(np.median(errors), 1),
        "percentile_90_error_mm": round(np.quantile(errors, 0.9), 1),
        "fastest_target_rad_per_s": round(max_target_change / controller.period, 2),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument(
        "model", nargs="?", default="so101", help="a model, or an ONNX file to judge as it is"
    )
    parser.add_argument("--adaptation-run", default="random_waypoints")
    parser.add_argument("--test-run", default="pick_place")
    parser.add_argument(
        "--test-twin", type=Path, help="the MJCF of the test run's twin; fitted if it is absent"
    )
    parser.add_argument("--no-adaptation", action="store_true", help="judge only the zero-shot policy")
    parser.add_argument("--refine", type=float, default=0.0, help="seconds")
    parser.add_argument("--episodes", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    runs = arguments.directory / "so101"
    with tempfile.TemporaryDirectory() as directory:
        twin_path = arguments.test_twin or Path(directory) / "twin.xml"
        if not twin_path.exists():
            sf.identify(runs / "so101.xml", runs / arguments.test_run, columns=COLUMNS).save(twin_path)
        twin = mujoco.MjModel.from_xml_path(str(twin_path))

        def report_policy(name, policy, **evidence):
            path = policy
            if isinstance(policy, sf.Policy):
                path = Path(directory) / f"{name}.onnx"
                policy.export(path)
            figures = measure_reach(twin, ExportedController(path), arguments.episodes, arguments.seed)
            print_record(policy=name, test_run=arguments.test_run, **figures, **evidence)

        if arguments.model.endswith(".onnx"):
            report_policy("exported", arguments.model)
        else:
            model = sf.load(arguments.model)
            report_policy("zero-shot", model.prompt("reach"))
            if not arguments.no_adaptation:
                log = runs / arguments.adaptation_run
                policy = sf.adapt(
                    model, log, "reach", columns=COLUMNS, refine=arguments.refine, seed=arguments.seed
                )
                seconds = round(policy.evidence["seconds"], 1)
                report_policy("adapted", policy, seconds=seconds, verdict=policy.evidence["verdict"])
    print_hardware()


if __name__ == "__main__":
    main()
