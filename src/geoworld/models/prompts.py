"""From a table of places and a template to tokens, and the span of them that is read."""

import unicodedata
from functools import partial
from string import Formatter
from typing import Literal, NamedTuple, get_args

import numpy as np
import pandas as pd

from geoworld.earth.names import normalize_name
from geoworld.limits import MAX_PROMPT_TOKENS, check_place_count
from geoworld.models.interventions import Intervention
from geoworld.models.protocols import ResidualModel
from geoworld.places.leaks import find_coordinate_columns
from geoworld.progress import print_note

Position = Literal["name", "name_mean", "end"]
_MAX_PROMPT_CHARACTERS = 16 * MAX_PROMPT_TOKENS  # rejected without the cost of tokenising


class Text(NamedTuple):
    """A filled template; ``text[name_start:name_stop]`` is its last ``{name}``."""

    text: str
    name_start: int
    name_stop: int


class Prompt(NamedTuple):
    """Token ids, of which ``tokens[start:stop]`` are read."""

    tokens: tuple[int, ...]
    start: int
    stop: int
    #: Set by the model that runs the prompt. Each has a number that is unique in the request.
    interventions: tuple[tuple[int, Intervention], ...] = ()

    def truncate(self) -> "Prompt":
        """Drop the tokens after the span, which a causal model cannot see from there."""
        return self._replace(tokens=self.tokens[: self.stop])


def fill_template(places: pd.DataFrame, template: str, position: Position = "name") -> list[Text]:
    """Fill a template from each row. Values go in with their accents composed, braces included.

    >>> fill_template(pd.DataFrame({"name": ["Djibouti"]}), "In Djibouti, {name} is")
    [Text(text='In Djibouti, Djibouti is', name_start=13, name_stop=21)]
    """
    check_place_count(len(places), "The table")
    parts = _parse_template(template, places, position)
    columns = {field: _list_values(places, field) for _, field, _ in parts if field is not None}
    if leaking := find_coordinate_columns(places, list(columns)):
        raise ValueError(
            f"The template {template!r} has the field {{{leaking[0]}}}, which holds the places' "
            "coordinates and so gives the probe its target. Remove that field."
        )
    texts = []
    for row in range(len(places)):
        text, start, stop = "", 0, 0
        for literal, field, spec in parts:
            text += literal
            value = "" if field is None else _format_value(columns[field][row], field, spec or "")
            if field == "name":
                start, stop = len(text), len(text) + len(value.rstrip())
            text += value
        check_text_length(text)
        texts.append(Text(text, start, stop))
    return texts


def _format_value(value: object, field: str, spec: str) -> str:
    try:
        return format(value, spec)
    except ValueError as error:
        raise ValueError(f"The template's {{{field}:{spec}}} fails on {value!r}: {error}") from None


def _parse_template(
    template: str, places: pd.DataFrame, position: Position
) -> list[tuple[str, str | None, str | None]]:
    if position not in get_args(Position):
        raise ValueError(f"Unknown position {position!r}. Use {', '.join(get_args(Position))}.")
    try:
        parts = list(Formatter().parse(template))
    except ValueError as error:
        raise ValueError(
            f"The template {template!r} is malformed: {error}. Double a brace to keep it as text."
        ) from None

    def find_column(field: str | None, conversion: str | None) -> str | None:
        if field is None or conversion:
            return field and f"{field}!{conversion}"
        return field if field in places.columns else field.lower()  # as `load_places` names columns

    parsed = [(text, find_column(field, flag), spec) for text, field, spec, flag in parts]
    fields = [field for _, field, _ in parsed if field is not None]
    for field in fields:
        if field not in places.columns:
            raise ValueError(
                f"The template {template!r} has the unknown field {{{field}}}. "
                f"The places' columns are: {', '.join(map(str, places.columns))}."
            )
    if not fields or (position != "end" and "name" not in fields):
        raise ValueError(
            f"The template {template!r} has no {{name}} field. Add one or, if another column "
            "names the place, use that with position='end'."
        )
    return parsed


