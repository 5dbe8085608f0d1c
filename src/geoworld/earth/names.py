"""Unicode normalisation of place names, for prompts and for comparison."""

import re
import unicodedata

#: Invisible, though not in Unicode's category of format characters: the grapheme joiner, Hangul
#: fillers and variation selectors.
_INVISIBLE = re.compile("[\u034f\u115f\u1160\u180b-\u180d\ufe00-\ufe0f\U000e0100-\U000e01ef]")


def normalize_name(name: str) -> str:
    """Compose accents and collapse white space, so that equal-looking text has equal tokens.

    >>> normalize_name(" Zu\\u0308rich\\u00a0 Nord") == "Zürich Nord"
    True
    """
    return " ".join(unicodedata.normalize("NFC", name).split())


def make_name_key(name: str) -> str:
    """Return a key that is equal for names that differ only in case, width or invisible characters.

    >>> make_name_key("İZMİR\\u200b") == make_name_key("izmir")
    True
    """
    folded = unicodedata.normalize("NFKC", name).casefold()
    folded = " ".join(folded.replace("i\u0307", "i").replace("ı", "i").split())
    visible = "".join(char for char in folded if unicodedata.category(char) not in ("Cf", "Cc"))
    return normalize_name(_INVISIBLE.sub("", visible))
