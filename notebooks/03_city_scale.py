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
# # City scale
#
# Knowing each city's country would explain most of the last chapter. Is there anything finer? We
# ask twice: inside one city, where every place has the same country, and inside each country, once
# its centroid is taken away.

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
city = "London"  # any town over 15,000 people; "London, Canada" picks a namesake
dump = None  # packaged, download, or the path of a GeoNames country dump
radius_km = None  # take every place this near the centre

# %%
import geoworld as gw
from geoworld import earth, probing, stats
from geoworld.figures import charts, style
from geoworld.publish import Chapter
from geoworld.studies import city_scale, world_scale

chapter = Chapter("03_city_scale", globals(), "city", "dump", "radius_km")
districts = earth.load_districts(city, chapter.sizes.dump, radius_km)
llm = gw.load_model(**chapter.settings.model_options)
chapter.show_settings(llm.provenance, districts.source)
post = chapter.quote_source("probing")

# %%
places = gw.distinct_prompts(districts.places, "{name}", position="name", model=llm)
chapter.record_numbers({"places": len(places), "dropped": places.attrs["dropped"]})
chapter.record_texts(city=districts.city["name"], extent=districts.extent)

# %% [markdown]
# ## Inside one city

# %% jupyter={"source_hidden": true}
chapter.show_text("""
This run takes the {{ places }} distinctly named places of {{ city }} that lie {{ extent }}, after
dropping {{ dropped }} that repeat a name. The post took the {{ source.london_names }} of Greater
London from GeoNames' full dump, which the `paper` edition also uses. The packaged gazetteer lists
only places with a recorded population, and a circle is not a city's boundary, so compare each probe
with its own baseline and not with the other's kilometres.
[De Sabbata et al. (2025)](../book/references.md#desabbata2025) found structure below the scale of a
country in single neurons; the question here is whether a linear map can read it.
""")

# %% [markdown]
# The post's prompt is `{name}, London`, read at the name. We add two readings in which the model
# has seen the city by the time that it is read. All use the same five folds, with the layer chosen
# inside each training set.

# %%
prompts = {
    "post": ("{name}, {city}", "name"),
    "end": ("{name}, {city}", "end"),
    "prefix": ("In {city}, {name}", "name"),
}
study = city_scale.study_city(llm, places, prompts, chapter.seed)
sweeps, centroid, too_few = study.sweeps, study.centroid.losses, study.missing_reason
errors = {key: sweep.losses for key, sweep in sweeps.items()}

# %%
scores = probing.tabulate_scores(sweeps)
chapter.record_numbers(scores)
scores.loc["centroid"] = ["", "", stats.estimate_median(centroid)]
chapter.record_numbers({"centroid_km": scores.loc["centroid", "median_km"]}, "km")
labels = {
    key: f"{template}, read at the {position}" for key, (template, position) in prompts.items()
}
scores["Post, in London"] = [
    f"{post['london_km']}, R² {post['london_r2']}",
    "",
    "",
    post["london_baseline_km"],
]
readings = {"Reading": labels | {"centroid": "The centroid"}}
chapter.show_table("readings", scores, "Out-of-fold scores inside the city.", labels=readings)
chapter.record_claim("inside_city", stats.estimate_median_ratio(errors["post"], centroid), too_few)

# %%
figure, axes = style.create_panels(columns=3, height=3.2, sharex=True, sharey=True)
panels = {
    "True positions": places,
    "From {name}, {city}": sweeps["post"].selected,
    "From In {city}, {name}": sweeps["prefix"].selected,
}
for ax, (title, positions) in zip(axes, panels.items(), strict=True):
    charts.plot_local_positions(ax, positions, places).set_title(title)
axes[0].set_ylabel("North of the centroid (km)")
style.add_legend_below(figure, axes[0], columns=4)
chapter.show_figure(
    "maps", figure, alt="True and predicted positions of the places inside the city."
)

# %% [markdown]
# **Figure.** The places where they are, and where the probe puts them when it reads at the name.
# Colour gives the true quarter of the city. A probe with nothing to read collapses to the centroid;
# one that reads position spreads out and keeps the colours apart.
#
# ### What the post's prompt can and cannot do

# %% jupyter={"source_hidden": true} tags=["nbval-ignore-output"]
chapter.show_text("""
A causal model computes each token from the tokens before it. So `, London` cannot reach a read at
the name, and the post's city probe in fact saw the bare name. To show this, we run the whole prompt
and measure how far the last layer's vector at the name moves from that of the name alone. The
suffix moves it by {{ suffix_change }} of its length, at the median, and the same words put first by
{{ prefix_change }}. Whatever the suffix does is rounding, or the rare name whose last character
merges with the comma into one token.
""")

