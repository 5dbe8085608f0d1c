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
# # Scoreboard
#
# Which claims hold, and for which models? This chapter makes no claim of its own. It gathers the
# results files that the other chapters of this run wrote, sets other models' runs beside them, and
# draws [the atlas](../book/atlas.md).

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
runs = None  # results directories of other runs, separated by commas

# %%
import geoworld as gw
from geoworld import earth, probing
from geoworld.figures import atlas, charts, maps, style
from geoworld.publish import Chapter, Number, scoreboard
from geoworld.studies import atlas as atlas_study

chapter = Chapter("15_scoreboard", globals(), "runs")
other_runs = scoreboard.read_runs(runs)
llm = gw.load_model(**chapter.settings.model_options)
chapter.show_settings(llm.provenance, earth.gazetteer.VERSION)

# %%
chapters = chapter.read_other_chapters()
claims = scoreboard.tabulate_claims(chapters.values())
counts = {
    "chapters": len(chapters),
    "claims": len(claims),
    "from_source": claims["from_source"].sum(),
}
counts |= {word: (claims["Verdict"] == word).sum() for word in ("holds", "fails", "undecided")}
counts |= {"decided": claims["agrees"].notna().sum(), "agree": claims["agrees"].eq(True).sum()}
chapter.record_numbers(counts)

# %% [markdown]
# ## Every claim

# %% jupyter={"source_hidden": true}
chapter.show_text("""
This run has results for {{ chapters }} of the other fourteen chapters, with {{ claims }} claims:
{{ holds }} hold, {{ fails }} fail and {{ undecided }} are undecided. Of the {{ from_source }} that
come from a source, {{ decided }} are decided both there and here, and on {{ agree }} of those the
verdicts agree. The claims overlap and differ in weight, so these counts are no score.
""")

# %% tags=["nbval-ignore-output"]
# Each figure here is checked in its own chapter, where it can be.
caption = "Every claim. Its chapter says what is measured, and why it may be undecided."
empty = "No other chapter of this run has written to its results directory."
table = claims.drop(columns=["from_source", "agrees"])
chapter.show_table("claims", table, caption, empty=empty, record=False)

# %% [markdown]
# ## Models side by side
#
# Each figure is the median error from the name alone. *Post's recipe* is the only one that can be
# set against the probing post's. *Plain* is the same probe under five folds. *Cells* changes the
# readout, and *Sharpest* also chooses where to read. Runs are ranked together only if they used the
# same cities, data and seed, so a smaller edition gets a table of its own. To add your own run,
# pass its results directory as `runs`.

# %%
columns = {
    "Parameters": ("02_world_scale", "parameters"),
    "Post's recipe": ("02_world_scale", "recipe.city.median_km"),
    "Plain": ("02_world_scale", "city.median_km"),
    "Cells": ("07_sharper_readouts", "cells.median_km"),
    "Sharpest": ("07_sharper_readouts", "best.median_km"),
}
origins = {
    "this run": chapters.values(),
    "yours": other_runs,
    "committed": scoreboard.read_committed_runs(),
}
board = scoreboard.tabulate_models(origins, columns)

# %%
board["name"] = board["model"].str.rpartition("/")[2]
precision = board["quantization"].fillna(board["dtype"])
board["Model"] = board["name"] + " (" + precision + ", " + board["origin"] + ")"
groups = {}
for (cities, data, seed), group in board.groupby(scoreboard.COMPARABLE_COLUMNS, sort=False):
    extent = "Every city" if cities == "all" else f"The {cities:,} largest cities"
    groups[f"{extent} of {data}, seed {seed}"] = group

# %%
units = dict.fromkeys(columns, "km") | {"Parameters": "count"}
for number, (label, group) in enumerate(groups.items(), start=1):
    ranked = group.sort_values("Plain", key=lambda column: column.str[0], kind="stable")
    chapter.show_table(f"models_{number}", ranked[["Model", *units]], f"{label}.", units)

# %%
sources = [chapter.quote_source(name) for name in ("probing", "gurnee", "godey")]
rows = [{"Work": s["work"], "Model": s["model"], "Their figure": s["headline"]} for s in sources]
chapter.show_table(
    "published", rows, "Published by others, on their own places. None of these is ours."
)
post = sources[0]
published = {f"Not ours: the post's {post['model']}": (post["parameters"], post["city_error_km"])}

# %%
figure, axes = style.create_panels(rows=len(groups), height=0.9 + 3.4 * len(groups), sharex=True)
for ax, (label, group) in zip(axes, groups.items(), strict=True):
    by_name = group.set_index("name")
    errors = by_name[["Post's recipe", "Cells", "Sharpest"]]
    charts.plot_scaling(
        ax, by_name["Parameters"], errors, published if label.startswith("Every") else {}
    )
    ax.set_title(label)
style.add_legend_below(
    figure, max(axes, key=lambda ax: len(ax.get_legend_handles_labels()[1])), columns=4
)
chapter.show_figure("scaling", figure, alt="Median error against the number of parameters.")

# %% [markdown]
# **Figure.** Error against size; the tables' intervals are mostly smaller than the marks. Look at
# how far a better readout moves one model, beside how far ten times the parameters do. The models
# also differ in their training text, so this is no scaling law. The star is the post's figure, on
# its own list of cities, and belongs with the points for its recipe.
#
# ## The world, forming
#
# [The atlas](../book/atlas.md) holds every city's out-of-fold prediction at up to nine depths,
# under each template and readout. This is one path through it.

# %%
layers = sorted({probing.get_layer_at_depth(k / 8, llm.layer_count) for k in range(9)})
study = atlas_study.study_atlas(llm, chapter.sizes.cities, layers, chapter.seed)
chapter.attach_file(
    ".html", atlas.render_atlas(study.places, study.predictions, f"Where {llm.name} puts cities")
)

# %%
figure, axes = maps.world_maps(rows=2, columns=2, height=4.6)
for ax, fraction in zip(axes, (0, 1 / 8, 1 / 2, 1), strict=True):
    layer = probing.get_layer_at_depth(fraction, llm.layer_count)
    predictions = study.predictions["The city of {name}", "sphere"][layer]
    error = Number.from_value(predictions["error_km"].median(), "km")
    chapter.record_numbers({f"atlas.{fraction:g}": error})
    maps.plot_by_continent(
        ax, predictions, study.places["continent"], s=1.5 if len(predictions) > 2000 else 6
    )
    ax.set_title(f"Layer {layer}: median error {error.short}")
style.add_legend_below(figure, axes[0], columns=6, columnspacing=1, handletextpad=0)
chapter.show_figure(
    "forming", figure, alt="Four world maps of predicted positions, at increasing depth."
)
chapter.save_results()

# %% [markdown]
# **Figure.** Where the `sphere` readout puts each city from `The city of {name}`, at four depths,
# coloured by its true continent. Look at whether, and when, the colours part.
