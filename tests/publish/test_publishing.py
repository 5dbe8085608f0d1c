"""Settings, claims, number formats and results files."""

import math
from types import SimpleNamespace

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from geoworld.publish import display
from geoworld.publish.chapter import Chapter
from geoworld.publish.claims import Claim
from geoworld.publish.editions import resolve_settings
from geoworld.publish.formats import Number, format_myst_table
from geoworld.publish.results import read_results

MODEL = {"model": "<b>m</b>", "revision": "abc", "dtype": "float32", "quantization": None}
CLAIMS = """
[near]
statement = "It is near."
measure = "the error"
unit = "km"
below = 500
finding = { holds = "Only {{ error }}.", fails = "Fully {{ error }}.", undecided = "Unclear." }
"""


@pytest.fixture
def bundles(monkeypatch):
    """The outputs of a notebook's cells. An update replaces an output in place."""
    outputs = []

    def record_output(bundle, **_):
        outputs.append(dict(bundle))
        return SimpleNamespace(update=lambda new, output=outputs[-1], **_: output.update(new))

    monkeypatch.setattr(display, "display", record_output)
    return outputs


@pytest.fixture
def chapter(tmp_path, monkeypatch, bundles):
    """A chapter whose one claim is in a file of the working directory."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "00_demo.claims.toml").write_text(CLAIMS)
    chapter = Chapter("00_demo", {"results_dir": tmp_path})
    chapter.show_settings(MODEL, "some data")
    return chapter


@pytest.mark.parametrize(
    ("bounds", "number", "verdict"),
    [
        ({"above": 0}, (2, 1, 3), "holds"),
        ({"above": 0}, (1, -1, 3), "undecided"),
        ({"above": 0}, (-2, -3, -1), "fails"),
        ({"below": 1}, (0.5, 0.4, 0.6), "holds"),
        ({"below": 1}, (1, 1, 1), "fails"),
        ({"above": -1, "below": 1}, (0, -0.5, 0.5), "holds"),
        ({"above": -1, "below": 1}, (0, -2, 2), "undecided"),
        ({"above": -1, "below": 1}, (3, 2, 4), "fails"),
        ({"above": 0}, (5,), "undecided"),
        ({"above": 0, "exact": True}, (5,), "holds"),
        ({"above": 0, "exact": True}, (math.nan,), "undecided"),
    ],
)
def test_verdicts(bounds, number, verdict):
    assert Claim("", "", "score", **bounds).decide_verdict(Number(*number)) == verdict


def test_agreement_with_the_source_and_missing_preconditions():
    claim = Claim("", "", "score", above=0, source="probing", source_figure="{city_km}")
    assert claim.make_report(Number(2, 1, 3), None)["source"]["figure"] == "750 km"
    assert claim.make_report(Number(2, 1, 3), None)["agrees"] is True
    assert claim.make_report(Number(-2, -3, -1), None)["agrees"] is False
    report = claim.make_report(Number(2, 1, 3), "no data")
    assert (report["verdict"], report["reason"], report["agrees"]) == ("undecided", "no data", None)


def test_overriding_the_model_resets_what_belonged_to_the_editions():
    assert resolve_settings({"edition": "paper"}).quantization == "8bit"
    assert resolve_settings({"edition": "paper", "quantization": "none"}).quantization is None
    other = resolve_settings(
        {"edition": "paper", "model": "a", "revision": 1000, "compare_models": "b, c"}
    )
    assert (other.quantization, other.revision, other.compare_models) == (None, "1000", ("b", "c"))
    with pytest.raises(ValueError, match="smoke, laptop, paper"):
        resolve_settings({"edition": "desktop"})


@given(st.text("ab1 |*_`<>{}[]()$&#:\\!~@.-", min_size=1).map(str.strip).filter(bool))
def test_a_table_cell_stays_text(text):
    lines = format_myst_table(pd.DataFrame({"name": [text]}), "name", "Caption").splitlines()[3:-1]
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse("\n".join(lines))
    cell = [token for token in tokens if token.type == "inline"][-1]
    assert [(child.type, child.content) for child in cell.children] == [("text", text)]


def test_a_number_reaches_the_page_and_the_file_with_its_provenance(tmp_path, bundles):
    chapter = Chapter(
        "00_demo", {"edition": "smoke", "results_dir": tmp_path, "dump": "/a/b/GB.zip"}, "dump"
    )
    chapter.show_settings(MODEL, "some data")
    chapter.record_numbers({"error": (1686.25, 1640.0, 1733.0)}, "km")
    assert not list(tmp_path.glob("*.json"))
    chapter.save_results()
    assert [*bundles[-1].values()] == ["'1,690 km [1,640, 1,730]'"]
    assert "<b>" not in bundles[1]["text/html"]
    results = read_results(tmp_path / "00_demo.json")
    assert results["numbers"]["error"] == {
        "value": 1686.25,
        "low": 1640,
        "high": 1733,
        "unit": "km",
    }
    expected = {**MODEL, "edition": "smoke", "seed": 0, "parameters": {"dump": "GB.zip"}}
    assert expected.items() <= results["provenance"].items()
    assert "torch" in results["provenance"]["software"]


def test_a_chapter_cannot_save_with_a_claim_unrecorded(tmp_path):
    with pytest.raises(RuntimeError, match="has not recorded its claims linear"):
        Chapter("02_world_scale", {"results_dir": tmp_path}).save_results()


def test_an_unwritable_results_directory_is_rejected_at_the_start(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="results_dir cannot be written"):
        Chapter("01_setup", {"results_dir": tmp_path / "file"})


def test_a_later_format_is_rejected(tmp_path):
    (tmp_path / "new.json").write_text('{"format": 99}')
    with pytest.raises(ValueError, match="upgrade geoworld"):
        read_results(tmp_path / "new.json")


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        ((400, 390, 410), "Only 400 km."),
        ((600, 590, 610), "Fully 600 km."),
        ((499, 490, 510), "Unclear."),
    ],
)
def test_a_finding_above_its_cell_is_filled_in_from_the_verdict(chapter, bundles, error, expected):
    chapter.show_text("- {{ near.finding }} In {{ model }}, with `{name}`.")
    paragraph = bundles[-1]
    assert paragraph["text/markdown"].startswith("- … In")
    chapter.record_numbers({"error": error}, "km")
    chapter.record_claim("near", error)
    assert MarkdownIt().renderInline(paragraph["text/markdown"]) == (
        f"- {expected} In &lt;b&gt;m&lt;/b&gt;, with <code>{{name}}</code>."
    )


def test_a_citation_of_no_result_is_an_error(chapter):
    with pytest.raises(KeyError, match="cites error,"):
        chapter.record_claim("near", (400, 390, 410))
    chapter.show_text("{{ misspelt }}")
    with pytest.raises(KeyError, match="cites misspelt,"):
        chapter.save_results()


@pytest.mark.parametrize(
    ("edit", "message"),
    [(("below", "under"), "argument 'under'"), (("undecided", "unsure"), "finding needs")],
)
def test_an_invalid_claims_file_is_named_at_the_start(tmp_path, monkeypatch, edit, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "00_demo.claims.toml").write_text(CLAIMS.replace(*edit))
    with pytest.raises(ValueError, match=f"00_demo.claims.toml is invalid.*{message}"):
        Chapter("00_demo", {"results_dir": tmp_path})


def test_a_table_gets_labels_units_and_the_sources_figures(chapter, tmp_path):
    scores = pd.DataFrame({"median_km": [(1234, 1200, 1300), 5]}, index=["city", "other"])
    chapter.quote_source("probing")
    chapter.record_numbers(scores, prefix="recipe.")
    labels = {"Template": {"other": "B", "city": "A"}}
    chapter.show_table("scores", scores, "Scores.", labels=labels, quoted={"Post": "{}_km"})
    chapter.record_numbers({"error": 1}, "km")
    chapter.record_claim("near")
    chapter.save_results()
    results = read_results(tmp_path / "00_demo.json")
    number = {"value": 1234, "low": 1200, "high": 1300, "unit": "km"}
    first, second = results["tables"]["scores"]
    assert first == {"Template": "A", "Median error": number, "Post": "750 km"}
    assert (second["Template"], second["Post"]) == ("B", "not given")
    assert results["numbers"]["recipe.city.median_km"] == number
