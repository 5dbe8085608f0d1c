"""The model that is read is the one that a checkpoint describes, or the checkpoint is rejected."""

import json
import shutil

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from test_loading import run_python
from tiny import compute_hidden_states, compute_margin, load_reference, relative_error, save_model

import geoworld as gw
from geoworld import devices
from geoworld.cache import compute_digest
from geoworld.models.attribution import attribute_logits
from geoworld.models.engine import planning
from geoworld.models.prompts import tokenize_prompts

GRID, WORDING = gw.land_grid(90), gw.find_wording("en")


@pytest.fixture
def directory(llama, tmp_path):
    return shutil.copytree(llama, tmp_path / "checkpoint")


@pytest.fixture
def read(cities):
    return lambda path, **options: gw.read_residuals(
        gw.load_model(path, **options), cities.head(6), "{name}"
    )[:]


def update_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def add_weights(path, weights):
    save_file({k: v.clone() for k, v in load_file(path).items()} | weights, path)


def save_adapter(base, directory, config=None):
    torch.manual_seed(1)
    config = config or peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
    tuned = peft.get_peft_model(load_reference(base)[0], config)
    with torch.no_grad():
        for weight in tuned.parameters():
            weight += weight.requires_grad * 0.05 * torch.randn_like(weight)
    tuned.save_pretrained(directory, save_embedding_layers=False)
    return tuned.eval()


ADAPTERS = {
    "lora": None,
    "dora": peft.LoraConfig(target_modules=["q_proj", "up_proj"], use_dora=True),
    "on_the_head": peft.LoraConfig(target_modules=["v_proj", "lm_head"], init_lora_weights=False),
    "saved_head": peft.LoraConfig(target_modules=["v_proj"], modules_to_save=["lm_head"]),
    "ia3": peft.IA3Config(target_modules=["down_proj"], feedforward_modules=["down_proj"]),
}


@pytest.mark.parametrize("kind", ADAPTERS)
@pytest.mark.parametrize("is_beside_base", [True, False])
def test_an_adapter_is_applied(llama, directory, tmp_path, cities, read, kind, is_beside_base):
    path = directory if is_beside_base else tmp_path / "adapter"
    tuned = save_adapter(llama, path, ADAPTERS[kind])
    reference, model = (tuned.merge_and_unload(), load_reference(llama)[1]), gw.load_model(path)
    margins = [
        compute_margin(reference, text, WORDING.answers) for text in WORDING.format_prompts(GRID)
    ]
    np.testing.assert_allclose(gw.ask_land(model, GRID), margins, atol=1e-3)
    prompt = tokenize_prompts(model, cities.head(1), "{name}")[0]
    logits = reference[0](torch.tensor([prompt.tokens])).logits[0, -1, [5, 60]].detach()
    np.testing.assert_allclose(
        attribute_logits(model, [prompt], [5, 60]).lens[0, -1], logits, atol=1e-3
    )
    expected = np.stack([compute_hidden_states(reference, name)[-1] for name in cities["name"][:6]])
    assert relative_error(read(path), expected) < 1e-4 < relative_error(read(llama), expected)


def test_an_adapters_key_follows_its_base(directory, tmp_path, read):
    save_adapter(directory, tmp_path / "adapter")
    before = read(tmp_path / "adapter")
    save_model(directory, seed=5)
    assert relative_error(read(tmp_path / "adapter"), before) > 0.1


def test_an_adapter_beside_its_merged_weights_is_rejected(llama, directory):
    save_adapter(llama, directory).merge_and_unload().save_pretrained(directory)
    with pytest.raises(ValueError, match="merged with the adapter"):
        gw.load_model(directory)


@pytest.mark.filterwarnings("ignore:Found unexpected adapter keys")
def test_an_adapter_that_cannot_be_applied_whole_is_rejected(llama, directory, tmp_path, read):
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
    save_adapter(llama, tmp_path / "prompt", config)
    with pytest.raises(ValueError, match="num_virtual_tokens"):
        gw.load_model(tmp_path / "prompt")
    save_adapter(llama, directory)
    add_weights(directory / "model.safetensors", {"model.layers.0.gate": torch.ones(1)})
    with pytest.raises(ValueError, match=r"does not load, such as model\.layers\.0\.gate"):
        read(directory)
    shutil.copy(llama / "model.safetensors", directory)
    update_json(directory / "adapter_config.json", target_modules=["q_proj"])
    with pytest.raises(ValueError, match=r"does not load, such as .*lora_A"):
        read(directory)
    (directory / "adapter_config.json").unlink()
    with pytest.raises(ValueError, match=r"holds no adapter_config\.json"):
        gw.load_model(directory)


