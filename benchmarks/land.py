"""A land map beside tuned transformers, and its bootstrap beside a roc_auc_score loop."""

import numpy as np
import peers
import torch
from common import create_parser, print_table, time_call, use_empty_cache
from sklearn.metrics import roc_auc_score

import geoworld as gw
from geoworld.stats.grids import GridBootstrap


@torch.inference_mode()
def compute_tuned_margins(model, grid):
    """Equal-length batches of 64, with the head at the last position alone."""
    wording, tokenizer = gw.find_wording("en"), model.tokenizer
    (land,), (water,) = tokenizer(list(wording.answers), add_special_tokens=False).input_ids
    ids = peers.tokenize_texts(tokenizer, wording.format_prompts(grid))
    lengths, scores = np.array([len(row) for row in ids]), np.empty(len(ids))
    for length in np.unique(lengths):
        for rows in torch.from_numpy(np.flatnonzero(lengths == length)).split(64):
            batch = torch.tensor([ids[row] for row in rows], device=model.device)
            # logits_to_keep=1 passes the head a strided view, which is far slower on a CPU.
            hidden = model.load_network().base_model(batch, use_cache=False).last_hidden_state
            logits = model.load_network().lm_head(hidden[:, -1].contiguous()).float()
            scores[rows.numpy()] = (logits[:, land] - logits[:, water]).cpu().numpy()
    return scores


def time_land_map(options):
    model, grid = gw.load_model(options.model, dtype=options.dtype), gw.land_grid(options.step)
    compute_tuned_margins(model, grid.head(8))
    baseline_seconds, expected = time_call(lambda: compute_tuned_margins(model, grid))
    with use_empty_cache():
        elapsed, scores = time_call(lambda: gw.ask_land(model, grid))
        question_first_seconds, _ = time_call(lambda: gw.ask_land(model, grid, "en/question_first"))
    times = {
        "geoworld": elapsed,
        "tuned transformers": baseline_seconds,
        "geoworld, question first": question_first_seconds,
    }
    rows = [[name, f"{seconds:.1f}", f"{seconds / elapsed:.2f}"] for name, seconds in times.items()]
    print_table(
        f"{len(grid):,} points, {model.name}, {model.dtype}",
        ["method", "seconds", "÷ geoworld"],
        rows,
    )
    print(f"\nLargest difference from tuned transformers: {np.abs(scores - expected).max():.1e}")


def time_bootstrap():
    grid = gw.land_grid(1)
    land = grid["land"].to_numpy()
    scores = land + np.random.default_rng(0).normal(size=len(grid))
    elapsed, replicates = time_call(lambda: GridBootstrap(grid).compute_auroc(land, scores))
    bootstrap = GridBootstrap(grid)
    baseline_seconds, expected = time_call(
        lambda: [
            roc_auc_score(land, scores, sample_weight=row[bootstrap.tile_ids])
            for row in bootstrap.counts
        ]
    )
    row = [
        f"{elapsed:.2f}",
        f"{baseline_seconds:.1f}",
        f"{baseline_seconds / elapsed:.0f}",
        f"{np.abs(replicates.values - expected).max():.0e}",
    ]
    print_table(
        "1,000 replicates on 64,800 cells",
        ["geoworld (s)", "loop (s)", "ratio", "largest difference"],
        [row],
    )


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--step", type=float, default=5)
    time_land_map(parser.parse_args())
    time_bootstrap()
