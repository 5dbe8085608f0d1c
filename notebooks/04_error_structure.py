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
# # Error structure
#
# Which cities does the probe get wrong? The natural guess is *coverage*: the less that is written
# about a place, the worse the model locates it. The probing post tested that guess and rejected it.
# We repeat each test on the out-of-fold errors under `The city of {name}`, with the layer chosen on
# training cities. The comparisons here take one variable at a time and treat cities as independent;
# [the next chapter](05_name_ambiguity.ipynb) does neither.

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
wikipedia = None  # True fetches the post's coverage proxies, which needs the network

# %%
import pandas as pd

import geoworld as gw
from geoworld import stats
from geoworld.earth import gazetteer
from geoworld.figures import charts, maps, style
from geoworld.publish import Chapter
from geoworld.stats import groups
from geoworld.studies import error_structure, world_scale

# %%
chapter = Chapter("04_error_structure", globals(), "wikipedia")
llm = gw.load_model(**chapter.settings.model_options)
chapter.show_settings(llm.provenance, gazetteer.VERSION)
post, sizes, templates = chapter.quote_source("probing"), chapter.sizes, world_scale.TEMPLATES
study = error_structure.study_errors(
    llm, sizes.cities, list(templates), sizes.wikipedia, chapter.seed
)
places, errors = study.places, study.predictions["city"]["error_km"]

# %%
figure, (ax,) = maps.world_maps(height=4.6)
maps.plot_by_error(ax, places, errors)
chapter.show_figure("map", figure, alt="A world map of cities, coloured by the probe's error.")

# %% [markdown]
# **Figure.** Every city at its true position, coloured by its out-of-fold error; darker is worse.
# Look for whole regions that are dark, and at whether they are the thinly written-about ones or
# simply the ones far from the middle of the data.
#
# ## By continent

# %%
continent = places["continent"]
table = groups.tabulate_group_medians(errors, continent).set_axis(["median_km", "Cities"], axis=1)
chapter.record_numbers(table["median_km"], "km", prefix="continent.")
options = {
    "labels": {"Continent": table.index},
    "quoted": {"Post: error": "{}_km", "Post: cities": "{}_n"},
}
caption = "Median error by continent, the best first."
chapter.show_table("continents", table, caption, {"Cities": "count"}, **options)

# %%
europe, mainland = continent == "Europe", continent[continent != "Oceania"]
chapter.record_claim(
    "europe_best", groups.estimate_ratio_to_extreme(errors, continent, "Europe", highest=False)
)
for key, name in {"africa_worse": "Africa", "south_america_worse": "South America"}.items():
    chapter.record_claim(key, groups.estimate_group_ratio(errors, continent == name, europe))
second = groups.estimate_ratio_to_extreme(
    errors[mainland.index], mainland, "North America", highest=True
)
chapter.record_claim("north_america_second", second)
chapter.record_claim(
    "oceania_worst", groups.estimate_ratio_to_extreme(errors, continent, "Oceania", highest=True)
)

# %% [markdown]
# ## Population and language
#
# If coverage drove the error, large cities and English-speaking countries would be placed best. The
# post does not list its English-speaking countries. For its claim we take those whose first
# language in GeoNames is English, which include India and Nigeria. The table below also gives a
# narrower set: Australia, Canada, Ireland, New Zealand, the United Kingdom and the United States.

# %%
is_english = places["language"] == "en"
masks = {
    "English listed first": is_english,
    "All other countries": ~is_english,
    "The narrower set": places["country_code"].isin(["AU", "CA", "IE", "NZ", "GB", "US"]),
}
rows = [[label, stats.estimate_median(errors[mask]), mask.sum()] for label, mask in masks.items()]
table = pd.DataFrame(
    rows, ["english", "other_languages", "narrow"], ["Countries", "median_km", "Cities"]
)
chapter.show_table(
    "english", table, "Median error by language.", {"Cities": "count"}, quoted={"Post": "{}_km"}
)

