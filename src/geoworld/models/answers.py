"""The log-probabilities of answers to prompts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True, eq=False)
class AnswerScores:
    """Each answer's log-probability after each prompt, with any hidden states of the same pass."""

    log_probabilities: np.ndarray  #: (prompts, answers), in nats
    #: By layer, a function that loads its hidden states at the last token before the answers.
    layer_loaders: Mapping[int, Callable[[], np.ndarray]] = field(default_factory=dict, repr=False)

    @property
    def answer_probability(self) -> np.ndarray:
        """For each prompt, the probability that one of the answers comes next."""
        return np.exp(self.log_probabilities).sum(axis=1)

    @property
    def layers(self) -> list[int]:
        """The layers whose hidden states were kept."""
        return sorted(self.layer_loaders)

    def hidden(self, layer: int) -> np.ndarray:
        """Return the kept hidden states of `layer`, of shape (prompts, hidden_size)."""
        if layer not in self.layers:
            raise ValueError(f"Layer {layer} was not kept. The kept layers are {self.layers}.")
        return self.layer_loaders[layer]()
