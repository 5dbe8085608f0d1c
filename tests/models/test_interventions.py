"""Interventions, attribution and neurons against plain transformers."""

import numpy as np
import pandas as pd
import pytest
import torch
from tiny import (
    FAMILIES,
    compute_steered_score,
    load_reference,
    perturb_norms,
    relative_error,
    save_model,
)

import geoworld as gw
from geoworld.models import architectures
from geoworld.models.attribution import attribute_logits
from geoworld.models.engine import planning
from geoworld.models.engine.batching import make_packed_batches
from geoworld.models.engine.forward import attach_interventions
from geoworld.models.interventions import Intervention
from geoworld.models.neurons import read_neurons
from geoworld.models.prompts import Prompt, tokenize_prompts

ANSWERS = [(5,), (7, 9, 11)]
SHORT = "{name} is"


def count_hooks(model):
    return sum(len(m._forward_hooks) + len(m._forward_pre_hooks) for m in model.network.modules())


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "longrope"])
def test_a_batch_of_interventions_equals_one_hooked_pass_at_a_time(tmp_path, cities, family):
    directory, random = save_model(tmp_path / "model", family), np.random.default_rng(0)
    model, (network, _) = gw.load_model(directory), load_reference(directory)
    prompts = tokenize_prompts(model, cities.head(30), "In Asia, the city of {name} is") * 8
    interventions = [
        [Intervention(row % 2, p.start, random.normal(size=32))] for row, p in enumerate(prompts)
    ]
    assert bool(planning.choose_plan(model, sorted(prompts)).pack_tokens) == FAMILIES[family][2]
    actual = model.score_continuations(prompts, ANSWERS, interventions).log_probabilities
    for row in range(0, 240, 23):
        expected = [
            compute_steered_score(network, prompts[row], interventions[row][0], answer)
            for answer in ANSWERS
        ]
        np.testing.assert_allclose(actual[row], expected, atol=1e-3)


def test_a_zero_intervention_changes_nothing_and_another_vector_is_stored_apart(llama, cities):
    model = gw.load_model(llama)
    prompts = tokenize_prompts(model, cities.head(9), SHORT)

    def compute_scores(size):
        interventions = (
            None
            if size is None
            else [[Intervention(1, p.start, np.full(32, size))] for p in prompts]
        )
        return model.score_continuations(prompts, ANSWERS, interventions).log_probabilities

    np.testing.assert_allclose(compute_scores(0.0), compute_scores(None), atol=1e-5)
    assert np.abs(compute_scores(9.0) - compute_scores(None)).max() > 0.1


@pytest.mark.parametrize("layer", [0, 1, 2])
def test_overwriting_every_token_gives_the_donors_output(llama, layer):
    model, indices = gw.load_model(llama), range(4)
    prompt, donor = Prompt((0, 20, 21, 22), 3, 4), Prompt((0, 30, 31, 32), 3, 4)
    states = model.read_residuals([Prompt(donor.tokens, i, i + 1) for i in indices])[:, layer]
    interventions = [[Intervention(layer, i, states[i], overwrite=True) for i in indices]]
    actual = model.score_continuations([prompt], [(5,), (7,)], interventions).log_probabilities[0]
    before, expected = model.score_continuations([prompt, donor], [(5,), (7,)]).log_probabilities
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert np.abs(before - expected).max() > 1e-2


def test_a_pack_shares_the_tokens_before_an_intervention_and_keeps_their_ids(llama):
    prompt = Prompt((0, 20, 21, 22), 3, 4)
    interventions = [[], [Intervention(1, 3, np.ones(32))], [Intervention(2, 2, np.ones(32))]]
    prompts = attach_interventions(gw.load_model(llama), [prompt] * 3, interventions)
    (batch,) = make_packed_batches(prompts, 16, 16)
    assert batch.input_ids.tolist() == [[0, 20, 21, 22, 22, 21, 22]]
    assert batch.token_indices == {0: [0, 1, 2, 3], 1: [0, 1, 2, 4], 2: [0, 1, 5, 6]}
    assert {index: item.layer for index, item in batch.interventions.items()} == {4: 1, 5: 2}


