"""What the network of `LearnedFluxes` reads and gives. These formulas serve both torch and vector lanes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nelsa_samplers.plaquette.logistic import CutLogistics

# A site's features are three of its own flux, which later sites read; its expected flux; and `summaries`.
OWN, EXPECTED, SUMMARIES = slice(0, 3), slice(3, 4), slice(4, None)
FEATURES = 18
#: The feature among `OWN` that is the flux's cosine, centred and scaled.
ROUGHNESS = 1


class Scales(NamedTuple):
    #: A flux's width in pure gauge theory, and its mean cosine there.
    unit: Any
    cosine: Any
    volume: Any
    #: The square root of the volume.
    side: Any


class Cloud(NamedTuple):
    """Sums over the density of one zero mode's cloud of flux, as a site sees it."""

    size: Tensor
    #: The density weighted with the site's gains, the density at the site, and that weighted with the
    #: roughness of the earlier blocks, which sets the zero mode's mass.
    pull: Tensor
    here: Tensor
    mass: Tensor


def cloud_density(unknown: Tensor, potential: Tensor) -> Tensor:
    return (unknown + potential).clamp_(max=40).exp_()


def own_features(fluxes: Tensor, scales: Scales) -> Tensor:
    """Of (site, 1, sample)."""
    sine, rough = fluxes.sin(), (fluxes.cos() - scales.cosine) * (1 + 1 / (scales.unit * scales.unit))
    return torch.cat([sine * (1 / scales.unit), rough, (fluxes - sine) * 0.5], 1)


def summaries(
    clouds: Sequence[Cloud], drift: Tensor, roughness: Tensor, charge: Tensor, after: Tensor, scales: Scales
) -> list[Tensor]:
    """`drift` and `roughness` are the totals of the earlier blocks, `after` which so many sites are left."""
    found = []
    for size, pull, here, mass in clouds:
        share = 1 / size
        density = (here * (scales.volume * share)).log1p()
        found += [size.log(), pull * (4 * share), density, mass * (scales.side / 4 * share)]
    spread = scales.unit * after.clamp(0, 4 * scales.side).sqrt()
    # The pull of as many clouds as the charge needs.
    found += [found[1] * charge, drift / spread, roughness / scales.side]
    return [
        *found,
        charge * (math.tau / (scales.unit * scales.side)),
        charge.clamp(max=1),
        (charge - 1).clamp(0, 1),
    ]


def conditional(
    outputs: Tensor, linear: Tensor, expected: Tensor, width: Tensor, left: Tensor, reach: Tensor
) -> CutLogistics:
    """A flux's distribution. `outputs` is (3, site, mode, sample), and the rest are (site, 1, sample).

    The flux and those after it must add up to `left`, and the later ones can give up to +-`reach`.
    """
    shifts, log_scales, scores = outputs.unbind()
    low, high = ((left + each).clamp(-math.pi, math.pi) for each in (-reach, reach))
    means = (expected + width * (shifts + linear)).clamp(low, high)
    return CutLogistics(means, log_scales + width.log(), scores, low, high)
