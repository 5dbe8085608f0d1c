"""Editions are named sets of sizes; settings are an edition with the user's overrides."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from geoworld.publish.parameters import split_list

#: The parameters that every chapter declares.
COMMON_PARAMETERS = (
    "edition",
    "model",
    "revision",
    "dtype",
    "quantization",
    "device",
    "trust_remote_code",
    "compare_models",
    "results_dir",
)


@dataclass(frozen=True)
class Sizes:
    """The data sizes of an edition. Runs are comparable only if these are equal."""

    cities: int | None = None  #: count of most populous cities; ``None`` for all
    dump: str = "packaged"  #: the source of the places inside a city
    wikipedia: bool = False  #: whether to fetch the coverage proxies that need the network
    land_step: float = 10  #: degrees, for the English land maps
    language_step: float = 10  #: degrees, for the maps in other languages
    wordings: int = 1  #: prompts per language; with 1, only the default notation is used
    control_step: float = 5  #: degrees, for the trained controls
    control_steps: int = 2000  #: training steps of those controls
    sample: int = 600  #: cities in a dissimilarity matrix
    asked: int = 200  #: cities whose country the model is prompted for
    steered: int = 24  #: cities steered, and pairs patched
    countries: int = 41  #: candidate answers: the countries with the most cities
    sae_towns: int = 12_000  #: smaller towns, on which the sparse autoencoder is trained
    sae_steps: int = 1000


@dataclass(frozen=True)
class Settings:
    """An edition with a chapter's parameters applied."""

    edition: str
    model: str
    sizes: Sizes
    revision: str | None = None
    dtype: str | None = None
    quantization: str | None = None
    device: str | None = None
    trust_remote_code: bool = False
    compare_models: tuple[str, ...] = ()
    seed: int = 0

    @property
    def model_options(self) -> dict[str, Any]:
        """The keyword arguments of ``load_model``."""
        options = ("revision", "dtype", "quantization", "device", "trust_remote_code")
        return {"name": self.model, **{option: getattr(self, option) for option in options}}


_SMOKE_SIZES = Sizes(
    cities=500,
    land_step=15,
    language_step=30,
    control_step=10,
    control_steps=800,
    sample=150,
    asked=40,
    steered=8,
    countries=8,
    sae_towns=1000,
    sae_steps=100,
)
_PAPER_SIZES = Sizes(
    dump="download",
    wikipedia=True,
    land_step=1,
    language_step=2,
    wordings=4,
    sample=1500,
    asked=1000,
    steered=100,
    sae_towns=34_000,
    sae_steps=10_000,
)
EDITIONS = {
    "smoke": Settings("smoke", "distilbert/distilgpt2", _SMOKE_SIZES, dtype="float32"),
    "laptop": Settings(
        "laptop", "HuggingFaceTB/SmolLM2-360M", Sizes(), compare_models=("openai-community/gpt2",)
    ),
    "paper": Settings(
        "paper",
        "meta-llama/Llama-3.1-8B",
        _PAPER_SIZES,
        quantization="8bit",
        compare_models=("google/gemma-2-9b",),
    ),
}
_QWEN_VARIANTS = ["0.8B-Base", "2B-Base", "4B-Base", "4B", "9B"]
#: The same editions in the land chapters, whose source used other models.
LAND_EDITIONS = EDITIONS | {
    "laptop": replace(
        EDITIONS["laptop"],
        compare_models=("HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct"),
    ),
    "paper": Settings(
        "paper",
        "Qwen/Qwen3.5-9B-Base",
        _PAPER_SIZES,
        dtype="bfloat16",
        compare_models=(*(f"Qwen/Qwen3.5-{name}" for name in _QWEN_VARIANTS), "google/gemma-2-9b"),
    ),
}


def resolve_settings(
    parameters: Mapping[str, Any], extra_names: Sequence[str] = (), land: bool = False
) -> Settings:
    """Apply `parameters` to their edition; ``None`` keeps the edition's value.

    The chapter-specific `extra_names` that are fields of :class:`Sizes` override those fields.

    >>> resolve_settings({"edition": "paper", "model": "my-model"}).quantization is None
    True
    """
    values = {
        key: parameters[key] for key in COMMON_PARAMETERS if parameters.get(key) not in (None, "")
    }
    values.pop("results_dir", None)
    edition = values.pop("edition", "laptop")
    if edition not in EDITIONS:
        raise ValueError(f"Unknown edition {edition!r}. Use {', '.join(EDITIONS)}.")
    settings = (LAND_EDITIONS if land else EDITIONS)[edition]
    if values.get("model", settings.model) != settings.model:
        settings = replace(settings, quantization=None, compare_models=())
    # papermill parses `-p revision 1000` as a number.
    overrides: dict[str, Any] = {key: str(value) for key, value in values.items()}
    overrides["trust_remote_code"] = values.get("trust_remote_code", False)
    if "compare_models" in values:
        overrides["compare_models"] = tuple(split_list(values["compare_models"]))
    if overrides.get("quantization") == "none":
        overrides["quantization"] = None
    size_names = asdict(settings.sizes).keys() & extra_names
    size_overrides = {key: parameters[key] for key in size_names if parameters[key] is not None}
    sizes = replace(settings.sizes, **size_overrides)
    if not isinstance(sizes.wikipedia, bool):
        raise ValueError(f"wikipedia must be True or False, not {sizes.wikipedia!r}.")
    return replace(settings, sizes=sizes, **overrides)
