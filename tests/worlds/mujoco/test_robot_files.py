"""Includes, assets, robot files and saved worlds."""

import json
import shutil

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from surefoot.common.errors import SurefootError
from surefoot.common.signals import Signals
from surefoot.worlds.factory import deserialize_world, make_world


def format_tetrahedron_obj(size):
    return f"v 0 0 0\nv {size} 0 0\nv 0 {size} 0\nv 0 0 {size}\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


def write_multi_file_robot(directory, meshdir):
    """Two meshes share a file name, one is beside an included file, and one belongs to a sub-model."""
    files = {
        "meshes/left/link.obj": format_tetrahedron_obj(0.1),
        "meshes/right/link.obj": format_tetrahedron_obj(0.2),
        "model/parts/tool.obj": format_tetrahedron_obj(0.15),
        "model/parts/tool.xml": '<mujoco><asset><mesh file="tool.obj"/></asset></mujoco>',
        "hand/palm.obj": format_tetrahedron_obj(0.12),
        "hand/hand.xml": """<mujoco><compiler angle="radian"/><asset><mesh file="palm.obj"/></asset>
            <worldbody><body name="palm" euler="0 1 0">
            <joint range="-.1 .1"/><geom type="mesh" mesh="palm"/></body>
            </worldbody></mujoco>""",
        "model/robot.xml": f"""<mujoco>
            <compiler meshdir="{meshdir}" texturedir="../looks"/>
            <include file="parts/tool.xml"/>
            <asset>
              <mesh name="left" file="left/link.obj"/><mesh name="right" file="right/link.obj"/>
              <texture name="paint" type="2d" file="paint.png"/><material name="paint" texture="paint"/>
              <texture name="dice" type="cube" fileup="paint.png"/>
              <model name="hand" file="../hand/hand.xml"/>
            </asset>
            <worldbody><body euler="10 0 0"><joint name="j" axis="0 1 0"/>
              <geom type="mesh" mesh="left" material="paint"/><geom type="mesh" mesh="right"/>
              <geom type="mesh" mesh="tool" contype="0" conaffinity="0"/>
              <attach model="hand" body="palm" prefix="hand_"/>
            </body></worldbody>
            <actuator><motor joint="j" ctrlrange="-1 1"/></actuator></mujoco>""",
    }
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    (directory / "looks").mkdir()
    Image.new("RGB", (4, 4), "red").save(directory / "looks/paint.png")
    return directory / "model/robot.xml"


def round_trip_through_json(world):
    record, arrays = world.serialize()
    return deserialize_world(json.loads(json.dumps(record, allow_nan=False)), arrays)


@pytest.mark.parametrize("is_absolute", [False, True])
def test_saved_world_loads_without_source_files(harness, tmp_path, monkeypatch, is_absolute):
    directory = tmp_path / "my robot é"
    path = write_multi_file_robot(directory, directory / "meshes" if is_absolute else "../meshes")
    monkeypatch.chdir(tmp_path)
    world = make_world(path.relative_to(tmp_path))
    assert_array_equal(harness.run_surefoot(world), harness.run_mujoco(path, world))
    shutil.rmtree(directory)

    varied = world.vary(mass="1.5x", delay=0.01)
    restored = round_trip_through_json(varied)
    assert restored.summary() == varied.summary()
    assert_array_equal(harness.run_surefoot(restored), harness.run_surefoot(varied))
    assert str(tmp_path).encode() not in b"".join(restored.source.files.values())

    restored.write("out/twin.xml")
    twin = (tmp_path / "out").rename(tmp_path / "moved") / "twin.xml"
    assert_allclose(harness.run_mujoco(twin, world), harness.run_surefoot(varied), atol=1e-9)
    assert mujoco.MjModel.from_xml_path(str(twin)).ntex == 2


