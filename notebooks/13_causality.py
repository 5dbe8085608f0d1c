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
# # Causality
#
# That something can be read does not show that the model uses it. Here we watch one behaviour, and
# then interfere with it: completing `The city of {name} is located in the country of`.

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
from sklearn.metrics import r2_score

import geoworld as gw
from geoworld import earth, probing, stats
from geoworld.figures import internals, maps, style
from geoworld.models import attribute_logits, tokenize_prompts
from geoworld.probing import directions, erasure
from geoworld.publish import Chapter
from geoworld.studies import country_naming, patching, world_scale

# %%
chapter = Chapter("13_causality", globals())
llm = gw.load_model(**chapter.settings.model_options)
chapter.show_settings(llm.provenance, earth.gazetteer.VERSION)
sizes, seed, device = chapter.sizes, chapter.seed, chapter.settings.device

# %%
world = world_scale.study_world_scale(llm, sizes.cities, "The city of {name}", seed)
places, is_train = world.places, world.folds != 0
countries = world_scale.list_largest_countries(places[is_train], sizes.countries)
question = country_naming.CountryQuestion(llm, places[is_train], countries)
eligible = places[places["country"].isin(countries)].sample(frac=1, random_state=seed)
train, test = (
    eligible[is_train[eligible.index]],
    eligible[~is_train[eligible.index]].head(sizes.asked),
)

# %%
unedited = question.ask_countries(test)
is_correct = unedited.match_countries(test["country"])
chapter.record_numbers({"accuracy": stats.estimate_proportion(is_correct)}, "share")
chapter.record_numbers({"countries": sizes.countries, "asked": len(test)})

# %% jupyter={"source_hidden": true}
chapter.show_text("""
The answers on offer are the whole names of the {{ countries }} countries with the most cities.
Every direction, eraser and choice of layer comes from training cities, and every result is on
held-out ones.
""")

# %% [markdown]
# ## Unedited

# %% jupyter={"source_hidden": true}
chapter.show_text("""
Of {{ asked }} held-out cities, the model gives the right country the highest probability for
{{ accuracy.ci }}. If that is no better than a constant guess, there is no behaviour to explain, and
the claims that follow are undecided.
""")

# %%
above_constant = stats.estimate_mean(1.0 * is_correct - (test["country"] == countries[0]))
chapter.record_claim("knows_countries", above_constant)
no_skill = None if above_constant.low > 0 else "the unedited model does not name countries"

