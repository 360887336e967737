"""The trained model of a run file, to draw from or to start training from."""

import json
from pathlib import Path

import torch

from nelsa.recipes.assembly import Model, build_model
from nelsa.recipes.inputs import Inputs
from nelsa.recipes.recipe import Choice, Recipe
from nelsa.recipes.settings import build
from nelsa.runtime.errors import InputError
from nelsa.storage.reading import load_state, read_inputs, read_recipe, reading


def stored_model(path: Path, device: torch.device) -> Model:
    with reading(path) as file:
        if "imported" in file.attrs:
            raise InputError(f"{path} holds imported samples, and no sampler. Name a run that nelsa trained.")
        recipe = read_recipe(file)
        model = build_model(recipe, build("lattice", recipe.lattice, read_inputs(file))[0], device)
        load_state(file, model.modules())
    return model


def starting_point(recipe: Recipe, inputs: Inputs) -> Model | None:
    """The model of the run `train.start`. If the recipe names no sampler, it gets that run's."""
    if recipe.train.start is None:
        return None
    path = inputs.folder / Path(recipe.train.start).expanduser()
    model = stored_model(path, torch.device("cpu"))
    with reading(path) as file:
        if recipe.sampler is None and (
            given := json.loads(file.attrs.get("request", file.attrs["recipe"])).get("sampler")
        ):
            recipe.sampler = Choice.read(given, f"the recipe of {path}")
    return model
