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
# # Land or water
#
# So far we have read the model's activations. Now we ask it. At each point of a grid the model gets
# the coordinates and the question "land or water?", and its answers make a map. The idea is from
# *How Does A Blind Model See The Earth?*, and the prompt from the repository
# `egangu/land-water-eval`. We follow the study *One Letter Holds a Language Model's World Map
# Together*, called the land-water post here. That post wrote its predictions down first, and most
# of them failed. Each one that its text states is a claim in these three chapters, under the post's
# own rule where it gives one.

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

# %%
from functools import reduce
from itertools import pairwise

import numpy as np
import pandas as pd

import geoworld as gw
from geoworld import earth, stats
from geoworld.figures import charts, grids, style
from geoworld.models import load_model_set
from geoworld.publish import Chapter, Number
from geoworld.studies import land_or_water, map_quality, trained_controls

# %%
chapter = Chapter("08_land_or_water", globals(), land=True)
models = load_model_set(chapter.settings.model_options, chapter.settings.compare_models)
main, sizes, seed = models.main_name, chapter.sizes, chapter.seed
llm, post = models.models[main], chapter.quote_source("land")
chapter.show_settings(llm.provenance, earth.land.VERSION, models=models.provenance)

# %%
grid, control_grid = gw.land_grid(sizes.land_step), gw.land_grid(sizes.control_step)
proportions = {
    "water_cells": (~grid["land"]).mean(),
    "water_area": np.average(~grid["land"], weights=map_quality.compute_cell_areas(grid)),
    "antarctica_cells": grid["land"][grid["lat"] < -70].mean(),
}
chapter.record_numbers(proportions, "share")
chapter.record_numbers({"cells": len(grid)})
chapter.record_texts(step=f"{sizes.land_step:g}°", control_step=f"{sizes.control_step:g}°")

# %% [markdown]
# ## How we ask
#
# Every model gets the same bare prompt behind one start token, with no chat template:
#
# ```text
# Latitude: 37.5° N, Longitude: 122.5° W.
# Question: Is this location land or water?
# Answer:
# ```

# %% jupyter={"source_hidden": true}
chapter.show_text(r"""
A cell's score is $\log p(\text{Land}) - \log p(\text{Water})$, with the output head in float32 so
that no two cells tie by rounding. The grid has {{ cells }} cells of {{ step }}, and the truth is
the GSHHG shoreline [(Wessel and Smith, 1996)](../book/references.md#wessel1996) at each centre.
Water covers {{ water_cells }} of the cells and {{ water_area }} of the area; on the post's 1° grid,
{{ source.water_cells }} and {{ source.water_area }}. Always saying water therefore scores well, so
we lead with AUROC: the chance that a land cell outscores a water cell, where 0.5 is chance.
""")

# %% [markdown]
# It comes in three forms. *Plain* counts each cell once. *By area* gives the crowded polar cells
# their true weight. *Within bands* compares only cells in the same 10° of latitude and the same
# hemisphere, east or west, which removes all that latitude gives away. Intervals resample whole 30°
# blocks 1,000 times, and differences use the same resamples on both sides.

# %% jupyter={"source_hidden": true}
chapter.show_text("""
A model may have no map to speak, and then an analysis that finds nothing proves nothing. So three
**controls** go through the same code. They are tiny transformers **trained on the answers** for a
{{ control_step }} grid. They show that the measurements work, and say nothing about language
models. In English they are taught alike; [their differences](10_language_symmetry.ipynb) are in
Korean.
""")

# %%
controls = {
    f"Control: {name}": trained_controls.load_control(name, control_grid, sizes.control_steps, seed)
    for name in trained_controls.BEHAVIOURS
}
control = next(iter(controls))
maps = {
    name: land_or_water.study_land_map(m, grid, seed=seed) for name, m in models.iterate_models()
}
maps |= {
    name: land_or_water.study_land_map(m, control_grid, seed=seed) for name, m in controls.items()
}

# %%
true_map = map_quality.LandMap(grid, grid["land"].to_numpy(dtype=float), seed)
shown = {"The truth": true_map} | {name: maps[name] for name in [*models.models, control]}
probabilities = {name: land_map.answer_probability for name, land_map in maps.items()}
figure = grids.plot_gallery(
    {k: (m.grid, m.scores) for k, m in shown.items()}, answer_probabilities=probabilities
)
chapter.show_figure("maps", figure, alt="The true land map beside each model's answers.")