# %%
tokens = question.first_tokens
single = test[test["country"].isin(tokens.index)]
prompts, right = (
    tokenize_prompts(llm, single, country_naming.TEMPLATE),
    tokens.index.get_indexer(single["country"]),
)
wrong, rows = (right + len(tokens) // 2) % len(tokens), np.arange(len(single))
parts = attribute_logits(llm, prompts, tokens)
total = parts.embedding + parts.attention.sum(axis=1) + parts.mlp.sum(axis=1) + parts.bias
chapter.record_numbers({"gap": np.abs(total - parts.logits).max()}, "fine")
chapter.record_numbers({"single": len(tokens)})

# %% [markdown]
# ## Where the answer is written

# %% jupyter={"source_hidden": true}
chapter.show_text(r"""
The *logit lens* sends each layer's hidden state of the last token through the final norm and the output
head, $W_U\,\text{norm}(h_\ell)$, as if the network ended there. *Direct logit attribution* splits
the real logit instead. The last hidden state is the sum of what every attention and MLP wrote, and once
the norm's scale $s$ is frozen at its real value the rest is linear, so each part $v$ contributes
$W_U (g \odot v) / s$, with $v$ centred if the norm centres. Both need one token an answer, so they
use the {{ single }} countries that have a first token of their own. We attribute the right
country's *lead* over the mean of the others; the control does the same for a wrong country. The
parts add up to the model's logits with a largest gap of {{ gap }}, which is the rounding of its
dtype.
""")

# %%
top = parts.lens.argmax(axis=2).T
lens = {
    label: {k: stats.estimate_proportion(predicted == expected) for k, predicted in enumerate(top)}
    for label, expected in {"The right country": right, "Control: a wrong one": wrong}.items()
}
halfway = top[probing.get_layer_at_depth(1 / 2, llm.layer_count)]
chapter.record_claim(
    "late_answer", stats.estimate_mean(1.0 * (top[-1] == right) - (halfway == right)), no_skill
)

# %%
attention, mlp = (v - v.mean(axis=2, keepdims=True) for v in (parts.attention, parts.mlp))
leads = {
    "Attention": attention[rows, :, right],
    "MLP": mlp[rows, :, right],
    "Control: a wrong country": (attention + mlp)[rows, :, wrong],
}
written = {label: dict(enumerate(v.mean(axis=0), start=1)) for label, v in leads.items()}
chapter.record_series(written, "score", prefix="attribution.")
chapter.record_claim(
    "attention_writes",
    stats.estimate_mean((leads["Attention"] - leads["MLP"]).sum(axis=1)),
    no_skill,
)

# %%
figure, axes = style.create_panels(columns=2, height=3.2)
internals.plot_curves(axes[0], lens, "Layer", "Share of cities with it on top").legend()
internals.plot_curves(axes[1], written, "Block", "Contribution to the lead (logits)").legend()
chapter.show_figure("lens", figure, alt="The logit lens and direct attribution by layer.")

# %% [markdown]
# **Figure.** Left, how often the lens ranks the right country first; bands in this chapter are 95%
# intervals. Right, which blocks write its lead. Attribution sees only direct writes, so a block
# that prepares the answer for a later one shows nothing.
#
# ## Patching

# %% jupyter={"source_hidden": true} tags=["nbval-ignore-output"]
chapter.show_text(r"""
*Activation patching* finds the indirect paths. We take {{ pairs }} pairs of cities from different
countries whose prompts have equal length, and replace one hidden state of one token in the first by the
donor's. With $m$ the log-odds of the donor's country over the city's own, the effect is
$(m_{\text{patched}} - m_{\text{own}}) / (m_{\text{donor}} - m_{\text{own}})$: 0 if nothing moved,
and 1 if the whole answer did. As a control the donor is another city of the same country, whose
largest effect at the name is {{ compatriot }}.
""")

# %%
pairs = patching.pair_prompts(prompts, single["country"], sizes.steered)
recipients, donors, compatriots = ([prompts[row] for row in pairs[column]] for column in pairs)
depths = [probing.get_layer_at_depth(k / 8, llm.layer_count) for k in range(9)]
layers, name_end = sorted(set(depths)), recipients[0].start
differs = np.not_equal([p.tokens for p in recipients], [p.tokens for p in donors]).any(axis=0)
indices = list(range(differs.argmax(), len(differs)))

# %%
one_hot = np.eye(len(tokens))[right]
contrast = one_hot[pairs["donor"]] - one_hot[pairs["recipient"]]
clean = llm.score_continuations(prompts, [(token,) for token in tokens]).log_probabilities
base, full = (np.vecdot(clean[pairs[column]], contrast) for column in ("recipient", "donor"))
change = (
    np.vecdot(
        patching.patch_activations(llm, recipients, donors, layers, indices, tokens), contrast
    )
    - base
)
control = (
    np.vecdot(
        patching.patch_activations(llm, recipients, compatriots, layers, [name_end], tokens),
        contrast,
    )
    - base
)
chapter.record_numbers({"pairs": len(pairs)})
chapter.record_numbers({"compatriot": control.mean(axis=2).max() / (full - base).mean()}, "share")

# %%
early, late, at_name = (
    change[layers.index(depths[2])],
    change[layers.index(depths[7])],
    indices.index(name_end),
)
chapter.record_claim(
    "name_carries", stats.estimate_mean_ratio(early[at_name], full - base), no_skill
)
chapter.record_claim(
    "end_takes_over", stats.estimate_mean_ratio(late[-1] - late[at_name], full - base), no_skill
)

# %%
labels = [f"name {k + 1}" for k in range(at_name + 1)]
labels += [llm.tokenizer.decode(token).strip() for token in recipients[0].tokens[name_end + 1 :]]
effect = pd.DataFrame(change.mean(axis=2) / (full - base).mean(), layers, labels)
figure, (ax,) = style.create_panels(height=3.4)
effect = effect.rename_axis(index="Layer", columns="Token patched")
internals.plot_heatmap(ax, effect, "Share of the donor's answer", vmin=0, vmax=1)
chapter.show_figure("patching", figure, alt="The effect of patching, by layer and token.")

# %% [markdown]
# **Figure.** Follow the bright cells upward: they show which token holds the country at each depth,
# and the layer at which it passes to the last one.
#
# ## Steering

# %% jupyter={"source_hidden": true} tags=["nbval-ignore-output"]
chapter.show_text(r"""
*Steering* adds a direction at the name's last token, $h \leftarrow h + t\,v$, and watches the
answer as the dose $t$ grows. The first $v$ is the mean activation of a target country minus that of
the city's own. Among four depths, from a quarter to five eighths, it worked best on training cities
at layer {{ layer }}, which the rest of the chapter uses. The control is a random vector of the same
length.
""")

# %%
trial, steered = train.head(sizes.steered), test.head(sizes.steered)
shifts = np.random.default_rng(seed).integers(1, sizes.countries, sizes.steered)
trial_targets, targets = (
    countries[(countries.get_indexer(t["country"]) + shifts) % sizes.countries]
    for t in (trial, steered)
)


def compute_steering_vectors(layer, cities, targets):
    means = pd.DataFrame(world.residuals[:, layer])[is_train].groupby(places["country"]).mean()
    return means.loc[targets].to_numpy() - means.loc[cities["country"]].to_numpy()


# %%
search = pd.DataFrame({"layer": sorted(set(depths[2:6]))})
answers = [
    question.ask_countries(trial, k, compute_steering_vectors(k, trial, trial_targets))
    for k in search["layer"]
]
search["probability"] = [answer.get_probabilities(trial_targets).mean() for answer in answers]
layer = probing.select_best(search, -search["probability"])["layer"].item()
chapter.record_numbers({"layer": layer})

# %%
vectors, doses = compute_steering_vectors(layer, steered, targets), [0, 0.5, 1, 1.5, 2]
kinds = {
    "Difference in means": vectors,
    "Random, as long": directions.randomize_directions(vectors, seed),
}
probabilities = {
    label: question.ask_countries(steered, layer, np.multiply.outer(doses, v)).get_probabilities(
        targets
    )
    for label, v in kinds.items()
}
excess = np.subtract(*probabilities.values())[doses.index(1)]
chapter.record_claim("means_steer", stats.estimate_mean(excess), no_skill)

# %%
curves = {
    label: dict(zip(doses, map(stats.estimate_mean, p), strict=True))
    for label, p in probabilities.items()
}
figure, (ax,) = style.create_panels(height=2.8)
internals.plot_curves(ax, curves, "Dose", "Probability of the target").legend()
chapter.show_figure("means", figure, alt="The target country's probability against the dose.")

# %% [markdown]
# **Figure.** A dose of 1 moves the activation by just the gap between the two countries' means.
# Look at whether its curve rises above the random one.
#
# If that works, the model uses *something* about countries. Does it use the *map*? We step along
# the probe's own directions: the shortest $v$ that raises the probe's latitude, or longitude, by
# one degree. We also step along the *typical* direction, the slope of the activations on that
# coordinate, which moves everything that goes with position. The response never comes from the
# probe. It is the position that the model *says*: the mean of the countries' centroids, weighted by
# the probabilities of their names.

# %%
x, y = world.residuals[:, layer], places[["lat", "lon"]].to_numpy()
probe = gw.RidgeProbe(device=device).fit(x[is_train], y[is_train])
steps = {
    "Probe's direction": np.linalg.pinv(probe.coef_).T,
    "Typical direction": directions.regress_activations(x[is_train], y[is_train]),
}
steps = {label: np.repeat(v[:, None], len(steered), axis=1) for label, v in steps.items()}
for label, v in list(steps.items()):  # each is (axis, city, hidden size)
    steps[f"Random, as long as the {label.split()[0].lower()}"] = directions.randomize_directions(
        v, seed
    )

# %%
degrees, start = np.array([-60, -30, 30, 60]), unedited.positions[:, : len(steered)]
said = {
    k: question.ask_countries(steered, layer, np.multiply.outer(degrees, v)).positions
    for k, v in steps.items()
}
moves = {
    k: np.stack([lat[:, 0] - start[0], earth.wrap_lon(lon[:, 1] - start[1])])
    for k, (lat, lon) in said.items()
}
slopes = [(degrees @ move).mean(axis=0) / (degrees @ degrees) for move in moves.values()]
chapter.record_claim("probe_steers", stats.estimate_mean(slopes[0] - slopes[2]), no_skill)
chapter.record_claim("typical_steers", stats.estimate_mean(slopes[1] - slopes[3]), no_skill)

# %%
figure, axes = style.create_panels(columns=2, height=3.4, sharey=True)
for axis, (ax, title) in enumerate(zip(axes, ["Northward", "Eastward"], strict=True)):
    curves = {
        k: dict(zip(degrees, map(stats.estimate_mean, move[axis]), strict=True))
        for k, move in moves.items()
    }
    internals.plot_curves(ax, curves, "Dose (°)").set(title=title, xticks=[-60, -30, 0, 30, 60])
axes[0].set_ylabel("Move of the said position (°)")
style.add_legend_below(figure, axes[0], columns=2)
chapter.show_figure("doses", figure, alt="The said position's movement against the dose.")

# %% [markdown]
# **Figure.** If the model read position as the probe does, the probe's line would climb one degree
# for each degree of dose.

# %%
figure, axes = maps.world_maps(rows=2, height=7.8)
for ax, label in zip(axes, steps, strict=False):
    before, south, west = (
        pd.DataFrame(p.T, columns=["lat", "lon"])
        for p in (start, *said[label][:, 0].swapaxes(0, 1))
    )
    maps.plot_displacements(ax, before, {"60° south": south, "60° west": west}).set_title(label)
style.add_legend_below(figure, axes[0])
chapter.show_figure("moves", figure, alt="Maps of where the model says that steered cities are.")

# %% [markdown]
# **Figure.** Where the model says that each steered city is, before and after the strongest dose to
# the south and to the west. If the model uses the direction, the lines point those two ways.
#
# ## Erasing the coordinates
#
# LEACE [(Belrose et al., 2023)](../book/references.md#belrose2023) is the smallest affine change
# $r$ after which $\text{Cov}(r(h), y) = 0$, so that no linear probe can beat a constant. We erase
# latitude and longitude at the name's last token in that layer. Any damage may hurt, so the control
# removes the same share of the variance along random directions. The guarantee is for the training
# cities; a probe that gets fresh labelled cities can find what the eraser's sample missed, and the
# last column shows how much. Other tokens and earlier layers are untouched, so a small effect would
# not show that the model has no use for position.

# %%
leace = erasure.fit_leace(x[is_train], y[is_train])
removed = erasure.measure_removed_variance(x[is_train], leace)
erasers = {
    "Nothing": np.asarray,
    "The coordinates": leace,
    "Random directions": erasure.fit_random_eraser(x[is_train], removed, seed),
}

# %%
probabilities, rows = {}, []
for label, eraser in erasers.items():
    erased = eraser(x)
    answers = (
        unedited
        if label == "Nothing"
        else question.ask_countries(test, layer, (erased - x)[test.index])
    )
    probabilities[label] = answers.get_probabilities(test["country"])
    accuracy = stats.estimate_proportion(answers.match_countries(test["country"]))
    refitted = gw.RidgeProbe(device=device).fit(erased[is_train], y[is_train])
    fresh = gw.probe_layers(erased[~is_train], places[~is_train], device=device).scores
    r2 = (
        r2_score(y[~is_train], refitted.predict(erased[~is_train])),
        fresh[["r2_lat", "r2_lon"]].mean(axis=None),
    )
    removed = erasure.measure_removed_variance(x[is_train], eraser)
    rows.append([label, removed, accuracy, stats.estimate_mean(probabilities[label]), *r2])

# %%
units = dict.fromkeys(["Variance", "Accuracy", "Right country's probability"], "share")
units |= dict.fromkeys(["R², refitted", "R², fresh cities"], "score")
table = pd.DataFrame(rows, columns=["Removed", *units])
chapter.show_table(
    "erasure", table, "The behaviour and the probe after erasure, on held-out cities.", units
)
chapter.record_claim("erased", table["R², refitted"][1])
cost = probabilities["Random directions"] - probabilities["The coordinates"]
chapter.record_claim("erasure_hurts", stats.estimate_mean(cost), no_skill)
chapter.save_results()
