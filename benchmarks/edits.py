"""Steering and patching sweeps, beside one hooked forward pass at a time."""

import numpy as np
import torch
from common import create_parser, format_speedup_row, print_table, time_call, use_empty_cache

import geoworld as gw
from geoworld.models.engine.planning import choose_plan
from geoworld.models.interventions import Intervention
from geoworld.models.prompts import tokenize_prompts
from geoworld.probing.selection import get_layer_at_depth
from geoworld.studies.country_naming import TEMPLATE
from geoworld.studies.patching import pair_prompts, patch_activations


@torch.inference_mode()
def score_with_hook(network, prompt, intervention, tokens):
    """One pass, with the head at the last position alone."""

    def apply_intervention(_, __, stream):
        original = 0 if intervention.overwrite else stream[0, intervention.token].float()
        stream[0, intervention.token] = original + torch.as_tensor(
            intervention.vector, device=stream.device
        )

    base = network.base_model
    with [base.embed_tokens, *base.layers][intervention.layer].register_forward_hook(
        apply_intervention
    ):
        ids = torch.tensor([prompt.tokens], device=network.device)
        hidden = base(ids, use_cache=False).last_hidden_state[:, -1].contiguous()
    return network.lm_head(hidden).float().log_softmax(-1)[0, tokens].cpu().numpy()


@torch.inference_mode()
def read_hidden_states(network, prompt):
    ids = torch.tensor([prompt.tokens], device=network.device)
    return network.base_model(ids, output_hidden_states=True, use_cache=False).hidden_states


def main():
    options = create_parser(__doc__).parse_args()
    model = gw.load_model(options.model, dtype=options.dtype)
    network, towns = model.load_network(), gw.load_places("towns").sample(400, random_state=2)
    prompts = tokenize_prompts(model, towns, TEMPLATE)
    tokens = [ids[0] for ids in model.tokenizer([" Japan", " France"]).input_ids]
    layers = [get_layer_at_depth(k / 8, model.layer_count) for k in range(8)]
    read_hidden_states(network, prompts[0])

    direction = np.random.default_rng(0).normal(size=model.hidden_size).astype(np.float32)
    sweep = [
        (prompt, Intervention(layer, prompt.start, scale * direction))
        for layer in layers
        for scale in (-1, -0.5, 0.5, 1)
        for prompt in prompts[:24]
    ]

    def run_steering():
        steered, interventions = (
            [p for p, _ in sweep],
            [[intervention] for _, intervention in sweep],
        )
        return model.score_continuations(
            steered, [(t,) for t in tokens], interventions
        ).log_probabilities

    pairs = pair_prompts(prompts, towns["country"], 12)
    recipients, donors = (
        [prompts[row] for row in pairs[column]] for column in ("recipient", "donor")
    )
    token_indices = range(recipients[0].start - 1, len(recipients[0].tokens))

    def patch_one_at_a_time():
        donor_states = [read_hidden_states(network, donor) for donor in donors]
        return [
            score_with_hook(
                network,
                prompt,
                Intervention(layer, index, states[layer][0, index].float(), True),
                tokens,
            )
            for layer in layers
            for index in token_indices
            for prompt, states in zip(recipients, donor_states, strict=True)
        ]

    cases = {
        "steering": (
            run_steering,
            lambda: [score_with_hook(network, *case, tokens) for case in sweep],
        ),
        "patching": (
            lambda: patch_activations(model, recipients, donors, layers, token_indices, tokens),
            patch_one_at_a_time,
        ),
    }
    rows = []
    for name, (batched, single) in cases.items():
        with use_empty_cache():
            # A sweep follows an extraction, which has checked the packing.
            choose_plan(model, sorted(prompts * 9))
            seconds, actual = time_call(batched)
        baseline_seconds, expected = time_call(single)
        difference = np.median(np.abs(actual.reshape(-1, 2) - expected))
        rows.append(
            format_speedup_row(
                f"{name}, {len(expected):,} interventions",
                seconds,
                baseline_seconds,
                f"{difference:.2g}",
            )
        )
    header = ["sweep", "geoworld (s)", "one at a time (s)", "ratio", "median difference (nats)"]
    print_table(f"Interventions, {model.name}, {model.dtype}", header, rows)


if __name__ == "__main__":
    main()
