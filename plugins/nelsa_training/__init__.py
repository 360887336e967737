"""Gradient estimators, optimisers and training strategies."""

from nelsa import Component, hookimpl

# All but LBFGS, which needs a loss without noise, and SparseAdam, which needs sparse gradients.
TORCH = "Adadelta Adafactor Adagrad Adam Adamax AdamW ASGD Muon NAdam RAdam RMSprop Rprop SGD"
# Each row has a name, a path within its subpackage, and a summary.
GRADIENTS = [
    ("reinforce", "reinforce:Reinforce", "Score-function gradient from the sampler's own draws"),
    ("shifted", "shifted:Shifted", "The same, but coarse levels learn from translated draws"),
    ("reparameterization", "pathwise:Reparameterization", "Differentiates through a flow's draws"),
    ("path", "pathwise:Path", "The same without its noisiest term; the default for flows"),
    ("likelihood", "likelihood:Likelihood", "Supervised training, on a chain or a stored run"),
]
OPTIMIZERS = [("soap", "soap:Soap", "Adam in the eigenbasis of the gradients; the default")]
OPTIMIZERS += [(name.lower(), f"from_torch:{name}", f"torch's {name}") for name in TORCH.split()]
STRATEGIES = [
    ("anneal", "anneal:Anneal", "Cools the target during training"),
    ("range", "coupling_range:Range", "One network for a range of a coupling"),
    ("population", "population:Population", "A mixture of networks, with selection"),
    ("symmetrize", "symmetrize:Symmetrize", "Builds a symmetry into any sampler"),
    ("multicanonical", "multicanonical:Multicanonical", "Flattens the energy histogram"),
]


@hookimpl
def nelsa_components() -> list[Component]:
    return [
        *(Component("gradient", name, f"{__name__}.gradients.{at}", text) for name, at, text in GRADIENTS),
        *(Component("optimizer", name, f"{__name__}.optimizers.{at}", text) for name, at, text in OPTIMIZERS),
        *(Component("strategy", name, f"{__name__}.strategies.{at}", text) for name, at, text in STRATEGIES),
    ]
