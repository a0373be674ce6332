"""A Stable-Baselines3 agent is never silently stitched without its VecNormalize."""

import copy

import gymnasium
import numpy as np
import pytest
import stable_baselines3 as sb3
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import surefoot as sf
from surefoot.stitching.sb3_normalization import resolve_normalization

SCALES = np.float32([0.1, 1, 10])
ANCHORS = SCALES * np.random.default_rng(0).standard_normal((60, 3), np.float32)
OPTIONS = {
    sb3.PPO: {"n_steps": 64, "n_epochs": 1, "batch_size": 4},
    sb3.TD3: {"learning_starts": 52, "buffer_size": 64},
}


class NoiseEnv(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,))
    action_space = gymnasium.spaces.Box(np.float32([-1, 0.5]), np.float32([1, 2]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(np.zeros(2))[0], {}

    def step(self, action):
        obs = SCALES * self.np_random.standard_normal(3, np.float32)
        return obs, float(self.np_random.normal()), False, False, {}


def train_model(algorithm, directory, **normalization):
    """Return the trained model, and the same model after it is saved and loaded."""
    env = DummyVecEnv([NoiseEnv])
    env = VecNormalize(env, **normalization) if normalization else env
    model = algorithm("MlpPolicy", env, seed=0, policy_kwargs={"net_arch": [32, 8]}, **OPTIONS[algorithm])
    model.learn(64).save(directory / "model.zip")
    return model, algorithm.load(directory / "model.zip")


@pytest.mark.parametrize("algorithm", OPTIONS)
def test_lost_normalization_is_rejected_or_recovered(algorithm, tmp_path):
    model, loaded = train_model(algorithm, tmp_path, norm_obs=True)
    for agent in (loaded, loaded.policy, copy.deepcopy(loaded.policy)):
        with pytest.raises(sf.SurefootError, match=r"encoder_normalization=VecNormalize\.load"):
            sf.stitch(agent, model, (ANCHORS, ANCHORS))
    assert resolve_normalization(loaded, False, ANCHORS, "encoder") == (None, ())

    vec_normalize = model.get_vec_normalize_env()
    policy = sf.stitch(
        model.policy, loaded, (ANCHORS, ANCHORS), map="naive", controller_normalization=vec_normalize
    )
    expected = model.predict(vec_normalize.normalize_obs(ANCHORS), deterministic=True)[0]
    np.testing.assert_allclose(policy.predict(ANCHORS)[0], expected, atol=1e-5)
    assert policy.predict(np.full(3, np.nan))[0].tolist() == [0, 0.5]

    for value, message in ((VecNormalize(DummyVecEnv([NoiseEnv])), "no statistics"), ("a.pkl", "not a str")):
        with pytest.raises(sf.SurefootError, match=message):
            sf.stitch(loaded, model, (ANCHORS, ANCHORS), encoder_normalization=value)


@pytest.mark.parametrize(
    ("algorithm", "normalization", "note_count"),
    [(sb3.PPO, {}, 0), (sb3.PPO, {"norm_obs": False}, 1), (sb3.TD3, {}, 1)],
)
def test_model_trained_on_raw_observations_is_accepted(algorithm, normalization, note_count, tmp_path):
    model, loaded = train_model(algorithm, tmp_path, **normalization)
    policy = sf.stitch(model, loaded.policy, (ANCHORS, ANCHORS), map="naive")
    expected = model.predict(ANCHORS, deterministic=True)[0]
    np.testing.assert_allclose(policy.predict(ANCHORS)[0], expected, atol=1e-5)
    assert str(policy).count("is assumed to take raw observations") == note_count
