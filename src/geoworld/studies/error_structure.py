"""Which cities does the probe get wrong? Its errors, beside proxies for coverage in text."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from geoworld.earth.geonames import fetch_dump, read_alternate_names
from geoworld.earth.wikipedia import fetch_article_lengths
from geoworld.models.causal import CausalModel
from geoworld.models.likelihood import compute_name_surprisal
from geoworld.studies.world_scale import TEMPLATES, WorldScale, study_world_scale


@dataclass(frozen=True)
class ErrorStructure:
    """The cities under ``The city of {name}``. Every table has their rows."""

    world: WorldScale
    #: With ``surprisal_bits`` and, from Wikipedia, ``name_languages`` and ``article_bytes``, which
    #: is NaN for a place with no English article.
    places: pd.DataFrame
    predictions: dict[str, pd.DataFrame]  #: by key of `TEMPLATES`
    missing_reason: str | None  #: why the Wikipedia proxies are all NaN


def study_errors(
    model: CausalModel, city_count: int | None, keys: Sequence[str], wikipedia: bool, seed: int = 0
) -> ErrorStructure:
    """Probe the cities under the templates `keys`. `wikipedia` needs the network."""
    world = study_world_scale(model, city_count, TEMPLATES["city"], seed)
    places = world.places.assign(article_bytes=np.nan, name_languages=np.nan)
    if wikipedia:
        names = read_alternate_names(fetch_dump("alternateNamesV2"), places["geonameid"].to_numpy())
        places["name_languages"] = names["name_languages"].to_numpy()
        places["article_bytes"] = fetch_article_lengths(names["title"].tolist())
    places["surprisal_bits"] = compute_name_surprisal(model, places, TEMPLATES["city"])
    predictions = {}
    for key in keys:
        other = (
            world if key == "city" else study_world_scale(model, city_count, TEMPLATES[key], seed)
        )
        predictions[key] = other.sweep.align_rows(other.sweep.selected, world.sweep)
    reason = None if wikipedia else "the Wikipedia proxies are off in this run"
    return ErrorStructure(world, places, predictions, reason)
