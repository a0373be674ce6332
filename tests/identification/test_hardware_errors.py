"""The errors that a model of real hardware has: large, simultaneous, or outside its parameters."""

import mujoco
import numpy as np
import polars as pl
import polars.selectors as cs
import pytest

import surefoot as sf


def make_arm(
    kind="position",
    gains='kp="12" kv="0.4"',
    delays=(0, 0),
    mass=0.3,
    joint='damping="0.05"',
    timestep=0.005,
    scenery="",
):
    actuators = "".join(
        f'<{kind} name="{name}" joint="{name}" {gains} ctrlrange="-2 2" forcerange="-6 6" '
        f'delay="{delay * 0.999}" nsample="{100 if delay else 0}"/>'
        for name, delay in zip(("lift", "flex"), delays, strict=True)
    )
    return f"""<mujoco><option timestep="{timestep}" integrator="implicitfast"/>
    <default><joint axis="0 1 0" armature="0.02" {joint}/><geom type="capsule" size="0.015"/></default>
    <worldbody>{scenery}<body name="upper" pos="0 0 0.5"><joint name="lift"/>
      <geom fromto="0 0 0 0.2 0 0" mass="0.5"/>
      <body name="lower" pos="0.2 0 0"><joint name="flex"/><geom fromto="0 0 0 0.2 0 0" mass="{mass}"/></body>
    </body></worldbody><actuator>{actuators}</actuator></mujoco>"""


def make_pendulum(mass=0.5, center="0 0 -0.4"):
    return f"""<mujoco><option timestep="0.005"/><worldbody><body name="rod">
    <joint name="pivot" axis="0 1 0" damping="0.04"/>
    <geom size="0.03" pos="{center}" mass="{mass}"/></body></worldbody>
    <actuator><motor name="pivot" joint="pivot" ctrlrange="-2 2"/></actuator></mujoco>"""


def compute_targets(time):
    return 0.45 * np.sin(time * np.array([1.7, 2.9])) + 0.2 * np.sin(time * np.array([7.3, 11.0]))


def compute_torque(time):
    return 0.4 * np.sin(2.1 * time) + 0.4 * np.sin(7.7 * time)


def get_values(twin):
    return {change.name: change.value for change in twin.changes}


def drop_velocities(table):
    return table.drop(cs.ends_with(".vel"))


@pytest.mark.parametrize(
    ("nominal", "real", "expected"),
    [
        ({"gains": 'kp="1200" kv="4"'}, {}, {"kp": 12, "kd": 0.4}),
        ({"gains": 'kp="0.12" kv="0.4"'}, {}, {"kp": 12}),
        ({}, {"delays": (0.02, 0.02)}, {"delay": 0.02}),
        ({}, {"delays": (0.3, 0.3)}, {"delay": 0.3}),
        ({"delays": (0.015, 0.07)}, {"delays": (0.015, 0.07)}, {}),
    ],
    ids=["gain 100 times too high", "gain 100 times too low", "short delay", "long delay", "unequal delays"],
)
def test_servo_errors_are_found_from_positions_alone(write_stock_log, write_mjcf, nominal, real, expected):
    log, _ = write_stock_log(make_arm(**real), compute_targets, edit=drop_velocities)
    twin = sf.identify(write_mjcf(make_arm(**nominal)), log)
    assert get_values(twin) == pytest.approx(expected, rel=0.03)
    assert twin.trusted


def test_payload_is_found_under_pid_actuators(write_stock_log, write_mjcf):
    servo = {"kind": "pid", "gains": 'kp="12" kv="0.4" input="pos"'}
    log, _ = write_stock_log(make_arm(mass=0.55, **servo), compute_targets)
    assert get_values(sf.identify(write_mjcf(make_arm(**servo)), log)) == pytest.approx(
        {"mass.lower": 0.55}, rel=0.02
    )


def test_log_rate_need_not_be_a_multiple_of_the_timestep(write_stock_log, write_mjcf):
    log, _ = write_stock_log(make_arm(mass=0.55, timestep=1 / 210), compute_targets, period=1 / 30)
    assert get_values(sf.identify(write_mjcf(make_arm()), log)) == pytest.approx(
        {"mass.lower": 0.55}, rel=0.02
    )


def test_gravity_does_not_absorb_another_bob(write_stock_log, write_mjcf):
    log, _ = write_stock_log(make_pendulum(0.42, "0 0 -0.44"), compute_torque)
    twin = sf.identify(write_mjcf(make_pendulum()), log)
    assert twin.trusted
    assert twin.error_after < 0.005
    assert twin.world.build_spec().option.gravity.tolist() == [0, 0, -9.81]


def test_encoder_offset_and_center_of_mass_are_named_as_confounded(write_stock_log, write_mjcf):
    log, _ = write_stock_log(
        make_pendulum(), compute_torque, edit=lambda table: table.with_columns(pl.col("pivot.pos") - 0.06)
    )
    (change,) = sf.identify(write_mjcf(make_pendulum()), log).changes
    assert change.confounded
    assert {change.name, *change.alternatives} == {"zero.pivot", "com_x.rod"}
    assert f"not separable from {change.alternatives[0]}" in str(change)


