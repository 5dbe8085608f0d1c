"""Residuals: geoworld beside its peers and the matrix floor, then where packing cannot help.

geoworld's time includes tokenising, the packing check and writing the store. The peers only keep
their result in memory.
"""

import json
import subprocess
from unittest.mock import patch

import numpy as np
import pandas as pd
import peers
import torch
from common import create_parser, format_speedup_row, print_table, time_call, use_empty_cache

import geoworld as gw
from geoworld.models.engine import planning
from geoworld.studies.world_scale import TEMPLATES


def tokenize_places(model, places, template):
    texts = [template.format(**place) for place in places.to_dict("records")]
    return peers.tokenize_texts(model.tokenizer, texts)


@torch.inference_mode()
def time_matrix_products(model):
    """The decoder layers' matrix products alone, in torch's kernel, at the best of three runs."""
    weights = [w for w in model.load_network().base_model.layers.parameters() if w.ndim == 2]
    inputs = {w.shape[1]: torch.randn(1024, w.shape[1]).to(w) for w in weights}

    def multiply():
        for weight in weights:
            torch.nn.functional.linear(inputs[weight.shape[1]], weight)

    token_seconds = min(time_call(multiply)[0] for _ in range(3)) / 1024
    return token_seconds, 2 * sum(weight.numel() for weight in weights) / token_seconds


def time_peer(python, peer, model, requests, actual, every):
    ids, parts = [], []
    for request in requests:
        batches = peers.make_equal_length_batches(request)
        parts.append([[len(ids) + row for row in rows] for rows in batches])
        ids += request
    job = {"peer": peer, "model": model.name, "dtype": model.dtype, "every": every}
    text = json.dumps(job | {"ids": ids, "parts": parts})
    printed = subprocess.check_output([python, peers.__file__], input=text, text=True)
    result = json.loads(printed.splitlines()[-1])
    expected = np.array(result["vectors"])
    error = np.linalg.norm(actual[result["rows"]] - expected, axis=1) / np.linalg.norm(
        expected, axis=1
    )
    return result["seconds"], np.median(error)


def time_templates(model, places, options):
    seconds, errors, tokens, requests, vectors = np.zeros(4), [], [], [], []
    embedding = model.load_network().get_input_embeddings()
    for template in TEMPLATES.values():  # interleaved, so that a drift in speed hits all alike
        with embedding.register_forward_pre_hook(lambda _, args: tokens.append(args[0].numel())):
            elapsed, residuals = time_call(gw.read_residuals, model, places, template)
        cached_seconds = time_call(gw.read_residuals, model, places, template)[0]
        requests.append(ids := tokenize_places(model, places, template))
        tuned, expected = time_call(peers.read_tuned, model.load_network(), ids)
        seconds += (
            elapsed,
            cached_seconds,
            tuned,
            peers.time_naive(model.load_network(), ids, options.every),
        )
        errors.extend(peers.measure_errors(residuals, expected))
        vectors.append(residuals[:, -2])
    token_seconds, rate = time_matrix_products(model)
    times = {
        "geoworld": (seconds[0], None),
        "geoworld, cached": (seconds[1], None),
        f"the floor: {sum(tokens):,} tokens at {rate / 1e9:.0f} GFLOP/s": (
            token_seconds * sum(tokens),
            None,
        ),
        "tuned transformers": (seconds[2], np.median(errors)),
        "naive transformers": (seconds[3], None),
    }
    for peer in peers.LOADERS if options.peers else []:
        actual = np.concatenate(vectors)
        times[peer] = time_peer(options.peers, peer, model, requests, actual, options.every)
    print_table(
        f"3 × {len(places):,} prompts, {model.name}, {model.dtype}",
        ["method", "seconds", "÷ geoworld", "median relative error"],
        [
            [name, f"{s:.3g}", f"{s / seconds[0]:.2f}", "" if error is None else f"{error:.1%}"]
            for name, (s, error) in times.items()
        ],
    )


def time_unpacked_cases(model):
    towns = gw.load_places("towns").drop_duplicates("name").sample(frac=1, random_state=1)
    words = [word for word in model.tokenizer.get_vocab() if word.isalpha() and word.isascii()]
    first_words = np.random.default_rng(0).choice(sorted(words), 1000, replace=False)
    cases = {
        "no shared prefixes, 1,000 prompts": pd.DataFrame(
            {"name": first_words + " " + towns["name"].head(1000).to_numpy(str)}
        ),
        "a model that can't be packed, 1,000 prompts": "The city of " + towns[["name"]].head(1000),
        "20 prompts": "The city of " + towns[["name"]].head(20),
    }
    rows = []
    for label, places in cases.items():
        runs = []
        for _ in range(9 if len(places) < 100 else 2):
            packing_error = np.inf if "packed" in label else 0.0
            with (
                use_empty_cache(),
                patch.object(planning, "measure_packing_error", return_value=packing_error),
            ):
                elapsed = time_call(gw.read_residuals, model, places, "{name}")[0]
            tuned = time_call(
                lambda p=places: peers.read_tuned(
                    model.load_network(), tokenize_places(model, p, "{name}")
                )
            )
            runs.append((elapsed, tuned[0]))
        rows.append(format_speedup_row(label, *np.median(runs, axis=0)))
    print_table(
        "Without packing", ["case", "geoworld (s)", "tuned transformers (s)", "ratio"], rows
    )


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--places", type=int, help="a sample of the towns, not the cities")
    parser.add_argument("--peers", help="the python of an environment made from peers.txt")
    parser.add_argument(
        "--every", type=int, default=4, help="time the slower peers on one batch in so many"
    )
    options = parser.parse_args()
    model = gw.load_model(options.model, dtype=options.dtype)
    places = gw.load_places("cities")
    if options.places:
        places = gw.load_places("towns").sample(options.places, random_state=0)
    peers.time_naive(
        model.load_network(), tokenize_places(model, places.head(8), "{name}")
    )  # warms the weights
    with use_empty_cache():
        time_templates(model, places, options)
    time_unpacked_cases(model)


if __name__ == "__main__":
    main()
