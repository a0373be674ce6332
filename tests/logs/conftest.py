"""Small robots, simulated trajectories with known states, and writers for each log format."""

import json
from types import SimpleNamespace

import mujoco
import numpy as np
import polars as pl
import pytest

from surefoot.common.signals import Signals
from surefoot.evaluation.rollout import collect_transitions, record
from surefoot.policies.base import Policy
from surefoot.worlds.factory import make_world
from surefoot.worlds.mujoco.sensors import get_state_units

ARM_MJCF = """
<mujoco>
  <compiler angle="radian"/>
  <option timestep="0.002"/>
  <default><joint axis="0 1 0" damping="0.05" armature="0.01"/><geom size="0.02" contype="0"/></default>
  <worldbody><body pos="0 0 1"><joint name="shoulder"/><geom type="capsule" fromto="0 0 0 0 0 -0.3"/>
    <body pos="0 0 -0.3"><joint name="elbow" range="-2 2"/>
      <geom type="capsule" fromto="0 0 0 0 0 -0.2"/></body>
  </body></worldbody>
  <actuator>
    <motor name="shoulder" joint="shoulder" ctrlrange="-2 2"/>
    <motor name="elbow" joint="elbow" ctrlrange="-1 1"/>
  </actuator>
</mujoco>"""
FREE_BODY_MJCF = """
<mujoco>
  <option timestep="0.002" gravity="0 0 0"/>
  <worldbody><body pos="0 0 5"><freejoint name="root"/><geom type="box" size="0.2 0.1 0.05"/>
    <body><joint name="wheel" damping="0.1"/><geom size="0.1"/></body>
  </body></worldbody>
  <actuator><motor name="wheel" joint="wheel" ctrlrange="-1 1"/></actuator>
</mujoco>"""
SERVO_MJCF = """
<mujoco>
  <option timestep="0.002" integrator="implicitfast"/>
  <worldbody><body><joint name="turret" armature="0.001"/><geom size="0.02"/></body></worldbody>
  <actuator><position joint="turret" kp="400" dampratio="1" ctrlrange="-1 1"/></actuator>
</mujoco>"""


def make_robot_world(directory, source):
    (directory / "robot.xml").write_text(source)
    (directory / "robot.toml").write_text('mjcf = "robot.xml"\nperiod = 0.02\n')
    return make_world(directory / "robot.toml")


