"""The result type of every `study_*` function is immutable."""

import dataclasses
import importlib
import pkgutil
import typing

import pytest

from geoworld import studies

STUDY_FUNCTIONS = {
    name: function
    for module in pkgutil.iter_modules(studies.__path__, "geoworld.studies.")
    for name, function in vars(importlib.import_module(module.name)).items()
    if name.startswith("study_")
}


def test_study_functions_are_discovered():
    assert {"study_world_scale", "study_hidden_map", "study_mixtures"} <= set(STUDY_FUNCTIONS)


@pytest.mark.parametrize("name", STUDY_FUNCTIONS)
def test_study_result_is_frozen(name):
    result_type = typing.get_type_hints(STUDY_FUNCTIONS[name])["return"]
    fields = dataclasses.fields(result_type)
    result = result_type(*[None] * len(fields))
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(result, fields[0].name, 1)
