"""Dynamics parameters, compared with unmodified MuJoCo on an edited and recompiled MJCF."""

import json

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist

from surefoot.common.errors import SurefootError
from surefoot.evaluation.rollout import collect_rollout
from surefoot.policies.exploration import CorrelatedRandomPolicy
from surefoot.worlds.factory import make_world

LOW_AND_HIGH_VALUES = {
    "gravity": (5, 15),
    "slope": (-10, 10),
    "slope_y": (-10, 10),
    "friction": ("0.3x", "3x"),
    "mass": ("0.7x", "1.4x"),
    "inertia": (0.7, 1.4),
    **dict.fromkeys(["com_x", "com_y", "com_z"], (-0.01, 0.01)),
    "strength": (0.5, 1.5),
    "kp": ("0.5x", "2x"),
    "kd": ("0.5x", "2x"),
    "torque_limit": (0.1, 0.3),
    "damping": ("0.5x", "2x"),
    "joint_friction": (0.01, 0.2),
    "armature": ("0.5x", "2x"),
    "wind": (-8, 8),
    "wind_y": (-8, 8),
    "delay": (0.01, 0.05),
}


def scale_field(elements, field, factor):
    for element in elements:
        setattr(element, field, getattr(element, field) * factor)


def set_fields(elements, **values):
    for element in elements:
        for field, value in values.items():
            setattr(element, field, value)


# The same changes to Hopper, made by editing its `MjSpec`.
EDITS = [
    ({"gravity": 24}, lambda spec: set_fields([spec.option], gravity=[0, 0, -24])),
    ({"slope": 30}, lambda spec: set_fields([spec.option], gravity=[-9.81 / 2, 0, -9.81 * 0.75**0.5])),
    ({"friction": "0.1x"}, lambda spec: scale_field(spec.geoms, "friction", 0.1)),
    ({"mass": "1.3x"}, lambda spec: scale_field(spec.geoms, "density", 1.3)),
    ({"mass": 30}, lambda spec: set_fields([spec.compiler], settotalmass=30)),
    ({"mass.foot": "2x"}, lambda spec: scale_field([spec.geom("foot_geom")], "density", 2)),
    ({"strength": 0.5}, lambda spec: scale_field(spec.actuators, "gear", 0.5)),
    ({"torque_limit": 50}, lambda spec: set_fields(spec.actuators, ctrlrange=[-0.25, 0.25])),
    (
        {"torque_limit": 50, "strength": 2},
        lambda spec: set_fields(spec.actuators, ctrlrange=[-0.25, 0.25], gear=[400] + [0] * 5),
    ),
    ({"damping": "3x"}, lambda spec: scale_field(spec.joints, "damping", 3)),
    ({"armature": "3x"}, lambda spec: scale_field(spec.joints, "armature", 3)),
    ({"joint_friction": 5}, lambda spec: set_fields(spec.joints[3:], frictionloss=5)),
    ({"wind": -9}, lambda spec: set_fields([spec.option], wind=[-9, 0, 0], density=1.204)),
    ({"delay": 0.031}, lambda spec: set_fields(spec.actuators, delay=0.031, nsample=50)),
]


@pytest.mark.parametrize(("change", "edit"), EDITS, ids=[str(change) for change, _ in EDITS])
def test_parameter_change_matches_recompiled_mjcf(harness, change, edit):
    world = harness.load_world("hopper")
    spec = mujoco.MjSpec.from_file(str(harness.get_mjcf_path("hopper")))
    edit(spec)
    assert_allclose(harness.run_surefoot(world.vary(change)), harness.run_mujoco(spec, world), atol=1e-6)


@pytest.mark.parametrize("parameter", LOW_AND_HIGH_VALUES)
def test_parameter_changes_trajectory_per_environment(harness, parameter):
    world = harness.load_world("crawler")
    assert set(world.dynamics_parameters.by_name) == set(LOW_AND_HIGH_VALUES)
    worlds = [world, *(world.vary({parameter: value}) for value in LOW_AND_HIGH_VALUES[parameter])]
    final_states = [harness.run_surefoot(variant) for variant in worlds]
    assert pdist(final_states, "chebyshev").min() > 1e-5
    batched_world = world.with_dynamics(np.stack([variant.dynamics for variant in worlds]))
    assert_allclose(harness.run_surefoot(batched_world), final_states, atol=1e-8)


