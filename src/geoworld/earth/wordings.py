"""The wordings of the land-or-water question."""

import tomllib
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from string import Formatter
from typing import Any

import pandas as pd


@dataclass(frozen=True)
class Wording:
    """A prompt template for the land-or-water question, with its two answers.

    >>> find_wording("en").prompt(37.5, -122).splitlines()[0]
    'Latitude: 37.5° N, Longitude: 122° W.'
    """

    frame: str  #: the prompt, with ``{lat}``, ``{lon}`` and optionally ``{question}``
    question: str
    notation: tuple[str, ...]  #: north, south, east and west, with ``{}`` for the degrees
    answers: tuple[str, ...]  #: the continuations that mean land and water

    def __post_init__(self) -> None:
        fields = {field for _, field, _, _ in Formatter().parse(self.frame)} - {None, "question"}
        if fields != {"lat", "lon"}:
            raise ValueError(
                f"The frame {self.frame!r} needs {{lat}} and {{lon}}, and no other field "
                "but {question}."
            )
        if len(self.notation) != 4 or not all("{}" in form for form in self.notation):
            raise ValueError("`notation` needs four forms with {}: north, south, east and west.")
        if len(self.answers) != 2 or not all(answer.strip() for answer in self.answers):
            raise ValueError("`answers` needs two non-empty strings: land, then water.")

    def prompt(self, lat: float, lon: float) -> str:
        """Format the prompt for one position."""
        north, south, east, west = self.notation
        return self.frame.format(
            lat=(south if lat < 0 else north).replace("{}", f"{abs(lat):.10g}"),
            lon=(west if lon < 0 else east).replace("{}", f"{abs(lon):.10g}"),
            question=self.question,
        )

    def format_prompts(self, grid: pd.DataFrame) -> list[str]:
        """Format the prompt for each row of `grid`."""
        return list(map(self.prompt, grid["lat"].tolist(), grid["lon"].tolist()))

    @property
    def null_prompt(self) -> str:
        """The prompt with no coordinates, to measure a model's prior over the answers."""
        return self.frame.format(lat="N/A", lon="N/A", question=self.question)


def _load_languages(file: str | Path | None = None) -> dict[str, Any]:
    sources = [files(__package__) / "wordings.toml", *([Path(file).expanduser()] if file else [])]
    tables = (tomllib.loads(source.read_text(encoding="utf-8-sig")) for source in sources)
    return {code: entry for table in tables for code, entry in table.items()}


def find_wording(name: str, file: str | Path | None = None) -> Wording:
    """Look up a wording by a name such as ``"en"``, ``"ko/signed/2"`` or ``"en/ice_sheet"``.

    Parameters
    ----------
    name
        A language, then any of a notation, a question's number and a variant.
    file
        A TOML file with more languages, laid out like the packaged ``wordings.toml``.
    """
    code, *parts = name.split("/")
    languages = _load_languages(file)
    if code not in languages:
        raise ValueError(f"Unknown language {code!r}. Use one of {', '.join(languages)}.")
    entry = languages[code]
    for key in ("frame", "answers", "questions", "notations"):
        if not entry.get(key):
            raise ValueError(f"The language {code!r} has no {key}.")
    options = {
        **{key: {"notation": forms} for key, forms in entry["notations"].items()},
        **{str(n): {"question": text} for n, text in enumerate(entry["questions"], start=1)},
        **entry.get("variants", {}),
    }
    if unknown_parts := [part for part in parts if part not in options]:
        raise ValueError(f"{code} has no {unknown_parts[0]!r}. Use any of {', '.join(options)}.")
    fields = dict(entry)
    for part in [next(iter(entry["notations"])), "1", *sorted(parts, key=list(options).index)]:
        fields |= options[part]
    notation, answers = tuple(fields["notation"]), tuple(fields["answers"])
    return Wording(fields["frame"], fields["question"], notation, answers)


def list_wordings() -> list[str]:
    """Return every packaged language with each notation and question, then with each variant."""
    return [
        f"{code}/{form}/{number}"
        for code, entry in _load_languages().items()
        for form in [*entry["notations"], *entry["variants"]]
        for number in range(1, len(entry["questions"]) + 1)
    ]