def simulate_table(world, qpos, qvel, compute_command):
    """Return a table of 4 s at 500 Hz, simulated directly in MuJoCo. Commands change at 50 Hz."""
    data = mujoco.MjData(world.model)
    data.qpos[:] = qpos
    data.qvel[:] = qvel
    rows = []
    for step in range(2001):
        data.ctrl[:] = np.float32(compute_command(step // 10 * 0.02))
        rows.append([step / 500, *data.qpos, *data.qvel, *data.ctrl])
        mujoco.mj_step(world.model, data)
    return pl.DataFrame(np.array(rows), ["time", *get_state_units(world.model), *world.actions])


class BangBangPolicy(Policy):
    """Maximum torque in random directions, which gives the fastest physically valid motion."""

    def __init__(self, world):
        self.world = world
        self.rng = np.random.default_rng(0)

    def step(self, obs, memory=None, reset=None):
        signs = self.rng.choice([-1.0, 1.0], (len(obs), len(self.world.actions)))
        return self.world.denormalize_actions(signs).astype(np.float32), None


@pytest.fixture(scope="session")
def arm(tmp_path_factory):
    return make_robot_world(tmp_path_factory.mktemp("arm"), ARM_MJCF)


@pytest.fixture(scope="session")
def free_body(tmp_path_factory):
    return make_robot_world(tmp_path_factory.mktemp("free_body"), FREE_BODY_MJCF)


@pytest.fixture(scope="session")
def arm_table_500hz(arm):
    return simulate_table(
        arm, [0.5, -0.3], [0, 0], lambda time: [0.6 * np.sin(3 * time), 0.2 * np.cos(5 * time)]
    )


@pytest.fixture(scope="session")
def arm_table(arm_table_500hz):
    """The arm's motion at its control period."""
    return arm_table_500hz.gather_every(10)


@pytest.fixture(scope="session")
def free_body_table(free_body):
    return simulate_table(free_body, [0, 0, 5, 1, 0, 0, 0, 0], [0.5, -0.2, 0.1, 1, 2, 3, 0], np.sin)


@pytest.fixture(scope="session")
def servo(tmp_path_factory):
    return make_robot_world(tmp_path_factory.mktemp("servo"), SERVO_MJCF)


@pytest.fixture(scope="session")
def servo_table(servo):
    """A stiff servo that settles within one step, so that the sampled velocities miss its motion."""
    table = simulate_table(servo, [0], [0], lambda time: 0.2 * np.sin(time) + 0.7 * (time > 2))
    return table.gather_every(10)


@pytest.fixture(scope="session")
def walker():
    return make_world("walker")


@pytest.fixture(scope="session")
def walker_episodes(walker):
    return record(walker, BangBangPolicy(walker), 3000)


@pytest.fixture(scope="session")
def arm_episodes(arm):
    """Twelve episodes, so that some have two-digit indices."""
    return collect_transitions(arm, BangBangPolicy(arm), 360, np.random.default_rng(0), 30, explore=True)


@pytest.fixture
def write_csv(tmp_path):
    def write_file(table, name="log.csv", **options):
        table.write_csv(tmp_path / name, **options)
        return tmp_path / name

    return write_file


@pytest.fixture
def scalar_world():
    """A stub world with one observation and one action, whose state is the observation and the reward."""
    return SimpleNamespace(
        is_discrete=False,
        has_physics_state=False,
        has_terminal_states=True,
        logged_goal_dim=0,
        name="scalar",
        period=0.05,
        state_layout={"observation": 1, "reward": 1},
        observation=("obs[0]",),
        actions=("action[0]",),
        compute_signals=lambda states, actions: Signals(
            {"obs[0]": 0, "reward": 1}, states.astype(np.float32)
        ),
    )


@pytest.fixture
def write_hdf5():
    def write_file(path, **arrays):
        with pytest.importorskip("h5py").File(path, "w") as file:
            file.update(arrays)
        return path

    return write_file


@pytest.fixture
def write_lerobot(tmp_path):
    """Return a function that writes a 50 Hz dataset, with a file for each table."""

    def write_file(features, *tables, **info):
        directory = tmp_path / "lerobot"
        for subdirectory in ("meta", "data/chunk-000"):
            (directory / subdirectory).mkdir(parents=True)
        (directory / "meta/info.json").write_text(json.dumps({"fps": 50, "features": features, **info}))
        for index, table in enumerate(tables):
            table.write_parquet(directory / f"data/chunk-000/file-{index:03}.parquet")
        return directory

    return write_file


@pytest.fixture
def write_custom_bag(tmp_path):
    """Return a function that writes a bag with one topic at 50 Hz, of the first type in `definitions`.

    `make_messages` takes the class of each definition. `stored_definition` replaces the one in the file.
    """
    pytest.importorskip("rosbags")
    from rosbags import rosbag2, typesys

    def write_file(definitions, make_messages, storage="MCAP", stored_definition=None):
        typestore = typesys.get_typestore(typesys.Stores.EMPTY)
        message_type = next(iter(definitions))
        for name, source in definitions.items():
            typestore.register(typesys.get_types_from_msg(source, name))
        plugin = rosbag2.StoragePlugin[storage]
        with rosbag2.Writer(tmp_path / "bag", version=9, storage_plugin=plugin) as writer:
            type_options = (
                {"msgdef": stored_definition, "rihs01": "RIHS01_"}
                if stored_definition
                else {"typestore": typestore}
            )
            topic = writer.add_connection("/joint_states", message_type, **type_options)
            for step, message in enumerate(make_messages(*map(typestore.types.get, definitions))):
                writer.write(
                    topic, 10**18 + step * 20_000_000, typestore.serialize_cdr(message, message_type)
                )
        return tmp_path / "bag"

    return write_file


@pytest.fixture(scope="session")
def assert_arm_motion(arm_table):
    """Return a function that asserts that episodes are one episode equal to `arm_table`."""

    def assert_motion(episodes, atol=1e-9):
        assert episodes.terminals.tolist() == [False] * 200 + [True]
        np.testing.assert_allclose(episodes.states, arm_table.to_numpy()[:, 1:5], rtol=0, atol=atol)
        np.testing.assert_allclose(
            episodes.actions[:-1], arm_table.to_numpy()[:-1, 5:], rtol=0, atol=max(atol, 1e-7)
        )

    return assert_motion
