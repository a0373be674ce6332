"""The parts of on-policy training, against exact answers."""

import itertools

import numpy as np
import pytest

import surefoot as sf
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.training.control.costs import compute_gait_phases
from surefoot.training.control.fast_physics import create_fast_env
from surefoot.training.control.mirror import find_actor_mirror
from surefoot.training.control.randomization import create_hardware_ranges, sample_hardware_dynamics


@pytest.fixture(scope="module")
def go2_model():
    return sf.load("go2")


@pytest.mark.parametrize(
    ("positions", "expected"),
    [
        ([[0, 1], [0, -1]], [1, 0]),
        ([[1, 1], [1, -1], [-1, 1], [-1, -1]], [1, 0, 0, 1]),
        ([[1, 1], [0, 1], [-1, 1], [1, -1], [0, -1], [-1, -1]], [1, 0, 1, 0, 1, 0]),
    ],
    ids=["walk", "trot", "tripod"],
)
def test_gait_phases_alternate(positions, expected):
    np.testing.assert_allclose(compute_gait_phases(np.array(positions)), np.pi * np.array(expected))


def test_symmetrized_actor_is_equivariant(go2_model):
    mirror = find_actor_mirror(
        go2_model.world, go2_model.stages, go2_model.dynamics_ranges, go2_model.sample.next_states
    )
    rng = np.random.default_rng(0)
    sizes = [len(mirror.input_offset), 8, 8, 12]
    layers = [(rng.normal(size=shape), rng.normal(size=shape[1])) for shape in itertools.pairwise(sizes)]
    actor = mirror.symmetrize_mlp(NumpyMLP(tuple(layers)))
    inputs = rng.normal(size=(5, sizes[0]))
    mirrored_outputs = actor(inputs @ mirror.input_matrix + mirror.input_offset)
    np.testing.assert_allclose(mirrored_outputs, actor(inputs) @ mirror.output_matrix, atol=0.05, rtol=0.01)
    left_hip, right_hip = (go2_model.world.actions.index(f"{leg}_hip.ctrl") for leg in ("FL", "FR"))
    assert mirror.output_matrix[left_hip, right_hip] == -1


@pytest.mark.parametrize("changes", [{}, {"mass.base": 15, "strength": 0.8}])
def test_fast_physics_stands_like_the_full_model(go2_model, changes):
    world = go2_model.world.vary(changes)
    states = world.sample_initial_states(np.random.default_rng(0), 2)
    final_states = []
    for env in (world.create_env(2), create_fast_env(world, np.tile(world.dynamics, (2, 1)))):
        env.reset(states)
        actions = env.compute_hold_actions()
        final_states.append([env.step(actions).states for _ in range(50)][-1])
    np.testing.assert_allclose(final_states[0][:, 2], final_states[1][:, 2], atol=0.003)


def test_fast_physics_of_a_one_iteration_solver_does_not_diverge():
    world = sf.make_world("go2")
    spec = world.build_spec()
    spec.option.iterations = 1
    world = world.with_spec(spec)
    env = create_fast_env(world, np.tile(world.dynamics, (4, 1)))
    rng = np.random.default_rng(0)
    env.reset(world.sample_initial_states(rng, 4))
    actions = env.compute_hold_actions()
    heights = np.array([env.step(rng.normal(actions, 0.1)).states[:, 2] for _ in range(50)])
    assert not env.diverged.any()
    assert 0.15 < heights.min() < heights.max() < 0.4


def test_sampled_dynamics_cover_payloads_within_ranges(go2_model):
    world = go2_model.world
    ranges = create_hardware_ranges(world, ["delay=0..0.1"])
    dynamics = sample_hardware_dynamics(ranges, np.random.default_rng(0), 2000, np.ones((2000, 1)))
    names = world.dynamics_parameters.names
    assert not ranges.find_out_of_range(dynamics, tolerance=1e-9).any()
    assert np.mean(dynamics[:, names.index("mass.base")] > 6.9 + 6) > 0.15
    assert dynamics[:, names.index("delay")].max() > 0.08
    assert np.ptp(dynamics[:, names.index("gravity")]) == 0
