"""What a notebook cell shows: forms that read well in Jupyter, in the book and to nbval."""

import base64
import html
import io
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from IPython.display import display
from matplotlib.figure import Figure
from PIL import Image

from geoworld.publish.formats import format_myst_table

_HIDDEN = "application/papermill.record/"  # MyST-NB's prefix for glued data that is not shown
_COLOURS = {"holds": "#0072b2", "fails": "#b84f00", "undecided": "#6b6b6b"}


def glue_text(key: str, text: str) -> None:
    """Make `text` available to the book's pages and to nbval, without showing it."""
    metadata = {"scrapbook": {"name": key, "mime_prefix": _HIDDEN}}
    # Quoted, because MyST-NB evaluates the text and would take 6,183 for a tuple.
    display({_HIDDEN + "text/plain": repr(text)}, raw=True, metadata=metadata)


def show_figure(key: str, figure: Figure, alt: str) -> None:
    """Show `figure`, and glue it as `key`."""
    original, compressed = io.BytesIO(), io.BytesIO()
    figure.savefig(original, format="png", dpi=150, facecolor="white")
    plt.close(figure)
    # A palette makes the committed notebooks a third of the size.
    image = Image.open(original).convert("RGB")
    image = image.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=200, dither=Image.Dither.NONE)
    image.save(compressed, format="png", optimize=True)
    metadata = {"scrapbook": {"name": key, "mime_prefix": ""}, "image/png": {"alt": alt}}
    data = {"image/png": base64.b64encode(compressed.getvalue()).decode()}
    display(data, raw=True, metadata=metadata)


def show_table(name: str, table: pd.DataFrame, caption: str) -> None:
    """Show a whole `table` of text: as HTML in Jupyter, and as numbered MyST in the book."""
    with pd.option_context("display.max_colwidth", None, "display.html.use_mathjax", False):
        page = f"<p><b>Table.</b> {html.escape(caption)}</p>{table.to_html(index=False, border=0)}"
    display({"text/x-myst": format_myst_table(table, name, caption), "text/html": page}, raw=True)


def format_verdict(report: dict[str, Any]) -> str:
    """Write a claim's verdict, with the reason if it is undecided."""
    return ": ".join(filter(None, [report["verdict"], report["reason"]]))


def show_claim(report: dict[str, Any]) -> None:
    """Show a claim with its rule, the source's figure and verdict, and this run's."""
    source, verdict, escape = report["source"], report["verdict"], html.escape
    rows = [(f"This run ({report['about']})", report["figure"]["text"], format_verdict(report))]
    if source:
        rows.insert(0, (f"The source ({source['model']})", source["figure"], source["verdict"]))
    row = "<tr><th>{}</th><td>{}</td><td>{}</td></tr>"
    body = "".join(row.format(*map(escape, cells)) for cells in rows)
    agreement = {True: " The two agree.", False: " The two disagree.", None: ""}[report["agrees"]]
    # Inline styles, because Jupyter has no style sheet of the book's.
    card = (
        f'<div class="claim" style="border-left: 4px solid {_COLOURS[verdict]}; padding: 8px 14px">'
        f'<p><b class="verdict" style="background-color: {_COLOURS[verdict]}; color: white; '
        f'padding: 0 8px">{verdict}</b> <strong>{"Claim" if source else "Our claim"}.</strong> '
        f'{escape(report["statement"])}</p><table>{body}</table><p class="rule">Rule, set by '
        f"{report['rule_by']}: {escape(report['measure'])} is {escape(report['rule'])}.{agreement}"
        "</p></div>"
    )
    display({"text/html": card}, raw=True)


def show_settings(settings: dict[str, Any]) -> None:
    """Show a run's `settings` on a line or two."""
    items = (f"<span>{k} <code>{html.escape(str(v))}</code></span>" for k, v in settings.items())
    page = f'<p class="settings"><strong>This run:</strong> {" ".join(items)}</p>'
    display({"text/html": page}, raw=True)
