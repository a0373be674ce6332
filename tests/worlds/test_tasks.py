"""Goals as rewards."""

import numpy as np
import pytest

import surefoot as sf
from surefoot.common.signals import Signals


def test_goal_reward_falls_to_one_tenth_at_within(arm):
    name = arm.observation[0]
    reward = sf.Goal({name: 1}, within=0.25).to_reward(arm)
    np.testing.assert_allclose(reward(Signals({name: 0}, np.array([[1], [1.25]]))), [1, 0.1], rtol=1e-6)


@pytest.mark.parametrize("within", [0, -1, np.nan, np.inf, "0.1"])
def test_invalid_goal_within_raises(within):
    with pytest.raises(sf.SurefootError, match="must be a finite number above 0"):
        sf.Goal(height=1, within=within)
