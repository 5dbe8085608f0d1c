# ---
# jupyter:
#   jupytext:
#     cell_metadata_filter: tags,jupyter,-all
#     formats: ipynb,py:percent
#     notebook_metadata_filter: kernelspec,jupytext,-jupytext.text_representation.jupytext_version
#     text_representation:
#       extension: .py
#       format_name: percent
#       format_version: '1.3'
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Your places
#
# Does the model know where *your* places are? This chapter runs the study of
# [chapter 2](02_world_scale.ipynb) on any table of names and positions. With no file it takes an
# example: towns of the Pacific, on both sides of the antimeridian.

# %% tags=["parameters"]
edition = "laptop"  # smoke, laptop or paper
model = None  # a hub name or a directory; None takes the edition's
revision = None  # a hub branch, tag or commit
dtype = None  # float32, bfloat16 or float16
quantization = None  # 8bit, 4bit or none
device = None  # cuda, mps or cpu
trust_remote_code = False  # True runs code that comes with the model
compare_models = None  # other models, separated by commas
results_dir = None  # the directory for this chapter's results file
places = None  # a text table, spreadsheet, JSON, Parquet or GIS file, or a GeoNames dump
columns = None  # which of the file's columns is name, lat or lon, where that is ambiguous
template = "{name}"  # its fields are the file's columns
position = "name"  # where to read: name, name_mean or end
check = True  # False accepts a file that looks swapped or unsigned, or has places at 0, 0

# %%
from pathlib import Path

import geoworld as gw
from geoworld import earth, probing
from geoworld.figures import charts, regional, style
from geoworld.models import list_template_columns
from geoworld.places import EXAMPLE_PATH
from geoworld.publish import Chapter, format_csv, format_degrees

# %%
chapter = Chapter("14_your_places", globals(), "places", "columns", "template", "position", "check")
path, template = Path(str(places or EXAMPLE_PATH)), str(template)
table = gw.load_places(str(places or path), columns=columns, check=check)
llm = gw.load_model(**chapter.settings.model_options)
chapter.show_settings(llm.provenance, path.name)

# %% [markdown]
# ## Findings

# %% jupyter={"source_hidden": true} tags=["nbval-ignore-output"]
chapter.show_text("""
- A probe on {{ model }} misses these {{ tested }} places by a median {{ median_km.ci }}, without
  having been trained on them.
- {{ beats_centroid.finding }}
- {{ beats_baselines.finding }}
- {{ regions }}
""")

# %% [markdown]
# ## The probe
#
# Places that share a prompt cannot be told apart, so only the most populous stays or, failing that,
# the first. The folds are the file's own `split` if it has one, and otherwise five folds by name.
# We fit [three readouts](07_sharper_readouts.ipynb) at every layer, and each training set selects
# its own readout and layer.

# %%
distinct = gw.distinct_prompts(table, template, position=position, model=llm)
folds = probing.make_folds(distinct, fold_count=5, seed=chapter.seed)
residuals = gw.read_residuals(llm, distinct, template, position=position)
llm.unload()
readouts = ["latlon", "sphere", "cells"]
sweeps = probing.probe_readouts(residuals, distinct, folds, readouts)
sweep = probing.select_readout(sweeps)
chapter.record_numbers({"rows": len(table), "kept": len(distinct), "tested": (folds >= 0).sum()})

# %% jupyter={"source_hidden": true}
chapter.show_text("""
The table has {{ rows }} places, which give {{ kept }} distinct prompts; {{ tested }} are tested.
""")

# %% [markdown]
# ## Against guesses that need no model
#
# One baseline is the centroid of the training places. Another gets the same readouts as the model,
# on the letter n-grams of whatever the template tells the model. A column that the template adds,
# such as a country, also gets a lookup: the centroid of the training places with the same value.

# %%
fields = list_template_columns(template, distinct)
ngrams = probing.compute_ngram_features(distinct, fields)
ngram_sweeps = probing.probe_readouts(
    ngrams, distinct, folds, readouts, device=chapter.settings.device
)
baselines = {
    "Centroid": probing.fit_centroid_baseline(distinct, folds),
    "Letter n-grams": probing.select_readout(ngram_sweeps),
}
for field in (field for field in fields if field != "name"):
    baselines[f"Centroid by {field}"] = probing.fit_centroid_baseline(distinct, folds, by=field)

