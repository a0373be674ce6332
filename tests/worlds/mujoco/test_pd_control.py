"""A robot file's [pd], period and imu, compared with an explicit PD loop in unmodified MuJoCo."""

import json

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from surefoot.common.errors import SurefootError
from surefoot.worlds.factory import deserialize_world, make_world

ARM = """<mujoco><compiler angle="radian"/>
  <default>
    <joint axis="0 1 0" range="-1 1.5" armature=".02" damping=".05"/><motor ctrlrange="-1 1"/>
    <geom type="capsule" size=".02" fromto="0 0 0 0 0 -.3" contype="0"/>
  </default>
  <worldbody><body><joint name="hip"/><geom/><site name="imu"/>
    <body pos="0 0 -.3"><joint name="knee"/><geom/></body></body></worldbody>
  <actuator>{}</actuator><keyframe><key name="home" qpos=".3 -.5"/></keyframe></mujoco>"""
MOTORS = """<motor name="left_hip" joint="hip" gear="-4" ctrlrange="-1 2" damping=".01" armature=".001"/>
  <motor name="left_knee" joint="knee" gear="3"/>"""
SERVOS = """<position name="left_hip" joint="hip" kp="3" gear="-2" forcerange="-2 4"/>
  <pid name="left_knee" joint="knee" kp="1" dampratio="1" input="pos" forcerange="-3 3"/>"""
PD = '[pd]\nkp = { "*_knee" = 12, "*" = 20 }\nkd = 0.5\n'
URDF = """<robot name="arm"><link name="base"/>
  <link name="link"><inertial><origin xyz="0 0 -.1"/><mass value="1"/>
    <inertia ixx=".01" iyy=".01" izz=".01" ixy="0" ixz="0" iyz="0"/></inertial></link>
  <joint name="hinge" type="revolute"><parent link="base"/><child link="link"/><axis xyz="0 1 0"/>
    <limit lower="-1" upper="2" effort="7" velocity="9"/></joint></robot>"""


@pytest.fixture
def load_robot(tmp_path):
    def load_world(settings, text=None, file_name="arm.xml"):
        (tmp_path / file_name).write_text(text or ARM.format(MOTORS))
        (tmp_path / "robot.toml").write_text(f'mjcf = "{file_name}"\n{settings}')
        return make_world(tmp_path / "robot.toml")

    return load_world


def simulate_targets(world, targets):
    env = world.create_env(1)
    env.reset(np.concatenate([world.home_qpos, np.zeros(world.model.nv)])[None])
    return np.array([env.step(np.array([target])).states[0] for target in targets])


def simulate_pd_loop(targets, substeps, torque_low, torque_high, motors):
    model = mujoco.MjModel.from_xml_string(ARM.format(motors))
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_ACTUATION
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    states = []
    for target in targets:
        for _ in range(substeps):
            torque = np.array([20, 12]) * (target - data.qpos) - 0.5 * data.qvel
            data.qfrc_applied = np.clip(torque, torque_low, torque_high)
            mujoco.mj_step(model, data)
        states.append(np.concatenate([data.qpos, data.qvel]))
    return np.array(states)


TARGETS = np.random.default_rng(0).uniform(-2.5, 2.5, (30, 2))  # many are beyond the joints' range


@pytest.mark.parametrize(
    ("actuators", "settings", "torque_low", "torque_high"),
    [
        (MOTORS, "", [-8, -3], [4, 3]),
        (MOTORS, "torque_limit.left_knee = 9", [-8, -9], [4, 9]),
        (SERVOS, "", [-8, -3], [4, 3]),
    ],
    ids=["motors", "torque_limit", "servos"],
)
def test_servos_match_pd_loop(load_robot, actuators, settings, torque_low, torque_high):
    world = load_robot(PD + settings, ARM.format(actuators))
    expected = simulate_pd_loop(TARGETS, world.substeps, torque_low, torque_high, actuators)
    assert_allclose(simulate_targets(world, TARGETS), expected, atol=1e-9)
    assert_array_equal([world.action_low, world.action_high], [[-1, -1], [1.5, 1.5]])
    assert_array_equal(world.model.key_ctrl, [[0.3, -0.5]])


def test_saved_world_and_twin_keep_varied_gains(harness, load_robot, tmp_path):
    world = load_robot(f'rate = 30\nimu = "imu"\n{PD}torque_limit = 5')
    varied = world.vary(kp="0.5x", kd=0.2, torque_limit=4)
    varied.write(twin_path := tmp_path / "twin.xml")
    record, arrays = varied.serialize()
    twin = make_world(twin_path, like=world)
    expected = harness.run_surefoot(varied)
    assert_allclose(harness.run_mujoco(twin_path, world), expected, atol=1e-9)
    for reloaded in (
        deserialize_world(json.loads(json.dumps(record)), arrays),
        twin,
        make_world(twin_path, like=twin),
    ):
        assert_allclose(harness.run_surefoot(reloaded), expected, atol=1e-9)
        assert (reloaded.period, reloaded.robot.imu) == (1 / 30, "imu")
    assert_array_equal(make_world(twin_path).action_high, world.action_high)
    assert_array_equal(
        harness.run_surefoot(make_world(tmp_path / "arm.xml", like=twin)), harness.run_surefoot(world)
    )


def test_like_overrides_gains_of_same_file(load_robot, tmp_path):
    world = load_robot(PD, ARM.format(SERVOS))
    assert make_world(tmp_path / "arm.xml", like=world).dynamics_parameters.by_name[
        "kp"
    ].nominal.tolist() == [20, 12]


