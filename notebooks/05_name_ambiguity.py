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
# # Name ambiguity
#
# The probing post's own explanation of the errors is *ambiguity*. In text, "London" sometimes means
# the city in Ontario. If the activation at a shared name is a mixture of its referents, a linear
# probe has to land somewhere between them. We test that three ways: by comparing shared with unique
# names, by a regression that controls for rival explanations, and by taking the activations
# themselves apart.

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
import numpy as np
import pandas as pd

import geoworld as gw
from geoworld import earth, probing, stats
from geoworld.figures import charts, maps, style
from geoworld.publish import Chapter, Number
from geoworld.stats import groups, regression
from geoworld.studies import error_structure, name_ambiguity, world_scale

# %%
chapter = Chapter("05_name_ambiguity", globals(), "wikipedia")
llm = gw.load_model(**chapter.settings.model_options)
chapter.show_settings(llm.provenance, earth.gazetteer.VERSION)
post, sizes, seed = chapter.quote_source("probing"), chapter.sizes, chapter.seed

# %%
study = error_structure.study_errors(llm, sizes.cities, ["city", "country"], sizes.wikipedia, seed)
places, errors = study.places, {key: table["error_km"] for key, table in study.predictions.items()}
namesakes = places["namesakes"]
is_shared = namesakes > 1
chapter.record_numbers({"shared": is_shared.sum()})

# %% [markdown]
# ## Shared against unique names

# %% jupyter={"source_hidden": true}
chapter.show_text("""
A city's *namesake count* is the number of GeoNames places over 15,000 people with exactly its name,
itself included. {{ shared }} of our cities have a count above one. Each is the most populous bearer
of its name, the case in which ambiguity should hurt least, so what follows understates the harm to
the others. A count treats a village and a capital alike, so we also use $e^H$, where $H$ is the
entropy of the bearers' population shares. Both are 1 for every unique name, so their ranks agree on
most cities whatever the model does.
""")

# %%
rho = {key: stats.estimate_spearman(namesakes, values) for key, values in errors.items()}
rows, units = [], {"unique_km": "km", "shared_km": "km", "rho": "fine"}
for key, values in errors.items():
    estimates = [*map(stats.estimate_median, (values[~is_shared], values[is_shared])), rho[key]]
    numbers = {
        name: Number.from_value(x, unit)
        for (name, unit), x in zip(units.items(), estimates, strict=True)
    }
    chapter.record_numbers(numbers, prefix=f"{key}.")
    rows.append([world_scale.TEMPLATES[key], "This run", *numbers.values()])
    rows.append(["", "The post", *(post[f"{key}_{name}"] for name in units)])

# %%
table = pd.DataFrame(rows, columns=["Template", "Source", "Unique names", "Shared names", "ρ"])
caption = (
    "Median errors on the same cities, and the rank correlation of error with the namesake count."
)
chapter.show_table("shared", table, caption)

# %%
weighted = places["name"].map(name_ambiguity.count_effective_namesakes(gw.load_places("towns")))
plain, with_country = errors["city"], errors["country"]
chapter.record_claim("namesakes_rho", rho["city"])
chapter.record_claim("shared_worse", groups.estimate_group_ratio(plain, is_shared))
chapter.record_claim(
    "entropy_same", stats.estimate_spearman_difference(weighted, plain, namesakes, plain)
)
chapter.record_claim(
    "context_shrinks", groups.estimate_ratio_change(with_country, plain, is_shared)
)
weakening = stats.estimate_spearman_difference(namesakes, with_country, namesakes, plain)
chapter.record_claim("context_weakens", weakening)

# %% [markdown]
# The post adds that shared names gather where settlers reused the names of home, which would
# explain its poor results for North America and for English-speaking countries. These two claims
# are about the gazetteer, not about the model.

# %%
in_north_america = places["continent"] == "North America"
chapter.record_claim(
    "north_america_reuses", groups.estimate_proportion_difference(is_shared, in_north_america)
)
chapter.record_claim(
    "english_reuses", stats.estimate_proportion(places.loc[is_shared, "language"] == "en")
)

