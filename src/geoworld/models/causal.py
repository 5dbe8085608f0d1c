"""A local causal language model, which implements every protocol."""

from collections.abc import Mapping, Sequence
from typing import Any

from geoworld.models.answers import AnswerScores
from geoworld.models.chat import format_chats
from geoworld.models.engine.batching import count_common_prefix
from geoworld.models.engine.forward import attach_interventions, extract_hidden_states
from geoworld.models.engine.generation import generate_greedily
from geoworld.models.engine.likelihood import score_sequences
from geoworld.models.engine.local_model import LocalModel
from geoworld.models.engine.store import Store
from geoworld.models.interventions import InterventionLists
from geoworld.models.prompts import Prompt, check_text_length
from geoworld.models.residuals import Residuals
from geoworld.models.tokens import Tokens, tokenize

#: The optional entries of `provenance` that distinguish a model from its checkpoint.
VARIANT_KEYS = ("adapter_base", "config_overrides", "start_tokens", "modified", "custom_code")


class CausalModel(LocalModel):
    """A causal language model with its tokenizer. Made by :func:`load_model`."""

    is_causal = True

    def matches_provenance(self, recorded: Mapping[str, Any]) -> bool:
        """Tell whether `recorded` describes this model, in any dtype and on any device."""
        current = self.provenance
        return (
            recorded["revision"] in (self.checkpoint.revision, *self.checkpoint.revision_aliases)
            and (self.is_saved_quantized or recorded["quantization"] == self.quantization)
            and all(recorded.get(key) == current.get(key) for key in VARIANT_KEYS)
        )

    def tokenize_texts(self, texts: Sequence[str], is_chat: bool = False) -> list[Tokens]:
        """Tokenise each text behind exactly one start token, and check that the model takes it."""
        check_text_length(max(texts, key=len))
        sequences = tokenize(self.tokenizer, texts, is_chat)
        for text, tokens in zip(texts, sequences, strict=True):
            self.check_tokens(text, tokens.ids)
        return sequences

    def read_residuals(
        self, prompts: Sequence[Prompt], interventions: InterventionLists | None = None
    ) -> Residuals:
        """Return every hidden state's mean over each prompt's span, after any interventions."""
        prompts = attach_interventions(self, prompts, interventions)
        value_count = (self.layer_count + 1) * self.hidden_size
        store = Store(self, prompts, "activations", extract_hidden_states, None, value_count)
        return Residuals(self, store)

    def score_answers(
        self,
        texts: Sequence[str],
        answers: Sequence[str],
        chat: bool = False,
        layers: Sequence[int] = (),
    ) -> AnswerScores:
        """Score each answer after each text, in the chat template if `chat` is set.

        Each text is tokenised together with each answer, because the two can merge. Scoring starts
        at the first token where any of these sequences differs from the text alone.
        """
        if chat:
            texts, answers = format_chats(self, texts, answers)
        columns = [
            [tokens.ids for tokens in self.tokenize_texts([text + suffix for text in texts], chat)]
            for suffix in ("", *answers)
        ]
        sequences = []
        for text_ids, *answered in zip(*columns, strict=True):
            if len(set(answered)) < len(answered):
                raise ValueError(
                    f"The answers {list(answers)} tokenise alike for {self.name}, so it cannot "
                    "prefer one. Use other words."
                )
            start = min(min(count_common_prefix(text_ids, ids), len(ids) - 1) for ids in answered)
            sequences += [Prompt(ids, start, len(ids)) for ids in answered]
        return score_sequences(self, sequences, len(answers), layers)

    def score_continuations(
        self,
        prompts: Sequence[Prompt],
        answers: Sequence[Sequence[int]],
        interventions: InterventionLists | None = None,
    ) -> AnswerScores:
        """Score the same tokenised `answers` after each prompt, after any interventions."""
        sequences = [
            Prompt((*tokens, *map(int, answer)), len(tokens), len(tokens) + len(answer), attached)
            for tokens, _, _, attached in attach_interventions(self, prompts, interventions)
            for answer in answers
        ]
        return score_sequences(self, sequences, len(answers))

    def generate_texts(
        self, texts: Sequence[str], max_new_tokens: int, stop: str | Sequence[str] = ()
    ) -> list[str]:
        """Return each text's greedy continuation, up to an end token or a `stop` string."""
        stop_strings = [stop] if isinstance(stop, str) else list(stop)
        if max_new_tokens < 1 or not all(stop_strings):
            raise ValueError(
                "`max_new_tokens` must be positive and no `stop` string may be empty, got "
                f"{max_new_tokens} and {stop!r}."
            )
        prompts = [Prompt(ids, 0, len(ids)) for ids, _ in self.tokenize_texts(texts)]
        for text, prompt in zip(texts, prompts, strict=True):
            self.check_tokens(text, prompt.tokens, max_new_tokens)
        return generate_greedily(self, prompts, max_new_tokens, stop_strings)
