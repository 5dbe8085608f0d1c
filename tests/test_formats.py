"""Files of format 1 stay readable. Never regenerate tests/format1: add a migration instead."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open

import geoworld as gw
from geoworld import cache as cache_module
from geoworld.models import tokens
from geoworld.models.engine import versions
from geoworld.models.interventions import Intervention
from geoworld.models.prompts import tokenize_prompts
from geoworld.publish.results import read_results

FILES = Path(__file__).with_name("format1")


def test_stored_activations_are_found_and_are_whole(cache):
    def read(model):
        places = pd.DataFrame({"name": ["Oslo", "Lima"]})
        return gw.read_residuals(model, places, "The city of {name}")[:]

    expected, model = read(gw.load_model(FILES / "model")), gw.load_model(FILES / "model")
    shutil.rmtree(cache)
    shutil.copytree(FILES / "store", cache / "store")
    np.testing.assert_allclose(read(model), expected, atol=1e-4)
    assert not model.is_loaded


def test_stored_answers_are_found_by_their_tokens(cache, monkeypatch):
    """This entry's prompts have no start token, so `ask_land` itself must not be given it."""
    grid, model = gw.land_grid(90), gw.load_model(FILES / "model")
    reference = gw.load_model(FILES / "model")
    with monkeypatch.context() as patch:
        patch.setattr(tokens, "get_start_ids", lambda _: [])
        expected = gw.ask_land(reference, grid)
        shutil.rmtree(cache)
        shutil.copytree(FILES / "store", cache / "store")
        np.testing.assert_allclose(gw.ask_land(model, grid), expected, atol=1e-4)
    assert not model.is_loaded
    assert np.abs(gw.ask_land(model, grid) - expected).max() > 0.01


def test_entries_stored_under_interventions_are_found(cache):
    def read(model):
        prompts = tokenize_prompts(
            model, pd.DataFrame({"name": ["Oslo", "Lima"]}), "The city of {name}"
        )
        vector = np.linspace(-1, 1, model.hidden_size)
        interventions = [
            [Intervention(1, prompts[0].start, vector)],
            [Intervention(0, 1, vector, overwrite=True)],
        ]
        answers = model.score_continuations(prompts, [(7, 9), (8,)], interventions)
        return np.append(model.read_residuals(prompts, interventions)[:], answers.log_probabilities)

    expected, model = read(gw.load_model(FILES / "model")), gw.load_model(FILES / "model")
    shutil.rmtree(cache)
    shutil.copytree(FILES / "store", cache / "store")
    np.testing.assert_allclose(read(model), expected, atol=1e-4)
    assert not model.is_loaded


def test_a_probe_is_saved_with_the_fields_of_format_1(tmp_path):
    def read_header(path):
        with safe_open(path, "np") as file:
            return json.loads(file.metadata()["geoworld_probe"])

    gw.load_probe(FILES / "cells.probe").save(tmp_path / "probe")
    assert read_header(tmp_path / "probe") == read_header(FILES / "cells.probe")


@pytest.mark.parametrize("name", ["notes.txt", "results.json"])
def test_a_saved_probe_accepts_its_model_beside_a_new_file(tmp_path, name):
    directory = shutil.copytree(FILES / "model", tmp_path / "model")
    (directory / name).write_text("{}")
    assert len(gw.load_probe(FILES / "cells.probe").locate(gw.load_model(directory), "Oslo")) == 1


def test_a_derived_key_follows_the_modules_that_its_code_imports(monkeypatch):
    read_text, hash_source = Path.read_text, cache_module.hash_module_source.__wrapped__

    def hash_after_editing(name):
        with monkeypatch.context() as patch:
            patch.setattr(
                Path,
                "read_text",
                lambda path, **k: read_text(path, **k) + "#" * (path.name == name),
            )
            return hash_source("geoworld.probing.sweep")

    assert (
        hash_after_editing("sphere.py") != hash_after_editing("") == hash_after_editing("maps.py")
    )
    with pytest.raises(ValueError, match="no module"):
        hash_source("geoworld.moved")


def test_extractor_versions_were_reviewed_for_the_current_source():
    assert versions.hash_models_source() == versions.REVIEWED_SOURCE, (
        "src/geoworld/models has changed. If an extractor gives other values, raise its number in "
        f"EXTRACTOR_VERSIONS. Then set REVIEWED_SOURCE to {versions.hash_models_source()!r}."
    )


def test_the_source_hash_covers_every_module_under_models(monkeypatch):
    read_text, hashed_paths = Path.read_text, set()
    monkeypatch.setattr(
        Path, "read_text", lambda path, **k: hashed_paths.add(path) or read_text(path, **k)
    )
    versions.hash_models_source.__wrapped__()
    expected = set(Path(tokens.__file__).parent.rglob("*.py")) - {Path(versions.__file__)}
    assert hashed_paths == expected
    assert {path.parent.name for path in expected} == {"models", "engine", "checkpoints"}


def test_a_saved_probe_gives_the_answer_that_it_gave():
    located = gw.load_probe(FILES / "cells.probe").locate(gw.load_model(FILES / "model"), "Oslo")
    assert located.iloc[0, 1:].tolist() == pytest.approx(
        [29.465269530652126, 104.08560403942636, 16486.142332624448], rel=1e-4
    )


def test_a_results_file_opens():
    results = read_results(FILES / "results.json")
    assert results["numbers"]["lookup"]["value"] == pytest.approx(399, abs=1)
    assert results["claims"]["lookup_wins"]["source"]["figure"] == "408 km against 689 km"
