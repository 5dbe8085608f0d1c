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
# # Sharper readouts
#
# The plain probe asks for two numbers, in degrees, from one token. That may be a poor way to ask.
# This chapter keeps the model and gives it only the name, and changes what the ridge predicts and
# where it reads. It then attaches a region to each guess, and returns to the questions that the
# probing post left open. A better readout of one model does not make it the better model: to
# compare with the post, use [its own recipe](02_world_scale.ipynb).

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
import numpy as np
import pandas as pd

import geoworld as gw
from geoworld import earth, probing, stats
from geoworld.figures import charts, maps, style
from geoworld.publish import Chapter
from geoworld.stats import groups
from geoworld.studies import name_ambiguity, world_scale

# %%
chapter = Chapter("07_sharper_readouts", globals())
llm = gw.load_model(**chapter.settings.model_options)
chapter.show_settings(llm.provenance, earth.gazetteer.VERSION)
world = world_scale.study_world_scale(llm, chapter.sizes.cities, "The city of {name}", chapter.seed)
places, folds, continent = world.places, world.folds, world.places["continent"]
layers = sorted({probing.get_layer_at_depth(f, llm.layer_count) for f in (3 / 4, 7 / 8, 1)})
chapter.record_texts(layers=", ".join(map(str, layers)))
chapter.record_numbers({"cities": len(places)})

# %% [markdown]
# ## What to predict
#
# All three readouts are the same ridge regression, with other targets.
#
# - `latlon` predicts degrees. Longitude jumps from 180 to −180, so neighbours in the Pacific get
#   opposite targets, and doubt pulls a guess toward the mean of the map.
# - `sphere` predicts the unit vector $(\cos\phi\cos\lambda,\ \cos\phi\sin\lambda,\ \sin\phi)$ and
#   takes the direction of the result. It has no seam, and doubt shortens the vector more than it
#   turns it.
# - `cells` lays up to 256 cells over the training cities by k-means. A city's target for cell $c$
#   is proportional to $\exp(-d_c^2 / 2w^2)$, where $d_c$ is its distance from the cell and $w$ half
#   the median spacing of the cells, so the same code works inside one city. The outputs are
#   floored, squared and normalised into a probability map, and the point is the mean of the map
#   around its highest peak.
#
# **`cells` decodes non-linearly.** It can place a city whose region the model stores as a mere
# label. So it shows how much can be recovered, and not that the model's map is linear. Its
# constants, and the candidates of the next section, were set on towns under 100,000 people, which
# are not scored here.

# %% jupyter={"source_hidden": true}
chapter.show_text("""
The table below reads `The city of {name}` at the name. `latlon` is the plain probe of
[chapter 2](02_world_scale.ipynb), which chooses among all the layers inside each training set; the
other two choose among layers {{ layers }}. A better readout helps spelling too, so the letter
n-grams get each one as well.
""")

# %%
sweeps = {"latlon": world.sweep}
sweeps |= probing.probe_readouts(world.residuals, places, folds, ["sphere", "cells"], layers=layers)
ngrams = probing.compute_ngram_features(places)
ngram_sweeps = probing.probe_readouts(
    ngrams, places, folds, list(sweeps), device=chapter.settings.device
)
errors, spelling = ({key: s.losses for key, s in x.items()} for x in (sweeps, ngram_sweeps))

# %%
table = probing.tabulate_scores(sweeps, r2=False)
table["spelling_km"] = probing.tabulate_scores(ngram_sweeps, r2=False)["median_km"]
chapter.record_numbers(table, "km")
table["Ratio"] = [stats.estimate_median_ratio(errors[key], spelling[key]) for key in sweeps]
units = {"The model": "km", "Letter n-grams": "km", "Ratio": "ratio"}
table = table.set_axis(list(units), axis="columns").reset_index(names="Readout")
chapter.show_table("readouts", table, "Median out-of-fold error under each readout.", units)
chapter.record_claim(
    "sphere_helps", stats.estimate_median_ratio(errors["sphere"], errors["latlon"])
)
chapter.record_claim("cells_help", stats.estimate_median_ratio(errors["cells"], errors["latlon"]))

# %% [markdown]
# ## Where to read
#
# At the name, the model has no reason yet to bring the city's position forward. It has one when the
# next word is likely to be a region or a country. The candidates below were fixed before the run:
# four readings at each of those layers, two readings with those layers laid end to end, and three
# templates laid end to end. None tells the model anything but the name. Each fold takes the
# candidate with the least leave-one-out error on its own training cities.

# %%
prompts = {
    "At the name": ("The city of {name}", "name"),
    "Mean over the name": ("The city of {name}", "name_mean"),
    "After a comma": ("The city of {name},", "end"),
    "After “is located in”": ("The city of {name} is located in", "end"),
}
residuals = {label: gw.read_residuals(llm, places, *prompt) for label, prompt in prompts.items()}
at_name, _, comma, located = residuals.values()

