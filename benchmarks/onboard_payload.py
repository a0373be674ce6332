"""A payload on the Go1, identified from 30 s of noisy joint encoders and an IMU, simulated in stock MuJoCo.

DIRECTORY holds MuJoCo Playground's `go1.xml` and its joystick policy, `go1_policy.onnx`.
"""

import argparse
import json
import tempfile
from pathlib import Path

import mujoco
import numpy as np
import onnxruntime
import polars as pl
from measuring import print_hardware, print_record, summarize_samples
from scipy.spatial.transform import Rotation

import surefoot as sf

CONTROL_PERIOD = 0.02
LOG_SECONDS = 30.0
COMMAND_STEPS = 150  # between changes of the joystick command
# Standard deviations: rad, rad/s, rad, rad/s, m/s^2 and N m.
NOISE = {"pos": 0.005, "vel": 0.2, "quat": 0.01, "gyro": 0.05, "accel": 0.5, "torque": 0.3}


def record_log(directory, payload, strength, seed, noise_scale=1.0, extra_sensors=False, iterations=None):
    """Return the log of the policy following random joystick commands, as a table."""
    spec = mujoco.MjSpec.from_file(str(directory / "go1.xml"))
    trunk = spec.body("trunk")
    trunk.inertia *= 1 + payload / trunk.mass
    trunk.mass += payload
    spec.option.iterations = iterations or spec.option.iterations
    model = spec.compile()
    for values in (model.actuator_gainprm, model.actuator_biasprm, model.actuator_forcerange):
        values *= strength
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    mujoco.mj_forward(model, data)
    home = data.qpos[7:].copy()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    policy = onnxruntime.InferenceSession(directory / "go1_policy.onnx", options)
    rng = np.random.default_rng(seed)
    action = np.zeros(model.nu)
    episode = 0
    episodes = []
    rows = {name: [] for name in (*NOISE, "ctrl")}
    for step in range(round(LOG_SECONDS / CONTROL_PERIOD)):
        if data.site("imu").xmat[8] < 0:  # only its feet collide, so a fallen robot is stood up again
            mujoco.mj_resetDataKeyframe(model, data, 0)
            mujoco.mj_forward(model, data)
            episode += 1
        episodes.append(episode)
        if step % COMMAND_STEPS == 0:
            command = rng.uniform(-1, 1, 3) * [1.0, 0.5, 1.0]
        gravity = -data.site("imu").xmat[6:]
        parts = [
            data.sensor("local_linvel").data,
            data.qvel[3:6],
            gravity,
            data.qpos[7:] - home,
            data.qvel[6:],
        ]
        observation = np.concatenate([*parts, action, command], dtype=np.float32)
        action = policy.run(None, {policy.get_inputs()[0].name: observation[None]})[0][0]
        data.ctrl = np.clip(home + 0.5 * action, *model.actuator_ctrlrange.T)
        readings = (
            data.qpos[7:],
            data.qvel[6:],
            data.qpos[3:7],
            data.qvel[3:6],
            data.sensor("accelerometer").data,
        )
        for values, reading in zip(rows.values(), (*readings, data.actuator_force, data.ctrl), strict=True):
            values.append(reading.copy())
        mujoco.mj_step(model, data, round(CONTROL_PERIOD / model.opt.timestep))

    arrays = {name: np.array(values) for name, values in rows.items()}
    time = np.arange(len(arrays["ctrl"])) * CONTROL_PERIOD
    for name, std in NOISE.items():
        noise = noise_scale * std * rng.normal(size=arrays[name].shape)
        if name == "quat":  # the heading also drifts by 0.01 rad/s
            error = Rotation.from_rotvec(noise[:, :3] + np.outer(0.01 * noise_scale * time, [0, 0, 1]))
            arrays[name] = (error * Rotation.from_quat(arrays[name], scalar_first=True)).as_quat(
                scalar_first=True
            )
        else:
            arrays[name] += noise
    joints = [model.joint(index).name for index in range(1, model.njnt)]
    actuators = [model.actuator(index).name for index in range(model.nu)]
    headers = {name: [f"{joint}.{name}" for joint in joints] for name in ("pos", "vel")}
    headers["ctrl"] = [f"{actuator}.ctrl" for actuator in actuators]
    headers["quat"] = [f"imu.quat_{axis}" for axis in "wxyz"]
    headers["gyro"] = [f"imu.gyro_{axis}" for axis in "xyz"]
    if extra_sensors:
        headers["accel"] = [f"imu.accel_{axis}" for axis in "xyz"]
        headers["torque"] = [f"{actuator}.torque" for actuator in actuators]
    columns = {
        header: values
        for name in headers
        for header, values in zip(headers[name], arrays[name].T, strict=True)
    }
    return pl.DataFrame({"time": time, "episode": episodes} | columns)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--payloads", type=float, nargs="+", default=[1, 2, 4, 8], help="kg")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--first-seed", type=int, default=10)
    parser.add_argument("--strength", type=float, default=1.0, help="factor on every motor")
    parser.add_argument("--noise-scale", type=float, default=1.0)
    parser.add_argument(
        "--extra-sensors", action="store_true", help="log the accelerometer and the torques too"
    )
    parser.add_argument("--iterations", type=int, help="of the solver that makes the log; the file has 1")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        robot_path = Path(temporary_directory, "go1.toml")
        mjcf_path = json.dumps(str((options.directory / "go1.xml").resolve()))
        robot_path.write_text(f'mjcf = {mjcf_path}\nperiod = {CONTROL_PERIOD}\nimu = "imu"\n')
        world = sf.make_world(robot_path)
        log_path = Path(temporary_directory, "log.parquet")
        for payload in options.payloads:
            twins = []
            for seed in range(options.first_seed, options.first_seed + options.seeds):
                settings = (options.noise_scale, options.extra_sensors, options.iterations)
                record_log(options.directory, payload, options.strength, seed, *settings).write_parquet(
                    log_path
                )
                twins.append(sf.identify(world, log_path, seed=seed))
            models = [twin.world.build_spec().compile() for twin in twins]
            gains = world.model.actuator_gainprm[:, 0]
            print_record(
                payload=payload,
                fitted_payloads=[
                    round(model.body_mass.sum() - world.model.body_mass.sum(), 3) for model in models
                ],
                fitted_strengths=[
                    round(np.mean(model.actuator_gainprm[:, 0] / gains), 3) for model in models
                ],
                changes=[" ".join(change.name for change in twin.changes[:6]) for twin in twins],
                confounded=[[change.name for change in twin.changes if change.confounded] for twin in twins],
                trusted=sum(twin.trusted for twin in twins),
                seconds=summarize_samples([twin.seconds for twin in twins], 1),
                max_seconds=round(max(twin.seconds for twin in twins), 1),
            )
    print_hardware()


if __name__ == "__main__":
    main()
