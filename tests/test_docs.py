"""The manual's examples run, its links resolve, and its reference pages match the code."""

import inspect
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest

import surefoot as sf
from surefoot.cli.settings_reference import format_settings_page

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
# Replaces `--minutes N`, so that a pretraining example takes seconds.
SMALL_BUDGET = "--steps 128 --features.updates 50 --signature-updates 2 --skills 512 --episodes 8"


def read_page(path):
    return path.read_text(encoding="utf-8")


def find_code_blocks(path):
    """Return (language, code) for each `sh`, `python` and `toml` block. `text` blocks are never run."""
    return re.findall(r"```(sh|python|toml)\n(.*?)```", read_page(path), re.DOTALL)


def read_prose(path):
    """Return a page without its fenced code blocks, whose comments would be parsed as headings."""
    return re.sub(r"```.*?```", "", read_page(path), flags=re.DOTALL)


def find_relative_links(path):
    """Return (target path, anchor) for each relative link and image. The anchor may be empty."""
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_prose(path))
    return [((path.parent / target).resolve() if target else path, anchor) for target, anchor in links]


def find_anchors(path):
    """Return the anchors that GitHub generates for a page's headings."""
    headings = re.findall(r"^#+ (.*)", read_prose(path), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


EXAMPLE_PAGES = [
    path
    for path in [ROOT / "README.md", *sorted(DOCS.glob("guide/*.md"))]
    if any(language != "toml" for language, _ in find_code_blocks(path))
]


@pytest.mark.parametrize("page", EXAMPLE_PAGES, ids=lambda path: path.stem)
@pytest.mark.usefixtures("shorten_episodes")
def test_examples_run(run_cli, page):
    shutil.copytree(ROOT / "examples", "examples")
    namespace = {}
    for language, code in find_code_blocks(page):
        if file_header := re.match(r"# (\w+\.\w+)\n", code):
            Path(file_header[1]).write_text(code, encoding="utf-8")
        elif language == "python":
            exec(code, namespace)
        elif language == "sh":
            for line in code.splitlines():
                command = re.sub(r"--minutes \S+", SMALL_BUDGET, line)
                program, *arguments = shlex.split(command, comments=True)
                if program == "surefoot":
                    exit_status, _, stderr = run_cli(*arguments)
                    assert exit_status == 0, f"{line}: {stderr}"


def test_api_reference_matches_public_signatures():
    page = read_page(DOCS / "reference/api.md")
    for name in sf.__all__:
        member = getattr(sf, name)
        if inspect.isfunction(member):
            parameters = inspect.signature(member).parameters.values()
            unannotated = (str(parameter.replace(annotation=parameter.empty)) for parameter in parameters)
            assert f"`{name}({', '.join(unannotated)})`" in page
        else:
            assert f"`{name}`" in page


def test_settings_reference_is_current():
    assert read_page(DOCS / "reference/settings.md") == format_settings_page(), (
        "run: python -m surefoot.cli.settings_reference > docs/reference/settings.md"
    )


def test_cli_reference_lists_every_command(run_cli):
    _, help_text, _ = run_cli("--help")
    commands = re.findall(r"^  (\w+)", help_text, re.MULTILINE)
    documented_commands = re.findall(r"^\| `(\w+)", read_page(DOCS / "reference/cli.md"), re.MULTILINE)
    assert commands
    assert sorted(documented_commands) == sorted(commands)


def test_architecture_page_matches_import_layers():
    contracts = tomllib.loads(read_page(ROOT / "pyproject.toml"))["tool"]["importlinter"]["contracts"]
    page = read_page(DOCS / "reference/architecture.md")
    assert re.findall(r"^\| `(\w+)(?:/|\.py)`", page, re.MULTILINE) == contracts[0]["layers"]


def test_relative_links_and_anchors_resolve():
    broken_links = [
        f"{page.relative_to(ROOT)}: {target}#{anchor}"
        for page in [*ROOT.glob("*.md"), *DOCS.rglob("*.md")]
        for target, anchor in find_relative_links(page)
        if not target.exists() or (anchor and anchor not in find_anchors(target))
    ]
    assert broken_links == []


def test_cited_benchmark_scripts_exist():
    pages = DOCS.rglob("*.md")
    scripts = {script for page in pages for script in re.findall(r"benchmarks/\w+\.py", read_page(page))}
    assert scripts
    assert [script for script in sorted(scripts) if not (ROOT / script).exists()] == []


def test_index_pages_link_every_page():
    index_pages = [DOCS / "README.md", DOCS / "benchmarks/README.md"]
    linked_pages = {target for page in index_pages for target, _ in find_relative_links(page)}
    assert {page.resolve() for page in DOCS.glob("*/**/*.md")} <= linked_pages
