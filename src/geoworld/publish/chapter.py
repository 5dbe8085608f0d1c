"""One run of one chapter: its settings, and each number, table and claim that it reports."""

import math
import re
import tempfile
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from geoworld.earth.web import get_contact
from geoworld.publish import display
from geoworld.publish.claims import read_claims, read_source
from geoworld.publish.editions import COMMON_PARAMETERS, resolve_settings
from geoworld.publish.formats import STANDARD_COLUMNS, Number, Unit, format_cell
from geoworld.publish.parameters import (
    check_parameter_names,
    check_text_parameters,
    list_injected_names,
)
from geoworld.publish.prose import Prose
from geoworld.publish.results import get_software_versions, write_results
from geoworld.publish.scoreboard import read_run_results


class Chapter:
    """Checks a notebook's parameters, then sends each result to the page and the results file.

    `namespace` is the notebook's ``globals()``, and `extra_names` are the parameters that it takes
    besides the common ones. With `land`, it gets the edition's models for the land chapters.
    """

    def __init__(
        self, name: str, namespace: Mapping[str, Any], *extra_names: str, land: bool = False
    ) -> None:
        check_parameter_names(list_injected_names(namespace), [*COMMON_PARAMETERS, *extra_names])
        check_text_parameters(
            {key: namespace.get(key) for key in (*COMMON_PARAMETERS, *extra_names)}
        )
        self.name, self.settings = name, resolve_settings(namespace, extra_names, land)
        self.sizes, self.seed = self.settings.sizes, self.settings.seed
        if "wikipedia" in extra_names and self.sizes.wikipedia:
            get_contact()
        self._parameters = {key: getattr(self.sizes, key, namespace[key]) for key in extra_names}
        self._claims, self._prose = read_claims(name), Prose()
        self._provenance: dict[str, Any] = {}
        self._results: dict[str, dict[str, Any]] = {"numbers": {}, "tables": {}, "claims": {}}
        self._attachments: dict[str, str] = {}
        settings = resolve_settings(namespace)  # one directory for all the chapters of an edition
        label = re.sub(r"[^\w.-]+", "-", f"{settings.edition}-{Path(settings.model).name}")
        directory = namespace.get("results_dir") or f"_build/results/{label}"
        self._directory = Path(str(directory)).expanduser()
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self._directory).close()
        except OSError as error:
            raise OSError(f"results_dir cannot be written to: {error}") from None

    def show_settings(self, model: Mapping[str, Any], data: str, **extra: Any) -> None:
        """Record and show the provenance of `model` and `data`. `extra` is only recorded."""
        settings = self.settings
        compared, parameters = map(_strip_paths, (settings.compare_models, self._parameters))
        self._provenance = {
            **model,
            "edition": settings.edition,
            "sizes": _strip_paths(asdict(self.sizes)),
            "compare_models": compared,
            "parameters": parameters,
            "data": data,
            "seed": self.seed,
            "software": get_software_versions(),
            **extra,
        }
        shown = {
            "edition": settings.edition,
            "model": model["model"],
            "revision": model["revision"][:12],
            "dtype": model["dtype"],
            "quantization": model["quantization"] or "none",
            # As requested, so that stored outputs can be checked on other hardware.
            "device": settings.device or "auto",
            "compare_models": ", ".join(compared) or "none",
            **{key: "default" if value is None else value for key, value in parameters.items()},
        }
        self.record_texts(model=model["model"])
        display.show_settings(shown | {"seed": self.seed, "data": data})

    def quote_source(self, name: str) -> dict[str, Any]:
        """Return what a source published. The prose can then cite it as ``source.KEY``."""
        source = read_source(name)
        self._prose.texts |= {f"source.{key}": str(x) for key, x in source["figures"].items()}
        return {**source["figures"], "model": source["model"], "work": source["title"]}

    def record_numbers(self, values: Any, unit: Unit | None = None, prefix: str = "") -> None:
        """Record values or estimates by key, for the prose to cite as ``KEY`` or ``KEY.ci``.

        A data frame gives the keys ``ROW.COLUMN``, in the units of `STANDARD_COLUMNS`.
        """
        for key, value in values.items():
            if isinstance(value, pd.Series):
                column = value.add_suffix(f".{key}")
                self.record_numbers(column, unit or STANDARD_COLUMNS[key][1], prefix)
                continue
            number = Number.from_value(value, unit or "count")
            self._results["numbers"][f"{prefix}{key}"] = number.to_json()
            self._prose.define_text(f"{prefix}{key}", number.short)
            if isinstance(value, tuple | Number):
                self._prose.define_text(f"{prefix}{key}.ci", str(number))

    def record_series(self, series: Mapping[str, Any], unit: Unit, prefix: str = "") -> None:
        """Record the points of a chart's `series`, as ``LABEL.X``. The prose cannot cite them."""
        for label, points in series.items():
            for x, y in points.items():
                self._results["numbers"][f"{prefix}{label}.{x}"] = Number.from_value(
                    y, unit
                ).to_json()

    def record_texts(self, **texts: str) -> None:
        """Name words that depend on the run, for the prose to cite."""
        for key, text in texts.items():
            self._prose.define_text(key, text)

    def record_finding(self, key: str, template: str) -> None:
        """Like :meth:`record_texts`, for a `template` that cites results already recorded."""
        self._prose.define_text(key, self._prose.fill_template(template))

    def record_claim(
        self,
        key: str,
        value: Any = math.nan,
        missing_reason: str | None = None,
        about: str | None = None,
        show: bool = True,
    ) -> None:
        """Decide the claim `key` by its measured `value`; cite ``KEY.verdict``, ``KEY.finding``.

        `missing_reason` names an unmet precondition, which leaves it undecided. `about` names what
        was measured, if that is not the run's model.
        """
        claim = self._claims[key]
        report = claim.make_report(Number.from_value(value, claim.unit), missing_reason)
        self._results["claims"][key] = {"about": about or self._provenance["model"], **report}
        if show:
            display.show_claim(self._results["claims"][key])
        verdict = report["verdict"]
        self._prose.define_text(f"{key}.verdict", verdict.replace("undecided", "is undecided"))
        if claim.finding:
            self.record_finding(f"{key}.finding", claim.finding[verdict])

    def show_claim_table(self, values: Mapping[str, Any], caption: str) -> None:
        """Decide several of a source's claims by their `values`, and show them as one table."""
        rows = []
        for key, value in values.items():
            self.record_claim(key, value, show=False)
            report = self._results["claims"][key]
            rule = f"{report['measure']} is {report['rule']}"
            figures = report["source"]["figure"], report["figure"]["text"]
            rows.append([report["statement"], rule, *figures, display.format_verdict(report)])
        table = pd.DataFrame(rows, columns=["Claim", "Rule", "The source", "This run", "Verdict"])
        self.show_table("claims", table, caption, record=False)

    def show_text(self, template: str) -> None:
        """Show Markdown in which ``{{ key }}`` cites a result, even one of a later cell."""
        self._prose.show_paragraph(template)

    def show_figure(self, key: str, figure: Figure, alt: str) -> None:
        """Show `figure`. The next paragraph that starts ``**Figure.**`` is its caption."""
        display.show_figure(key, figure, alt)

    def show_table(
        self,
        key: str,
        rows: Any,
        caption: str,
        units: Mapping[str, Unit] | None = None,
        *,
        labels: Mapping[str, Any] | None = None,
        quoted: Mapping[str, str] | None = None,
        empty: str = "Too few places.",
        record: bool = True,
    ) -> None:
        """Record and show a table. The columns in `units` or `STANDARD_COLUMNS` hold numbers.

        `labels` adds leading columns, each a mapping from the index. `quoted` adds the source's
        figures, each by a format string of the index. `record=False` only shows the table.
        """
        table = pd.DataFrame(rows).astype(object)
        table = pd.DataFrame(labels, table.index).join(table) if labels else table
        for column in table:
            header, unit = STANDARD_COLUMNS.get(column, (column, (units or {}).get(column)))
            if unit:
                table[column] = [
                    x if x == "" else Number.from_value(x, unit) for x in table[column]
                ]
            table = table.rename(columns={column: header})
        for header, pattern in (quoted or {}).items():
            keys = (f"source.{pattern.format(row)}" for row in table.index)
            table[header] = [self._prose.texts.get(key, "not given") for key in keys]
        table = pd.DataFrame({"Result": [empty]}) if table.empty else table
        if record:
            cells = table.map(lambda x: x.to_json() if isinstance(x, Number) else str(x))
            self._results["tables"][key] = cells.to_dict("records")
        display.show_table(f"{self.name}-{key}".replace("_", "-"), table.map(format_cell), caption)

    def attach_file(self, suffix: str, content: str) -> None:
        """Have :meth:`save_results` write `content` beside the results file, as CHAPTER`suffix`."""
        self._attachments[suffix] = content

    def read_other_chapters(self) -> dict[str, dict[str, Any]]:
        """Return the results that this run's other chapters have written so far."""
        chapters = read_run_results(self._directory, self._provenance)
        return {name: results for name, results in chapters.items() if name != self.name}

    def save_results(self) -> None:
        """Write the results file. Until then, an earlier run's file is untouched."""
        if keys := [key for key in self._claims if key not in self._results["claims"]]:
            raise RuntimeError(f"{self.name} has not recorded its claims {', '.join(keys)}.")
        self._prose.check_citations()
        results = {"chapter": self.name, "provenance": self._provenance, **self._results}
        write_results(self._directory / f"{self.name}.json", results, self._attachments)


def _strip_paths(value: Any) -> Any:
    """Cut each path on this machine down to its last part."""
    if isinstance(value, dict):
        return {key: _strip_paths(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_strip_paths, value))
    if not isinstance(value, str) or "{" in value:  # a template is no path
        return value
    if re.search(r", ?[/~]", value):
        return ", ".join(_strip_paths(part.strip()) for part in value.split(","))
    return (
        Path(value).name if value.startswith(("~", "../")) or Path(value).is_absolute() else value
    )
