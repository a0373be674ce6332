"""Planted parameters, recovered from logs alone."""

from dataclasses import replace

import mujoco
import numpy as np
import pytest

import surefoot as sf


def add_noise(log, position, velocity):
    scale = np.repeat([position, velocity], [log.state_layout["qpos"], log.state_layout["qvel"]])
    return replace(log, states=log.states + scale * np.random.default_rng(0).normal(size=log.states.shape))


def get_changed_values(twin):
    return {change.name: change.value for change in twin.changes}


@pytest.mark.parametrize(
    "planted",
    [
        {},
        {"gravity": 29.0},
        {"friction": 5.5},
        {"com_x.torso": 0.04},
        {"mass.torso": 15.0, "delay": 0.0125},
        {"strength.left_knee": 0.6},
    ],
    ids=str,
)
def test_noise_free_walker_log_recovers_planted_values(walker_model, planted):
    world = walker_model.world
    twin = sf.identify(world, sf.record(world.vary(planted), walker_model.prompt("walk"), 600))
    assert get_changed_values(twin) == pytest.approx(planted, rel=3e-3)
    assert twin.trusted and twin.error_after < 1e-3
    assert {"com_y", "slope_y"} == set(twin.undetermined)  # a planar robot cannot show them


def test_sensor_noise_widens_interval_without_false_changes(walker_model):
    world = walker_model.world
    log = add_noise(sf.record(world.vary(gravity=13), walker_model.prompt("walk"), 1500), 0.005, 0.1)
    twin = sf.identify(world, log)
    (change,) = twin.changes
    assert (change.name, twin.trusted) == ("gravity", True)
    assert change.value == pytest.approx(13, rel=0.02)
    assert 0.1 < change.high - change.low < 0.8
    assert abs(change.value - 13) < change.high - change.low
    assert 0.01 < twin.plausible[:, world.dynamics_parameters.names.index("gravity")].std() < 0.2


def test_start_noise_does_not_bias_gravity_under_contacts(walker_model):
    planted = {"gravity": 20.0, "strength": 0.52}
    log = sf.record(walker_model.world.vary(planted), walker_model.prompt("walk"), 800)
    twin = sf.identify(walker_model.world, add_noise(log, 0.005, 0.1), knobs=["gravity", "strength"])
    assert get_changed_values(twin) == pytest.approx(planted, rel=0.03)


def test_noisy_contact_fit_recovers_delay_in_whole_steps(walker_model):
    world = walker_model.world
    log = sf.record(world.vary(gravity=15, delay=0.0125), walker_model.prompt("run"), 300)
    gravity, delay = sf.identify(world, add_noise(log, 0.005, 0.1), knobs=["gravity", "delay"]).changes
    assert delay.value == pytest.approx(0.0125)
    assert gravity.value == pytest.approx(15, rel=0.04)
    assert abs(gravity.value - 15) < gravity.high - gravity.low


def test_smallest_equivalent_set_of_inertial_changes_is_reported(arm):
    planted = {"mass.upper": 0.97, "com_x.lower": 0.185}
    twin = sf.identify(arm, add_noise(sf.collect(arm.vary(planted), 800, seed=35), 0.002, 0.05), seed=35)
    assert get_changed_values(twin) == pytest.approx(planted, rel=0.01)


def test_saved_twin_replays_log_in_stock_mujoco(arm, tmp_path):
    log = sf.collect(arm.vary({"mass.lower": 0.6, "kp.shoulder": 4, "delay": 0.01}), 800)
    twin = sf.identify(arm, log)
    assert get_changed_values(twin) == pytest.approx(
        {"mass.lower": 0.6, "kp.shoulder": 4, "delay": 0.01}, rel=3e-3
    )
    twin.save(tmp_path / "twin.xml")
    model = mujoco.MjModel.from_xml_path(str(tmp_path / "twin.xml"))
    data = mujoco.MjData(model)
    data.qpos, data.qvel = np.split(log.states[0], 2)
    for actuator, position in enumerate(data.qpos):
        mujoco.mj_initCtrlHistory(
            model, data, actuator, None, np.full(model.actuator_history[actuator, 0], position)
        )
    for action, state in zip(log.actions[:100], log.states[1:], strict=False):
        data.ctrl = action
        mujoco.mj_step(model, data, arm.substeps)
        np.testing.assert_allclose(data.qpos, state[:2], atol=2e-3)


def test_delay_is_recovered_with_rk4(tmp_path):
    (tmp_path / "rod.xml").write_text(
        """<mujoco><option timestep="0.005" integrator="RK4"/><worldbody><body>
        <joint name="j" axis="0 1 0" damping="0.05"/><geom size="0.05" pos="0 0 -0.2"/></body></worldbody>
        <actuator><motor joint="j" ctrlrange="-0.5 0.5"/></actuator></mujoco>"""
    )
    world = sf.make_world(tmp_path / "rod.xml")
    twin = sf.identify(world, sf.collect(world.vary(delay=0.015), 800), knobs=["delay"])
    assert get_changed_values(twin) == pytest.approx({"delay": 0.015})
    assert twin.error_after < 0.01 * twin.error_before


def test_torque_limit_is_not_reported_as_strength(arm):
    twin = sf.identify(arm, sf.collect(arm.vary({"torque_limit.elbow": 1.5}), 800))
    assert get_changed_values(twin) == pytest.approx({"torque_limit.elbow": 1.5}, rel=3e-3)


