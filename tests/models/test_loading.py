import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from tiny import relative_error, save_model

import geoworld as gw
from geoworld import devices
from geoworld.models import loading


def run_python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_importing_the_package_loads_nothing_heavy():
    process = run_python("import sys, geoworld.publish.cli; print(*sys.modules)")
    assert "geoworld" in process.stdout.split()
    assert not {"torch", "transformers", "cartopy"} & set(process.stdout.split())


def test_each_hub_error_has_a_distinct_message(serve, tmp_path):
    codes = {"gated": "GatedRepo", "unknown": "RepoNotFound", "pinned": "RevisionNotFound"}

    def answer(request):
        code = next((code for name, code in codes.items() if name in request.path), None)
        return ({"GatedRepo": 401, None: 503}.get(code, 404), {"X-Error-Code": code}, b"{}")

    code = """
import geoworld as gw
for name in ["a/gated", "a/unknown", "a/pinned", "a/down", "./no/such/directory"]:
    try:
        gw.load_model(name)
    except OSError as error:
        print(error)
"""
    lines = run_python(code, HF_ENDPOINT=serve(answer), HF_HOME=str(tmp_path)).stdout.splitlines()
    causes = ["licence", "spelling", "no such revision", "cannot be reached", "a directory"]
    assert len(lines) == len(causes)
    for line, cause in zip(lines, causes, strict=True):
        assert cause in line


def test_a_downloaded_model_makes_no_hub_request(serve, tmp_path):
    assert gw.load_model("distilbert/distilgpt2").network is not None
    requested_paths = []
    url = serve(lambda request: requested_paths.append(request.path) or (404, {}, b""))
    code = f"""
import geoworld as gw
quantised = gw.load_model({str(save_model(tmp_path / "model", "qwen3_5"))!r}, quantization="8bit")
gw.ask_land(quantised, gw.land_grid(90))  # no kernel is fetched either
print(gw.load_model("distilbert/distilgpt2").network.dtype)
"""
    assert run_python(code, HF_ENDPOINT=url).stdout.strip() == "torch.float32"
    assert requested_paths == []


@pytest.mark.parametrize(("kind", "what"), [("bert", "masked encoder"), ("t5", "encoder-decoder")])
def test_non_causal_models_are_rejected(tmp_path, kind, what):
    transformers.AutoConfig.for_model(kind).save_pretrained(save_model(tmp_path / "model"))
    with pytest.raises(ValueError, match=what):
        gw.load_model(tmp_path / "model")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "fp16"}, "Unknown dtype"),
        ({"quantization": "3bit"}, "Unknown quantization"),
        ({"device": "cuda:99"}, "no device 'cuda:99'"),
        ({"revision": "main"}, "is a directory"),
    ],
)
def test_bad_options_are_rejected(llama, options, message):
    with pytest.raises(ValueError, match=message):
        gw.load_model(llama, **options)


REMOTE = """
from pathlib import Path
import transformers

Path({marker!r}).touch()

class Config(transformers.LlamaConfig):
    model_type = "home_made"

class Network(transformers.LlamaForCausalLM):
    config_class = Config

    def forward(self, input_ids=None, **options):
        return super().forward(input_ids.flip(1) if {is_bidirectional} else input_ids, **options)
"""


@pytest.mark.parametrize("is_bidirectional", [False, True])
def test_remote_code_runs_only_when_trusted(tmp_path, cities, llama, monkeypatch, is_bidirectional):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "m"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    directory, marker = (
        save_model(tmp_path / f"bidirectional_{is_bidirectional}"),
        tmp_path / "it ran",
    )
    (directory / "custom.py").write_text(
        REMOTE.format(marker=str(marker), is_bidirectional=is_bidirectional)
    )
    config = json.loads((directory / "config.json").read_text())
    config["auto_map"] = {"AutoConfig": "custom.Config", "AutoModelForCausalLM": "custom.Network"}
    (directory / "config.json").write_text(json.dumps(config))

    def read(name, **options):
        return gw.read_residuals(gw.load_model(name, **options), cities.head(3), "{name}")[:]

    np.testing.assert_array_equal(read(directory), read(llama))  # transformers has its own Llama
    (directory / "config.json").write_text(json.dumps(config | {"model_type": "home_made"}))
    for trust, message in [(False, "only when asked"), ("no", "True or False")]:
        with pytest.raises(ValueError, match=message):
            read(directory, trust_remote_code=trust)
    assert not marker.exists()
    try:
        if is_bidirectional:
            with pytest.raises(ValueError, match="sees later ones"):
                read(directory, trust_remote_code=True)
        else:
            np.testing.assert_array_equal(read(directory, trust_remote_code=True), read(llama))
    finally:
        for name in [name for name in sys.modules if name.startswith("transformers_modules")]:
            del sys.modules[name]
    assert marker.exists()


