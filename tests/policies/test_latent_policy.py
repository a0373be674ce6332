import numpy as np
import pytest

import surefoot as sf


def test_predict_accepts_single_and_batched_observations(walker_model):
    policy = walker_model.prompt("walk")
    assert policy.predict(np.zeros((2, 24)))[0].shape == (2, 6)
    assert policy.predict(np.zeros(24))[0].shape == (6,)


def test_predict_with_wrong_obs_dim_raises(walker_model):
    with pytest.raises(sf.SurefootError, match=r"\(num_envs, 24\)"):
        walker_model.prompt("walk").predict(np.zeros(23))
