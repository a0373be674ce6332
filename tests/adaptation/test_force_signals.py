"""Force sensors depend on the unknown dynamics, so adaptation cannot recompute them from logged states."""

from dataclasses import replace

import numpy as np

import surefoot as sf
from surefoot.logs.preprocessing import bind_logs
from surefoot.policies.belief_encoder import extract_transition_features


def test_logged_forces_are_preserved_and_ignored_by_encoder_and_belief():
    model = sf.load("quadruped")
    world = model.world
    is_state_derived = world.is_state_derived(world.observation)
    assert (~is_state_derived).sum() == 27
    log = sf.record(world.vary(gravity=30), model.prompt("walk"), 100)
    np.testing.assert_allclose(bind_logs(log, world).observations, log.observations, atol=1e-4)

    critic_obs = world.compute_signals(log.states, log.actions).stack(world.critic_observation)
    masked_critic_obs = critic_obs * world.is_state_derived(world.critic_observation)
    np.testing.assert_array_equal(model.encoder(critic_obs), model.encoder(masked_critic_obs))

    masked_log = replace(log, observations=log.observations * is_state_derived)
    np.testing.assert_allclose(
        model.belief.compute_evidence(extract_transition_features(masked_log)),
        model.belief.compute_evidence(extract_transition_features(log)),
        atol=1e-4,
    )
