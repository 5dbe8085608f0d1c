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
# # Geometry
#
# A probe shows that position can be read. It does not show what shape the representation has. This
# chapter and the next two take the standard tools of interpretability, as a lesson on what
# transformers learn sets them out, and turn each on geography, with a control. All read
# `The city of {name}` at the name.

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
from sklearn.decomposition import PCA

import geoworld as gw
from geoworld import earth, probing, stats
from geoworld.figures import charts, internals, style
from geoworld.models import load_model_set, load_untrained_model
from geoworld.probing import directions
from geoworld.publish import Chapter
from geoworld.stats import pairs
from geoworld.studies import depth_dynamics, geometry, world_scale

# %%
chapter = Chapter("11_geometry", globals())
models = load_model_set(chapter.settings.model_options, chapter.settings.compare_models)
llm, sizes, seed = models.models[models.main_name], chapter.sizes, chapter.seed
chapter.show_settings(llm.provenance, earth.gazetteer.VERSION, models=models.provenance)

# %%
template, generator = "The city of {name}", np.random.default_rng(seed)
world = world_scale.study_world_scale(llm, sizes.cities, template, seed)
places, is_train = world.places, world.folds != 0
layer = (
    gw.probe_layers(world.residuals, places, probing.keep_first_fold(world.folds))
    .chosen["layer"]
    .item()
)
sample_rows = np.sort(generator.choice(len(places), sizes.sample, replace=False))
x, sample, stack = world.residuals[:, layer], places.iloc[sample_rows], world.residuals[sample_rows]
chapter.record_numbers({"layer": layer, "sample": len(sample), "countries": sizes.countries})

# %% jupyter={"source_hidden": true}
chapter.show_text("""
Where one layer is needed it is layer {{ layer }}, which the probe chose on the training cities of
the first fold.
""")

# %% [markdown]
# ## Cosines and directions

# %% jupyter={"source_hidden": true}
chapter.show_text(r"""
The *cosine* of two activations, $u \cdot v / \lVert u \rVert \lVert v \rVert$, compares their
directions and ignores their lengths. All the cities share a large common part, which makes every
raw cosine high, so we take their mean away first. The table below uses a random sample of
{{ sample }} cities.
""")

# %%
same_country, same_continent = (pairs.match_labels(sample[key]) for key in ("country", "continent"))
masks = {
    "Same country": same_country,
    "Same continent only": same_continent & ~same_country,
    "Other continents": ~same_continent,
}
cosines = {
    "Raw": pairs.compute_cosines(stack[:, layer], centre=False),
    "Centred": pairs.compute_cosines(stack[:, layer]),
    "Centred, cities shuffled": pairs.compute_cosines(generator.permutation(stack[:, layer])),
}

# %%
means = {
    key: {label: pairs.average_pairs(c, m) for label, m in masks.items()}
    for key, c in cosines.items()
}
rows = [
    {"Pairs": label, **{key: stats.estimate_mean(means[key][label]) for key in means}}
    for label in masks
]
chapter.show_table("cosines", rows, "Mean cosine between cities.", dict.fromkeys(cosines, "score"))
excess = means["Centred"]["Same country"] - means["Centred"]["Same continent only"]
chapter.record_claim("compatriots_alike", stats.estimate_mean(excess))

# %% jupyter={"source_hidden": true}
chapter.show_text(r"""
There are two cheap ways to find the direction of a label $c$. A *logistic probe* fits
$p(c \mid h) \propto \exp(w_c \cdot h + b_c)$, and its weights $w_c$ are the direction that best
separates the label. The *difference in means* is $\bar h_c - \bar h_{\text{rest}}$, and needs no
fitting. If the model has one direction for a country, the two should agree. Fitted to the same
cities they would agree even on noise, so each gets its own half. The probe's penalty is fixed, not
tuned, and the countries are the {{ countries }} with the most cities.
""")

