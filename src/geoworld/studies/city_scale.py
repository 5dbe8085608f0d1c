"""Is there structure finer than the country: inside one city, and inside each country?"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from geoworld.earth.gazetteer import load_countries
from geoworld.earth.sphere import compute_group_centroids, compute_offsets_km
from geoworld.models.causal import CausalModel
from geoworld.models.prompts import Position, tokenize_prompts
from geoworld.models.residuals import read_residuals
from geoworld.probing.baselines import fit_centroid_baseline
from geoworld.probing.results import Sweep
from geoworld.probing.splits import assign_name_folds
from geoworld.probing.sweep import probe_layers
from geoworld.stats.estimates import bootstrap_statistic, compute_pearson
from geoworld.stats.resampling import Estimate

MIN_PLACE_COUNT = 30  #: in a city or a country, for it to be scored
_AXES = ("east", "north")


@dataclass(frozen=True)
class CityScale:
    """Probes inside one city."""

    sweeps: dict[str, Sweep]  #: all NaN if there is a `missing_reason`
    centroid: Sweep
    missing_reason: str | None


def study_city(
    model: CausalModel, places: pd.DataFrame, prompts: Mapping[str, tuple[str, Position]], seed: int
) -> CityScale:
    """Probe each (template, position) of `prompts` with the same five folds."""
    folds = assign_name_folds(places, seed=seed)
    centroid = fit_centroid_baseline(places, folds)
    if len(places) < MIN_PLACE_COUNT:
        empty = Sweep.from_positions(places, folds, np.full((len(places), 2), np.nan))
        empty.outputs.update(dict.fromkeys(range(model.layer_count + 1), empty.outputs[0]))
        reason = f"fewer than {MIN_PLACE_COUNT} places"
        return CityScale(dict.fromkeys(prompts, empty), centroid, reason)
    residuals = {key: read_residuals(model, places, *prompt) for key, prompt in prompts.items()}
    return CityScale(
        {k: probe_layers(x, places, folds) for k, x in residuals.items()}, centroid, None
    )


def measure_context_effect(model: CausalModel, places: pd.DataFrame, template: str) -> np.ndarray:
    """Return the relative change that `template` makes to the last hidden state at each name.

    The whole prompt is run. :func:`read_residuals` drops what follows the name, and so would
    assume what this is meant to show.
    """
    bare = read_residuals(model, places, "{name}")[:, -1]
    in_context = model.read_residuals(tokenize_prompts(model, places, template))[:, -1]
    return np.linalg.norm(in_context - bare, axis=1) / np.linalg.norm(bare, axis=1)


@dataclass(frozen=True)
class CountryScale:
    """How predictions vary inside countries."""

    #: By axis, ``east`` or ``north``: the correlation of true with predicted offsets from each
    #: country's centroid, with whole countries resampled.
    correlations: dict[str, Estimate]
    #: By country: ``n``, ``probe_km``, ``lookup_km``, ``area_km2``, and the mean ``correlation``.
    countries: pd.DataFrame


def study_countries(sweep: Sweep) -> CountryScale:
    """Measure what `sweep` predicts beyond each place's country."""
    places, country = sweep.places, sweep.places["country"]
    origins = compute_group_centroids(places, "country").loc[country].to_numpy().T
    lookup = fit_centroid_baseline(places, sweep.folds, by="country")
    rows = pd.DataFrame({"country": country, "probe_km": sweep.losses, "lookup_km": lookup.losses})
    for prefix, positions in (("true", places), ("predicted", sweep.selected)):
        offsets = compute_offsets_km(positions["lat"], positions["lon"], *origins)
        rows[f"{prefix}_north"], rows[f"{prefix}_east"] = offsets
    rows = rows[country.duplicated(keep=False)]

    def get_offsets(table: pd.DataFrame, axis: str) -> np.ndarray:
        return table[[f"true_{axis}", f"predicted_{axis}"]].to_numpy().T

    by_country = rows.groupby("country")
    countries = by_country[["probe_km", "lookup_km"]].median().assign(n=by_country.size())
    countries["correlation"] = [
        np.mean([compute_pearson(*get_offsets(table, axis)) for axis in _AXES])
        for _, table in by_country
    ]
    areas = load_countries().set_index("country")["area_km2"]
    correlations = {
        axis: bootstrap_statistic(compute_pearson, *get_offsets(rows, axis), groups=rows["country"])
        for axis in _AXES
    }
    return CountryScale(correlations, countries[countries["n"] >= MIN_PLACE_COUNT].join(areas))
