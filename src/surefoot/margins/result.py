"""The result of `measure_margins`, as a table and as JSON."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from surefoot.common.errors import format_names
from surefoot.common.storage import Record
from surefoot.margins.axes import AXIS_NAMES, AxisRange, format_number
from surefoot.margins.baseline import Baseline
from surefoot.margins.command_response import CommandResponse
from surefoot.margins.real_robot import RealRobot
from surefoot.margins.search import Margin
from surefoot.margins.threshold import FAILURE_PROBABILITY
from surefoot.margins.trials import Scenarios


@dataclass(frozen=True)
class MarginReport:
    """Where a policy starts to fail. Printing it shows one table.

    Attributes:
        task: The reward that was scored, or None if only falls were judged.
        margins: The `value` of each axis at which one episode in five fails, with its 95% interval from
            `near` to `far`. It is empty if the policy fails in nominal physics.
        commands: How each run-time command is followed: `is_ignored`, `dead_band` and `finding`.
        nominal_failure: How the policy already fails in nominal physics; empty if it does not.
        real_robot: The `twin` and its `readings` on each axis, or None without a log.
        seconds: The duration of the measurement, without the twin's fit.
        ranges: The range of each axis that applies.
        scenarios: The policy, its world and its episodes' initial states and commands.
        baseline: The episodes in nominal physics.
    """

    task: str | None
    margins: Mapping[str, Margin]
    commands: Mapping[str, CommandResponse]
    nominal_failure: str
    real_robot: RealRobot | None
    seconds: float
    ranges: Mapping[str, AxisRange] = field(repr=False)
    scenarios: Scenarios = field(repr=False)
    baseline: Baseline = field(repr=False)

    @property
    def episode_seconds(self) -> float:
        return self.scenarios.num_steps * self.scenarios.world.period

    @property
    def inapplicable_axes(self) -> list[str]:
        return [name for name in AXIS_NAMES if name not in self.ranges]

    @property
    def warnings(self) -> list[str]:
        """The reasons not to rely on the table."""
        warnings = []
        if self.nominal_failure:
            warnings.append(f"the policy already fails in nominal physics: {self.nominal_failure}")
        elif self.task and not self.baseline.beats_holding_still:
            warnings.append("the score in nominal physics is not clearly better than that of holding still")
        if self.real_robot and not self.real_robot.twin.trusted:
            warnings.append(f"the twin is not trusted: {self.real_robot.twin.doubt}")
        return warnings

    @property
    def notes(self) -> list[str]:
        notes = []
        if names := [name.replace("_", " ") for name in self.inapplicable_axes]:
            notes.append(f"these axes do not apply to {self.scenarios.world.name}: {format_names(names)}")
        return notes + (self.real_robot.list_notes() if self.real_robot else [])

    def format_summary(self) -> list[str]:
        """Return the sentences on the nominal episodes, the criterion of failure and the twin."""
        baseline = self.baseline
        can_fall = self.scenarios.can_fall
        outcomes = [f"a score of {baseline.score} per step"] if self.task else []
        criteria = ["the robot falls"] if can_fall else []
        if can_fall:
            outcomes.append(f"{baseline.fall_count} {'fall' if baseline.fall_count == 1 else 'falls'}")
        if self.task:
            criteria.append(f"its score is {format_number(baseline.max_score_loss, 2)} below nominal")
        episodes = f"{len(baseline.trials)} episodes of {self.episode_seconds:g} s"
        sentences = [f"Nominal physics: {' and '.join(outcomes)} in {episodes}."]
        if self.margins:
            sentences.append(
                f"An episode fails if {' or '.join(criteria)}. "
                f"At a margin, 1 episode in {1 / FAILURE_PROBABILITY:g} fails."
            )
        if (robot := self.real_robot) and robot.trials:
            score = f", and the score is {robot.score}" if self.task else ""
            sentences.append(
                f"The twin, with all its changes: {len(robot.failures)} of {len(robot.trials)} episodes "
                f"fail{score}."
            )
        return sentences

    def tabulate_axes(self) -> list[list[str]]:
        """Return a header and a row for each axis, or no rows if there is neither a margin nor a reading."""
        header = ["axis", "nominal"]
        header += ["margin", "95% interval", "by"] if self.margins else []
        header += ["real robot"] if self.real_robot else []
        rows = []
        for name, axis_range in self.ranges.items():
            row = [name.replace("_", " "), axis_range.format_value(axis_range.nominal)]
            row += format_margin(self.margins[name]) if self.margins else []
            row += [self.real_robot.readings[name].format_text(axis_range)] if self.real_robot else []
            rows.append(row)
        return [header, *rows] if self.margins or self.real_robot else []

    def tabulate_commands(self) -> list[list[str]]:
        """Return a header and a row for each command, or no rows if there is none."""
        rows = [
            [name, "..".join(map(format_number, response.values[[0, -1]])), response.finding]
            for name, response in self.commands.items()
        ]
        return [["command", "range", "response"], *rows] if rows else []

    def to_json(self) -> Record:
        """Return the record that `margins --json` prints."""
        return {
            "world": self.scenarios.world.name,
            "task": self.task,
            "episode_seconds": self.episode_seconds,
            "nominal": {
                "score": self.baseline.score.to_json(),
                "falls": self.baseline.fall_count,
                "episodes": len(self.baseline.trials),
                "failure": self.nominal_failure,
            },
            "max_score_loss": self.baseline.max_score_loss,
            "margins": {name: margin.to_json() for name, margin in self.margins.items()},
            "not_applicable": self.inapplicable_axes,
            "commands": {name: response.to_json() for name, response in self.commands.items()},
            "real_robot": self.real_robot and self.real_robot.to_json(),
            "warnings": self.warnings,
            "notes": self.notes,
            "seconds": self.seconds,
        }

    def __str__(self) -> str:
        title = f"Margins of {self.scenarios.world.name}" + (f" on {self.task}" if self.task else "")
        rows = [*self.tabulate_axes(), *self.tabulate_commands()]
        column_count = max(map(len, rows), default=0)
        # A row's last cell is not padded, so a command's response can span the remaining columns.
        widths = [
            max((len(row[column]) for row in rows if column < len(row) - 1), default=0)
            for column in range(column_count)
        ]
        table = ["  " + "   ".join([*map(str.ljust, row[:-1], widths), row[-1]]).rstrip() for row in rows]
        lines = [title, *self.format_summary(), *table]
        lines += [f"Note: {note}." for note in self.notes]
        return "\n".join(lines + [f"Warning: {warning}." for warning in self.warnings])


def format_margin(margin: Margin) -> list[str]:
    """Return the cells of the margin, its interval and its cause."""
    digits = 2 if margin.far is None or abs(margin.far - margin.near) > 0.05 * abs(margin.far) else 3
    if margin.far is None:
        interval = f"{format_number(margin.near, digits)} or beyond" if margin.estimate.low < 1 else ""
    else:
        interval = " to ".join(format_number(end, digits) for end in sorted((margin.near, margin.far)))
    if margin.value is None:
        return [f"beyond {margin.range.format_value(margin.range.limit)}", interval, ""]
    return [margin.range.format_value(margin.value, digits), interval, margin.cause or ""]
