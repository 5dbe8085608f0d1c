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
# # Controls
#
# A probe with hundreds of inputs and thousands of training cities can learn a good deal by itself.
# Names that end in *-pur* are in India, and a city is usually near others of its country. How much
# of the result needs a language model at all? Each control here could have sunk it. The probing
# post has none of them, so all the claims in this chapter are ours.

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
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import geoworld as gw
from geoworld import earth, probing, stats
from geoworld.figures import charts, style
from geoworld.models import load_untrained_model
from geoworld.publish import Chapter
from geoworld.studies import world_scale

# %%
chapter = Chapter("06_controls", globals())
llm = gw.load_model(**chapter.settings.model_options)
chapter.show_settings(llm.provenance, earth.gazetteer.VERSION)
chapter.record_numbers({"ngrams": probing.NGRAM_COUNT})
city_count, seed, device = chapter.sizes.cities, chapter.seed, chapter.settings.device

# %%
template, country_template = "The city of {name}", "In {country}, the city of {name}"
world = world_scale.study_world_scale(llm, city_count, template, seed)
named = world_scale.study_world_scale(llm, city_count, country_template, seed)
places, folds, residuals, sweep = world.places, world.folds, world.residuals, world.sweep
late_layers = [probing.get_layer_at_depth(f, llm.layer_count) for f in (1 / 2, 3 / 4, 7 / 8, 1)]

# %% [markdown]
# ## Take the model away
#
# Each control replaces one part, and keeps the folds and the rule for choosing the penalty.

# %% jupyter={"source_hidden": true}
chapter.show_text("""
- **Letter n-grams** replace the model by the {{ ngrams }} commonest runs of one to four letters in
  the names. With the country in the prompt, they also get an indicator for each country.
- **The embedding layer** has the model's vector for the name's last token, and no computation.
- **Random weights** keep the architecture and the tokenizer, and lose the training. Such a network
  still mixes a name's tokens, so it can pass spelling on. It too may choose its layer.
- **Shuffled labels** keep everything but the link between a name and its position, in the spirit of
  [Hewitt and Liang (2019)](../book/references.md#hewitt2019). Any skill here would be a leak in our
  code.
- **An MLP** with one hidden layer of 256 units replaces the linear map, at the linear probe's
  layer. It shows how much the demand for linearity costs. Its weight decay was set on towns under
  100,000 people. It is one small network, not an upper bound.
""")

# %%
ngrams = probing.compute_ngram_features(places)
untrained = world_scale.study_world_scale(
    load_untrained_model(llm, seed), city_count, template, seed
)
network = MLPRegressor(
    hidden_layer_sizes=[256], alpha=30.0, early_stopping=True, max_iter=500, random_state=seed
)
mlp = TransformedTargetRegressor(
    make_pipeline(StandardScaler(), network), transformer=StandardScaler()
)
shuffled = probing.ShuffledReadout(seed)

# %%
name_only = {
    "The probe": sweep,
    "MLP probe": probing.refit_sweep(sweep, residuals, mlp),
    "Letter n-grams": gw.probe_layers(ngrams, places, folds, device=device),
    "Embedding layer": gw.probe_layers(residuals, places, folds, layers=[0]),
    "Random weights": untrained.sweep,
    "Shuffled labels": gw.probe_layers(residuals, places, folds, shuffled, layers=late_layers),
    "Mean position": probing.fit_mean_baseline(places, folds),
}

# %%
with_country = probing.compute_ngram_features(named.places, one_hot="country")
country_given = {
    "The probe, with country": named.sweep,
    "N-grams and country": gw.probe_layers(with_country, named.places, named.folds, device=device),
    "Country centroid": probing.fit_centroid_baseline(named.places, named.folds, by="country"),
}
errors = {label: s.losses for label, s in (name_only | country_given).items()}

# %%
medians, differences = {}, {}
for group, sweeps in {"Name only": name_only, "Country given": country_given}.items():
    probe = errors[next(iter(sweeps))]
    medians[group] = {label: stats.estimate_median(errors[label]) for label in sweeps}
    differences[group] = {
        label: stats.estimate_median_difference(errors[label], probe) for label in sweeps
    }

