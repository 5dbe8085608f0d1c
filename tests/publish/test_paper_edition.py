"""The whole paper edition, on tiny stub models under the real models' names, at reduced sizes."""

import subprocess
import sys
from urllib.parse import quote

import pytest
from mock_web import MockWikipedia, make_names_dump, make_place_row, make_zip
from tiny import make_tokenizer, save_model

from geoworld.earth.districts import load_districts
from geoworld.publish.editions import EDITIONS, LAND_EDITIONS
from geoworld.publish.results import read_results_directory

# A kernel startup script. It keeps the sizes that select a code path: dump, wikipedia, wordings.
REDUCE_SIZES_SCRIPT = """
from dataclasses import replace
from geoworld.publish.editions import EDITIONS, LAND_EDITIONS

for editions in (EDITIONS, LAND_EDITIONS):
    paper = editions["paper"]
    path_sizes = {key: getattr(paper.sizes, key) for key in ("dump", "wikipedia", "wordings")}
    editions["paper"] = replace(paper, sizes=replace(editions["smoke"].sizes, **path_sizes))
del editions, paper, path_sizes
"""


def save_stub_models(hub_cache):
    editions = [EDITIONS["paper"], LAND_EDITIONS["paper"]]
    names = {name for edition in editions for name in (edition.model, *edition.compare_models)}
    for seed, name in enumerate(sorted(names)):
        family = {"meta-llama": "llama3", "Qwen": "qwen3_5", "google": "gemma2"}[name.split("/")[0]]
        size_labels = ["0.8B", "2B", "4B", "9B"]
        size_index = next((index for index, label in enumerate(size_labels) if label in name), 0)
        repository, commit = hub_cache / f"models--{name.replace('/', '--')}", f"{seed:040x}"
        tokenizer = make_tokenizer(adds_start=family != "qwen3_5", size=1500)
        if family == "qwen3_5":
            tokenizer.bos_token = None
        save_model(
            repository / "snapshots" / commit,
            family,
            seed,
            tokenizer=tokenizer,
            edit=lambda network: network.bfloat16(),
            intermediate_size=32 + 16 * size_index,
        )
        (repository / "refs").mkdir()
        (repository / "refs" / "main").write_text(commit)


@pytest.mark.slow
def test_paper_edition_runs_and_renders_all_chapters(tmp_path, cities, serve, monkeypatch):
    save_stub_models(tmp_path / "hub")
    startup = tmp_path / "ipython" / "profile_default" / "startup"
    startup.mkdir(parents=True)
    (startup / "reduce_sizes.py").write_text(REDUCE_SIZES_SCRIPT)
    linked = list(cities.head(400).itertuples())
    links = [
        (c.geonameid, "link", f"https://en.wikipedia.org/wiki/{quote(c.name)}") for c in linked
    ]
    london = load_districts().places.itertuples()
    dumps = {
        "/GB.zip": make_zip(
            "GB", [make_place_row(p.geonameid, p.name, p.lat, p.lon) for p in london]
        ),
        "/alternateNamesV2.zip": make_names_dump(
            links + [(c.geonameid, "fr", "x") for c in linked[::2]]
        ),
    }
    environment = {
        "IPYTHONDIR": tmp_path / "ipython",
        "HF_HUB_CACHE": tmp_path / "hub",
        "HF_ENDPOINT": serve(lambda _: (404, {}, b"")),
        "GEOWORLD_GEONAMES_URL": serve(lambda request: (200, {}, dumps[request.path])),
        "GEOWORLD_WIKIPEDIA_URL": serve(MockWikipedia({c.name: c.population for c in linked})),
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, str(value))
    command = [sys.executable, "-m", "geoworld", "build", "--edition", "paper", "--strict"]
    subprocess.run([*command, "--out", tmp_path / "book"], check=True)

    results = read_results_directory(tmp_path / "book")
    world, land = (results[name]["provenance"] for name in ("02_world_scale", "08_land_or_water"))
    assert (world["quantization"], land["dtype"], len(land["models"])) == ("8bit", "bfloat16", 7)
    assert results["15_scoreboard"]["numbers"]["chapters"]["value"] == 14
    # Only the paper edition measures these claims.
    for chapter, keys in {
        "04_error_structure": ["article_length"],
        "08_land_or_water": ["bigger_is_sharper", "post_training", "wording"],
        "10_language_symmetry": [
            "answer_word",
            "letters_restore",
            "smaller_agrees",
            "other_family",
        ],
        "11_geometry": ["models_agree"],
    }.items():
        assert None not in [results[chapter]["claims"][key]["figure"]["value"] for key in keys]
