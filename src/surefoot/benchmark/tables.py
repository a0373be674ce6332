"""Formats a grid's results as Markdown."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from surefoot.common.storage import Record

COST_HEADERS = ("Seconds", "Simulator steps", "Target steps")
INTRODUCTION_PREFIX = "A cell is the "  # also identifies a generated table whose hash was not recorded
SCORE_LABELS = {"return": "mean return", "success": "success rate", "peak": "mean peak reward"}
MIN_INTEGER_SCORE = 20  # if a model's largest mean reaches this, its scores have no decimals
_MARKUP = re.compile(
    r"""
    [\\`*\[\]<>|&~#$]
    | (?<![^\W_])_ | _(?![^\W_])     # an underscore, unless it is between two letters or digits
    | ^[-+](?=[-\s]|$)               # a bullet or a rule, at the start of a list item
    | :(?=//|[\w+-]+:) | (?<=www)\.  # a URL or an emoji code
    """,
    re.VERBOSE,
)


def format_heading(title: str) -> str:
    return f"# {_escape_markdown(title)}"


def format_markdown(results: Record) -> str:
    """Return the report for `BenchmarkResults.to_json()`: each model's tables, and then the failures."""
    score = SCORE_LABELS[results["score"]]
    has_several_models = any(row["training_seeds"] > 1 for row in results["rows"])
    qualifier = ", unless its row says otherwise" if has_several_models else ""
    sections = [
        format_heading(results["title"]),
        f"{INTRODUCTION_PREFIX}{score} over {results['episodes']} episodes. Brackets hold a 95% bootstrap "
        "interval over the seeds of the log, the adapter and the episodes; each spans one pretrained model"
        f"{qualifier}. Costs are of one adaptation, on one core.",
    ]
    for model in dict.fromkeys(row["model"] for row in results["rows"]):
        rows = [row for row in results["rows"] if row["model"] == model]
        sections += [f"## {_escape_markdown(model)}", *_format_model_tables(rows)]
    if failures := Counter((cell["method"], cell["error"]) for cell in results["cells"] if "error" in cell):
        lines = (
            f"- {_escape_markdown(method)}, {count} cells: {_escape_markdown(error)}"
            for (method, error), count in failures.items()
        )
        sections += ["## Failed", "\n".join(lines)]
    return "\n\n".join(sections)


def _format_model_tables(rows: list[Record]) -> list[str]:
    """Return the tables by method, by shift and, if there are several tasks, by shift and task."""
    decimals = 0 if max(abs(row.get("mean", 0)) for row in rows) >= MIN_INTEGER_SCORE else 2
    methods = [_escape_markdown(row["method"]) for row in rows]
    shifts = list(rows[0]["shifts"])
    tasks = list(dict.fromkeys(task for row in rows for task in row["shifts"][shifts[0]]["tasks"]))
    method_table = _format_table(
        ["Method", "Mean", "Interquartile mean", "Seeds", "Given", *COST_HEADERS],
        (_format_method_row(row, decimals) for row in rows),
    )
    shift_table = _format_table(
        ["Shift", *methods],
        (
            [_escape_markdown(shift), *(_format_estimate(row["shifts"][shift], decimals) for row in rows)]
            for shift in shifts
        ),
    )
    if len(tasks) <= 1:
        return [method_table, shift_table]
    task_rows = []
    for shift, task in itertools.product(shifts, tasks):
        estimates = (row["shifts"][shift]["tasks"].get(task) for row in rows)
        entries = (_format_estimate(estimate, decimals) if estimate else "" for estimate in estimates)
        task_rows.append([_escape_markdown(shift), _escape_markdown(task), *entries])
    return [method_table, shift_table, _format_table(["Shift", "Task", *methods], task_rows)]


def _format_method_row(row: Record, decimals: int) -> list[str]:
    return [
        _escape_markdown(row["method"]),
        _format_estimate(row, decimals),
        _format_estimate(row, decimals, "iqm"),
        str(row["seeds"]) + (", each with its own model" if row["training_seeds"] > 1 else ""),
        _escape_markdown(", ".join(row["given"])) or "nothing",
        *_format_costs(row),
    ]


def _format_estimate(estimate: Record, decimals: int, statistic: str = "mean") -> str:
    if "failed" in estimate:
        return f"**failed** ({estimate['failed']} of {estimate['cells']})"
    bounds = ", ".join(f"{bound:z.{decimals}f}" for bound in estimate.get(f"{statistic}_interval", ()))
    return f"{estimate[statistic]:z.{decimals}f}" + (f" [{bounds}]" if bounds else "")


def _format_costs(row: Record) -> list[str]:
    if row["seconds"] is None:
        return [""] * len(COST_HEADERS)
    live = f" + {row['live_steps']:,.0f} live" if row["live_steps"] else ""
    return [f"{row['seconds']:.2f}", f"{row['simulator_steps']:,.0f}", f"{row['target_steps']:,.0f}{live}"]


def _format_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headers, ["---"] * len(headers), *rows))


def _escape_markdown(value: object) -> str:
    """Return `value` on one line, escaped so that Markdown renders it literally."""
    escaped = _MARKUP.sub(r"\\\g<0>", " ".join(str(value).split()))
    return re.sub(r"^(\d+)([.)](?: |$))", r"\1\\\2", escaped)  # the marker of a numbered list