@pytest.mark.parametrize(("removed", "expected"), [('"left_hip"', [-0.5]), ('"left_knee", "shin"', [0.3])])
def test_keyframe_follows_removed_actuator(load_robot, removed, expected):
    text = (
        ARM.format(MOTORS).replace("<body pos", '<body name="shin" pos').replace("qpos=", 'ctrl="1 1" qpos=')
    )
    world = load_robot(f"without = [{removed}]\npd = {{ kp = 20, kd = 0.5 }}", text)
    assert_array_equal(world.model.key_ctrl, [expected])


def test_unmatched_actuator_stays_a_motor(load_robot):
    world = load_robot("[pd]\nkp.left_knee = 12\nkd = 0.5")
    assert world.dynamics_parameters.by_name["kp"].elements == ("left_knee",)
    assert (world.action_low[0], world.action_high[0]) == (-1, 2)


@pytest.mark.parametrize("gains", ["kp = 2000\nkd = 100", "kp = 1e5\nkd = 1", "kp = 200\nkd = 40"])
def test_high_gains_are_stable(load_robot, gains):
    world = load_robot(f"[pd]\n{gains}\ntorque_limit = 50")
    states = simulate_targets(world, [[0.32, -0.48]] * 100)
    assert_allclose(states[-1], [0.32, -0.48, 0, 0], atol=0.01)


def test_urdf_error_gives_working_robot_file(load_robot):
    with pytest.raises(SurefootError, match=r'no actuators.*mjcf = "arm.urdf"') as error:
        load_robot("", URDF, "arm.urdf")
    message = str(error.value)
    world = load_robot(message[message.index("pd = {") : message.index("}") + 1], URDF, "arm.urdf")
    assert world.summary()["actions"] == {"hinge.ctrl": [-1, 2]}
    assert world.dynamics_parameters.by_name["torque_limit"].nominal == [7]
    position = simulate_targets(world, [[1.0]] * 100)[-1, 0]
    assert 20 * (1 - position) == pytest.approx(0.981 * np.sin(position), abs=1e-4)


def test_negligible_inertia_needs_armature(load_robot):
    text = URDF.replace('".01"', '"1e-7"').replace("0 0 -.1", "0 0 0")
    with pytest.raises(SurefootError, match=r"'hinge' are unstable.*pd\.armature"):
        load_robot("pd = { kp = 20, kd = 0.5 }", text, "arm.urdf")
    world = load_robot("pd = { kp = 20, kd = 0.5, armature = 0.01 }", text, "arm.urdf")
    assert_allclose(simulate_targets(world, [[1.0]] * 100)[-1], [1, 0], atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("kp = 20", "pd.kd is missing"),
        ("kp = 20\nkv = 1", "unknown key 'pd.kv'"),
        ("kp = 0\nkd = 1", "pd.kp = 0: .*greater than 0"),
        ("kp = [20, 20]\nkd = 1", "pd.kp = .*valid number"),
        ("kp = 20\nkd.left_hip = -1", "pd.kd.left_hip = -1: .*greater than or equal to 0"),
        ("kp = 20\nkd = 1\nperiod = 0.02", "move it above"),
        ("kp.left_hp = 20\nkd = 1", "did you mean 'left_hip'"),
        ("kp = 20\nkd.left_hip = 1", "pd.kd has no value for left_knee"),
        ("kp.left_hip = 20\nkd = { left_hip = 1, left_knee = 1 }", "pd.kp has no value for left_knee"),
        ('kp = { "left*" = 20, "*knee" = 9 }\nkd = 1', "ambiguous for 'left_knee'"),
    ],
)
def test_invalid_pd_table_raises(load_robot, settings, message):
    with pytest.raises(SurefootError, match=message):
        load_robot(f"[pd]\n{settings}")


def test_pd_on_velocity_servo_raises(load_robot):
    with pytest.raises(SurefootError, match="cannot control wheel"):
        load_robot("pd = { kp = 20, kd = 1 }", ARM.format('<velocity name="wheel" joint="hip"/>'))


@pytest.mark.parametrize(
    ("settings", "period", "substeps"),
    [
        ("period = 0.0333", 0.0333, 17),
        ('period = "1/30"', 1 / 30, 17),
        ("rate = 30", 1 / 30, 17),
        ("period = 0.0005", 0.0005, 1),
        ("rate = 50", 0.02, 10),
    ],
)
def test_timestep_divides_any_period(load_robot, settings, period, substeps):
    world = load_robot(settings)
    assert (world.period, world.substeps) == (period, substeps)
    assert world.model.opt.timestep == world.build_spec().option.timestep == period / substeps


def test_shorter_timestep_keeps_delay(load_robot):
    world = load_robot("period = 0.0005", ARM.format('<motor joint="hip" delay="0.0099" nsample="5"/>'))
    env = world.create_env(1)
    forces = env.batch.rollout(30, np.ones((1, 30, 1)), record=["actuator_force"])["actuator_force"]
    assert forces.ravel().tolist() == [0] * 20 + [1] * 10


def test_imu_must_move_with_mobile_robot(load_robot):
    text = ARM.format(MOTORS).replace(
        "<worldbody><body>", '<worldbody><site name="origin"/><body><freejoint/>'
    )
    text = text.replace('<joint name="hip"/>', '<geom/><body><joint name="hip"/>')
    text = text.replace("</worldbody>", "</body></worldbody>").replace('qpos="', 'qpos="0 0 1 1 0 0 0 ')
    with pytest.raises(SurefootError, match="not part of the robot"):
        load_robot('imu = "origin"', text)
