"""Ridge regression with the penalty chosen by exact leave-one-out, in float64.

The work is split by what it depends on, so that each part is done once:

``Features``     one layer: its Gram matrix, shared by every fold;
``TrainingSet``  one fold: an eigendecomposition and the leverages, shared by every penalty,
                 readout and shuffle of the labels;
``RidgeMap``     one set of targets: a few thin products.

The leave-one-out identities are in Rifkin & Lippert (2007), *Notes on Regularized Least Squares*.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
import torch
from numpy.typing import ArrayLike

from geoworld.devices import select_float64_device

_MAX_EXHAUSTIVE_TARGETS = 16  # up to this many, trying every penalty costs little
_CHUNK_ROWS = 512  # rows handled at a time, so that temporaries stay in the cache
_GRAM_CHUNK_ROWS = 8192
_MAX_BASIS_BYTES = 2**28  # a larger basis is not kept, so that memory holds the features once


@dataclass(frozen=True)
class RidgeMap:
    """An affine map from features to targets."""

    coef: np.ndarray  #: (hidden_size, targets)
    intercept: np.ndarray  #: (targets,)
    alpha: float

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Map (rows, hidden_size) features to (rows, targets)."""
        # In torch, because NumPy's idle BLAS threads would compete with the next fit.
        product = torch.tensor(features, dtype=torch.float64) @ torch.from_numpy(self.coef)
        return product.numpy() + self.intercept


def check_alphas(alphas: ArrayLike | None) -> np.ndarray | None:
    """Return the penalties as a flat array, or raise."""
    if alphas is None:
        return None
    grid = np.ravel(np.asarray(alphas, dtype=float))
    if not (grid.size and np.isfinite(grid).all() and (grid > 0).all()):
        raise ValueError(f"alphas must be positive, finite numbers, got {alphas!r}.")
    return grid


def make_default_alphas(eigenvalues: np.ndarray, hidden_size: int, total: float) -> np.ndarray:
    """Return penalties half a decade apart, from where the fit is unpenalised to where it is flat.

    A penalty acts only through its ratio to each eigenvalue of the Gram matrix, so the grid runs
    from 1e-3 of the least to 1e2 times the greatest. One massive feature then widens the grid and
    cannot lift it. `total`, the sum of squares of all the features, sets the rounding noise.

    >>> make_default_alphas(np.array([1.0, 1.0]), 2, 2.0)[[0, -1]].tolist()
    [0.0001, 1000.0]
    """
    # The floor keeps a constant training set from being fitted to rounding noise.
    unit = max(eigenvalues.sum(), 1e-9 * total) / hidden_size or 1.0
    resolved = eigenvalues[eigenvalues > 1e-13 * total] / unit
    low = 1e-3 * resolved.min(initial=0.1)
    high = 1e2 * resolved.max(initial=10)
    return unit * 10 ** (
        np.arange(np.floor(2 * np.log10(low)), np.ceil(2 * np.log10(high)) + 1) / 2
    )


def _is_numpy_faster(matrix: torch.Tensor) -> bool:
    """NumPy halves a Gram matrix's work and decomposes faster, but its idle threads hinder torch's.

    That matters little for a large matrix, and not at all with one thread.
    """
    return matrix.is_cpu and (torch.get_num_threads() == 1 or min(matrix.shape) >= 2000)


