"""Where is this name? A fitted probe that can be saved, loaded and asked about any name."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from geoworld.cache import compute_digest
from geoworld.earth.positions import parse_coordinates
from geoworld.earth.sphere import clip_to_globe, to_lat_lon
from geoworld.files import replace_atomically
from geoworld.models.causal import VARIANT_KEYS
from geoworld.models.prompts import Position
from geoworld.models.protocols import ResidualModel
from geoworld.models.residuals import read_residuals
from geoworld.probing.calibration import CalibratedFit, TrainingTargets
from geoworld.probing.readouts import CellsReadout, find_readout
from geoworld.probing.ridge import Features, RidgeMap, TrainingSet
from geoworld.probing.selection import select_best
from geoworld.probing.splits import MIN_TRAINING_PLACES
from geoworld.probing.sweep import check_residuals
from geoworld.progress import show_progress

FORMAT = 1
type Names = str | Sequence[str] | pd.DataFrame


@dataclass(frozen=True)
class Probe:
    """A probe for one model, template and layer. From :func:`fit_probe` or :func:`load_probe`."""

    model: dict[str, Any]  #: the provenance of the model that it was fitted on
    template: str
    position: Position
    readout: str
    layer: int
    fit: CalibratedFit

    def locate(self, model: ResidualModel, names: Names) -> pd.DataFrame:
        """Place a name, several names, or the rows of a table that has the template's columns.

        Returns ``name``, ``lat``, ``lon`` and ``radius_km``. The disc of that radius holds about
        90% of the places that are like those that the probe was fitted on.
        """
        table = _tabulate_names(names)
        lat, lon, radius = self.fit.predict(self._read_features(model, table)).T
        lat, lon = clip_to_globe(lat, lon)
        return table.filter(["name"]).assign(lat=lat, lon=lon, radius_km=radius)

    def probability_map(self, model: ResidualModel, names: Names) -> pd.DataFrame:
        """Return ``name``, ``lat``, ``lon`` and ``probability`` for each name and cell."""
        cells, table = self.fit.readout, _tabulate_names(names)
        if not isinstance(cells, CellsReadout):
            raise ValueError(f"The {self.readout} readout has no map. Fit with readout='cells'.")
        probabilities = cells.compute_probabilities(
            self.fit.ridge.predict(self._read_features(model, table))
        )
        lat, lon = (np.tile(angles, len(table)) for angles in to_lat_lon(cells.centres))
        repeated = table.filter(["name"]).iloc[np.repeat(range(len(table)), len(cells.centres))]
        return repeated.assign(lat=lat, lon=lon, probability=probabilities.ravel()).reset_index(
            drop=True
        )

    def _read_features(self, model: ResidualModel, table: pd.DataFrame) -> np.ndarray:
        # Another dtype or device changes only the rounding, so the probe travels between machines.
        if not model.matches_provenance(self.model):
            raise ValueError(
                f"This probe was fitted on {_describe_model(self.model)}, not on "
                f"{_describe_model(model.provenance)}. Load that model, or fit a probe on this one."
            )
        return read_residuals(model, table, self.template, self.position)[:, self.layer]

    def save(self, path: str | Path) -> None:
        """Write the probe as a safetensors file, which holds numbers and text but no code."""
        fit = self.fit
        arrays = {"coef": fit.ridge.coef, "intercept": fit.ridge.intercept}
        if isinstance(fit.readout, CellsReadout):
            arrays["centres"] = fit.readout.centres
        arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        header = {
            "format": FORMAT,
            "model": self.model,
            "template": self.template,
            "position": self.position,
            "readout": self.readout,
            "layer": self.layer,
            "alpha": fit.ridge.alpha,
            "level": fit.level,
            "training_km": fit.training_loss,
        }
        header["checksum"] = compute_digest(header, arrays)
        with replace_atomically(Path(path).expanduser()) as temporary:
            temporary.write_bytes(save(arrays, {"geoworld_probe": json.dumps(header)}))


def _tabulate_names(names: Names) -> pd.DataFrame:
    if isinstance(names, pd.DataFrame):
        return names
    return pd.DataFrame({"name": [names] if isinstance(names, str) else list(names)})


def _describe_model(model: dict[str, Any]) -> str:
    details = [f"revision {model['revision']}", model["quantization"] or "unquantised"]
    details += [f"{key} {model[key]}" for key in VARIANT_KEYS if key in model]
    return f"{model['model']} ({', '.join(details)})"


def fit_probe(
    model: ResidualModel,
    places: pd.DataFrame,
    template: str,
    position: Position = "name",
    readout: str = "cells",
    *,
    layers: Sequence[int] | None = None,
    train: ArrayLike | None = None,
) -> Probe:
    """Fit a probe on the places, at the layer with the least leave-one-out error.

    The arguments are those of :func:`read_residuals` and :func:`probe_layers`. ``train``, true or
    false for each place, fits on some of them while reusing the stored residuals of all.
    """
    y_true = parse_coordinates(places).to_numpy()
    rows = np.ones(len(places), dtype=bool) if train is None else np.asarray(train)
    if rows.dtype != bool or rows.shape != (len(places),):
        raise ValueError(f"train needs True or False for each of the {len(places)} places.")
    if rows.sum() < MIN_TRAINING_PLACES:
        raise ValueError(f"Too few places: {rows.sum()}, and a probe needs {MIN_TRAINING_PLACES}.")
    targets = TrainingTargets(find_readout(readout), y_true[rows])
    residuals, layers = check_residuals(
        read_residuals(model, places, template, position), places, layers
    )
    fits = {}
    with show_progress("Fitting", len(layers), "layer") as bar:
        for layer in layers:
            features = Features(residuals[rows, layer], str(model.device))
            fits[layer] = targets.fit(TrainingSet(features, rows[rows], None))
            bar.update()
    losses = pd.Series([fit.training_loss for fit in fits.values()])
    best = select_best(pd.DataFrame({"layer": layers}), losses)["layer"].item()
    return Probe(model.provenance, template, position, readout, best, fits[best])


def load_probe(path: str | Path) -> Probe:
    """Read a probe that :meth:`Probe.save` wrote, in this or an earlier release."""
    try:
        with safe_open(Path(path).expanduser(), "np") as file:
            header = json.loads((file.metadata() or {})["geoworld_probe"])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, KeyError, ValueError):
        raise ValueError(f"{path} is not a whole geoworld probe file.") from None
    if header.get("format") != FORMAT:
        raise ValueError(
            f"{path} has probe format {header.get('format')}; upgrade geoworld to read it."
        )
    if header.pop("checksum", None) != compute_digest(header, arrays):
        raise ValueError(f"{path} is damaged: it fails its checksum.")
    readout = find_readout(header["readout"])
    if isinstance(readout, CellsReadout):
        readout = replace(readout, centres=arrays["centres"])
    ridge = RidgeMap(arrays["coef"], arrays["intercept"], header["alpha"])
    fit = CalibratedFit(readout, ridge, header["level"], header["training_km"])
    fields = ("model", "template", "position", "readout", "layer")
    return Probe(**{field: header[field] for field in fields}, fit=fit)
