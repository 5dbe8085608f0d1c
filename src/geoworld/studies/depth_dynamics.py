"""How does the residual stream change with depth, and does it recover from a perturbation?"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn.preprocessing import normalize

from geoworld.models.causal import CausalModel
from geoworld.models.interventions import Intervention
from geoworld.models.prompts import tokenize_prompts
from geoworld.probing.directions import randomize_directions


def tabulate_depth_profile(residuals: np.ndarray) -> pd.DataFrame:
    """Return, by ``layer``: the median ``norm``, ``step`` and ``cosine``, and the ``dimension``.

    The step from the layer before is relative to the norm. The effective dimension is the
    participation ratio, (Σλ)² / Σλ², of the covariance's eigenvalues.
    """
    rows, previous = [], None
    for x in (layer.astype(float) for layer in residuals.swapaxes(0, 1)):
        centred, norms = x - x.mean(axis=0), np.linalg.norm(x, axis=1)
        gram = centred @ centred.T if len(x) < x.shape[1] else centred.T @ centred
        rows.append({"norm": np.median(norms), "dimension": gram.trace() ** 2 / (gram**2).sum()})
        if previous is not None:
            rows[-1]["step"] = np.median(np.linalg.norm(x - previous, axis=1) / norms)
            rows[-1]["cosine"] = np.median(np.vecdot(normalize(x), normalize(previous)))
        previous = x
    return pd.DataFrame(rows).reset_index(names="layer")


def tabulate_recovery(
    model: CausalModel,
    places: pd.DataFrame,
    template: str,
    layers: Sequence[int],
    size: float,
    seed: int = 0,
) -> pd.DataFrame:
    """Add a random vector at the name, `size` times the places' spread, at each of `layers`.

    By ``start`` and later ``layer``, ``distance`` is the median distance to the unperturbed run in
    units of that layer's spread, and ``carried`` is its value if the vector passed on unchanged.
    """
    prompts = [prompt.truncate() for prompt in tokenize_prompts(model, places, template)]
    clean, tables = model.read_residuals(prompts)[:], []
    spreads = np.sqrt(clean.var(axis=0, dtype=float).sum(axis=1))
    for start in dict.fromkeys(layers):
        norm = size * spreads[start]
        vectors = np.full((len(prompts), model.hidden_size), norm / model.hidden_size**0.5)
        pairs = zip(prompts, randomize_directions(vectors, seed), strict=True)
        interventions = [[Intervention(start, prompt.start, vector)] for prompt, vector in pairs]
        change = model.read_residuals(prompts, interventions)[:] - clean
        distances = np.median(np.linalg.norm(change, axis=2), axis=0)
        columns = {"start": start, "distance": distances / spreads, "carried": norm / spreads}
        tables.append(pd.DataFrame(columns).reset_index(names="layer")[start:])
    return pd.concat(tables, ignore_index=True)
