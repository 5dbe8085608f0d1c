"""The public functions need only the protocols, so a new kind of model is one new class."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from test_loading import run_python

import geoworld as gw
from geoworld.cache import compute_digest
from geoworld.models import LikelihoodModel, Model, ResidualModel, TextModel
from geoworld.models.answers import AnswerScores
from geoworld.models.residuals import Residuals
from geoworld.models.tokens import Tokens

PROTOCOLS = (Model, ResidualModel, LikelihoodModel, TextModel)


class StubModel:
    name = "stub"

    @property
    def provenance(self):
        return {"model": self.name}

    def matches_provenance(self, recorded):
        return recorded == self.provenance

    def unload(self):
        pass


class ArraySource:
    def __init__(self, array):
        self.array, self.fingerprint = array, compute_digest(array)
        self.prompt_ids = np.arange(len(array))

    def read(self, name, rows):
        return self.array[rows, int(name)]


class StubEncoder(StubModel):
    """One token a character between two special tokens. Hidden state 1 encodes the position."""

    device, layer_count, hidden_size, is_causal = torch.device("cpu"), 1, 3, False

    def __init__(self, places):
        self.places = places.set_index("name")

    def tokenize_texts(self, texts):
        return [
            Tokens(
                (1, *map(ord, text), 2), [(0, 0), *((i, i + 1) for i in range(len(text))), (0, 0)]
            )
            for text in texts
        ]

    def read_residuals(self, prompts, interventions=None):
        self.prompts = prompts
        names = ["".join(map(chr, prompt.tokens[1 : prompt.stop])) for prompt in prompts]
        lat, lon = np.radians(self.places.loc[names, ["lat", "lon"]].to_numpy()).T
        array = np.random.default_rng(0).normal(size=(len(names), 2, 3)).astype(np.float32)
        array[:, 1] = np.c_[np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]
        return Residuals(self, ArraySource(array))


class StubServer(StubModel):
    """Prefers the first answer for every second text, and has no tokenizer."""

    def score_answers(self, texts, answers, chat=False, layers=()):
        return AnswerScores(np.log([[0.6, 0.2], [0.2, 0.6]])[np.arange(len(texts)) % 2])

    def generate_texts(self, texts, max_new_tokens, stop=()):
        return [text[:max_new_tokens] for text in texts]


def test_each_model_implements_exactly_its_protocols(llama, cities):
    models = (gw.load_model(llama), StubEncoder(cities), StubServer())
    assert [[isinstance(model, protocol) for protocol in PROTOCOLS] for model in models] == [
        [True, True, True, True],
        [True, True, False, False],
        [True, False, True, True],
    ]


def test_an_encoder_is_read_untruncated_and_probed(cities):
    places = cities.drop_duplicates("name").head(200).reset_index(drop=True)
    model = StubEncoder(places)
    residuals = gw.read_residuals(model, places, "{name}!")
    assert (residuals.shape, residuals.model_device) == ((200, 2, 3), "cpu")
    assert {prompt.tokens[prompt.stop :] for prompt in model.prompts} == {(ord("!"), 2)}
    predicted = gw.probe_layers(residuals, places, readout="sphere").selected
    assert np.abs(predicted["lat"].to_numpy() - places["lat"].to_numpy()).max() < 1


def test_context_after_the_name_separates_namesakes_for_an_encoder(cities):
    places, options = cities.query("name == 'London'"), {"position": "name"}
    kept = gw.distinct_prompts(places, "{name}, {country}", model=StubEncoder(places), **options)
    assert len(kept) == places["country"].nunique() > 1


def test_a_server_answers_and_gives_no_residuals(cities):
    margins = gw.ask_land(StubServer(), gw.land_grid(90))
    np.testing.assert_allclose(margins, np.log(3) * (-1) ** np.arange(8))
    with pytest.raises(TypeError, match=r"stub \(StubServer\) is not a ResidualModel"):
        gw.read_residuals(StubServer(), cities.head(3), "{name}")


def test_the_protocols_and_result_types_import_neither_transformers_nor_the_engine():
    code = "import sys, geoworld.models.residuals, geoworld.models.answers; print(*sys.modules)"
    modules = set(run_python(code).stdout.split())
    assert {"geoworld.models.prompts", "geoworld.models.protocols"} <= modules
    assert not {"transformers", "geoworld.models.engine"} & modules


def test_only_models_imports_the_engine():
    root = Path(gw.__file__).parent
    pattern = re.compile(r"models\.engine|models import .*\bengine\b")
    paths = [path for path in root.rglob("*.py") if pattern.search(path.read_text("utf-8"))]
    assert {path.relative_to(root).parts[0] for path in paths} == {"models"}
