import json
from pathlib import Path

import pytest

import surefoot as sf
from surefoot.benchmark.output_directory import RESULT_SUFFIXES, OutputDirectory
from surefoot.benchmark.results import BenchmarkResults


def write_results(directory, grid_name, content):
    OutputDirectory(directory, grid_name, "Title").write_results(dict.fromkeys(RESULT_SUFFIXES, content))


@pytest.mark.parametrize("name", ["first.md", "first.png", "second.md", "second.json", "second.png"])
def test_user_file_in_used_output_directory_is_preserved(tmp_path, name):
    write_results(tmp_path, "first", b"old results")
    write_results(tmp_path, "first", b"new results")
    assert (tmp_path / "first.md").read_bytes() == b"new results"
    (tmp_path / name).write_text("user data")
    with pytest.raises(sf.SurefootError, match=f"{name} was not written by bench"):
        write_results(tmp_path, Path(name).stem, b"")
    assert (tmp_path / name).read_text() == "user data"


def test_user_file_named_like_cell_log_is_rejected(tmp_path):
    (tmp_path / "cells.jsonl").write_text('{"cell": 1}')
    with pytest.raises(sf.SurefootError, match=r"cells\.jsonl was not written by bench"):
        OutputDirectory(tmp_path, "grid", "Title").check_writable()


def test_generated_table_without_recorded_hash_is_replaced(tmp_path):
    results = BenchmarkResults("grid", "Title", "return", episodes=3, ran=0, rows=[], cells=[])
    (tmp_path / "grid.md").write_text(str(results))
    (tmp_path / "grid.json").write_text(json.dumps(results.to_json(), indent=1))
    (tmp_path / "grid.png").touch()
    write_results(tmp_path, "grid", b"new results")
    assert (tmp_path / "grid.md").read_bytes() == b"new results"