# %%
candidates = {f"{label}, layer {k}": [(x, k)] for label, x in residuals.items() for k in layers}
candidates |= {
    "After a comma, those layers together": [(comma, k) for k in layers],
    "After “is located in”, those layers together": [(located, k) for k in layers],
    "Three templates together, last layer": [(x, layers[-1]) for x in (at_name, comma, located)],
}
search = gw.probe_layers(probing.Candidates(candidates), places, folds, readout="cells")
best = search.selected_with_unchecked_radii
chapter.record_numbers({"best.median_km": stats.estimate_median(search.losses)}, "km")

# %%
table = {
    "Candidate": list(candidates),
    "On training cities": search.fits.groupby("layer")["training_km"].mean(),
    "Folds that chose it": np.bincount(search.chosen["layer"], minlength=len(candidates)),
    "Out of fold": search.scores["median_km"],
}
units = {"On training cities": "km", "Folds that chose it": "count", "Out of fold": "km"}
caption = "Median error of each candidate with cells. The last column plays no part in the choice."
chapter.show_table("candidates", table, caption, units)

# %% jupyter={"source_hidden": true}
chapter.show_text("""
With that choice, the {{ cities }} cities are missed by a median {{ best.median_km.ci }}.
""")

# %%
chapter.record_claim("third_of_plain", stats.estimate_median_ratio(search.losses, errors["latlon"]))
chapter.record_claim("within_450", stats.estimate_median(search.losses))
chapter.record_claim(
    "third_of_spelling", stats.estimate_median_ratio(search.losses, spelling["cells"])
)
figure = maps.plot_continent_maps({"": best}, continent)
chapter.show_figure("map", figure, alt="A world map of cities at their predicted positions.")

# %% [markdown]
# **Figure.** Each city where the chosen reading puts it, coloured by its true continent. The cells
# lie where the training cities do, so the outline of the continents comes free. What counts is
# whether the colours are in the right places.
#
# ## How sure is each guess?
#
# Around each point we draw the disc that holds a share $q$ of that city's probability map, so a
# sharp map gets a small disc. The maps are not calibrated, so $q$ is set by conformal prediction:
# it is the least share at which 90% of the training cities fall inside their own leave-one-out
# discs. This is the jackknife form, which has no finite-sample guarantee
# [(Barber et al., 2021)](../book/references.md#barber2021), so we measure its coverage. The 90% is
# an average over cities like those in training. It need not hold in each continent, and nothing
# promises it for a new country. For that test we hold out whole countries, and choose among the
# layers of the last reading. Under such a split `probe_layers` gives no radius; here we take the
# discs all the same, to measure how far they fall short.

# %%
by_country = gw.hold_out_groups(places, "country", n_splits=5)
abroad = gw.probe_layers(
    located, places, by_country, "cells", layers=layers
).selected_with_unchecked_radii
rows = [
    [
        split,
        group,
        len(part),
        probing.estimate_coverage(part),
        stats.estimate_median(part["radius_km"]),
    ]
    for split, predictions in {"Names held out": best, "Countries held out": abroad}.items()
    for group, part in [("All cities", predictions), *predictions.groupby(continent)]
]
units = {"Count": "count", "Coverage": "share", "Median radius": "km"}
table = pd.DataFrame(rows, columns=["Split", "Cities", *units])

# %%
chapter.show_table("coverage", table, "Coverage and size of the 90% regions.", units)
chapter.record_numbers({"abroad.median_km": stats.estimate_median(abroad["error_km"])}, "km")
chapter.record_claim("calibrated", probing.estimate_coverage(best))
chapter.record_claim(
    "knows_its_doubt", stats.estimate_spearman(best["radius_km"], best["error_km"])
)
chapter.record_claim("undercovers", probing.estimate_coverage(abroad))

# %%
by_split = table.set_index("Cities").groupby("Split", sort=False)["Coverage"]
figure, (ax,) = style.create_panels(height=3.2)
series = {split: coverage.to_dict() for split, coverage in by_split}
charts.plot_intervals(ax, series, "Share of cities inside their region", reference=0.9, log=False)
style.add_legend_below(figure, ax)
chapter.show_figure(
    "coverage", figure, alt="Coverage by continent, with names and countries held out."
)

# %% jupyter={"source_hidden": true}
chapter.show_text("""
**Figure.** Coverage against the promised 0.9. The intervals treat cities as independent, which is
generous when whole countries are held out. Under that split the median error is
{{ abroad.median_km }}: cells cannot point at a place where training had no city.
""")

# %% [markdown]
# ## The post's open questions
#
# ### Oceania and Africa
#
# The post could not explain why these two stayed worse than Europe under all its controls. Oceania
# is at the edge of the map in degrees, with few cities to pull a guess that way, so its error might
# belong to the readout. If an excess survives every readout, it is more likely to belong to the
# model, though cells are also coarser where cities are sparse.

# %%
oceania, africa, europe = (continent == name for name in ("Oceania", "Africa", "Europe"))
for key, losses in {"latlon": errors["latlon"], "best": search.losses}.items():
    chapter.record_numbers({f"oceania.{key}": stats.estimate_median(losses[oceania])}, "km")
