from types import SimpleNamespace

import numpy as np

import surefoot as sf
from surefoot.identification.objective import ShootingEstimate
from surefoot.identification.parameter_space import ParameterSpace
from surefoot.identification.sparse_fit import _remove_force_scale


def test_common_factor_of_mass_and_strength_is_removed_without_changing_the_motion():
    world = sf.make_world("go2")
    space = ParameterSpace(world, np.full(world.model.nu, 20.0), None)
    objective = SimpleNamespace(
        space=space,
        world=world,
        is_measured=np.ones(2 * world.model.nv, dtype=bool),
        compute_estimate=lambda parameters, start_offsets: ShootingEstimate(parameters, start_offsets, None),
    )
    parameters = np.zeros(len(space))
    parameters[[space.names.index("mass"), space.names.index("strength")]] = [1.0, 0.2]
    result = _remove_force_scale(objective, ShootingEstimate(parameters, None, None)).parameters
    np.testing.assert_allclose(result[[space.names.index("mass"), space.names.index("strength")]], [0, -0.4])

    env = world.with_dynamics(space.compute_dynamics(np.stack([parameters, result]))).create_env(2)
    env.reset(world.sample_initial_states(np.random.default_rng(0), 1).repeat(2, axis=0))
    actions = env.compute_hold_actions() + 0.2
    states = [env.step(actions).states for _ in range(10)][-1]
    np.testing.assert_allclose(states[0], states[1], atol=1e-4)
