"""Gradient estimators, optimisers and training strategies."""

from nelsa import Component, hookimpl

# All but LBFGS, which needs a loss without noise, and SparseAdam, which needs sparse gradients.
TORCH = "Adadelta Adafactor Adagrad Adam Adamax AdamW ASGD Muon NAdam RAdam RMSprop Rprop SGD"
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
    ("optimizer", "soap", "optimizers.soap:Soap", "Adam in the eigenbasis of the gradients; the default"),
    *(
        ("optimizer", name.lower(), f"optimizers.from_torch:{name}", f"torch's {name}")
        for name in TORCH.split()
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
