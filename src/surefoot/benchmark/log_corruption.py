"""Simulated recording faults, for a shift's `log` entry: `drop=P`, `mask=P`, `noise=P` or `sensors=K`."""

from dataclasses import replace

import numpy as np

from surefoot.common.episodes import Episodes
from surefoot.common.errors import SurefootError, check_choice
from surefoot.worlds.base import World

MAX_AMOUNTS = {"drop": 1, "mask": 1, "noise": 1, "sensors": 100}  # by corruption kind
RELATIVE_NOISE_STD = 0.5  # for `noise`, relative to each channel's standard deviation
SENSOR_NOISE_STDS = {"qpos": 0.005, "qvel": 0.1}  # for `sensors=1`


def parse_corruption(corruption: str) -> tuple[str, float]:
    """Return the kind and the amount of `KIND=AMOUNT`."""
    kind, _, amount_text = (token.strip() for token in corruption.lower().partition("="))
    check_choice("log corruption", kind, MAX_AMOUNTS)
    try:
        amount = float(amount_text)
    except ValueError:
        amount = np.nan
    if not 0 <= amount <= MAX_AMOUNTS[kind]:
        raise SurefootError(
            f"log = {corruption!r} needs a number between 0 and {MAX_AMOUNTS[kind]}, such as {kind}=0.5"
        )
    return kind, amount


def corrupt_log(log: Episodes, world: World, corruption: str, rng: np.random.Generator) -> Episodes:
    """Return a corrupted copy of `log`.

    `drop`, `mask` and `noise` follow the Found-adapt paper. With probability P for each row, they discard
    its transition, set it to zero, or add Gaussian noise to it. `sensors` adds Gaussian noise of K times
    SENSOR_NOISE_STDS to every row.
    """
    kind, amount = parse_corruption(corruption)
    is_corrupted = rng.random(len(log)) < amount
    states = log.states
    actions = log.actions
    if kind == "drop":
        return replace(log, terminals=log.terminals | is_corrupted)
    if kind == "mask":
        states = np.where(is_corrupted[:, None], 0, states)
        actions = np.where(is_corrupted[:, None], 0, actions)
    else:
        if kind == "sensors":
            component_stds = [SENSOR_NOISE_STDS.get(name, 0.0) for name in log.state_layout]
            noise_stds = amount * np.repeat(component_stds, [*log.state_layout.values()])
        else:
            noise_stds = RELATIVE_NOISE_STD * states.std(axis=0) * is_corrupted[:, None]
        states = states + noise_stds * rng.normal(size=states.shape)
    observations = world.compute_signals(states, actions).stack(world.observation)
    return replace(log, states=states, actions=actions, observations=observations)
