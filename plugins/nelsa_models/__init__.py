"""Lattice models, with their exact solutions and ready recipes."""

from nelsa import Component, hookimpl

RECIPES = {
    "ising": "The critical 16 x 16 Ising model, beside its exact solution",
    "ising-3d": "The critical Ising model on 8 x 8 x 8 sites",
}


LATTICES = [
    ("ising", "ising:Ising", "Ising spins on chains and on square, triangular and cubic lattices"),
    ("potts", "potts:Potts", "The q-state Potts model"),
    ("spin-glass", "spin_glass:SpinGlass", "Edwards-Anderson, Sherrington-Kirkpatrick, or bonds from a file"),
]


@hookimpl
def nelsa_components() -> list[Component]:
    lattices = [Component("lattice", name, f"{__name__}.{path}", text) for name, path, text in LATTICES]
    recipes = [
        Component("recipe", name, f"{__name__}:recipes/{name}.toml", text) for name, text in RECIPES.items()
    ]
    return lattices + recipes
