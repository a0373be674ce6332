"""The command that runs a grid of experiments."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import surefoot as sf
from surefoot.cli.options import JsonOption
from surefoot.cli.printing import print_result


def run_bench(
    grid: str,
    /,
    *,
    output: Annotated[Path, Parameter(name=["--output", "-o"])] = Path("bench"),
    seeds: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    json: JsonOption = False,
) -> None:
    """Call `sf.bench`, and exit with status 1 if any job failed.

    Args:
        grid: The experiment configuration: a built-in name, which `surefoot list` shows, or a TOML file.
        output: The directory for the tables and the plot. It also caches every finished job.
        seeds: Run only this many of the grid's seeds.
        workers: The number of local worker processes. The default is one per core.
        scheduler: The address of a Dask scheduler, to run on its workers.
    """
    results = sf.bench(grid, output, seeds=seeds, workers=workers, scheduler=scheduler)
    written_paths = [output / f"{results.name}.{extension}" for extension in ("json", "md", "png")]
    print_result(results.to_json(), results, json, written_paths)
    if results.failed:
        sys.exit(1)