@pytest.mark.parametrize(
    "key",
    [
        "model.layers.0.self_attn.q_proj.bias",
        "model.layers.1.self_attn.value.weight",
        "model.layers.2.mlp.up_proj.weight",
        "model.embed_positions.weight",
        "lm_head.bias",
        "steering_vector",
    ],
)
def test_weights_that_would_be_ignored_are_rejected(directory, read, key):
    add_weights(directory / "model.safetensors", {key: torch.ones(32)})
    with pytest.raises(ValueError, match=f"does not load, such as {key}"):
        read(directory)


def test_unused_heads_and_towers_are_accepted(llama, directory, read):
    keys = ["score.weight", "v_head.summary.bias", "model.vision_tower.layers.0.fc1.weight"]
    keys += ["multi_modal_projector.linear_1.bias", "model.layers.0.self_attn.masked_bias"]
    add_weights(directory / "model.safetensors", {key: torch.ones(32) for key in keys})
    np.testing.assert_array_equal(read(directory), read(llama))


def test_two_sets_of_weights_must_agree(llama, directory, tmp_path, read):
    weights = load_file(llama / "model.safetensors")
    torch.save(
        {key: value.half() for key, value in weights.items()}, directory / "pytorch_model.bin"
    )
    np.testing.assert_array_equal(read(directory), read(llama))
    other = save_model(tmp_path / "other", seed=1)
    torch.save(load_file(other / "model.safetensors"), directory / "pytorch_model.bin")
    with pytest.raises(ValueError, match=r"both model\.safetensors and pytorch_model\.bin"):
        gw.load_model(directory)
    load_reference(other)[0].save_pretrained(tmp_path / "sharded", max_shard_size="40KB")
    shutil.copytree(llama, tmp_path / "sharded", dirs_exist_ok=True)
    with pytest.raises(ValueError, match="ambiguous"):
        gw.load_model(tmp_path / "sharded")


def test_weights_that_the_config_names_are_in_the_key(llama, directory, tmp_path, read):
    update_json(directory / "config.json", transformers_weights="best/model.safetensors")
    for seed in (1, 2):
        other = save_model(directory / "best", seed=seed)
        np.testing.assert_array_equal(read(directory), read(other))


def test_files_that_decide_nothing_do_not_change_the_revision(llama, directory):
    for name in ("notes.txt", "trainer_state.json", "training_args.bin", "generation_config.json"):
        (directory / name).write_text("{}")
    assert gw.load_model(directory).identity == gw.load_model(llama).identity


def test_a_bidirectional_model_is_rejected(directory, llama, cities):
    update_json(directory / "config.json", is_causal=False)
    with pytest.raises(ValueError, match="is_causal"):
        gw.load_model(directory)
    model = gw.load_model(llama)
    model.network.config.is_causal = False
    with pytest.raises(ValueError, match="sees later ones"):
        gw.read_residuals(model, cities.head(3), "{name}")


def test_a_model_with_random_outputs_is_rejected(llama, read, monkeypatch):
    mlp = transformers.models.llama.modeling_llama.LlamaMLP
    forward, dropout = mlp.forward, torch.nn.functional.dropout
    monkeypatch.setattr(mlp, "forward", lambda *args: dropout(forward(*args), 0.1))
    with pytest.raises(ValueError, match="random outputs"):
        read(llama)


