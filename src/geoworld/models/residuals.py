"""The hidden states of the residual stream, for a table of places."""

import copy
import operator
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd

from geoworld.cache import compute_digest
from geoworld.earth.names import normalize_name
from geoworld.models.prompts import Position, list_template_columns, tokenize_prompts
from geoworld.models.protocols import ResidualModel


class HiddenStateSource(Protocol):
    """Where a model keeps the hidden states of one request."""

    prompt_ids: np.ndarray  #: for each requested prompt, a number that equal prompts share

    @property
    def fingerprint(self) -> str:
        """A key that changes whenever the values do."""

    def read(self, name: str, rows: Any) -> np.ndarray:
        """Return hidden state ``int(name)`` in float32, for the requested prompts at `rows`."""


class Residuals:
    """A lazy float32 array of shape (places, layer_count + 1, hidden_size).

    ``residuals[:, 12]`` reads that hidden state alone. Hidden state 0 enters the first decoder
    layer, and hidden state k leaves layer k; the last is taken before the final norm.
    """

    #: For each row, the template's columns and any coordinates of its place.
    labels: pd.DataFrame | None = None

    def __init__(self, model: ResidualModel, source: HiddenStateSource) -> None:
        self._source, self._rows = source, np.arange(len(source.prompt_ids))
        self.prompt_ids = source.prompt_ids  #: equal where the model read the same tokens
        self.shape = (len(self._rows), model.layer_count + 1, model.hidden_size)
        self.model_device = str(model.device)

    @property
    def template_columns(self) -> list[str]:
        """The columns that the prompts were filled from, where they are known."""
        labels = () if self.labels is None else self.labels
        return [column for column in labels if column not in ("lat", "lon")]

    def align(self, places: pd.DataFrame) -> Self:
        """Return a view with one row for each of `places`, in their order, or raise.

        Rows are matched on the template's columns or, if `places` lacks those, on the coordinates.
        """
        if self.labels is None:
            return self
        fields = self.template_columns
        axes = [column for column in self.labels if column not in fields]
        columns = fields if set(fields) <= set(places.columns) else axes
        if not columns or not set(columns) <= set(places.columns):
            raise ValueError(
                f"`places` needs the template's columns {fields}, to be matched with the residuals."
            )
        actual, expected = (_make_row_keys(self.labels[columns]), _make_row_keys(places[columns]))
        if actual == expected:
            return self
        row_index: dict[tuple[Any, ...], int] = {}
        for index, key in enumerate(actual):
            if self.prompt_ids[row_index.setdefault(key, index)] != self.prompt_ids[index]:
                raise ValueError(
                    f"Several prompts have the {columns} {key}, so `places` needs the template's "
                    f"columns {fields} to be matched with the residuals."
                )
        if missing := [key for key in expected if key not in row_index]:
            raise ValueError(
                f"{len(missing)} of the places, such as the one with the {columns} {missing[0]}, "
                "are not among those that the residuals were read for. Read those of `places`."
            )
        indices, view = np.array([row_index[key] for key in expected], dtype=int), copy.copy(self)
        view.shape, view.labels = (len(indices), *self.shape[1:]), self.labels.iloc[indices]
        view._rows, view.prompt_ids = self._rows[indices], self.prompt_ids[indices]
        return view

    def get_layer_key(self, layer: int) -> str:
        """Return a cache key that changes whenever that layer's values do."""
        return compute_digest(
            self._source.fingerprint, self.prompt_ids, range(self.shape[1])[layer]
        )

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"Residuals(shape={self.shape})"

    def __getitem__(self, key: Any) -> np.ndarray:
        indices: Any = key if isinstance(key, tuple) else (key,)
        if len(indices) > 3 or any(part is None or part is Ellipsis for part in indices):
            raise IndexError(
                "Index residuals as [places], [places, layers] or [places, layers, units]."
            )
        rows, layers, units = indices + (slice(None),) * (3 - len(indices))
        selected = np.arange(self.shape[1])[layers]
        if np.ndim(selected) == 0:
            return self._source.read(str(operator.index(selected)), self._rows)[rows, units]
        if not isinstance(layers, slice) and (np.ndim(rows) or np.ndim(units)):
            raise IndexError("Give a list for the layers or for the other axes, not for both.")
        # Copied, so that a view of a few rows does not keep each whole layer in memory.
        parts = [self[rows, layer, units].copy() for layer in selected]
        return np.stack(parts, axis=int(isinstance(rows, slice) or np.ndim(rows) > 0))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype=dtype)


def _make_row_keys(places: pd.DataFrame) -> list[tuple[Any, ...]]:
    return [
        tuple(normalize_name(value) if isinstance(value, str) else value for value in row)
        for row in places.itertuples(index=False)
    ]


def read_residuals(
    model: ResidualModel, places: pd.DataFrame, template: str, position: Position = "name"
) -> Residuals:
    """Read every hidden state for each place, or find it in the store.

    Parameters
    ----------
    model
        From :func:`load_model`.
    places
        One row a place. The result keeps their order.
    template
        A prompt whose fields are the table's columns, as in ``"In {country}, {name}"``.
    position
        ``"name"`` reads the name's last token, ``"end"`` the prompt's last token, and
        ``"name_mean"`` the mean over the name's tokens.
    """
    prompts = tokenize_prompts(model, places, template, position, truncate=True)
    residuals = model.read_residuals(prompts)
    columns = [*list_template_columns(template, places), "lat", "lon"]
    residuals.labels = places.filter(columns).copy()
    return residuals
