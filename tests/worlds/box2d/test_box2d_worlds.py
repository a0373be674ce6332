"""The pixel worlds, compared step by step with Gymnasium's environments."""

import gymnasium
import numpy as np
import pytest
from PIL import Image

import surefoot as sf
from surefoot.common.signals import Signals
from surefoot.worlds.box2d.car_racing import BRAKE, GAS, IDLE, LEFT, RIGHT
from surefoot.worlds.box2d.dependencies import car_racing


def collect_image_pairs(world, reference_env, num_steps, image_interval, get_reference_image, seed=3):
    """Return images of `world` and `reference_env` under the scripted controller, (2, num_images, 96, 96, 3).

    It asserts that their rewards and terminations are equal at every step.
    """
    env = world.create_env(1)
    result = env.reset(np.array([[seed]]))
    reference_env.reset(seed=seed)
    image_pairs = []
    for step in range(num_steps):
        action_indices = world.compute_scripted_actions(Signals(world.signal_columns, result.signals))
        result = env.step(np.eye(len(world.actions))[action_indices])
        obs, reward, terminated, _, _ = reference_env.step(int(action_indices[0]))
        assert (result.states[0, -1], result.terminated[0]) == (reward, terminated)
        if terminated:
            break
        reference_image = get_reference_image(obs)  # at every step: Gymnasium ages the exhaust as it renders
        if step % image_interval == 0:
            image_pairs.append((world.render_images(env)[0], reference_image))
    return np.array(image_pairs, dtype=float).swapaxes(0, 1)


@pytest.mark.parametrize(
    ("look", "ground_color", "patch_color", "zoom", "num_steps"),
    [
        ("green", (102, 204, 102), (102, 230, 102), 2.7, 300),
        ("red", (204, 102, 102), (230, 102, 102), 2.7, 60),
        ("blue", (102, 102, 204), (102, 102, 230), 2.7, 60),
        ("far", (102, 204, 102), (102, 230, 102), 1.0, 80),
    ],
)
def test_car_racing_matches_gymnasium(monkeypatch, look, ground_color, patch_color, zoom, num_steps):
    monkeypatch.setattr(car_racing, "ZOOM", zoom)
    reference_env = gymnasium.make("CarRacing-v3", continuous=False)
    reference_env.unwrapped.bg_color = np.array(ground_color)
    reference_env.unwrapped.grass_color = np.array(patch_color)
    world = sf.make_world("car-racing").vary(look=look)
    images, expected_images = collect_image_pairs(world, reference_env, num_steps, 7, lambda obs: obs)
    error = np.abs(images - expected_images)
    assert error.mean(axis=(1, 2, 3)).max() < 2
    assert error.mean() < 1
    assert error[:, 84:].mean() < 0.5  # the dashboard
    assert error[-1, 66:78, 45:51].mean() < 8  # the car
    assert np.abs(images[1:] - expected_images[:-1]).mean() > 3 * error.mean()


def find_lander_centroids(images):
    blue_excess = np.maximum(images[..., 2] - images[..., 0], 0)  # only the lander is blue
    return np.array(
        [(blue_excess * axis).sum((1, 2)) / blue_excess.sum((1, 2)) for axis in np.indices((96, 96))]
    )


@pytest.mark.parametrize("gravity", [-10, -3])
def test_lunar_lander_matches_gymnasium(gravity):
    reference_env = gymnasium.make("LunarLander-v3", gravity=gravity, render_mode="rgb_array")

    def render_reference_image(_):
        return np.asarray(Image.fromarray(reference_env.render()).resize((96, 96), Image.Resampling.BOX))

    world = sf.make_world("lunar-lander").vary(gravity=gravity)
    images, expected_images = collect_image_pairs(world, reference_env, 260, 9, render_reference_image)
    assert np.abs(images - expected_images).mean(axis=(1, 2, 3)).max() < 0.5
    assert np.abs(find_lander_centroids(images[2:]) - find_lander_centroids(expected_images[2:])).max() < 0.5


def run_episode(world, action_indices):
    """Return the states (num_steps, state_dim), whose first entry is the speed, and the termination flags."""
    env = world.create_env(1)
    env.reset(np.array([[1]]))
    results = [env.step(np.eye(len(world.actions))[[index]]) for index in action_indices]
    return np.array([result.states[0] for result in results]), [result.terminated[0] for result in results]


def test_car_racing_rules_remap_actions_and_limit_speed():
    world = sf.make_world("car-racing")
    actions = np.array([GAS] * 25 + [RIGHT] * 5 + [LEFT] * 5 + [BRAKE] * 2 + [GAS] * 100)
    states, _ = run_episode(world, actions)
    np.testing.assert_array_equal(run_episode(world.vary(rules="scrambled"), (actions - 1) % 5)[0], states)
    np.testing.assert_array_equal(run_episode(world.vary(rules="No_Idle"), actions - 1)[0], states)

    slow_world = world.vary(rules="slow")
    slow_states, terminated = run_episode(slow_world, actions)
    last_step = terminated.index(True)
    assert states[last_step - 1, 0] <= 35 < states[last_step, 0]
    assert slow_states[last_step, -1] == -100
    np.testing.assert_allclose(slow_states[:last_step, -1], states[:last_step, -1] + 0.1, atol=1e-9)
    assert slow_world.episode_steps == 3000


def test_idle_accelerates_only_under_slow_training_rules():
    def get_final_speed(world):
        return run_episode(world, [IDLE] * 40)[0][-1, 0]

    standard_world = sf.make_world("car-racing")
    slow_world = standard_world.vary(rules="slow")
    assert get_final_speed(standard_world.with_training_rules()) < 0.01
    assert get_final_speed(slow_world) < 0.01
    assert get_final_speed(slow_world.with_training_rules()) > 0.01


def test_episode_is_independent_of_previous_episode():
    world = sf.make_world("car-racing")
    actions = [GAS] * 40 + [RIGHT] * 20
    first_states, _ = run_episode(world, actions)
    np.testing.assert_array_equal(run_episode(world, actions)[0], first_states)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("car-racing", {"look": "purple"}, "green, red, blue, far"),
        ("car-racing", {"gravity": 3}, "look, rules"),
        ("lunar-lander", {"gravity": "24"}, "between -12 and 0"),
        ("lunar-lander", {"gravity": "heavy"}, "must be a number"),
    ],
)
def test_invalid_setting_raises(name, changes, message):
    with pytest.raises(sf.SurefootError, match=message):
        sf.make_world(name).vary(changes)


@pytest.mark.parametrize("gravity", [3, -3, "-3.0", "0.3x"])
def test_gravity_is_negative_in_every_notation(gravity):
    assert sf.make_world("lunar-lander").vary(gravity=gravity).settings["gravity"] == pytest.approx(-3)


def test_vary_keeps_the_action_repeat():
    world = sf.make_world("lunar-lander").with_action_repeat(4)
    varied = world.vary(look="red")
    assert (varied.action_repeat, varied.period, varied.episode_steps) == (
        4,
        world.period,
        world.episode_steps,
    )
