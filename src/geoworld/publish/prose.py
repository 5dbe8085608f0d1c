"""Prose that cites results by name, and reads the same in Jupyter as in the book."""

import re
from typing import Any

from geoworld.publish import display
from geoworld.publish.formats import escape_markdown

_CITATION = re.compile(r"\{\{ (.+?) \}\}")


class Prose:
    """Named texts, and the paragraphs that cite them as ``{{ key }}``.

    A paragraph may cite a result that a later cell computes. It is then updated in place.
    """

    def __init__(self) -> None:
        self.texts: dict[str, str] = {}
        self._paragraphs: list[tuple[str, Any]] = []  # each template, with its display handle

    def define_text(self, key: str, text: str) -> None:
        """Make `text` citable as `key`, in this chapter and, by glue, on the book's other pages."""
        self.texts[key] = text
        display.glue_text(key, text)
        for template, handle in self._paragraphs:
            if key in _CITATION.findall(template):
                handle.update(self._render_markdown(template), raw=True)

    def fill_template(self, template: str) -> str:
        """Return plain text, from a `template` whose results are all defined."""
        self.check_citations([template])
        return _CITATION.sub(lambda match: self.texts[match[1]], template)

    def _render_markdown(self, template: str) -> dict[str, str]:
        text = _CITATION.sub(lambda match: escape_markdown(self.texts.get(match[1], "…")), template)
        return {"text/markdown": text.strip()}

    def show_paragraph(self, template: str) -> None:
        """Show a Markdown `template`."""
        handle = display.display(self._render_markdown(template), raw=True, display_id=True)
        self._paragraphs.append((template, handle))

    def check_citations(self, templates: list[str] | None = None) -> None:
        """Raise if `templates`, by default the paragraphs shown, cite a key that has no text."""
        text = " ".join(templates or [template for template, _ in self._paragraphs])
        if unknown := [key for key in _CITATION.findall(text) if key not in self.texts]:
            raise KeyError(f"The prose cites {', '.join(unknown)}, but no cell has recorded that.")
