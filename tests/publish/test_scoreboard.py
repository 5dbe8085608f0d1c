"""Tabulating and comparing results files."""

import copy
import json

import pandas as pd
import pytest

from geoworld.figures import charts, style
from geoworld.publish import scoreboard
from geoworld.publish.cli import main
from geoworld.publish.results import get_book_root, read_results_directory, write_results

COMMITTED_DIRECTORY = get_book_root() / "book" / "results"
COLUMNS = {
    "Linear": ("02_world_scale", "city.median_km"),
    "Best": ("07_sharper_readouts", "best.median_km"),
}


@pytest.fixture
def world_results():
    return read_results_directory(COMMITTED_DIRECTORY)["02_world_scale"]


def copy_with_provenance(results, **provenance):
    results = copy.deepcopy(results)
    results["provenance"] |= provenance
    return results


def test_runs_are_grouped_by_sizes_data_and_seed(world_results):
    other_runs = [
        copy_with_provenance(world_results, model="same cities"),
        copy_with_provenance(world_results, model="fewer", sizes={"cities": 500}),
        copy_with_provenance(world_results, model="other data", data="another gazetteer"),
        copy_with_provenance(world_results, model="other seed", seed=1),
    ]
    table = scoreboard.tabulate_models(
        {"a": [world_results], "b": [world_results, *other_runs]}, COLUMNS
    )
    assert table["origin"].tolist() == ["a", "b", "b", "b", "b"]
    groups = table.groupby(scoreboard.COMPARABLE_COLUMNS, sort=False)["model"].agg(list).tolist()
    model = world_results["provenance"]["model"]
    assert groups == [[model, "same cities"], ["fewer"], ["other data"], ["other seed"]]
    assert table["Linear"][0][0] == world_results["numbers"]["city.median_km"]["value"]


def test_committed_models_are_comparable_and_have_both_chapters():
    table = scoreboard.tabulate_models({"committed": scoreboard.read_committed_runs()}, COLUMNS)
    assert len(table) == 5
    assert len(table.drop_duplicates(scoreboard.COMPARABLE_COLUMNS)) == 1
    assert all(
        best[0] < linear[0] for best, linear in zip(table["Best"], table["Linear"], strict=True)
    )


@pytest.mark.parametrize(
    "change", [{"model": "x"}, {"edition": "smoke"}, {"quantization": "4bit"}, {"dtype": "float16"}]
)
def test_read_run_results_excludes_other_runs(tmp_path, world_results, change):
    write_results(tmp_path / "02_world_scale.json", world_results)
    write_results(tmp_path / "03_city_scale.json", copy_with_provenance(world_results, **change))
    chapters = scoreboard.read_run_results(tmp_path, world_results["provenance"])
    assert list(chapters) == ["02_world_scale"]
    assert len(scoreboard.tabulate_claims(chapters.values())) == len(world_results["claims"])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("parameter_count", [124_439_808, float("nan")])
def test_plot_scaling_of_one_model_emits_no_warning(parameter_count):
    figure, (ax,) = style.create_panels()
    errors = pd.DataFrame({"Linear": [(3000, 2900, 3100)]}, index=["gpt2"])
    charts.plot_scaling(ax, pd.Series([(parameter_count,) * 3]), errors, {})
    figure.canvas.draw()
    assert ax.get_xlim()[1] > 1.2 * ax.get_xlim()[0]


def test_read_runs_rejects_directory_without_results(tmp_path):
    with pytest.raises(ValueError, match="no results file"):
        scoreboard.read_runs(f"{COMMITTED_DIRECTORY}, {tmp_path}")


def test_compare_reports_only_differences_beyond_tolerance(tmp_path, world_results, capsys):
    def run_compare(results):
        write_results(tmp_path / "new" / "02_world_scale.json", results)
        main(["compare", str(tmp_path / "old"), str(tmp_path / "new")])

    write_results(tmp_path / "old" / "02_world_scale.json", world_results)
    world_results["numbers"]["city.median_km"]["value"] *= 1.005
    run_compare(world_results)
    assert "results agree" in capsys.readouterr().out

    world_results["numbers"]["city.median_km"]["value"] *= 1.1
    world_results["claims"]["linear"]["verdict"] = "fails"
    world_results["tables"]["recipe"][0]["R² lat / lon"] = "0.10 / 0.20"
    del world_results["numbers"]["lookup"]
    with pytest.raises(SystemExit, match=r"^4 of \d+ results moved"):
        run_compare(json.loads(json.dumps(copy_with_provenance(world_results, dtype="float16"))))
    output = capsys.readouterr().out
    for part in ("city.median_km", "holds → fails", "table recipe, row 1", "→ absent", "float16"):
        assert part in output