# %%
is_large = (
    places["country"].isin(world_scale.list_largest_countries(places, sizes.countries)).to_numpy()
)
half, is_correct, agreement = generator.random(len(places)) < 0.5, {}, {}
for column, mask in {"continent": np.ones(len(places), dtype=bool), "country": is_large}.items():
    codes = pd.factorize(places.loc[mask, column], sort=True)[0]
    for kind, labels in {"true": codes, "shuffled": generator.permutation(codes)}.items():
        key = f"{column}, {kind}"
        is_correct[key] = directions.score_logistic_probe(x[mask], labels, is_train[mask])
        agreement[key] = stats.estimate_mean(
            directions.compare_directions(x[mask], labels, half[mask])
        )

# %%
units = {"Held-out accuracy": "share", "Cosine of the two directions": "score"}
rows = [[key, stats.estimate_proportion(is_correct[key]), agreement[key]] for key in agreement]
caption = (
    "Logistic probes, and their agreement with differences in means, averaged over the labels."
)
chapter.show_table("directions", pd.DataFrame(rows, columns=["Label", *units]), caption, units)
gain = 1.0 * is_correct["country, true"] - is_correct["country, shuffled"]
chapter.record_claim("country_readable", stats.estimate_mean(gain))
excess = np.subtract(agreement["country, true"], agreement["country, shuffled"].value)
chapter.record_claim("directions_agree", tuple(excess))

# %% [markdown]
# ## Representational similarity
#
# Representational similarity analysis
# [(Kriegeskorte et al., 2008)](../book/references.md#kriegeskorte2008) fits nothing. It lists how
# unlike each pair of cities is, $D_{ij} = 1 - \cos(h_i, h_j)$, and takes the rank correlation of
# that list with another: the pairs' distances on Earth, or another layer's or model's $D$. Pairs
# share cities, so significance comes from shuffling the cities, not the pairs. Near cities also
# share a country and a style of name, so we repeat it with both partialled out.

# %%
distance_km = earth.compute_distance_km(
    sample[["lat"]], sample[["lon"]], sample["lat"], sample["lon"]
)
on_earth = pairs.rank_pairs(distance_km)
confounds = [
    pairs.rank_pairs(~same_country),
    pairs.rank_dissimilarities(probing.compute_ngram_features(sample)),
]
untrained = gw.read_residuals(load_untrained_model(llm, seed), sample, template)[:]
ranks, untrained_ranks = (
    list(map(pairs.rank_dissimilarities, s.swapaxes(0, 1))) for s in (stack, untrained)
)

# %%
series = {
    "With distance": {k: pairs.correlate_pairs(r, on_earth) for k, r in enumerate(ranks)},
    "Less country and spelling": {
        k: pairs.correlate_pairs(r, on_earth, confounds) for k, r in enumerate(ranks)
    },
    "Random weights": {
        k: pairs.correlate_pairs(r, on_earth) for k, r in enumerate(untrained_ranks)
    },
}
rho, partial_rho, _ = (values[layer] for values in series.values())
chapter.record_series(series, "fine", prefix="rsa.")
chapter.record_numbers({"rho": rho, "partial_rho": partial_rho}, "score")

# %%
figure, (left, right) = style.create_panels(columns=2, height=3.4)
internals.plot_curves(left, series, "Layer", "Rank correlation")
between_layers = pd.DataFrame(np.corrcoef(ranks)).rename_axis(index="Layer", columns="Layer")
internals.plot_heatmap(right, between_layers, "Rank correlation", vmin=0, vmax=1)
style.add_legend_below(figure, left)
chapter.show_figure("rsa", figure, alt="Similarity to the Earth by layer, and between layers.")

# %% jupyter={"source_hidden": true}
chapter.show_text("""
**Figure.** Left, how well each layer's distances follow the Earth's: {{ rho }} at the chosen layer,
and {{ partial_rho }} once country and spelling are removed. Right, each layer against each other; a
bright square is a run of layers that keep one arrangement.
""")

# %%
chapter.record_claim("mirrors_distance", pairs.compute_mantel_p(ranks[layer], on_earth, seed=seed))
chapter.record_claim(
    "beyond_country", pairs.compute_mantel_p(ranks[layer], on_earth, confounds, seed)
)
others = {"Its untrained twin": untrained_ranks[layer]}
for name, other in models.iterate_models(list(models.models)[1:]):
    same_depth = probing.get_layer_at_depth(layer / llm.layer_count, other.layer_count)
    others[name] = pairs.rank_dissimilarities(
        gw.read_residuals(other, sample, template)[:, same_depth]
    )