# %%
figure, (left, right) = style.create_panels(columns=2, height=4, sharey=True)
charts.plot_intervals(left, medians, "Median error (km)")
charts.plot_intervals(right, differences, "Minus the probe's (km)", reference=0, log=False)
style.add_legend_below(figure, left)
chapter.show_figure(
    "controls", figure, alt="Median errors of the probe and its controls, and their gaps."
)

# %% [markdown]
# **Figure.** Left, each input's median out-of-fold error. Right, its gap to the probe with the same
# prompt, with an interval that resamples the same cities for both; many intervals are narrower than
# their dots. A control to the left of zero beats the probe.

# %% tags=["nbval-ignore-output"]
rows = [
    {"Input": label, "median_km": median, "Minus the probe's": differences[group][label]}
    for group in medians
    for label, median in medians[group].items()
]
chapter.show_table("controls", rows, "The same comparison in figures.", {"Minus the probe's": "km"})
chapter.record_claim(
    "mlp_gains", stats.estimate_median_ratio(errors["MLP probe"], errors["The probe"])
)

# %%
ratios = {
    "beats_spelling": ("Letter n-grams", "The probe"),
    "beats_embedding": ("Embedding layer", "The probe"),
    "needs_training": ("Random weights", "The probe"),
    "no_leak": ("Shuffled labels", "Mean position"),
    "no_model_matches": ("N-grams and country", "The probe, with country"),
}
for key, (first, second) in ratios.items():
    chapter.record_claim(key, stats.estimate_median_ratio(errors[first], errors[second]))

# %%
mean_km, ngram_km, probe_km = (
    errors[k].median() for k in ("Mean position", "Letter n-grams", "The probe")
)
chapter.record_numbers({"spelt_km": mean_km - ngram_km, "total_km": mean_km - probe_km}, "km")

# %% jupyter={"source_hidden": true}
chapter.show_text("""
{{ no_model_matches.finding }} From the name alone, the probe takes {{ total_km }} off the error of
guessing the mean; spelling takes {{ spelt_km }} off with no model.
""")

# %% [markdown]
# ## Hold out whole regions
#
# With names dealt at random, a test city almost always has neighbours in training. A model that
# knew only each city's *country*, as a label with no geometry, would then score well, because the
# probe can learn where each label lies. Holding out whole countries, blocks of the globe about
# 1,600 km across, or whole continents takes that away.
#
# A probe cannot be expected to hit a region that it has never seen, but it may still order its
# cities correctly. The *proximity error* of
# [Gurnee and Tegmark (2023)](../book/references.md#gurnee2023) measures that: for each city, the
# share of the other predictions in its test fold that lie nearer to it than its own. Zero is
# perfect and 0.5 is chance. Under these splits the layer is chosen among four, from half of the
# depth to the last. The intervals resample whole countries.

# %%
splits = {
    "Names": folds,
    "Blocks": gw.hold_out_blocks(places, n_blocks=200, n_splits=5).test_fold,
    "Countries": gw.hold_out_groups(places, "country", n_splits=5).test_fold,
    "Continents": gw.hold_out_groups(places, "continent").test_fold,
}
held_out = {}
for split, ids in splits.items():
    layers = None if split == "Names" else late_layers
    held_out[split, "The probe"] = gw.probe_layers(residuals, places, ids, layers=layers)
    held_out[split, "Letter n-grams"] = gw.probe_layers(ngrams, places, ids, device=device)
    held_out[split, "Global centroid"] = probing.fit_centroid_baseline(places, ids)

# %%
country = places["country"]
table = pd.DataFrame(list(held_out), columns=["Held out", "Input"])
table["median_km"] = [stats.estimate_median(s.losses, country) for s in held_out.values()]
proximities = {
    key: stats.estimate_mean(probing.compute_proximity_errors(s), country)
    for key, s in held_out.items()
}
table["Proximity error"] = list(proximities.values())
by_input = table.set_index("Held out").groupby("Input", sort=False)