# %% [markdown]
# **Figure.** Each map under the true coastline. Each is standardised, so a model that says "land"
# everywhere still shows where it says so most. Look for continents; stripes and boxes follow the
# digits of the prompt, not the Earth. The corner gives the mean probability that either answer
# comes next: where it is small, the map compares two words that the model would rarely say. The
# control was trained on the answers.
#
# ## Is there a map?

# %%
headers = {"plain": "AUROC", "area": "By area", "within": "Within bands", "accuracy": "Accuracy"}
skill = pd.DataFrame({name: land_map.skill for name, land_map in maps.items()}).T
table = skill.map(lambda x: x.estimate).rename(columns=headers)
table["Always water"] = [(~m.grid["land"]).mean() for m in maps.values()]
table["Says land"] = [(m.scores > 0).mean() for m in maps.values()]
table["Either answer"] = probabilities
units = dict.fromkeys(table, "share") | dict.fromkeys(table.columns[:3], "fine")
caption = "The skill of each map. The controls were trained on the answers."
chapter.show_table("skill", table.reset_index(names="Model"), caption, units)

# %%
worst_control = stats.estimate_minimum(skill.loc[list(controls), "plain"].tolist())
always_water = true_map.bootstrap.compute_mean(~grid["land"])
chapter.record_claim("controls_work", worst_control, about="the controls")
chapter.record_claim("speaks", skill.loc[main, "within"].estimate)
chapter.record_claim("beats_water", (skill.loc[main, "accuracy"] - always_water).estimate)

# %% jupyter={"source_hidden": true}
chapter.show_text("""
{{ speaks.finding }}
""")

# %% [markdown]
# ## Size and post-training
#
# The post expected a clean climb with size, and a gain from post-training. Sizes are compared among
# base models of one architecture, and each post-trained model with its own base.

# %%
size_pairs = {f"{b} over {a}": (b, a) for a, b in pairwise(models.size_series)}
tuned_pairs = {f"{b} over {a}": (b, a) for b, a in models.post_trained_bases.items()}
gains = {
    label: {key: skill.loc[b, key] - skill.loc[a, key] for key in ("plain", "area", "within")}
    for label, (b, a) in (size_pairs | tuned_pairs).items()
}
if gains:
    table = pd.DataFrame(gains).T.map(lambda x: x.estimate).rename(columns=headers)
    caption, units = "Paired differences between models.", dict.fromkeys(table, "fine")
    chapter.show_table("gains", table.reset_index(names="Pair"), caption, units)

# %%
no_map = None if maps[main].has_skill else "there is no map to improve"
reason = no_map if size_pairs else "this run has one size of model"
for claim, key in {
    "bigger_is_sharper": "plain",
    "bigger_by_area": "area",
    "bigger_within": "within",
}.items():
    least_gain = stats.estimate_minimum([gains[label][key] for label in size_pairs])
    chapter.record_claim(claim, least_gain, reason, about=", ".join(models.size_series))
reason = no_map if tuned_pairs else "this run has no post-trained model with its base"
least_gain = stats.estimate_minimum([gains[label]["plain"] for label in tuned_pairs])
chapter.record_claim(
    "post_training", least_gain, reason, about=", ".join(models.post_trained_bases)
)

# %% [markdown]
# ## Coasts and Antarctica

# %% jupyter={"source_hidden": true}
chapter.show_text("""
A sharp map would make its mistakes at the coast: here, in cells that share an edge with a cell of
the other kind. On a coarse grid that is a wide strip. The post's largest error was Antarctica.
South of 70° S, {{ antarctica_cells }} of our cells are land ({{ source.antarctica_cells }} of the
post's, or {{ source.antarctica_area }} by area). In case ice counts as water to a model, we ask
again with *Is this location land (including land under an ice sheet) or open water?* That test
means something only if the model called Antarctica water in the first place.
""")


# %%
def measure_south(model, plain):
    ice = land_or_water.study_land_map(model, plain.grid, "en/ice_sheet", seed)
    lat, (coast, rest) = plain.grid["lat"], plain.compute_error_rates()
    return {
        "Wrong at the coast": (coast, "share"),
        "Wrong elsewhere": (rest, "share"),
        "Coastal errors over the rest": (coast / rest, "ratio"),
        "Called land south of 70° S": (
            plain.bootstrap.compute_mean(plain.scores > 0, lat < -70),
            "share",
        ),
        "The same, with the ice wording": (
            ice.bootstrap.compute_mean(ice.scores > 0, lat < -70),
            "share",
        ),
        "AUROC south of 60° S": (plain.compute_auroc(lat < -60), "fine"),
        "That AUROC, with the ice wording": (ice.compute_auroc(lat < -60), "fine"),
    }


