import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import save_model

import geoworld as gw
from geoworld.earth.names import normalize_name
from geoworld.models.prompts import fill_template, tokenize_prompts


def make_places(*names, **columns):
    return pd.DataFrame({"name": names, **columns})


@pytest.mark.parametrize("name", ["São Paulo", "Łódź", "東京", "Singapore", "{country}"])
def test_the_span_ends_with_the_names_last_byte(llama, name):
    model = gw.load_model(llama)
    places = make_places(name, country=["Singapore"])
    template = "In {country}, the city of {name} is in {country}"
    (last,), (whole,) = (
        tokenize_prompts(model, places, template, position) for position in ("name", "name_mean")
    )
    decode = model.tokenizer.decode
    assert decode(last.tokens[1 : last.stop]) == f"In Singapore, the city of {name}"
    assert last.stop - last.start == 1
    assert decode(whole.tokens[whole.start : whole.stop]).strip() == name


@pytest.mark.parametrize("adds_start", [False, True])
def test_there_is_exactly_one_start_token(tmp_path, adds_start):
    model = gw.load_model(save_model(tmp_path / "model", adds_start=adds_start))
    assert (model.tokenizer.encode("Oslo")[0] == 0) == adds_start
    for prompt in tokenize_prompts(model, make_places("Oslo", "<s>"), "{name}"):
        assert prompt.tokens[0] == 0
        assert prompt.tokens.count(0) == 1


@given(st.text(min_size=1).filter(lambda name: name == normalize_name(name) != ""))
def test_any_name_stays_text(name):
    ((text, start, stop),) = fill_template(make_places(name), "{{x}} {name}!")
    assert (text, text[start:stop]) == ("{x} " + name + "!", name)


@pytest.mark.parametrize(
    ("template", "position", "message"),
    [
        ("In {county}, {name}", "name", r"unknown field \{county\}.*name, country"),
        ("{name.__class__}", "name", "unknown field"),
        ("{}", "end", "unknown field"),
        ("The city", "end", r"no \{name\} field"),
        ("In {country}", "name", r"no \{name\} field"),
        ("{name", "name", "malformed"),
        ("In {country}, {name}", "name", r"\{country\} is missing for 1 .* rows \[1\]"),
        ("{name}", "last", "Unknown position"),
        ("{name}" + " ~" * 300, "name", r"past the context length of tiny llama \(256\)"),
    ],
)
def test_bad_prompts_are_rejected_before_the_weights_load(llama, template, position, message):
    model = gw.load_model(llama)
    with pytest.raises(ValueError, match=message):
        gw.read_residuals(
            model, make_places("Oslo", "Lima", country=["Norway", None]), template, position
        )
    assert not model.is_loaded


def test_the_most_populous_of_a_prompt_is_kept_and_the_rest_counted(capsys):
    places = make_places(
        "London", "Oslo", "London", country=["CA", "NO", "GB"], population=[4, 7, 90]
    )
    kept = gw.distinct_prompts(places, "The city of {name}")
    assert kept["country"].tolist() == ["NO", "GB"]
    assert kept.attrs["dropped"] == 1
    assert "dropped 1 of 3" in capsys.readouterr().err
    assert len(gw.distinct_prompts(places, "In {country}, {name}")) == 3
    assert gw.distinct_prompts(places.drop(columns="population"), "{name}")["country"][0] == "CA"


def test_context_after_the_span_does_not_separate_namesakes(llama, cities):
    template, model = "{name}, {country}", gw.load_model(llama)
    places = pd.concat([cities.head(40), cities.query("name == 'London'").tail(1)])
    assert len(gw.distinct_prompts(places, template)) == 41
    with pytest.raises(ValueError, match=r"'London'.*distinct_prompts"):
        gw.probe_layers(gw.read_residuals(model, places, template), places)
    assert len(gw.distinct_prompts(places, template, position="name")) == 40
    assert len(gw.distinct_prompts(places, template, position="name", model=model)) == 40
