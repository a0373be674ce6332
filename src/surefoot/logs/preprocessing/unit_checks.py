"""Checks that a log is in radians, meters and seconds, with the model's signs and zero positions."""

import numpy as np

from surefoot.common.errors import SurefootError, format_names
from surefoot.logs.log import Log
from surefoot.logs.preprocessing.gaps import compute_prefix_sums, find_neighbor_samples
from surefoot.logs.preprocessing.joint_geometry import JointLayout
from surefoot.logs.preprocessing.quaternion_order import check_quaternion_order
from surefoot.logs.preprocessing.rotations import may_be_wrapped, round_to_revolutions
from surefoot.worlds.mujoco.simulator import Simulator

MAX_SPEED = 100.0  # rad/s or m/s, at the 95th percentile
WINDOW_SECONDS = 0.02  # long enough for a displacement to exceed encoder quantization
MIN_WINDOW_COUNT = 20
DEGREES_HINT = 'if it is in degrees, give it unit = "deg" in the column map'
MILLIMETERS_HINT = 'if it is in millimeters, give it unit = "mm" in the column map'
PERCENT_HINT = (
    "if it is on LeRobot's scale of -100..100 over the joint's range (0..100 for a gripper), "
    'give it unit = "-100..100" or "0..100" in the column map'
)
# By the ratio of a position's displacement to its integrated velocity.
_UNIT_HINTS = {
    180 / np.pi: 'the position seems to be in degrees, so give it unit = "deg"',
    np.pi / 180: 'the velocity seems to be in degrees, so give it unit = "deg/s"',
    np.pi / 30: 'the velocity seems to be in rpm, so give it unit = "rpm"',
    1e3: 'the position seems to be in millimeters, so give it unit = "mm"',
    1e-3: 'the time seems to be in milliseconds, so give it unit = "ms"',
}
MAX_PERCENT = 105.0  # a calibrated range can be exceeded slightly
MAX_CLIPPED_FRACTION = 0.5  # of rows
# Excess over ctrlrange, as a fraction of its width, that saturation explains. A torque controller overshoots
# its limit much further than a position target does.
SERVO_MARGIN = 0.1
MOTOR_MARGIN = 0.5
MAX_TARGET_RATIO = 8.0  # standard deviation of a servo's target over that of its joint's position
MIN_DISPLACEMENT = 0.02  # rad or m that a constant velocity must leave unexplained
MIN_MOVING_FRACTION = 0.02  # of steps; a position that changes only at resets is not moving


def check_position_ranges(log: Log, layout: JointLayout, states: np.ndarray) -> None:
    """Raise `SurefootError` if a joint is often far outside its range. Soft limits allow a small excess."""
    for qpos_index, (lower_bound, upper_bound) in layout.ranges.items():
        positions = states[:, qpos_index]
        is_hinge = qpos_index in layout.hinge_indices
        offsets = positions - (lower_bound + upper_bound) / 2
        if is_hinge and may_be_wrapped(positions) and np.abs(positions).max() < 2.1 * np.pi:
            offsets = offsets - round_to_revolutions(offsets)
        margin = 1.0 if is_hinge else upper_bound - lower_bound + 0.1
        if np.mean(np.abs(offsets) > (upper_bound - lower_bound) / 2 + margin) > 0.1:
            hint = f"{DEGREES_HINT if is_hinge else MILLIMETERS_HINT}, or else a sign and an offset"
            raise SurefootError(
                f"{log.name}: {layout.state_names[qpos_index]} ranges from {positions.min():.3g} to "
                f"{positions.max():.3g}, far outside the joint's range "
                f"[{lower_bound:.3g}, {upper_bound:.3g}]; {_add_percent_hint(positions, hint)}"
            )


def check_quaternions(log: Log, layout: JointLayout, states: np.ndarray, time: np.ndarray) -> None:
    """Raise `SurefootError` for a quaternion in `states` that is not normalized or is in x, y, z, w order."""
    for qpos_index, dof_index in layout.quaternion_dofs.items():
        label = f"{log.name}: {layout.state_names[qpos_index]} to {layout.state_names[qpos_index + 3]}"
        quaternions = states[:, qpos_index : qpos_index + 4]
        norms = np.linalg.norm(quaternions, axis=1)
        if np.abs(np.median(norms) - 1) > 0.05 or norms.min() < 0.5:
            raise SurefootError(
                f"{label} are not a unit quaternion: its norm ranges from {norms.min():.3g} to "
                f"{norms.max():.3g}; check those columns, and blank any invalid rows"
            )
        angular_velocities = states[:, layout.qvel_slice][:, dof_index : dof_index + 3]
        check_quaternion_order(label, quaternions, angular_velocities, time)


