"""The plots of a margins report, as SVG."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from surefoot.evaluation.html_page import encode_svg
from surefoot.margins.command_response import CommandResponse
from surefoot.margins.real_robot import Reading
from surefoot.margins.search import Margin

FIGURE_SIZE = (4.6, 2.9)  # inches
PLOTTED_FACTOR = 2.0  # an axis is plotted to this multiple of the severity at the interval's far end
PASS_COLOR = "#0369a1"
FAILURE_COLOR = "#b91c1c"
MARGIN_COLOR = "#d97706"
ROBOT_COLOR = "#15803d"
REFERENCE_COLOR = "#6b7280"


def plot_margin(margin: Margin, max_score_loss: float, reading: Reading | None) -> bytes:
    """Return each episode's change of score against the axis, with the margin and the real robot."""
    figure, axes = _create_figure()
    axis_range = margin.range
    max_severity = min(1.0, PLOTTED_FACTOR * margin.estimate.high)
    trials = [trial for trial in margin.trials if trial.severity <= max_severity]
    groups = {
        ("passes", "o", PASS_COLOR): [trial for trial in trials if not trial.has_failed],
        ("loses score", "o", FAILURE_COLOR): [
            trial for trial in trials if trial.has_failed and not trial.episode.fell
        ],
        ("falls", "x", FAILURE_COLOR): [trial for trial in trials if trial.episode.fell],
    }
    for (label, marker, color), group in groups.items():
        if group:
            values = [axis_range.to_value(trial.severity) for trial in group]
            changes = [trial.score_change for trial in group]
            axes.scatter(values, changes, 16, color, marker=marker, label=label, alpha=0.75, zorder=3)
    axes.scatter(axis_range.nominal, 0, 16, REFERENCE_COLOR, marker="s")
    axes.axhline(-max_score_loss, color=REFERENCE_COLOR, linestyle=":", linewidth=1)
    if margin.value is not None:
        far = axis_range.limit if margin.far is None else margin.far
        _mark_interval(axes, margin.value, margin.near, far, MARGIN_COLOR, "margin")
    if reading and reading.value is not None and reading.low is not None and reading.high is not None:
        label = "real robot (untrusted)" if reading.status == "untrusted" else "real robot"
        _mark_interval(axes, reading.value, reading.low, reading.high, ROBOT_COLOR, label)
    elif reading and reading.status == "unchanged":
        axes.axvline(axis_range.nominal, color=ROBOT_COLOR, linestyle="--", label="real robot")
    if axis_range.limit < axis_range.nominal:
        axes.invert_xaxis()  # so that the conditions are always harder to the right
    axes.set(xlabel=_format_label(margin.name.replace("_", " "), axis_range.unit), ylabel="change of score")
    return _encode_with_legend(figure)


def plot_command(response: CommandResponse) -> bytes:
    """Return the steady response against the command, with the dead band and any falls."""
    figure, axes = _create_figure()
    values = response.values
    axes.plot(values, values, color=REFERENCE_COLOR, linestyle=":", linewidth=1, label="ideal")
    axes.plot(values, response.responses, color=PASS_COLOR, marker="o", markersize=4, label="measured")
    if response.fell.any():
        fall_values = values[response.fell]
        axes.scatter(
            fall_values,
            np.full_like(fall_values, response.rest),
            24,
            FAILURE_COLOR,
            marker="x",
            label="falls",
        )
    if dead_band := response.dead_band:
        axes.axvspan(*dead_band, color=MARGIN_COLOR, alpha=0.15, linewidth=0, label="dead band")
    axes.set(xlabel=f"command {response.name}", ylabel=_format_label(str(response.signal), response.unit))
    return _encode_with_legend(figure)


def _create_figure() -> tuple[Figure, Axes]:
    figure = Figure(figsize=FIGURE_SIZE, layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
    return figure, axes


def _mark_interval(axes: Axes, value: float, start: float, stop: float, color: str, label: str) -> None:
    axes.axvspan(start, stop, color=color, alpha=0.15, linewidth=0)
    axes.axvline(value, color=color, label=label)


def _format_label(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit else name


def _encode_with_legend(figure: Figure) -> bytes:
    figure.legend(
        loc="outside upper center", ncols=5, frameon=False, fontsize=8, handlelength=1.2, columnspacing=1
    )
    return encode_svg(figure)
