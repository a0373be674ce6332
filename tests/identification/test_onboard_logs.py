"""Logs of a moving base with only what the robot measures: joints, targets and an IMU."""

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from scipy.spatial.transform import Rotation

import surefoot as sf
from surefoot.identification.pipeline import ENSEMBLE_NOTE
from surefoot.logs.preprocessing import bind_logs
from surefoot.registry import ADAPTERS
from surefoot.worlds.mujoco.sensors import get_state_units

LEGS = {"a": (0.16, 0.1), "b": (0.16, -0.1), "c": (-0.16, 0.1), "d": (-0.16, -0.1)}
IMU_COLUMNS = [f"imu.quat_{axis}" for axis in "wxyz"] + [
    f"imu.{name}_{axis}" for name in ("gyro", "accel") for axis in "xyz"
]


def make_quadruped(mass=4.0, iterations=50, friction=1.0, armature=0.008, servo='kp="22" kv="0.5"'):
    legs = "".join(
        f"""<body pos="{x} {y} 0"><joint name="hip_{leg}"/><geom fromto="0 0 0 0 0 -0.14" mass="0.3"/>
        <body pos="0 0 -0.14"><joint name="knee_{leg}"/>
        <geom fromto="0 0 0 0 0 -0.14" mass="0.15" contype="1"/></body></body>"""
        for leg, (x, y) in LEGS.items()
    )
    servos = "".join(
        f'<position name="{joint}_{leg}" joint="{joint}_{leg}" {servo} ctrlrange="-2.5 2.5"/>'
        for leg in LEGS
        for joint in ("hip", "knee")
    )
    return f"""<mujoco><option timestep="0.005" integrator="implicitfast" iterations="{iterations}"/>
    <default><joint axis="0 1 0" damping="0.1" armature="{armature}"/>
      <geom friction="{friction}" type="capsule" size="0.015" contype="0" conaffinity="0"/></default>
    <worldbody><geom type="plane" size="1 1 1" conaffinity="1"/>
      <body name="base"><freejoint name="root"/><geom type="box" size="0.16 0.07 0.03" mass="{mass}"/>
        <site name="imu" pos="0.05 0.02 0.03" euler="180 0 90"/>{legs}</body></worldbody>
    <actuator>{servos}</actuator>
    <sensor><framequat objtype="site" objname="imu"/><gyro site="imu"/><accelerometer site="imu"/></sensor>
    <keyframe><key name="home" qpos="0 0 0.245 1 0 0 0 {"0.6 -1.2 " * 4}"/></keyframe></mujoco>"""


def compute_trot(time):
    phases = 2 * np.pi * (2.5 * time + np.array([0, 0.5, 0.5, 0]))
    lifts = 0.25 * np.maximum(np.sin(phases), 0)
    return np.column_stack([0.6 + lifts + 0.15 * np.cos(phases), -1.2 - 2 * lifts]).ravel()


def read_imu(data):
    """The orientation has a heading that drifts. It and the gyroscope are read from the current state."""
    mounting = Rotation.from_euler("XYZ", [180, 0, 90], degrees=True)
    drift = Rotation.from_rotvec([0, 0, 1 + 0.02 * data.time])
    orientation = drift * Rotation.from_quat(data.qpos[3:7], scalar_first=True) * mounting
    readings = [
        *orientation.as_quat(scalar_first=True),
        *mounting.inv().apply(data.qvel[3:6]),
        *data.sensordata[7:],
    ]
    return dict(zip(IMU_COLUMNS, readings, strict=True))


def make_world(directory, xml):
    (directory / "robot.xml").write_text(xml)
    (directory / "robot.toml").write_text('mjcf = "robot.xml"\nperiod = 0.02\nimu = "imu"\n')
    return sf.make_world(directory / "robot.toml")


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    return make_world(tmp_path_factory.mktemp("quadruped"), make_quadruped())


@pytest.fixture(scope="module")
def loaded_run(write_stock_log):
    """The table of a run with 2 kg of payload, and its true states."""
    path, states = write_stock_log(make_quadruped(mass=6.0), compute_trot, seconds=6, read_sensors=read_imu)
    return pl.read_csv(path), states


def write_table(table, directory):
    table.write_csv(directory / "run.csv")
    return directory / "run.csv"


@pytest.mark.parametrize("has_accelerometer", [False, True])
def test_leg_odometry_recovers_height_and_velocity(world, loaded_run, tmp_path, has_accelerometer):
    table, states = loaded_run
    episodes = bind_logs(
        write_table(table if has_accelerometer else table.drop(cs.contains("accel")), tmp_path), world
    )
    estimated, true = (
        world.compute_signals(values, episodes.actions) for values in (episodes.states, states)
    )
    assert true["speed_x"].std() > 0.03
    for signal, tolerance in {
        "height": 0.004,
        "speed_x": 0.05,
        "speed_y": 0.05,
        "tilt_x": 1e-5,
        "spin_y": 1e-4,
    }.items():
        assert np.abs(estimated[signal] - true[signal]).mean() < tolerance, signal
    assert any("leg odometry" in note for note in episodes.notes)


@pytest.mark.parametrize("has_accelerometer", [False, True])
def test_payload_is_found_from_onboard_sensors(world, loaded_run, tmp_path, has_accelerometer):
    table = loaded_run[0] if has_accelerometer else loaded_run[0].drop(cs.contains("accel"))
    twin = sf.identify(world, write_table(table, tmp_path))
    assert {change.name: change.value for change in twin.changes} == pytest.approx(
        {"mass.base": 6.0}, abs=0.06
    )
    assert twin.trusted
    assert not any("ignored" in note for note in twin.notes)


