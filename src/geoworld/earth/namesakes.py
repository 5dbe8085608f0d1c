"""Selection of ambiguous names, and of null replacements for their secondary referents."""

import numpy as np
import pandas as pd

from geoworld.earth.sphere import compute_distance_km

#: The number of closest matches from which a null referent is sampled.
_POOL_SIZE = 8
#: The cost of a different country or continent, above that of any difference in size.
_MISMATCH_COST = 100


def find_ambiguous_referents(places: pd.DataFrame, count: int = 40) -> pd.DataFrame:
    """Return the referents of names that occur in two to four countries.

    A prompt distinguishes namesakes only by country, so each country's most populous is kept.
    The `count` names with the largest second referent are returned; ``rank`` 0 is the largest.
    """
    referents = places.sort_values("population", ascending=False, kind="stable")
    referents = referents.drop_duplicates(["name", "country"])
    by_name = referents.groupby("name")
    referents = referents.assign(rank=by_name.cumcount(), referents=by_name.transform("size"))
    names = referents.query("rank == 1 and referents <= 4")["name"].head(count)
    return referents[referents["name"].isin(names)].sort_values(["name", "rank"], ignore_index=True)


def pair_referents(
    referents: pd.DataFrame, places: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return, by name, the larger referent, the smaller, and the larger one's neighbour.

    The neighbour is the nearest of the ``places`` with a unique name: a control for the effect of
    position on a prediction, independent of the name.
    """
    pairs = referents[referents["referents"] == 2].set_index("name", drop=False)
    larger, smaller = (pairs[pairs["rank"] == rank] for rank in (0, 1))
    unique = places[places["namesakes"] == 1]
    distances = compute_distance_km(larger[["lat"]], larger[["lon"]], unique["lat"], unique["lon"])
    return larger, smaller, unique.iloc[distances.argmin(axis=1)].set_axis(larger.index)


def sample_null_referents(
    referents: pd.DataFrame, towns: pd.DataFrame, sample_count: int = 10, seed: int = 0
) -> pd.DataFrame:
    """List ``name`` and ``country`` for the true referents, and for samples of each null.

    Each null keeps a name's most populous referent and replaces every other one:

    ``random``         by any uniquely named town that is as large as the smallest referent;
    ``matched``        by a uniquely named town of the same country and a similar population;
    ``wrong country``  by the same name in a country that has no such town, on the same continent
                       and with a similar number of towns.
    """
    rng = np.random.default_rng(seed)
    unique = towns[towns["namesakes"] == 1]
    large = unique[unique["population"] >= referents["population"].min()]
    countries = towns.groupby("country").agg(
        continent=("continent", "first"), towns=("name", "size")
    )
    tables = [
        referents[["name", "country"]].assign(target=referents["name"], kind="true", sample_index=0)
    ]
    for referent in referents[referents["rank"] > 0].itertuples():
        name, country = referent.name, referent.country
        town_costs = np.abs(np.log(unique["population"].clip(lower=1) / referent.population))
        town_costs += _MISMATCH_COST * (unique["country"] != country)
        candidates = countries.drop(index=towns.loc[towns["name"] == name, "country"].unique())
        country_costs = np.abs(np.log(candidates["towns"] / countries.loc[country, "towns"]))
        country_costs += _MISMATCH_COST * (candidates["continent"] != referent.continent)
        pools = {
            "random": large,
            "matched": unique.loc[_select_pool(town_costs)],
            "wrong country": pd.DataFrame({"name": name, "country": _select_pool(country_costs)}),
        }
        for kind, pool in pools.items():
            sample = pool[["name", "country"]].sample(sample_count, replace=True, random_state=rng)
            tables.append(sample.assign(target=name, kind=kind, sample_index=range(sample_count)))
    return pd.concat(tables, ignore_index=True)


def _select_pool(costs: pd.Series) -> pd.Index:
    """Return the labels of the lowest `costs`, excluding mismatches unless all are mismatches."""
    matched_costs = costs[costs < _MISMATCH_COST]
    return (costs if matched_costs.empty else matched_costs).nsmallest(_POOL_SIZE).index
