"""Attributed parts against what each sublayer is known to add, where layers scale or normalise."""

import re

import numpy as np
import pytest
import torch
import transformers
from tiny import (
    COMMON,
    HEADS,
    WHOLE_HEADS,
    load_reference,
    perturb_norms,
    relative_error,
    save_model,
)

import geoworld as gw
from geoworld.models.attribution import attribute_logits
from geoworld.models.prompts import tokenize_prompts

TOKENS = [5, 60, 61]
MAMBA = {"hidden_size": 32, "num_hidden_layers": 2, "initializer_range": 0.2}
#: name: (model type, configuration, the attention's output weights, the MLP's)
ARCHITECTURES = {
    "glm4": ("glm4", HEADS, "o_proj", "down_proj"),
    "gemma4": (
        "gemma4_text",
        {**HEADS, "global_head_dim": 8, "hidden_size_per_layer_input": 8},
        "o_proj",
        "down_proj",
    ),
    "granitemoehybrid": (
        "granitemoehybrid",
        {**COMMON, "residual_multiplier": 0.3, "num_local_experts": 3, "mamba_n_heads": 4}
        | {"shared_intermediate_size": 16, "layer_types": ["mamba", "attention"]}
        | {"mamba_d_state": 8, "mamba_chunk_size": 8},
        "o_proj|out_proj",
        "output_linear|down_proj",
    ),
    "minicpm3": (
        "minicpm3",
        {**COMMON, "num_key_value_heads": 4, "kv_lora_rank": 8, "q_lora_rank": 8},
        "o_proj",
        "down_proj",
    ),
    "olmo2": ("olmo2", HEADS, "o_proj", "down_proj"),
    "falcon": ("falcon", WHOLE_HEADS, r"self_attention\.dense", "dense_4h_to_h"),
    "bloom": ("bloom", {"hidden_size": 32, "n_head": 4}, r"self_attention\.dense", "dense_4h_to_h"),
    "opt_350m": (
        "opt",
        {**WHOLE_HEADS, "ffn_dim": 48, "word_embed_proj_dim": 16, "init_std": 0.2}
        | {"do_layer_norm_before": False},
        "out_proj",
        "fc2",
    ),
    "mamba": ("mamba", MAMBA, "out_proj", None),
    "lfm2": (
        "lfm2",
        {**COMMON, "layer_types": ["conv", "full_attention"]},
        "out_proj",
        r"feed_forward\.w2",
    ),
}


def attribute_prompts(directory, cities):
    """Return the attribution, and the logits of plain transformers."""
    model, network = gw.load_model(directory), load_reference(directory)[0]
    prompts = tokenize_prompts(model, cities.head(4), "The city of {name}")
    logits = []
    head = network.get_output_embeddings()
    with torch.no_grad(), head.register_forward_hook(lambda *a: logits.append(a[2][0, -1, TOKENS])):
        for prompt in prompts:
            network(torch.tensor([prompt.tokens]), use_cache=False)
    return attribute_logits(model, prompts, TOKENS), np.stack(logits)


def save_architecture(directory, name, zeroed=None):
    def modify_weights(network):
        perturb_norms(network)
        for key, tensor in network.state_dict().items():
            if key.endswith("layer_scalar"):
                tensor.fill_(0.6)
            if zeroed and re.search(rf"\.1\.(.*\.)?({zeroed})", key):
                tensor.zero_()

    return save_model(directory, ARCHITECTURES[name][:2], edit=modify_weights)


@pytest.mark.parametrize("name", ARCHITECTURES)
@pytest.mark.parametrize("silenced", ["attention", "mlp"])
def test_parts_sum_to_the_logits_and_a_silenced_sublayer_gets_none(
    tmp_path, cities, name, silenced
):
    zeroed = ARCHITECTURES[name][2 if silenced == "attention" else 3]
    parts, logits = attribute_prompts(save_architecture(tmp_path / "m", name, zeroed), cities)
    total = parts.embedding + parts.attention.sum(1) + parts.mlp.sum(1) + parts.bias
    for actual in (total, parts.logits, parts.lens[:, -1]):
        np.testing.assert_allclose(actual, logits, atol=1e-3)
    assert np.abs(getattr(parts, silenced)[:, 1]).max() < 1e-5
    other = parts.mlp if silenced == "attention" else parts.attention
    assert np.abs(parts.attention[:, 0]).max() > 1e-4
    assert np.abs(other[:, 1]).max() > 1e-4 or name == "mamba"


def test_parts_equal_the_normalised_outputs_that_glm4_adds(tmp_path, cities):
    directory = save_architecture(tmp_path / "model", "glm4")
    parts, network = attribute_prompts(directory, cities)[0], load_reference(directory)[0]
    layer, norm, captured = network.model.layers[0], network.model.norm, []
    for module in (layer.post_self_attn_layernorm, layer.post_mlp_layernorm):
        module.register_forward_hook(lambda *args: captured.append(args[2][0, -1]))
    norm.register_forward_pre_hook(lambda _, args: captured.append(args[0][0, -1]))
    prompt = tokenize_prompts(gw.load_model(directory), cities.head(1), "The city of {name}")[0]
    with torch.no_grad():
        network(torch.tensor([prompt.tokens]))
        scale = norm.weight * (captured[2].square().mean() + norm.variance_epsilon).rsqrt()
        expected = torch.stack(captured[:2]) * scale @ network.lm_head.weight[TOKENS].T
    np.testing.assert_allclose([parts.attention[0, 0], parts.mlp[0, 0]], expected, atol=1e-4)


@pytest.mark.parametrize("step", ["non_linear", "untraced"])
def test_a_layer_whose_parts_do_not_add_up_is_rejected(llama, cities, monkeypatch, step):
    layer_class = transformers.models.llama.modeling_llama.LlamaDecoderLayer
    forward = layer_class.forward

    def change_output(*args, **kwargs):
        output = forward(*args, **kwargs)
        output[..., 0] = 7.0
        return output.tanh() if step == "non_linear" else output

    monkeypatch.setattr(layer_class, "forward", change_output)
    with pytest.raises(ValueError, match="decoder layer 1 of LlamaForCausalLM is not the sum"):
        attribute_prompts(llama, cities)


def test_rwkv_gives_its_unscaled_hidden_states(tmp_path, cities):
    def randomise(network):
        for weight in network.parameters():
            weight.add_(0.1 * torch.randn_like(weight))

    options = {"hidden_size": 32, "num_hidden_layers": 5, "rescale_every": 2}
    directory = save_model(tmp_path / "model", ("rwkv", options), edit=randomise)
    model, network = (
        gw.load_model(directory),
        load_reference(directory)[0].train(),
    )  # never rescales
    ids = torch.tensor([tokenize_prompts(model, cities.head(1), "{name}")[0].tokens])
    with torch.no_grad():
        expected = torch.stack(network(ids, output_hidden_states=True).hidden_states)[:5, 0, -1]
    actual = gw.read_residuals(model, cities.head(1), "{name}")[0, 1:]  # RWKV lists no embedding
    assert relative_error(actual, expected.numpy()) < 1e-4
    parts, logits = attribute_prompts(directory, cities)
    np.testing.assert_allclose(parts.lens[:, -1], logits, atol=1e-2)
