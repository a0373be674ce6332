"""Estimation of the entries of a state that a log lacks, samples at other times, or wraps."""

import numpy as np

from surefoot.common.errors import format_names
from surefoot.logs.log import Channels
from surefoot.logs.preprocessing import gaps
from surefoot.logs.preprocessing.joint_geometry import JointLayout
from surefoot.logs.preprocessing.rotations import (
    interpolate_quaternions,
    may_be_wrapped,
    round_to_revolutions,
)

# On each side of a row. Over a shorter time, encoder quantization dominates a finite difference.
DIFFERENCE_SECONDS = 0.004


def assemble_states(
    layout: JointLayout, channels: Channels, time: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Return the (len(rows), state_dim) states at the log's `rows`, NaN where there is no channel.

    A channel with no sample in a row is interpolated. `channels` and `time` have one value for each log row.
    """
    states = np.full((len(rows), len(layout.state_names)), np.nan, order="F")
    vector_indices = {index + offset for index in layout.quaternion_dofs for offset in (1, 2, 3)}
    for index, name in enumerate(layout.state_names):
        if name not in channels or index in vector_indices:  # a quaternion is handled whole, at its w
            continue
        is_quaternion = index in layout.quaternion_dofs
        block = slice(index, index + (4 if is_quaternion else 1))
        values = np.stack([channels[block_name] for block_name in layout.state_names[block]], axis=1)
        states[:, block] = values[rows]
        is_measured = ~np.isnan(values).any(axis=1)
        is_blank = ~is_measured[rows]
        if not is_blank.any():
            continue
        blank_rows = rows[is_blank]
        previous_rows, next_rows = (
            indices[blank_rows] for indices in gaps.find_neighbor_samples(is_measured)
        )
        durations = np.maximum(time[next_rows] - time[previous_rows], 1e-12)
        fractions = np.clip((time[blank_rows] - time[previous_rows]) / durations, 0, 1)
        if is_quaternion:
            states[is_blank, block] = interpolate_quaternions(
                values[previous_rows], values[next_rows], fractions
            )
            continue
        changes = values[next_rows] - values[previous_rows]
        if index in layout.hinge_indices and may_be_wrapped(values):
            changes = changes - round_to_revolutions(changes)
        states[is_blank, block] = values[previous_rows] + fractions[:, None] * changes
    return states


def unwrap_angles(
    layout: JointLayout, states: np.ndarray, wraps: dict[int, np.ndarray], is_continuous: np.ndarray
) -> list[str]:
    """Make the angles in `states` continuous within each segment, in place, and return notes.

    A limited joint is also shifted by whole revolutions into its range. `wraps` gives, by qpos index, the
    (rows - 1,) multiple of 2 pi that the angle jumps by in each transition.
    """
    first_rows, _ = gaps.compute_segment_bounds(is_continuous)
    unwrapped_names = []
    for index, jumps in wraps.items():
        lower_bound, upper_bound = layout.ranges.get(index, (-np.inf, np.inf))
        if upper_bound - lower_bound < 2 * np.pi:
            shifts = round_to_revolutions(states[:, index] - (lower_bound + upper_bound) / 2)
        else:
            totals = gaps.compute_prefix_sums(jumps * is_continuous)
            start_angles = states[first_rows, index]
            shifts = totals - totals[first_rows]
            shifts += round_to_revolutions(start_angles - np.clip(start_angles, lower_bound, upper_bound))
        if shifts.any():
            states[:, index] -= shifts
            unwrapped_names.append(layout.state_names[index])
    return [f"unwrapped the angles {format_names(unwrapped_names)}"] if unwrapped_names else []


def fill_unmeasured_states(
    layout: JointLayout,
    states: np.ndarray,
    time: np.ndarray,
    displacements: np.ndarray,
    expected_displacements: np.ndarray,
    is_continuous: np.ndarray,
    sample_interval: float,
) -> list[str]:
    """Fill the NaN columns of `states` in place, and return notes.

    A velocity is the central difference of `displacements`, which come from the positions. A position is the
    sum of `expected_displacements`, which come from the velocities. Both are (rows - 1, nv).
    """
    first_rows, last_rows = gaps.compute_segment_bounds(is_continuous)
    rows = np.arange(len(states))
    half_width = max(1, round(DIFFERENCE_SECONDS / sample_interval))
    start_rows = np.maximum(rows - half_width, first_rows)
    end_rows = np.minimum(rows + half_width, last_rows)
    integrated_names = []
    differentiated_names = []
    for index in np.flatnonzero(np.isnan(states[0])).tolist():
        if index < layout.nq:
            totals = gaps.compute_prefix_sums(
                expected_displacements[:, layout.scalar_dofs[index]] * is_continuous
            )
            states[:, index] = totals - totals[first_rows]
            integrated_names.append(layout.state_names[index])
        else:
            totals = gaps.compute_prefix_sums(displacements[:, index - layout.nq] * is_continuous)
            durations = np.maximum(time[end_rows] - time[start_rows], 1e-12)
            states[:, index] = (totals[end_rows] - totals[start_rows]) / durations
            differentiated_names.append(layout.state_names[index])
    methods = {
        "integrated from velocities": integrated_names,
        "estimated from positions": differentiated_names,
    }
    return [f"not measured, so {method}: {format_names(names)}" for method, names in methods.items() if names]
