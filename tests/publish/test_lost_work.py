"""User files and the results of completed runs are never deleted or overwritten."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from mock_web import make_place_row, make_zip
from tiny import save_model

import geoworld as gw
from geoworld.cache import load_arrays, load_or_compute_arrays
from geoworld.earth.geonames import fetch_dump
from geoworld.models.untrained import load_untrained_model
from geoworld.publish import build, display
from geoworld.publish.chapter import Chapter
from geoworld.publish.cli import main
from geoworld.publish.results import read_results, read_results_directory


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def write_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(f"the user's {name}")
    return {directory / name: (directory / name).read_bytes() for name in names}


def finish_chapter(name, parameters, **provenance):
    """Write a chapter's results, with the model name as the revision."""
    extra_names = [key for key in ("template", "runs") if key in parameters]
    chapter = Chapter(name, parameters, *extra_names)
    chapter._claims = {}
    model = {"model": parameters["model"], "revision": parameters["model"], "dtype": "float32"}
    chapter.show_settings(model | {"quantization": None} | provenance, "data")
    chapter.record_numbers({"other_chapters": len(chapter.read_other_chapters())})
    chapter.attach_file(".csv", f"{name} {parameters.get('template')} {provenance}")
    chapter.save_results()


@pytest.fixture
def run_build(tmp_path, monkeypatch):
    """Build with stub chapters and a stub renderer, which writes one page per chapter."""

    def execute_stub(source, directory, parameters, results_dir):
        (directory / f"{source.stem}.ipynb").write_text(json.dumps(parameters))
        finish_chapter(source.stem, {**parameters, "results_dir": results_dir})

    def render_stub(stage, sources, _):
        write_files(stage / "_build" / "html", [f"{source.stem}.html" for source in sources])

    monkeypatch.setattr(display, "display", lambda *_, **__: None)
    monkeypatch.setattr(build, "execute_chapter", execute_stub)
    monkeypatch.setattr(build, "_render_book", render_stub)

    def run_command(model, *chapters, options=()):
        arguments = ["build", "--out", str(tmp_path / "out"), "-p", "model", model, *options]
        main([*arguments, *(f"--chapter={name}" for name in chapters)])
        return sorted(path.stem for path in (tmp_path / "out/_build/html").glob("[0-9]*"))

    return run_command


def test_incremental_builds_accumulate_chapters(run_build, tmp_path):
    assert run_build("a", "15_scoreboard", options=["-p", "runs", "x"]) == ["15_scoreboard"]
    assert run_build("a", "02_world_scale") == ["02_world_scale", "15_scoreboard"]
    assert len(run_build("a", "01_setup")) == 3
    scoreboard = read_results_directory(tmp_path / "out")["15_scoreboard"]
    assert scoreboard["numbers"]["other_chapters"]["value"] == 2
    assert scoreboard["provenance"]["parameters"] == {"runs": "x"}


def test_chapters_of_other_model_are_kept_but_excluded(run_build, tmp_path, capfd):
    run_build("a", "01_setup", "02_world_scale")
    assert run_build("b", "02_world_scale", "15_scoreboard") == ["02_world_scale", "15_scoreboard"]
    assert "01_setup is of another model" in capfd.readouterr().err
    paths = (tmp_path / "out").rglob("0*.json")
    stored_runs = {(path.stem, read_results(path)["provenance"]["model"]) for path in paths}
    assert stored_runs == {("01_setup", "a"), ("02_world_scale", "a"), ("02_world_scale", "b")}
    scoreboard = read_results_directory(tmp_path / "out")["15_scoreboard"]
    assert scoreboard["numbers"]["other_chapters"]["value"] == 1
    assert run_build("a", "03_city_scale") == ["01_setup", "03_city_scale"]


@pytest.mark.parametrize("has_manifest", [True, False])
def test_build_preserves_user_files_and_edits(run_build, tmp_path, has_manifest):
    directory = tmp_path / "out"
    run_build("a", "01_setup")
    if not has_manifest:
        (directory / ".geoworld-build").write_text("")
    names = ["notes.md", "notebooks/mine.ipynb", "book/results/table.csv", "_build/html/CNAME"]
    added = write_files(directory, names)
    edited = write_files(directory, ["notebooks/01_setup.ipynb", "book/index.md"])
    assert run_build("a", "02_world_scale") == ["01_setup", "02_world_scale"]
    run_build("a", "01_setup")
    assert added.items() <= read_files(directory).items()
    replaced = set(read_files(directory / "replaced").values())
    assert replaced == set(edited.values()) if has_manifest else replaced > set(edited.values())


def test_text_parameter_is_not_converted_to_number(run_build, tmp_path, monkeypatch):
    run_build("1.10", "01_setup", options=["-p", "revision", "1e5"])
    parameters = json.loads((tmp_path / "out/notebooks/01_setup.ipynb").read_text())
    assert parameters == {"model": "1.10", "revision": "1e5"}
    monkeypatch.chdir(tmp_path)
    Path("007").mkdir()
    for model in (1.1, 7):  # as `papermill -p` passes 1.10 and 007
        with pytest.raises(ValueError, match="use `-r model VALUE`"):
            Chapter("01_setup", {"model": model})
    assert Chapter("01_setup", {"model": 500}).settings.model == "500"