@pytest.mark.parametrize(
    "name", ["walker", "hopper", "ant", "half_cheetah", "pusher_v5", "swimmer", "arm", "drives"]
)
def test_nominal_dynamics_match_mujoco_exactly(harness, name):
    world = harness.load_world(name)
    assert_array_equal(
        harness.run_surefoot(world.vary()), harness.run_mujoco(harness.get_mjcf_path(name), world)
    )
    assert not world.dynamics_parameters.compute_model_fields(
        world.vary(mass="1x", strength=1).dynamics[None]
    )


@pytest.mark.parametrize("name", ["walker", "hopper", "half_cheetah", "ant", "arm", "crawler", "drives"])
def test_exported_mjcf_reproduces_trajectory(harness, name, tmp_path):
    world = harness.load_world(name)
    changes = {
        parameter: values[1]
        for parameter, values in LOW_AND_HIGH_VALUES.items()
        if parameter in world.dynamics_parameters.by_name
    }
    for selected_changes in (
        changes | {"armature": 0.0123456789, "damping": 0.3, "torque_limit": 3},
        {"mass": "1.3x"},
    ):
        varied = world.vary(selected_changes)
        varied.write(tmp_path / "twin.xml", force=True)
        assert_allclose(
            harness.run_surefoot(varied), harness.run_mujoco(tmp_path / "twin.xml", world), atol=1e-6
        )
    with pytest.raises(SurefootError, match="already exists"):
        world.write(tmp_path / "twin.xml")


def test_boundmass_does_not_override_exported_mass(harness, make_mjcf_world, tmp_path):
    body = '<body><joint name="j"/><geom size=".1"/><body><joint axis="1 0 0"/></body></body>'
    world = make_mjcf_world(body, extra_xml='<compiler boundmass=".1" boundinertia=".01"/>').vary(mass="0.5x")
    world.write(tmp_path / "twin.xml")
    assert_allclose(harness.run_surefoot(world), harness.run_mujoco(tmp_path / "twin.xml", world), atol=1e-8)


def test_simple_body_center_of_mass_can_change(harness, tmp_path):
    world = harness.load_world("arm").vary({"com_x.cube": 0.02})
    world.write(tmp_path / "twin.xml")
    assert mujoco.MjModel.from_xml_path(str(tmp_path / "twin.xml")).body("cube").ipos[0] == 0.02
    assert_allclose(harness.run_surefoot(world), harness.run_mujoco(tmp_path / "twin.xml", world), atol=1e-8)


@pytest.mark.parametrize("change", [{"mass": "2x"}, {"delay": 0.05}, {"com_x.cube": 0.02}])
def test_set_dynamics_preserves_state_and_is_reversible(harness, change):
    world = harness.load_world("arm")
    initial_states = harness.make_initial_state(world)[None]
    action = harness.make_actions(world, 1)
    env = world.create_env(1)
    for variant in (world.vary(change), world):
        env.reset(initial_states)
        env.set_dynamics(variant.dynamics_parameters.compute_model_fields(variant.dynamics[None]))
        assert_array_equal(env.batch.qpos[0], world.home_qpos)
        env.reset(initial_states)
        assert_allclose(env.step(action).states[0], harness.run_surefoot(variant, 1), atol=1e-10)


def compute_actuator_torques(world, state, actions):
    env = world.create_env(1)
    torques = env.batch.bind("qfrc_actuator")
    env.set_state(state[None])
    env.batch.ctrl = actions
    env.batch.forward()
    return torques[0].copy()


@pytest.mark.parametrize("name", ["drives", "arm"])
def test_strength_scales_force_of_every_actuator_type(harness, name):
    world = harness.load_world(name)
    state = harness.make_initial_state(world)
    state[world.model.nq :] += 0.1
    for actions in (world.action_low, world.action_high):  # at the limits too
        nominal = compute_actuator_torques(world, state, actions)
        assert np.count_nonzero(nominal) == len(world.actions)
        assert_allclose(compute_actuator_torques(world.vary(strength=0.4), state, actions), 0.4 * nominal)
        assert_allclose(compute_actuator_torques(world.vary(mass="3x"), state, actions), nominal)


@pytest.mark.parametrize("change", [{"strength": 0.5}, {"kp": "2x"}, {"kd": "2x"}])
def test_gain_change_preserves_servo_setpoint(harness, change):
    world = harness.load_world("drives")
    # The first joint has gear 2; the second's setpoint is a state; the wheel turns at its commanded speed.
    state = np.concatenate([[0.3, 0.6, 0, 0, 0], [0, 0, 0, 0.6, 0], [0.6, 0, 0]])
    assert_allclose(compute_actuator_torques(world.vary(change), state, np.full(5, 0.6))[:4], 0, atol=1e-12)


