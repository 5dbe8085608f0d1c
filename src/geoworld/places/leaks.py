"""Detection of columns that leak a probe's target into the prompt."""

import re
from collections.abc import Sequence

import pandas as pd

from geoworld.earth.positions import parse_degrees


def find_coordinate_columns(places: pd.DataFrame, columns: Sequence[str]) -> list[str]:
    """Return those of `columns` that are ``lat`` or ``lon``, or repeat either in most rows.

    >>> places = pd.DataFrame({"lat": [60.39], "lon": [5.32], "wkt": ["POINT (5.32 60.39)"]})
    >>> find_coordinate_columns(places.assign(zip="5003"), ["zip", "wkt"])
    ['wkt']
    """
    sample = places.iloc[:: 1 + len(places) // 200]
    axes = [parse_degrees(sample[axis], axis).tolist() for axis in ("lat", "lon") if axis in places]
    # In a small sample, an integer can equal a coordinate by chance.
    pattern = r"\d+(?:[.,]\d+)?" if len(sample) >= 10 else r"\d+[.,]\d+"

    def has_angle(cell: object, angle: float) -> bool:
        return any(
            min(abs(float(number) - abs(angle)), abs(float(number) - angle % 360))
            < max(1e-4, 10.0 ** -len(number.partition(".")[2].rstrip("0")))
            for number in (text.replace(",", ".") for text in re.findall(pattern, str(cell)))
        )

    def repeats_axis(column: str, angles: list[float]) -> bool:
        return sum(map(has_angle, sample[column], angles)) > len(sample) / 2

    return [c for c in columns if c in ("lat", "lon") or any(repeats_axis(c, a) for a in axes)]
