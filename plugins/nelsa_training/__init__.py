"""Gradient estimators and training strategies."""

from nelsa import Component, hookimpl

COMPONENTS = [
    ("gradient", "reinforce", "reinforce:Reinforce", "Score-function gradient from the sampler's own draws"),
    (
        "gradient",
        "reparameterization",
        "pathwise:Reparameterization",
        "Differentiates through a flow's draws",
    ),
    ("gradient", "path", "pathwise:Path", "The same without its noisiest term; the default for flows"),
    ("gradient", "likelihood", "likelihood:Likelihood", "Supervised training, on a chain or a stored run"),
    ("strategy", "anneal", "anneal:Anneal", "Cools the target during training"),
    ("strategy", "range", "coupling_range:Range", "One network for a range of a coupling"),
    ("strategy", "population", "population:Population", "A mixture of networks, with selection"),
    ("strategy", "symmetrize", "symmetrize:Symmetrize", "Builds a symmetry into any sampler"),
    ("strategy", "multicanonical", "multicanonical:Multicanonical", "Flattens the energy histogram"),
]


@hookimpl
def nelsa_components() -> list[Component]:
    return [Component(kind, name, f"{__name__}.{path}", summary) for kind, name, path, summary in COMPONENTS]
