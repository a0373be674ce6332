"""Dynamics parameters on less common MJCF features, against unmodified MuJoCo with the text edited."""

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose

from surefoot.worlds.factory import make_world

ARM = """<mujoco><option integrator="implicitfast"/>
  <default><joint axis="0 1 0"/><geom type="capsule" size=".02" fromto="0 0 0 .3 0 0" contype="0"/></default>
  <worldbody><body name="upper" {upper}><joint name="a" {a}/><geom mass="{mass}"/>
    <body pos=".3 0 0"><joint name="b" {b}/><geom mass=".5"/></body></body></worldbody>
  <tendon><fixed name="t" {tendon}><joint joint="a" coef="1"/><joint joint="b" coef=".5"/></fixed></tendon>
  <actuator>{actuators}</actuator></mujoco>"""
MOTORS = '<motor joint="a" ctrlrange="-3 3" {}/><motor joint="b" ctrlrange="-1 1" {}/>'
PID = '<pid joint="a" input="pos" ctrlrange="-1 1" kp="{}" kv="{}" ki="{}" forcerange="-{limit} {limit}"/>'
VELOCITY_PID = '<pid joint="a" input="vel" velrange="-1 1" kp="0" kv="{}"/>'
SHARED = '<motor joint="a" ctrlrange="-9 9" gear="{0}"/><motor tendon="t" ctrlrange="-9 9" gear="{0}"/>'
TENDON = '<general tendon="t" ctrlrange="-9 9" gainprm="{}"/>'
GRAVCOMP_JOINT = 'actuatorgravcomp="true" actuatorfrcrange="-3 3"'


def format_arm(motor_a="", motor_b="", **fragments):
    defaults = dict.fromkeys(["upper", "a", "b", "tendon"], "")
    return ARM.format(**defaults | {"mass": 1, "actuators": MOTORS.format(motor_a, motor_b)} | fragments)


def format_pid_arm(*gains, limit=6):
    return format_arm(actuators=PID.format(*gains, limit=limit))


def format_delayed_arm(*delays):
    return format_arm(*(f'delay="{delay}" nsample="64"' for delay in delays))


# name: (nominal MJCF, change, equivalent MJCF)
EQUIVALENTS = {
    "pid_kp": (format_pid_arm(8, 1, 5), {"kp": 16}, format_pid_arm(16, 1, 5)),
    "pid_kd": (format_pid_arm(8, 1, 5), {"kd": 2}, format_pid_arm(8, 2, 5)),
    "pid_strength": (format_pid_arm(8, 1, 5), {"strength": 0.5}, format_pid_arm(4, 0.5, 2.5, limit=3)),
    "velocity_pid_kd": (
        format_arm(actuators=VELOCITY_PID.format(1)),
        {"kd": 2},
        format_arm(actuators=VELOCITY_PID.format(2)),
    ),
    "gravcomp": (
        format_arm(upper='gravcomp="1"'),
        {"mass.upper": 2},
        format_arm(upper='gravcomp=".5"', mass=2),
    ),
    "actuatorgravcomp": (
        format_arm(upper='gravcomp="1"', a=GRAVCOMP_JOINT),
        {"mass.upper": 2},
        format_arm(upper='gravcomp=".5"', a=GRAVCOMP_JOINT, mass=2),
    ),
    "longer_delay": (format_delayed_arm(0.011, 0.041), {"delay": 0.061}, format_delayed_arm(0.031, 0.061)),
    "delay_floor": (format_delayed_arm(0.011, 0.041), {"delay": 0.03}, format_delayed_arm(0, 0.0299)),
    "shared_joint_limit": (
        format_arm(a='actuatorfrcrange="-2 2"', actuators=SHARED.format(1)),
        {"strength": 0.5},
        format_arm(a='actuatorfrcrange="-1 1"', actuators=SHARED.format(0.5)),
    ),
    "tendon_limit": (
        format_arm(tendon='actuatorfrcrange="-2 2"', actuators=TENDON.format(1)),
        {"strength": 2},
        format_arm(tendon='actuatorfrcrange="-4 4"', actuators=TENDON.format(2)),
    ),
    "actuator_damping": (
        format_arm('gear="2" damping=".1"', a='damping=".2"'),
        {"damping.a": 0.15, "damping.b": 0.1},
        format_arm('gear="2"', a='damping=".15"', b='damping=".1"'),
    ),
    "actuator_armature": (
        format_arm('gear="2" armature=".01"'),
        {"armature": "0.5x"},
        format_arm('gear="2"', a='armature=".02"'),
    ),
}


