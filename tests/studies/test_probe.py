"""Fitting, saving and loading a probe."""

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file
from sklearn.linear_model import Ridge
from synthetic import make_synthetic_layers
from tiny import save_model

import geoworld as gw
from geoworld.studies import probe as probe_module

TEMPLATE = "The city of {name}"


@pytest.fixture(scope="module")
def places(cities):
    return cities.drop_duplicates("name").head(240)


@pytest.fixture
def model(llama):
    return gw.load_model(llama)


@pytest.mark.parametrize("readout", ["latlon", "sphere", "cells"])
def test_loaded_probe_gives_held_out_predictions_of_sweep(model, places, tmp_path, readout):
    gw.fit_probe(model, places[40:], TEMPLATE, readout=readout).save(tmp_path / "my probe")
    located = gw.load_probe(tmp_path / "my probe").locate(model, places["name"][:40].tolist())
    folds = np.where(np.arange(240) < 40, 0, -1)
    sweep = gw.probe_layers(gw.read_residuals(model, places, TEMPLATE), places, folds, readout)
    columns = ["lat", "lon", "radius_km"]
    np.testing.assert_allclose(located[columns], sweep.selected[columns][:40], rtol=1e-3, atol=1e-2)


def test_probability_map_sums_to_one_for_any_name(model, places):
    maps = gw.fit_probe(model, places, TEMPLATE).probability_map(model, ["Atlantis", "{東京}"])
    totals = maps.groupby("name", sort=False)["probability"].sum()
    assert totals.to_dict() == pytest.approx({"Atlantis": 1, "{東京}": 1})
    with pytest.raises(ValueError, match="has no map"):
        gw.fit_probe(model, places, TEMPLATE, readout="sphere").probability_map(model, "Oslo")


def test_locate_rejects_another_model_but_accepts_another_dtype(model, llama, places, tmp_path):
    probe = gw.fit_probe(model, places, TEMPLATE, readout="sphere")
    for other in (
        gw.load_model(save_model(tmp_path / "tiny llama", seed=1)),
        gw.load_model(llama, quantization="8bit"),
    ):
        with pytest.raises(ValueError, match="was fitted on tiny llama"):
            probe.locate(other, "Oslo")
    rounded = probe.locate(gw.load_model(llama, dtype="bfloat16"), "Oslo")
    pd.testing.assert_frame_equal(rounded, probe.locate(model, "Oslo"), atol=2)


def test_load_probe_rejects_invalid_files(model, places, tmp_path, monkeypatch):
    probe, path = gw.fit_probe(model, places, TEMPLATE), tmp_path / "probe"
    probe.save(path)
    contents = path.read_bytes()
    for data, message in [
        (contents[:-9], "not a whole"),
        (contents[:-4] + b"\1\2\3\4", "checksum"),
    ]:
        path.write_bytes(data)
        with pytest.raises(ValueError, match=message):
            gw.load_probe(path)
    save_file({"weights": np.zeros(3)}, path)
    with pytest.raises(ValueError, match="not a whole geoworld probe"):
        gw.load_probe(path)
    with monkeypatch.context() as patch:
        patch.setattr(probe_module, "FORMAT", 2)
        probe.save(path)
    with pytest.raises(ValueError, match="upgrade geoworld"):
        gw.load_probe(path)


def test_fitting_on_masked_rows_equals_fitting_on_subset(llama, cities):
    model, places = gw.load_model(llama), cities.drop_duplicates("name").head(90)
    train = np.arange(90) % 3 > 0
    masked, subset = (
        gw.fit_probe(model, table, "{name}", readout="sphere", **options).locate(model, "Bergen")
        for table, options in ((places, {"train": train}), (places[train], {}))
    )
    np.testing.assert_allclose(masked[["lat", "lon"]], subset[["lat", "lon"]], atol=1e-2)
    with pytest.raises(ValueError, match="True or False for each"):
        gw.fit_probe(model, places, "{name}", train=[0, 1])


@pytest.mark.parametrize(("layers", "expected"), [(None, 2), ([3, 1, 0], 1)])
def test_fit_probe_selects_layer_with_strongest_signal(
    model, places, monkeypatch, layers, expected
):
    residuals = make_synthetic_layers(places, [0, 0.3, 5, 0])
    monkeypatch.setattr(probe_module, "read_residuals", lambda *_: residuals)
    probe = gw.fit_probe(model, places, TEMPLATE, readout="latlon", layers=layers)
    assert probe.layer == expected
    reference = Ridge(probe.fit.ridge.alpha).fit(
        residuals[:, expected].astype(float), places[["lat", "lon"]]
    )
    np.testing.assert_allclose(probe.fit.ridge.coef, reference.coef_.T, atol=1e-6)
