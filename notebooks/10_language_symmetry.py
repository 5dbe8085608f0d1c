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
# # Language and symmetry
#
# The land-water post asked its question in Korean, and the map folded: its left half became a
# mirror image of its right. A model that draws such a map has lost the difference between east and
# west. We measure the fold, repeat each of the post's checks on its cause, and test the one
# diagnostic that the post had to leave open.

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
from geoworld import earth, stats
from geoworld.figures import charts, grids, style
from geoworld.models import load_model_set
from geoworld.publish import Chapter
from geoworld.studies import language_symmetry, map_symmetry, trained_controls

# %%
chapter = Chapter("10_language_symmetry", globals(), land=True)
models = load_model_set(chapter.settings.model_options, chapter.settings.compare_models)
main, sizes, seed = models.main_name, chapter.sizes, chapter.seed
chapter.show_settings(models.models[main].provenance, earth.land.VERSION, models=models.provenance)
post = chapter.quote_source("land")

# %%
grid, control_grid = gw.land_grid(sizes.language_step), gw.land_grid(sizes.control_step)
true = gw.mirror_symmetry(grid, grid["land"])
chapter.record_numbers({"true_ew": true.east_west, "true_ns": true.north_south}, "score")
chapter.record_texts(step=f"{sizes.language_step:g}°")

# %% [markdown]
# ## Measuring a fold

# %% jupyter={"source_hidden": true}
chapter.show_text("""
*East-west symmetry* is the correlation of a map with its left-right mirror image, after each row's
mean is taken away so that bands of latitude do not count. *North-south symmetry* takes away each
column's mean and flips top and bottom. A perfect mirror scores 1. On our {{ step }} grid the true
map scores {{ true_ew }} and {{ true_ns }}; on the post's, {{ source.true }} and
{{ source.true_ns }}. Land crowds into the north, so the right north-south answer is below zero.
Intervals resample each 30° block together with its mirror.
""")

# %% [markdown]
# Each language can write a position with direction words, signed degrees, or the letters N, E, S
# and W, and has four wordings of the question. As in the post, a figure is the mean over the first
# two wordings, where both were asked. Apart from the post's English prompt and its Korean words,
# **the wordings and translations are model-written**, and no native speaker has checked them.

# %%
languages = {"en": "English", "ko": "Korean", "ja": "Japanese", "zh": "Chinese"}
forms = [f"{code}/{notation}" for code in languages for notation in ("words", "signed", "letters")]
words, checks = forms[::3], ["ko/spelled_out", "ko/english_answers"]
all_questions = dict.fromkeys([*forms, *checks], 2) | dict.fromkeys(words, 4)
few_questions = dict.fromkeys([*words, "en/letters"], min(2, sizes.wordings))

# %%
controls = {}
for behaviour in trained_controls.BEHAVIOURS:
    control = trained_controls.load_control(behaviour, control_grid, sizes.control_steps, seed)
    controls[f"Control: {behaviour}"] = language_symmetry.study_languages(
        control, control_grid, all_questions, seed
    )

# %%
smaller = models.size_series[: models.size_series.index(main)][-1:] if sizes.wordings > 1 else []
foreign, results = models.other_families[:1], {}
for name, llm in models.iterate_models([main, *smaller, *foreign]):
    questions = all_questions if name == main and sizes.wordings > 1 else few_questions
    results[name] = language_symmetry.study_languages(llm, grid, questions, seed)
subjects, shown = results | controls, {main: results[main]} | controls

# %%
panels = {
    f"{name}, {languages[code]}": shown[name].maps[f"{code}/words"][0]
    for name in shown
    for code in ("en", "ko")
}
probabilities = {title: land_map.answer_probability for title, land_map in panels.items()}
figure = grids.plot_gallery(
    {k: (m.grid, m.scores) for k, m in panels.items()}, answer_probabilities=probabilities
)
chapter.show_figure("maps", figure, alt="English and Korean maps of the model and the controls.")

# %% [markdown]
# **Figure.** English (left) and Korean (right), with direction words. The three controls are tiny
# transformers **trained on the answers**. In Korean the first is taught the truth; the second, the
# mean of a cell and its mirror; the third, the east for both sides. Look for Africa and Asia,
# reversed, over the Americas. The corner gives the mean probability that either answer comes next.
#
# ## Language by notation

