"""Defaults derived from an MJCF file that has no robot file."""

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose

from surefoot.common.errors import SurefootError
from surefoot.worlds.mujoco.introspection import find_robot_bodies, make_data_at_qpos

MOBILE_ROBOTS = [
    "hopper",
    "half_cheetah",
    "ant",
    "humanoid",
    "swimmer",
    "crawler",
    "dm_control:suite/quadruped.xml",
]
FIXED_BASE_ROBOTS = [
    "reacher",
    "pusher_v5",
    "inverted_pendulum",
    "arm",
    "drives",
    "dm_control:suite/point_mass.xml",
]
LEG = """<body><joint name="j" axis="0 1 0" range="-60 60"/>
    <geom type="capsule" size="{0}" fromto="0 0 0 0 0 -{1}"/></body>"""


def compute_zero_action_signals(world, states):
    return world.compute_signals(states, np.zeros((len(states), len(world.actions))))


@pytest.mark.parametrize("name", MOBILE_ROBOTS + FIXED_BASE_ROBOTS)
def test_default_observation_has_no_constant_or_duplicate_signals(harness, name):
    world = harness.load_world(name)
    rng = np.random.default_rng(0)
    states = world.sample_initial_states(rng, 48, explore=True)
    object_dofs = np.flatnonzero(~find_robot_bodies(world.model)[world.model.dof_bodyid])
    # Scene objects start at rest, so perturb them as a collision with the robot would.
    states[:, world.model.nq + object_dofs] = rng.normal(size=(48, len(object_dofs)))
    for state in states:
        mujoco.mj_integratePos(
            world.model,
            state[: world.model.nq],
            np.isin(range(world.model.nv), object_dofs) * rng.random(world.model.nv),
            0.02,
        )
    env = world.create_env(48, num_threads=1)
    env.reset(states)
    for _ in range(2):
        result = env.step(world.denormalize_actions(rng.uniform(-1, 1, (48, len(world.actions)))))
    observations = result.signals[:, [world.signal_columns[name] for name in world.observation]].astype(float)
    assert not result.diverged.any()
    assert observations.std(axis=0).min() > 1e-7
    assert np.abs(np.triu(np.corrcoef(observations.T), 1)).max() < 1 - 1e-6
    assert 0.01 <= world.period <= 0.025
    assert world.ranges
    assert all(
        low <= world.posture.get(name, low) <= high > low for name, (low, high) in world.ranges.items()
    )


@pytest.mark.parametrize("name", [*MOBILE_ROBOTS, "arm"])
def test_initial_states_do_not_penetrate_floor(harness, name):
    world = harness.load_world(name)
    model = world.model
    data = mujoco.MjData(world.model)
    is_robot_geom = find_robot_bodies(model)[model.geom_bodyid]
    is_plane = model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE
    for explore in (False, True):
        for state in world.sample_initial_states(np.random.default_rng(0), 40, explore):
            data.qpos = state[: model.nq]
            mujoco.mj_fwdPosition(model, data)
            pairs = data.contact.geom[data.contact.dist < 0]
            assert not (is_plane[pairs].any(axis=1) & is_robot_geom[pairs].any(axis=1)).any()


@pytest.mark.parametrize("name", MOBILE_ROBOTS)
def test_mobile_robot_has_base_signals(harness, name):
    world = harness.load_world(name)
    assert {"height", "upright", "speed_x", "speed_y", "spin_x", "spin_y", "spin_z"} <= set(
        world.signal_columns
    )
    assert "speed_x" in world.ranges


def test_planar_robot_observes_only_in_plane_signals(harness):
    joints = ["thigh_joint", "leg_joint", "foot_joint"]
    velocities = [f"{joint}.vel" for joint in ["rootx", "rootz", "rooty", *joints]]
    assert harness.load_world("hopper").observation == (
        "height",
        "tilt_x",
        "upright",
        *(f"{joint}.pos" for joint in joints),
        *velocities,
    )
    assert [*harness.load_world("hopper").ranges] == ["height", "upright", "speed_x", "spin_y"]
    assert [*harness.load_world("swimmer").ranges] == ["speed_x", "speed_y", "spin_z"]