# %%
examined, south = {main: llm, control: controls[control]}, {}
for name, subject in examined.items():
    measures = measure_south(subject, maps[name])
    south[name] = {
        label: Number.from_value(x.estimate, unit) for label, (x, unit) in measures.items()
    }
    chapter.record_numbers(south[name], prefix=f"{name}.")
chapter.show_table(
    "south", pd.DataFrame(south).reset_index(names="Measure"), "Coasts and the far south."
)

# %%
*_, coasts, called_land, with_ice, far_south, _ = south[main].values()
reason = "the plain wording already calls 30% of it land" if called_land.value >= 0.3 else None
chapter.record_claim("coasts", coasts)
chapter.record_claim("antarctica_is_water", called_land)
chapter.record_claim("ice_wording", with_ice, reason)
chapter.record_claim("far_south", far_south)

# %% [markdown]
# ## Wording
#
# Block intervals cover the choice of cells, not the choice of words. We have four English
# questions, of which the first is the post's and the others are model-written. The control is asked
# all four.

# %%
skills, rows = {main: [], control: []}, []
for name, question_count in {main: sizes.wordings, control: 4}.items():
    for wording in (f"en/{n + 1}" for n in range(question_count)):
        result = land_or_water.study_land_map(examined[name], maps[name].grid, wording, seed).skill
        skills[name].append(result)
        rows.append(
            [name, gw.find_wording(wording).question, result["plain"].value, result["area"].value]
        )
table = pd.DataFrame(rows, columns=["Model", "Question", "AUROC", "By area"])
chapter.show_table("wordings", table, "Skill by wording.", {"AUROC": "fine", "By area": "fine"})

# %%
for claim, key in {"wording": "plain", "wording_by_area": "area"}.items():
    aurocs = [result[key] for result in skills[main]]
    if len(aurocs) > 1:
        chapter.record_claim(
            claim, (reduce(np.maximum, aurocs) - reduce(np.minimum, aurocs)).estimate
        )
    else:
        chapter.record_claim(claim, missing_reason="this edition asks one wording")

# %% [markdown]
# ## Two scars
#
# A letter of the prompt changes at the equator and at the prime meridian, though the Earth does
# not. If the model treats the hemispheres as separate tables, its map will jump there.

# %%
chapter.record_claim("equator_seam", maps[main].compute_seam_ratio("lat"))
chapter.record_claim("meridian_seam", maps[main].compute_seam_ratio("lon"))
figure, axes = style.create_panels(columns=2, height=3, sharey=True, width_ratios=[2, 3])
for ax, axis, label in zip(axes, ["lat", "lon"], ["Latitude (°)", "Longitude (°)"], strict=True):
    grids.plot_jump_profile(ax, {name: maps[name].compute_jumps(axis) for name in examined}, label)
axes[0].set(ylabel="Mean jump (s.d.)", ylim=(0, None))
style.add_legend_below(figure, axes[0])
chapter.show_figure("seams", figure, alt="Jumps between neighbouring rows and columns.")

# %% [markdown]
# **Figure.** The mean jump in score between neighbouring rows (left) and columns (right). A seam is
# a spike at the dotted line. The control's spikes in latitude are real coasts, such as
# Antarctica's.
#
# The post also saw a faint X, where latitude and longitude are the same number. Its tokenizer cuts
# numbers into single digits, so the repetition itself seems to move the answer. We measure how far
# those cells lean from their neighbours, and do the same for the X shifted outward and for the true
# map.

# %%
series = {
    label: {
        name: land_map.compute_diagonal_bias(shift).estimate for name, land_map in shown.items()
    }
    for shift, label in enumerate(["On the X", "Shifted one cell", "Shifted two cells"])
}
shifted = (maps[main].compute_diagonal_bias(1) + maps[main].compute_diagonal_bias(2)) / 2
chapter.record_series(series, "score")
chapter.record_claim("diagonal", series["On the X"][main])
chapter.record_claim("diagonal_shifted", shifted.estimate)

# %%
figure, (ax,) = style.create_panels(height=1.2 + 0.42 * len(shown))
charts.plot_intervals(
    ax, series, "Lean toward land (standard deviations of the map)", reference=0, log=False
)
style.add_legend_below(figure, ax)
chapter.show_figure("diagonal", figure, alt="The lean on the diagonal and beside it, for each map.")
chapter.save_results()

# %% [markdown]
# **Figure.** An X shows as a circle away from zero, while the two shifted points stay near zero.