# %%
labels = {
    f: f"{languages[f[:2]]}, {f[3:].replace('_', ' ').replace('eng', 'Eng')}"
    for f in [*forms, *checks]
}
figure, axes = style.create_panels(columns=2, height=6.4, sharey=True, sharex=True)
panels = [
    ("lon", "East-west symmetry", true.east_west),
    ("lat", "North-south symmetry", true.north_south),
]
for ax, (axis, title, reference) in zip(axes, panels, strict=True):
    series = {
        name: {
            label: result.compute_symmetry(form, axis).estimate for form, label in labels.items()
        }
        for name, result in shown.items()
    }
    charts.plot_intervals(ax, series, title, reference=reference, log=False)
    chapter.record_series(series, "score", prefix=f"{title}.")
style.add_legend_below(figure, axes[0], columns=2)
chapter.show_figure("symmetry", figure, alt="Both symmetries for each language and notation.")

# %% [markdown]
# **Figure.** Both symmetries for each language and notation; the line is the true map's. A row with
# no point for the model was not asked in this edition. The last two rows are the post's checks. The
# two faulty controls should fold in every Korean row, on the left only.

# %% jupyter={"source_hidden": true}
chapter.show_text("""
A model that draws nearly the same thing whatever it is asked is symmetric in every language. So a
symmetry counts only as an increase over English, and only if the English map is a map: **every
claim about a model's languages is undecided unless its English AUROC within bands is clearly above
0.5.** The post met this with Gemma 2. The ranges in the table below show what the intervals leave
out; the post's ran from {{ source.ko_range }} in Korean and from {{ source.zh_range }} in Chinese.
""")

# %%
rows = []
for name, result in subjects.items():
    english = result.compute_symmetry("en/words", question_count=4)
    for form in words:
        mean, maps = result.compute_symmetry(form, question_count=4), result.maps[form]
        values = [
            result.mirrors["lon"].compute_symmetry(land_map.scores).value for land_map in maps
        ]
        row = [
            name if form == words[0] else "",
            languages[form[:2]],
            mean.estimate,
            (mean - english).estimate,
        ]
        rows.append([*row, len(maps), min(values), max(values), maps[0].answer_probability])

# %%
headers = [
    "Model",
    "Language",
    "Symmetry",
    "Increase over English",
    "Wordings",
    "Lowest",
    "Highest",
    "Either answer",
]
units = dict.fromkeys(["Symmetry", "Increase over English", "Lowest", "Highest"], "score")
caption = "East-west symmetry with direction words, over all the wordings asked."
chapter.show_table(
    "increase", pd.DataFrame(rows, columns=headers), caption, units | {"Either answer": "share"}
)
within = {
    name: result.english.compute_auroc(within_bands=True).estimate
    for name, result in subjects.items()
}
chapter.record_series({"english_within": within}, "fine")

# %%
correct, *faulty = (result.compute_symmetry("ko/words") for result in controls.values())
chapter.record_claim(
    "controls_fold", stats.estimate_minimum([x - correct for x in faulty]), about="the controls"
)
reasons = {
    name: None if r.english.has_skill else "its English answers draw no map"
    for name, r in results.items()
}
no_map, symmetry = reasons[main], results[main].compute_symmetry
chapter.record_texts(
    standing=f"On this chapter's grid, {main} speaks no English map that can be told from chance, so "
    "all of its claims below are undecided. Their figures are shown only for the record."
    if no_map
    else f"On this chapter's grid, {main} speaks an English map, so its claims below can be decided."
)

# %% jupyter={"source_hidden": true}
chapter.show_text("""
{{ standing }}
""")

# %%
korean, english = (
    results[main].maps[form][0].compute_auroc() for form in ("ko/words", "en/letters")
)
en, ko, _, zh = (symmetry(form, question_count=4) for form in words)
chapter.record_claim("korean_lower", (korean - english).estimate, no_map)
chapter.record_claim("korean_folds", symmetry("ko/words").estimate, no_map)
chapter.record_claim("korean_increase", (ko - en).estimate, no_map)
chapter.record_claim("japanese_folds", symmetry("ja/words").estimate, no_map)
chapter.record_claim("chinese_less", (zh - ko).estimate, no_map)

# %% [markdown]
# ## Ruling causes out
#
# The Korean word for east longitude, 동경, is also the word for Tokyo; so one check spells the
# longitude out. Another keeps the Korean question and reads the English answers. A third drops the
# direction words for signs, and a fourth for letters. The post found that only the letters restored
# the map: compared with signed degrees, the single letter W held it together. A suspected cause
# *holds* here if removing it brings the symmetry under 0.5, and there has to be a fold to begin
# with.

# %%
not_asked = None if sizes.wordings > 1 else "this edition asks one wording a language"
no_fold = (
    None if symmetry("ko/words").value > 0.5 else "the Korean map is not symmetric to begin with"
)
causes = {
    "tokyo": "ko/spelled_out",
    "answer_word": "ko/english_answers",
    "direction_words": "ko/signed",
    "letters_restore": "ko/letters",
}
for claim, form in causes.items():
    chapter.record_claim(claim, symmetry(form).estimate, no_map or not_asked or no_fold)

