"""Many small fits side by side, a core each: one eigendecomposition uses several cores badly."""

from collections.abc import Callable, Generator, Iterable

import joblib
import torch
from threadpoolctl import threadpool_limits

_MAX_BYTES = 2e9  # that the fits in progress may take between them


def count_workers(job_count: int, job_bytes: float, device: torch.device) -> int:
    """Return how many jobs to run at once; 1 if they are too few or large to fill every core."""
    worker_count = min(core_count := torch.get_num_threads(), 16)
    is_small = worker_count * job_bytes <= _MAX_BYTES * max(1, core_count // 4)
    is_parallel = device.type == "cpu" and is_small and job_count >= 4 * worker_count
    return worker_count if is_parallel else 1


def run_jobs[T](jobs: Iterable[Callable[[], T]], worker_count: int) -> Generator[T, None, None]:
    """Yield the results of `jobs` in order. A job is taken only shortly before it runs."""
    if worker_count == 1:
        yield from (job() for job in jobs)
        return
    core_count = torch.get_num_threads()
    options = {"return_as": "generator", "pre_dispatch": "n_jobs + 1", "batch_size": 1}
    try:
        with threadpool_limits(1, "blas"):
            parallel = joblib.Parallel(worker_count, "threading", **options)
            yield from parallel(map(joblib.delayed(_run_on_one_core), jobs))
    finally:
        torch.set_num_threads(core_count)  # the workers changed the default for new threads


def _run_on_one_core[T](job: Callable[[], T]) -> T:
    torch.get_num_threads()  # a thread's first call would otherwise undo the next line
    torch.set_num_threads(1)
    return job()