# %%
suffix, prefix = (
    city_scale.measure_context_effect(llm, places, prompts[key][0]) for key in ("post", "prefix")
)
changes = {
    "suffix_change": stats.estimate_median(suffix),
    "prefix_change": stats.estimate_median(prefix),
}
chapter.record_numbers(changes, "share")
chapter.record_claim("suffix_is_unseen", stats.estimate_median_ratio(suffix, prefix))
for key in ("end", "prefix"):
    chapter.record_claim(
        f"{key}_helps", stats.estimate_median_ratio(errors[key], errors["post"]), too_few
    )

# %% [markdown]
# ### Layer by layer
#
# The post's London probe went on improving after its world probe had levelled off. It guessed that
# rare names take more layers to resolve.

# %%
depths = [probing.get_layer_at_depth(fraction, llm.layer_count) for fraction in (1, 5 / 8)]
last, earlier = (sweeps["post"].predictions[layer]["error_km"] for layer in depths)
chapter.record_claim("keeps_improving", stats.estimate_median_ratio(last, earlier), too_few)

# %%
profiles = {labels[key]: sweep.scores for key, sweep in sweeps.items()}
figure, (ax,) = style.create_panels(height=3.4)
charts.plot_layer_profile(ax, profiles, "median_km", {"The centroid": centroid.median()})
ax.set(yscale="linear", ylim=(0, None if too_few else 1.1 * ax.dataLim.y1))
style.add_legend_below(figure, ax, columns=2)
chapter.show_figure("layers", figure, alt="Median error against the layer, for three readings.")

# %% [markdown]
# **Figure.** Out-of-fold error at every layer. Look at whether any curve leaves the centroid's
# line, and from which layer on.
#
# ## Inside each country
#
# Few cities are written about as much as London. To ask everywhere at once, we go back to the
# world's cities under `In {country}, the city of {name}`, and subtract each country's centroid from
# both the true and the predicted positions. A probe that knew only the country would leave no
# correlation between the two. Centroids are taken on the sphere, so Russia and Fiji come out right,
# and the intervals resample whole countries.

# %%
template = "In {country}, the city of {name}"
world = world_scale.study_world_scale(llm, chapter.sizes.cities, template, chapter.seed)
within = city_scale.study_countries(world.sweep)
for axis, correlation in within.correlations.items():
    chapter.record_claim(f"within_{axis}", correlation)

# %%
countries = within.countries
probe_wins = countries["probe_km"] < countries["lookup_km"]
chapter.record_numbers({"countries": len(countries), "countries_won": probe_wins.sum()})
chapter.record_texts(winners=", ".join(countries.index[probe_wins]) or "none")

# %% jupyter={"source_hidden": true}
chapter.show_text("""
A correlation can be real and still too weak to be of use. Of the {{ countries }} countries with 30
cities or more, the probe beats the centroid of the country's training cities in {{ countries_won }}
({{ winners }}). The post's probe did so in {{ source.winners }}.
""")

# %%
figure, (ax,) = style.create_panels(height=4)
charts.plot_country_errors(ax, countries)
style.add_legend_below(figure, ax)
chapter.show_figure("sizes", figure, alt="Probe and lookup errors against the country's area.")

# %% [markdown]
# **Figure.** Each country's median error, for the probe and for the lookup, against its area. The
# lookup's error has to grow with the country. If the probe's stays level, it can win only where the
# country is wider than its own noise. Countries in which it wins are named.

# %%
ratios = countries["probe_km"] / countries["lookup_km"]
chapter.record_claim("everywhere", stats.estimate_proportion(countries["correlation"] > 0))
chapter.record_claim("rarely_wins", stats.estimate_proportion(probe_wins))
chapter.record_claim("size_decides", stats.estimate_spearman(countries["area_km2"], ratios))

# %%
units = {
    "Cities": "count",
    "Probe": "km",
    "Lookup": "km",
    "Correlation": "score",
    "Area (km²)": "count",
}
table = countries[["n", "probe_km", "lookup_km", "correlation", "area_km2"]]
table = table.sort_values("area_km2", ascending=False).set_axis(list(units), axis="columns")
caption = (
    "Every country with 30 cities or more, the largest first: median errors, and the mean of the "
    "east-west and north-south correlations inside it."
)
chapter.show_table("countries", table.reset_index(names="Country"), caption, units)
chapter.save_results()
