"""Lattice models, with their exact solutions and ready recipes."""

from nelsa import Component, hookimpl

RECIPES = {
    "ising": "The critical 16 x 16 Ising model, beside its exact solution",
    "ising-3d": "The critical Ising model on 8 x 8 x 8 sites",
}


@hookimpl
def nelsa_components() -> list[Component]:
    return [
        Component("lattice", "ising", "nelsa_models.ising:Ising", "Ising spins in one to three dimensions"),
        *(
            Component("recipe", name, f"nelsa_models:recipes/{name}.toml", text)
            for name, text in RECIPES.items()
        ),
    ]