def test_no_hook_is_left_after_an_error(llama, cities):
    model = gw.load_model(llama)
    prompts = tokenize_prompts(model, cities.head(2), SHORT)
    interventions = [[Intervention(layer, 1, np.ones(32))] for layer in (0, 2)]
    with model.network.model.layers[1].self_attn.register_forward_hook(lambda *_: 1 / 0):
        before = count_hooks(model)
        for request in (
            lambda: model.score_continuations(prompts, ANSWERS, interventions),
            lambda: model.read_residuals(prompts, interventions),
            lambda: attribute_logits(model, prompts, [5]),
            lambda: read_neurons(model, cities.head(2), SHORT, 2),
        ):
            with pytest.raises(ZeroDivisionError):
                request()
            assert count_hooks(model) == before


@pytest.mark.parametrize(
    ("interventions", "message"),
    [
        ([Intervention(3, 1, np.ones(32))], "`layer` must be"),
        ([Intervention(1, 99, np.ones(32))], "outside"),
        ([Intervention(layer, 1, np.ones(32)) for layer in (0, 1)], "repeat"),
        ([Intervention(1, 1, np.ones(5))], r"\(32,\), got \(5,\)"),
    ],
)
def test_an_invalid_intervention_is_rejected(llama, cities, interventions, message):
    model = gw.load_model(llama)
    with pytest.raises(ValueError, match=message):
        model.read_residuals(tokenize_prompts(model, cities.head(1), SHORT), [interventions])


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "longrope"])
def test_the_parts_sum_to_the_models_logit_before_any_soft_cap(tmp_path, cities, family):
    directory, tokens = save_model(tmp_path / "model", family, edit=perturb_norms), [5, 60, 300]
    model, (network, _) = gw.load_model(directory), load_reference(directory)
    prompts = tokenize_prompts(model, cities.head(4), SHORT)
    parts, uncapped = attribute_logits(model, prompts, tokens), []
    with (
        torch.no_grad(),
        network.get_output_embeddings().register_forward_hook(
            lambda *a: uncapped.append(a[2][0, -1, tokens])
        ),
    ):
        for prompt in prompts:
            network(torch.tensor([prompt.tokens]))
    total = parts.embedding + parts.attention.sum(1) + parts.mlp.sum(1) + parts.bias
    for actual in (total, parts.lens[:, -1], parts.logits):
        np.testing.assert_allclose(actual, torch.stack(uncapped), atol=1e-3)


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma2", "bias_by_index", "rejects_the_mask"])
def test_a_zeroed_mlp_gets_zero_attribution_and_attention_does_not(tmp_path, cities, family):
    def silence(network):
        for weight in architectures.find_down_projection(network, 1).parameters():
            weight.zero_()

    model = gw.load_model(save_model(tmp_path / "model", family, edit=silence))
    parts = attribute_logits(model, tokenize_prompts(model, cities.head(4), SHORT), [5, 60])
    assert np.abs(parts.mlp[:, 0]).max() < 1e-6
    assert min(np.abs(parts.mlp[:, 1]).max(), np.abs(parts.attention[:, 0]).max()) > 1e-4


def test_neurons_equal_the_gated_product(llama):
    network, tokenizer = load_reference(llama)
    mlp, seen = network.model.layers[1].mlp, []
    with (
        torch.no_grad(),
        mlp.register_forward_pre_hook(lambda _, args: seen.append(args[0][0, -1])),
    ):
        network(torch.tensor([[0, *tokenizer.encode("Oslo")]]))
        expected = (mlp.act_fn(mlp.gate_proj(seen[0])) * mlp.up_proj(seen[0])).numpy()
    actual = read_neurons(gw.load_model(llama), pd.DataFrame({"name": ["Oslo"]}), SHORT, layer=2)
    assert relative_error(actual[0], expected) < 1e-4
