"""Which country does the model say that a city is in? The behaviour that interventions act on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import softmax

from geoworld.earth.sphere import compute_group_centroids, to_lat_lon, to_vectors
from geoworld.models.causal import CausalModel
from geoworld.models.interventions import Intervention
from geoworld.models.prompts import tokenize_prompts

TEMPLATE = "The city of {name} is located in the country of"
_WITH_ARTICLE = ("United", "Philippines", "Netherlands", "Democratic", "Dominican", "Republic")


@dataclass(frozen=True)
class CountryAnswers:
    """A model's probabilities over some countries, for each place and any leading axes."""

    centroids: pd.DataFrame  #: by country: ``lat`` and ``lon``
    probabilities: np.ndarray  #: (..., places, countries)

    def get_probabilities(self, countries: Sequence[str]) -> np.ndarray:
        """Return the probability that each place gave to its entry of `countries`."""
        columns = self.centroids.index.get_indexer(countries)
        return self.probabilities[..., np.arange(len(countries)), columns]

    def match_countries(self, countries: Sequence[str]) -> np.ndarray:
        """Tell whether each place's likeliest country is its entry of `countries`."""
        return self.probabilities.argmax(axis=-1) == self.centroids.index.get_indexer(countries)

    @property
    def positions(self) -> np.ndarray:
        """(2, ..., places): the probability-weighted mean of the centroids, on the sphere."""
        return np.array(to_lat_lon(self.probabilities @ to_vectors(*self.centroids.to_numpy().T)))


class CountryQuestion:
    """Scores the whole names of `countries`, whose positions are those of the `training` places."""

    def __init__(self, model: CausalModel, training: pd.DataFrame, countries: pd.Index) -> None:
        self.model, self.countries = model, countries
        self._centroids = compute_group_centroids(training, "country").loc[countries]
        forms = [
            (index, article + name)
            for index, name in enumerate(countries.str.removeprefix("The "))
            for article in ["", "the "][: 1 + name.startswith(_WITH_ARTICLE)]
        ]
        table = pd.DataFrame(forms, columns=["country_index", "answer"]).assign(name="X")
        prompt_length = len(tokenize_prompts(model, table.head(1), TEMPLATE)[0].tokens)
        answered = tokenize_prompts(model, table, TEMPLATE + " {answer}")
        self._answers = [prompt.tokens[prompt_length:] for prompt in answered]
        self._country_indices = table["country_index"].to_numpy()

    @property
    def first_tokens(self) -> pd.Series:
        """The first token of each country that has one form, and shares that token with none."""
        tokens = pd.Series([a[0] for a in self._answers], self.countries[self._country_indices])
        tokens = tokens[~tokens.duplicated(keep=False) & ~tokens.index.duplicated(keep=False)]
        if len(tokens) < 2:
            raise ValueError(f"For {self.model.name}, the countries' names all start alike.")
        return tokens

    def ask_countries(
        self, places: pd.DataFrame, layer: int = 0, vectors: np.ndarray | None = None
    ) -> CountryAnswers:
        """Ask about `places`, adding any (..., places, hidden size) `vectors` at the name."""
        prompts, interventions = tokenize_prompts(self.model, places, TEMPLATE), None
        shape = (len(places),) if vectors is None else vectors.shape[:-1]
        if vectors is not None:
            rows = vectors.reshape(-1, vectors.shape[-1])
            prompts = prompts * (len(rows) // len(prompts))
            pairs = zip(prompts, rows, strict=True)
            interventions = [[Intervention(layer, prompt.start, row)] for prompt, row in pairs]
        scores = self.model.score_continuations(prompts, self._answers, interventions)
        one_hot = np.eye(len(self.countries))[self._country_indices]
        probabilities = softmax(scores.log_probabilities, axis=1) @ one_hot
        return CountryAnswers(self._centroids, probabilities.reshape(*shape, -1))
