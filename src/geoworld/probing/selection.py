"""The one way to select a layer, or anything else that is searched like one."""

import numpy as np
import pandas as pd


def select_best(candidates: pd.DataFrame, losses: pd.Series, by: str | None = None) -> pd.DataFrame:
    """Return the row of `candidates` with the least loss, for each value of the column `by`.

    A tie goes to the first row. `losses` must come from training data.
    """
    groups = np.zeros(len(candidates)) if by is None else candidates[by]
    best = candidates.loc[losses.groupby(groups, sort=False).idxmin()]
    return best if by is None else best.set_index(by)


def get_layer_at_depth(fraction: float, layer_count: int) -> int:
    """Return the hidden state nearest to a `fraction` of the network's depth."""
    return int(fraction * layer_count + 0.5)
