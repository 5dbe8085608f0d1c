"""Does a model's land map fold in another language?"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from geoworld.models.causal import CausalModel
from geoworld.stats.resampling import Replicates
from geoworld.studies.land_or_water import study_land_map
from geoworld.studies.map_quality import LandMap
from geoworld.studies.map_symmetry import Mirror


@dataclass(frozen=True)
class LanguageMaps:
    """One model's maps. A form is a language with a notation, such as ``"ko/words"``."""

    english: LandMap  #: in the post's wording
    maps: dict[str, list[LandMap]]  #: by form, one for each question
    mirrors: dict[str, Mirror]  #: by axis

    def _average(self, measure: Callable[..., Replicates], form: str, count: int) -> Replicates:
        """Return the mean over the first `count` questions; NaN if `form` was not asked."""
        values = [measure(land_map.scores) for land_map in self.maps.get(form, [])[:count]]
        return (
            sum(values[1:], values[0]) / len(values) if values else Replicates(np.full(1, np.nan))
        )

    def compute_symmetry(self, form: str, axis: str = "lon", question_count: int = 2) -> Replicates:
        """Return the symmetry in `axis`, averaged over the first questions of `form`."""
        return self._average(self.mirrors[axis].compute_symmetry, form, question_count)

    def compute_diagnostics(self, form: str) -> tuple[Replicates, Replicates]:
        """Return the post's diagnostic and the own-side weight, over the first two questions."""
        mirror, english = self.mirrors["lon"], self.english.scores
        return (
            self._average(lambda scores: mirror.compute_diagnostic(scores, english), form, 2),
            self._average(lambda scores: mirror.compute_side_weight(scores, english), form, 2),
        )


def study_languages(
    model: CausalModel, grid: pd.DataFrame, question_counts: Mapping[str, int], seed: int = 0
) -> LanguageMaps:
    """Ask `model` the first questions of each form, as many as `question_counts` gives it."""
    maps = {
        form: [study_land_map(model, grid, f"{form}/{n + 1}", seed) for n in range(count)]
        for form, count in question_counts.items()
    }
    mirrors = {axis: Mirror(grid, axis, seed) for axis in ("lon", "lat")}
    return LanguageMaps(study_land_map(model, grid, seed=seed), maps, mirrors)