# %% [markdown]
# ## Top to bottom
#
# The post's model also lost north and south under Korean direction words, but it read a minus sign
# on the latitude while missing the same sign on the longitude.

# %%
north = {form: symmetry(form, "lat") for form in forms}
true_north = results[main].mirrors["lat"].compute_symmetry(grid["land"])
chapter.record_claim("korean_north_south", north["ko/words"].estimate, no_map)
chapter.record_claim("english_north_south", (north["en/words"] - true_north).estimate, no_map)
measures = {
    "sign_on_latitude": north["ko/signed"] - (north["ko/words"] + true_north) / 2,
    "english_signed": np.maximum(symmetry("en/signed"), north["en/signed"]),
    "letters_north_south": north["ko/letters"] - north["en/words"],
}
for claim, measure in measures.items():
    chapter.record_claim(claim, measure.estimate, no_map or not_asked)

# %% [markdown]
# ## Misread or ignored?
#
# Two faults give a mirror. A model may *misread* west as east, and draw Asia on both sides. Or it
# may *ignore* the hemisphere, and draw the mean of the two sides on both. The post builds both
# pictures from the same model's English map; its diagnostic is the Korean map's correlation with
# the second minus that with the first, and it asks for 0.1. Its result fell short either way, and
# it could not say whether the diagnostic was too blunt. The controls can.
#
# That diagnostic shrinks toward zero when the map is noisy or the English halves are alike, and it
# has no value that means "neither". So we add the *own-side weight*. Regress the Korean west on the
# English west and on the mirrored English east, with coefficients $a$ and $b$. Then $a / (a + b)$
# is 1 for a model that reads the hemisphere, ½ for one that ignores it, and 0 for one that misreads
# it. Noise in the Korean map widens its interval but does not move it.

# %%
diagnostics, weights, rows = {}, {}, []
for name, result in subjects.items():
    diagnostics[name], weights[name] = result.compute_diagnostics("ko/words")
    weight = weights[name].estimate if result.english.has_skill else stats.UNKNOWN
    rows.append(
        [name, diagnostics[name].estimate, weight, map_symmetry.classify_side_weight(weight)]
    )
units = {"The post's diagnostic": "score", "Own-side weight": "score"}
table = pd.DataFrame(rows, columns=["Model", *units, "Diagnosis by weight"])
caption = (
    "What each model does with east and west in Korean. A model with no English map has no weight."
)
chapter.show_table("diagnosis", table, caption, units)

# %%
for behaviour in ("ignores", "misreads"):
    chapter.record_claim(
        f"diagnostic_{behaviour}", diagnostics[f"Control: {behaviour}"].estimate, about="a control"
    )
a, b, c = (
    abs(weights[name] - expected) for name, expected in zip(controls, [1, 0.5, 0], strict=True)
)
chapter.record_claim(
    "weight_tells_apart", np.maximum(a, np.maximum(b, c)).estimate, about="the controls"
)
chapter.record_claim("ignores", diagnostics[main].estimate, no_map or no_fold)
chapter.record_numbers(
    {"diagnostic_on_correct": diagnostics["Control: reads both"].estimate}, "score"
)

# %% jupyter={"source_hidden": true}
chapter.show_text("""
On the control that reads both hemispheres, the post's diagnostic gives
{{ diagnostic_on_correct.ci }}. It leans toward "ignores" for any faithful map, so it should be read
only once a fold is established.
""")

# %% [markdown]
# ## Other models
#
# If Qwen's Chinese map stays whole because of its Chinese training text, a family without that
# emphasis should fold in Chinese too. The post's Gemma 2 passed that test by its letter, but had no
# English map to fold.

# %%
for name in smaller:
    en, ko, ja, zh, letters = map(results[name].compute_symmetry, [*words, "en/letters"])
    least = stats.estimate_minimum([ko - zh, ja - zh, zh - en])
    chapter.record_claim("smaller_agrees", least, reasons[name], about=name)
    chapter.record_claim("smaller_letters", letters.estimate, reasons[name], about=name)
for claim in [] if smaller else ["smaller_agrees", "smaller_letters"]:
    chapter.record_claim(claim, missing_reason=not_asked or "this run has no smaller model")

# %%
for name in foreign:
    both = [results[name].compute_symmetry(form) for form in ("ko/words", "zh/words")]
    chapter.record_claim("other_family", stats.estimate_minimum(both), reasons[name], about=name)
if not foreign:
    chapter.record_claim("other_family", missing_reason="this run has one family of models")
chapter.save_results()
