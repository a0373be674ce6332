"""Limits on PyTorch's CPU threads."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from surefoot.common.threads import get_core_count, use_single_blas_thread

MAX_TRAINING_THREADS = 4  # small networks gain little from more


@contextmanager
def limit_torch_threads(num_threads: int) -> Iterator[None]:
    """Run the block with `num_threads` intra-op threads."""
    previous_num_threads = torch.get_num_threads()
    torch.set_num_threads(num_threads)
    try:
        yield
    finally:
        torch.set_num_threads(previous_num_threads)


@contextmanager
def limit_training_threads() -> Iterator[None]:
    """Give PyTorch at most half of the cores, and BLAS one thread. The simulator needs the rest."""
    num_threads = max(1, min(MAX_TRAINING_THREADS, get_core_count() // 2))
    with limit_torch_threads(num_threads), use_single_blas_thread():
        yield
