"""Are sparse features more local than neurons? A top-k autoencoder, after Gao et al. (2024)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import embedding_bag, normalize

from geoworld.cache import Arrays, cache_arrays
from geoworld.devices import select_device
from geoworld.training import minimize_loss

_BATCH_SIZE = 256


@dataclass(frozen=True)
class SparseAutoencoder:
    """Writes an activation as `centre` plus at most `k` unit directions."""

    encoder: np.ndarray  #: (hidden size, features)
    bias: np.ndarray  #: (features,)
    directions: np.ndarray  #: (features, hidden size)
    centre: np.ndarray  #: (hidden size,)
    k: int

    def encode(self, x: np.ndarray) -> np.ndarray:
        """Return the (rows, features) activities, of which at most `k` a row are not zero."""
        preactivations = (x - self.centre) @ self.encoder + self.bias
        kth = np.partition(preactivations, -self.k, axis=1)[:, -self.k, None]
        return np.where(preactivations >= kth, preactivations.clip(min=0), 0)

    def compute_scores(self, x: np.ndarray) -> dict[str, float]:
        """Return the variance ``explained``, the mean ``l0``, and the proportion ``dead``."""
        codes = self.encode(x)
        error = ((x - self.centre - codes @ self.directions) ** 2).mean(dtype=float)
        return {
            "explained": float(1 - error / x.var(axis=0, dtype=float).mean()),
            "l0": float((codes > 0).sum(axis=1).mean()),
            "dead": float((codes.max(axis=0) == 0).mean()),
        }


def train_sparse_autoencoder(
    x: np.ndarray, feature_count: int, k: int, step_count: int, seed: int, device: str | None = None
) -> SparseAutoencoder:
    """Train on the rows of `x`, or find the result in the cache."""
    weights = _train_weights(x, feature_count, k, step_count, seed, str(select_device(device)))
    return SparseAutoencoder(**weights, k=k)


@cache_arrays
def _train_weights(
    x: np.ndarray, feature_count: int, k: int, step_count: int, seed: int, device: str
) -> Arrays:
    generator, centre, hidden_size = np.random.default_rng(seed), x.mean(axis=0), x.shape[1]
    scale = float(np.sqrt(x.var(axis=0).sum()))
    data = torch.tensor((x - centre) / scale, dtype=torch.float32, device=device)
    # Starting from data points leaves few features dead; the noise separates repeats.
    initial = data[generator.integers(len(x), size=feature_count)]
    noise = torch.tensor(generator.normal(0, hidden_size**-0.5, initial.shape))
    directions = normalize(initial + noise.to(initial)).requires_grad_()
    encoder = (0.3 * directions.detach().T).contiguous().requires_grad_()
    bias = data.new_zeros(feature_count, requires_grad=True)

    def iterate_losses() -> Iterator[torch.Tensor]:
        for rows in generator.integers(len(x), size=(step_count, _BATCH_SIZE)):
            values, indices = (data[rows] @ encoder + bias).topk(k)
            output = embedding_bag(
                indices, directions, per_sample_weights=values.relu(), mode="sum"
            )
            yield (output - data[rows]).square().sum(dim=1).mean()
            directions.data = normalize(directions.data)

    parameters, rate = [encoder, bias, directions], 0.1 * hidden_size**-0.5
    minimize_loss("the sparse autoencoder", parameters, iterate_losses(), step_count, lr=rate)
    weights = {"encoder": encoder, "bias": bias * scale, "directions": normalize(directions)}
    return {"centre": centre, **{name: w.detach().cpu().numpy() for name, w in weights.items()}}


def mark_top_rows(values: np.ndarray, counts: np.ndarray | int) -> np.ndarray:
    """Mark, in each column of `values`, the rows with its `counts` highest values."""
    return np.asarray(np.argsort(np.argsort(-values, axis=0, kind="stable"), axis=0) < counts)