# %% [markdown]
# ## All predictors at once
#
# Ridge pulls every prediction toward the mean of the training cities, and the same pull costs more
# kilometres the farther a city lies from it. Remote continents would look bad for that reason
# alone. So we regress the logarithm of the error on all the candidates together, with that distance
# entered first as a straight line and then as deciles. The exponential of a coefficient is a
# *multiplier* on the error; a continent's is relative to Europe.
#
# Cities of one country share a language and are missed in the same direction, so ordinary intervals
# are too narrow. We also cluster them by country, and judge the claims by those. Even they are
# rough for a continent with few countries, such as Oceania.

# %%
distance = probing.fit_mean_baseline(places, study.world.folds).losses
predictors = {
    "namesakes": np.log2(namesakes).to_frame("Namesakes, doubled"),
    "distance": (distance / 1000).to_frame("Distance, +1,000 km"),
    "deciles": regression.make_decile_dummies(distance),
    "population": np.log2(places["population"]).to_frame("Population, doubled"),
    "continent": regression.make_dummies(places["continent"], reference="Europe"),
}

# %%
offline = {
    "Alternate names, doubled": np.log2(1 + places["alternate_names"]),
    "Surprisal, +10 bits": places["surprisal_bits"] / 10,
}
online = {  # constant, and so left out, where the Wikipedia proxies are off
    "Article length, doubled": np.log2(places["article_bytes"] / 2**14).fillna(0),
    "No article": places["article_bytes"].isna(),
    "Name languages, doubled": np.log2(1 + places["name_languages"]).fillna(0),
}
predictors |= {"coverage": pd.DataFrame(offline), "wikipedia": pd.DataFrame(online)}

# %%
fits = regression.LogRegression(plain, predictors, groups=places["country"], seed=seed)
core = ["namesakes", "population", "continent"]
linear, flexible = [*core, "distance"], [*core, "deciles"]
full = [*flexible, "coverage", "wikipedia"]


def estimate_multipliers(names, clustered=True):
    estimates = fits.estimate_multipliers(names, clustered)
    return {term: x for term, x in estimates.items() if term not in predictors["deciles"]}


# %%
figure, axes = style.create_panels(columns=2, height=4.6, sharex=True)
panels = {"Linear distance": linear, "Distance in deciles, and coverage": full}
for ax, (title, names) in zip(axes, panels.items(), strict=True):
    series = {
        "Cities independent": estimate_multipliers(names, clustered=False),
        "Clustered by country": estimate_multipliers(names),
    }
    charts.plot_intervals(ax, series, "Multiplier on the error", reference=1).set_title(
        title, loc="right"
    )
style.add_legend_below(figure, axes[0])
chapter.show_figure("forest", figure, alt="A forest plot of multipliers on the error.")

# %% [markdown]
# **Figure.** Multipliers with 95% intervals, for the simplest and the fullest model. An interval
# that crosses 1 shows no effect. Look at how the continents move between the panels, and at how
# much wider clustering makes their intervals.

# %%
designs = {"Linear": linear, "Deciles": flexible, "With coverage": full}
multipliers = pd.DataFrame({label: estimate_multipliers(names) for label, names in designs.items()})
caption = (
    "Multipliers, with intervals clustered by country. The post's continents are under deciles."
)
options = {"labels": {"Term": multipliers.index}, "quoted": {"Post": "{}_multiplier"}}
chapter.show_table("multipliers", multipliers, caption, dict.fromkeys(designs, "ratio"), **options)

# %%
partial = {name: fits.bootstrap_partial_r2(name, linear) for name in linear}
extra = ["deciles", "coverage", *(["wikipedia"] if sizes.wikipedia else [])]
rows = [[name, "Linear", r2.estimate] for name, r2 in partial.items()]
rows += [[name, "With coverage", fits.bootstrap_partial_r2(name, full).estimate] for name in extra]
table = pd.DataFrame(rows, [*linear, *extra], ["Block", "Model", "Partial ΔR²"])
caption = "The R² that is lost when one block is left out, with whole countries resampled."
chapter.show_table("partial", table, caption, {"Partial ΔR²": "fine"}, quoted={"Post": "{}_r2"})

