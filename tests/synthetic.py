"""Synthetic data with a known signal, and a check of the estimates made from it."""

import numpy as np
import pandas as pd

import geoworld as gw
from geoworld.earth.sphere import compute_distance_km


def make_synthetic_layers(places, strengths, hidden_size=24, seed=0, signal=None):
    """Return (places, layers, hidden_size) noise, plus `signal` scaled by each of `strengths`."""
    generator = np.random.default_rng(seed)
    signal = places[["lat", "lon"]].to_numpy() / 50 if signal is None else signal
    encoded = signal @ generator.normal(size=(signal.shape[1], hidden_size))
    layers = [strength * encoded + generator.normal(size=encoded.shape) for strength in strengths]
    return np.stack(layers, axis=1).astype(np.float32)


def make_radial_layer(places, scale_km, count=150):
    """Return one layer that encodes position nonlinearly, by `count` radial basis functions."""
    centres = places.sample(count, random_state=0)
    distances = compute_distance_km(
        places[["lat"]], places[["lon"]], centres["lat"], centres["lon"]
    )
    return make_synthetic_layers(
        places, [3], count, signal=np.exp(-0.5 * (distances / scale_km) ** 2)
    )


def make_lognormal_errors(places):
    """Return errors in km that are independent of every column of `places`."""
    return pd.Series(np.random.default_rng(1).lognormal(7, 0.5, len(places)), places.index)


def make_shuffled_grid():
    """Return the 5° land grid with its rows in random order."""
    return gw.land_grid(5).sample(frac=1, random_state=0)


def make_normal_scores(grid):
    """Return an independent standard normal score for each cell of `grid`."""
    return np.random.default_rng(0).normal(size=len(grid))


def contains_value(estimate, expected):
    """Tell whether `expected` lies strictly inside the interval of `estimate`."""
    return estimate.low < expected < estimate.high
