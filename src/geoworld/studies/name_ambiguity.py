"""Is the activation at a shared name a mixture of its referents'?"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import nnls
from scipy.stats import entropy

from geoworld.earth.gazetteer import load_towns
from geoworld.earth.namesakes import pair_referents, sample_null_referents
from geoworld.earth.sphere import compute_pairwise_km, project_along_track, to_vectors
from geoworld.models.protocols import ResidualModel
from geoworld.models.residuals import read_residuals
from geoworld.probing.estimator import RidgeProbe
from geoworld.probing.sweep import probe_layers
from geoworld.studies.world_scale import TEMPLATES, WorldScale


def count_effective_namesakes(places: pd.DataFrame) -> pd.Series:
    """Return, by name, the exponential of the entropy of its referents' populations.

    It is 1 for a unique name, 2 for two equal towns, and near 1 where one is far the largest.
    """
    shared = places[places["name"].duplicated(keep=False)]
    counts = np.exp(shared["population"].clip(lower=1).groupby(shared["name"]).agg(entropy))
    return counts.reindex(places["name"].unique(), fill_value=1.0)


def fit_mixture(target: np.ndarray, candidates: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the weights of the convex combination of `candidates` that is nearest to `target`.

    With them comes the gain: the proportion of the distance to the first candidate that it removes.
    """
    differences = (candidates.astype(float) - target).T
    if (first_distance := np.linalg.norm(differences[:, 0])) == 0:
        return np.eye(len(candidates))[0], 0.0
    # A soft constraint on the sum changes only the solution's norm, never its direction.
    system = np.vstack([differences / first_distance, np.ones(len(candidates))])
    weights = nnls(system, np.append(np.zeros(len(target)), 1))[0]
    weights /= weights.sum()
    return weights, float(1 - np.linalg.norm(differences @ weights) / first_distance)


def fit_mixtures(
    targets: pd.DataFrame, candidates: pd.DataFrame, vectors: np.ndarray
) -> tuple[pd.DataFrame, pd.Series]:
    """Fit each name's row of `targets` by its leading referent, plus true or null referents.

    `candidates`, from :func:`sample_null_referents`, describes each row of `vectors`. Returns the
    gain by name and kind, averaged over the samples, and the weight of each true row.
    """
    gains, true_weights = [], pd.Series(np.nan, candidates.index)
    for name, table in candidates.groupby("target", sort=False):
        leader = table.index[table["kind"] == "true"][0]
        for (kind, _), others in table.drop(index=leader).groupby(["kind", "sample_index"]):
            rows = [leader, *others.index]
            weights, gain = fit_mixture(targets.loc[name].to_numpy(), vectors[rows])
            gains.append({"name": name, "kind": kind, "gain": gain})
            if kind == "true":
                true_weights[rows] = weights
    gain_table = pd.DataFrame(gains).pivot_table("gain", "name", "kind")
    return gain_table.reindex(targets.index), true_weights.dropna()


def _get_vectors(places: pd.DataFrame) -> np.ndarray:
    return to_vectors(places["lat"], places["lon"])


@dataclass(frozen=True)
class Mixtures:
    """The result of the mixture test."""

    layer: int
    referents: pd.DataFrame  #: with each one's ``weight``
    gains: pd.DataFrame  #: by name; a column for the true referents and for each null
    predictions: pd.DataFrame  #: by name: ``lat`` and ``lon`` from a probe that never saw it
    #: By name with two referents: the ``displacement`` from the larger (0) toward the smaller (1),
    #: and as a ``control`` that of the uniquely named city nearest to the larger.
    displacements: pd.DataFrame


def study_mixtures(
    model: ResidualModel,
    world: WorldScale,
    referents: pd.DataFrame,
    controls: pd.DataFrame,
    seed: int = 0,
) -> Mixtures:
    """Run the mixture test on `referents`, from :func:`find_ambiguous_referents`.

    The other cities of `world` select the layer and train the probe. `controls` are uniquely named
    places, which give the offset between the templates with and without the country.
    """
    places = world.places
    leaders = referents[referents["rank"] == 0].set_index("name", drop=False)
    larger, smaller, neighbours = pair_referents(referents, places)
    is_test = places["name"].isin([*leaders["name"], *neighbours["name"]]).to_numpy()
    layer = probe_layers(world.residuals, places, np.where(is_test, 0, -1)).chosen["layer"].item()

    def read_layer(table: pd.DataFrame, key: str) -> np.ndarray:
        return read_residuals(model, table, TEMPLATES[key])[:, layer]

    shared = read_layer(leaders, "city")
    offset = (read_layer(controls, "city") - read_layer(controls, "country")).mean(axis=0)
    candidates = sample_null_referents(referents, load_towns(), seed=seed)
    targets = pd.DataFrame(shared - offset, index=leaders.index)
    gains, weights = fit_mixtures(targets, candidates, read_layer(candidates, "country"))

    x, axes = world.residuals[:, layer], ["lat", "lon"]
    probe = RidgeProbe(device=str(model.device)).fit(x[~is_test], places.loc[~is_test, axes])
    predictions = pd.DataFrame(probe.predict(shared), leaders.index, axes)
    rows = pd.Index(places["name"]).get_indexer(neighbours["name"])
    tracks = {
        "displacement": (larger, smaller, predictions.loc[larger.index]),
        "control": (neighbours, smaller, pd.DataFrame(probe.predict(x[rows]), columns=axes)),
    }
    columns = {key: project_along_track(*map(_get_vectors, track)) for key, track in tracks.items()}
    displacements = pd.DataFrame(columns, larger.index)
    return Mixtures(layer, referents.assign(weight=weights), gains, predictions, displacements)


def tabulate_peaks(cells: pd.DataFrame, first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """Sum each name's probability map near its two referents, and near their midpoint.

    `cells` is from ``Probe.probability_map``. A cell counts for ``first``, ``second`` or ``middle``
    within a quarter of the referents' distance. ``two_peaks`` means that each referent has at least
    5%, and more than the middle.
    """
    probabilities = cells["probability"].to_numpy().reshape(len(first), -1)
    centres, a, b = map(_get_vectors, (cells.head(probabilities.shape[1]), first, second))
    points = {"first": a, "second": b, "middle": (a + b) / np.linalg.norm(a + b, axis=1)[:, None]}
    radii = np.diagonal(compute_pairwise_km(a, b))[:, None] / 4
    masks = {key: compute_pairwise_km(point, centres) < radii for key, point in points.items()}
    table = pd.DataFrame(
        {k: (probabilities * m).sum(axis=1) for k, m in masks.items()}, first.index
    )
    lesser = table[["first", "second"]].min(axis=1)
    return table.assign(two_peaks=(lesser >= 0.05) & (lesser > table["middle"]))
