"""Time and peak memory of reading a long CSV log: python benchmarks/read_csv.py --rows 1000000 10000000"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CHUNK_ROWS = 100_000


def write_log(path: Path, row_count: int, joint_count: int) -> None:
    """Write a 500 Hz log with a position, a velocity and a command for each joint, to six decimals."""
    import numpy as np
    import polars as pl

    with path.open("wb") as file:
        for start in range(0, row_count, CHUNK_ROWS):
            seconds = np.arange(start, min(row_count, start + CHUNK_ROWS)) * 0.002
            columns = {"time": seconds}
            for joint in range(joint_count):
                sine = np.sin(seconds + joint)
                cosine = np.cos(seconds + joint)
                columns |= {f"j{joint}.pos": sine, f"j{joint}.vel": cosine, f"j{joint}.ctrl": -sine}
            pl.DataFrame(columns).write_csv(file, include_header=start == 0, float_precision=6)


def measure_reading(path: Path) -> dict[str, float]:
    """Return the seconds and peak memory to import the reader and read `path`. Call it in a new process."""
    start_time = time.perf_counter()
    from surefoot.logs import load_log

    log = load_log(path)
    seconds = time.perf_counter() - start_time
    from measuring import get_peak_memory_mb

    return {"rows": len(log), "seconds": round(seconds, 2), "peak_mb": get_peak_memory_mb()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000])
    parser.add_argument("--joints", type=int, default=6, help="each has three columns")
    parser.add_argument("--measure", type=Path, help="read this file instead of a generated one")
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure_reading(options.measure)))
        return
    for row_count in options.rows:
        with tempfile.TemporaryDirectory() as temporary_directory:
            path = Path(temporary_directory, "log.csv")
            write_log(path, row_count, options.joints)
            results = json.loads(subprocess.check_output([sys.executable, __file__, "--measure", str(path)]))
            size = {"columns": 1 + 3 * options.joints, "file_mb": round(path.stat().st_size / 1e6)}
            print(json.dumps(results | size), flush=True)


if __name__ == "__main__":
    main()
