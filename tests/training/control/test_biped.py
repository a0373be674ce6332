"""The start of a biped's training, against stock MuJoCo's kinematics."""

from pathlib import Path

import mujoco
import numpy as np
import pytest

import surefoot as sf
from surefoot.training.control.default_specs import create_action_spec
from surefoot.training.control.recipes import BIPED_RECIPE
from surefoot.training.control.stepping import compute_foot_lifts
from surefoot.training.pretraining.ppo import PpoPretrainer

MJCF_PATH = Path(__file__).parents[2] / "worlds" / "robots" / "biped.xml"


@pytest.fixture(scope="module")
def world():
    return sf.make_world(MJCF_PATH)


def compute_foot_positions(world, targets):
    """Return (2, 3) for a base that stays at its home pose."""
    model = world.model
    data = mujoco.MjData(model)
    data.qpos = world.home_qpos
    data.qpos[model.jnt_qposadr[model.actuator_trnid[:, 0]]] = targets
    mujoco.mj_kinematics(model, data)
    return data.geom_xpos[[geom_ids[0] for geom_ids in world.feet.values()]]


def get_home_targets(world):
    return world.home_qpos[world.model.jnt_qposadr[world.model.actuator_trnid[:, 0]]]


def test_lift_raises_only_its_own_foot_vertically(world):
    home_targets = get_home_targets(world)
    home_positions = compute_foot_positions(world, home_targets)
    for foot_index, lift in enumerate(compute_foot_lifts(world)):
        expected = np.zeros((2, 3))
        expected[foot_index, 2] = BIPED_RECIPE.swing_height * world.stance.standing_height
        displacements = compute_foot_positions(world, home_targets + lift) - home_positions
        np.testing.assert_allclose(displacements, expected, atol=0.005)


def test_untrained_actor_steps_with_alternate_feet(world):
    settings = sf.PretrainSettings(
        features=sf.HilpSettings(updates=200), ppo=sf.PpoSettings(envs=32, hidden=(64,)), sample=1024
    )
    trainer = PpoPretrainer(world, settings, seed=0)
    trainer.learn_features()
    policy = trainer.export_model({}).prompt("near(speed_x, 0.5, 0.3)")
    obs = world.home_signals.stack(world.observation)
    memory = None
    heights = []
    for _ in range(3 * policy.stages.observation.spec.clock_period):
        targets, memory = policy.predict(obs, memory)
        heights.append(compute_foot_positions(world, targets[0])[:, 2])
    assert np.ptp(heights, axis=0).min() > 0.02
    assert np.corrcoef(np.transpose(heights))[0, 1] < -0.5


@pytest.mark.parametrize(("ranges", "is_narrow"), [("", True), ('[ranges]\n"arm.pos" = [-1, 1]', False)])
def test_upper_body_barely_moves_unless_a_task_signal_needs_it(tmp_path, ranges, is_narrow):
    spec = mujoco.MjSpec.from_file(str(MJCF_PATH))
    arm = spec.worldbody.first_body().add_body(name="arm", pos=[0, 0, 0.2])
    arm.add_geom(type=mujoco.mjtGeom.mjGEOM_SPHERE, size=[0.04, 0, 0], contype=0, conaffinity=0)
    arm.add_joint(name="arm", axis=[0, 1, 0], armature=0.01)
    spec.add_actuator(name="arm", target="arm", trntype=mujoco.mjtTrn.mjTRN_JOINT).set_to_position(kp=20)
    spec.actuator("arm").ctrlrange = [-1, 1]
    (tmp_path / "robot.xml").write_text(spec.to_xml())
    (tmp_path / "robot.toml").write_text(f'mjcf = "robot.xml"\nhardware = true\n{ranges}')
    *leg_scales, arm_scale = create_action_spec(sf.make_world(tmp_path / "robot.toml")).scale
    assert (arm_scale < 0.11) == is_narrow
    assert min(leg_scales) > 0.2
