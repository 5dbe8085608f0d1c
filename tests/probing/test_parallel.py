"""Fits on several worker threads."""

import gc
import threading
import time

import numpy as np
import pytest
import torch

import geoworld as gw
from geoworld.probing import sweep as sweep_module
from geoworld.probing.parallel import run_jobs


def test_parallel_fits_equal_serial_fits(cities, cache, monkeypatch):
    residuals = np.random.default_rng(0).normal(size=(300, 8, 20))
    predictions, thread_count = [], torch.get_num_threads()
    for worker_count in (1, 3):
        monkeypatch.setenv("GEOWORLD_CACHE", str(cache / str(worker_count)))
        monkeypatch.setattr(sweep_module, "count_workers", lambda *_, count=worker_count: count)
        sweep = gw.probe_layers(residuals, cities.head(300))
        predictions.append(np.stack(list(sweep.predictions.values())))
    np.testing.assert_allclose(*predictions, atol=1e-8)
    assert torch.get_num_threads() == thread_count


@pytest.mark.parametrize("worker_count", [1, 3])
def test_run_jobs_takes_jobs_lazily_and_yields_in_order(worker_count):
    completed, pending_counts = [], []

    def run_job(index):
        time.sleep(0.002 * (index % 3))
        completed.append(index)
        return index

    def iterate_jobs():
        for index in range(50):
            pending_counts.append(index + 1 - len(completed))
            yield lambda index=index: run_job(index)

    assert list(run_jobs(iterate_jobs(), worker_count)) == list(range(50))
    # joblib takes `worker_count` jobs at a time, while as many may be running.
    assert max(pending_counts) <= 2 * worker_count


@pytest.mark.parametrize("layer", [0, 1, 7])
def test_error_in_job_iterator_reaches_caller_without_warning(cities, monkeypatch, recwarn, layer):
    residuals, errors = np.random.default_rng(0).normal(size=(100, 8, 20)), []
    residuals[3, layer, 0] = np.nan
    monkeypatch.setattr(sweep_module, "count_workers", lambda *_: 3)

    def record_error():
        try:
            gw.probe_layers(residuals, cities.head(100))
        except ValueError as error:
            errors.append((type(error), str(error).split(",")[0]))

    thread = threading.Thread(target=record_error, daemon=True)
    thread.start()
    thread.join(timeout=60)
    assert not thread.is_alive()
    assert errors == [(ValueError, f"Layer {layer} has non-finite activations in 1 rows")]
    gc.collect()  # joblib warns when an unfinished generator is finalised
    assert [str(warning.message) for warning in recwarn] == []
