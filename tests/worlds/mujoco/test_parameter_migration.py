"""Dynamics saved in version 1 keep their physics and their contexts.

The fixture is a run that release 0.1 saved. Its robot has feet with priority and a friction of 0.6 on a floor
of 1, and actuators with a damping of 0.5 and an armature of 0.02. It was trained with
`vary({"friction": 1.5, "damping.front": 0.5, "armature": 0.03})` and `--randomise friction=1.2..3`.
The expected values are what that release computed.
"""

import shutil
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import surefoot as sf

SAVED_RUN = Path(__file__).parents[2] / "saved" / "format-1" / "legged"
CONTEXTS = [  # a change in current values, its context entry, the entry's value, and its reading
    ({"friction": "2x"}, "friction", 0.4150375, 1.2),
    ({"damping.front": 0.75, "damping.rear": 0.51}, "damping", -0.2426729, 0.6732336),
    ({"armature": 0.07}, "armature", 0.4158381, 0.0700042),
]


def assert_released_behavior(model):
    world = model.world
    compiled = world.build_spec().compile()
    assert_allclose(compiled.geom_friction[:, 0], [1.5, 1.5, 0.9, 0.9])
    assert_allclose(compiled.dof_damping[6:] + compiled.actuator_damping, [1.0, 0.5])
    assert_allclose(compiled.dof_armature[6:] + compiled.actuator_armature, [0.05, 0.05])

    ranges = model.dynamics_ranges
    assert not ranges.context(world.dynamics).any()
    assert not ranges.find_out_of_range(world.dynamics).any()
    for changes, name, expected_value, expected_reading in CONTEXTS:
        context = ranges.context(world.vary(changes).dynamics)
        readings = ranges.decode_context(world, context)
        assert_allclose(context, [expected_value * (entry == name) for entry in readings], atol=1e-6)
        assert readings[name][0] == pytest.approx(expected_reading, abs=1e-6)
    for factor, is_outside in {1.1: True, 1.25: False, 2.9: False, 3.2: True}.items():
        assert ranges.find_out_of_range(world.vary(friction=f"{factor}x").dynamics).any() == is_outside


def test_version1_model_is_converted_once(tmp_path):
    model = sf.load(SAVED_RUN)
    assert_released_behavior(model)
    model.save(tmp_path / "model")
    assert_released_behavior(sf.load(tmp_path / "model"))


def test_version1_run_keeps_its_ranges_over_two_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "surefoot.training.pretraining.off_policy_runner.train_signature", lambda *_: ({}, 0.0)
    )
    monkeypatch.setattr("surefoot.training.pretraining.base_runner.train_belief", lambda *_: ({}, {}))
    output_directory = shutil.copytree(SAVED_RUN, tmp_path / "run")
    saved_world = sf.load(SAVED_RUN).world
    with pytest.raises(sf.SurefootError, match=r"another world \(friction=0.9 damping.front=1 armature"):
        sf.pretrain(saved_world.vary(friction=1.5), output_directory, resume=True, progress=False)

    nominal_world = saved_world.with_dynamics(saved_world.dynamics_parameters.nominal)
    world = nominal_world.vary({"friction": 0.9, "damping.front": 1, "armature": 0.05})
    for update_count in (4, 6):
        sf.pretrain(world, output_directory, steps=update_count, resume=True, progress=False)
        model = sf.load(output_directory)
        assert model.training["updates"] == update_count
        assert_released_behavior(model)