# %%
medians = {label: baseline.losses.median() for label, baseline in baselines.items()}
levels = {label: medians[label] for label in ("Centroid", "Letter n-grams")}
figure, (ax,) = style.create_panels(height=3.4)
charts.plot_layer_profile(ax, {name: s.scores for name, s in sweeps.items()}, "median_km", levels)
style.add_legend_below(figure, ax, columns=5)
chapter.show_figure("layers", figure, alt="Median error against the layer, for three readouts.")

# %% [markdown]
# **Figure.** Held-out error at every layer. The model adds something only where a curve falls below
# both grey lines. `latlon` has a seam at the antimeridian, so it does badly on places that straddle
# it.
#
# The lowest point of a curve flatters it, as it is picked on the test places. The table's figures
# are not: their layer, and in the last model row the readout too, come from the training places.

# %%
rows = {f"The model, {name}": s for name, s in sweeps.items()}
rows["The model, readout chosen"] = sweep
scores = probing.tabulate_scores(rows | baselines, r2=False)
chapter.show_table("scores", scores.reset_index(names="Guess"), "The model beside the baselines.")
chapter.record_numbers(scores.loc["The model, readout chosen"], "km")

# %%
best = min(medians, key=medians.get)
chapter.record_numbers({"centroid_km": medians["Centroid"], "baseline_km": medians[best]}, "km")
chapter.record_texts(baseline=best.lower())
for key, label in {"beats_centroid": "Centroid", "beats_baselines": best}.items():
    comparison = gw.compare_sweeps(sweep, baselines[label], groups=distinct.index)
    chapter.record_claim(key, comparison.ratio)

# %% [markdown]
# These intervals resample single places, because a regional table has too few separate clusters of
# them to decide anything by. Neighbours are missed alike, so the claims are about this table, and
# say little about other regions.
#
# ## Where it misses

# %%
predictions = sweep.selected.copy()
predictions["lat"], predictions["lon"] = earth.clip_to_globe(predictions["lat"], predictions["lon"])
worst = sweep.losses.dropna().nlargest(8).index
figure = regional.plot_prediction_maps(distinct, predictions, worst)
chapter.show_figure(
    "map", figure, alt="The places coloured by their error, and their predicted positions."
)

# %% [markdown]
# **Figure.** Above, each tested place where it is, coloured by its error. Below, where the probe
# puts them, with the worst misses numbered as in the next table. A prediction far outside the
# places' own extent is off the map.

# %%
misses = {
    "No.": range(1, len(worst) + 1),
    "Name": distinct["name"][worst],
    "Lat, lon (°)": format_degrees(distinct.loc[worst]),
    "Predicted (°)": format_degrees(predictions.loc[worst]),
    "error_km": sweep.losses[worst],
}
chapter.show_table("worst", misses, "The worst misses.")

# %% [markdown]
# ## Every prediction
#
# [Download the predictions](../book/results/14_your_places.csv), or find them as
# `14_your_places.csv` in the run's results directory. Each tested place has its own columns, then
# its predicted position, its error, and the radius of a disc that should hold 90% of such places.

# %%
if sweep.missing_radius_reason:
    regions = f"The predictions have no radius, because {sweep.missing_radius_reason}."
else:
    chapter.record_numbers({"coverage": probing.estimate_coverage(predictions)}, "share")
    regions = "The predictions' 90% regions hold {{ coverage.ci }} of the places."
chapter.record_finding("regions", regions)

# %%
rounded = predictions.round({"lat": 5, "lon": 5, "error_km": 3, "radius_km": 3}).assign(fold=folds)
chapter.attach_file(
    ".csv", format_csv(distinct.assign(**rounded.add_prefix("predicted_"))[folds >= 0])
)
chapter.save_results()

# %% [markdown]
# ## Re-run this chapter
#
# ```sh
# papermill notebooks/14_your_places.ipynb out.ipynb -p places villages.xlsx -p template "{name}, {region}"
# ```
#
# [The manual](../book/manual/places.md) lists the formats and the columns. To change the folds, the
# readouts or the baselines, open the chapter with `make lab CHAPTERS=14_your_places`.
