"""Reads follow the weights in memory, and ignore the state of the calling process."""

import copy
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from tiny import compute_hidden_states, compute_margin, load_reference, relative_error, save_model

import geoworld as gw
from geoworld.models.engine import planning, runner, versions
from geoworld.models.untrained import load_untrained_model

GRID, WORDING = gw.land_grid(60), gw.find_wording("en")


@pytest.fixture
def places(cities):
    return cities.head(12)


def read_outputs(model, places):
    return gw.read_residuals(model, places, "{name}")[:], gw.ask_land(model, GRID)


def compute_expected(network, tokenizer, places):
    reference = (copy.deepcopy(network).eval(), tokenizer)
    margins = [
        compute_margin(reference, text, WORDING.answers) for text in WORDING.format_prompts(GRID)
    ]
    return np.stack(
        [compute_hidden_states(reference, name)[-1] for name in places["name"]]
    ), margins


def assert_outputs_equal(actual, expected):
    assert relative_error(actual[0], expected[0]) < 1e-4
    np.testing.assert_allclose(actual[1], expected[1], atol=1e-3)


class Ablated(torch.nn.Module):
    def forward(self, stream):
        return torch.zeros_like(stream)


def remove_last_layer(network):
    del network.model.layers[-1]
    network.config.num_hidden_layers = 1


def get_mlp(network):
    return network.model.layers[0].mlp


