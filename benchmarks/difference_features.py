"""How much of each Walker reward any latent can represent, on difference features and on state features.

    python benchmarks/difference_features.py MODEL

MODEL is the directory that the grid `difference` trains. Both kinds of features come from its one encoder.
"""

import sys

import numpy as np
from measuring import WALKER_TASKS, print_hardware, print_record, summarize_samples

import surefoot as sf
from surefoot.policies.foundation.reward_regression import compute_held_out_r2
from surefoot.policies.foundation.transitions import Transitions
from surefoot.worlds.tasks import resolve_reward

GRAVITIES = (9.81, 15, 24, 34, 44)
LOG_STEPS = 50_000  # ten times the log of an adapter
SEEDS = range(3)


def measure_fits(model, gravity, seed):
    """Return the mean held-out R^2 of the four rewards on a varied log: on differences, and on states."""
    log = sf.collect(model.world.vary(gravity=gravity), LOG_STEPS, model=model, seed=seed)
    transitions = model.embed_transitions(Transitions.from_episodes(log))
    rewards = [resolve_reward(task, model.world)(transitions.signals) for task in WALKER_TASKS]
    state_features = transitions.embeddings - transitions.embeddings.mean(axis=0)
    return [
        np.mean([compute_held_out_r2(features, values) for values in rewards])
        for features in (transitions.features, state_features)
    ]


def main(model_path):
    model = sf.load(model_path)
    for gravity in GRAVITIES:
        differences, states = zip(*(measure_fits(model, gravity, seed) for seed in SEEDS), strict=True)
        print_record(
            gravity=gravity,
            difference_r2=summarize_samples(differences, 3),
            state_r2=summarize_samples(states, 3),
        )
    print_hardware()


if __name__ == "__main__":
    main(*sys.argv[1:])
