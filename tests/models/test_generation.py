"""`generate_texts` against transformers' `generate`, one text at a time."""

import pytest
import torch
from tiny import load_reference, save_model

import geoworld as gw

TEXTS = ["The city of Oslo", "In Asia,", "The city of Lima", "Łódź", "In Asia,"]


def generate_expected(directory, max_new_tokens, **options):
    """Return the new token ids and the text for each of `TEXTS`."""
    network, tokenizer = load_reference(directory)
    sequences = []
    for text in TEXTS:
        ids = torch.tensor([[0, *tokenizer.encode(text)]])
        output = network.generate(ids, do_sample=False, max_new_tokens=max_new_tokens, **options)
        sequences.append(output[0, ids.shape[1] :].tolist())
    return sequences, [tokenizer.decode(ids, skip_special_tokens=True) for ids in sequences]


@pytest.mark.parametrize(
    "family", ["llama", "gpt2", "gemma2", "sliding_window", "rejects_the_mask", "linear_attention"]
)
def test_generated_texts_equal_the_reference_and_are_stored(tmp_path, family):
    directory = save_model(tmp_path / "model", family)
    expected, model = generate_expected(directory, 8)[1], gw.load_model(directory)
    assert gw.load_model(directory).generate_texts(TEXTS, 8) == expected
    assert model.generate_texts(TEXTS[::-1], 8) == expected[::-1]
    assert not model.is_loaded
    assert model.generate_texts(TEXTS, 3) == generate_expected(directory, 3)[1]


def test_a_text_ends_before_the_first_stop_string(llama):
    texts, model = generate_expected(llama, 12)[1], gw.load_model(llama)
    stop = next(letter for letter in texts[0][2:] if letter.isascii() and letter.isalpha())
    expected = [text.partition(stop)[0] for text in texts]
    assert model.generate_texts(TEXTS, 12, stop=stop) == expected != texts
    assert model.generate_texts(TEXTS, 12, stop=["absent", stop]) == expected


def test_a_text_ends_before_an_end_token(llama, tmp_path):
    ids = generate_expected(llama, 8)[0][0]
    model = gw.load_model(save_model(tmp_path / "model", eos_token_id=[1, ids[4]]))
    assert model.generate_texts(TEXTS, 8)[0] == model.tokenizer.decode(ids[: ids.index(ids[4])])


def test_non_finite_logits_are_an_error(tmp_path):
    directory = save_model(tmp_path / "model", edit=lambda net: net.lm_head.weight.fill_(torch.nan))
    with pytest.raises(FloatingPointError, match="non-finite"):
        gw.load_model(directory).generate_texts(TEXTS, 2)


@pytest.mark.parametrize(
    ("max_new_tokens", "stop", "message"),
    [(0, (), "must be positive"), (2, "", "may be empty"), (255, (), "max_new_tokens=255, past")],
)
def test_invalid_options_are_rejected_before_the_weights_load(llama, max_new_tokens, stop, message):
    model = gw.load_model(llama)
    with pytest.raises(ValueError, match=message):
        model.generate_texts(TEXTS, max_new_tokens, stop)
    assert not model.is_loaded
