"""Claims with rules fixed before the run, and the figures that the sources published."""

import functools
import math
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from geoworld.publish.formats import Number, Unit
from geoworld.publish.results import get_book_root

Verdict = Literal["holds", "fails", "undecided"]


@functools.cache
def read_source(name: str) -> dict[str, Any]:
    """Return a source's ``title``, ``model`` and published ``figures``, as it printed them."""
    path = get_book_root() / "notebooks" / "sources.toml"
    return dict(tomllib.loads(path.read_text("utf-8"))[name])


@dataclass(frozen=True)
class Claim:
    """A statement that holds if a measure lies above one bound, below one, or between two."""

    statement: str
    measure: str
    unit: Unit
    above: float = -math.inf
    below: float = math.inf
    source: str | None = None  #: who made the statement; ``None`` for this book
    source_figure: str = ""  #: a format string over the source's figures
    source_model: str | None = None  #: where it is not the source's main model
    source_verdict: Verdict = "holds"
    rule_by: Literal["us", "the source"] = "us"
    exact: bool = False  #: the measure describes this run and has no sampling interval
    finding: dict[Verdict, str] = field(default_factory=dict)  #: a sentence for each verdict

    def __post_init__(self) -> None:
        if self.finding and set(self.finding) != {"holds", "fails", "undecided"}:
            raise ValueError(f"finding needs holds, fails and undecided, got {list(self.finding)}.")

    @property
    def rule(self) -> str:
        """The rule in words."""
        low, high = (Number(bound, unit=self.unit).short for bound in (self.above, self.below))
        if math.isinf(self.below):
            return f"above {low}"
        return f"below {high}" if math.isinf(self.above) else f"between {low} and {high}"

    def decide_verdict(self, number: Number) -> Verdict:
        """It holds if the whole interval obeys the rule, and fails if none of it does.

        >>> Claim("", "", "score", above=0).decide_verdict(Number(0.2, -0.1, 0.5))
        'undecided'
        """
        low, high = (number.value, number.value) if self.exact else (number.low, number.high)
        if self.above < low and high < self.below:
            return "holds"
        return "fails" if high <= self.above or low >= self.below else "undecided"

    def make_report(self, number: Number, missing_reason: str | None) -> dict[str, Any]:
        """Return the claim's entry in a results file. A `missing_reason` leaves it undecided."""
        verdict, reason = self.decide_verdict(number), missing_reason
        if reason:
            verdict = "undecided"
        elif verdict == "undecided" and math.isnan(number.low):
            reason = "this run has too little to measure it"
        elif verdict == "undecided":
            reason = "the interval straddles the rule"
        source = read_source(self.source) if self.source else None
        is_decided = source and "undecided" not in (verdict, self.source_verdict)
        return {
            "statement": self.statement,
            "measure": self.measure,
            "rule": self.rule,
            "rule_by": self.rule_by,
            "figure": {**number.to_json(), "text": str(number)},
            "verdict": verdict,
            "reason": reason,
            "source": source
            and {
                "title": source["title"],
                "model": self.source_model or source["model"],
                "figure": self.source_figure.format(**source["figures"]),
                "verdict": self.source_verdict,
            },
            "agrees": verdict == self.source_verdict if is_decided else None,
        }


def read_claims(chapter: str) -> dict[str, Claim]:
    """Read ``CHAPTER.claims.toml``, from the working directory or else from the book's."""
    for directory in (Path(), get_book_root() / "notebooks"):
        if (path := directory / f"{chapter}.claims.toml").is_file():
            try:
                return {k: Claim(**v) for k, v in tomllib.loads(path.read_text("utf-8")).items()}
            except (TypeError, ValueError) as error:
                raise ValueError(f"{path.name} is invalid: {error}") from None
    return {}
