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
# # Superposition
#
# There are far more places, languages and regions than the residual stream has dimensions. The
# *superposition hypothesis* is that a model stores them as directions that overlap a little, and
# gets away with it because few are active at once. If so, single neurons are the wrong unit, and a
# sparse dictionary should find better ones.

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
from scipy.stats import spearmanr
from sklearn.decomposition import PCA
from sklearn.metrics import r2_score

import geoworld as gw
from geoworld import earth, probing, stats
from geoworld.figures import internals, maps, style
from geoworld.models import has_neurons, read_neurons
from geoworld.publish import Chapter
from geoworld.stats import pairs, spatial
from geoworld.studies import sparse_features, superposition, world_scale

# %%
chapter = Chapter("12_superposition", globals())
llm = gw.load_model(**chapter.settings.model_options)
chapter.show_settings(llm.provenance, earth.gazetteer.VERSION)
sizes, seed, generator = chapter.sizes, chapter.seed, np.random.default_rng(chapter.seed)

# %%
template, layer = "The city of {name}", probing.get_layer_at_depth(7 / 8, llm.layer_count)
world = world_scale.study_world_scale(llm, sizes.cities, template, seed)
places, x = world.places, world.residuals[:, layer]
chapter.record_numbers({"layer": layer, "width": llm.hidden_size, "countries": sizes.countries})

# %% jupyter={"source_hidden": true}
chapter.show_text("""
We look at layer {{ layer }}, fixed beforehand at seven eighths of the depth.
""")

# %% [markdown]
# ## Room for directions
#
# Only $d$ directions in $d$ dimensions can be exactly orthogonal. But the cosine of two random ones
# has a spread of $1/\sqrt d$, so among $n$ of them the worst overlap is only about
# $\sqrt{4 \ln n / d}$. The number that fit under a given overlap grows exponentially with the
# width.
#
# Whether a network uses that room depends on sparsity. The toy model of
# [Elhage et al. (2022)](../book/references.md#elhage2022) squeezes 20 features through 5
# dimensions, $\hat x = \text{ReLU}(W^\top W x + b)$, and is trained to give them back. A feature
# counts as stored if its column of $W$ is at least 0.7 long. The control has no ReLU, and so no way
# to clip small interference away.

# %%
dimensions, densities = [2**k for k in range(3, 13)], [1, 0.3, 0.1, 0.03, 0.01]
worst = {
    "Measured": {
        d: np.abs(superposition.sample_random_overlaps(1000, d, seed)).max() for d in dimensions
    },
    "Control: the formula": {d: min(1, np.sqrt(4 * np.log(1000) / d)) for d in dimensions},
}
stored = {}
for label, relu in {"With the ReLU": True, "Control: linear": False}.items():
    norms = superposition.train_toy_model(densities, 20, 5, relu, seed)["norms"]
    stored[label] = dict(zip(densities, (norms >= 0.7).sum(axis=1), strict=True))

# %%
chapter.record_claim("toy_superposes", stored["With the ReLU"][0.01] / 5, about="the toy model")
chapter.record_claim("toy_needs_relu", stored["Control: linear"][0.01] / 5, about="the toy model")
figure, (left, right) = style.create_panels(columns=2, height=3.2)
internals.plot_curves(left, worst, "Width", "Worst cosine among 1,000").legend()
internals.plot_curves(right, stored, "Share of features active", "Features stored").legend()
right.set(ylim=(0, 21), yticks=range(0, 21, 5))
for ax in (left, right):
    style.set_log_scale(ax, "x")
chapter.show_figure(
    "room", figure, alt="Overlap against width, and features stored against density."
)

# %% jupyter={"source_hidden": true}
chapter.show_text("""
**Figure.** Left, the worst overlap among a thousand random directions; this model's width is
{{ width }}. Right, the toy model: anything above 5 is superposition.
""")

# %% [markdown]
# ## Interference between countries

# %% jupyter={"source_hidden": true}
chapter.show_text("""
When two stored directions overlap, each raises a ghost of the other. We take the
difference-in-means direction of each of the {{ countries }} countries with the most cities. A mean
over few cities is noisy, and noise lies along the directions in which all cities vary, so the fair
control is the same calculation with shuffled labels.
""")

