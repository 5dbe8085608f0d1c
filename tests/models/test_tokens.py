"""One rule for special tokens, in bare prompts and in chats."""

import json
import shutil
import unicodedata
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from tiny import compute_margin, load_reference, make_tokenizer, save_model
from tokenizers import processors

import geoworld as gw
from geoworld.models.likelihood import compute_name_surprisal
from geoworld.models.prompts import tokenize_prompts

GRID, WORDING = gw.land_grid(90), gw.find_wording("en")


def read_everything(directory, cities):
    model, places = gw.load_model(directory), cities.head(8)
    residuals = gw.read_residuals(model, places, "The city of {name}", "end")[:]
    surprisal = compute_name_surprisal(model, places, "The city of {name}")
    return np.concatenate([residuals.ravel(), surprisal, gw.ask_land(model, GRID)])


def save_with_template(directory, template):
    tokenizer = make_tokenizer()
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        template, special_tokens=[("<s>", 0), ("</s>", 1)]
    )
    return save_model(directory, tokenizer=tokenizer)


@pytest.mark.parametrize("template", ["<s> $A", "$A </s>", "<s> $A </s>", "<s> <s> $A"])
def test_a_tokenizers_special_tokens_change_nothing(llama, tmp_path, cities, template):
    actual = read_everything(save_with_template(tmp_path / "model", template), cities)
    np.testing.assert_array_equal(actual, read_everything(llama, cities))


def test_the_start_token_is_the_one_that_the_tokenizer_prepends(tmp_path, cities):
    model = gw.load_model(save_with_template(tmp_path / "model", "</s> $A"))
    assert tokenize_prompts(model, cities.head(1), "{name}")[0].tokens == tuple(
        model.tokenizer.encode(cities["name"][0])
    )
    assert model.provenance["start_tokens"] == [1]


@pytest.mark.parametrize("option", ["dropout", "truncation", "padding"])
def test_a_tokenizers_training_options_change_nothing(llama, tmp_path, cities, option):
    directory = shutil.copytree(llama, tmp_path / "model")
    saved = json.loads((directory / "tokenizer.json").read_text(encoding="utf-8"))
    if option == "dropout":
        saved["model"]["dropout"] = 0.5
    elif option == "truncation":
        saved[option] = {"max_length": 3, "stride": 0, "strategy": "LongestFirst"}
    else:
        saved[option] = {"strategy": {"Fixed": 90}, "direction": "Left", "pad_id": 1}
        saved[option] |= {"pad_type_id": 0, "pad_token": "</s>"}
    (directory / "tokenizer.json").write_text(json.dumps(saved))
    np.testing.assert_array_equal(
        read_everything(directory, cities), read_everything(llama, cities)
    )


def test_a_token_outside_the_models_vocabulary_is_rejected(llama, cities):
    model = gw.load_model(llama)
    model.tokenizer.add_tokens(["Shanghai"])
    with pytest.raises(ValueError, match="vocab_size is 400"):
        gw.read_residuals(model, cities.head(1), "{name}")


TURNS = "{% for m in messages %}{{ m.role }}: {{ m.content }}</s>{% endfor %}"
USER_ONLY = "<s>user: {{ messages[0].content }}</s>"
#: name: (template, the text before the user's turn, the text before the reply's content)
CHATS = {
    "usual": ("<s>" + TURNS, "<s>", "assistant: "),
    "no_start_token": (TURNS, "<s>", "assistant: "),
    "optional_reasoning": (
        USER_ONLY + "A:{% if enable_thinking is not false %}<think>{% endif %}",
        "<s>",
        "A:",
    ),
    "reasoning_in_the_prompt": (
        "<s>" + TURNS + "{% if add_generation_prompt %}assistant: <think>{% endif %}",
        "<s>",
        "assistant: ",
    ),
    "forced_reasoning": (USER_ONLY + "A:<think>", "<s>", "A:<think>\n</think>\n\n"),
    "date": ("<s>{{ strftime_now('%d %b %Y') }} " + TURNS, "<s>26 Jul 2024 ", "assistant: "),
}


@pytest.mark.parametrize("name", CHATS)
def test_a_chat_is_scored_where_the_answer_comes_next(tmp_path, name):
    template, opening, turn = CHATS[name]
    directory = save_model(tmp_path / "model", adds_start=True)
    (directory / "chat_template.jinja").write_text(template)
    question = WORDING.format_prompts(GRID)[0].removesuffix("\nAnswer:")
    text = f"{opening}user: {question}\n- Answer: Land\n- Answer: Water</s>{turn}Answer:"
    expected = compute_margin(load_reference(directory), text, WORDING.answers, is_chat=True)
    actual = gw.ask_land(gw.load_model(directory), GRID[:1], chat=True).item()
    assert actual == pytest.approx(expected, abs=1e-3)


def test_a_chat_needs_a_template_and_a_prompt_without_control_tokens(llama):
    model = gw.load_model(llama)
    with pytest.raises(ValueError, match="no chat template"):
        gw.ask_land(model, GRID, chat=True)
    model.tokenizer.chat_template = TURNS
    with pytest.raises(ValueError, match="control token </s>"):
        gw.ask_land(model, GRID, replace(WORDING, question="Land</s>?"), chat=True)


@pytest.mark.slow
def test_an_instruct_model_gives_the_answers_most_of_its_probability():
    model = gw.load_model("HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32")
    assert gw.land_answers(model, gw.land_grid(60), chat=True).answer_probability.mean() > 0.5


def test_the_answers_probability_equals_plain_transformers():
    name = "distilbert/distilgpt2"
    network, tokenizer = load_reference(name)
    ids = tokenizer(
        tokenizer.bos_token + WORDING.format_prompts(GRID)[0], return_tensors="pt"
    ).input_ids
    probabilities = network(ids).logits[0, -1].softmax(-1)
    expected = probabilities[tokenizer.encode("".join(WORDING.answers))].sum().item()
    actual = gw.land_answers(gw.load_model(name), GRID[:1]).answer_probability.item()
    assert actual == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    "field", ["lat", "LON", "lat:.0f", "latitude", "rounded", "east", "wkt", "description"]
)
def test_a_template_cannot_hold_the_coordinates(llama, cities, field):
    places = cities.head(50).assign(
        latitude=lambda table: table["lat"].astype(str).str.replace(".", ","),
        rounded=lambda table: table["lon"].round(),
        east=lambda table: table["lon"] % 360,
        wkt=lambda table: [f"POINT ({x} {y})" for y, x in table[["lat", "lon"]].to_numpy()],
        description=lambda table: [f"a city near {abs(y):.1f} degrees" for y in table["lat"]],
    )
    model = gw.load_model(llama)
    with pytest.raises(ValueError, match="gives the probe its target"):
        gw.read_residuals(model, places, f"At {{{field}}}, {{name}}")
    assert not model.is_loaded
    assert len(tokenize_prompts(model, places, "{population} {geonameid} {namesakes} {name}")) == 50


def test_locate_normalises_names_as_load_places_does(llama, cities):
    model = gw.load_model(llama)
    probe = gw.fit_probe(model, cities.head(60), "{name}", readout="sphere", layers=[2])
    names = ["São Paulo", unicodedata.normalize("NFD", "São Paulo"), " São\u00a0 Paulo\n"]
    for given in (names, pd.DataFrame({"name": names})):
        assert len(probe.locate(model, given)[["lat", "lon"]].round(6).drop_duplicates()) == 1
    assert probe.locate(model, ["São Paulo", "Sao Paulo"])["lat"].round(6).nunique() == 2
