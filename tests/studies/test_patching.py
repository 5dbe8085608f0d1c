"""Activation patching against the donor's own forward pass."""

import numpy as np
import pytest

import geoworld as gw
from geoworld.models.interventions import Intervention
from geoworld.models.prompts import tokenize_prompts
from geoworld.studies.patching import pair_prompts, patch_activations


@pytest.mark.parametrize("layer", [0, 1, 2])
def test_patching_every_token_gives_donor_output(llama, cities, layer):
    model, places = gw.load_model(llama), cities.head(80)
    prompts = tokenize_prompts(model, places, "{name} is")
    pairs = pair_prompts(prompts, places["country"], 3)
    country = places["country"].to_numpy()
    assert (country[pairs["recipient"]] != country[pairs["donor"]]).all()
    assert (country[pairs["recipient"]] == country[pairs["compatriot"]]).all()
    recipient, donor = prompts[pairs["recipient"][0]], prompts[pairs["donor"][0]]
    token_indices = range(len(donor.tokens))
    vectors = model.read_residuals(
        [donor._replace(start=index, stop=index + 1) for index in token_indices]
    )[:, layer]
    interventions = [
        [Intervention(layer, index, vectors[index], overwrite=True) for index in token_indices]
    ]
    patched = model.score_continuations([recipient], [(5,), (7,)], interventions).log_probabilities[
        0
    ]
    unpatched, expected = model.score_continuations(
        [recipient, donor], [(5,), (7,)]
    ).log_probabilities
    np.testing.assert_allclose(patched, expected, atol=1e-4)

    at_last_layer = patch_activations(
        model, [recipient], [donor], [2], [recipient.start, token_indices[-1]], [5, 7]
    )[0, :, 0]
    np.testing.assert_allclose(at_last_layer, [unpatched, expected], atol=1e-4)
    assert np.abs(unpatched - expected).max() > 1e-2