# %%
countries = world_scale.list_largest_countries(places, sizes.countries)
codes, classes = countries.get_indexer(places["country"]), np.arange(len(countries))
actual, shuffled = (
    probing.directions.compute_mean_differences(x, labels, classes)
    for labels in (codes, generator.permutation(codes))
)
cosines, control = (pairs.compute_cosines(vectors, centre=False) for vectors in (actual, shuffled))
overlaps = [pairs.average_pairs(np.abs(matrix)) for matrix in (cosines, control)]
chapter.record_claim("countries_interfere", stats.estimate_median_ratio(*overlaps))

# %%
lat, lon = earth.compute_group_centroids(places, "country").loc[countries].to_numpy().T
distance_km = earth.compute_distance_km(lat[:, None], lon[:, None], lat, lon)
rhos = [
    spearmanr(cosines[c, classes != c], distance_km[c, classes != c]).statistic for c in classes
]
chapter.record_claim("neighbours_overlap", stats.estimate_mean(rhos))

# %%
samples = {
    "Countries": superposition.compute_overlaps(actual),
    "Shuffled labels": superposition.compute_overlaps(shuffled),
    "Random directions": superposition.sample_random_overlaps(
        len(countries), llm.hidden_size, seed
    ),
}
figure, (ax,) = style.create_panels(height=2.8)
internals.plot_histograms(ax, samples, "Cosine between two directions", "pairs").legend()
chapter.show_figure(
    "interference", figure, alt="Distributions of cosines between country directions."
)

# %% [markdown]
# **Figure.** A tail to the right is countries that share much of a direction. If those are
# neighbours, the overlap is structure that the model wants, and not a cost of packing.
#
# ## Single neurons

# %% jupyter={"source_hidden": true} tags=["nbval-ignore-output"]
chapter.show_text(r"""
Following [De Sabbata et al. (2025)](../book/references.md#desabbata2025), we score each of that
block's {{ neurons }} MLP neurons by Moran's $I = \sum_{ij} w_{ij} z_i z_j / \sum_i z_i^2$, where
$z$ is its centred activity and $w_{ij}$ is $1/8$ for each city's eight nearest neighbours. It is
near 0 for noise and near 1 for a smooth map. With so many neurons some will score by luck, so a
neuron passes only if it beats what the *best* neuron reaches in 95% of shuffles of the cities.
{{ coherent }} pass. {{ units }}
""")

# %%
no_neurons = None if has_neurons(llm, layer) else "this block has no single layer of neurons"
neurons = x if no_neurons else read_neurons(llm, places, template, layer)
coherence = spatial.compute_morans_i(neurons, places, seed)
substitute = "This block has no single layer of neurons, so the axes of the residual stream stand in for them."
chapter.record_texts(
    units=substitute if no_neurons else "A neuron is read after its activation and any gate."
)
chapter.record_numbers({"neurons": neurons.shape[1]})
chapter.record_numbers({"coherent": coherence["significant"].mean()}, "share")
chapter.record_claim("coherent_neurons", coherence["significant"].sum(), no_neurons)

