"""The flags of a settings class, with their help grouped by the methods that read them."""

import dataclasses
import typing
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import docstring_parser
from cyclopts import Group, Parameter

from surefoot.common.arguments import format_flag
from surefoot.common.settings import Settings, UsedBy

if TYPE_CHECKING:
    from cyclopts.help import HelpPanel
    from rich.console import Console, ConsoleOptions


class SettingInfo(NamedTuple):
    """One field of a settings class."""

    name: str  # the dotted attribute path, such as agent.batch
    default: Any
    description: str
    methods: tuple[str, ...]  # empty if every method reads it

    @property
    def flag(self) -> str:
        return format_flag(self.name)


def iterate_settings(settings_class: type[Settings]) -> Iterator[SettingInfo]:
    """Yield the fields of `settings_class` and of the settings classes nested in it."""
    docstring = docstring_parser.parse(settings_class.__doc__ or "", docstring_parser.Style.GOOGLE)
    descriptions = {parameter.arg_name: parameter.description or "" for parameter in docstring.params}
    for field in dataclasses.fields(settings_class):
        if isinstance(field.default, Settings):
            yield from iterate_settings(type(field.default))
            continue
        metadata = typing.get_args(field.type)
        methods = next((entry.methods for entry in metadata if isinstance(entry, UsedBy)), ())
        description = " ".join(descriptions[field.name].split())
        yield SettingInfo(settings_class.flag_prefix + field.name, field.default, description, methods)


def make_settings_parameter(settings_class: type[Settings], default_method: str) -> Parameter:
    """Return the cyclopts annotation that makes each field of `settings_class` a flag.

    The help shows the common settings, then those of `default_method`, and then those of the other methods.
    """

    def print_panels(console: "Console", options: "ConsoleOptions", panel: "HelpPanel") -> None:
        from cyclopts.help import DefaultFormatter

        methods_by_flag = {setting.flag: setting.methods for setting in iterate_settings(settings_class)}
        entries_by_methods = defaultdict(list)
        for entry in panel.entries:
            entries_by_methods[methods_by_flag[entry.names[0]]].append(entry)
        print_panel = DefaultFormatter()
        if common_entries := entries_by_methods.pop((), None):
            print_panel(console, options, panel.copy(entries=common_entries))
        for methods in sorted(
            entries_by_methods, key=lambda methods: (default_method not in methods, -len(methods))
        ):
            method_panel = panel.copy(
                title="Method settings",
                description=f"Only for {', '.join(methods)}",
                entries=entries_by_methods[methods],
            )
            print_panel(console, options, method_panel)

    group = Group("Settings", sort_key=1, help_formatter=print_panels)
    return Parameter(name="*", group=group, consume_multiple=True)
