"""The models of a run, and how they relate: by size, by family and by post-training."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from geoworld.models.causal import CausalModel
from geoworld.models.loading import load_model

_POST_TRAINED = re.compile(r"-(instruct|it|chat)$", re.IGNORECASE)


@dataclass(frozen=True)
class ModelSet:
    """Models by their short names. Relations are read from the names and the configurations."""

    models: dict[str, CausalModel]  #: the main model first

    @property
    def main_name(self) -> str:
        """The name of the run's main model."""
        return next(iter(self.models))

    @property
    def provenance(self) -> dict[str, dict[str, Any]]:
        """What a results file records of each model."""
        return {name: model.provenance for name, model in self.models.items()}

    def iterate_models(
        self, names: Sequence[str] | None = None
    ) -> Iterator[tuple[str, CausalModel]]:
        """Yield the models, releasing each one's weights before the next is loaded."""
        for name in self.models if names is None else names:
            yield name, self.models[name]
            self.models[name].unload()

    @property
    def post_trained_bases(self) -> dict[str, str]:
        """Each post-trained model's base: ``X-Instruct`` has ``X``, and ``X`` has ``X-Base``."""
        pairs: dict[str, str] = {}
        for name in self.models:
            stem = _POST_TRAINED.sub("", name)
            for base in (f"{stem}-Base", stem):
                if base in self.models and base != name:
                    pairs.setdefault(name, base)
        return pairs

    @property
    def bases(self) -> list[str]:
        """The models that are not post-trained, and the main model in any case."""
        tuned = {*filter(_POST_TRAINED.search, self.models), *self.post_trained_bases}
        return [name for name in self.models if name not in tuned or name == self.main_name]

    @property
    def size_series(self) -> list[str]:
        """The base models with the architecture of the main model, the smallest first."""
        kind = self.models[self.main_name].config.model_type
        names = [name for name in self.bases if self.models[name].config.model_type == kind]
        return sorted(names, key=lambda name: self.models[name].parameter_count)

    @property
    def other_families(self) -> list[str]:
        """The base models with another architecture."""
        return [name for name in self.bases if name not in self.size_series]


def load_model_set(options: Mapping[str, Any], others: Sequence[str]) -> ModelSet:
    """Check the run's model and those it is compared with, before any of them is run."""
    shared = {key: value for key, value in options.items() if key not in ("name", "revision")}
    loaded = [load_model(**options), *(load_model(name, **shared) for name in others)]
    models: dict[str, CausalModel] = {}
    for model in loaded:
        name = model.name.rpartition("/")[2]
        if name in models and models[name].identity != model.identity:
            name = f"{name} ({model.checkpoint.revision[:6]})"
        models.setdefault(name, model)
    return ModelSet(models)
