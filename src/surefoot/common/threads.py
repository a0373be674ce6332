"""Limits on the number of CPU cores and BLAS threads that this process uses."""

import functools
import os
from contextlib import AbstractContextManager

from threadpoolctl import ThreadpoolController

_core_limit: int | None = None


def set_core_limit(num_cores: int) -> None:
    """Limit `get_core_count` and the native thread pools to `num_cores`, as in one of several workers."""
    global _core_limit
    _core_limit = num_cores
    _get_threadpool_controller().limit(limits=num_cores)


def get_core_count() -> int:
    """Return the number of cores that this process may use."""
    if _core_limit is not None:
        return _core_limit
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def use_single_blas_thread() -> AbstractContextManager[object]:
    """Return a context that limits BLAS to one thread. Idle BLAS threads busy-wait and slow the simulator."""
    return _get_threadpool_controller().limit(limits=1, user_api="blas")


@functools.cache
def _get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()
