"""Runs jobs in local worker processes or on a Dask cluster."""

import functools
import os
import queue
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from typing import Any, NamedTuple

from surefoot.common import threads
from surefoot.common.errors import SurefootError
from surefoot.common.optional_imports import import_optional

CONNECT_TIMEOUT_SECONDS = 10
MAX_ERROR_LENGTH = 300  # characters
_SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"
)


class JobOutcome(NamedTuple):
    """The result or the error message of the job `key`."""

    key: str
    result: Any  # None if the job failed
    error: str | None


Job = Callable[[], Any]
JobRunner = Callable[[Mapping[str, Job]], Iterator[JobOutcome]]  # yields in order of completion


@contextmanager
def open_local_workers(num_workers: int) -> Iterator[JobRunner]:
    """Yield a job runner with `num_workers` local processes, and kill them on exit.

    Each process has a separate pool, so that a crash fails only the job that caused it.
    """
    import loky

    # loky restarts a worker whose memory has grown, as it does in training, and warns of a leak.
    warnings.filterwarnings("ignore", "A worker was restarted", module="loky")
    all_workers: list[Any] = []
    idle_workers: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def create_worker() -> Any:
        worker = loky.ProcessPoolExecutor(
            1, env=_SINGLE_THREAD_ENVIRONMENT, initializer=_exit_with_parent, initargs=(os.getpid(),)
        )
        all_workers.append(worker)
        return worker

    def run_on_idle_worker(job: Job) -> tuple[Any, str | None]:
        worker = idle_workers.get()
        try:
            return worker.submit(_run_on_one_core, job).result()
        except loky.BrokenProcessPool:
            worker = create_worker()
            return None, "its worker process died"
        finally:
            idle_workers.put(worker)

    for _ in range(num_workers):
        idle_workers.put(create_worker())
    with ThreadPoolExecutor(num_workers) as dispatcher:
        try:
            yield functools.partial(_iterate_outcomes, dispatcher, run_on_idle_worker)
        finally:
            dispatcher.shutdown(wait=False, cancel_futures=True)
            for worker in all_workers:
                worker.shutdown(wait=False, kill_workers=True)


@contextmanager
def open_dask_cluster(scheduler_address: str) -> Iterator[JobRunner]:
    """Yield a job runner on the scheduler's workers. Dask reassigns the jobs of a worker that dies."""
    distributed = import_optional("distributed", "dask")
    try:
        client = distributed.Client(scheduler_address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SurefootError(f"cannot connect to a Dask scheduler at {scheduler_address}: {error}") from error
    with client:
        yield functools.partial(_iterate_outcomes, client.get_executor(pure=False), _run_on_one_core)


def run_job(job: Job) -> tuple[Any, str | None]:
    """Return the result and None, or None and an error message, since an exception may not be picklable."""
    try:
        return job(), None
    except (Exception, SystemExit) as error:
        return None, _format_error(error)


def _run_on_one_core(job: Job) -> tuple[Any, str | None]:
    threads.set_core_limit(1)  # so that the methods' times are comparable
    return run_job(job)


def _exit_with_parent(parent_pid: int) -> None:
    """Exit when the parent process dies, so that an orphan cannot write into the next run's files."""

    def poll_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(1)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=poll_parent, daemon=True).start()


def _format_error(error: BaseException) -> str:
    message = " ".join(str(error).split())[:MAX_ERROR_LENGTH]
    return message if isinstance(error, SurefootError) else f"{type(error).__name__}: {message}"


def _iterate_outcomes(
    executor: Executor, run_function: Callable[[Job], tuple[Any, str | None]], jobs: Mapping[str, Job]
) -> Iterator[JobOutcome]:
    keys = {executor.submit(run_function, job): key for key, job in jobs.items()}
    try:
        for future in as_completed(keys):
            if error := future.exception():
                yield JobOutcome(keys[future], None, _format_error(error))
            else:
                yield JobOutcome(keys[future], *future.result())
    finally:
        for future in keys:
            future.cancel()