def discard_constant_velocities(
    layout: JointLayout, states: np.ndarray, intervals: np.ndarray, is_continuous: np.ndarray
) -> list[str]:
    """Set to NaN, in `states`, each velocity that is constant while its position moves otherwise.

    A driver that measures no velocity often publishes zeros. `intervals` is (rows - 1, 1). Returns notes.
    """
    velocities = states[:, layout.qvel_slice]
    is_constant = np.ptp(velocities, axis=0) == 0
    if not is_constant.any():
        return []
    residuals = (layout.compute_displacements(states) - velocities[0] * intervals)[is_continuous]
    is_discarded = is_constant & (np.ptp(compute_prefix_sums(residuals), axis=0) > MIN_DISPLACEMENT)
    is_discarded &= np.mean(np.abs(residuals) > 1e-9, axis=0) > MIN_MOVING_FRACTION
    if not is_discarded.any():
        return []
    if (is_constant | np.isnan(velocities[0])).all():  # the joints that barely move are unmeasured too
        is_discarded = is_constant & ~np.isnan(residuals[0])
    velocities[:, is_discarded] = np.nan
    names = [layout.state_names[layout.nq + dof_index] for dof_index in np.flatnonzero(is_discarded)]
    return [f"ignored velocities that are constant while their joints move: {format_names(names)}"]


def check_commands(
    log: Log,
    world: Simulator,
    layout: JointLayout,
    states: np.ndarray,
    commands: list[np.ndarray],
    rows: np.ndarray,
) -> None:
    """Raise `SurefootError` for commands that exceed ctrlrange by more than saturation explains.

    `commands` has one (len(log),) array for each actuator, and `states` is sampled at the log's `rows`.
    """
    if _is_from_simulator(log):
        return
    servo_joints = {actuator: (index, scale) for index, (actuator, scale) in layout.servos.items()}
    for actuator in np.flatnonzero(world.model.actuator_ctrllimited).tolist():
        is_measured = np.isfinite(commands[actuator])
        values = commands[actuator][is_measured]
        lower_bound, upper_bound = world.model.actuator_ctrlrange[actuator]
        excess = np.maximum(lower_bound - values, values - upper_bound) / (upper_bound - lower_bound)
        is_clipped = excess > (SERVO_MARGIN if actuator in servo_joints else MOTOR_MARGIN)
        is_invalid = is_clipped.mean() > MAX_CLIPPED_FRACTION
        hint = "give it the unit or scale that converts it in the column map"
        if actuator in servo_joints and is_clipped.any():
            qpos_index, target_scale = servo_joints[actuator]
            targets = target_scale * commands[actuator][find_neighbor_samples(is_measured)[0][rows]]
            covariance = np.cov(targets, states[:, qpos_index])
            target_std, position_std = np.sqrt(np.diag(covariance))
            is_tracked = covariance[0, 1] > 0.5 * target_std * position_std
            is_invalid |= is_tracked and target_std > MAX_TARGET_RATIO * position_std
            hint = "give it the same unit, sign and offset as the joint's position in the column map"
            hint = f"{DEGREES_HINT}, or else {hint}" if qpos_index in layout.hinge_indices else hint
        if is_invalid:
            raise SurefootError(
                f"{log.name}: {world.actions[actuator]} ranges from {values.min():.3g} to "
                f"{values.max():.3g}, and would be clipped to its ctrlrange "
                f"[{lower_bound:.3g}, {upper_bound:.3g}] in {np.mean(excess > 0):.0%} of rows, "
                f"which suggests a wrong unit; {_add_percent_hint(values, hint)}; if the driver did clip it, "
                f"give it clip = [{lower_bound:g}, {upper_bound:g}]"
            )


def check_velocity_consistency(
    log: Log,
    layout: JointLayout,
    displacements: np.ndarray,
    expected: np.ndarray,
    is_continuous: np.ndarray,
    sample_interval: float,
) -> None:
    """Raise `SurefootError` if a joint's position and velocity disagree in scale or sign.

    `displacements` come from the positions and `expected` from the velocities. Both are (rows - 1, nv).
    """
    ratios = _estimate_displacement_ratios(layout, displacements, expected, is_continuous, sample_interval)
    has_common_ratio = (
        ratios and min(ratios.values()) > 0 and max(ratios.values()) < 1.5 * min(ratios.values())
    )
    if has_common_ratio and log.time is None and log.period is None:
        ratio = float(np.median([*ratios.values()]))
        if not 0.7 < ratio < 1.4 and 1 / 30 < ratio < 30:
            raise SurefootError(
                f"{log.name} has no timestamps, and its velocities put its rows about "
                f"{ratio * sample_interval:.2g} s apart, not {sample_interval:g}; "
                "give the true period in the column map"
            )
    has_simulator_units = log.period is not None and log.get_array_dim("qpos") > 0
    for qpos_index, ratio in ratios.items():
        names = _get_position_and_velocity_names(layout, qpos_index)
        has_known_units = has_simulator_units or all(
            name.casefold() in log.channels_with_units for name in names
        )
        if not (1 / 3 < ratio < 3 or (has_known_units and ratio > 0)):
            raise SurefootError(
                f"{log.name}: {names[0]} changes by {ratio:.3g} times the integral of {names[1]}; "
                f"{_get_ratio_hint(ratio)} in the column map"
            )


