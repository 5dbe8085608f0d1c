"""What rounding, quantisation and batch composition do to the main results."""

import os

import numpy as np
from common import create_parser, print_table, use_empty_cache
from sklearn.metrics import roc_auc_score

import geoworld as gw
from geoworld.probing.selection import get_layer_at_depth
from geoworld.publish.formats import Number
from geoworld.stats import estimate_median, estimate_median_ratio

TEMPLATE = "The city of {name}"
RUNS = [(None, 1024), ("8bit", 1024), ("8bit", 256), ("4bit", 1024), ("4bit", 256)]


def measure_land_rounding(name):
    grid, rows = gw.land_grid(10), []
    with use_empty_cache():
        maps = {d: gw.ask_land(gw.load_model(name, dtype=d), grid) for d in ("float32", "bfloat16")}
    for dtype, scores in maps.items():
        metrics = (
            roc_auc_score(grid["land"], scores),
            scores.std(),
            (scores - maps["float32"]).std(),
        )
        rows.append([dtype, *(f"{metric:.3f}" for metric in metrics)])
    print_table(
        f"A 10° land map, {name}", ["dtype", "AUROC", "s.d. (nats)", "s.d. of the difference"], rows
    )


def measure_quantized_probes(options):
    rows, references = [], {}
    places = gw.distinct_prompts(gw.load_places("cities"), TEMPLATE).iloc[: options.cities]
    for quantization, batch_tokens in RUNS:
        os.environ["GEOWORLD_BATCH_TOKENS"] = str(batch_tokens)
        model = gw.load_model(options.model, dtype=options.dtype, quantization=quantization)
        layers = [get_layer_at_depth(fraction, model.layer_count) for fraction in (3 / 4, 7 / 8, 1)]
        with use_empty_cache():
            residuals = gw.read_residuals(model, places, TEMPLATE)
            last, row = residuals[:, -1], [quantization or model.dtype, batch_tokens]
            for readout in ("latlon", "cells"):
                sweep = gw.probe_layers(residuals, places, readout=readout, layers=layers)
                error = sweep.selected["error_km"]
                change = estimate_median_ratio(error, references.setdefault(readout, error))
                row += [
                    Number.from_value(estimate_median(error), "km").short,
                    Number.from_value(change, "ratio"),
                ]
        for expected in (
            references.setdefault(None, last),
            references.setdefault(quantization, last),
        ):
            relative_error = np.linalg.norm(last - expected, axis=1) / np.linalg.norm(
                expected, axis=1
            )
            row.append(f"{np.median(relative_error):.1%}")
        rows.append(row)
        model.unload()
    header = ["weights", "batch", "latlon", "change", "cells", "change"]
    header += ["relative error", "relative error by batch"]
    print_table(f"{len(places):,} cities, {options.model}", header, rows)


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--cities", type=int, help="the number of cities, largest first")
    options = parser.parse_args()
    measure_land_rounding(options.model)
    measure_quantized_probes(options)