chapter.record_claim(
    "oceania_artefact", groups.estimate_ratio_change(errors["sphere"], errors["latlon"], oceania)
)
chapter.record_claim("oceania_remains", groups.estimate_group_ratio(search.losses, oceania, europe))
chapter.record_claim("africa_remains", groups.estimate_group_ratio(search.losses, africa, europe))

# %%
losses = errors | {"cells, chosen reading": search.losses}
series = {
    k: groups.tabulate_group_medians(x, continent)["median"].to_dict() for k, x in losses.items()
}
chapter.record_series(series, "km", prefix="continents.")
figure, (ax,) = style.create_panels(height=3.8)
charts.plot_intervals(ax, series, "Median error (km)")
style.add_legend_below(figure, ax, columns=4)
chapter.show_figure("continents", figure, alt="Median error by continent under each readout.")


# %%
def measure_km(a, b):
    return earth.compute_distance_km(a["lat"], a["lon"], b["lat"], b["lon"])


referents = earth.find_ambiguous_referents(gw.load_places("cities"), count=40)
pairs = earth.pair_referents(referents, places)
first, second, neighbours = (table[measure_km(*pairs[:2]) > 2000] for table in pairs)
chapter.record_numbers({"pairs": len(first)})

# %% jupyter={"source_hidden": true}
chapter.show_text("""
**Figure.** Median error by continent. The first three readouts read the same token of the same
prompt. Oceania goes from {{ oceania.latlon }} in degrees to {{ oceania.best }} with the chosen
reading.
""")

# %% [markdown]
# ### One name, two peaks

# %% jupyter={"source_hidden": true}
chapter.show_text("""
A point has to compromise between two referents, and a map does not. We take the {{ pairs }} names
of [the mixture test](05_name_ambiguity.ipynb) whose two referents are over 2,000 km apart, and fit
both probes without them. A name has *two peaks* if each referent has at least 5% of the probability
within a quarter of their distance, and more than the midpoint has. Cells near a crowded region get
some probability whatever the name, so we again compare with the larger referent's nearest uniquely
named neighbour, also held out.
""")

# %%
options = {
    "layers": layers,
    "train": ~places["name"].isin([*referents["name"], *neighbours["name"]]),
}
cells = gw.fit_probe(llm, places, *prompts["After “is located in”"], readout="cells", **options)
degrees = gw.fit_probe(llm, places, *prompts["At the name"], readout="latlon", **options)
peaks = name_ambiguity.tabulate_peaks(cells.probability_map(llm, first), first, second)
control = name_ambiguity.tabulate_peaks(cells.probability_map(llm, neighbours), first, second)

# %%
towns, nearest, rows = gw.load_places("towns"), {}, []
for readout, probe in {"cells": cells, "latlon": degrees}.items():
    predicted = probe.locate(llm, first)
    nearest[readout] = np.minimum(measure_km(predicted, first), measure_km(predicted, second))
    is_remote = [measure_km(row, towns).min() > 200 for _, row in predicted.iterrows()]
    rows.append(
        [readout, stats.estimate_median(nearest[readout]), stats.estimate_proportion(is_remote)]
    )
units = {"To the nearer referent": "km", "Over 200 km from any town": "share"}
caption = "Where shared names land. Far from any town means the sea or a wilderness."
chapter.show_table("shared", pd.DataFrame(rows, columns=["Readout", *units]), caption, units)

# %%
chapter.record_numbers({"control_peaks": stats.estimate_proportion(control["two_peaks"])}, "share")
chapter.record_claim(
    "nearer_a_referent", stats.estimate_median_ratio(nearest["cells"], nearest["latlon"])
)
chapter.record_claim("second_peak", stats.estimate_median(peaks["second"] - control["second"]))
chapter.record_claim("two_peaks", stats.estimate_proportion(peaks["two_peaks"]))

# %% jupyter={"source_hidden": true}
chapter.show_text("""
By the same rule, {{ control_peaks.ci }} of the uniquely named neighbours have two peaks.
""")

# %%
clearest = peaks[["first", "second"]].min(axis=1).drop("London").nlargest(2).index
figure, axes = maps.world_maps(rows=2, columns=2, height=4.9)
star = {"marker": "*", "s": 40, "zorder": 5, "color": "black", "label": "A referent"}
cross = star | {"marker": "X", "color": style.ORANGE, "label": "The plain probe"}
for ax, name in zip(axes, ["London", "Valencia", *clearest], strict=True):
    maps.probability(
        ax, cells.probability_map(llm, name), cells.locate(llm, name).iloc[0]
    ).set_title(name)
    maps.plot_points(ax, referents[referents["name"] == name], **star)
    maps.plot_points(ax, degrees.locate(llm, name), **cross)
style.add_legend_below(figure, axes[0])
chapter.show_figure("peaks", figure, alt="Probability maps for four shared names.")
chapter.save_results()

# %% [markdown]
# **Figure.** Probability maps; a circle's area is its cell's probability. The top two names are the
# post's. The bottom two are picked as the clearest cases of two peaks, so they are not typical.
# Look at whether the probability gathers at the stars, and at where the plain probe lands.
#
# The probes of this section are ordinary objects: [the manual](../book/manual/python.md) shows how
# to fit one, save it, and ask it about any name.