def test_planar_base_is_found_through_geomless_bodies(make_mjcf_world):
    slide_body = (
        '<body><inertial pos="0 0 0" mass=".01" diaginertia="1e-4 1e-4 1e-4"/><joint type="slide" axis="{}"/>'
    )
    trunk = f'<body><joint axis="0 1 0"/><geom size=".1"/>{LEG.format(0.02, 0.4)}</body>'
    world = make_mjcf_world(
        slide_body.format("1 0 0") + slide_body.format("0 0 1") + trunk + "</body></body>"
    )
    assert world.posture == pytest.approx({"height": 0.42, "upright": 1})


def test_missing_floor_is_added(harness):
    world = harness.load_world("crawler")
    assert world.posture["height"] == pytest.approx(0.115)
    assert 0 < harness.run_surefoot(world, 50)[2] < 0.2


def test_ground_detection_ignores_walls_and_measures_height(make_mjcf_world):
    body = f'<body><freejoint/><geom size=".1"/>{LEG.format(0.02, 0.4)}</body>'
    beside_wall = make_mjcf_world('<geom type="box" size=".1 1 1" pos="2 0 0"/>' + body)
    assert beside_wall.home_qpos[2] == pytest.approx(0.42)
    on_low_floor = make_mjcf_world('<geom type="box" size="5 5 .1" pos="0 0 -2.1"/>' + body)
    assert (on_low_floor.home_qpos[2], on_low_floor.ranges["height"][0]) == pytest.approx((-1.58, -2))


def test_initial_velocity_scales_with_robot_size(make_mjcf_world):
    def measure_velocity_std(size):
        body = f'<body><freejoint/><geom size="{size}"/>{LEG.format(size / 5, 4 * size)}</body>'
        world = make_mjcf_world(body, extra_xml='<statistic meansize="0.5"/>')
        states = world.sample_initial_states(np.random.default_rng(0), 50, explore=True)
        return compute_zero_action_signals(world, states)["joint0.vel_x"].std()

    assert measure_velocity_std(0.4) / measure_velocity_std(0.004) == pytest.approx(10)


def test_end_effector_is_distal_point_of_leaf_link(harness):
    world = harness.load_world("arm")
    assert world.base is None
    assert [*world.ranges][:3] == ["tip.x", "tip.y", "tip.z"]
    assert world.ranges["tip.z"][0] > 0
    extended_state = np.concatenate([world.model.qpos0, np.zeros(world.model.nv)])[None]
    assert_allclose(
        compute_zero_action_signals(world, extended_state).stack(["tip.x", "tip.y", "tip.z"]),
        [[0.55, 0, 0.2]],
        atol=1e-6,
    )


def test_scene_objects_are_observed_and_start_at_rest(harness):
    world = harness.load_world("arm")
    signals = compute_zero_action_signals(
        world, world.sample_initial_states(np.random.default_rng(0), 30, explore=True)
    )
    assert "cube.pos_x" in world.observation
    assert not {"marker.pos", "twist.cos"} & set(world.observation)
    assert_allclose(signals.stack(["cube.pos_x", "cube.pos_z", "cube.vel_x"]), [[0.3, 0.03, 0]] * 30)
    assert_allclose(signals["twist.pos"], signals["elbow.pos"] / 2, atol=1e-6)


def test_home_qpos_uses_keyframe_named_home(harness):
    assert_allclose(harness.load_world("arm").home_qpos[-4:], [0, -0.6, 1, 0.5])


def test_mobile_robot_action_range_is_centered_on_home(make_mjcf_world):
    body = f'<body><freejoint/><geom size=".1"/>{LEG.format(0.02, 0.4)}</body>'
    servo = '<position joint="j" kp="5" gear="2" timeconst=".1" ctrlrange="-2 1.5"/>'
    world = make_mjcf_world(body, servo, '<keyframe><key qpos="0 0 0 1 0 0 0 .5"/></keyframe>')
    assert_allclose([world.action_low, world.action_high], [[0.2], [1.5]])
    assert make_data_at_qpos(world.model, world.home_qpos).contact.dist.min(initial=0) > -1e-6
    signals = compute_zero_action_signals(world, world.sample_initial_states(np.random.default_rng(0), 4))
    assert_allclose(signals["j.act"], 2 * signals["j.pos"])


def test_unnamed_elements_get_unique_names(harness):
    world = harness.load_world("crawler")
    assert {"_joint1.pos", "joint1.pos", "joint3.pos_qw", "actuator0.ctrl", "body1.z"} <= set(
        world.signal_columns
    )
    result = world.create_env(1).reset(harness.make_initial_state(world)[None])
    assert len(world.signal_columns) == result.signals.shape[1]


