"""The joint regression of a logarithm on named sets of predictors, with clustered rows."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from statsmodels.regression.linear_model import OLS

from geoworld.stats.resampling import MIN_UNIT_COUNT, UNKNOWN, Bootstrap, Estimate, Replicates

_MIN_VALUE = 1e-3  # keeps the logarithm of an exact prediction's error finite


def make_dummies(labels: pd.Series, reference: object) -> pd.DataFrame:
    """Return a 0/1 column for each label but `reference`; none if that is absent."""
    table = pd.get_dummies(labels, dtype=float)
    return table.drop(columns=reference) if reference in table else table.iloc[:, :0]


def make_decile_dummies(values: pd.Series) -> pd.DataFrame:
    """Return a 0/1 column for each decile of `values` but the lowest."""
    deciles = np.ceil(values.rank(pct=True) * 10).astype(int)
    return make_dummies(deciles, deciles.min()).add_prefix("decile ")


class LogRegression:
    """Least-squares fits of log `y` on any selection of the named sets of `predictors`."""

    def __init__(
        self, y: pd.Series, predictors: Mapping[str, pd.DataFrame], groups: pd.Series, seed: int = 0
    ) -> None:
        varying = {name: x.loc[:, x.nunique() > 1] for name, x in predictors.items()}
        self._terms = {name: list(x.columns) for name, x in varying.items()}
        self._x = pd.concat(varying.values(), axis=1).astype(float).assign(intercept=1.0)
        self._y = np.log(y.clip(lower=_MIN_VALUE))
        self._clusters, labels = pd.factorize(groups)
        self._bootstrap = Bootstrap(self._clusters, seed)
        # A fit needs only sums of products, so a replicate is a weighted sum over the clusters.
        table = np.column_stack([self._x, self._y])
        parts = [table[self._clusters == cluster] for cluster in range(len(labels))]
        counts = self._bootstrap.compute_counts()
        self._products = np.tensordot(counts, [part.T @ part for part in parts], axes=1)

    def _list_columns(self, names: Sequence[str]) -> list[str]:
        return [*(term for name in names for term in self._terms[name]), "intercept"]

    def _has_few_rows(self, columns: list[str]) -> bool:
        return len(self._y) < 3 * len(columns)

    def estimate_multipliers(self, names: Sequence[str], clustered: bool) -> dict[str, Estimate]:
        """Return the factor on `y` for one unit of each term of the sets `names`, by statsmodels.

        A term that varies in too few rows or, if `clustered`, in one cluster has no interval.
        """
        columns, cluster_count = self._list_columns(names), self._bootstrap.cluster_count
        if self._has_few_rows(columns) or (clustered and cluster_count < MIN_UNIT_COUNT):
            return dict.fromkeys(columns[:-1], UNKNOWN)
        options = {"cov_type": "cluster", "cov_kwds": {"groups": self._clusters}, "use_t": True}
        fit = OLS(self._y, self._x[columns]).fit(**options if clustered else {})
        table, estimates = np.exp(pd.concat([fit.params, fit.conf_int()], axis=1)), {}
        for term in columns[:-1]:
            clusters = self._clusters[self._x[term] != self._x[term].mode().iloc[0]]
            is_stable = len(clusters) >= MIN_UNIT_COUNT and (np.ptp(clusters) or not clustered)
            estimates[term] = Estimate(*table.loc[term].tolist()[: 3 if is_stable else 1])
        return estimates

    def _fit_replicates(self, names: Sequence[str]) -> tuple[pd.DataFrame, np.ndarray]:
        """Return the coefficients and R² of the sample and of each replicate."""
        columns, products = self._list_columns(names), self._products
        indices = self._x.columns.get_indexer(columns)
        xx, xy = products[:, indices][:, :, indices], products[:, indices, -1]
        yy = products[:, -1, -1]
        beta = np.einsum("dij,dj->di", np.linalg.pinv(xx, 1e-12, hermitian=True), xy)
        r2 = 1 - (yy - np.vecdot(beta, xy)) / (yy - xy[:, -1] ** 2 / xx[:, -1, -1])
        beta[np.diagonal(xx, axis1=1, axis2=2) == 0] = np.nan  # the replicate lacks that group
        if self._has_few_rows(columns):
            beta[:], r2[:] = np.nan, np.nan
        return pd.DataFrame(beta, columns=columns), r2

    def bootstrap_multiplier(self, term: str, names: Sequence[str]) -> Replicates:
        """Return one term's multiplier in the fit on the sets `names`."""
        coefficients = self._fit_replicates(names)[0].reindex(columns=[term])[term]
        return Replicates(np.exp(coefficients.to_numpy()), self._bootstrap.tail_probability)

    def bootstrap_partial_r2(self, name: str, names: Sequence[str]) -> Replicates:
        """Return the R² that is lost when the set `name` is left out of `names`."""
        others = [other for other in names if other != name]
        loss = self._fit_replicates(names)[1] - self._fit_replicates(others)[1]
        values = loss if self._terms[name] else loss * np.nan
        return Replicates(values, self._bootstrap.tail_probability)