# %%
units = {"With this model": "score", "With the Earth": "score"}
rows = [
    [name, *(pairs.correlate_pairs(r, b) for b in (ranks[layer], on_earth))]
    for name, r in others.items()
]
table = pd.DataFrame(rows, columns=["Model", *units])
chapter.show_table("models", table, "Other models, at the same fraction of their depth.", units)
control, *trained = table["With this model"]
reason = None if trained else "this run has one model"
chapter.record_claim("models_agree", min(trained, default=np.nan) - control, reason)

# %% [markdown]
# ## A plane or a sphere?
#
# Principal components are the directions in which the cities vary most; UMAP keeps each city beside
# its nearest neighbours and gives up on long distances. Neither sees a coordinate.

# %%
shown = np.sort(generator.choice(len(places), min(2000, len(places)), replace=False))
components = PCA(4, svd_solver="covariance_eigh").fit_transform(x[shown].astype(float))
views = {
    ("PC 1", "PC 2"): components[:, :2],
    ("PC 3", "PC 4"): components[:, 2:],
    ("UMAP 1", "UMAP 2"): geometry.embed_umap(x[shown], seed)["xy"],
}
figure, axes = style.create_panels(columns=3, height=3)
for ax, (labels, xy) in zip(axes, views.items(), strict=True):
    internals.plot_embedding(ax, xy, places["continent"].iloc[shown], labels)
style.add_legend_below(figure, axes[0], columns=6, columnspacing=1, handletextpad=0)
chapter.show_figure(
    "views", figure, alt="Principal components and UMAP of the cities' activations."
)

# %% [markdown]
# **Figure.** Unsupervised views, coloured by continent. Look at whether the cities form a sheet, as
# a map would, or separate clumps, as labels would.
#
# Weekdays and months lie on circles in some models
# [(Engels et al., 2024)](../book/references.md#engels2024), and longitude might too. We predict the
# *activations* from position, $h \approx A\,f(\text{lat}, \text{lon}) + b$, under four shapes $f$:
# a flat map; a bent one, which adds $\text{lon}^2$; a cylinder, with the cosine and sine of
# longitude; and a sphere. The bent map and the cylinder have as many terms, and differ only in that
# the cylinder closes. Any code for countries, however arbitrary, can be fitted by a sphere, so we
# judge on countries held out. The control is just such a code: one random vector for each country.
# A parabola extrapolates worse than a circle whatever the data, so the cylinder has to lead by more
# than it does on that control.

# %%
lat, lon = np.radians(places[["lat", "lon"]].to_numpy().T)
shapes = {
    "Flat map": np.column_stack([lat, lon]),
    "Bent map": np.column_stack([lat, lon, lon**2]),
    "Cylinder": np.column_stack([lat, np.cos(lon), np.sin(lon)]),
    "Sphere": np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]),
}

# %%
codes = pd.factorize(places["country"], sort=True)[0]
subjects = {
    "The model": x,
    "Control: country labels": generator.normal(size=(codes.max() + 1, 64))[codes],
}
splits = {
    "Names held out": world.folds,
    "Countries held out": gw.hold_out_groups(places, "country", 5).test_fold,
}
gains = {
    (subject, split): geometry.tabulate_encoding_gains(values, shapes, folds)
    for subject, values in subjects.items()
    for split, folds in splits.items()
}

# %%
rows = [
    {"Activations": subject, "Split": split, **table.mean()}
    for (subject, split), table in gains.items()
]
caption = "The share of the activations' variance that each shape explains, out of fold."
chapter.show_table("shapes", rows, caption, dict.fromkeys(shapes, "fine"))
actual, control = (gains[subject, "Countries held out"] for subject in subjects)
chapter.record_claim("not_flat", stats.estimate_mean(actual["Sphere"] - actual["Flat map"], codes))
lead, control_lead = (table["Cylinder"] - table["Bent map"] for table in (actual, control))
chapter.record_claim("circular", stats.estimate_mean(lead - control_lead, codes))

