from pathlib import Path

import numpy as np
import pytest

import surefoot as sf
from surefoot.evaluation.rollout import collect_rollout
from surefoot.policies.exploration import CorrelatedRandomPolicy
from surefoot.policies.foundation.dynamics_ranges import DynamicsRanges
from surefoot.policies.foundation.randomization_config import get_parameter_name

ROBOT_PATHS = sorted((Path(__file__).parents[2] / "worlds" / "robots").glob("*.xml"))


@pytest.mark.parametrize("world_name", ["walker", *ROBOT_PATHS], ids=lambda name: Path(name).stem)
def test_sampled_dynamics_vary_every_parameter_within_range_and_simulate(world_name):
    world = sf.make_world(world_name)
    parameters = world.dynamics_parameters
    rng = np.random.default_rng(0)
    ranges = DynamicsRanges.from_world(world)
    dynamics = ranges.sample_dynamics(rng, 2000)

    is_changed = (dynamics != world.dynamics).any(axis=0)
    changed_names = {get_parameter_name(name) for name in np.array(parameters.names)[is_changed]}
    expected_names = {
        name
        for name, parameter in parameters.by_name.items()
        if np.isfinite(parameter.nominal).any() and not name.endswith("_y")
        if name not in ("gravity", "kd") or parameter.nominal.any()  # their ranges are factors
    }
    assert changed_names >= expected_names
    assert not ranges.find_out_of_range(dynamics, tolerance=1e-9).any()

    contexts = ranges.context(dynamics)
    assert np.abs(contexts).max() <= 1
    assert contexts.any(axis=0).all()
    assert not ranges.context(world.dynamics).any()

    policy = CorrelatedRandomPolicy(world, rng)
    initial_states = world.sample_initial_states(rng, 32)
    assert not collect_rollout(world.with_dynamics(dynamics[:32]), policy, initial_states, 10).diverged.any()


def test_decode_context_recovers_dynamics(arm):
    ranges = DynamicsRanges.from_world(arm)
    varied_world = arm.vary({"gravity": 20, "mass": "1.5x", "strength.elbow": 0.5, "delay": 0.01})
    decoded = ranges.decode_context(arm, ranges.context(varied_world.dynamics))
    expected = {
        "gravity": 20,
        "mass": 1.5 * 0.65,
        "strength.elbow": 0.5,
        "strength.shoulder": 1,
        "delay": 0.01,
    }
    assert {name: decoded[name][0] for name in expected} == pytest.approx(expected, rel=1e-5)


def test_override_sets_bounds_and_probability(arm):
    ranges = DynamicsRanges.from_world(arm, ["gravity = 0.5x .. 40 @ 0.8"])
    gravity = ranges.sample_dynamics(np.random.default_rng(0), 5000)[:, 0]
    assert (gravity.min(), gravity.max()) == pytest.approx((4.905, 40), rel=0.03)
    assert np.mean(gravity != 9.81) == pytest.approx(0.8, rel=0.03)


def test_bundled_walker_ranges_exclude_largest_benchmark_shifts():
    model = sf.load("walker")
    for changes, is_out_of_range in [
        ({"gravity": 44}, True),
        ({"friction": 18}, True),
        ({"gravity": 34, "friction": 8}, False),
    ]:
        dynamics = model.world.vary(changes).dynamics
        assert model.dynamics_ranges.find_out_of_range(dynamics).any() == is_out_of_range