def test_a_revision_pins_the_weights(tmp_path, serve):
    commits = {"main": "a" * 40, "early": "b" * 40}
    repository = tmp_path / "hub" / "models--someone--tiny"
    (repository / "refs").mkdir(parents=True)
    for seed, (name, commit) in enumerate(commits.items()):
        save_model(repository / "snapshots" / commit, seed=seed)
        (repository / "refs" / name).write_text(commit)
    code = """
import pandas, geoworld as gw
for revision in [None, "early", "b" * 40]:
    model = gw.load_model("someone/tiny", revision=revision)
    value = gw.read_residuals(model, pandas.DataFrame({"name": ["Oslo"]}), "{name}")[0, 2, 0]
    print(model.provenance["revision"], value)
"""
    environment = {
        "HF_HUB_CACHE": str(repository.parent),
        "HF_ENDPOINT": serve(lambda _: (404, {}, b"")),
    }
    latest, tagged, hashed = map(str.split, run_python(code, **environment).stdout.splitlines())
    assert [latest[0], tagged[0]] == list(commits.values())
    assert hashed == tagged
    assert latest[1] != tagged[1]


def test_a_directory_without_a_tokenizer_is_rejected(tmp_path):
    (save_model(tmp_path / "model") / "tokenizer.json").unlink()
    with pytest.raises(ValueError, match="holds no tokenizer"):
        gw.load_model(tmp_path / "model")


def test_missing_weights_are_rejected(tmp_path, cities):
    path = save_model(tmp_path / "model") / "model.safetensors"
    save_file({k: v.clone() for k, v in load_file(path).items() if "1.mlp.up" not in k}, path)
    with pytest.raises(ValueError, match="lacks 1 of its weights"):
        gw.read_residuals(gw.load_model(path.parent), cities.head(3), "{name}")


@pytest.mark.parametrize(("native", "expected"), [(True, "bfloat16"), (False, "float32")])
def test_the_default_dtype_is_the_checkpoints_where_native(tmp_path, monkeypatch, native, expected):
    monkeypatch.setattr(loading, "is_native_dtype", lambda *_: native)
    directory = save_model(tmp_path / "model", edit=lambda network: network.bfloat16())
    assert gw.load_model(directory).dtype == expected


def test_devices_are_picked_in_order_and_mps_probes_on_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert (devices.select_device().type, devices.select_float64_device().type) == ("mps", "cpu")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert (devices.select_device().type, devices.select_float64_device().type) == ("cuda", "cuda")


def test_float16_overflow_is_an_error_and_float32_keeps_the_values(tmp_path, cities, cache):
    def inflate(network):
        network.model.layers[0].mlp.down_proj.weight.mul_(5e4)

    directory, places = save_model(tmp_path / "model", edit=inflate), cities.head(20)
    with pytest.raises(FloatingPointError, match=r"non-finite activations.*bfloat16 or float32"):
        gw.read_residuals(gw.load_model(directory, dtype="float16"), places, "{name}")
    assert not list(cache.rglob("*.safetensors"))
    values = gw.read_residuals(gw.load_model(directory), places, "{name}")[:, 1]
    assert 65504 < np.abs(values).max() < np.inf


@pytest.mark.parametrize(("quantization", "bound"), [("8bit", 0.2), ("4bit", 0.9)])
def test_quantised_outputs_are_near_and_stored_apart(tmp_path, cities, quantization, bound):
    pytest.importorskip("bitsandbytes")
    directory = save_model(tmp_path / "model", hidden_size=64, intermediate_size=64)
    full, small = (
        gw.read_residuals(gw.load_model(directory, quantization=q), cities.head(20), "{name}")[:, 1]
        for q in (None, quantization)
    )
    assert 1e-4 < relative_error(small, full) < bound
