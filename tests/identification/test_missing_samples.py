"""Identification from a log that has lost half of its samples."""

from dataclasses import replace

import numpy as np
import pytest

import surefoot as sf
from surefoot.benchmark.log_corruption import corrupt_log


@pytest.fixture(scope="module")
def log(walker_model):
    return sf.record(walker_model.world.vary(gravity=17), walker_model.prompt("walk"), 4000)


def delete_half_of_rows(log, rng):
    """Return `log` without random rows, and with no timestamp or flag that marks the gaps."""
    is_retained = (rng.random(len(log)) < 0.5) | log.terminals
    arrays = {name: value[is_retained] for name, value in vars(log).items() if isinstance(value, np.ndarray)}
    return replace(log, **arrays)


@pytest.mark.parametrize("corruption", ["drop=0.5", "mask=0.5", "deleted"])
def test_half_of_log_identifies_same_gravity(walker_model, log, corruption):
    world = walker_model.world
    rng = np.random.default_rng(0)
    corrupted_log = (
        delete_half_of_rows(log, rng) if corruption == "deleted" else corrupt_log(log, world, corruption, rng)
    )
    twin = sf.identify(world, corrupted_log, knobs=["gravity", "friction"])
    assert twin.trusted
    assert {change.name: change.value for change in twin.changes} == {"gravity": pytest.approx(17, rel=2e-3)}