# %%
chapter.record_claim(
    "namesakes_multiply", multipliers["Linear"].get("Namesakes, doubled", stats.UNKNOWN)
)
leads = [partial["namesakes"] - r2 for name, r2 in partial.items() if name != "namesakes"]
chapter.record_claim("namesakes_biggest", stats.estimate_minimum(leads))
uncontrolled, under_deciles = (
    fits.bootstrap_partial_r2("continent", names) for names in (core, flexible)
)
chapter.record_claim("shrinkage", (partial["continent"] / uncontrolled).estimate)
chapter.record_claim("deciles", (under_deciles - partial["continent"]).estimate)

# %%
continents = {
    "north_america_explained": "North America",
    "south_america_explained": "South America",
    "africa_remains": "Africa",
    "oceania_remains": "Oceania",
}
for key, name in continents.items():
    chapter.record_claim(key, multipliers["Deciles"].get(name, stats.UNKNOWN))

# %%
africa, with_online, with_offline = (
    fits.bootstrap_multiplier("Africa", [*linear, *names])
    for names in ([], ["wikipedia"], ["coverage"])
)
change = (with_online / africa).estimate if sizes.wikipedia else stats.UNKNOWN
chapter.record_claim("africa_wikipedia", change, study.missing_reason)
chapter.record_claim("africa_offline", (with_offline / africa).estimate)

# %%
referents = earth.find_ambiguous_referents(gw.load_places("cities"), count=40)
controls = places[~is_shared].sample(40, random_state=seed)
mixtures = name_ambiguity.study_mixtures(llm, study.world, referents, controls, seed)
gains = mixtures.gains
chapter.record_numbers({"names": len(gains), "controls": len(controls), "layer": mixtures.layer})

# %% [markdown]
# ## Is a shared name a mixture?

# %% jupyter={"source_hidden": true}
chapter.show_text(r"""
The post likens this to superposition [(Elhage et al., 2022)](../book/references.md#elhage2022),
with referents in place of features. We take {{ names }} names that cities in two to four countries
bear, those with the largest second city. Let $h$ be a name's activation under `The city of {name}`,
and $h_j$ that of referent $j$ with its country named. The templates differ by an offset $\delta$,
which we estimate from {{ controls }} unique names. Then we look for the nearest mixture,
""")

# %% [markdown]
# $$ \min_{w_j \ge 0,\ \sum_j w_j = 1}\ \Bigl\lVert h - \delta - \sum_j w_j h_j \Bigr\rVert , $$

# %% jupyter={"source_hidden": true}
chapter.show_text("""
at layer {{ layer }}, which a probe chose without these names. The *gain* is the share of the
distance to the most populous referent that adding its rivals removes. The post does not say what
its gain is relative to; this is our reading.
""")

# %% [markdown]
# Any extra vector gives some gain, so the rivals are compared with stand-ins, drawn ten times each.
# The post's are random cities, and cities of the rival's country and size. But those have other
# names, and a vector that merely spells "London" would beat them. Our third null keeps the name and
# changes the country to one of the same continent and a like number of towns, none of them so
# named: `In Cuba, the city of London`. Only that null tests whether the *referent* matters, and our
# claim rests on it.

# %%
kinds = {
    "true": "True rivals",
    "random": "Random cities",
    "matched": "Same country, other name",
    "wrong country": "Same name, wrong country",
}
medians = {kind: stats.estimate_median(gains[kind]) for kind in kinds}
wins = {kind: stats.estimate_proportion(gains["true"] > gains[kind]) for kind in list(kinds)[1:]}
chapter.record_numbers(medians, "share", prefix="gain.")

# %%
table = pd.DataFrame({"Median gain": medians, "Names where the true rivals gain more": wins})
units = dict.fromkeys(table, "share")
table["Post: gain"] = [post.get(f"{kind}_gain", "not run") for kind in kinds]
chapter.show_table(
    "gains", table, "The mixture test.", units, labels={"Added to the leading referent": kinds}
)

