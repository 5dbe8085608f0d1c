"""Can a city's position be read from its name? The study that most chapters start from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from geoworld.models.prompts import distinct_prompts
from geoworld.models.protocols import ResidualModel
from geoworld.models.residuals import Residuals, read_residuals
from geoworld.places.loading import load_places
from geoworld.probing.results import Sweep
from geoworld.probing.splits import make_folds
from geoworld.probing.sweep import probe_layers

#: The probing post's three templates.
TEMPLATES = {
    "bare": "{name}",
    "city": "The city of {name}",
    "country": "In {country}, the city of {name}",
}


@dataclass(frozen=True)
class WorldScale:
    """The cities with distinct prompts under one template, their folds and their residuals."""

    places: pd.DataFrame
    folds: np.ndarray
    residuals: Residuals

    @cached_property
    def sweep(self) -> Sweep:
        """The plain probe: ridge onto degrees, at every layer."""
        return probe_layers(self.residuals, self.places, self.folds)


def study_world_scale(
    model: ResidualModel, city_count: int | None, template: str, seed: int = 0
) -> WorldScale:
    """Read the `city_count` most populous cities, or all, at the name, as chapter 2 does."""
    cities = load_places("cities").iloc[:city_count]
    places = distinct_prompts(cities, template, position="name", model=model)
    return WorldScale(
        places, make_folds(places, seed=seed), read_residuals(model, places, template)
    )


def compute_row_r2(sweep: Sweep, layer: int | None = None) -> pd.Series:
    """Return each row's term of the mean R² at `layer`, or else at the selected layers."""
    predicted = sweep.selected if layer is None else sweep.predictions[layer]
    squares = (predicted[sweep.y_true.columns] - sweep.y_true) ** 2
    return 1 - (squares / sweep.y_true.var(ddof=0)).mean(axis=1)


def list_largest_countries(places: pd.DataFrame, count: int) -> pd.Index:
    """Return the `count` countries with the most places, the largest first and ties by name."""
    sizes = places.groupby("country").size()
    return sizes.sort_values(ascending=False, kind="stable").index[:count]