def list_template_columns(template: str, places: pd.DataFrame) -> list[str]:
    """Return the columns that a template uses."""
    parts = _parse_template(template, places, "end")
    return list(dict.fromkeys(field for _, field, _ in parts if field))


def _list_values(places: pd.DataFrame, field: str) -> list[object]:
    is_blank = places[field].isna() | (places[field].astype(str).str.strip() == "")
    if is_blank.any():
        raise ValueError(
            f"The template's field {{{field}}} is missing for {is_blank.sum()} of the places, "
            f"first in rows {places.index[is_blank][:5].tolist()}. Fill or drop those rows."
        )
    values = places[field].tolist()
    normalize = normalize_name if field == "name" else partial(unicodedata.normalize, "NFC")
    return [normalize(value) if isinstance(value, str) else value for value in values]


def tokenize_prompts(
    model: ResidualModel,
    places: pd.DataFrame,
    template: str,
    position: Position = "name",
    truncate: bool = False,
) -> list[Prompt]:
    """Tokenise each place's prompt, and find the span that `position` names.

    With `truncate`, a causal model's prompts end with their spans.
    """
    if not isinstance(model, ResidualModel):
        raise TypeError(
            f"{getattr(model, 'name', model)} ({type(model).__name__}) is not a ResidualModel: it "
            "gives no tokens or hidden states. Load a model's weights with load_model."
        )
    if not (texts := fill_template(places, template, position)):
        raise ValueError("The table of places is empty.")
    prompts, sequences = [], model.tokenize_texts([text.text for text in texts])
    for text, (tokens, offsets) in zip(texts, sequences, strict=True):
        # The tokens of one multi-byte character share its offsets, so take all that overlap.
        span = [
            index
            for index, (start, stop) in enumerate(offsets)
            if stop and (position == "end" or (start < text.name_stop and stop > text.name_start))
        ]
        if not span:
            raise ValueError(f"The tokenizer of {model.name} drops the name in {text.text!r}.")
        prompts.append(Prompt(tokens, span[0 if position == "name_mean" else -1], span[-1] + 1))
    return [prompt.truncate() for prompt in prompts] if truncate and model.is_causal else prompts


def check_text_length(text: str) -> None:
    """Raise if a text is past the limit on prompts whatever the tokenizer."""
    if len(text) > _MAX_PROMPT_CHARACTERS:
        raise ValueError(
            f"The prompt that starts {text[:40]!r} has {len(text):,} characters, far past the "
            f"limit of {MAX_PROMPT_TOKENS:,} tokens. Shorten it."
        )


def distinct_prompts(
    places: pd.DataFrame,
    template: str,
    *,
    position: Position = "end",
    model: ResidualModel | None = None,
) -> pd.DataFrame:
    """Keep one place for each prompt: the most populous or, failing that, the first.

    Places with one prompt have one activation, so they would carry conflicting labels and
    leak across a split.

    Parameters
    ----------
    position
        With ``"name"``, prompts count as equal if they agree up to the name's end.
    model
        Compare this model's tokens instead of the text, for a tokenizer that folds case or
        has unknown characters.

    Returns
    -------
    The kept rows, in their order, numbered from 0. ``.attrs["dropped"]`` counts the others.
    """
    keys: list[Prompt] | list[str]
    if model is not None:
        keys = tokenize_prompts(model, places, template, position, truncate=True)
    else:
        keys = [
            text if position == "end" else text[:stop]
            for text, _, stop in fill_template(places, template, position)
        ]
    population = pd.to_numeric(places.get("population", pd.Series(0, index=places.index)))
    by_population = np.argsort(-population.to_numpy(dtype=float, na_value=-1), kind="stable")
    is_repeat = pd.Series(keys).iloc[by_population].duplicated().to_numpy()
    kept = places.iloc[np.sort(by_population[~is_repeat])].reset_index(drop=True)
    kept.attrs["dropped"] = dropped = len(places) - len(kept)
    if dropped:
        print_note(
            f"{template!r}: dropped {dropped:,} of {len(places):,} places that repeat a prompt."
        )
    return kept
