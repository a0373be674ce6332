"""Generates the manual's tables of settings: `python -m surefoot.cli.settings_reference`."""

from typing import Any

from surefoot.cli.settings_help import iterate_settings
from surefoot.common.settings import AdaptSettings, PretrainSettings, Settings, TrainSettings

SETTINGS_BY_COMMAND = {"pretrain": PretrainSettings, "adapt": AdaptSettings, "train": TrainSettings}

INTRODUCTION = """\
# Settings

The hyperparameters of `pretrain`, `adapt` and `train`. Each is a flag on the command line, and a field of the
`settings` argument in Python. A dotted name is a field of a nested class: `--agent.batch 128` is
`sf.PretrainSettings(agent=sf.AgentSettings(batch=128))`. A default of "auto" is `None` in Python, and
depends on the world or the method. Several built-in worlds replace the defaults of `pretrain`:
[those of the Belief-FB paper](methods/forward-backward.md#defaults-by-world), and
[Kitchen](methods/goal-hilp.md#kitchen).

This page is generated: `python -m surefoot.cli.settings_reference > docs/reference/settings.md`.
"""


def format_settings_page() -> str:
    """Return the Markdown text of docs/reference/settings.md."""
    sections = (
        f"## {command}\n\nThe class is `sf.{settings_class.__name__}`.\n\n"
        + format_settings_table(settings_class)
        for command, settings_class in SETTINGS_BY_COMMAND.items()
    )
    return "\n".join([INTRODUCTION, *sections])


def format_settings_table(settings_class: type[Settings]) -> str:
    """Return a Markdown table with one row for each setting, the common ones first."""
    rows = [["Flag", "Python name", "Default", "Meaning", "Methods"], ["---"] * 5]
    for setting in sorted(iterate_settings(settings_class), key=lambda setting: bool(setting.methods)):
        methods = ", ".join(setting.methods) or "all"
        default = _format_default(setting.default)
        rows.append([f"`{setting.flag}`", f"`{setting.name}`", default, setting.description, methods])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _format_default(value: Any) -> str:
    if isinstance(value, tuple):
        return " ".join(map(str, value)) or "none"
    return "auto" if value is None else str(value)


if __name__ == "__main__":
    print(format_settings_page(), end="")
