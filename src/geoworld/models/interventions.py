"""Interventions on the residual stream, as data that a prompt carries."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Intervention:
    """Add `vector` to one token's hidden state at `layer` or, with `overwrite`, replace it."""

    layer: int
    token: int  #: the token's index in the prompt
    vector: np.ndarray
    overwrite: bool = False


#: One list for each prompt, with at most one intervention for each token.
InterventionLists = Sequence[Sequence[Intervention]]
