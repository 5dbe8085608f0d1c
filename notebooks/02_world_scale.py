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
# # World scale
#
# Can a city's latitude and longitude be read from a language model's activations at its name, by
# one linear map? If so, how well, from which layer on, and does that beat a guess with no model?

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
from geoworld import probing, stats
from geoworld.earth import gazetteer
from geoworld.figures import charts, maps
from geoworld.publish import Chapter
from geoworld.studies import world_scale

# %%
chapter = Chapter("02_world_scale", globals())
llm = gw.load_model(**chapter.settings.model_options)
chapter.show_settings(llm.provenance, gazetteer.VERSION)
chapter.record_numbers({"parameters": llm.parameter_count})
post = chapter.quote_source("probing")

# %% [markdown]
# ## Findings

# %% jupyter={"source_hidden": true} tags=["nbval-ignore-output"]
chapter.show_text("""
- {{ linear.finding }}
- {{ beats_centroid.finding }}
- {{ city_helps.finding }}
- {{ lookup_wins.finding }}
- {{ early_rise.finding }}
- By the probing post's own recipe the error is {{ recipe.city.median_km }}, where the post reports
  {{ source.city_km }} for Llama-3.1-8B.
""")

# %% [markdown]
# ## Reading a position from a name
#
# We put each city's name in three templates, and read every layer at the name's last token. A
# *probe*, here a ridge regression, maps those activations to degrees. Each city is predicted once,
# by a probe trained on the other four of five folds. Each training set selects its own penalty and
# layer, by leave-one-out error, so the test cities have no say in either.

# %%
cities = gw.load_places("cities").iloc[: chapter.sizes.cities]
templates = {
    "bare": "{name}",
    "city": "The city of {name}",
    "country": "In {country}, the city of {name}",
}

# %%
residuals, sweeps = {}, {}
for key, template in templates.items():
    places = gw.distinct_prompts(cities, template, position="name", model=llm)
    folds = probing.make_folds(places, fold_count=5, seed=chapter.seed)
    residuals[key] = gw.read_residuals(llm, places, template, position="name")
    sweeps[key] = gw.probe_layers(residuals[key], places, folds, readout="latlon")
city, country = sweeps["city"], sweeps["country"]

# %%
positions = {"True positions": city.places, "Predicted from the name": city.selected}
figure = maps.plot_continent_maps(positions, city.places["continent"])
chapter.show_figure(
    "maps", figure, alt="Two world maps: cities at their true and predicted positions."
)

# %% [markdown]
# **Figure.** Each city where it is, and where the probe puts it from `The city of {name}` without
# having been trained on it. Colour gives the true continent. Ridge pulls a prediction that it is
# unsure of toward the mean, so a weak probe crowds the middle of the map.

# %%
scores = probing.tabulate_scores(sweeps)
layers = {key: ", ".join(map(str, np.unique(s.chosen["layer"]))) for key, s in sweeps.items()}
caption = "Out-of-fold scores. R² is the share of a coordinate's variance that the probe explains."
chapter.record_numbers(scores)
chapter.show_table(
    "headline", scores, caption, labels={"Template": templates, "Layers chosen": layers}
)

# %%
chapter.record_claim("linear", min(scores.loc["city", ["r2_lat", "r2_lon"]]))
chapter.record_claim("city_helps", gw.compare_sweeps(city, sweeps["bare"]).ratio)

# %% [markdown]
# The table's intervals resample cities. A comparison of two errors resamples a dozen regions of the
# world instead, because neighbouring cities are missed alike. A linear probe gives only a lower
# bound on what the activations hold; [other readouts](07_sharper_readouts.ipynb) can find more.
#
# ## Against guesses that need no model
#
# An error in kilometres means little alone. One baseline ignores the prompt and always guesses the
# middle of the training cities. The post's middle, near the Red Sea, fits the mean of the latitudes
# and longitudes, so we give that as well as the centroid on the sphere. The *lookup* knows the
# country and ignores the name: it guesses the centroid of that country's training cities, or the
# global centroid if there are none. It is the fair baseline for the template that names the
# country.

# %%
baselines = {
    "mean": probing.fit_mean_baseline(city.places, city.folds),
    "centroid": probing.fit_centroid_baseline(city.places, city.folds),
    "lookup": probing.fit_centroid_baseline(country.places, country.folds, by="country"),
}
errors = probing.tabulate_scores(baselines, r2=False)
chapter.record_numbers(errors["median_km"], "km")

