"""Adaptation of a model with stages, whose arm sags under a load because it ignores its context."""

from dataclasses import replace

import numpy as np
import pytest

import surefoot as sf
from surefoot.policies.foundation.dynamics_ranges import DynamicsRanges
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.training.pretraining.belief_stage import train_belief

TASK = sf.Reward("near(shoulder.pos, angle, 0.4)", commands={"angle": (-0.6, 0.6)})


@pytest.fixture(scope="module")
def loaded_world(stage_model):
    return stage_model.world.vary(mass="1.4x")


@pytest.fixture(scope="module")
def log(stage_model, loaded_world):
    return sf.record(loaded_world, stage_model.prompt(TASK), 400)


@pytest.fixture(scope="module")
def belief_model(stage_model):
    """`stage_model` with the context of randomized dynamics, which its actor ignores, and a belief."""
    ranges = DynamicsRanges.from_world(stage_model.world, ["mass=0.6x..1.6x@1"])
    weight, bias = stage_model.actor.layers[0]
    actor = NumpyMLP(((np.pad(weight[:-1], ((0, ranges.context_dim), (0, 0))), bias),))
    model = replace(stage_model, actor=actor, training=stage_model.training | {"context": "known"})
    settings = sf.PretrainSettings(belief=sf.BeliefSettings(window=40))
    belief, _ = train_belief(model, settings, ranges, 0, 250)
    return replace(model, components={"ranges": ranges.to_arrays(), "belief": belief})


def test_search_cancels_sag_for_every_command(stage_model, loaded_world, log, tmp_path):
    twin = sf.identify(stage_model.world, log, knobs=["mass"])
    policy = sf.adapt(stage_model, log, TASK, twin=twin)
    assert policy.evidence["adapted"]
    assert policy.actor is stage_model.actor
    assert "Corrections of the setpoints:" in str(policy)
    policy.save(tmp_path / "adapted")
    for angle in (-0.5, 0.5):
        errors = []
        for candidate in (stage_model.prompt(TASK), sf.load_policy(tmp_path / "adapted")):
            env = loaded_world.create_env(1)
            result = env.reset(np.zeros((1, 4)))
            memory = None
            for _ in range(100):
                targets, memory = candidate.step(result.states, memory, command=[angle])
                result = env.step(targets)
            errors.append(abs(result.states[0, 0] - angle))
        assert errors[0] > 0.2
        assert errors[1] < 0.05


def test_belief_infers_mass_from_noisy_onboard_observations(belief_model):
    masses = []
    for factor in (0.7, 1.5):
        log = sf.record(belief_model.world.vary(mass=f"{factor}x"), belief_model.prompt(TASK), 300)
        policy = sf.adapt(belief_model, log, TASK, method="online")
        assert isinstance(policy, sf.OnlinePolicy)
        assert policy.stages is belief_model.stages
        masses.append(policy.evidence["believed"]["mass"]["value"])
    assert masses[0] < 0.65 < masses[1]  # the nominal mass, in kg


@pytest.mark.parametrize("method", ["gat", "ugat", "pad"])
def test_action_correcting_baselines_are_refused(stage_model, log, method):
    with pytest.raises(sf.SurefootError, match="bypass the rate limit"):
        sf.adapt(stage_model, log, "near(shoulder.pos, 0.5, 0.4)", method=method)
