"""The evaluation steps that adaptation cells and protocol cells share."""

import numpy as np

from surefoot.common.storage import Record
from surefoot.worlds.base import World

EVALUATION_SEED_OFFSET = 1000  # so that a cell's evaluation episodes differ from those of its log
SUCCESS_THRESHOLD = 0.999
STEP_COUNT_KEYS = ("simulator_steps", "target_steps", "live_steps")


def sample_evaluation_states(world: World, cell_seed: int, num_episodes: int) -> np.ndarray:
    """Return the initial states on which every method with this seed is evaluated."""
    rng = np.random.default_rng(EVALUATION_SEED_OFFSET + cell_seed)
    return world.sample_initial_states(rng, num_episodes)


def make_cell_record(rewards: np.ndarray, evidence: Record) -> Record:
    """Return a cell's cached result. `rewards` is (steps, episodes, ...), and further axes are averaged."""
    returns = rewards.sum(axis=0).reshape(rewards.shape[1], -1).mean(axis=1)
    return {
        "returns": returns.round(2).tolist(),
        "success": float(np.mean(rewards.max(axis=0) > SUCCESS_THRESHOLD)),
        "peak": float(rewards.max(axis=0).mean()),
        "given": [str(resource) for resource in evidence.get("given", [])],
        "seconds": round(float(evidence.get("seconds", 0)), 3),
        **{key: int(evidence[key]) for key in STEP_COUNT_KEYS if key in evidence},
        **({"adapted": bool(evidence["adapted"])} if "adapted" in evidence else {}),
    }
