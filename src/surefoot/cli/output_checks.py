"""Checks of a command's output paths, before it runs. This imports NumPy, so `--help` must not import it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from surefoot.common import locks, storage
from surefoot.common.episodes import check_npz_suffix
from surefoot.common.errors import SurefootError
from surefoot.common.paths import check_output_file


def check_policy_output(output: Path, force: bool) -> None:
    """Raise SurefootError unless a policy can be saved in the directory `output`."""
    locks.check_unlocked(storage.check_artifact_directory(output, force, "policy"))


def check_log_output(output: Path, force: bool) -> None:
    """Raise SurefootError unless episodes can be saved as the file `output`."""
    check_npz_suffix(output)
    check_output_file(output, force)


def check_report_output(report: Path, output: Path, force: bool, output_is_directory: bool) -> None:
    """Raise SurefootError unless `report` can be written after `output`, and leaves it intact."""
    report_path = check_output_file(report, force).resolve()
    output_path = output.expanduser().resolve()
    if report_path == output_path:
        conflict = "they are the same path"
    elif output_path.is_relative_to(report_path):
        conflict = "the report is a file, so the output cannot be inside it"
    elif report_path.is_relative_to(output_path) and not output_is_directory:
        conflict = "the output is a file, so the report cannot be inside it"
    elif report_path.is_relative_to(output_path) and storage.is_artifact_file_name(
        report_path.relative_to(output_path).parts[0].lower()
    ):
        conflict = "the policy is saved under that name"
    else:
        return
    raise SurefootError(
        f"--report {report} conflicts with --output {output}: {conflict}; choose another name"
    )


@contextmanager
def explain_report_failure(report: Path, output: Path) -> Iterator[None]:
    """State that `output` is saved when the block fails to write `report`."""
    try:
        yield
    except (SurefootError, OSError) as error:
        raise SurefootError(f"{output} is saved, but the report {report} failed: {error}") from error