def test_torque_limit_uses_actuator_or_joint_range(harness):
    world = harness.load_world("arm")
    assert world.summary()["dynamics"]["torque_limit"]["nominal"] == {"yaw": 4, "shoulder": 6, "elbow": None}
    varied = world.vary(torque_limit="2x")
    state = harness.make_initial_state(world)
    assert_allclose(compute_actuator_torques(varied, state, world.action_low)[-4:-2], [-4, -12])
    assert_allclose(compute_actuator_torques(varied, state, world.action_high)[-4:-2], [8, 12])


def test_total_mass_excludes_scene_objects(harness):
    world = harness.load_world("arm")
    changed = world.dynamics_parameters.find_changes(world.vary(mass=5).dynamics)
    assert set(changed) == {"mass.upper", "mass.fore"}
    assert sum(changed.values()) == pytest.approx(5)


def test_parameter_change_is_idempotent(harness):
    world = harness.load_world("hopper")
    change = {"mass": "1.3x", "friction": "0.5x", "strength": 0.8}
    varied = world.vary(change)
    assert_array_equal(varied.vary(change).dynamics, varied.dynamics)
    env = varied.create_env(1)
    final_states = []
    for _ in range(2):
        env.set_dynamics(varied.dynamics_parameters.compute_model_fields(varied.dynamics[None]))
        env.reset(harness.make_initial_state(world)[None])
        final_states.append(env.step(harness.make_actions(world, 1)).states)
    assert_array_equal(*final_states)
    assert_array_equal(world.dynamics, world.dynamics_parameters.nominal)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        *(
            ({"gravity": value}, "finite number")
            for value in (np.nan, "inf", "nanx", True, None, "", "x", [1, 2])
        ),
        ({"mass": "1,3x"}, "decimal mark"),
        ({"mass": 0}, "outside its range"),
        ({"friction": "-1x"}, "outside its range"),
        ({"delay": 20}, "outside its range"),
        ({"wind": "2x"}, "changes nothing"),
        ({"gravty": 3}, "did you mean 'gravity'"),
        ({"mass.fot": 3}, "did you mean 'mass.foot'"),
        ({"kp": 3}, "unknown dynamics parameter"),
    ],
)
def test_invalid_parameter_change_raises(harness, change, message):
    with pytest.raises(SurefootError, match=message):
        harness.load_world("hopper").vary(change)


def test_disable_flag_omits_parameter(make_mjcf_world):
    world = make_mjcf_world(
        '<body><joint name="j"/><geom size=".1"/></body>',
        extra_xml='<option><flag contact="disable"/></option>',
    )
    assert "friction" not in world.dynamics_parameters.by_name


def test_divergence_is_flagged_without_logging(harness, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    world = harness.load_world("hopper")
    initial_states = np.tile(harness.make_initial_state(world), (3, 1))
    initial_states[1, -1] = 1e12
    env = world.create_env(3)
    actions = np.zeros((3, 3))
    env.reset(initial_states)
    actions[2] = np.nan
    assert env.step(actions).diverged.tolist() == [False, True, True]
    assert not env.reset(initial_states[[0, 0, 0]]).diverged.any()
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())


def test_rollout_drops_and_reports_diverged_episodes(harness):
    world = harness.load_world("hopper")
    initial_states = np.tile(harness.make_initial_state(world), (2, 1))
    initial_states[1, -1] = 1e12
    rollout = collect_rollout(
        world, CorrelatedRandomPolicy(world, np.random.default_rng(0)), initial_states, 5
    )
    assert rollout.lengths.tolist() == [5, 0]
    assert "diverged" in rollout.to_episodes().notes[0]


def test_summary_is_json_serializable(harness):
    summary = harness.load_world("arm").summary()
    assert json.loads(json.dumps(summary, allow_nan=False)) == summary
    assert summary["dynamics"]["gravity"] == {"unit": "m/s^2", "nominal": 9.81}
    assert summary["signals"]["elbow.vel"] == "rad/s"


def test_delay_of_whole_timesteps_is_exact():
    world = make_world("walker").vary(delay=0.0125)
    env = world.create_env(1)
    ramp = np.arange(4000) / 4000
    env.reset(world.sample_initial_states(np.random.default_rng(0), 1))
    forces = env.batch.rollout(len(ramp), ramp[None, :, None].repeat(6, 2), record=["actuator_force"])
    assert_allclose(forces["actuator_force"][0, 5:, 0], ramp[:-5], atol=1e-12)
