"""What can be requested of a model. Each kind of model implements the protocols that it can."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

if TYPE_CHECKING:
    import torch

    from geoworld.models.answers import AnswerScores
    from geoworld.models.interventions import InterventionLists
    from geoworld.models.prompts import Prompt
    from geoworld.models.residuals import Residuals
    from geoworld.models.tokens import Tokens


@runtime_checkable
class Model(Protocol):
    """Any model, local or behind a server."""

    @property
    def name(self) -> str: ...
    @property
    def provenance(self) -> dict[str, Any]: ...
    def matches_provenance(self, recorded: Mapping[str, Any]) -> bool: ...
    def unload(self) -> None: ...


@runtime_checkable
class ResidualModel(Model, Protocol):
    """A model whose hidden states can be read."""

    @property
    def device(self) -> torch.device: ...
    @property
    def layer_count(self) -> int: ...
    @property
    def hidden_size(self) -> int: ...
    @property
    def is_causal(self) -> bool:
        """Whether a token's hidden states are independent of the tokens after it."""

    def tokenize_texts(self, texts: Sequence[str]) -> list[Tokens]:
        """Tokenise each text with the model's special tokens, or raise if it is too long."""

    def read_residuals(
        self, prompts: Sequence[Prompt], interventions: InterventionLists | None = None
    ) -> Residuals:
        """Return every hidden state's mean over each prompt's span."""


@runtime_checkable
class LikelihoodModel(Model, Protocol):
    """A model that gives the log-probability of an answer."""

    def score_answers(
        self,
        texts: Sequence[str],
        answers: Sequence[str],
        chat: bool = False,
        layers: Sequence[int] = (),
    ) -> AnswerScores:
        """Score each answer after each text, in the chat template if `chat` is set."""


@runtime_checkable
class TextModel(Model, Protocol):
    """A model that generates text."""

    def generate_texts(
        self, texts: Sequence[str], max_new_tokens: int, stop: str | Sequence[str] = ()
    ) -> list[str]:
        """Return each text's greedy continuation, up to an end token or a `stop` string."""