def load_world(directory, text):
    (directory / "robot.xml").write_text(text)
    return make_world(directory / "robot.xml")


@pytest.mark.parametrize("name", EQUIVALENTS)
def test_parameter_and_twin_match_equivalent_mjcf(harness, tmp_path, name):
    nominal_text, change, equivalent_text = EQUIVALENTS[name]
    world = load_world(tmp_path, nominal_text)
    varied = world.vary(change)
    varied.write(tmp_path / "twin.xml")
    expected = harness.run_mujoco(mujoco.MjSpec.from_string(equivalent_text), world)
    assert_allclose(harness.run_surefoot(varied), expected, atol=1e-8)
    assert_allclose(harness.run_mujoco(tmp_path / "twin.xml", world), expected, atol=1e-8)

    nominal = harness.run_mujoco(tmp_path / "robot.xml", world)
    assert np.abs(nominal - expected).max() > 1e-3
    batched_world = world.with_dynamics(np.stack([world.dynamics, varied.dynamics]))
    assert_allclose(harness.run_surefoot(batched_world), [nominal, expected], atol=1e-8)


def test_actuator_delays_shift_together(tmp_path):
    parameters = load_world(tmp_path, format_delayed_arm(0.01, 0.08)).dynamics_parameters
    assert parameters.compute_actuator_delays(0.08).tolist() == [0.01, 0.08]
    assert_allclose(parameters.compute_actuator_delays(np.array([[0.1, 0.07]])), [[[0.03, 0.1], [0, 0.07]]])


SLED = """<mujoco>{option}<worldbody>{floor}
  <body pos="0 0 .2"><freejoint/><geom name="foot" size=".05" pos="0 0 -.15" friction=".8" {foot}/>
    <body><joint name="j"/><geom size=".05" friction="1.3"/></body></body></worldbody>
  <contact>{pair}</contact><actuator><motor joint="j" ctrlrange="-1 1"/></actuator></mujoco>"""
FLOOR = '<geom name="floor" type="plane" size="1 1 1" friction="{}" priority="{}"/>'


@pytest.mark.parametrize(
    ("fragments", "nominal"),
    [
        ({"option": '<option fricmix="min"/>'}, 0.8),
        ({"option": '<option fricmix="geometric"/>'}, 0.8),
        ({"foot": 'priority="-1"'}, 0.8),
        ({"foot": 'priority="1"', "floor": FLOOR.format(1, 0)}, 0.8),
        ({"floor": FLOOR.format(0.6, 1)}, 0.6),
        ({"floor": FLOOR.format(0.2, 0), "option": '<option fricmix="geometric"/>'}, 0.4),
        ({"floor": FLOOR.format(1, 0), "pair": '<pair geom1="foot" geom2="floor" friction=".3 .3"/>'}, 0.3),
        ({"option": '<option o_friction=".4 .4"><flag override="enable"/></option>'}, 0.4),
    ],
)
def test_friction_is_that_of_foot_contacts(tmp_path, fragments, nominal):
    world = load_world(
        tmp_path, SLED.format(**dict.fromkeys(["option", "floor", "foot", "pair"], "") | fragments)
    )
    assert world.summary()["dynamics"]["friction"]["nominal"] == pytest.approx(nominal)
    spin_coefficients = []
    for variant, expected in ((world, nominal), (world.vary(friction=0.25), 0.25)):
        for model in (variant.build_spec().compile(), variant.create_env(1).batch.get_model(0)):
            data = mujoco.MjData(model)
            mujoco.mj_step(model, data, 10)
            assert_allclose(data.contact.friction[:, :2], [[expected, expected]])
            spin_coefficients.append(data.contact.friction[0, 2:].copy())
    assert_allclose(np.ptp(spin_coefficients, axis=0), 0, atol=1e-12)  # torsional and rolling
