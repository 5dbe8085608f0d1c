"""The depth profile, and recovery from a perturbation."""

import numpy as np
import pytest
from tiny import save_model

import geoworld as gw
from geoworld.studies.depth_dynamics import tabulate_depth_profile, tabulate_recovery


def test_zeroed_layers_carry_perturbation_unchanged(tmp_path, llama, cities):
    def zero_outputs(network):
        for layer in network.model.layers:
            layer.mlp.down_proj.weight.zero_()
            layer.self_attn.o_proj.weight.zero_()

    zeroed, original = (
        tabulate_recovery(gw.load_model(directory), cities.head(40), "{name} is", [0], size=0.5)
        for directory in (save_model(tmp_path / "model", edit=zero_outputs), llama)
    )
    np.testing.assert_allclose(zeroed[["distance", "carried"]], 0.5, rtol=1e-4)
    assert original["distance"].iloc[-1] > 2 * original["carried"].iloc[-1]


def test_depth_profile_of_scaled_then_rotated_layers(generator):
    x = np.pad(generator.normal(size=(3000, 5)), ((0, 0), (0, 20)))
    residuals = np.stack([x, 2 * x, np.roll(2 * x, 5, axis=1)], axis=1)
    _, doubled, rotated = tabulate_depth_profile(residuals).itertuples()
    assert (doubled.step, doubled.cosine, rotated.step, rotated.cosine) == pytest.approx(
        (0.5, 1, 2**0.5, 0)
    )
    assert rotated.dimension == pytest.approx(5, abs=0.05)
