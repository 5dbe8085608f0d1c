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
# # Setup
#
# A model that has only ever predicted text has never seen a map. Does it hold one all the same? We
# make that question narrow enough to measure: when the model reads the name of a city, can one
# fixed linear map turn its activations into that city's latitude and longitude? This chapter says
# what is read, from which places, and how. The design is that of the probing post, *Probing the
# Geographic World Model of Llama-3.1-8B*, except where the last section says not.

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
from geoworld.earth import gazetteer
from geoworld.figures import maps
from geoworld.models import tokenize_prompts
from geoworld.publish import Chapter
from geoworld.studies import world_scale

chapter = Chapter("01_setup", globals())
llm = gw.load_model(**chapter.settings.model_options)
chapter.show_settings(llm.provenance, gazetteer.VERSION)
post, sizes = chapter.quote_source("probing"), chapter.sizes

# %%
chapter.record_numbers(
    {"blocks": llm.layer_count, "snapshots": llm.layer_count + 1, "width": llm.hidden_size}
)
extent = "every city" if sizes.cities is None else f"the {sizes.cities:,} largest cities"
chapter.record_texts(  # for the front page
    edition=chapter.settings.edition,
    precision=", ".join(filter(None, [llm.dtype, llm.quantization])),
    sizes=f"It reads {extent}, and asks about land every {sizes.land_step:g}°.",
)

# %% [markdown]
# ## The residual stream
#
# A transformer keeps one vector for each token, the *residual stream*. The vector starts as the
# token's embedding, $h_0$. Each block then reads the vectors of that token and of the tokens before
# it, and adds its result:
#
# $$ h_\ell = h_{\ell-1} + \text{attention}_\ell + \text{MLP}_\ell . $$

# %% jupyter={"source_hidden": true}
chapter.show_text(r"""
{{ model }} has {{ blocks }} blocks, so each token leaves {{ snapshots }} hidden states of {{ width }}
numbers. We call hidden state $\ell$ *layer* $\ell$: layer 0 enters the first block, and layer $\ell$
leaves block $\ell$.
""")

# %% [markdown]
# ## Prompts, and the token that is read
#
# Three templates give the model more and more help: the bare name, the name marked as a city, and
# the name after its country. We read the name's last token, the first position from which the whole
# name can be seen. Nothing after that token can change it, so any context has to come before the
# name. The table below shows how this model cuts the prompts up.

# %%
cities = gw.load_places("cities").iloc[: sizes.cities]
examples = cities[cities["name"].isin(["London", "São Paulo"])].drop_duplicates("name")
rows = []
for template in world_scale.TEMPLATES.values():
    for prompt in tokenize_prompts(llm, examples, template, position="name"):
        pieces = [llm.tokenizer.decode([token]).replace(" ", "␣") for token in prompt.tokens]
        rows.append(
            {"Template": template, "Tokens": " · ".join(pieces), "Read": pieces[prompt.start]}
        )

# %%
caption = "Two cities under each template. Dots separate tokens, ␣ is a space, and every prompt opens with one start token."
chapter.show_table("tokens", rows, caption)
chapter.record_numbers({"listed": len(gw.load_places("cities")), "cities": len(cities)})

# %% [markdown]
# ## The places

# %% jupyter={"source_hidden": true}
chapter.show_text("""
The places are cities of over 100,000 people from the GeoNames geographical database (geonames.org,
CC BY 4.0). Our copy lists {{ listed }}, and this run takes {{ cities }}, the largest first; the
post's copy had {{ source.cities }}.

London in England and London in Ontario give the same prompt unless the country is named. One
activation cannot have two positions, and a copy on each side of a split would leak. So among places
with the same prompt we keep the most populous, as the post does, which left it {{ source.names }}
names. The table below counts what goes here.
""")

# %%
rows = []
for template in world_scale.TEMPLATES.values():
    places = gw.distinct_prompts(cities, template, position="name", model=llm)
    rows.append(
        {"Template": template, "Cities kept": len(places), "Dropped": places.attrs["dropped"]}
    )
