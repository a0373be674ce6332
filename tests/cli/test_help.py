import inspect
import subprocess
import sys

import docstring_parser
import pytest

import surefoot as sf
from surefoot import registry
from surefoot.cli.main import COMMANDS
from surefoot.cli.settings_help import iterate_settings
from surefoot.cli.settings_reference import SETTINGS_BY_COMMAND, format_settings_page

METHODS_BY_COMMAND = {
    "pretrain": set(registry.PRETRAINING_METHODS),
    "adapt": set(registry.ADAPTERS),
    "train": {"PPO", "TD3", "DAgger"},
}


@pytest.mark.parametrize("command", COMMANDS)
def test_command_help_shows_its_summary(run_cli, command):
    status, stdout, _ = run_cli(command, "--help")
    assert status == 0
    assert COMMANDS[command].summary in " ".join(stdout.split())


@pytest.mark.parametrize("command", SETTINGS_BY_COMMAND)
def test_help_lists_each_setting_under_its_methods(run_cli, command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    common_section, *method_sections = run_cli(command, "--help")[1].split("Only for ")
    sections = {section.splitlines()[0].rstrip(" │"): section for section in method_sections}
    for setting in iterate_settings(SETTINGS_BY_COMMAND[command]):
        assert set(setting.methods) <= METHODS_BY_COMMAND[command]
        assert f" {setting.flag} " in (
            sections[", ".join(setting.methods)] if setting.methods else common_section
        )


def test_settings_page_has_flag_name_default_meaning_and_methods():
    page = format_settings_page()
    assert "| `--ppo.envs` | `ppo.envs` | 256 | Number of parallel environments. | ppo |\n" in page
    assert "for task inference (prompting). | all |\n" in page
    assert "| `--pace` | `pace` | 0.01 | Learning rate of the test-time gradient step. | pad |\n" in page


@pytest.mark.parametrize("name", [name for name in sf.__all__ if inspect.isfunction(getattr(sf, name))])
def test_public_function_documents_every_parameter(name):
    function = getattr(sf, name)
    documented = [
        parameter.arg_name.lstrip("*") for parameter in docstring_parser.parse(function.__doc__).params
    ]
    assert documented == list(inspect.signature(function).parameters)


@pytest.mark.parametrize(
    ("code", "forbidden_modules"),
    [
        (
            "from surefoot.cli import main; main(['pretrain', '--help'])",
            ["torch", "numpy", "mujoco", "pydantic"],
        ),
        ("import surefoot as sf; sf.load('walker').prompt('walk')", ["torch", "matplotlib", "onnx"]),
    ],
)
def test_slow_modules_are_imported_lazily(code, forbidden_modules):
    script = f"{code}; import sys; assert not sys.modules.keys() & {forbidden_modules}"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0