@pytest.mark.parametrize(
    "option",
    [
        {"return_dict": False},
        {"output_hidden_states": True, "output_attentions": True},
        {"output_router_logits": True},
        {"attn_implementation": "flash_attention_2"},
        {"attention_dropout": 0.5, "router_jitter_noise": 0.5},
    ],
    ids=lambda option: next(iter(option)),
)
def test_training_options_in_the_config_change_nothing(tmp_path, option):
    directory = save_model(tmp_path / "model", "mixtral")
    expected = gw.ask_land(gw.load_model(directory), gw.land_grid(20))
    update_json(directory / "config.json", **option)
    actual = gw.ask_land(gw.load_model(directory), gw.land_grid(20))
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("quantization", ["8bit", "4bit"])
def test_a_checkpoint_saved_quantised_is_recorded_so_and_not_packed(tmp_path, cities, quantization):
    source = save_model(tmp_path / "source", hidden_size=64, intermediate_size=64)
    quantised = gw.load_model(source, quantization=quantization)
    quantised.network.save_pretrained(tmp_path / "saved")
    quantised.tokenizer.save_pretrained(tmp_path / "saved")
    model, template = gw.load_model(tmp_path / "saved"), "In Asia, the city of {name}"
    assert model.provenance["quantization"] == quantization
    assert (
        planning.choose_plan(
            model, sorted(tokenize_prompts(model, cities.head(600), template))
        ).pack_tokens
        is None
    )
    actual, expected = (
        gw.read_residuals(m, cities.head(30), template)[:] for m in (model, quantised)
    )
    assert relative_error(actual, expected) < 1e-4
    assert quantised.identity == gw.load_model(source, quantization=quantization).identity
    with pytest.raises(ValueError, match=f"was saved as {quantization}"):
        gw.load_model(tmp_path / "saved", quantization={"8bit": "4bit"}.get(quantization, "8bit"))


def test_an_unknown_quantisation_is_rejected(directory):
    update_json(directory / "config.json", quantization_config={"quant_method": "exl9"})
    with pytest.raises(ValueError, match="quant_method='exl9'"):
        gw.load_model(directory)


def test_hub_weights_and_adapters_download_with_no_conversion_request(llama, serve, tmp_path, read):
    model_files = {path.name: path.read_bytes() for path in llama.glob("*.json")}
    torch.save(load_file(llama / "model.safetensors"), tmp_path / "weights.bin")
    model_files["pytorch_model.bin"] = (tmp_path / "weights.bin").read_bytes()
    save_adapter(llama, tmp_path / "adapter")
    expected = [read(path)[0, 2, 0] for path in (llama, tmp_path / "adapter")]
    update_json(tmp_path / "adapter" / "adapter_config.json", base_model_name_or_path="lab/old")
    adapter_files = {path.name: path.read_bytes() for path in (tmp_path / "adapter").iterdir()}
    commit, requested = "c" * 40, []

    def answer(request):
        requested.append(path := request.path.partition("?")[0])
        files = adapter_files if "lab/tuned" in path else model_files
        if "/tree/" in path:
            tree = [{"type": "file", "path": k, "size": len(v), "oid": k} for k, v in files.items()]
            return 200, {}, json.dumps(tree).encode()
        if path.startswith("/api/"):
            info = {"id": "lab/x", "sha": commit, "siblings": [{"rfilename": k} for k in files]}
            return 200, {}, json.dumps(info).encode()
        if (name := path.rpartition("/")[2]) not in files:
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}, b""
        return 200, {"X-Repo-Commit": commit, "ETag": compute_digest(path)}, files[name]

    code = """
import geoworld as gw, transformers.modeling_utils as utils
utils.auto_conversion = lambda *args, **kwargs: print("conversion requested")
for name in ("lab/old", "lab/tuned"):
    print(gw.read_residuals(gw.load_model(name), gw.load_places().head(1), "{name}")[0, 2, 0])
"""
    process = run_python(code, HF_ENDPOINT=serve(answer), HF_HOME=str(tmp_path / "hub"))
    assert [float(line) for line in process.stdout.split("\n")[:-1]] == pytest.approx(
        expected, abs=1e-3
    ), process.stderr
    assert f"/lab/old/resolve/{commit}/pytorch_model.bin" in requested


def test_a_driver_that_is_too_old_is_named(llama, monkeypatch, capfd, read):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    devices._note_once.cache_clear()
    np.testing.assert_array_equal(read(llama), read(llama, device="cpu"))
    assert capfd.readouterr().err.count("Update the driver") == 1
    with pytest.raises(ValueError, match="NVIDIA driver is too old"):
        gw.load_model(llama, device="cuda")
