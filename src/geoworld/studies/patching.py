"""Which token holds the country at each depth? Activation patching."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from geoworld.models.causal import CausalModel
from geoworld.models.interventions import Intervention
from geoworld.models.prompts import Prompt


def pair_prompts(prompts: Sequence[Prompt], countries: pd.Series, count: int) -> pd.DataFrame:
    """Return up to `count` triples of row indices, with the commonest length that gives any.

    ``recipient`` is patched, ``donor`` is of another country, and ``compatriot`` of the same.
    """
    by_length = countries.reset_index(drop=True).groupby(np.array([len(p.tokens) for p in prompts]))
    for _, group in sorted(by_length, key=lambda item: -len(item[1])):
        triples = []
        for row, country in group.items():
            is_same = pd.concat([group.loc[row + 1 :], group.loc[: row - 1]]) == country
            if is_same.any() and not is_same.all():
                triples.append((row, is_same.idxmin(), is_same.idxmax()))
        if triples:
            return pd.DataFrame(triples[:count], columns=["recipient", "donor", "compatriot"])
    raise ValueError("Too few places: no two of one country have prompts of equal length.")


def patch_activations(
    model: CausalModel,
    prompts: Sequence[Prompt],
    donors: Sequence[Prompt],
    layers: Sequence[int],
    token_indices: Sequence[int],
    answer_tokens: Sequence[int],
) -> np.ndarray:
    """Put one hidden state of its donor at a time into each prompt, and score `answer_tokens`.

    Returns log-probabilities, (layers, token indices, prompts, answer tokens).
    """
    if any(len(p.tokens) != len(d.tokens) for p, d in zip(prompts, donors, strict=True)):
        raise ValueError("A prompt and its donor must have the same number of tokens.")
    sources = [Prompt(d.tokens, i, i + 1).truncate() for i in token_indices for d in donors]
    residuals = model.read_residuals(sources)
    interventions = [
        [Intervention(layer, source.start, vector, overwrite=True)]
        for layer in layers
        for source, vector in zip(sources, residuals[:, layer], strict=True)
    ]
    repeated = list(prompts) * (len(layers) * len(token_indices))
    scores = model.score_continuations(repeated, [(t,) for t in answer_tokens], interventions)
    return scores.log_probabilities.reshape(len(layers), len(token_indices), len(prompts), -1)
