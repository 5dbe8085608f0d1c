"""Several processes on one store, and processes that are killed."""

import random
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from tiny import relative_error

import geoworld as gw
from geoworld.models.engine import store

TEMPLATE = "The city of {name}"


WORKER = """
import os, sys, time
import geoworld as gw
from geoworld.models.engine import store

store.SHARD_PROMPTS, write = 64, store.write_shard
def write_and_log(path, tensors):
    time.sleep(0.02)
    write(path, tensors)
    with open(sys.argv[2], "a") as log:
        print(os.environ.get("RANK"), path.name, file=log)
store.write_shard = write_and_log
model, cities = gw.load_model(sys.argv[1], device="cpu"), gw.load_places("cities")
model.network
if "RANK" in os.environ:  # start together
    open(sys.argv[2] + os.environ["RANK"], "w").close()
    while not all(os.path.exists(sys.argv[2] + rank) for rank in "01"):
        time.sleep(0.01)
gw.read_residuals(model, cities, "The city of {name}")
"""


@pytest.fixture
def worker(tmp_path, llama):
    (tmp_path / "worker.py").write_text(WORKER)
    (tmp_path / "log").touch()
    return [str(path) for path in (tmp_path / "worker.py", llama, tmp_path / "log")]


def assert_stored_as_by_one_clean_run(llama, cities, cache, monkeypatch):
    monkeypatch.setattr(store, "SHARD_PROMPTS", 64)
    model = gw.load_model(llama, device="cpu")
    actual = gw.read_residuals(model, cities, TEMPLATE)[:]
    assert not model.is_loaded
    monkeypatch.setenv("GEOWORLD_CACHE", str(cache / "clean"))
    assert relative_error(actual, gw.read_residuals(model, cities, TEMPLATE)[:]) < 1e-5


@pytest.mark.slow
def test_two_launched_processes_share_the_prompts(
    worker, llama, cities, cache, monkeypatch, torchrun
):
    subprocess.run([*torchrun, *worker], check=True)
    ranks, names = np.loadtxt(worker[2], dtype=str).T
    assert set(ranks) == {"0", "1"}
    assert len(names) == len(set(names)) == 95
    assert_stored_as_by_one_clean_run(llama, cities, cache, monkeypatch)


@pytest.mark.slow
def test_store_keeps_completed_shards_after_sigkill(worker, llama, cities, cache, monkeypatch):
    delays, modification_times = random.Random(0), {}
    for _ in range(10):
        before = Path(worker[2]).stat().st_size
        with subprocess.Popen([sys.executable, *worker]) as process:
            while Path(worker[2]).stat().st_size == before and process.poll() is None:
                time.sleep(0.005)
            time.sleep(delays.uniform(0, 0.15))
            assert process.poll() is None
            process.kill()
        modification_times = {
            path: path.stat().st_mtime_ns for path in cache.rglob("*.safetensors")
        } | modification_times
    subprocess.run([sys.executable, *worker], check=True)
    assert 10 <= len(modification_times) < 95
    assert modification_times == {path: path.stat().st_mtime_ns for path in modification_times}
    assert not list(cache.rglob("*.safetensors.*.partial"))
    assert_stored_as_by_one_clean_run(llama, cities, cache, monkeypatch)
