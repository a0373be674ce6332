"""The output format of the benchmarks: JSON lines, with spread, hardware and peak memory."""

import json
import platform
import resource
import sys
from pathlib import Path

import numpy as np

from surefoot.common.threads import get_core_count

WALKER_TASKS = ("stand", "walk", "run", "flip")


def summarize_samples(values, digits=0):
    """Return the mean and, for several values, their standard deviation, as text."""
    mean = f"{np.mean(values):.{digits}f}"
    return f"{mean} +- {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else mean


def print_record(**figures):
    print(json.dumps(figures), flush=True)


def convert_maxrss_to_mb(maxrss):
    return round(maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)


def get_peak_memory_mb(who=resource.RUSAGE_SELF):
    return convert_maxrss_to_mb(resource.getrusage(who).ru_maxrss)


def print_hardware():
    """Print the processor, the core count, and the peak memory of this process or its largest child."""
    cpu_info = Path("/proc/cpuinfo").read_text().splitlines() if sys.platform == "linux" else []
    names = [line.partition(":")[2].strip() for line in cpu_info if line.startswith("model name")]
    peak = max(get_peak_memory_mb(), get_peak_memory_mb(resource.RUSAGE_CHILDREN))
    print_record(processor=names[0] if names else platform.processor(), cores=get_core_count(), peak_mb=peak)
