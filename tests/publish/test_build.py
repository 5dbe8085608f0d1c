"""The `geoworld build` command."""

import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from geoworld.files import lock_path
from geoworld.publish.cli import main
from geoworld.publish.results import parse_estimate, read_results_directory

ROOT = Path(__file__).parents[2]


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_chapter_builds_offline_and_failed_build_changes_nothing(tmp_path, llama, capsys):
    output_directory = tmp_path / "my book"
    (output_directory / "book" / "results").mkdir(parents=True)
    (output_directory / ".geoworld-build").touch()
    (output_directory / "book" / "results" / "02_world_scale.json").write_text("of another run")
    command = [
        "build",
        "--out",
        str(output_directory),
        "--edition",
        "smoke",
        "--chapter",
        "01_setup",
    ]
    main([*command, "--model", str(llama), "--strict"])

    html = output_directory / "_build" / "html"
    assert str(html / "index.html") in capsys.readouterr().out
    assert [path.name for path in (html / "notebooks").iterdir()] == ["01_setup.html"]
    results = sorted(path.name for path in (output_directory / "book" / "results").iterdir())
    assert results == ["01_setup.json", "02_world_scale.json"]
    page = (html / "notebooks" / "01_setup.html").read_text(encoding="utf-8")
    assert "tiny llama" in page
    assert str(llama.parent) not in page
    assert "Our copy lists 6,183," in page
    assert "Fig. 1.1" in page
    assert "Table 1.1" in page
    asset_urls = re.findall(r'<(?:script|img|link)\b[^>]*\b(?:src|href)="([^"?#]+)', page)
    assert any("tex-svg" in url for url in asset_urls)
    assert [url for url in asset_urls if not (html / "notebooks" / url).exists()] == []

    expected_files = read_files(output_directory)
    with pytest.raises(SystemExit, match=r"01_setup failed.*neither a directory nor a model"):
        main([*command, "--model", "./no/such/model"])
    assert read_files(output_directory) == expected_files


def test_build_rejects_nonempty_directory_without_manifest(tmp_path):
    (tmp_path / "thesis.tex").write_text("user content")
    with pytest.raises(SystemExit, match="did not make"):
        main(["build", "--out", str(tmp_path)])
    assert read_files(tmp_path) == {tmp_path / "thesis.tex": b"user content"}


def test_unknown_chapter_error_lists_valid_chapters(tmp_path):
    with pytest.raises(SystemExit, match="01_setup, 02_world_scale"):
        main(["build", "--out", str(tmp_path), "--chapter", "world"])


def test_build_rejects_locked_output_directory(tmp_path):
    (tmp_path / ".geoworld-build").touch()
    with lock_path(tmp_path / ".stage"), pytest.raises(SystemExit, match="Another build"):
        main(["build", "--out", str(tmp_path)])


def test_invalid_parameter_fails_before_other_chapters_run(tmp_path, llama, capfd):
    command = ["build", "--out", str(tmp_path / "out"), "--model", str(llama)]
    with pytest.raises(SystemExit, match="Did you mean 'places'"):
        main([*command, "-p", "place", "x.csv"])
    with pytest.raises(SystemExit, match=r"14_your_places failed.*neither a file"):
        main([*command, "-p", "places", "x.csv"])
    assert "01_setup" not in capfd.readouterr().err


def start_build(launcher, output_directory, model, *chapters):
    command = [
        *launcher,
        "-m",
        "geoworld",
        "build",
        "--out",
        output_directory,
        "--edition",
        "smoke",
    ]
    return subprocess.Popen(
        [*command, "--model", model, *(f"--chapter={name}" for name in chapters)]
    )


@pytest.mark.slow
def test_concurrent_and_torchrun_builds_match_serial(tmp_path, llama, monkeypatch, torchrun):
    def run_builds(name, *launchers):
        monkeypatch.setenv("GEOWORLD_CACHE", str(tmp_path / f"{name} cache"))
        directories = [tmp_path / f"{name} {index}" for index in range(len(launchers))]
        builds = [
            start_build(launcher, output_directory, llama, "02_world_scale")
            for launcher, output_directory in zip(launchers, directories, strict=True)
        ]
        assert [build.wait() for build in builds] == [0] * len(builds)
        numbers = [
            read_results_directory(path)["02_world_scale"]["numbers"] for path in directories
        ]
        return [[parse_estimate(number)[0] for number in run.values()] for run in numbers]

    (expected,) = run_builds("serial", [sys.executable])
    concurrent = run_builds("concurrent", [sys.executable], [sys.executable])
    for actual in concurrent + run_builds("torchrun", torchrun):
        assert actual == pytest.approx(expected, rel=1e-4, nan_ok=True)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_builds_all_chapters(tmp_path, llama, monkeypatch, source):
    """Install into a new virtual environment that shares only this one's dependencies."""
    environment = tmp_path / "my environment"
    venv.create(environment)
    python, site = environment / "bin" / "python", next(environment.glob("lib/*/site-packages"))
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    pip = [python, "-m", "pip", "--quiet"]
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
    package = next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    subprocess.run([*pip, "install", "--no-deps", "--ignore-installed", package], check=True)
    conflicting_kernel = tmp_path / "jupyter" / "kernels" / "python3"
    conflicting_kernel.mkdir(parents=True)
    (conflicting_kernel / "kernel.json").write_text(
        '{"argv": ["false"], "display_name": "", "language": ""}'
    )
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    monkeypatch.setenv("GEOWORLD_CACHE", str(llama.parent / "cache for both installs"))
    monkeypatch.chdir(tmp_path)

    code = "import geoworld; print(geoworld.__file__)"
    assert subprocess.check_output([python, "-c", code], text=True).startswith(str(site))
    sources = {path.name for path in ROOT.glob("notebooks/[0-9]*") if path.suffix != ".ipynb"}
    assert {path.name for path in site.glob("geoworld/_book/notebooks/[0-9]*")} == sources
    command = [environment / "bin" / "geoworld", "build", "--edition", "smoke", "--out", "my book"]
    subprocess.run([*command, "--strict"], check=True)
    html = tmp_path / "my book" / "_build" / "html"
    assert len(list(html.glob("notebooks/*.html"))) == 15
    assert (html / "_static" / "atlas.html").exists()
    assert "SmolLM2-1.7B" in (html / "notebooks" / "15_scoreboard.html").read_text("utf-8")