def test_encoder_offset_is_reported_but_not_applied(arm):
    """A servo reads its own encoder, so its targets have the same offset as its readings."""
    arm = sf.Simulator(arm.source, arm.robot.model_copy(update={"actions": {"elbow": (-2.0, 0.4)}}))
    log = sf.collect(arm, 800)
    offset_log = replace(
        log, states=log.states + np.array([0, 0.04, 0, 0]), actions=log.actions + np.array([0, 0.04])
    )
    twin = sf.identify(arm, offset_log, knobs=["zero", "mass", "kp"])
    assert get_changed_values(twin) == pytest.approx({"zero.elbow": -0.04}, rel=0.02)
    np.testing.assert_array_equal(twin.world.dynamics, arm.dynamics)
    assert "calibration" in str(twin)


def test_dense_fit_of_misspecified_model_predicts_other_logs(arm):
    changes = {
        "mass.upper": 0.55,
        "mass.lower": 0.2,
        "com_x.lower": 0.16,
        "damping.shoulder": 0.12,
        "damping.elbow": 0.02,
    }
    real = arm.vary(
        changes | {"joint_friction.shoulder": 0.06, "joint_friction.elbow": 0.03, "armature.elbow": 0.02}
    )
    twin = sf.identify(arm, [add_noise(sf.collect(real, 600, seed=seed), 0.001, 0.02) for seed in (0, 1)])
    assert not {"gravity", "slope"} & set(get_changed_values(twin))
    before, after = (
        sf.collect(world, 400, seed=9).states - sf.collect(real, 400, seed=9).states
        for world in (arm, twin.world)
    )
    assert np.abs(after).mean() < 0.05 * np.abs(before).mean()


def test_unidentifiable_change_is_confounded(walker_model):
    """Weaker motors move a robot as more mass, damping and armature would."""
    world = walker_model.world
    twin = sf.identify(world, sf.record(world.vary(strength=0.7), walker_model.prompt("walk"), 600))
    assert [(change.name, change.confounded) for change in twin.changes] == [("strength", True)]


def test_fewer_windows_find_one_weak_motor_among_many_joints(write_mjcf):
    links = '<body pos="0 0 -0.1"><joint name="j{0}" axis="0 1 0"/><geom size="0.03" contype="0"/>'
    servos = '<position name="j{0}" joint="j{0}" kp="10" ctrlrange="-0.5 0.5"/>'
    world = sf.make_world(
        write_mjcf(
            f"""<mujoco><option timestep="0.01" integrator="implicitfast"/>
            <default><joint damping="0.2" armature="0.05"/></default>
            <worldbody>{"".join(map(links.format, range(24)))}{"</body>" * 24}</worldbody>
            <actuator>{"".join(map(servos.format, range(24)))}</actuator></mujoco>"""
        )
    )
    log = add_noise(sf.collect(world.vary({"strength.j17": 0.7}), 600), 0.001, 0.02)
    twin = sf.identify(world, log, knobs=["strength", "mass"])
    assert get_changed_values(twin) == pytest.approx({"strength.j17": 0.7}, rel=0.03)


def test_knobs_restrict_fitted_parameters(arm):
    log = sf.collect(arm.vary(gravity=12), 600)
    assert {name.partition(".")[0] for name in get_changed_values(sf.identify(arm, log, knobs=["mass"]))} == {
        "mass"
    }
    assert not sf.identify(arm, sf.collect(arm.vary({"mass.lower": 0.8}), 600), knobs=["delay"]).trusted
    with pytest.raises(sf.SurefootError, match="did you mean 'mass'"):
        sf.identify(arm, log, knobs=["mas"])


@pytest.mark.parametrize(
    ("states", "actions"),
    [
        (lambda x: x, lambda u: np.roll(u, 100, axis=0)),
        (lambda x: x[:, [1, 0, 3, 2]], lambda u: u),
        (lambda x: x * [-1, 1, -1, 1], lambda u: u),
    ],
    ids=["another run's commands", "swapped joints", "a flipped sign"],
)
def test_inconsistent_log_gives_untrusted_twin(arm, states, actions):
    log = sf.collect(arm, 600)
    twin = sf.identify(arm, replace(log, states=states(log.states), actions=actions(log.actions)))
    assert not twin.trusted
    assert "does not explain the log" in str(twin)


def test_undersampled_log_gets_a_note(arm):
    log = sf.collect(arm, 600)
    rows = {
        name: getattr(log, name)[:201:2]
        for name in ("observations", "actions", "states", "terminals", "absorbing")
    }
    assert "between rows are missing" in str(sf.identify(arm, replace(log, period=0.05, **rows)))


def test_short_log_is_refused(arm):
    with pytest.raises(sf.SurefootError, match="too short"):
        sf.identify(arm, sf.collect(arm, 30))


def test_failing_report_does_not_lose_the_twin(arm, tmp_path, monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError("No space left on device")

    monkeypatch.setattr("surefoot.identification.report.write_report", raise_disk_full)
    with pytest.warns(UserWarning, match="was not written: No space left"):
        twin = sf.identify(arm, sf.collect(arm.vary({"mass.lower": 0.5}), 400), report=tmp_path / "twin.html")
    assert get_changed_values(twin) == pytest.approx({"mass.lower": 0.5}, rel=3e-3)
