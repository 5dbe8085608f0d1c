"""Where does each template, readout and layer put each city?"""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from geoworld.models.protocols import ResidualModel
from geoworld.probing.results import Sweep
from geoworld.probing.sweep import probe_readouts
from geoworld.studies.world_scale import TEMPLATES, study_world_scale


@dataclass(frozen=True)
class Atlas:
    """Out-of-fold predictions for the distinctly named cities."""

    places: pd.DataFrame
    predictions: dict[tuple[str, str], dict[int, pd.DataFrame]]  #: by (template, readout), layer


def study_atlas(
    model: ResidualModel, city_count: int | None, layers: Sequence[int], seed: int = 0
) -> Atlas:
    """Probe `layers`. First come the name-only template, and the linear readout with no seam."""
    sweeps: dict[tuple[str, str], Sweep] = {}
    readouts = ["sphere", "latlon", "cells"]
    for template in (TEMPLATES[key] for key in ("city", "bare", "country")):
        world = study_world_scale(model, city_count, template, seed)
        results = probe_readouts(
            world.residuals, world.places, world.folds, readouts, layers=layers
        )
        sweeps |= {(template, readout): sweep for readout, sweep in results.items()}
    first = next(iter(sweeps.values()))
    predictions = {
        key: {layer: sweep.align_rows(table, first) for layer, table in sweep.predictions.items()}
        for key, sweep in sweeps.items()
    }
    return Atlas(first.places, predictions)
