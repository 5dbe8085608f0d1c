"""The optional columns. A value that cannot be parsed becomes NaN, without an error."""

import pandas as pd

_BOOLEANS = {
    **dict.fromkeys(["true", "t", "yes", "y", "1"], True),
    **dict.fromkeys(["false", "f", "no", "n", "0"], False),
}


def parse_population(values: pd.Series) -> pd.Series:
    """Parse population counts, with any thousands separator.

    >>> parse_population(pd.Series(["290,000", "428450.5", "approx. 9", "1 200", "-99"])).tolist()
    [290000.0, 428450.5, nan, 1200.0, nan]
    """
    text = values.str.replace(r"(?<=\d)[\s'’](?=\d{3}\b)", "", regex=True)
    for separator in (",", r"\."):
        # 12.400 is 12400, unless another value, such as 8.9, shows a decimal separator.
        if not text.str.fullmatch(rf"\d+{separator}(\d{{1,2}}|\d{{4,}})").any():
            is_grouped = text.str.fullmatch(rf"[1-9]\d{{0,2}}({separator}\d{{2,3}})+([.,]\d+)?")
            text = text.mask(is_grouped, text.str.replace(separator, "", regex=True))
    numbers = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
    return numbers.where(numbers.between(0, 1e11))


def parse_split(values: pd.Series, column: str) -> pd.Series:
    """Map a boolean `column` such as ``is_test`` to ``train`` and ``test``; keep any other."""
    flags = values.str.lower().map(_BOOLEANS)
    for if_true, if_false in (("train", "test"), ("test", "train")):
        if if_true in column.lower() and flags.notna().any():
            return flags.map({True: if_true, False: if_false})
    return values
