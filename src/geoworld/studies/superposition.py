"""Can a stream hold more directions than dimensions? Overlaps, and a toy model that does."""

from itertools import repeat

import numpy as np
import torch
from scipy.spatial.distance import squareform

from geoworld.cache import Arrays, cache_arrays
from geoworld.stats.pairs import compute_cosines
from geoworld.training import minimize_loss


def compute_overlaps(directions: np.ndarray) -> np.ndarray:
    """Return the cosine of every pair of `directions`."""
    return squareform(compute_cosines(directions, centre=False), checks=False)


def sample_random_overlaps(count: int, hidden_size: int, seed: int = 0) -> np.ndarray:
    """Return :func:`compute_overlaps` for `count` random directions."""
    return compute_overlaps(np.random.default_rng(seed).normal(size=(count, hidden_size)))


@cache_arrays
def train_toy_model(
    densities: list[float], feature_count: int, hidden_size: int, relu: bool = True, seed: int = 0
) -> Arrays:
    """Train x̂ = ReLU(WᵀWx + b), after Elhage et al. (2022), once for each of `densities`.

    A feature is active with that probability, and has 0.85 times the importance of the one before.
    Returns the ``norms`` of the features' directions, (densities, features).
    """
    generator, shape = np.random.default_rng(seed), (len(densities), 256, feature_count)
    initial = generator.normal(0, 0.2, (len(densities), feature_count, hidden_size))
    weights = torch.tensor(initial, requires_grad=True)
    bias = torch.zeros(len(densities), 1, feature_count, dtype=torch.float64, requires_grad=True)
    importance = torch.from_numpy(0.85 ** np.arange(feature_count))

    def compute_loss(density: np.ndarray) -> torch.Tensor:
        x = torch.from_numpy(generator.random(shape) * (generator.random(shape) < density))
        output = x @ weights @ weights.mT + bias
        return (importance * ((output.relu() if relu else output) - x) ** 2).sum()

    losses = map(compute_loss, repeat(np.reshape(densities, (-1, 1, 1))))
    minimize_loss("the toy model", [weights, bias], losses, 2500, lr=0.02)
    return {"norms": weights.detach().norm(dim=-1).numpy()}