@pytest.mark.parametrize("name", ["walker", "arm", "crawler", "swimmer"])
def test_serialization_round_trip_preserves_world(harness, name):
    world = harness.load_world(name).vary(mass="1.1x")
    restored = round_trip_through_json(world)
    assert (restored.summary(), restored.critic_observation) == (world.summary(), world.critic_observation)
    assert_array_equal(harness.run_surefoot(restored), harness.run_surefoot(world))


def test_builtin_robot_is_saved_by_name_and_digest(harness):
    record, arrays = harness.load_world("walker").serialize()
    assert not arrays
    with pytest.raises(SurefootError, match="not the one this was trained on"):
        deserialize_world(record | {"digest": "0"}, arrays)


@pytest.mark.parametrize("name", ["ARM.XML", "arm.mjcf", "arm"])
def test_mjcf_loads_with_any_suffix(harness, tmp_path, name):
    path = shutil.copy(harness.get_mjcf_path("arm"), tmp_path / name)
    assert make_world(path).ranges == harness.load_world("arm").ranges


def test_missing_mesh_error_names_file(tmp_path):
    path = write_multi_file_robot(tmp_path, "../meshes")
    (tmp_path / "meshes/left/link.obj").unlink()
    with pytest.raises(SurefootError, match=r"left/link\.obj"):
        make_world(path)


@pytest.fixture
def load_robot_file(harness, tmp_path):
    def load_world(text, model="arm"):
        shutil.copy(harness.get_mjcf_path(model), tmp_path / "body.xml")
        (tmp_path / "robot.toml").write_text(text if "mjcf" in text else f'mjcf = "body.xml"\n{text}')
        return make_world(tmp_path / "robot.toml")

    return load_world


def test_robot_file_overrides_defaults(harness, load_robot_file):
    world = load_robot_file("""
        period = 0.04
        observation = ["encoder", "gyro", "accel*", "yaw.ctrl"]
        action_rate_cost = 1
        [actions]
        yaw.ctrl = [-1, 0.5]
        [ranges]
        tip.z = [0, 0.7]
        [tasks]
        lift = "above(tip.z, 0.5, 0.3)"
    """)
    vector_signals = [f"{sensor}[{index}]" for sensor in ("gyro", "accelerometer") for index in range(3)]
    assert world.observation == ("encoder", *vector_signals, "yaw.ctrl")
    assert {"shoulder.pos", "cube.pos_x", "tip.z"} <= set(world.critic_observation)
    assert (world.substeps, world.ranges, world.action_high[0]) == (20, {"tip.z": (0, 0.7)}, 0.5)
    env = world.create_env(1)
    env.reset(world.sample_initial_states(np.random.default_rng(0), 1))
    for _ in range(50):
        signals = Signals(world.signal_columns, env.step(np.array([[0.2, -0.6, 1.0]])).signals)
    assert signals.encoder == signals["elbow.pos"]
    assert np.linalg.norm(signals.stack(vector_signals[3:])) == pytest.approx(9.81, abs=0.05)
    assert round_trip_through_json(world).summary() == world.summary()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# no mjcf", 'mjcf is missing.*mjcf = "robot.xml" above'),
        ('mjcf = "other.xml"', "no MJCF file at"),
        ("period = ", "cannot be read as TOML"),
        ("perod = 0.02", "did you mean 'period'"),
        ("period = 1e-9", "timestep below the limit"),
        ('period = "1/0"', "period takes seconds"),
        ("period = 0.02\nrate = 50", "both period and rate"),
        ("rate = 0.02", "rate = 0.02"),
        ('imu = "imo"', "unknown imu site 'imo' .*did you mean 'imu'"),
        ("period = 20", "period = 20"),
        ("period = true", "period = True"),
        ("episode_steps = 0", "greater than 0"),
        ('start = "anywhere"', '"home", "joints", "tumbled", "random"'),
        ('observation = "gyro"', "a list of signal names"),
        ("observation = []", "a list of signal names"),
        ('observation = ["giro[0]"]', r"did you mean 'gyro\[0\]'"),
        ("[actions]\nknee = [0, 1]", "unknown actuator 'knee'"),
        ("[actions]\nyaw = [-90, 90]", "inside its ctrlrange"),
        ("[actions]\nyaw = [1, -1]", "actions.yaw .* low must be less than high"),
        ("[ranges]\ntip.z = [0, nan]", "ranges.tip.z"),
        ("[ranges]\ntip.z = 1", "ranges.tip.z"),
        ('[ranges]\n"tip.*" = [0, 1]', r"unknown \[ranges\] signal"),
        ("[ranges]\nperiod = 0.02", "move it above"),
        ('episode_steps = 0\n[tasks]\nstart = "tip.z"', "episode_steps = 0"),
        ("[posture]\nencoder = 1", "must have a range"),
        ("[posture]\ntip.z = 9", "outside its range"),
        ('[tasks]\nlift = "tip.zz"', "tasks.lift: unknown"),
        ('[tasks]\nencoder = "tip.z"', "name of a signal"),
    ],
)
def test_invalid_robot_file_raises_specific_error(load_robot_file, text, message):
    with pytest.raises(SurefootError, match=message):
        load_robot_file(text)