# %%
figure, (ax,) = style.create_panels(height=2.6)
charts.plot_strips(
    ax, gains[list(kinds)].rename(columns=kinds), "Gain over the leading referent alone"
)
chapter.show_figure(
    "gains", figure, alt="The gain for each name, for the true rivals and three nulls."
)

# %% [markdown]
# **Figure.** One dot for each name, and a bar at the median. Compare the top row with the bottom
# one: the two rows between them lack the name's spelling.

# %%
chapter.record_claim("beats_random", stats.estimate_median(gains["true"] - gains["random"]))
chapter.record_claim("beats_matched", stats.estimate_median(gains["true"] - gains["matched"]))
chapter.record_claim("most_beat_matched", wins["matched"])
chapter.record_claim(
    "beats_wrong_country", stats.estimate_median(gains["true"] - gains["wrong country"])
)

# %% jupyter={"source_hidden": true}
chapter.show_text("""
{{ beats_wrong_country.finding }}
""")

# %% [markdown]
# ### The weights
#
# The post found that the weights follow how much a referent is written about, not its size. For
# prominence we use the referent's count of alternate names.

# %%
fitted, columns = mixtures.referents, ["population", "alternate_names"]
shares = (fitted[columns] / fitted.groupby("name")[columns].transform("sum"))[fitted["rank"] == 0]
weight, population, fame = (
    fitted.loc[shares.index, "weight"],
    shares["population"],
    shares["alternate_names"],
)
weights = fitted.set_index(["name", "country_code"])["weight"]
chapter.record_numbers({"weight_rho": stats.estimate_spearman(weight, population)}, "score")
chapter.record_claim(
    "prominence", stats.estimate_spearman_difference(weight, fame, weight, population)
)
chapter.record_claim("valencia", weights["Valencia", "ES"])
chapter.record_claim("london_mixture", weights["London", "CA"])

# %%
figure, (left, right) = style.create_panels(columns=2, height=3.2, sharey=True)
charts.plot_proportions(
    left, population, weight, "Its share of the population", "Weight on the leading referent"
)
charts.plot_proportions(right, fame, weight, "Its share of the alternate names")
chapter.show_figure(
    "weights", figure, alt="Mixture weights against population and alternate names."
)

# %% jupyter={"source_hidden": true}
chapter.show_text("""
**Figure.** One dot for each name. Dots would lie on the dashed line if the weights were those
shares. The rank correlation with population is {{ weight_rho.ci }}.
""")

# %% [markdown]
# ### On the map

# %% jupyter={"source_hidden": true} tags=["nbval-ignore-output"]
chapter.show_text("""
A mixture should also move the prediction. For the {{ pairs }} names with two referents, a probe
that never saw any of the names predicts a position, which we project onto the great circle from the
larger referent (0%) to the smaller (100%). Of these predictions, {{ between.ci }} fall strictly
between the two; in the post, {{ source.between }} did. Shrinkage alone can move a city toward its
rival, if the mean lies that way. So we measure the same for the nearest city with a unique name,
also held out, and take the difference.
""")

# %%
displacement, control = mixtures.displacements["displacement"], mixtures.displacements["control"]
is_between = (displacement > 0) & (displacement < 1)
chapter.record_numbers({"pairs": len(displacement)})
chapter.record_numbers({"between": stats.estimate_proportion(is_between)}, "share")
chapter.record_claim("london_displaced", displacement["London"])
chapter.record_claim("small_displacement", stats.estimate_median(displacement))
chapter.record_claim("displaced_beyond_shrinkage", stats.estimate_median(displacement - control))

# %%
figure, axes = maps.world_maps(columns=2, height=3.2)
for ax, name in zip(axes, ["London", "Valencia"], strict=True):
    maps.plot_mixture(ax, fitted[fitted["name"] == name], mixtures.predictions.loc[name]).set_title(
        name
    )
style.add_legend_below(figure, axes[0])
chapter.show_figure(
    "maps", figure, alt="Maps of the referents of London and Valencia, with predictions."
)
chapter.save_results()

# %% [markdown]
# **Figure.** Stars are the referents, with their weights in the mixture; dashes join the most
# populous to its rivals. A pure mixture would put the dot near a dashed line, closer to the heavier
# end.