# %%
best, top_count = coherence["I"].nlargest(50).index, max(18, len(places) // 100)
skews = ((neurons[:, best] - neurons[:, best].mean(axis=0)) ** 3).sum(axis=0)
is_active = sparse_features.mark_top_rows(
    neurons[:, best] * np.sign(skews), top_count
)  # a gate can be negative
region_counts = spatial.count_regions(is_active, places)
null_counts = spatial.count_regions(generator.permuted(is_active, axis=0), places)
chapter.record_numbers({"by_chance": stats.estimate_proportion(null_counts > 1)}, "share")
chapter.record_numbers({"top": top_count})

# %%
figure, axes = maps.world_maps(rows=3, columns=2, height=6.3)
for ax, neuron, mask in zip(axes, best, is_active.T, strict=False):
    maps.plot_activity(ax, places, mask, f"Neuron {neuron}: I = {coherence['I'][neuron]:.2f}")
style.add_legend_below(figure, axes[0], markerscale=2)
chapter.show_figure("gallery", figure, alt="Maps of the six most spatially coherent neurons.")

# %% jupyter={"source_hidden": true}
chapter.show_text("""
**Figure.** The six most coherent neurons, each with its {{ top }} most active cities. Look for a
neuron with patches on different continents.

A neuron that serves unrelated things is *polysemantic*. For the fifty most coherent, we count the
separate clusters among their most active cities. Cities cluster by themselves: {{ by_chance.ci }}
of random sets of that size have two regions or more. And distant regions can be related, by a
language for one, so this is an upper bound.
""")

# %%
chapter.record_claim("polysemantic", stats.estimate_proportion(region_counts > 1), no_neurons)
towns = gw.load_places("towns").drop_duplicates("name")
towns = towns[~towns["name"].isin(gw.load_places("cities")["name"])].head(sizes.sae_towns)
chapter.record_numbers({"towns": len(towns)})

# %% [markdown]
# ## A sparse autoencoder

# %% jupyter={"source_hidden": true}
chapter.show_text(r"""
A sparse autoencoder looks for the model's own directions, with no labels. Ours keeps the $k = 16$
largest of $z = W_e (h - \bar h) + b$, and rebuilds $\hat h = \bar h + \sum_j z_j d_j$ from twice as
many unit directions $d_j$ as the stream is wide
[(Gao et al., 2024)](../book/references.md#gao2024). It is trained on {{ towns }} towns of under
100,000 people, and every figure below is on the cities, none of whose names it saw. The control is
the same number of principal components, 16, which every city has to share.
""")

# %%
x_train = gw.read_residuals(llm, towns, template)[:, layer]
autoencoder = sparse_features.train_sparse_autoencoder(
    x_train, 2 * llm.hidden_size, 16, sizes.sae_steps, seed, chapter.settings.device
)
scores, pca = autoencoder.compute_scores(x), PCA(16, svd_solver="covariance_eigh").fit(x_train)
pca_r2 = r2_score(x, pca.inverse_transform(pca.transform(x)), multioutput="variance_weighted")

# %% tags=["nbval-ignore-output"]
# Top-k training amplifies rounding, so the last digits of this cell differ between processors.
units = {
    "Variance explained": "share",
    "By 16 components": "share",
    "Features active (L0)": "score",
    "Dead features": "share",
}
table = pd.DataFrame(
    [[scores["explained"], pca_r2, scores["l0"], scores["dead"]]], columns=list(units)
)
caption = "The sparse autoencoder on held-out cities. A dead feature fires on none of them."
chapter.show_table("sae", table, caption, units)
chapter.record_claim("sae_fits", scores["explained"])

# %%
activity = autoencoder.encode(x)
activity = activity[:, (activity > 0).sum(axis=0) >= 10]
counts = (activity > 0).sum(axis=0)
sampled = neurons[:, generator.integers(neurons.shape[1], size=len(counts))]
masks = {
    "Sparse features": activity > 0,
    "Neurons": sparse_features.mark_top_rows(np.abs(sampled - np.median(sampled, axis=0)), counts),
    "Random directions": sparse_features.mark_top_rows(
        x @ generator.normal(size=(llm.hidden_size, len(counts))), counts
    ),
}
locality = {label: spatial.compute_morans_i(mask, places, seed) for label, mask in masks.items()}

# %% tags=["nbval-ignore-output"]
units = {"Count": "count", "Mean Moran's I": "fine", "Pass the corrected test": "share"}
rows = [
    [k, len(t), stats.estimate_mean(t["I"]), stats.estimate_proportion(t["significant"])]
    for k, t in locality.items()
]
caption = "Each feature that fires on ten cities or more, beside a random neuron and a random direction cut to the same number of cities."
chapter.show_table("locality", pd.DataFrame(rows, columns=["Units", *units]), caption, units)
feature_i, neuron_i, random_i = (table["I"] for table in locality.values())
chapter.record_claim(
    "more_local_than_neurons", stats.estimate_mean(feature_i - neuron_i), no_neurons
)
chapter.record_claim("more_local_than_random", stats.estimate_mean(feature_i - random_i))

# %%
figure, axes = maps.world_maps(rows=4, columns=2, height=8.6)
for ax, (feature, score) in zip(axes, feature_i.nlargest(8).items(), strict=False):
    names = pd.Series(activity[:, feature], places["name"]).nlargest(3).index
    maps.plot_activity(ax, places, activity[:, feature] > 0, f"I = {score:.2f}: {', '.join(names)}")
style.add_legend_below(figure, axes[0], markerscale=2)
chapter.show_figure("features", figure, alt="Maps of the eight most local sparse features.")
chapter.save_results()

# %% [markdown]
# **Figure.** The eight most local features, with every city on which each fires and the three on
# which it fires most. They are the best cases, not typical ones. Look at whether a feature follows
# a border, a language or an ending of the name.
