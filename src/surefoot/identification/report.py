"""One self-contained HTML page on a twin and, if there was one, the adaptation made in it."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from surefoot.common import storage
from surefoot.common.paths import PathLike
from surefoot.evaluation.html_page import encode_svg, use_plot_style, write_page
from surefoot.evaluation.mean_estimate import MeanEstimate
from surefoot.evaluation.physical_metrics import tabulate_metrics
from surefoot.evaluation.video import VideoUnavailableError, video
from surefoot.identification.twin import Twin
from surefoot.policies.base import Policy
from surefoot.worlds.mujoco.sensors import get_state_units
from surefoot.worlds.tasks import Reward

MAX_PLOTTED_CHANNELS = 6
LINE_STYLES: dict[str, storage.Record] = {
    "measured": {"color": "#111827", "linewidth": 3.5, "alpha": 0.35},
    "nominal": {"color": "#d97706", "linestyle": "--"},
    "fitted": {"color": "#0369a1"},
}


def write_report(
    path: PathLike,
    twin: Twin,
    force: bool,
    evidence: storage.Record | None = None,
    video_inputs: tuple[Reward, Mapping[str, Policy]] | None = None,
) -> None:
    """Write the page. `evidence` is an adapted policy's; `video_inputs` are a task and policies to render."""
    mp4, video_error = _render_video(twin, *video_inputs) if video_inputs else (None, None)
    predicted = {
        name: MeanEstimate.from_json(bounds) for name, bounds in (evidence or {}).get("predicted", {}).items()
    }
    with use_plot_style():
        returns_plot = _plot_returns(predicted) if predicted else None
        traces_plot = _plot_traces(twin)
    write_page(
        path,
        force,
        "identification/report.html",
        twin=twin,
        evidence=evidence,
        task=video_inputs and str(video_inputs[0]),
        returns={name: f"{estimate}" for name, estimate in predicted.items()},
        returns_plot=returns_plot,
        metric_rows=tabulate_metrics((evidence or {}).get("metrics", {})),
        traces_plot=traces_plot,
        mp4=mp4,
        video_error=video_error,
    )


def _render_video(
    twin: Twin, reward: Reward, policies: Mapping[str, Policy]
) -> tuple[bytes | None, str | None]:
    """Return an MP4 file's content and None, or None and the reason why rendering is unavailable."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "video.mp4")
        try:
            video(twin.world, reward, policies, path)
        except VideoUnavailableError as error:
            return None, str(error)
        return path.read_bytes(), None


def _plot_returns(predicted: Mapping[str, MeanEstimate]) -> bytes:
    """Return an SVG bar chart of the `predicted` returns, with their confidence intervals."""
    figure = Figure(figsize=(9, 1.3), layout="constrained")
    axes = figure.subplots()
    mean, low, high = np.array([*predicted.values()]).T
    axes.barh([*predicted], mean, xerr=[mean - low, high - mean], color=["#d97706", "#0369a1"], capsize=4)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    return encode_svg(figure)


def _plot_traces(twin: Twin) -> bytes:
    """Return an SVG of the positions with the largest nominal error, one column for each window."""
    traces = twin.traces
    channels = [*get_state_units(twin.world.model).items()][: twin.world.model.nq]
    nominal_errors = np.abs(traces["nominal"] - traces["measured"]).mean(axis=(0, 1))[: len(channels)]
    selected = np.sort(np.argsort(-nominal_errors)[:MAX_PLOTTED_CHANNELS])
    figure = Figure(figsize=(9, 0.8 + 1.25 * len(selected)), layout="constrained")
    grid = figure.subplots(len(selected), len(traces["measured"]), sharex=True, squeeze=False)
    for row, channel in zip(grid, selected, strict=True):
        row[0].set_ylabel("{}\n({})".format(*channels[channel]).removesuffix("\n()"), fontsize=8)
        for window, axes in enumerate(row):
            for name, style in LINE_STYLES.items():
                axes.plot(traces["time"], traces[name][window, :, channel], label=name, **style)
            axes.tick_params(labelsize=7)
            axes.locator_params(nbins=3)
            axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("seconds from the start of the window", fontsize=9)
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return encode_svg(figure)