CHANGES = {
    "in_place": lambda network: get_mlp(network).up_proj.weight.neg_(),
    "through_data": lambda network: get_mlp(network).up_proj.weight.data[3].zero_(),
    "through_numpy": lambda network: get_mlp(network).up_proj.weight.numpy().fill(0.1),
    "buffer": lambda network: network.model.rotary_emb.inv_freq.zero_(),
    "attribute": lambda network: setattr(network.model.layers[0].self_attn, "scaling", 2.0),
    "module": lambda network: setattr(network.model.layers[0], "mlp", Ablated()),
    "forward": lambda network: setattr(get_mlp(network), "forward", lambda stream: 0 * stream),
    "hook": lambda network: get_mlp(network).register_forward_hook(lambda *args: -args[2]),
    "head_hook": lambda network: network.lm_head.register_forward_hook(lambda *args: 2 * args[2]),
    "removed_layer": remove_last_layer,
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("is_cached", [False, True])
def test_a_change_in_memory_is_read_and_does_not_poison_the_cache(llama, places, change, is_cached):
    model, (network, tokenizer) = gw.load_model(llama), load_reference(llama)
    original = compute_expected(network.requires_grad_(False), tokenizer, places)
    if is_cached:
        read_outputs(model, places)
    for target in (model.network, network):
        CHANGES[change](target)
    expected = compute_expected(network, tokenizer, places)
    assert np.abs(np.subtract(expected[1], original[1])).max() > 0.01
    model.unload()  # which must not discard the change
    assert_outputs_equal(read_outputs(model, places), expected)
    assert_outputs_equal(read_outputs(gw.load_model(llama), places), original)


@pytest.mark.parametrize("family", ["llama", "longrope", "linear_attention"])
def test_using_the_network_or_undoing_a_change_keeps_the_key(tmp_path, places, family):
    model = gw.load_model(save_model(tmp_path / "model", family))
    identity, weight = model.identity, model.network.lm_head.weight
    model.network(torch.arange(20)[None], output_hidden_states=True)
    read_outputs(model, places)
    weight.neg_()
    assert model.identity != identity
    weight.neg_()
    assert model.identity == identity


def test_a_hook_is_run_again_for_each_request_and_without_padding(llama, cities, monkeypatch):
    monkeypatch.setattr(planning, "_CHECK_COST", 0)
    model, (network, tokenizer), places = (
        gw.load_model(llama),
        load_reference(llama),
        cities.head(30),
    )
    strength = [0.0]

    def steer_last_token(_, __, output):
        output[:, -1] += strength[0]

    for target in (model.network, network):
        get_mlp(target).register_forward_hook(steer_last_token)
    for strength[0] in (0.0, 3.0):
        expected = [
            compute_hidden_states((network, tokenizer), name)[-1] for name in places["name"]
        ]
        actual = gw.read_residuals(model, places, "{name}")[:]
        assert relative_error(actual, np.stack(expected)) < 1e-4


def test_a_global_hook_does_not_poison_the_cache(llama, places):
    expected, model = compute_expected(*load_reference(llama), places), gw.load_model(llama)

    def double_linear(module, _, output):
        return 2 * output if isinstance(module, torch.nn.Linear) else None

    with torch.nn.modules.module.register_module_forward_hook(double_linear):
        assert relative_error(read_outputs(model, places)[0], expected[0]) > 0.01
    assert_outputs_equal(read_outputs(model, places), expected)


def test_a_deleted_shard_is_not_recomputed_from_changed_weights(llama, places, cache):
    model = gw.load_model(llama)
    residuals = gw.read_residuals(model, places, "{name}")
    CHANGES["through_data"](model.network)
    shutil.rmtree(cache / "store")
    with pytest.raises(RuntimeError, match="changed in memory"):
        residuals[:, 1]
    assert not list(cache.rglob("*.safetensors"))


def test_shards_of_a_read_during_which_the_weights_changed_are_deleted(
    llama, places, cache, monkeypatch
):
    model, run = gw.load_model(llama), runner.run_batches
    network = model.network
    monkeypatch.setattr(
        runner, "run_batches", lambda *args: (CHANGES["in_place"](network), run(*args))[1]
    )
    with pytest.raises(RuntimeError, match="changed in memory"):
        gw.read_residuals(model, places, "{name}")
    assert not list(cache.rglob("*.safetensors"))


def test_a_probe_rejects_weights_that_changed_in_memory(llama, cities):
    model = gw.load_model(llama)
    probe = gw.fit_probe(model, cities.head(40), "{name}", readout="sphere")
    CHANGES["through_data"](model.network)
    with pytest.raises(ValueError, match="modified"):
        probe.locate(model, "Oslo")


def test_a_loaded_model_keeps_its_weights_when_its_files_are_overwritten(tmp_path, places):
    first, second = (save_model(tmp_path / name, seed=seed) for seed, name in enumerate("ab"))
    expected = [
        compute_expected(*load_reference(directory), places) for directory in (first, second)
    ]
    directory = shutil.copytree(first, tmp_path / "checkpoint")
    model = gw.load_model(directory)
    model.load_network()
    with (directory / "model.safetensors").open("r+b") as file:  # in place, as `cp` does
        file.write((second / "model.safetensors").read_bytes())
    assert_outputs_equal(read_outputs(model, places), expected[0])
    assert_outputs_equal(read_outputs(gw.load_model(first), places), expected[0])
    assert_outputs_equal(read_outputs(gw.load_model(directory), places), expected[1])


@contextmanager
def override_setting(getter, setter, value):
    previous = getter()
    setter(value)
    try:
        yield
        assert getter() == value
    finally:
        setter(previous)


DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
MATMUL = torch.backends.cuda.matmul if DEVICE == "cuda" else torch.backends.mkldnn.matmul
STATES = {
    "autocast": lambda: torch.autocast(DEVICE, dtype=torch.bfloat16),
    "inference_mode": torch.inference_mode,
    "default_device": lambda: torch.device("meta"),
    "default_dtype": lambda: override_setting(
        torch.get_default_dtype, torch.set_default_dtype, torch.bfloat16
    ),
    "matmul_precision": lambda: override_setting(
        torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "medium"
    ),
    "fp32_precision": lambda: override_setting(
        lambda: MATMUL.fp32_precision,
        lambda value: setattr(MATMUL, "fp32_precision", value),
        "tf32" if DEVICE == "cuda" else "bf16",
    ),
}


@pytest.mark.parametrize("state", STATES)
def test_process_state_does_not_reach_a_read(llama, places, state):
    expected = compute_expected(*load_reference(llama), places)
    with STATES[state]():
        actual = read_outputs(gw.load_model(llama), places)
    assert_outputs_equal(actual, expected)


def test_training_mode_is_off_during_a_read_and_on_after_it(tmp_path, places):
    directory = save_model(tmp_path / "model", attention_dropout=0.5)
    model = gw.load_model(directory)
    model.network.train()
    actual = read_outputs(model, places)
    assert_outputs_equal(actual, compute_expected(*load_reference(directory), places))
    assert all(module.training for module in model.network.modules())


def test_calls_from_threads_give_the_serial_answers(llama, cities, cache, monkeypatch):
    grids = [gw.land_grid(30)[start::8] for start in range(8)]

    def read_both(model, index):
        residuals = gw.read_residuals(model, cities[index : index + 20], "{name} </s>")[:]
        return np.append(residuals, gw.ask_land(model, grids[index % 8]))

    model = gw.load_model(llama)
    with ThreadPoolExecutor(8) as pool:
        actual = list(pool.map(lambda index: read_both(model, index), range(16)))
    monkeypatch.setenv("GEOWORLD_CACHE", str(cache / "serial"))
    for index, values in enumerate(actual):
        np.testing.assert_array_equal(values, read_both(model, index))


def test_the_callers_own_forward_passes_in_another_thread_do_not_interfere(llama, places):
    model, stop = gw.load_model(llama, device="cpu"), threading.Event()
    network, expected = model.network, compute_expected(*load_reference(llama), places)

    def run_forward_passes():
        while not stop.is_set():
            assert network(torch.tensor([[5, 6]])).logits.shape[1] == 2

    with ThreadPoolExecutor(1) as pool:
        passes = pool.submit(run_forward_passes)
        try:
            assert_outputs_equal(read_outputs(model, places), expected)
        finally:
            stop.set()
        passes.result()


def test_models_load_in_several_threads_and_afterwards(tmp_path, places):
    directories = [save_model(tmp_path / str(seed), "gpt2", seed) for seed in range(5)]
    expected = [compute_expected(*load_reference(directory), places) for directory in directories]

    def read(index):
        gw.load_model(directories[index], dtype="bfloat16").load_network()
        return read_outputs(gw.load_model(directories[index]), places)

    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(read, range(4)))
    for outputs, reference in zip([*actual, read(4)], expected, strict=True):
        assert_outputs_equal(outputs, reference)
    assert torch.get_default_dtype() == torch.float32


@pytest.mark.parametrize("change", ["version", "source"])
def test_entries_of_another_extractor_version_are_not_found(llama, places, monkeypatch, change):
    def needs_weights():
        gw.read_residuals(model := gw.load_model(llama), places, "{name}")
        return model.is_loaded

    assert (needs_weights(), needs_weights()) == (True, False)
    if change == "version":
        monkeypatch.setitem(versions.EXTRACTOR_VERSIONS, "activations", 2)
    else:
        monkeypatch.setattr(versions, "hash_models_source", lambda: "edited")
    assert (needs_weights(), needs_weights()) == (True, False)


DAMAGES = {
    "deleted": lambda path: path.unlink(),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:20]),
    "half_zeroed": lambda path: path.write_bytes(
        (data := path.read_bytes())[: len(data) // 2].ljust(len(data), b"\0")
    ),
}


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("name", ["model.safetensors", "config.json", ".geoworld-manifest"])
def test_a_damaged_cached_model_is_rebuilt(llama, places, damage, name):
    control = load_untrained_model(gw.load_model(llama))
    expected = read_outputs(control, places)
    DAMAGES[damage](control.checkpoint.directory / name)
    assert_outputs_equal(read_outputs(load_untrained_model(gw.load_model(llama)), places), expected)
