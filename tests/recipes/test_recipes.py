from pathlib import Path

import pytest
import torch

from nelsa.recipes.assembly import assemble
from nelsa.recipes.couplings import parse_couplings
from nelsa.recipes.recipe import load_recipe
from nelsa.recipes.registry import components

CLEAN = """seed = 3
[lattice]
name = "ising"
shape = [4, 6]
beta = 0.4
J = -1
boundary = "open"
[sample]
n = 1000
"""


def filled(source, *overrides):
    recipe = load_recipe(source, overrides)
    assemble(recipe, torch.device("cpu"))
    return recipe.model_dump(exclude_none=True)


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.replace(" = ", "\t=\t").replace("\n", "\n\n"),
        CLEAN.upper(),
        CLEAN.lower(),
        CLEAN.replace("1000", "1e3"),
    ],
)
def test_a_recipe_as_people_type_it_equals_the_clean_one(typed):
    Path("clean.toml").write_text(CLEAN)
    Path("mon modèle.toml").write_bytes(typed.encode())
    assert filled("mon modèle.toml") == filled("clean.toml")


def test_every_default_is_filled_in_and_reads_back_unchanged():
    recipe = filled({"lattice": {"name": "ising", "shape": [8, 8], "beta": 1}})
    assert recipe["lattice"]["h"] == 0
    assert recipe["sampler"]["context"]
    assert recipe["train"]["strategies"][0]["start"] < 1
    assert filled(recipe) == recipe


def test_runs_without_a_seed_are_independent():
    recipe = {"lattice": {"name": "ising", "shape": [4], "beta": 1}}
    assert filled(recipe)["seed"] != filled(recipe)["seed"]


def test_overrides():
    recipe = {
        "lattice": {"name": "ising", "shape": [4], "Beta": 1},
        "train": {"steps": 5, "gradient": "reinforce"},
    }
    changed = filled(
        recipe, "lattice.beta=0.3", "lattice.boundary=open", "train.seconds=2", "train.gradient.explore=0"
    )
    assert (changed["lattice"]["beta"], changed["lattice"]["boundary"]) == (0.3, "open")
    assert "steps" not in changed["train"]
    assert changed["train"]["gradient"] == {"name": "reinforce", "explore": 0, "alpha": 0, "keep": 1}
    assert recipe["train"]["steps"] == 5


def test_a_grid_of_couplings_includes_both_ends():
    betas = [point["beta"] for point in parse_couplings(["beta=0.1:1:19"])]
    assert (len(betas), betas[0], betas[1], betas[-1]) == (19, 0.1, 0.15, 1.0)


@pytest.mark.parametrize("name", [recipe.name for recipe in components("recipe")])
def test_bundled_recipes_assemble(name):
    assert filled(name)["sample"]["n"] > 0
