"""Putting a question in a chat template, so that its answer is the next thing written."""

import json
import re
from collections.abc import Sequence
from datetime import date
from typing import Any

from geoworld.models.engine.local_model import LocalModel
from geoworld.models.tokens import list_special_tokens

#: The date that templates are given as today's: the default in Llama 3.1's own.
TEMPLATE_DATE = date(2024, 7, 26)
_DATE_CALL = re.compile(r"""strftime_now\s*\(\s*(['"])([^'"]*)\1\s*\)""")
_REPLY_MARKER = "GEOWORLD_REPLY"
#: By the tag that opens a model's reasoning, the one that closes it.
_REASONING_TAGS = {
    **{f"<{tag}>": f"</{tag}>" for tag in ("think", "thinking", "thought", "reasoning")},
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|START_THINKING|>": "<|END_THINKING|>",
}


def format_chats(
    model: LocalModel, texts: Sequence[str], answers: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Return each text as a chat that ends just before the answer, and the answers to score.

    A text's last line, such as ``Answer:``, starts the assistant's turn, and the user's turn lists
    the two possible replies. With either left out, a chat model starts a sentence instead, and the
    answers get a few percent of the probability.
    """
    if not model.tokenizer.chat_template:
        raise ValueError(f"{model.name} has no chat template. Ask it with chat=False.")
    content = "\n".join([*texts, *answers])
    for token in list_special_tokens(model.tokenizer).values():
        if token in content:
            raise ValueError(f"With chat=True, a prompt cannot contain the control token {token}.")
    parts = [text.rpartition("\n")[::2] if "\n" in text else (text, "") for text in texts]
    if not parts[0][1]:  # the answers open the turn
        answers = [answer.lstrip() for answer in answers]
    questions = [
        "\n- ".join([question, *(lead_in + answer for answer in answers)])
        for question, lead_in in parts
    ]
    chats = _render_until_reply(model.tokenizer, questions)
    return [chat + lead_in for chat, (_, lead_in) in zip(chats, parts, strict=True)], list(answers)


def _render_until_reply(tokenizer: Any, questions: Sequence[str]) -> list[str]:
    """Render each question, and the assistant's turn up to its content, with reasoning closed."""
    # In the source, because transformers passes no function to a template.
    template = _DATE_CALL.sub(
        lambda call: json.dumps(TEMPLATE_DATE.strftime(call[2])), tokenizer.get_chat_template()
    )
    if re.search(r"strftime_now\s*\(", template):
        raise ValueError(
            "The chat template prints the time in a way that geoworld cannot hold constant."
        )

    def render_chats(replies: list[dict[str, str]]) -> list[str]:
        conversations = [[{"role": "user", "content": text}, *replies] for text in questions]
        options = {"tokenize": False, "enable_thinking": False, "chat_template": template}
        return tokenizer.apply_chat_template(
            conversations, add_generation_prompt=not replies, **options
        )

    # A finished turn shows where the content goes, past any reasoning channel.
    chats = render_chats([{"role": "assistant", "content": _REPLY_MARKER}])
    if _REPLY_MARKER in chats[0]:
        chats = [chat.rpartition(_REPLY_MARKER)[0] for chat in chats]
    else:
        chats = render_chats([])
    for opening, closing in _REASONING_TAGS.items():
        if re.search(rf"{re.escape(opening)}\s*$", chats[0]):
            return [f"{chat}\n{closing}\n\n" for chat in chats]
    return chats
