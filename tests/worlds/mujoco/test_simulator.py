"""`Simulator`'s capabilities, and its handling of per-environment dynamics."""

import numpy as np
import pytest

from surefoot.common.errors import SurefootError
from surefoot.worlds.capabilities import HasDynamicsParameters, HasMujocoModel, SupportsActionRepeat


@pytest.mark.parametrize("protocol", [HasMujocoModel, HasDynamicsParameters, SupportsActionRepeat])
def test_simulator_satisfies_capability_protocol(harness, protocol):
    assert isinstance(harness.load_world("arm"), protocol)


def test_per_environment_dynamics_errors_give_batch_size(harness):
    world = harness.load_world("arm")
    batched_world = world.with_dynamics(np.tile(world.dynamics, (3, 1)))
    with pytest.raises(SurefootError, match="dynamics for 3 environments, but num_envs is 2"):
        batched_world.create_env(2)
    with pytest.raises(SurefootError, match="dynamics for 3 environments and cannot be written"):
        batched_world.build_spec()