def test_inverted_imu_needs_its_site(loaded_run, tmp_path):
    (tmp_path / "robot.xml").write_text(make_quadruped())
    with pytest.raises(sf.SurefootError, match="upside down"):
        sf.read_log(write_table(loaded_run[0], tmp_path), tmp_path / "robot.xml")


def test_solver_that_stops_early_does_not_bias_the_payload(loaded_run, tmp_path):
    twin = sf.identify(
        make_world(tmp_path, make_quadruped(iterations=1)), write_table(loaded_run[0], tmp_path)
    )
    model = twin.world.build_spec().compile()
    assert model.body("base").mass[0] == pytest.approx(6.0, abs=0.06)
    assert model.opt.iterations >= 10


def test_slippery_ground_and_armature_are_not_mistaken_for_a_load(world, write_stock_log):
    xml = make_quadruped(friction=0.12, armature=0.004)
    twin = sf.identify(world, write_stock_log(xml, compute_trot, seconds=6, read_sensors=read_imu)[0])
    values = {change.name: change.value for change in twin.changes}
    assert values == pytest.approx({"friction": 0.12, "armature": 0.004}, rel=0.1)
    assert twin.trusted


@pytest.mark.parametrize(("torque_limit", "expected"), [(7, {"kp": 22, "kd": 0.5}), (3.5, {"strength": 0.5})])
def test_lower_gains_differ_from_weaker_motors(write_stock_log, tmp_path, torque_limit, expected):
    world = make_world(tmp_path, make_quadruped(servo='kp="22" kv="0.5" forcerange="-7 7"'))
    world = world.vary(kp=44, kd=1)
    xml = make_quadruped(servo=f'kp="22" kv="0.5" forcerange="-{torque_limit} {torque_limit}"')
    path, _ = write_stock_log(xml, compute_trot, seconds=6, read_sensors=read_imu)
    twin = sf.identify(world, path)
    assert {change.name: change.value for change in twin.changes} == pytest.approx(expected, rel=0.05)


def test_ensemble_fit_covers_the_planted_friction(world, write_stock_log, monkeypatch):
    monkeypatch.setattr("surefoot.identification.pipeline.needs_ensemble_fit", lambda *_, **__: True)
    path, _ = write_stock_log(make_quadruped(friction=0.15), compute_trot, seconds=16, read_sensors=read_imu)
    twin = sf.identify(world, path, knobs=["friction", "delay"])
    (change,) = twin.changes
    assert change.name == "friction"
    assert change.low < 0.15 < change.high < 0.3
    frictions = twin.plausible[:, world.dynamics_parameters.slices["friction"]]
    assert np.quantile(frictions, [0.025, 0.975]) == pytest.approx([change.low, change.high])
    assert twin.trusted
    assert ENSEMBLE_NOTE in twin.notes


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda table: table.drop(cs.contains("quat")), "imu.quat_w"),
        (lambda table: table.with_columns(cs.contains("gyro").degrees()), "deg/s"),
        (lambda table: table.with_columns(cs.contains("accel") / 9.81), 'unit = "g"'),
        (
            lambda table: table.rename(dict(zip(IMU_COLUMNS[:4], np.roll(IMU_COLUMNS[:4], 1), strict=True))),
            "x, y, z, w",
        ),
    ],
    ids=["no orientation", "degrees", "units of g", "scalar last"],
)
def test_unusable_imu_is_refused(world, loaded_run, tmp_path, edit, message):
    with pytest.raises(sf.SurefootError, match=message):
        sf.read_log(write_table(edit(loaded_run[0]), tmp_path), world)


@pytest.fixture(scope="module")
def planar_run(tmp_path_factory):
    """The bundled Walker's model, and a log of it with its root joints replaced by an IMU."""
    model = sf.load("walker")
    episodes = sf.record(model.world.vary({"mass.torso": 15}), model.prompt("stand"), 400)
    table = pl.DataFrame(episodes.states, schema=list(get_state_units(model.world.model)))
    table = table.hstack(pl.DataFrame(episodes.actions, schema=list(model.world.actions)))
    half_angle = pl.col("rooty.pos") / 2
    readings = [
        half_angle.cos(),
        pl.lit(0.0),
        half_angle.sin(),
        pl.lit(0.0),
        pl.lit(0.0),
        pl.col("rooty.vel"),
        pl.lit(0.0),
    ]
    table = table.with_columns(**dict(zip(IMU_COLUMNS, readings, strict=False))).drop(cs.starts_with("root"))
    return model, write_table(table, tmp_path_factory.mktemp("planar")), episodes


def test_planar_base_is_estimated_from_an_imu(planar_run):
    model, path, episodes = planar_run
    estimated, true = (
        model.world.compute_signals(run.states, episodes.actions)
        for run in (bind_logs(path, model.world), episodes)
    )
    np.testing.assert_allclose(estimated["upright"], true["upright"], atol=1e-5)
    assert np.median(np.abs(estimated["height"] - true["height"])) < 0.01


@pytest.mark.usefixtures("reduce_baseline_updates", "shorten_episodes")
def test_every_adapter_takes_an_onboard_log(planar_run):
    _, path, _ = planar_run
    model = sf.load("walker")
    twin = sf.identify(model.world, path, knobs=["mass"])
    assert twin.world.build_spec().compile().body_mass.sum() == pytest.approx(
        model.world.model.body_mass.sum() + 4.33, abs=1
    )
    observation = np.zeros((1, len(model.world.observation)))
    for method in ADAPTERS:
        policy = sf.adapt(
            model, path, "stand", method=method, twin=twin, settings=sf.AdaptSettings(effort=0.02)
        )
        assert np.isfinite(policy.predict(observation)[0]).all(), method
        assert any("leg odometry" in note for note in policy.evidence["notes"]), method
