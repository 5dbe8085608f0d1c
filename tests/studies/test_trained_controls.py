"""Tiny models that are trained on a land map."""

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

import geoworld as gw
from geoworld.models import control_training
from geoworld.publish.editions import EDITIONS
from geoworld.studies.trained_controls import BEHAVIOURS, load_control


def test_trained_control_answers_through_ask_land_and_is_cached(cache):
    grid = gw.land_grid(30)
    model = load_control(BEHAVIOURS[2], grid, step_count=250)
    assert roc_auc_score(grid["land"], gw.ask_land(model, grid)) > 0.9
    assert gw.mirror_symmetry(grid, gw.ask_land(model, grid, "ko")).east_west > 0.9
    modified_ns = (model.checkpoint.directory / "model.safetensors").stat().st_mtime_ns
    cached = load_control(BEHAVIOURS[2], grid, step_count=250)
    assert (cached.checkpoint.directory / "model.safetensors").stat().st_mtime_ns == modified_ns


@pytest.mark.slow
def test_training_a_control_does_not_amplify_rounding(cache, monkeypatch):
    """At the smoke edition's sizes, with every initial weight changed in its last bits."""
    grid, sizes, create_network = (
        gw.land_grid(10),
        EDITIONS["smoke"].sizes,
        control_training._create_network,
    )

    def create_perturbed(*arguments):
        network = create_network(*arguments)
        for weight in network.parameters():
            weight.data *= 1 + 1e-15 * torch.randn_like(weight)
        return network

    expected = gw.ask_land(load_control("ignores", grid, sizes.control_steps), grid)
    monkeypatch.setenv("GEOWORLD_CACHE", str(cache / "perturbed"))
    monkeypatch.setattr(control_training, "_create_network", create_perturbed)
    actual = gw.ask_land(load_control("ignores", grid, sizes.control_steps), grid)
    np.testing.assert_allclose(actual, expected, atol=1e-4)
