"""The physical metrics that accompany a return: falls, contacts, action rate, torque, power, tracking.

A metric has one entry in each of `measure_episodes`, `summarize_measurements` and `format_metrics`.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from surefoot.common.signals import Signals
from surefoot.common.storage import Record
from surefoot.evaluation.falls import detect_falls
from surefoot.evaluation.rollout import Rollout
from surefoot.worlds.base import World
from surefoot.worlds.capabilities import HasPhysicalSignals
from surefoot.worlds.tasks import Reward

Measurements = dict[str, np.ndarray]  # each (num_episodes, ...); a metric that does not apply is absent


def enable_metric_signals(world: World) -> World:
    """Return `world` with the signals that `measure_episodes` reads. Its physics is unchanged."""
    return world.with_physical_signals() if isinstance(world, HasPhysicalSignals) else world


def measure_episodes(rollout: Rollout, reward: Reward) -> Measurements:
    """Return each episode's sums and maxima. `rollout.world` must be from `enable_metric_signals`."""
    world = rollout.world
    signals = Signals(world.signal_columns, rollout.signals)
    is_valid_step = rollout.valid_mask[1:, :, None]

    def select_steps(names: Sequence[str]) -> np.ndarray:
        return np.where(is_valid_step, signals.stack(names)[1:], 0)

    measurements = {"steps": rollout.lengths}
    if tracked_signals := reward.find_tracked_signals(world.signal_columns):
        commands = np.stack([rollout.commands[name][1:] for name in tracked_signals], axis=-1)
        errors = np.abs(select_steps([*tracked_signals.values()]) - commands)
        measurements["tracking_error_sums"] = np.where(is_valid_step, errors, 0).sum(axis=0, dtype=float)
    if falls := detect_falls(rollout):
        measurements |= {"fell": falls.fell, "never_stood": falls.never_stood}
    if not world.is_discrete:
        changes = np.where(is_valid_step, np.abs(np.diff(signals.stack(world.actions), axis=0)), 0)
        measurements["action_change_sum"] = changes.sum(axis=0, dtype=float).mean(axis=1)
        measurements["action_change_max"] = changes.max(axis=(0, 2))
    if isinstance(world, HasPhysicalSignals):
        names = world.physical_signal_names
        powers = select_steps([names.total_power])[..., 0]
        measurements["peak_torques"] = select_steps(names.peak_torques).max(axis=0)
        measurements["power_sum"] = powers.sum(axis=0, dtype=float)
        measurements["power_max"] = powers.max(axis=0)
        if names.non_foot_contacts and world.stance and not world.stance.has_only_foot_collisions:
            measurements["contact_steps"] = (select_steps([names.non_foot_contacts]) > 0).sum(axis=(0, 2))
    return measurements


def concatenate_measurements(batches: Sequence[Measurements]) -> Measurements:
    """Return the measurements of the episodes of all `batches`."""
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def summarize_measurements(measurements: Measurements, world: World, reward: Reward) -> Record:
    """Return the metrics of all episodes, as JSON-serializable values. Means are over control steps."""
    num_steps = max(1, int(measurements["steps"].sum()))
    metrics: Record = {}
    if "tracking_error_sums" in measurements:
        measured_world = enable_metric_signals(world)
        tracked_signals = reward.find_tracked_signals(measured_world.signal_columns)
        mean_errors = measurements["tracking_error_sums"].sum(axis=0) / num_steps
        metrics["tracking_error"] = {
            name: {"signal": signal, "mean": float(error), "unit": measured_world.units.get(signal, "")}
            for (name, signal), error in zip(tracked_signals.items(), mean_errors, strict=True)
        }
    if "fell" in measurements:
        metrics["falls"] = {
            "fell": int(measurements["fell"].sum()),
            "never_stood": int(measurements["never_stood"].sum()),
            "episodes": len(measurements["fell"]),
        }
    if "contact_steps" in measurements:
        metrics["non_foot_contacts"] = {"fraction": float(measurements["contact_steps"].sum() / num_steps)}
    if "action_change_sum" in measurements:
        metrics["action_rate"] = {
            "mean": float(measurements["action_change_sum"].sum() / num_steps),
            "max": float(measurements["action_change_max"].max()),
            "unit": world.action_unit,
        }
    if isinstance(world, HasPhysicalSignals):
        peak_torques = measurements["peak_torques"].max(axis=0)
        index = int(peak_torques.argmax())
        metrics["peak_torque"] = {
            "max": float(peak_torques[index]),
            "actuator": world.actions[index].removesuffix(".ctrl"),
            "unit": world.physical_signal_units[world.physical_signal_names.peak_torques[index]],
        }
        metrics["power"] = {
            "mean": float(measurements["power_sum"].sum() / num_steps),
            "max": float(measurements["power_max"].max()),
            "unit": "W",
        }
    return metrics


def format_metrics(metrics: Record) -> dict[str, str]:
    """Return the text of each of the `metrics` of one policy, by its label."""
    texts = {
        f"tracking error of {name}": f"mean {_format_quantity(error['mean'], error['unit'])}"
        for name, error in metrics.get("tracking_error", {}).items()
    }
    if falls := metrics.get("falls"):
        texts["falls"] = "{fell} of {episodes} episodes".format(**falls)
        if falls["never_stood"]:
            texts["falls"] += f"; {falls['never_stood']} never stood"
    if contacts := metrics.get("non_foot_contacts"):
        texts["non-foot contacts"] = f"{contacts['fraction']:.1%} of steps"
    if action_rate := metrics.get("action_rate"):
        texts["action change per step"] = _format_mean_and_max(action_rate)
    if torque := metrics.get("peak_torque"):
        texts["peak torque"] = f"{_format_quantity(torque['max'], torque['unit'])} ({torque['actuator']})"
    if power := metrics.get("power"):
        texts["mechanical power"] = _format_mean_and_max(power)
    return texts


def tabulate_metrics(metrics_by_policy: Mapping[str, Record]) -> list[list[str]]:
    """Return a header of policy names and a row for each metric, or no rows if no metric applies."""
    columns = [format_metrics(metrics) for metrics in metrics_by_policy.values()]
    rows = [[label, *(column[label] for column in columns)] for label in (columns[0] if columns else ())]
    return [["", *metrics_by_policy], *rows] if rows else []


def format_metrics_table(metrics_by_policy: Mapping[str, Record]) -> list[str]:
    """Return the rows of `tabulate_metrics` as indented lines with aligned columns."""
    rows = tabulate_metrics(metrics_by_policy)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _format_mean_and_max(metric: Record) -> str:
    return (
        f"mean {_format_quantity(metric['mean'], '')}, max {_format_quantity(metric['max'], metric['unit'])}"
    )


def _format_quantity(value: float, unit: str) -> str:
    """Return `value` with three significant digits, or as an integer from 1,000, followed by `unit`."""
    number = f"{value:,.0f}" if 999.5 <= value < 1e9 else f"{value:.3g}"
    return f"{number} {unit}".rstrip()
