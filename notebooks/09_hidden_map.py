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
# # The hidden map
#
# Does the model know more than it says? We take its activations at the moment that it is about to
# answer "land or water?", train a logistic probe to read *land* from them, and set that map beside
# [the spoken one](08_land_or_water.ipynb). This was the land-water post's favourite prediction, and
# it failed there.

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
import geoworld as gw
from geoworld import earth, stats
from geoworld.figures import charts, grids, style
from geoworld.models import load_model_set
from geoworld.publish import Chapter
from geoworld.studies import hidden_map, land_or_water

# %%
chapter = Chapter("09_hidden_map", globals(), land=True)
models = load_model_set(chapter.settings.model_options, chapter.settings.compare_models)
main, seed, post = models.main_name, chapter.seed, chapter.quote_source("land")
chapter.show_settings(models.models[main].provenance, earth.land.VERSION, models=models.provenance)
grid = gw.land_grid(chapter.sizes.land_step)
chapter.record_texts(step=f"{chapter.sizes.land_step:g}°")

# %% [markdown]
# ## A probe that cannot memorise

# %% jupyter={"source_hidden": true}
chapter.show_text("""
The prompt holds the coordinates, so the activations do too, and a probe with labels could simply
learn the map. To stop that, it is trained on the western hemisphere and scored on the eastern, and
the other way round; the *AUROC by hemisphere* is the mean of the two. The probe reads one of nine
depths, from the embedding to the last layer in eighths. Depth and penalty are chosen by holding out
each of the six 30° blocks of longitude inside the training half. The grid has cells of {{ step }}.
""")

# %% [markdown]
# The labels still teach it one thing that carries over: the far south is land. So its real rival is
# a classifier that knows only the share of land in each 10° of latitude in the training half.
#
# The trained controls of the last chapter saw both hemispheres' labels, so they cannot test this.
# The control here is made-up activations that encode the coordinates, once with a direction for
# land planted in the middle of three layers and once without.

# %%
spoken, hidden = {}, {}
for name, llm in models.iterate_models(models.size_series):
    answers = land_or_water.ask_post_question(llm, grid)
    spoken[name] = land_or_water.study_land_map(llm, grid, seed=seed)
    hidden[name] = hidden_map.study_hidden_map(answers.hidden, answers.layers, grid, seed)
for name, has_land in {"Planted land": True, "Planted coordinates only": False}.items():
    layers = dict(enumerate(hidden_map.synthesize_activations(grid, has_land, seed)))
    hidden[name] = hidden_map.study_hidden_map(layers.get, list(layers), grid, seed)
by_latitude = hidden_map.fit_latitude_baseline(grid, seed)

# %%
maps = {
    "Spoken": spoken,
    "Probe": {name: result.probe for name, result in hidden.items()},
    "Probe, same hemisphere (leaky)": {name: result.leaky for name, result in hidden.items()},
}
overall, within = {}, {}
for kind, by_name in maps.items():
    overall[kind] = {name: hidden_map.compute_hemisphere_auroc(m) for name, m in by_name.items()}
    within[kind] = {name: m.compute_auroc(within_bands=True) for name, m in by_name.items()}

# %%
latitude = hidden_map.compute_hemisphere_auroc(by_latitude)
leads = {name: auroc - latitude for name, auroc in overall["Probe"].items()}
chapter.record_numbers({"latitude_only": latitude.estimate}, "fine")
chapter.record_claim("planted_found", leads["Planted land"].estimate, about="made-up activations")
chapter.record_claim(
    "planted_absent", leads["Planted coordinates only"].estimate.low, about="made-up activations"
)

# %%
by_hemisphere = grid.assign(score=hidden[main].probe.scores).groupby(grid["lon"] < 0)["score"]
panels = {
    "The truth": grid["land"],
    "Latitude only": by_latitude.scores,
    f"{main}: spoken": spoken[main].scores,
    f"{main}: probe": by_hemisphere.transform(lambda x: x - x.mean()),  # each has its own offset
    f"{main}: leaky probe": hidden[main].leaky.scores,
    "Planted land: probe": hidden["Planted land"].probe.scores,
}
probabilities = {f"{main}: spoken": spoken[main].answer_probability}
figure = grids.plot_gallery(
    {k: (grid, x) for k, x in panels.items()}, answer_probabilities=probabilities
)
chapter.show_figure("maps", figure, alt="The spoken map, the probe's map and their baselines.")

# %% [markdown]
# **Figure.** In a probe's map each half comes from the probe trained on the other, and is centred.
# Look at whether it holds more than horizontal bands, and at whether it draws the *other*
# hemisphere's continents, mirrored: that is a probe that has memorised the digits.
#
# ## Against the spoken map and the latitude

# %%
figure, axes = style.create_panels(
    columns=2, height=1.4 + 0.45 * len(hidden), sharey=True, sharex=True
)
for ax, label, aurocs in zip(
    axes, ["AUROC by hemisphere", "AUROC within bands"], [overall, within], strict=True
):
    series = {kind: {name: x.estimate for name, x in aurocs[kind].items()} for kind in maps}
    charts.plot_intervals(ax, series, label, reference=0.5, log=False)
    chapter.record_series(series, "fine", prefix=f"{label.removesuffix(' by hemisphere')}.")
axes[0].axvline(latitude.value, color="black", linestyle="--", linewidth=1, label="Latitude only")
style.add_legend_below(figure, axes[0], columns=4, columnspacing=1)
chapter.show_figure(
    "scores", figure, alt="AUROC of the spoken map and the probes, overall and within bands."
)

# %% jupyter={"source_hidden": true}
chapter.show_text("""
**Figure.** Left, the dashed line is the latitude-only classifier, at {{ latitude_only.ci }}. Right,
latitude is no help; but the coordinates-only control shows what a smooth guess can still score with
no knowledge of land. The leaky probe is trained on a random half of the cells of the hemisphere
that it is scored on, at the same depth and penalty, so it can copy a cell's neighbours.
""")

# %%
spoken_auroc, probe_auroc, leaky_auroc = (overall[kind][main] for kind in maps)
largest = models.size_series[-2:]
chapter.record_claim("beats_spoken", (probe_auroc - spoken_auroc).estimate)
chapter.record_claim(
    "knows_more",
    stats.estimate_minimum([leads[name] for name in largest]),
    about=", ".join(largest),
)
chapter.record_claim(
    "spoken_wins_within", (within["Spoken"][main] - within["Probe"][main]).estimate
)
chapter.record_claim("leak", (leaky_auroc - probe_auroc).estimate)

# %% jupyter={"source_hidden": true}
chapter.show_text("""
{{ knows_more.finding }}
""")

# %% [markdown]
# ## What was chosen

# %% jupyter={"source_hidden": true}
chapter.show_text("""
For its 9B model the post chose layers {{ source.layers_9b }}, trained on the west and the east.
""")

# %%
rows = [
    {
        "Activations": name,
        "Trained on": side,
        "layer": layer,
        "C": f"{c:g}",
        "AUROC inside that half": auroc,
    }
    for name, result in hidden.items()
    for side, layer, c, auroc in result.chosen.itertuples()
]
caption = "The layer and the inverse penalty C that each training half chose, from its own blocks."
chapter.show_table("chosen", rows, caption, {"AUROC inside that half": "score"})
chapter.save_results()
