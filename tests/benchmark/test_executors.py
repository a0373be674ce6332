"""Grids on real worker processes."""

import subprocess
import sys
from pathlib import Path

import distributed

import surefoot as sf

FAILING_METHODS = """
raising = { adapter = "user_adapters:raise_on_seed_one" }
exiting = { adapter = "user_adapters:exit_process", seeds = [0] }
"""


def test_local_failures_are_reported_and_other_cells_finish(run_cli, grid_path, replace_in_file):
    replace_in_file(grid_path, 'plugin = { world = "user_adapters:increase_mass" }', "")
    grid_path.write_text(grid_path.read_text() + FAILING_METHODS)
    status, stdout, stderr = run_cli("bench", grid_path, "--workers", 2)
    assert status == 1
    assert "0% 0 of 7 cells\n" in stderr
    assert "100% 7 of 7 cells\n" in stderr
    assert stdout.strip() == Path("bench/grid.md").read_text().strip()
    assert "| raising | **failed** (1 of 2)" in stdout
    assert "ZeroDivisionError" in stdout
    assert "its worker process died" in stdout
    assert r"| a \| \<b\> |" in stdout
    assert Path("bench/grid.png").stat().st_size > 1000

    replace_in_file(grid_path, FAILING_METHODS, "")
    results = sf.bench(grid_path, progress=False)
    assert (results.ran, results.failed) == (0, [])


def test_dask_reassigns_cell_of_dead_worker(grid_path):
    header = grid_path.read_text().split("[shifts]")[0]
    grid_path.write_text(f'{header}\n[methods]\n"user_adapters:exit_process_once" = {{}}')
    host = "127.0.0.1"
    with distributed.LocalCluster(n_workers=0, host=host, dashboard_address=None, protocol="tcp") as cluster:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        command += ["--host", host, "--nthreads", "1", "--no-nanny", "--no-dashboard"]
        workers = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            results = sf.bench(grid_path, scheduler=cluster.scheduler_address, progress=False)
            assert sum(worker.poll() is not None for worker in workers) == 1
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert (len(results.cells), results.failed) == (2, [])
    assert len(list(grid_path.parent.glob("attempt-*"))) == 3  # the dead worker's cell was attempted twice
