"""ask_land against plain transformers."""

from dataclasses import replace

import numpy as np
import pytest
from tiny import FAMILIES, compute_margin, load_reference, relative_error, save_model
from tokenizers import normalizers

import geoworld as gw
from geoworld.models.model_set import load_model_set

GRID = gw.land_grid(20)


def assert_matches_reference(name, wording):
    actual, reference = (
        gw.ask_land(gw.load_model(name, dtype="float32"), GRID, wording),
        load_reference(name),
    )
    for row in range(0, len(GRID), 37):
        text = wording.prompt(GRID["lat"][row], GRID["lon"][row])
        assert actual[row] == pytest.approx(
            compute_margin(reference, text, wording.answers), abs=1e-3
        )


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "longrope"])
def test_answers_of_several_tokens_equal_plain_transformers(tmp_path, family):
    assert_matches_reference(
        save_model(tmp_path / "model", family, adds_start=family == "gemma2"), gw.find_wording("ko")
    )


def test_one_token_answers_equal_plain_transformers():
    assert_matches_reference("distilbert/distilgpt2", gw.find_wording("en"))


def test_an_answer_that_merges_with_its_prompt(llama):
    wording = replace(gw.find_wording("en"), frame="{lat} {lon} the cit", answers=("y", "~"))
    tokenizer = gw.load_model(llama).tokenizer
    assert len(tokenizer.encode("the city")) <= len(tokenizer.encode("the cit"))
    assert_matches_reference(llama, wording)


def test_hidden_states_come_from_the_same_pass_and_no_answer_is_run():
    name, grid, passes = "distilbert/distilgpt2", GRID.head(3), []
    model = gw.load_model(name, dtype="float32")
    model.network.get_input_embeddings().register_forward_hook(
        lambda _, i, __: passes.append(i[0].shape)
    )
    answers = gw.land_answers(model, grid, layers=[0, 4])
    network, tokenizer = load_reference(name)
    text = tokenizer.bos_token + gw.find_wording("en").format_prompts(grid)[2]
    ids = tokenizer(text, return_tensors="pt").input_ids
    expected = network(ids, output_hidden_states=True).hidden_states[4][0, -1].detach().numpy()
    assert relative_error(answers.hidden(4)[2], expected) < 1e-4
    assert passes == [(3, ids.shape[1])]
    margins = np.subtract(*answers.log_probabilities.T)
    np.testing.assert_allclose(margins, gw.ask_land(model, grid), atol=1e-5)
    with pytest.raises(ValueError, match=r"kept layers are \[0, 4\]"):
        answers.hidden(1)


def test_a_bfloat16_margin_has_no_ties_and_a_repeat_loads_no_weights(llama):
    first, again = (gw.load_model(llama, dtype="bfloat16") for _ in range(2))
    scores = gw.ask_land(first, GRID)
    assert len(np.unique(scores)) == len(GRID)
    np.testing.assert_array_equal(gw.ask_land(again, GRID[::-1]), scores[::-1])
    assert not again.is_loaded


def test_calibration_subtracts_the_margin_without_coordinates(llama):
    reference, wording = load_reference(llama), gw.find_wording("en")
    uncalibrated, blank = (
        compute_margin(reference, text, wording.answers)
        for text in (wording.format_prompts(GRID)[0], wording.null_prompt)
    )
    actual = gw.ask_land(gw.load_model(llama), GRID[:1], calibrate=True).item()
    assert actual == pytest.approx(uncalibrated - blank, abs=1e-3)


def test_answers_that_tokenise_alike_are_rejected_before_the_weights_load(llama):
    model, wording = gw.load_model(llama), replace(gw.find_wording("en"), answers=("Sea", "sea"))
    model.tokenizer.backend_tokenizer.normalizer = normalizers.Lowercase()
    with pytest.raises(ValueError, match="tokenise alike"):
        gw.ask_land(model, GRID, wording)
    assert not model.is_loaded


def test_a_model_set_orders_sizes_and_pairs_post_trained_models(tmp_path):
    layers = {"Q-9B-Base": 3, "Q-2B-Base": 1, "Q-9B": 3, "S": 2, "S-Instruct": 2}
    directories = [save_model(tmp_path / name, num_hidden_layers=n) for name, n in layers.items()]
    directories.append(save_model(tmp_path / "G", "gemma2"))
    model_set = load_model_set(
        {"name": directories[0], "dtype": None, "quantization": None, "device": None}, directories
    )
    assert model_set.size_series == ["Q-2B-Base", "S", "Q-9B-Base"]
    assert model_set.post_trained_bases == {"Q-9B": "Q-9B-Base", "S-Instruct": "S"}
    assert model_set.other_families == ["G"]
    assert model_set.models["S"].parameter_count == model_set.models["S"].network.num_parameters()
