import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from tiny import save_model

import geoworld as gw
from geoworld.cache import load_or_compute_arrays
from geoworld.models.engine import runner, shards, store

TEMPLATE = "The city of {name}"


@pytest.fixture
def computed(monkeypatch):
    """Small shards, and a list of the prompts of each shard that gets computed."""
    calls, original = [], runner.Runner.compute_outputs
    monkeypatch.setattr(store, "SHARD_PROMPTS", 16)
    monkeypatch.setattr(
        runner.Runner, "compute_outputs", lambda *a: calls.append(a[1]) or original(*a)
    )
    return calls


@pytest.fixture
def read(llama, cities):
    return lambda: gw.read_residuals(gw.load_model(llama), cities.head(64), TEMPLATE)


def test_a_repeat_in_any_order_loads_no_weights(llama, cities, read):
    first, model = read(), gw.load_model(llama)
    again = gw.read_residuals(model, cities.head(64).iloc[::-1], TEMPLATE)
    np.testing.assert_array_equal(again[:], first[::-1])
    assert not model.is_loaded
    assert again.get_layer_key(1) != first.get_layer_key(1)


def test_whatever_changes_the_values_changes_the_key(llama, cities, tmp_path):
    def read_bytes(directory=llama, template="{name} is", position="name", **options):
        model = gw.load_model(directory, **options)
        return gw.read_residuals(model, cities.head(5), template, position)[:].tobytes()

    directory = save_model(tmp_path / "model", seed=1)
    outputs = [
        read_bytes(),
        read_bytes(dtype="bfloat16"),
        read_bytes(position="end"),
        read_bytes(template="a {name}"),
    ]
    outputs += [read_bytes(position="name_mean"), read_bytes(directory)]
    before = (directory / "model.safetensors").stat()
    save_model(directory, seed=2)
    os.utime(directory / "model.safetensors", ns=(before.st_atime_ns, before.st_mtime_ns))
    outputs.append(read_bytes(directory))
    outputs.append(read_bytes(save_model(directory, seed=2, rms_norm_eps=0.1)))
    assert len(set(outputs)) == len(outputs)


def test_a_directory_that_changes_before_its_weights_load_is_rejected(tmp_path, cities):
    model = gw.load_model(save_model(tmp_path / "model"))
    save_model(tmp_path / "model", seed=1)
    with pytest.raises(RuntimeError, match="has changed"):
        gw.read_residuals(model, cities.head(5), TEMPLATE)


def test_a_full_disk_loses_only_unwritten_shards_and_the_next_run_resumes(
    read, computed, cache, monkeypatch
):
    original = Path.write_bytes

    def write_until_full(path, data):
        original(path, data[:100] if "00002" in path.name else data)
        if "00002" in path.name:
            raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Path, "write_bytes", write_until_full)
        read()
    assert len(list(cache.rglob("*.safetensors"))) == 2
    assert not list(cache.rglob("*.partial"))
    resumed = read()[:]
    assert computed[4:] == computed[2:4]
    monkeypatch.setenv("GEOWORLD_CACHE", str(cache / "clean"))
    np.testing.assert_array_equal(resumed, read()[:])


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-50], lambda data: data[:-4] + b"\1\2\3\4", lambda _: b""],
    ids=["cut", "overwritten", "empty"],
)
def test_only_a_damaged_shard_is_recomputed(read, computed, cache, damage):
    clean = read()[:]
    shard = next(cache.rglob("00002.safetensors"))
    shard.write_bytes(damage(shard.read_bytes()))
    np.testing.assert_array_equal(read()[:], clean)
    assert computed[4:] == [computed[2]]


def test_two_runs_share_the_shards(llama, cities, computed):
    models = [gw.load_model(llama), gw.load_model(llama)]
    assert models[0].network is not models[1].network
    with ThreadPoolExecutor(2) as pool:
        a, b = pool.map(lambda m: gw.read_residuals(m, cities.head(160), TEMPLATE)[:], models)
    np.testing.assert_array_equal(a, b)
    assert len(computed) == len(set(computed)) == 10


def test_reading_one_layer_loads_no_other(read, monkeypatch):
    residuals, sizes, original = read(), [], shards._compute_checksum
    monkeypatch.setattr(
        shards, "_compute_checksum", lambda t: sizes.append(t.numel()) or original(t)
    )
    assert residuals[:, 1].size == sum(sizes) == 64 * 32


def test_a_damaged_derived_result_is_computed_again(cache):
    load_or_compute_arrays("kind", "key", lambda: {"x": np.zeros(500)})
    assert load_or_compute_arrays("kind", "key", pytest.fail)["x"].sum() == 0
    path = cache / "kind" / "key.npz"
    data = path.read_bytes()
    path.write_bytes(data[:1000] + b"\7" + data[1001:])
    assert load_or_compute_arrays("kind", "key", lambda: {"x": np.ones(500)})["x"].sum() == 500
