"""Country probabilities against transformers."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import torch
from tiny import load_reference

import geoworld as gw
from geoworld.studies.country_naming import TEMPLATE, CountryQuestion


def test_countries_are_scored_by_their_whole_names(cities):
    name, countries = "distilbert/distilgpt2", ["United States", "United Kingdom", "Japan", "China"]
    question = CountryQuestion(gw.load_model(name), cities, pd.Index(countries))
    network, tokenizer = load_reference(name)
    text = tokenizer.bos_token + TEMPLATE.format(name="Osaka")

    def compute_probability(answer):
        ids = tokenizer(text + answer, return_tensors="pt").input_ids
        with torch.no_grad():
            return np.exp(-network(ids, labels=ids).loss.item() * (ids.shape[1] - 1))

    expected = np.array(
        [
            compute_probability(f" {c}") + ("United" in c) * compute_probability(f" the {c}")
            for c in countries
        ]
    )
    actual = question.ask_countries(pd.DataFrame({"name": ["Osaka"]}))
    np.testing.assert_allclose(actual.probabilities[0], expected / expected.sum(), rtol=1e-3)
    assert question.first_tokens.index.tolist() == ["Japan", "China"]
    certain = dataclasses.replace(actual, probabilities=np.array([0, 0, 1, 0]))
    assert certain.positions == pytest.approx((36, 137), abs=2)
