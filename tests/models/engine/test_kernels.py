"""The faster CPU kernels against torch's own."""

import numpy as np
import pytest
import torch
from tiny import save_model

import geoworld as gw
from geoworld import devices
from geoworld.models.engine import kernels

TEMPLATE = "The city of {name}"


@pytest.mark.parametrize("mask", ["causal", "boolean", "additive"])
def test_short_attention_equals_torchs(mask):
    torch.manual_seed(0)
    query, (key, value) = torch.randn(3, 7, 6, 8).transpose(1, 2), torch.randn(2, 3, 2, 7, 8)
    visible = (torch.rand(3, 1, 7, 7) > 0.5) | torch.eye(7, dtype=torch.bool)
    options = {
        "causal": {"is_causal": True},
        "boolean": {"attn_mask": visible, "scale": 0.7},
        "additive": {"attn_mask": torch.randn(3, 1, 7, 7)},
    }[mask] | {"enable_gqa": True}
    expected = torch.nn.functional.scaled_dot_product_attention(query, key, value, **options)
    torch.testing.assert_close(
        kernels.compute_short_attention(query, key, value, **options), expected
    )


@pytest.mark.skipif(
    not devices.is_native_dtype(torch.bfloat16, torch.device("cpu")), reason="needs native bfloat16"
)
@pytest.mark.parametrize("family", ["llama", "qwen2", "gpt2", "linear_attention"])
def test_the_cpu_kernels_round_no_worse_than_torchs(tmp_path, cities, cache, monkeypatch, family):
    directory = save_model(tmp_path / "model", family, edit=lambda network: network.bfloat16())

    def read(dtype):
        model = gw.load_model(directory, dtype=dtype, device="cpu")
        return gw.read_residuals(model, cities.head(600), TEMPLATE)[:, 2]

    expected, optimized = read("float32"), read("bfloat16")
    monkeypatch.setenv("GEOWORLD_CACHE", str(cache / "unoptimized"))
    monkeypatch.setattr(kernels, "is_native_dtype", lambda *_: False)
    unoptimized = read("bfloat16")
    assert (optimized != unoptimized).any()
    assert np.linalg.norm(optimized - expected) < 1.2 * np.linalg.norm(unoptimized - expected)