@pytest.mark.parametrize("joint", ['type="ball"', 'type="slide"', 'type="hinge"'])
def test_default_task_ranges_are_not_empty(make_mjcf_world, joint):
    assert make_mjcf_world(f'<body><joint name="j" {joint}/><geom size=".1"/></body>').ranges


@pytest.mark.parametrize(
    ("body", "actuators", "message"),
    [
        ('<body><joint name="j"/><geom size=".1"/></body>', "", "has no actuators"),
        ('<body><joint name="j"/><geom size=".1"/></body>', '<motor joint="j"/>', "give it a ctrlrange"),
        ('<body><joint name="j"/><geom size=".1"/></body>', '<motor joint="k"/>', "cannot compile"),
        ("<body>", "", "not valid MJCF"),
        (
            LEG.format(0.02, 0.4) + '<body name="ball"><freejoint/><geom size=".1"/></body>',
            None,
            "ball .* add a floor",
        ),
        (
            '<body><freejoint/><geom size=".1" contype="0" conaffinity="0"/>'
            '<body><joint name="j"/><geom size=".1" contype="0" conaffinity="0"/></body></body>',
            None,
            "geoms that collide",
        ),
    ],
)
def test_unusable_mjcf_raises_specific_error(make_mjcf_world, body, actuators, message):
    with pytest.raises(SurefootError, match=message):
        make_mjcf_world(body) if actuators is None else make_mjcf_world(body, actuators)


AIRCRAFT = """<body name="craft" pos="0 0 1"><freejoint/><geom size=".1" mass="1"/><site name="s"/>
    <body pos=".2 0 0"><joint name="j" range="-30 30"/><geom size=".05" mass=".1"/></body></body>"""


@pytest.mark.parametrize(("thrust", "height"), [(20, 0.85), (5, 0.1)])
def test_home_pose_hovers_if_thrust_exceeds_weight(make_mjcf_world, thrust, height):
    world = make_mjcf_world(AIRCRAFT, f'<motor site="s" gear="0 0 1 0 0 0" ctrlrange="0 {thrust}"/>')
    assert world.posture["height"] == pytest.approx(height)
    assert world.ranges["height"] == pytest.approx((0, 1.6 * height))


def test_robot_welded_to_mocap_body_is_fixed_base(make_mjcf_world):
    world = make_mjcf_world(
        f'{AIRCRAFT}<body name="wrist" mocap="true" pos="0 0 1"/>',
        extra_xml='<equality><weld body1="wrist" body2="craft"/></equality>',
    )
    assert (world.base, world.posture, world.model.ngeom) == (None, {}, 2)


def test_mocap_body_takes_home_keyframe_pose(make_mjcf_world, harness):
    world = make_mjcf_world(
        f'{AIRCRAFT}<frame pos="0 5 0"><body name="target" mocap="true" pos="1 0 1"/></frame>',
        extra_xml='<keyframe><key name="home" mpos="2 0 3"/></keyframe>',
    )
    signals = world.compute_signals(harness.make_initial_state(world)[None], np.zeros((1, 1)))
    assert signals.stack(["target.x", "target.y", "target.z"]).tolist() == [[2, 0, 3]]
    assert world.vary(mass="2x").build_spec().compile().body("target").pos.tolist() == [2, 0, 3]


def test_base_velocity_is_computed_with_sensors_disabled(make_mjcf_world):
    world = make_mjcf_world(AIRCRAFT, extra_xml='<option><flag sensor="disable"/></option>')
    state = np.concatenate([world.home_qpos, np.eye(world.model.nv)[0]])
    assert world.compute_signals(state[None], np.zeros((1, 1)))["speed_x"] == pytest.approx(1)


def test_flex_with_ipc_contact_raises(make_mjcf_world):
    cloth = """<flexcomp name="f" count="2 2 1" spacing=".1 .1 .1" dim="2" pos="1 1 1"><contact ipc="true"/>
        <elasticity young="1e3" thickness=".01" elastic2d="stretch"/></flexcomp>"""
    with pytest.raises(SurefootError, match='ipc="false"'):
        make_mjcf_world(AIRCRAFT + cloth, extra_xml='<option integrator="discrete" solver="CG"/>')
