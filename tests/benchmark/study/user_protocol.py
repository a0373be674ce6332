"""A user's dataset and protocol. The score encodes which model and dataset the trial received."""

import numpy as np

import surefoot as sf


def collect_dataset(world, seed, directory):
    (directory / "marker").write_text(str(10 * seed))
    return sf.collect(world, 1000, seed=seed)


def run_trial(trial, scale=1, offset=0):
    """A negative `scale` returns one episode too many."""
    training = sf.load(trial.model).training
    identifier = training["seed"] + int((trial.data / "marker").read_text()) + training["updates"]
    rewards = np.full((1, trial.episodes + (scale < 0), 2), scale * identifier) + np.array([0, 2 * offset])
    return rewards, {"target_steps": 7}
