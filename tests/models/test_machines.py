"""Low memory, quantised batches, a full disk, and the cache's command."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from tiny import relative_error, save_model

import geoworld as gw
from geoworld.models.prompts import tokenize_prompts
from geoworld.publish.cli import main

TEMPLATE = "The city of {name}"


def limit_memory(model, tokens):
    """Fail as the allocator does on a batch of more tokens. Returns the sizes that did run."""
    batch_sizes = []

    def allocate(_, inputs):
        if inputs[0].numel() > tokens:
            torch.empty(2**60, dtype=torch.uint8)
        batch_sizes.append(inputs[0].numel())

    model.load_network().get_input_embeddings().register_forward_pre_hook(allocate)
    return batch_sizes


@pytest.mark.parametrize("tokens", [300, 40])
def test_out_of_memory_halves_the_batch_and_continues(llama, cities, cache, monkeypatch, tokens):
    model, places = gw.load_model(llama, device="cpu"), cities.head(600)
    batch_sizes = limit_memory(model, tokens)
    actual = gw.read_residuals(model, places, TEMPLATE)[:]
    assert tokens / 4 < max(batch_sizes) <= tokens
    monkeypatch.setenv("GEOWORLD_CACHE", str(cache / "clean"))
    assert (
        relative_error(actual, gw.read_residuals(gw.load_model(llama), places, TEMPLATE)[:]) < 1e-4
    )


def test_no_memory_for_one_prompt_is_a_clear_error(llama, cities):
    model = gw.load_model(llama, device="cpu")
    limit_memory(model, 2)
    with pytest.raises(MemoryError, match="even one prompt at a time"):
        gw.read_residuals(model, cities.head(50), TEMPLATE)


@pytest.fixture(scope="module")
def wide_llama(tmp_path_factory):
    pytest.importorskip("bitsandbytes")
    return save_model(tmp_path_factory.mktemp("wide_llama"), hidden_size=64, intermediate_size=64)


@pytest.mark.parametrize("quantization", ["8bit", "4bit"])
def test_a_quantised_output_equals_plain_bitsandbytes(wide_llama, cities, quantization):
    model = gw.load_model(wide_llama, quantization=quantization, device="cpu")
    actual = gw.read_residuals(model, cities.head(1), TEMPLATE)[0, :2]
    settings = {f"load_in_{quantization}": True, "bnb_4bit_quant_type": "nf4"}
    reference = transformers.AutoModelForCausalLM.from_pretrained(
        wide_llama,
        quantization_config=transformers.BitsAndBytesConfig(**settings),
        device_map="cpu",
    )
    ids = torch.tensor([tokenize_prompts(model, cities.head(1), TEMPLATE)[0].tokens])
    with torch.no_grad():
        expected = torch.stack(reference(ids, output_hidden_states=True).hidden_states)[:2, 0, -1]
    assert relative_error(actual, expected.numpy()) < 1e-4


def test_quantised_batches_are_fixed_keyed_and_their_halving_recorded(
    wide_llama, cities, cache, monkeypatch
):
    def read(places=None, max_tokens=None):
        model = gw.load_model(wide_llama, quantization="8bit", device="cpu")
        provenance = model.provenance  # taken before the work, as a chapter takes it
        if max_tokens:
            limit_memory(model, max_tokens)
        actual = gw.read_residuals(model, cities.head(200) if places is None else places, TEMPLATE)
        return actual, provenance, model

    halved, provenance, _ = read(max_tokens=300)
    assert (provenance["batch_tokens"], provenance["halved_to"]) == (1024, [256])
    again, provenance, model = read()
    assert (again.get_layer_key(2), provenance["halved_to"]) == (halved.get_layer_key(2), [256])
    assert not model.is_loaded

    monkeypatch.setenv("GEOWORLD_CACHE", str(cache / "clean"))
    unhalved, provenance, _ = read()
    assert provenance["halved_to"] == []
    assert np.abs(unhalved[:] - halved[:]).max() > 1e-4
    monkeypatch.setenv("GEOWORLD_BATCH_TOKENS", "256")
    np.testing.assert_array_equal(read(cities.head(200).iloc[::-1])[0][::-1], halved[:])


def test_a_long_run_states_its_needs_and_stops_without_disk_space(
    llama, cities, monkeypatch, capfd
):
    model = gw.load_model(llama)
    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"2\.3 MB, but .* 1\.0 MB"):
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
        gw.read_residuals(model, cities, "{name}")
    assert not model.is_loaded
    assert "6,058 prompts, which take 2.3 MB" in capfd.readouterr().err
    directory = gw.read_residuals(model, cities, "{name}")._source.directory
    assert sum(file.stat().st_size for file in directory.iterdir()) == pytest.approx(
        2.3e6, rel=0.05
    )


def test_a_model_spreads_only_when_its_gpu_is_too_small(llama, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (10**9, 10**9))
    assert gw.load_model(llama, dtype="float32")._choose_device_map() == torch.device("cuda")
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (10**4, 10**9))
    assert gw.load_model(llama, dtype="float32")._choose_device_map() == "auto"
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert gw.load_model(llama, dtype="float32")._choose_device_map() == torch.device("cuda:1")


def test_the_cache_is_listed_and_cleared_and_other_files_stay(llama, cities, cache, capsys):
    other = save_model(cache / "models" / "my-own", seed=1)
    for directory in (llama, other):
        gw.probe_layers(
            gw.read_residuals(gw.load_model(directory), cities[:50], "{name}"), cities[:50]
        )
    main(["cache"])
    listed = capsys.readouterr().out
    assert all(word in listed for word in ("tiny llama", "my-own", "activations, float32", "fits"))

    main(["cache", "clear", "--model", str(llama)])
    kept = [json.loads(path.read_text())["model"] for path in cache.rglob("about.json")]
    assert (kept, len(list(cache.rglob("*.npz")))) == (["my-own"], 6)
    main(["cache", "clear"])
    assert {path.parent for path in cache.rglob("*") if path.is_file()} == {other}
    with pytest.raises(SystemExit, match="no part 'stor'"):
        main(["cache", "clear", "--part", "stor"])