# %%
names = {
    "mean": "Mean latitude and longitude",
    "centroid": "Global centroid, on the sphere",
    "lookup": "Centroid of the country's other cities",
}
caption = "Baselines. They depend on the cities alone, not on the model."
chapter.show_table("baselines", errors, caption, labels={"Guess": names}, quoted={"Post": "{}_km"})

# %%
chapter.record_claim("beats_centroid", gw.compare_sweeps(city, baselines["centroid"]).ratio)
chapter.record_claim("lookup_wins", gw.compare_sweeps(baselines["lookup"], country).ratio)

# %% [markdown]
# Where the lookup wins, the score with the country is no evidence that the model knows where cities
# are. Only the scores from the name alone are.
#
# ## Layer by layer
#
# At layer 0 the probe sees only the name's last token, which is often a common ending. The early
# layers have to join a name's tokens into one thing before anything known about it can be recalled.
# The post, following [Gurnee and Tegmark (2023)](../book/references.md#gurnee2023), reads its steep
# early rise that way. We state its layers as fractions of the depth, so that they apply to any
# model.

# %%
profiles = {templates[key]: sweep.scores for key, sweep in sweeps.items()}
levels = {"Global centroid": baselines["centroid"], "Country centroid": baselines["lookup"]}
figure = charts.plot_layer_profiles(profiles, {k: s.losses.median() for k, s in levels.items()})
chapter.show_figure(
    "layers", figure, alt="R² and median error against the layer, for three templates."
)

# %% [markdown]
# **Figure.** Out-of-fold scores at every layer. The gap between the templates is what context adds,
# and the grey lines are the baselines.

# %%
depths = [probing.get_layer_at_depth(fraction, llm.layer_count) for fraction in (0, 1 / 4, 5 / 8)]
start, quarter, five_eighths = (world_scale.compute_row_r2(city, layer) for layer in depths)
best = world_scale.compute_row_r2(city)
early_rise = stats.estimate_mean_ratio(quarter - start, best - start)
chapter.record_numbers({"early_rise": early_rise}, "share")
chapter.record_claim("early_rise", early_rise)

# %% [markdown]
# ## By the post's recipe
#
# The post trains on 80% of the cities, selects the penalty among the powers of ten from 1 to
# $10^6$, and reports the layer that does best on the other 20%. We take *best* to mean the highest
# mean $R^2$. This is the only table in the book whose figures can be set against the post's to
# compare the two models.

# %%
recipe = {}
for key, sweep in sweeps.items():
    folds = probing.keep_first_fold(sweep.folds)
    test = gw.probe_layers(residuals[key], sweep.places, folds, alphas=np.logspace(0, 6, 7)).scores
    recipe[key] = probing.select_best(test, -(test["r2_lat"] + test["r2_lon"])).iloc[0]
recipe = pd.DataFrame(recipe).T

# %%
quoted = {"Post: layer": "{}_layer", "Post: R²": "{}_r2", "Post: error": "{}_km"}
caption = (
    f"The post's Table 1. Left, this run; right, the post's figures for {post['model']}. The "
    "layer is picked on the test cities, so these scores are slightly optimistic."
)
chapter.record_numbers(recipe.drop(columns="layer"), prefix="recipe.")
chapter.show_table("recipe", recipe, caption, labels={"Template": templates}, quoted=quoted)

# %% [markdown]
# ## The post's other claims

# %%
later = country.chosen["layer"] - city.chosen["layer"]
claims = {
    "country_helps": gw.compare_sweeps(country, city).ratio,
    "weak_embedding": stats.estimate_mean_ratio(start, best),
    "plateau": stats.estimate_mean_ratio(five_eighths - start, best - start),
    "country_later": (later.mean(), later.min(), later.max()),
}
chapter.show_claim_table(claims, f"The post's figures are for {post['model']}.")
chapter.save_results()

# %% [markdown]
# ## Re-run this chapter
#
# ```sh
# papermill notebooks/02_world_scale.ipynb out.ipynb -p model openai-community/gpt2
# ```
#
# To change a template, the folds or the readout, open it with `make lab CHAPTERS=02_world_scale`.
# The rules of its claims are in `notebooks/02_world_scale.claims.toml`.