# %%
is_capital = places["name"] == places["country_code"].map(
    earth.gazetteer.load_countries()["capital"]
)
row_indices = places.index.to_series()
capitals, others = (
    row_indices[m].groupby(places["country"]).first() for m in (is_capital, ~is_capital)
)
countries = capitals.index.intersection(others.index)
capitals, others = capitals[countries].to_numpy(), others[countries].to_numpy()
chapter.record_numbers({"pairs": len(countries)})

# %% [markdown]
# ## From a country to its capital

# %% jupyter={"source_hidden": true}
chapter.show_text(r"""
If relations are directions, then
$h_{\text{France}} + (h_{\text{Japan's capital}} - h_{\text{Japan}})$ should land on Paris. We read
`The country of {name}` for {{ pairs }} countries, add the mean offset of all the others, and take
the nearest of all our cities. A capital is often just the best-known city of its country, so the
control adds the mean offset to each country's largest *other* city, which has the change of
template but nothing of being a capital.
""")

# %%
sources = gw.read_residuals(llm, pd.DataFrame({"name": countries}), "The country of {name}")[
    :, layer
]
hits = geometry.score_analogies(sources, x, targets=capitals, examples=capitals)
control_hits = geometry.score_analogies(sources, x, targets=capitals, examples=others)
chapter.record_claim("arithmetic", stats.estimate_proportion(hits))
chapter.record_claim("capital_direction", stats.estimate_mean(1.0 * hits - control_hits))

# %% [markdown]
# ## Across depth
#
# The stream can be read as a path through the layers. We follow its length $\lVert h_\ell \rVert$,
# its step $\lVert h_\ell - h_{\ell-1} \rVert / \lVert h_\ell \rVert$, the cosine between successive
# layers, and the cities' *effective dimension* $(\sum_i \lambda_i)^2 / \sum_i \lambda_i^2$, where
# $\lambda_i$ are the variances of their principal components.

# %%
profiles = {
    "The model": depth_dynamics.tabulate_depth_profile(stack),
    "Random weights": depth_dynamics.tabulate_depth_profile(untrained),
}
titles = {
    "norm": "Length",
    "step": "Step over length",
    "cosine": "Cosine with the layer before",
    "dimension": "Effective dimension",
}
chapter.record_series(profiles["The model"][list(titles)], "fine", prefix="depth.")

# %%
figure, axes = style.create_panels(rows=2, columns=2, height=5)
for ax, (column, title) in zip(axes, titles.items(), strict=True):
    charts.plot_layer_profile(ax, profiles, column).set_ylabel(title)
style.set_log_scale(axes[0], "y")
style.add_legend_below(figure, axes[0])
chapter.show_figure("depth", figure, alt="Length, step, cosine and effective dimension by layer.")

# %% [markdown]
# **Figure.** Medians over the sample. Where the two lines differ, training made the difference. A
# dip in the effective dimension means that a few directions dominate.
#
# Does the path return after a knock? We add a random vector, half as long as the cities' spread, at
# one layer, and follow the gap to the undisturbed run. The stream grows with depth, so a knock that
# nothing corrects would shrink in proportion anyway. That is the control.

# %%
starts = [
    probing.get_layer_at_depth(fraction, llm.layer_count) for fraction in (0, 1 / 4, 1 / 2, 3 / 4)
]
paths = depth_dynamics.tabulate_recovery(
    llm, sample.head(sizes.asked), template, starts, size=0.5, seed=seed
)
end = paths[paths["start"] == starts[2]].iloc[-1]
chapter.record_claim("recovers", end["distance"] / 0.5)
chapter.record_claim("corrects", end["distance"] / end["carried"])

# %%
curves = {f"Knocked at {start}": path for start, path in paths.groupby("start")}
figure, (left, right) = style.create_panels(columns=2, height=3.2, sharey=True)
charts.plot_layer_profile(right, curves, "carried").set(title="If passed on unchanged", ylabel="")
charts.plot_layer_profile(left, curves, "distance")
left.set(title="Measured", ylabel="Gap over the cities' spread", ylim=(0, None))
style.add_legend_below(figure, left, columns=4)
chapter.show_figure("recovery", figure, alt="The gap after a perturbation, by layer.")
chapter.save_results()

# %% [markdown]
# **Figure.** A falling line on the left is recovery. It is the blocks' doing only where it falls
# faster than its twin on the right.