def _compute_gram(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy((a := x.numpy()).T @ a) if _is_numpy_faster(x) else x.T @ x


def _decompose(matrix: torch.Tensor) -> tuple[torch.Tensor, ...]:
    if _is_numpy_faster(matrix):
        return tuple(map(torch.from_numpy, np.linalg.eigh(matrix.numpy())))
    return tuple(torch.linalg.eigh(matrix))


class Features:
    """A (rows, hidden_size) matrix from which training sets are drawn.

    It stays in its own dtype, and only the rows in use are held in float64.
    """

    def __init__(self, values: np.ndarray, device: str | None = None) -> None:
        self.device, self.shape = select_float64_device(device), values.shape
        self._values = torch.as_tensor(
            np.require(values, requirements=["C", "W"]), device=self.device
        )
        self.indices = torch.arange(len(values), device=self.device)
        # Ridge with an intercept ignores a shift; this one keeps the Gram matrix small. Taking
        # the first row off first turns a constant column into exact zeros.
        self.shift = self._values[0].to(torch.float64, copy=True)
        self.shift += sum(rows.sum(dim=0) for rows in self.iterate_rows(self.indices)) / len(values)

    def read_rows(self, indices: torch.Tensor) -> torch.Tensor:
        """Return some rows, less `shift`, in float64."""
        return self._values[indices].double().sub_(self.shift)

    def iterate_rows(self, indices: torch.Tensor) -> Iterator[torch.Tensor]:
        """Yield :meth:`read_rows` for each `_GRAM_CHUNK_ROWS` of `indices`."""
        return map(self.read_rows, indices.split(_GRAM_CHUNK_ROWS))

    def compute_moments(self, indices: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the sum and the Gram matrix XᵀX of some rows."""
        first, rest = indices[:_GRAM_CHUNK_ROWS], indices[_GRAM_CHUNK_ROWS:]
        total, gram = (rows := self.read_rows(first)).sum(dim=0), _compute_gram(rows)
        for rows in self.iterate_rows(rest) if len(rest) else ():
            total, gram = total.add_(rows.sum(dim=0)), gram.add_(_compute_gram(rows))
        return total, gram

    @cached_property
    def moments(self) -> tuple[torch.Tensor, torch.Tensor]:
        """:meth:`compute_moments` of all rows, for training sets with more rows than columns."""
        return self.compute_moments(self.indices)

    @cached_property
    def row_gram(self) -> torch.Tensor:
        """XXᵀ, for the others."""
        return _compute_gram(self.read_rows(self.indices).T)


class TrainingSet:
    """Some rows of the features, factored once for any targets and all the penalties.

    For centred targets y, the training residuals at penalty a are
    ``identity_weight * y + basis @ (weights[:, a] * (basis.T @ y))``, and dividing them by one
    minus the leverage gives the leave-one-out residuals.
    """

    def __init__(self, features: Features, is_train: np.ndarray, alphas: np.ndarray | None) -> None:
        self._features = features
        mask = torch.as_tensor(np.array(is_train), device=features.device)
        self._rows = features.indices[mask]
        count, hidden_size = len(self._rows), features.shape[1]
        self._is_tall = count > hidden_size
        values, total = self._factor_columns(mask) if self._is_tall else self._factor_rows()
        self._has_default_alphas = alphas is None
        if alphas is None:
            alphas = make_default_alphas(values.cpu().numpy(), hidden_size, total)
        self.alphas = alphas
        grid = values.new_tensor(alphas.tolist())
        self._inverse = 1 / (values.clamp(min=0)[:, None] + grid)
        # With few rows the leverage nears 1; this form of the residuals never subtracts from it.
        self._identity_weight = float(self._is_tall)
        self._weights = -self._inverse if self._is_tall else self._inverse * grid
        # Filled in place: a list of small results would pin each freed block in the heap.
        self._one_minus_leverage = values.new_full(
            (count, len(grid)), self._identity_weight * (1 - 1 / count)
        )
        divisors = self._one_minus_leverage.split(self._chunk_rows)
        for chunk, divisor in zip(self._iterate_chunks(), divisors, strict=True):
            divisor.addmm_(self._rotate_chunk(chunk).square(), self._weights)

    def _factor_columns(self, mask: torch.Tensor) -> tuple[torch.Tensor, float]:
        features, count = self._features, len(self._rows)
        if 2 * count > len(mask):
            total, gram = features.compute_moments(features.indices[~mask])
            total, gram = features.moments[0] - total, gram.neg_().add_(features.moments[1])
        else:
            total, gram = features.compute_moments(self._rows)
        self._mean = total / count
        values, self._eigenvectors = _decompose(gram.addr_(self._mean, self._mean, alpha=-count))
        self._basis: list[torch.Tensor] | None = None
        if 8 * count * len(values) <= _MAX_BASIS_BYTES:
            self._basis = [chunk @ self._eigenvectors for chunk in self._iterate_chunks()]
        return values, float(features.moments[1].trace())

    def _factor_rows(self) -> tuple[torch.Tensor, float]:
        self._mean = self._features.read_rows(self._rows).mean(dim=0)
        kernel = self._features.row_gram[self._rows[:, None], self._rows]
        kernel -= kernel.mean(dim=0)
        kernel -= kernel.mean(dim=1, keepdim=True)
        # Centring makes the constant vector an eigenvector. Pushing its eigenvalue below all
        # the others separates it from the null space, and dropping it fits the intercept.
        kernel -= (float(kernel.trace()) or 1.0) / len(kernel) ** 2
        values, vectors = _decompose(kernel)
        self._basis = list(vectors[:, 1:].contiguous().split(self._chunk_rows))
        return values[1:], float(self._features.row_gram.trace())

    @property
    def _chunk_rows(self) -> int:
        return _CHUNK_ROWS if self._rows.is_cpu else _GRAM_CHUNK_ROWS

    def _iterate_chunks(self) -> Iterator[torch.Tensor]:
        """Yield the rows of the basis or, if that is too large to keep, of the centred features."""
        if self._basis is not None:
            return iter(self._basis)
        chunks = map(self._features.read_rows, self._rows.split(self._chunk_rows))
        return (chunk.sub_(self._mean) for chunk in chunks)

    def _rotate_chunk(self, chunk: torch.Tensor) -> torch.Tensor:
        """Complete a product with `_iterate_chunks`' rows into one with the basis."""
        return chunk @ self._eigenvectors if self._basis is None else chunk

    def _iterate_residuals(
        self, centred: torch.Tensor, projected: torch.Tensor, indices: torch.Tensor
    ) -> Iterator[torch.Tensor]:
        """Yield leave-one-out residuals at some penalties: (chunk's rows, penalties, targets)."""
        scaled = (self._weights[:, indices, None] * projected[:, None]).flatten(1)
        scaled = self._eigenvectors @ scaled if self._basis is None else scaled
        targets, divisors = (x.split(self._chunk_rows) for x in (centred, self._one_minus_leverage))
        for chunk, y, divisor in zip(self._iterate_chunks(), targets, divisors, strict=True):
            residuals = (chunk @ scaled).unflatten(1, (len(indices), -1))
            yield residuals.add_(y[:, None], alpha=self._identity_weight).div_(
                divisor[:, indices, None]
            )

    def fit(self, targets: np.ndarray) -> tuple[RidgeMap, np.ndarray]:
        """Fit (training rows, targets) with the penalty of least leave-one-out squared error.

        Returns the map, and each training row's targets as predicted from all the other rows.
        """
        features = self._features
        centred = torch.tensor(
            np.ascontiguousarray(targets), dtype=torch.float64, device=features.device
        )
        centred -= (mean := centred.mean(dim=0))
        pairs = zip(self._iterate_chunks(), centred.split(self._chunk_rows), strict=True)
        projected = self._rotate_chunk(reduce(torch.add, (y.T @ chunk for chunk, y in pairs))).T

        all_indices = torch.arange(len(self.alphas), device=features.device)
        errors = centred.new_full(all_indices.shape, torch.inf)

        def find_best_alpha(indices: torch.Tensor) -> int:
            for group in indices.split(max(1, 2 * _CHUNK_ROWS // centred.shape[1])):
                residuals = self._iterate_residuals(centred, projected, group)
                squares = reduce(torch.add, (r.square_().sum(dim=(0, 2)) for r in residuals))
                errors[group] = squares.nan_to_num(nan=torch.inf)
            return int(errors.argmin())

        if self._has_default_alphas and centred.shape[1] > _MAX_EXHAUSTIVE_TARGETS:
            # The error is smooth in log(alpha): try each decade, then the best one's neighbours.
            best = find_best_alpha(all_indices[::2])
            best = find_best_alpha(all_indices[(all_indices - best).abs() == 1])
        else:
            best = find_best_alpha(all_indices)
        coef = self._inverse[:, best, None] * projected
        if self._is_tall:
            coef = self._eigenvectors @ coef
        else:
            dual = torch.cat([chunk @ coef for chunk in self._iterate_chunks()])
            coef = features.read_rows(self._rows).sub_(self._mean).T @ dual
        intercept = mean - (features.shift + self._mean) @ coef
        ridge = RidgeMap(coef.cpu().numpy(), intercept.cpu().numpy(), float(self.alphas[best]))
        residuals = self._iterate_residuals(centred, projected, all_indices[best : best + 1])
        for y, residual in zip(centred.split(self._chunk_rows), residuals, strict=True):
            y -= residual[:, 0]
        return ridge, centred.add_(mean).cpu().numpy()