def test_unknown_signal_error_reports_missing_sensors(load_robot_file):
    with pytest.raises(SurefootError, match="has no sensors"):
        load_robot_file('observation = ["gyro"]', "hopper")


@pytest.mark.parametrize(
    ("world", "message"),
    [
        ("waker", "'walker'"),
        ("absent.xml", "no file at"),
        ("Hoper-v5", "'Hopper-v5'"),
        ("", "unknown"),
        (3, "not int"),
    ],
)
def test_unknown_world_raises(world, message):
    with pytest.raises(SurefootError, match=message):
        make_world(world)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('without = ["bal"]', "unknown `without` element 'bal'"),
        ('observation = ["squash(*.pos)"]', "choose from: asinh, symlog"),
        (
            'start = { site = "hand", low = [5, 0, 5], high = [6, 0, 6] }',
            "no collision-free pose with site 'hand'",
        ),
        ('maze = { cell = 1, rows = ["#S#", "##"] }', "rows of equal length"),
        ('maze = { cell = 1, rows = ["#S#"] }', "can move over the ground"),
    ],
)
def test_invalid_scene_or_start_setting_raises(arm_file, tmp_path, settings, message):
    path = tmp_path / "arm.toml"
    path.write_text(f"mjcf = '{arm_file}'\n{settings}")
    with pytest.raises(SurefootError, match=message):
        make_world(path).sample_initial_states(np.random.default_rng(0), 1)


@pytest.mark.parametrize("name", ["quadruped", "jaco", "point-maze"])
def test_scene_edits_survive_export_and_serialization(name, tmp_path):
    world = make_world(name).vary(mass="1.3x")
    world.write(tmp_path / "twin.xml")
    initial_states = world.sample_initial_states(np.random.default_rng(0), 2, explore=True)
    trajectories = []
    for variant in (
        world,
        make_world(tmp_path / "twin.xml", like=world),
        deserialize_world(*world.serialize()),
    ):
        env = variant.create_env(2)
        env.reset(initial_states)
        trajectories.append([env.step(np.tile(world.action_high, (2, 1))).states for _ in range(10)])
        assert (variant.observation, variant.model.ngeom) == (world.observation, world.model.ngeom)
    np.testing.assert_allclose(trajectories[1:], [trajectories[0]] * 2, atol=1e-5)


def test_maze_walls_collide_and_initial_states_are_in_free_cells():
    world = make_world("point-maze")
    cells = world.sample_initial_states(np.random.default_rng(0), 400, explore=True)[:, :2].round()
    assert len(np.unique(cells, axis=0)) == 17 and not ((cells[:, 1] == 1) & (cells[:, 0] < 4)).any()
    env = world.create_env(1)
    env.reset(world.sample_initial_states(np.random.default_rng(0), 1))
    *_, result = (env.step(np.array([[0.0, 1.0]])) for _ in range(40))
    np.testing.assert_allclose(result.states[0, :2], [0, 0.35], atol=0.02)