# %%
chapter.record_claim("english", groups.estimate_group_ratio(errors, is_english))
chapter.record_claim("population", stats.estimate_spearman(places["population"], errors))

# %% [markdown]
# ## Three cities
#
# The post makes its point with London, among the most described places on Earth, against two cities
# of Ecuador. Single cities illustrate; with another split their errors would differ.

# %%
examples = places[places["name"].isin(["London", "Quito", "Cuenca"])]
table = pd.DataFrame({templates[key]: p["error_km"] for key, p in study.predictions.items()})
table = table.loc[examples.index].set_axis(examples["name"])
quoted = {"Post: no country": "{}_bare_km", "Post: with it": "{}_country_km"}
caption, units = "The error of single cities under each template.", dict.fromkeys(table, "km")
chapter.show_table("examples", table, caption, units, labels={"City": table.index}, quoted=quoted)

# %%
london, *ecuador = table[templates["country"]].reindex(["London", "Quito", "Cuenca"])
absent = "this edition's cities lack one of the three" if len(examples) < 3 else None
chapter.record_claim("london", london / pd.Series(ecuador).max(skipna=False), absent)

# %%
figure, (ax,) = maps.world_maps(height=4.1)
maps.plot_misses(
    ax, examples, {templates[key]: study.predictions[key] for key in ("city", "country")}
)
style.add_legend_below(figure, ax)
chapter.show_figure("examples", figure, alt="A map that joins three cities to their predictions.")

# %%
has_article = places["article_bytes"].notna()
chapter.record_texts(
    wikipedia="They need the network and are off in this run, so their claims are undecided. The "
    "paper edition, or the parameter wikipedia, turns them on."
    if study.missing_reason
    else f"This run found articles for {has_article.sum():,} of its {len(places):,} cities."
)

# %% [markdown]
# **Figure.** Stars are true positions, and dots are predictions. The post's probe put London out in
# the Atlantic. Look at the direction of each miss, and at how much the country repairs.
#
# ## Closer measures of coverage
#
# Nobody can count a place's mentions in a training set that they do not have, so all of these are
# proxies. Two need no network. One is the number of alternate names that GeoNames records, which
# grows with a city's fame abroad. The other, which the post lacks, asks the model itself: the
# *surprisal* $-\log_2 p(\text{name} \mid \text{The city of})$. It is low for a name that the model
# has often read, but it also grows with the name's length, and a name that is common for other
# reasons, such as Nice, will look well covered.

# %% jupyter={"source_hidden": true}
chapter.show_text("""
The post's own proxies are the length of the English Wikipedia article that GeoNames links to,
whether there is one, and the number of languages with a name for the city. {{ wikipedia }}
""")

# %%
proxies = {
    "Population (thousands)": (places["population"] / 1000, True),
    "Alternate names": (places["alternate_names"], False),
    "Surprisal of the name (bits)": (places["surprisal_bits"], False),
}
figure, axes = style.create_panels(columns=3, height=2.8, sharey=True)
for ax, (label, (values, is_log)) in zip(axes, proxies.items(), strict=True):
    charts.plot_trend(ax, groups.tabulate_binned_medians(errors, values), label, is_log)
axes[0].set(ylabel="Median error (km)", ylim=(0, 1.08 * max(ax.dataLim.y1 for ax in axes)))
chapter.show_figure("proxies", figure, alt="Median error against three proxies for coverage.")

# %% [markdown]
# **Figure.** Median error, with its interval, in up to eight groups of about equal size. If
# coverage drives the error, the first two lines fall and the third rises.

# %%
chapter.record_claim("alternate_names", stats.estimate_spearman(places["alternate_names"], errors))
chapter.record_claim("surprisal", stats.estimate_spearman(places["surprisal_bits"], errors))
for key, column in {"article_length": "article_bytes", "name_languages": "name_languages"}.items():
    chapter.record_claim(key, stats.estimate_spearman(places[column], errors), study.missing_reason)
chapter.record_claim(
    "no_article", groups.estimate_group_ratio(errors, ~has_article), study.missing_reason
)
chapter.save_results()
