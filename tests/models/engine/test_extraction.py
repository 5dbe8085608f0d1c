"""Both layouts against one-prompt-at-a-time transformers."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny import FAMILIES, compute_hidden_states, load_reference, relative_error, save_model

import geoworld as gw
from geoworld.models.engine import planning
from geoworld.models.engine.batching import make_packed_batches
from geoworld.models.prompts import Prompt, tokenize_prompts

TEMPLATE = "In {country}, the city of {name}"


def measure_error(name, places, residuals):
    reference, rows = load_reference(name), np.arange(0, len(places), 17)
    texts = [TEMPLATE.format(**place) for place in places.iloc[rows].to_dict("records")]
    expected = np.stack([compute_hidden_states(reference, text)[-1] for text in texts])
    return relative_error(residuals[rows], expected)


@pytest.fixture(scope="module")
def places(cities):
    return cities[(cities["name"] + cities["country"]).str.len() < 17].head(400)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_matches_the_reference_and_packs_only_if_equivalent(tmp_path, places, family):
    directory = save_model(tmp_path / family, family)
    model = gw.load_model(directory, device="cpu")
    residuals = gw.read_residuals(model, places, TEMPLATE + " is")
    assert residuals.shape == (400, 3, 32)
    assert measure_error(directory, places, residuals) < 1e-4
    packed = (
        planning.choose_plan(model, sorted(tokenize_prompts(model, places, TEMPLATE))).pack_tokens
        is not None
    )
    assert packed == FAMILIES[family][2]


@pytest.mark.parametrize("family", ["sliding_window", "longrope", "linear_attention"])
def test_these_families_would_be_wrong_without_the_equivalence_check(
    tmp_path, places, family, monkeypatch
):
    monkeypatch.setattr(planning, "measure_packing_error", lambda *_: 0.0)
    directory = save_model(tmp_path / family, family)
    residuals = gw.read_residuals(gw.load_model(directory, device="cpu"), places, TEMPLATE)
    assert measure_error(directory, places, residuals) > 1e-2


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma2", "sliding_window", "longrope"])
def test_the_equivalence_check_separates_rounding_from_a_leak_in_bfloat16(tmp_path, family):
    model = gw.load_model(save_model(tmp_path / family, family), dtype="bfloat16", device="cpu")
    error = planning.measure_packing_error(model, 32, 128)
    assert error < 1e-5 if FAMILIES[family][2] else error > 1e-2
    assert {weight.dtype for weight in model.network.parameters()} == {torch.bfloat16}


def test_unpacked_batches_match_for_a_model_that_could_be_packed(llama, places, monkeypatch):
    monkeypatch.setattr(planning, "measure_packing_error", lambda *_: np.inf)
    residuals = gw.read_residuals(gw.load_model(llama), places, TEMPLATE)
    assert measure_error(llama, places, residuals) < 1e-4


def test_a_trained_model_matches_on_the_packed_path(places):
    name = "distilbert/distilgpt2"
    model = gw.load_model(name, dtype="float32")
    template = "As every atlas shows: " + TEMPLATE
    assert planning.choose_plan(
        model, sorted(tokenize_prompts(model, places, template))
    ).pack_tokens
    residuals, reference = gw.read_residuals(model, places, template), load_reference(name)
    for row in (0, 123, 399):
        expected = compute_hidden_states(reference, template.format(**places.iloc[row]))[-1]
        assert relative_error(residuals[row], expected) < 1e-4
    # Behind the start token, a one-token name is off the attention sink.
    london = gw.read_residuals(model, pd.DataFrame({"name": ["London"]}), "{name}")[0, 3]
    assert (
        np.linalg.norm(london)
        < np.linalg.norm(compute_hidden_states(reference, "London")[0, 3]) / 5
    )


def test_the_end_and_the_mean_over_the_name(llama):
    model, places = gw.load_model(llama), pd.DataFrame({"name": ["Łódź"]})
    expected = compute_hidden_states(load_reference(llama), "Łódź is in")
    length = len(model.tokenizer.encode("Łódź"))
    end, mean = (
        gw.read_residuals(model, places, "{name} is in", position)
        for position in ("end", "name_mean")
    )
    assert relative_error(end[0], expected[-1]) < 1e-4
    assert relative_error(mean[0], expected[1 : 1 + length].mean(axis=0)) < 1e-4


def test_the_head_is_skipped_repeats_run_once_and_no_hook_stays(llama):
    model, seen = gw.load_model(llama), []
    model.network.lm_head.register_forward_hook(lambda *_: pytest.fail("the head ran"))
    embedding = model.network.get_input_embeddings()
    embedding.register_forward_hook(lambda _, inputs, __: seen.append(len(inputs[0])))
    residuals = gw.read_residuals(model, pd.DataFrame({"name": ["Oslo", "Lima"] * 50}), "{name}")
    assert sum(seen) == 2
    np.testing.assert_array_equal(residuals[0], residuals[98])
    assert not any(b._forward_hooks or b._forward_pre_hooks for b in model.network.model.layers)


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6), min_size=1, max_size=30))
def test_a_packed_token_attends_to_exactly_its_prefix(sequences):
    prompts = sorted(Prompt(tuple(tokens), 0, 1) for tokens in sequences)
    indices = []
    for batch in make_packed_batches(prompts, pack_tokens=10, batch_tokens=30):
        length = batch.input_ids.shape[1]
        assert length <= 10
        for index, flat_indices in batch.token_indices.items():
            indices.append(index)
            for depth, (row, column) in enumerate(
                divmod(column, length) for column in flat_indices
            ):
                seen = batch.input_ids[row][batch.attention_mask[row, column]].tolist()
                assert seen == list(prompts[index].tokens[: depth + 1])
                assert batch.position_ids[row, column] == depth
    assert sorted(indices) == list(range(len(prompts)))


@pytest.mark.parametrize(
    "key",
    [
        np.s_[:, 1],
        np.s_[:, -1],
        np.s_[3],
        np.s_[2:5],
        np.s_[[4, 1], 2],
        np.s_[:, [2, 0]],
        np.s_[1, :, 3:6],
        np.s_[[1, 2], 1:, 0],
    ],
    ids=str,
)
def test_residuals_index_like_an_array(llama, cities, key):
    residuals = gw.read_residuals(gw.load_model(llama), cities.head(8), "{name}")
    array = np.stack([residuals[:, layer] for layer in range(3)], axis=1)
    np.testing.assert_array_equal(residuals[key], array[key], strict=True)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_is_picked_and_matches_the_reference_on_the_cpu(llama, places):
    model = gw.load_model(llama)
    assert model.device.type == "cuda"
    assert measure_error(llama, places, gw.read_residuals(model, places, TEMPLATE)) < 1e-4
