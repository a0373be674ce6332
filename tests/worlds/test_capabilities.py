"""Which worlds have which capabilities, and the errors for those that lack one."""

import pytest

import surefoot as sf
from surefoot.worlds import capabilities
from surefoot.worlds.capabilities import (
    HasDynamicsParameters,
    HasLooks,
    HasMujocoModel,
    HasScriptedController,
    HasSettings,
    HasTrainDefaults,
    HasVariants,
    SupportsActionRepeat,
)

PIXEL_PROTOCOLS = {HasLooks, HasScriptedController, HasSettings, HasTrainDefaults, SupportsActionRepeat}
PROTOCOLS = {HasDynamicsParameters, HasMujocoModel, HasVariants, *PIXEL_PROTOCOLS}


@pytest.mark.parametrize(
    ("name", "expected_protocols", "has_physics_state", "has_builtin_reward"),
    [
        ("walker", {HasDynamicsParameters, HasMujocoModel, SupportsActionRepeat}, True, False),
        ("doors", {HasVariants}, False, False),
        ("ant-wind", {HasVariants}, False, False),
        ("CartPole-v1", {HasTrainDefaults, SupportsActionRepeat}, False, True),
        ("car-racing", PIXEL_PROTOCOLS, False, True),
        ("lunar-lander", PIXEL_PROTOCOLS, False, True),
    ],
)
def test_world_has_expected_capabilities(name, expected_protocols, has_physics_state, has_builtin_reward):
    world = sf.make_world(name)
    assert {protocol for protocol in PROTOCOLS if isinstance(world, protocol)} == expected_protocols
    assert world.has_physics_state == has_physics_state
    assert world.has_builtin_reward == has_builtin_reward


def test_require_simulator_error_names_purpose_world_and_advice(arm):
    assert capabilities.require_simulator(arm, "a twin") is arm
    with pytest.raises(
        sf.SurefootError, match="a twin needs an MJCF world, and doors is not one; use a robot"
    ):
        capabilities.require_simulator(sf.make_world("doors"), "a twin", "use a robot")


@pytest.mark.parametrize("name", ["doors", "CartPole-v1"])
def test_require_camera_rejects_world_without_images(name):
    with pytest.raises(sf.SurefootError, match=f"{name} has no camera"):
        capabilities.require_camera(sf.make_world(name))


@pytest.mark.parametrize("name", ["walker", "CartPole-v1"])
def test_action_repeat_compounds_and_preserves_episode_duration(name):
    world = sf.make_world(name)
    repeated_world = capabilities.repeat_actions(capabilities.repeat_actions(world, 2), 5)
    assert repeated_world.action_repeat == 10
    assert repeated_world.period == pytest.approx(10 * world.period)
    assert 10 * repeated_world.episode_steps == world.episode_steps


def test_world_without_action_repeat_accepts_only_one():
    world = sf.make_world("doors")
    assert capabilities.repeat_actions(world, 1) is world
    with pytest.raises(sf.SurefootError, match="doors does not support action repeat"):
        capabilities.repeat_actions(world, 2)


def test_only_variations_of_one_game_share_an_env(arm):
    lander = sf.make_world("lunar-lander")
    assert capabilities.can_share_env(lander, lander.vary(look="red"))
    assert not capabilities.can_share_env(lander, sf.make_world("car-racing"))
    assert not capabilities.can_share_env(arm, arm)
