"""Gradient estimators and training strategies."""

from nelsa import Component, hookimpl

COMPONENTS = [
    (
        "gradient",
        "reinforce",
        "gradients.reinforce:Reinforce",
        "Score-function gradient from the sampler's own draws",
    ),
    (
        "gradient",
        "reparameterization",
        "gradients.pathwise:Reparameterization",
        "Differentiates through a flow's draws",
    ),
    (
        "gradient",
        "path",
        "gradients.pathwise:Path",
        "The same without its noisiest term; the default for flows",
    ),
    (
        "gradient",
        "likelihood",
        "gradients.likelihood:Likelihood",
        "Supervised training, on a chain or a stored run",
    ),
    ("strategy", "anneal", "strategies.anneal:Anneal", "Cools the target during training"),
    ("strategy", "range", "strategies.coupling_range:Range", "One network for a range of a coupling"),
    ("strategy", "population", "strategies.population:Population", "A mixture of networks, with selection"),
    ("strategy", "symmetrize", "strategies.symmetrize:Symmetrize", "Builds a symmetry into any sampler"),
    (
        "strategy",
        "multicanonical",
        "strategies.multicanonical:Multicanonical",
        "Flattens the energy histogram",
    ),
]


@hookimpl
def nelsa_components() -> list[Component]:
    return [Component(kind, name, f"{__name__}.{path}", summary) for kind, name, path, summary in COMPONENTS]
