"""Upper limits on input sizes, all well above typical use."""

#: Rows of a table or points of a grid. GeoNames lists about 230,000 places of over 500 people,
#: and a half-degree grid has 259,200 points.
MAX_PLACES = 500_000
MAX_FILE_BYTES = 500_000_000  #: a file of places, other than a GeoNames dump
MAX_PROMPT_TOKENS = 4096


def check_place_count(place_count: int, description: str) -> None:
    """Raise if `place_count` exceeds ``MAX_PLACES``; `description` names the input."""
    if place_count > MAX_PLACES:
        raise ValueError(f"{description} exceeds the limit of {MAX_PLACES:,} places. Use a subset.")