def test_results_are_archived_when_any_parameter_differs(tmp_path, monkeypatch):
    monkeypatch.setattr(display, "display", lambda *_, **__: None)
    defaults = {"model": "a", "template": "{name}", "results_dir": tmp_path}
    runs = [({}, {}), ({"template": "In {name}"}, {}), ({}, {"dtype": "float16"})]
    runs += [({}, {"revision": "another directory of one name"}), ({"model": "b"}, {})]
    for parameters, provenance in [*runs, runs[-1]]:
        finish_chapter("14_your_places", defaults | parameters, **provenance)
    paths = list(tmp_path.rglob("14_your_places.json"))
    assert len({path.read_bytes() for path in paths}) == len(paths) == len(runs)
    for path in paths:
        template = read_results(path)["provenance"]["parameters"]["template"]
        assert path.with_suffix(".csv").read_text().startswith(f"14_your_places {template} ")
    assert read_results_directory(tmp_path)["14_your_places"]["provenance"]["model"] == "b"


def test_cache_clear_deletes_only_geoworld_files(llama, cities, cache, serve, monkeypatch):
    dump = make_zip("FR", [make_place_row(1, "Paris", 48.9, 2.3)])
    monkeypatch.setenv("GEOWORLD_GEONAMES_URL", serve(lambda _: (200, {}, dump)))
    fetch_dump("FR")
    control = load_untrained_model(gw.load_model(llama))
    gw.probe_layers(gw.read_residuals(control, cities[:30], "{name}"), cities[:30])
    key, entry = "0123456789abcdef" * 2, next(cache.glob("store/v1/*")).relative_to(cache)
    names = [f"models/run-{key}/model.safetensors", f"fits/{key}.csv", f"store/v1/{key}/data.txt"]
    names += ["geonames/GB.zip", f"{entry}/notes.txt", f"models/{control.name}/notes.txt"]
    write_files(cache, names)
    np.savez(cache / "fits" / f"{key}.npz", x=np.ones(3))
    main(["cache", "clear"])
    assert set(read_files(cache)) == {cache / name for name in [*names, f"fits/{key}.npz"]}


def test_cache_clear_distinguishes_same_named_directories(tmp_path, cities, cache):
    def needs_weights(directory):
        gw.read_residuals(model := gw.load_model(directory), cities[:5], "{name}")
        return model.is_loaded

    first, second = (save_model(tmp_path / f"run{n}" / "checkpoint-500", seed=n) for n in range(2))
    assert all(map(needs_weights, (first, second)))
    with pytest.raises(SystemExit, match="names several models"):
        main(["cache", "clear", "--model", "checkpoint-500"])
    main(["cache", "clear", "--model", str(first)])
    assert (needs_weights(first), needs_weights(second)) == (True, False)
    shutil.rmtree(first)
    main(["cache", "clear", "--model", str(first)])
    assert len(list(cache.glob("store/v1/*"))) == 1
    assert not needs_weights(second)


@pytest.mark.filterwarnings("ignore:Overlapped entries")
def test_corrupt_cached_arrays_are_a_cache_miss(cache):
    expected = load_or_compute_arrays("fits", "key", lambda: {"a": np.arange(4.0), "b": np.ones(2)})
    path = cache / "fits" / "key.npz"
    data, miss_count = path.read_bytes(), 0
    for index in range(len(data)):
        for byte in (0, data[index] ^ 1, 255):
            path.write_bytes(data[:index] + bytes([byte]) + data[index + 1 :])
            if (actual := load_arrays("fits", "key")) is None:
                miss_count += 1
            else:
                np.testing.assert_equal(actual, expected)
    assert miss_count > len(data)
    path.with_name("other.npz").write_bytes(data)
    assert load_arrays("fits", "other") is None


def test_corrupt_download_is_fetched_again(serve, monkeypatch):
    dump = make_zip("FR", [make_place_row(1, "Paris", 48.9, 2.3)])
    monkeypatch.setenv("GEOWORLD_GEONAMES_URL", serve(lambda _: (200, {}, dump)))
    fetch_dump("FR").write_bytes(dump[:45] + bytes(10) + dump[55:])
    assert fetch_dump("FR").read_bytes() == dump


@pytest.mark.parametrize(("code", "cause"), [(errno.ENOSPC, "full"), (errno.EROFS, "read-only")])
def test_unwritable_cache_reads_and_reports_write_error(llama, cities, monkeypatch, code, cause):
    def compute_scores(places):
        residuals = gw.read_residuals(load_untrained_model(gw.load_model(llama)), places, "{name}")
        return gw.probe_layers(residuals, places, readout=readout).scores

    def raise_os_error(*_, **__):
        raise OSError(code, os.strerror(code))

    readout = "latlon"
    expected = compute_scores(cities[:30])
    monkeypatch.setattr(Path, "mkdir", raise_os_error)
    assert compute_scores(cities[:30]).equals(expected)
    readout = "sphere"
    for places in (cities[:30], cities[:40]):  # a new fit, and new activations
        with pytest.raises(OSError, match=f"is {cause}.*Finished work is kept"):
            compute_scores(places)


def test_sigint_exits_130_with_message_and_no_traceback(tmp_path, llama):
    command = [sys.executable, "-m", "geoworld", "build", "--out", tmp_path / "out"]
    command += ["--model", llama, "--chapter", "02_world_scale"]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert any("Reading activations" in line for line in process.stderr)
        os.killpg(process.pid, signal.SIGINT)
        message = process.communicate(timeout=60)[1]
    assert process.returncode == 130
    assert "Finished work is kept" in message
    assert "Traceback" not in message
    assert not (tmp_path / "out" / ".stage").exists()