caption = "Cities with a prompt of their own under each template."
chapter.show_table("distinct", rows, caption, {"Cities kept": "count", "Dropped": "count"})

# %%
chapter.record_numbers({"asia": (cities["continent"] == "Asia").mean()}, "share")
figure = maps.plot_continent_maps({"": cities}, cities["continent"])
chapter.show_figure(
    "map", figure, alt="A world map with one dot for each city, coloured by continent."
)

# %% jupyter={"source_hidden": true}
chapter.show_text("""
**Figure.** The cities, on an equal-area map. Note how uneven they are: {{ asia }} lie in Asia. A
median over cities describes the crowded regions, not the globe.
""")

# %% [markdown]
# ## The probe
#
# For each layer and template we fit an affine map from the hidden state $h$ to the position
# $y = (\text{lat}, \text{lon})$, in degrees, by ridge regression:
#
# $$ \min_{W,\,b}\; \sum_i \lVert y_i - W h_i - b \rVert^2 + \alpha \lVert W \rVert^2 . $$
#
# The two rows of $W$ are directions in the residual stream, one for north and one for east. The map
# is kept linear so that success says something about how the model arranges places, and little
# about the probe's own power. The penalty $\alpha$ stops it from memorising cities. We choose
# $\alpha$ by leave-one-out inside the training set, which needs no refitting: if $\hat y_i$ is the
# fitted value and $H_{ii}$ the leverage of city $i$, its error when left out is
#
# $$ e_i = \frac{y_i - \hat y_i}{1 - H_{ii}} . $$
#
# A probe is scored only on cities that it was not trained on, in two ways. $R^2$ is the share of
# each coordinate's variance that it explains. The *error* of a city is the great-circle distance
# from its predicted to its true position, and we report the median, because a few cities land on
# the wrong continent. Intervals come from resampling the scored cities. They hold the fitted probes
# fixed, so they leave out the variation that other training cities would bring.
#
# ## Related work
#
# Linear probes go back to [Alain and Bengio (2016)](../book/references.md#alain2016).
# [Hewitt and Liang (2019)](../book/references.md#hewitt2019) showed that a probe can learn a task
# by itself and so needs a control, and [Belinkov (2022)](../book/references.md#belinkov2022)
# reviews what probes do and do not establish; above all, that something can be read does not mean
# that the model uses it. [Liétard et al. (2021)](../book/references.md#lietard2021) probed earlier
# language models for geography. [Gurnee and Tegmark (2023)](../book/references.md#gurnee2023) read
# coordinates linearly from Llama 2 and found larger models more accurate, and
# [Godey et al. (2024)](../book/references.md#godey2024) followed that trend down to small models.
# [De Sabbata et al. (2025)](../book/references.md#desabbata2025) looked instead for single neurons
# and sparse features whose activity is spatially coherent.
#
# ## Where we depart from the post
#
# | | The post | Here | Why |
# |---|---|---|---|
# | Model | Llama-3.1-8B in 8-bit | The one named at the top of each chapter | The default has to run on two CPU cores. The `paper` edition uses the post's. |
# | Cities | GeoNames, as downloaded | A fixed, packaged copy | It works offline and gives every reader the same cities. |
# | Start token | Left to the tokenizer | Exactly one, for every model | Some tokenizers add none. A one-token name is then the first token, whose activations are huge and say little about the name. |
# | Last layer | `output_hidden_states` | Before the final norm | That option returns the last hidden state normalised, unlike all the others. |
# | Split | One 80/20 split by place | Five folds by name | Every city gets a held-out prediction, and namesakes stay on one side. |
# | Layer | The best one | Chosen inside each training set | Choosing on the test cities flatters the score. |
# | Penalties | 1 to 10⁶ | A grid that follows each layer's scale | Activations grow by orders of magnitude with depth, so a fixed grid can end too soon. |
# | Verdicts | In words | By a rule and an interval | The text has to stay true when the model changes. |
#
# The next chapter also follows the post's own recipe for split, layer and penalties, so that its
# Table 1 has a like-for-like counterpart.

# %%
chapter.save_results()
