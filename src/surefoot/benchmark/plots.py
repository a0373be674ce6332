"""Plots a grid's results: a bar chart by shift or, for a two-parameter sweep, a heatmap for each method."""

from collections.abc import Iterable
from typing import BinaryIO

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from surefoot.benchmark.config import GridConfig
from surefoot.benchmark.results import BenchmarkResults
from surefoot.common.storage import Record

MAX_FIGURE_INCHES = 60
MAX_HORIZONTAL_LABEL_LENGTH = 6  # characters; longer tick labels are rotated


def plot_results(results: BenchmarkResults, grid: GridConfig, file: BinaryIO) -> None:
    """Write a PNG image with one row of axes for each model."""
    is_heatmap = len(grid.sweep) == 2 and not grid.shifts and min(map(len, grid.sweep.values())) > 1
    num_rows = len(grid.models)
    num_columns = len(grid.methods) if is_heatmap else 1
    num_bars = len(grid.methods) * len(grid.all_shifts)
    width = 3.2 * num_columns if is_heatmap else np.clip(2.5 + 0.2 * num_bars, 6, 30)
    size = (min(width, MAX_FIGURE_INCHES), min(3 * num_rows, MAX_FIGURE_INCHES))
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 8}):
        figure = Figure(size, layout="constrained")
        axes_by_model = figure.subplots(num_rows, num_columns, squeeze=False)
        for model, axes in zip(grid.models, axes_by_model, strict=True):
            rows = [row for row in results.rows if row["model"] == model]
            if is_heatmap:
                _plot_heatmaps(axes, rows, grid)
            else:
                _plot_bars(axes[0], rows, results.score)
        figure.suptitle(results.title)
        figure.savefig(file, format="png", dpi=90)


def _get_shift_means(row: Record) -> np.ndarray:
    """Return (num_shifts,), with NaN for a shift that has a failed cell."""
    return np.array([shift.get("mean", np.nan) for shift in row["shifts"].values()])


def _plot_bars(axis: Axes, rows: list[Record], score_name: str) -> None:
    shifts = list(rows[0]["shifts"])
    bar_width = 0.85 / len(rows)
    bars = []
    for index, row in enumerate(rows):
        means = _get_shift_means(row)
        intervals = np.array([shift.get("mean_interval", [np.nan] * 2) for shift in row["shifts"].values()])
        positions = np.arange(len(shifts)) + bar_width * (index - (len(rows) - 1) / 2)
        errors = np.abs(intervals.T - means)
        bars.append(axis.bar(positions, means, bar_width, yerr=errors, error_kw={"linewidth": 0.8}))
    is_rotated = max(map(len, shifts)) > MAX_HORIZONTAL_LABEL_LENGTH
    axis.set_xticks(
        range(len(shifts)), shifts, rotation=25 if is_rotated else 0, ha="right" if is_rotated else "center"
    )
    axis.set(title=rows[0]["model"], ylabel=score_name)
    axis.legend(bars, [row["method"] for row in rows], loc="upper left", bbox_to_anchor=(1, 1))


def _plot_heatmaps(axes: Iterable[Axes], rows: list[Record], grid: GridConfig) -> None:
    (y_name, y_values), (x_name, x_values) = grid.sweep.items()
    heatmaps = [_get_shift_means(row).reshape(len(y_values), -1) for row in rows]
    all_means = np.nan_to_num(heatmaps)
    for axis, row, heatmap in zip(axes, rows, heatmaps, strict=True):
        axis.imshow(
            heatmap, vmin=all_means.min(), vmax=all_means.max(), cmap="YlGn", aspect="auto", alpha=0.7
        )
        for (y, x), mean in np.ndenumerate(heatmap):
            axis.text(x, y, "failed" if np.isnan(mean) else f"{mean:.3g}", ha="center", va="center")
        axis.set(title=f"{row['model']}: {row['method']}", xlabel=x_name, ylabel=y_name)
        axis.set_xticks(range(len(x_values)), [str(value) for value in x_values])
        axis.set_yticks(range(len(y_values)), [str(value) for value in y_values])
