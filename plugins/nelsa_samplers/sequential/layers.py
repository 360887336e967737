"""Learns how strongly to smear between the sweeps, which makes annealing a stochastic normalizing flow.

See Bulgarelli et al., arXiv:2412.00200.
"""

import numpy as np
import torch
from torch import Tensor, nn

from nelsa import Context, Density, Draw, MarkovChain, NonAbelianField, Target
from nelsa.toolkit import Choice, build, require_memory
from nelsa_samplers.sequential.members import Members
from nelsa_samplers.sequential.paths import Layers, Path
from nelsa_samplers.sequential.smearing import STRONGEST, smeared

# A rate is trained at positions this far apart, on about so many links, which have moved so often on the way.
KNOT_SPACING, TRAINING_LINKS, MOVES_BETWEEN_KNOTS = 0.125, 2**12, 16
# The curvature of the loss comes from its gradients at 0 and at this rho.
TRIAL_RHO = 1e-4
TRAINING_BYTES_PER_LINK = 2**14


class Step(Density):
    """One layer as a flow, whose prior is a batch `x` from the `source`. It has no inverse."""

    normalised, reparameterizable = False, True

    def __init__(self, x: Tensor, source: Target) -> None:
        super().__init__()
        self.x, self.log_q = x, -source.action(source.lattice.terms(x))
        self.rho = nn.Parameter(x.new_zeros((), dtype=torch.float64))

    def sample(self, n: int, target: Target, rng: torch.Generator) -> Draw:
        y, log_det = smeared(target.lattice, self.x[:n], self.rho)  # type: ignore[arg-type]
        return Draw(y, self.log_q[:n] - log_det)

    differentiable_sample = sample

    def log_prob(self, x: Tensor, target: Target) -> Tensor:
        raise NotImplementedError


def trained_layers(path: Path, chain: MarkovChain, rng: torch.Generator) -> Layers:
    lattice = path.target.lattice
    assert isinstance(lattice, NonAbelianField)
    count = max(1, TRAINING_LINKS // lattice.links.count)
    size = TRAINING_BYTES_PER_LINK * lattice.links.count
    require_memory(size, "Training the layers", "Set the sampler's `layers` to false.")
    knots = np.linspace(path.first, 1, 2 + int(abs(1 - path.first) / KNOT_SPACING))
    members, rates = Members.of(path, chain.update(count), path.begin(count, rng)[0], rng), []
    for before, knot in zip([path.first, *knots], knots, strict=False):
        members.advance(np.linspace(before, knot, MOVES_BETWEEN_KNOTS + 1))
        rates.append(_rate(path, members.configurations(np.arange(count)), knot, rng))
    order = knots.argsort()
    return Layers(knots[order], np.array(rates)[order], STRONGEST / lattice.links.staples.shape[1])


@torch.enable_grad()
def _rate(path: Path, x: Tensor, position: float, rng: torch.Generator) -> float:
    """d rho / d position, by one Newton step on KL(q || p), which is quadratic for a short move.

    Where the layer and the target both stay still, the gradient is pure noise, so that one is subtracted.
    """
    step = Step(x, path.at(position))
    estimator = build("gradient", Choice(name="reparameterization"), sampler=step)[0]

    def gradient(rho: float, distance: float) -> float:
        step.rho.data.fill_(rho)
        step.zero_grad()
        estimator.backward(path.at(position + distance), len(x), Context(step, rng))
        return float(step.rho.grad)  # type: ignore[arg-type]

    noise = gradient(0, 0)
    curvature = (gradient(TRIAL_RHO, 0) - noise) / TRIAL_RHO
    # The gradient is linear in the target's position.
    return (noise - gradient(0, 1)) / curvature if curvature > 0 else 0.0
