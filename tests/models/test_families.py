"""The common architectures, each as a tiny model, against plain transformers."""

import numpy as np
import pytest
import torch
from tiny import (
    COMMON_FAMILIES,
    compute_hidden_states,
    compute_margin,
    compute_steered_score,
    load_reference,
    perturb_norms,
    relative_error,
    save_model,
)

import geoworld as gw
from geoworld.models.attribution import attribute_logits
from geoworld.models.engine import planning
from geoworld.models.interventions import Intervention
from geoworld.models.prompts import tokenize_prompts

TEMPLATE = "In Asia, the city of {name}"


def assert_matches_reference(directory, places, **options):
    model, reference = gw.load_model(directory, device="cpu", **options), load_reference(directory)
    network, rows = reference[0], [0, len(places) // 2, len(places) - 1]
    prompts, random = tokenize_prompts(model, places, TEMPLATE), np.random.default_rng(0)

    grid, wording = gw.land_grid(90), gw.find_wording("en")
    expected = compute_margin(
        reference, wording.prompt(grid["lat"][5], grid["lon"][5]), wording.answers
    )
    assert gw.ask_land(model, grid)[5] == pytest.approx(expected, abs=2e-3)

    interventions = [
        [Intervention(row % 2, p.start - 1, random.normal(size=32))]
        for row, p in enumerate(prompts)
    ]
    steered = model.score_continuations(prompts, [(7, 9)], interventions).log_probabilities[rows, 0]
    expected = [
        compute_steered_score(network, prompts[row], interventions[row][0], (7, 9)) for row in rows
    ]
    np.testing.assert_allclose(steered, expected, atol=2e-3)

    parts, logits = attribute_logits(model, prompts[:3], [5, 60]), []
    head = network.get_output_embeddings()
    with (
        torch.no_grad(),
        head.register_forward_hook(lambda *a: logits.append(a[2][0, -1, [5, 60]])),
    ):
        network(torch.tensor([prompts[1].tokens]))
    total = parts.embedding + parts.attention.sum(1) + parts.mlp.sum(1) + parts.bias
    np.testing.assert_allclose(total[1], logits[0], atol=2e-3)

    residuals = gw.read_residuals(model, places, TEMPLATE)[rows]
    expected = [
        compute_hidden_states(reference, TEMPLATE.format(name=n))[-1]
        for n in places["name"].iloc[rows]
    ]
    assert relative_error(residuals, np.stack(expected)) < 1e-4

    other_places = places.assign(
        name=places["name"].where(places.index.isin(rows), "Q" + places["name"])
    )
    assert relative_error(gw.read_residuals(model, other_places, TEMPLATE)[rows], residuals) < 1e-4
    return model


@pytest.fixture(autouse=True)
def pack_small_requests(monkeypatch):
    monkeypatch.setattr(planning, "_CHECK_COST", 0)


@pytest.mark.parametrize("family", COMMON_FAMILIES)
def test_residuals_answers_steering_and_attribution(tmp_path, cities, family):
    directory = save_model(tmp_path / "model", family, edit=perturb_norms)
    assert_matches_reference(directory, cities.head(24))


@pytest.mark.parametrize("family", ["llama3", "gemma2"])
def test_a_model_spread_by_a_device_map(tmp_path, cities, family):
    directory = save_model(
        tmp_path / "model", family, edit=perturb_norms, tie_word_embeddings=False
    )
    on_cpu = dict.fromkeys(["model.embed_tokens", "model.rotary_emb", "model.layers.0"], "cpu")
    placement = on_cpu | dict.fromkeys(["model.layers.1", "model.norm", "lm_head"], "disk")
    assert assert_matches_reference(directory, cities.head(24), device_map=placement).is_offloaded

    spread = gw.load_model(directory, dtype="bfloat16", device="cpu", device_map=placement)
    actual, expected = (
        gw.read_residuals(model, cities.head(24), TEMPLATE)[:]
        for model in (spread, gw.load_model(directory))
    )
    assert relative_error(actual, expected) < 0.2


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_model_spread_over_two_gpus(llama, cities):
    first = dict.fromkeys(["model.embed_tokens", "model.rotary_emb", "model.layers.0"], 0)
    placement = first | dict.fromkeys(["model.layers.1", "model.norm", "lm_head"], 1)
    assert_matches_reference(llama, cities.head(24), device_map=placement)
