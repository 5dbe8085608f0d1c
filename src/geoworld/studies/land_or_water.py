"""Is this point land or water? Asking a model at each point of a grid."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from geoworld.earth.positions import parse_coordinates
from geoworld.earth.wordings import Wording, find_wording
from geoworld.limits import check_place_count
from geoworld.models.answers import AnswerScores
from geoworld.models.causal import CausalModel
from geoworld.models.protocols import LikelihoodModel
from geoworld.probing.selection import get_layer_at_depth
from geoworld.studies.map_quality import LandMap


def land_answers(
    model: LikelihoodModel,
    grid: pd.DataFrame,
    wording: str | Wording = "en",
    *,
    chat: bool = False,
    layers: Sequence[int] = (),
) -> AnswerScores:
    """Like :func:`ask_land`, but keeps both log-probabilities and the hidden states of `layers`.

    The result has ``.log_probabilities``, (rows, 2) for land and water,
    ``.answer_probability``, the probability that either comes next, and ``.hidden(layer)``.
    """
    wording = find_wording(wording) if isinstance(wording, str) else wording
    if len(grid) == 0:
        raise ValueError("The grid is empty.")
    check_place_count(len(grid), "The grid")
    texts = wording.format_prompts(parse_coordinates(grid))
    return model.score_answers(texts, wording.answers, chat, layers)


def ask_land(
    model: LikelihoodModel,
    grid: pd.DataFrame,
    wording: str | Wording = "en",
    *,
    chat: bool = False,
    calibrate: bool = False,
) -> np.ndarray:
    """Return log p(land) − log p(water) for each row. Nothing is generated.

    Parameters
    ----------
    grid
        Any table with ``lat`` and ``lon``, such as :func:`land_grid`'s.
    wording
        A name for :func:`find_wording`, or its result. By default the land-water post's prompt.
    chat
        Use the model's chat template, with reasoning off and the reply started up to the answer.
        By default every model gets the bare prompt, as in the post.
    calibrate
        Subtract the margin of the same prompt with no coordinates.
    """
    wording = find_wording(wording) if isinstance(wording, str) else wording
    margins = _compute_margins(land_answers(model, grid, wording, chat=chat))
    if calibrate:
        margins -= _compute_margins(
            model.score_answers([wording.null_prompt], wording.answers, chat)
        )
    return margins


def _compute_margins(answers: AnswerScores) -> np.ndarray:
    return -np.diff(answers.log_probabilities)[:, 0]


def ask_post_question(model: CausalModel, grid: pd.DataFrame) -> AnswerScores:
    """Ask in the post's wording and keep nine depths, in the one pass that chapters share."""
    layers = [get_layer_at_depth(k / 8, model.layer_count) for k in range(9)]
    return land_answers(model, grid, layers=layers)


def study_land_map(
    model: CausalModel, grid: pd.DataFrame, wording: str = "en", seed: int = 0
) -> LandMap:
    """Return the map that `model` speaks under the named `wording`."""
    is_post = find_wording(wording) == find_wording("en")
    answers = ask_post_question(model, grid) if is_post else land_answers(model, grid, wording)
    return LandMap(grid, _compute_margins(answers), seed, float(answers.answer_probability.mean()))