# %%
figure, (left, right) = style.create_panels(columns=2, height=3.2, sharey=True)
distances, orders = (
    {k: rows[c].to_dict() for k, rows in by_input} for c in ("median_km", "Proximity error")
)
charts.plot_intervals(left, distances, "Median error (km)").set_ylabel("Held out")
charts.plot_intervals(right, orders, "Mean proximity error", reference=0.5, log=False).set_xlim(
    left=0
)
style.add_legend_below(figure, left)
chapter.show_figure("splits", figure, alt="Median and proximity errors under four kinds of split.")

# %% [markdown]
# **Figure.** The probe and two baselines, each trained and tested on the same folds. Look at how
# much of the probe's lead survives as the held-out regions grow. With continents held out, a city
# is ranked only against its own continent, which is a harder test of order than the rows above.

# %%
caption = "The harder splits, each with its own baselines."
chapter.show_table("splits", table, caption, {"Proximity error": "fine"})
by_name = gw.probe_layers(
    residuals, places, folds, layers=late_layers
)  # the same search on both sides
chapter.record_claim(
    "countries_harder",
    gw.compare_sweeps(held_out["Countries", "The probe"], by_name, groups="country").ratio,
)
for key, split in {"new_countries": "Countries", "new_blocks": "Blocks"}.items():
    pair = held_out[split, "Letter n-grams"], held_out[split, "The probe"]
    chapter.record_claim(key, gw.compare_sweeps(*pair, groups="country").ratio)
chapter.record_claim("new_continents", proximities["Continents", "The probe"])

# %% [markdown]
# ## How much does the probe need?
#
# If position is among the largest things that vary between cities' activations, a few principal
# components will carry it. And if the model has already arranged the cities, a few labelled ones
# will be enough to find the arrangement, whereas a probe that learns the geography itself keeps
# gaining from more. The components are fitted on training cities only, at each fold's chosen layer.

# %%
ridge, training_size = gw.RidgeProbe(device=device), int(len(places) - np.bincount(folds).max())
counts = [
    k for k in (2, 4, 8, 16, 32, 64, 128, 256, 512) if k < min(training_size, llm.hidden_size)
]
pipelines = {k: make_pipeline(PCA(k, svd_solver="covariance_eigh"), ridge) for k in counts}
by_components = {k: probing.refit_sweep(sweep, residuals, p).losses for k, p in pipelines.items()}
sizes = [training_size // 2**k for k in range(7, 0, -1) if training_size // 2**k >= 20]
by_size = {size: probing.refit_sweep(sweep, residuals, ridge, size, seed).losses for size in sizes}

# %%
figure, axes = style.create_panels(columns=2, height=3.2, sharey=True)
curves = {"Principal components": by_components, "Training cities": by_size}
for ax, (label, curve) in zip(axes, curves.items(), strict=True):
    estimates = {n: stats.estimate_median(losses) for n, losses in curve.items()}
    charts.plot_learning_curve(
        ax, estimates, label, {"The probe": probe_km, "Letter n-grams": ngram_km}
    )
    chapter.record_series({label: {n: x.value for n, x in estimates.items()}}, "km")
axes[0].set(ylabel="Median error (km)", ylim=(0, 1.08 * max(ax.dataLim.y1 for ax in axes)))
style.add_legend_below(figure, axes[0])
chapter.show_figure(
    "needs", figure, alt="Median error against principal components and training cities."
)

# %% [markdown]
# **Figure.** Median error with fewer components, and with fewer training cities. The grey lines use
# everything. Look at where each curve passes the n-grams, and at where it reaches the full probe.

# %%
if 64 in by_components:
    chapter.record_claim(
        "few_components", stats.estimate_median_ratio(by_components[64], sweep.losses)
    )
else:
    chapter.record_claim("few_components", missing_reason="the model is no wider than 64")
chapter.record_claim(
    "few_cities", stats.estimate_median_ratio(by_size[training_size // 2], sweep.losses)
)
chapter.save_results()