def check_speeds(log: Log, layout: JointLayout, states: np.ndarray) -> list[str]:
    """Raise `SurefootError` for speeds above `MAX_SPEED`, and otherwise return notes.

    This detects a position and a velocity that are consistent, but both in degrees or millimeters.
    """
    if _is_from_simulator(log):
        return []
    multi_turn_count = 0
    for qpos_index in layout.scalar_dofs:
        names = _get_position_and_velocity_names(layout, qpos_index)
        if any(name.casefold() in log.channels_with_units for name in names):
            continue
        is_hinge = qpos_index in layout.hinge_indices
        speed = np.quantile(np.abs(states[:, layout.get_velocity_index(qpos_index)]), 0.95)
        if speed > MAX_SPEED:
            si_unit = "rad" if is_hinge else "m"
            likely_unit = "deg" if is_hinge else "mm"
            raise SurefootError(
                f"{log.name}: {names[0]} often moves at {speed:.0f} {si_unit}/s, which suggests "
                f"{'degrees' if is_hinge else 'millimeters'}; give it and its velocity "
                f'unit = "{likely_unit}" and "{likely_unit}/s" in the column map, '
                f'or unit = "{si_unit}" if it is that fast'
            )
        if is_hinge and not may_be_wrapped(states[:, qpos_index]):
            multi_turn_count += 1
    if multi_turn_count and multi_turn_count == len(layout.hinge_indices):
        return [f"every hinge spans more than one revolution, and was read in radians; {DEGREES_HINT}"]
    return []


def _estimate_displacement_ratios(
    layout: JointLayout,
    displacements: np.ndarray,
    expected: np.ndarray,
    is_continuous: np.ndarray,
    sample_interval: float,
) -> dict[int, float]:
    """Return the median of `displacements / expected` by qpos index, where the two are proportional."""
    window_length = max(1, round(WINDOW_SECONDS / sample_interval))
    stride = max(1, len(is_continuous) // 20_000)
    segment_ids = compute_prefix_sums(~is_continuous)
    start_rows = np.flatnonzero(segment_ids[window_length:] == segment_ids[:-window_length])[::stride]
    ratios: dict[int, float] = {}
    if not len(start_rows):
        return ratios
    for qpos_index, dof_index in layout.scalar_dofs.items():
        increments = np.stack([displacements[:, dof_index], expected[:, dof_index]], axis=1)
        totals = compute_prefix_sums(np.nan_to_num(increments))
        measured, predicted = (totals[start_rows + window_length] - totals[start_rows]).T
        is_fast = np.abs(predicted) > max(np.median(np.abs(predicted)), 1e-6)
        if is_fast.sum() < MIN_WINDOW_COUNT:
            continue
        lower_quantile, ratio, upper_quantile = np.quantile(
            measured[is_fast] / predicted[is_fast], [0.2, 0.5, 0.8]
        )
        # A servo can move and settle between two rows.
        is_undersampled = qpos_index in layout.servos and ratio > 1 and sample_interval > WINDOW_SECONDS / 4
        if upper_quantile - lower_quantile < 0.5 * abs(ratio) and not is_undersampled:
            ratios[qpos_index] = ratio
    return ratios


def _is_from_simulator(log: Log) -> bool:
    """Return whether `log` has a simulator's state arrays, which are in SI units."""
    return bool(log.get_array_dim("qpos") or log.get_array_dim("physics"))


def _get_position_and_velocity_names(layout: JointLayout, qpos_index: int) -> tuple[str, str]:
    return layout.state_names[qpos_index], layout.state_names[layout.get_velocity_index(qpos_index)]


def _add_percent_hint(values: np.ndarray, hint: str) -> str:
    """Return `hint`, followed by the hint for LeRobot's scale if `values` may be on it."""
    return f"{hint}; {PERCENT_HINT}" if np.abs(values).max() <= MAX_PERCENT else hint


def _get_ratio_hint(ratio: float) -> str:
    """Return the correction for a position that changes by `ratio` times its integrated velocity."""
    if ratio < 0:
        return "their signs differ, so give one of them sign = -1"
    for unit_ratio, hint in _UNIT_HINTS.items():
        if 0.7 < ratio / unit_ratio < 1.4:
            return hint
    return "give the units of both, and of the time,"