def test_large_encoder_offset_is_not_cut_at_a_bound(write_stock_log, write_mjcf):
    log, _ = write_stock_log(
        make_pendulum(), compute_torque, edit=lambda table: table.with_columns(pl.col("pivot.pos") - 0.5)
    )
    twin = sf.identify(write_mjcf(make_pendulum()), log)
    assert get_values(twin) == pytest.approx({"zero.pivot": 0.5}, rel=0.01)


def test_fit_that_does_not_help_on_held_out_data_gives_the_nominal_model(write_stock_log, write_mjcf):
    def shift_in_training_windows(table):  # every fifth 0.2 s window, counted from the end, is held out
        is_held_out = ((pl.int_range(pl.len()) - 9) // 10) % 5 == 2
        return table.with_columns(pl.col("pivot.ctrl") * pl.when(is_held_out).then(1.0).otherwise(2.0))

    log, _ = write_stock_log(make_pendulum(), compute_torque, edit=shift_in_training_windows)
    twin = sf.identify(write_mjcf(make_pendulum()), log, knobs=["strength"])
    assert twin.changes == ()
    assert twin.error_after == twin.error_before
    np.testing.assert_array_equal(twin.world.dynamics, twin.world.dynamics_parameters.nominal)


def test_implausible_value_is_not_trusted(write_stock_log, write_mjcf):
    log, _ = write_stock_log(
        make_pendulum(), compute_torque, edit=lambda table: table.with_columns(pl.col("pivot.ctrl") / 25)
    )
    twin = sf.identify(write_mjcf(make_pendulum()), log, knobs=["strength"])
    assert get_values(twin) == pytest.approx({"strength.pivot": 25}, rel=0.02)
    assert not twin.trusted
    assert "not physically plausible" in twin.doubt


@pytest.mark.parametrize("is_signed", [True, False])
def test_signed_torques_separate_strength_from_mass(write_stock_log, write_mjcf, is_signed):
    def read_torque(data):
        return {"pivot.torque": data.qfrc_actuator[0] if is_signed else abs(data.qfrc_actuator[0])}

    weak = make_pendulum().replace("<motor", '<motor gear="0.7"')
    log, _ = write_stock_log(weak, compute_torque, read_sensors=read_torque)
    twin = sf.identify(write_mjcf(make_pendulum()), log)
    (change,) = twin.changes
    assert (change.name, change.value) == ("strength.pivot", pytest.approx(0.7, rel=0.01))
    assert change.confounded != is_signed
    assert any("pivot.torque" in note for note in twin.notes) != is_signed


def test_twin_gains_the_table_and_the_stiction_that_the_log_shows(write_stock_log, write_mjcf, tmp_path):
    real = make_arm(
        gains='kp="8" kv="0.3"',
        joint='damping="0.2" frictionloss="0.15" solimpfriction="0.999 0.999 0.001"',
        scenery='<geom type="plane" size="1 1 1" pos="0 0 0.33" priority="1" friction="0.3"/>',
    )
    log, states = write_stock_log(real, compute_targets, seconds=12)
    world = sf.make_world(
        write_mjcf(make_arm(gains='kp="500" kv="2"', joint='damping="0.5" frictionloss="0.02"'))
    )
    twin = sf.identify(world, log)
    assert twin.trusted
    twin.bind_to_world(world).save(tmp_path / "twin.xml")
    model = mujoco.MjModel.from_xml_path(str(tmp_path / "twin.xml"))
    assert model.geom_pos[0, 2] == pytest.approx(0.33, abs=0.004)
    assert model.dof_solimp[:, 0].min() > 0.98
    data = mujoco.MjData(model)
    positions = []
    for step in range(len(states)):
        positions.append(data.qpos.copy())
        data.ctrl = compute_targets(step * 0.02)
        mujoco.mj_step(model, data, 4)
    assert np.sqrt(np.mean((positions - states[:, :2]) ** 2)) < 0.01


def test_idle_joint_with_a_constant_reading_does_not_hide_a_change(write_stock_log, write_mjcf):
    def quantize(table):
        return drop_velocities(table).with_columns(pl.col("flex.pos") * 0)

    def make_planar_arm(damping):  # gravity is along the axes, and the second servo is stiff
        return (
            make_arm(joint=f'damping="{damping}"')
            .replace('axis="0 1 0"', 'axis="0 0 1"')
            .replace('joint="flex" kp="12" kv="0.4"', 'joint="flex" kp="3000" kv="20"')
        )

    log, _ = write_stock_log(make_planar_arm(0.6), lambda time: compute_targets(time) * [1, 0], edit=quantize)
    twin = sf.identify(write_mjcf(make_planar_arm(0.05)), log, knobs=["damping", "mass"])
    assert twin.world.build_spec().compile().dof_damping[0] == pytest.approx(0.6, rel=0.03)


def test_nominal_delay_between_physics_steps_is_not_a_change(write_stock_log, write_mjcf):
    arm = make_arm(delays=(0.0115, 0.0115))
    log, _ = write_stock_log(arm, compute_targets)
    assert sf.identify(write_mjcf(arm), log).changes == ()


def test_empty_knobs_are_refused(arm):
    with pytest.raises(sf.SurefootError, match="knobs is empty"):
        sf.identify(arm, sf.collect(arm, 300), knobs=[])
