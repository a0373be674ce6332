"""Conversion of a log of observations and actions to episodes.

For a world without a physics state, the observation is the state, with the reward for a Gymnasium
environment. For an MJCF world, the episodes have no state.
"""

import numpy as np

from surefoot.common.episodes import Episodes
from surefoot.common.errors import SurefootError
from surefoot.logs.log import Channels, Log
from surefoot.logs.preprocessing import discontinuities, gaps
from surefoot.logs.preprocessing.channel_matching import COLUMN_MAP_HINT, check_magnitudes, match_channels
from surefoot.worlds.base import World
from surefoot.worlds.capabilities import HasMujocoModel

MAX_PERIOD_ERROR = 0.1  # relative
MIN_RESET_FRACTION = 0.6  # of the observation's entries, that must jump at once


def bind_observation_log(log: Log, world: World) -> Episodes:
    """Return `log` as episodes, row for row. Observations are opaque here, so they are never interpolated."""
    layout = {} if world.has_physics_state else world.state_layout
    observations, actions = _stack_channels(log, world, layout.get("observation"))
    is_measured = ~np.isnan(observations).any(axis=1)
    if isinstance(world, HasMujocoModel):
        is_measured &= ~discontinuities.find_zero_filled_rows(log, observations.T)
        is_limited = world.model.actuator_ctrllimited.astype(bool)
        actions = np.where(is_limited, np.clip(actions, *world.model.actuator_ctrlrange.T), actions)
    interval = log.compute_sample_interval() or world.period
    if abs(interval / world.period - 1) > MAX_PERIOD_ERROR:
        raise SurefootError(
            f"{log.name} has a row every {interval:g} s, but {world.name} steps every {world.period:g} s; "
            "only logs of an MJCF world's full state can be resampled"
        )
    time, _ = gaps.compute_monotonic_time(log, world.period)
    is_continuous = is_measured[:-1] & is_measured[1:] & ~np.isnan(actions[:-1]).any(axis=1)
    is_continuous &= np.diff(time) < 1.5 * interval
    notes = list(log.notes)
    if len(gap_rows := np.flatnonzero(~is_continuous & ~log.terminals[:-1])):
        notes.append(f"split at gaps in the data after {log.format_rows(gap_rows)}")
    is_continuous &= ~log.terminals[:-1]
    # Contacts also make observations jump, so resets are detected only in a log that has no done flags.
    if log.terminals.sum() == 1 and log.format != "episodes" and is_continuous.any():
        reset_rows = _find_resets(observations, is_continuous)
        if len(reset_rows):
            notes.append(
                f"split where observations jump with no done flag, after {log.format_rows(reset_rows)}"
            )
            is_continuous[reset_rows] = False
    if not is_continuous.any():
        raise gaps.make_no_transitions_error(log)

    first_rows, last_rows = gaps.compute_segment_bounds(is_continuous)
    rows = np.arange(len(log))
    is_in_segment = first_rows < last_rows
    rewards = np.where(rows == first_rows, 0.0, log.channels.get("reward", np.nan))
    if "reward" in layout and (missing_count := int(np.isnan(rewards[is_in_segment]).sum())):
        notes.append(
            f"the environment's reward was not logged in {missing_count:,} rows, so tasks cannot use it"
        )
    terminals = (rows == last_rows)[is_in_segment]
    states = np.column_stack([observations, rewards])[is_in_segment, : sum(layout.values())]
    actions = np.where(terminals[:, None], 0, actions[is_in_segment]).astype(np.float32)
    if layout:
        observations = world.compute_signals(states, np.roll(actions, 1, axis=0)).stack(world.observation)
    else:
        observations = observations[is_in_segment].astype(np.float32)
    absorbing = log.absorbing[is_in_segment] & world.has_terminal_states
    return Episodes(observations, actions, states, terminals, absorbing, layout, world.period, tuple(notes))


def _stack_channels(log: Log, world: World, obs_dim: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the observations (rows, obs_dim) and actions (rows, action_dim), NaN where not measured.

    With `obs_dim`, the observation channels are `obs[i]`; otherwise they are `world.observation`.
    """
    obs_names = world.observation if obs_dim is None else [f"obs[{index}]" for index in range(obs_dim)]
    if world.is_discrete:
        action_channels = _match_discrete_actions(log, world)
    else:
        action_channels = match_channels(log, "action", world.actions, world.name)
    logged_dim = log.get_array_dim("obs")
    has_goal = logged_dim == len(obs_names) + world.logged_goal_dim
    goal_names = [f"obs[{index}]" for index in range(len(obs_names), logged_dim)] if has_goal else []
    channels = match_channels(log, "obs", [*obs_names, *goal_names], world.name) | action_channels
    if missing_names := [name for name in (*obs_names, *world.actions) if name not in channels]:
        raise log.make_missing_channels_error(missing_names, COLUMN_MAP_HINT)
    check_magnitudes(log, channels | {"reward": log.channels.get("reward", np.zeros(1))}, world.actions)
    observations = np.stack([channels[name] for name in obs_names], axis=1)
    return observations, np.stack([channels[name] for name in world.actions], axis=1)


def _find_resets(observations: np.ndarray, is_continuous: np.ndarray) -> np.ndarray:
    """Return the rows after which most entries of the observation jump."""
    changes = np.nan_to_num(np.diff(observations, axis=0))
    tolerances = discontinuities.estimate_max_displacements(changes, is_continuous)
    is_jump = discontinuities.find_jumps(changes, np.zeros(1), tolerances, is_continuous)
    return np.flatnonzero(is_jump.mean(axis=1) > MIN_RESET_FRACTION)


def _match_discrete_actions(log: Log, world: World) -> Channels:
    """Return one-hot action channels from logged indices or one-hot rows, NaN where not measured."""
    if log.get_array_dim("action") == 1:
        indices = log.channels["action[0]"] - world.discrete_action_start
        # Adding 0 * indices propagates NaN.
        channels = {name: (indices == index) + 0 * indices for index, name in enumerate(world.actions)}
    else:
        channels = match_channels(log, "action", world.actions, world.name)
    if len(channels) == len(world.actions):
        actions = np.stack([*channels.values()], axis=1)
        is_one_hot = ((actions == 1).sum(axis=1) == 1) & ((actions != 0).sum(axis=1) == 1)
        invalid_rows = np.flatnonzero(~is_one_hot & ~log.terminals & ~np.isnan(actions).any(axis=1))
        if len(invalid_rows):
            raise SurefootError(
                f"in {log.name}, the action of {log.format_rows(invalid_rows)} is not one of the "
                f"{len(channels)} discrete actions; log its index, from {world.discrete_action_start}, "
                "or a one-hot row"
            )
    return channels
