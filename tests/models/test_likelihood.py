import numpy as np
import pytest
import torch
from tiny import load_reference, save_model

import geoworld as gw
from geoworld.models.likelihood import compute_name_surprisal


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma2", "linear_attention"])
def test_surprisal_equals_plain_transformers(tmp_path, cities, family):
    directory, places = save_model(tmp_path / family, family), cities.head(600)
    actual = compute_name_surprisal(gw.load_model(directory), places, "The city of {name} is")
    network, tokenizer = load_reference(directory)
    before = 1 + len(tokenizer.encode("The city of"))
    for row in range(0, 600, 41):
        ids = torch.tensor([[0, *tokenizer.encode(f"The city of {places['name'][row]}")]])
        # A lone space before the name is no part of it.
        start = before + (tokenizer.decode(ids[0, before]) == " ")
        labels = ids.masked_fill(torch.arange(ids.shape[1]) < start, -100)
        with torch.no_grad():
            nats = network(ids, labels=labels).loss.item() * (ids.shape[1] - start)
        assert actual[row] == pytest.approx(nats / np.log(2), abs=1e-3)


def test_a_half_precision_model_gives_no_ties(llama, cities):
    places = cities.drop_duplicates("name").head(300)
    bits = compute_name_surprisal(gw.load_model(llama, dtype="bfloat16"), places, "{name}")
    assert len(np.unique(bits)) == 300
