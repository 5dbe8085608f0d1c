"""Cross-validated sweeps beside a RidgeCV loop, in float64 with the same penalties."""

import numpy as np
from common import MODEL, format_speedup_row, print_table, time_call, use_empty_cache
from sklearn.linear_model import RidgeCV

import geoworld as gw
from geoworld.probing.splits import assign_name_folds

ALPHAS = np.logspace(0, 6, 7)
TEMPLATE = "The city of {name}"


def run_ridgecv_loop(residuals, places, folds):
    y = places[["lat", "lon"]].to_numpy()
    predicted = np.full((residuals.shape[1], *y.shape), np.nan)
    for layer in range(residuals.shape[1]):
        x = residuals[:, layer].astype(float)
        for is_test in (folds == fold for fold in np.unique(folds[folds >= 0])):
            predicted[layer, is_test] = (
                RidgeCV(alphas=ALPHAS).fit(x[~is_test], y[~is_test]).predict(x[is_test])
            )
    return predicted


def compare_timings(label, residuals, places, folds):
    with use_empty_cache():
        seconds, sweep = time_call(
            lambda: gw.probe_layers(residuals, places, folds, alphas=ALPHAS, device="cpu")
        )
    baseline_seconds, expected = time_call(lambda: run_ridgecv_loop(residuals, places, folds))
    predicted = np.stack([table[["lat", "lon"]] for table in sweep.predictions.values()])
    difference = np.nanmax(np.abs(predicted - expected))
    return format_speedup_row(label, seconds, baseline_seconds, f"{difference:.0e}")


def main():
    places = gw.distinct_prompts(gw.load_places("cities"), TEMPLATE)
    folds = assign_name_folds(places)
    residuals = gw.read_residuals(gw.load_model(MODEL), places, TEMPLATE)[:]
    concatenated = residuals[:, -5:].reshape(len(places), 1, -1)[:, :, :4096]
    counts = places["country"].value_counts()
    large = counts.index[counts >= 30]
    by_country = large.get_indexer(places["country"])  # −1 for the smaller countries
    cases = [
        ("5 folds, 33 layers, 6,058 × 960", residuals, places, folds),
        ("5 folds, 33 layers, 500 × 960", residuals[:500], places[:500], folds[:500]),
        ("5 folds, 1 layer, 6,058 × 4,096", concatenated, places, folds),
        (
            f"each of {len(large)} countries held out, 1 layer",
            residuals[:, -1:],
            places,
            by_country,
        ),
    ]
    header = ["sweep", "geoworld (s)", "RidgeCV loop (s)", "ratio", "largest difference (°)"]
    print_table("Probing", header, [compare_timings(*case) for case in cases])


if __name__ == "__main__":
    main()
