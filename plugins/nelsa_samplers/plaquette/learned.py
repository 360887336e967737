"""Fluxes in the presence of matter: the charge first, and then one plaquette after another."""

import math

import numpy as np
import torch
from scipy.special import ive
from torch import Tensor, nn
from torch.nn.functional import pad

from nelsa.lanes import TensorNoise
from nelsa_samplers.buffers import constant
from nelsa_samplers.multiscale.tensor_form import floats_at_once
from nelsa_samplers.plaquette import fused
from nelsa_samplers.plaquette.features import (
    EXPECTED,
    FEATURES,
    OWN,
    ROUGHNESS,
    SUMMARIES,
    Scales,
    conditional,
    own_features,
    summaries,
)
from nelsa_samplers.plaquette.logistic import CutLogistics
from nelsa_samplers.plaquette.perceptron import Perceptron, run_layers
from nelsa_samplers.plaquette.screening import Screening

CHARGES_LEARNED = 16
# The optimiser moves all parameters at one rate, so these factors set how fast each part learns.
CHARGE_SCALE, SITE_SCALE, LINEAR_SCALE = 3.0, 0.3, 0.3


class LearnedFluxes(nn.Module):
    """Draws Q, and then fluxes from -pi to pi in raster order, so that the last can complete 2 pi Q.

    A negative charge is the mirror image of a positive one. A flux's *roughness* is its cosine, centred and
    scaled. The *field* is a buffer of shape (site, feature, sample). The last site is never drawn, so its row
    stays zero, and is read in place of any site that is not known yet.

    On a CPU the kernels of `fused` do the work of `_fill`, `_field` and `_score`.
    """

    def __init__(
        self, extents: tuple[int, ...], beta: float, context: int, hidden: list[int], modes: int
    ) -> None:
        super().__init__()
        self.volume = volume = math.prod(extents)
        self.roughness = float(ive(1, beta) / ive(0, beta))
        self.unit = min(1.6, math.sqrt(-2 * math.log(self.roughness)))
        self.screening = Screening(extents, self.unit)
        widths, after = self.screening.widths.numpy() / self.unit, np.arange(volume - 1, 0, -1)
        self.places = constant(np.stack([4 * np.log(widths), 1 / after, after**-0.5, 2 * after / volume - 1]))
        self.charges = constant(np.arange((volume + 1) // 2, dtype=float))
        shifts = np.linspace(-0.3, 0.3, modes) * (modes > 1)
        self.offsets = constant(np.stack([shifts, np.full(modes, -0.65), np.zeros(modes)]))
        self.scales = Scales(self.unit, self.roughness, volume, volume**0.5)
        # How many sites come after each one.
        self.after = constant(after.astype(float))
        self.reads = constant(_reads(extents, context))
        self.network = Perceptron([len(self.reads), *hidden, 3 * modes])
        self.by_place = nn.Parameter(torch.zeros(hidden[0], len(self.places)))
        self.by_site = nn.Parameter(torch.zeros(volume - 1, hidden[0], 1))
        self.linear = nn.Parameter(torch.zeros(1, len(self.reads)))
        self.by_charge = nn.Parameter(torch.zeros(CHARGES_LEARNED + 1))

    def _log_charge_shares(self) -> Tensor:
        """The log probability of each |Q|."""
        size, variance = self.charges, 0.1 + self.volume * (self.unit / math.tau) ** 2 / 3
        # The guess is normal near zero and exponential beyond, so that every sector is drawn.
        guess = -4 * ((1 + size.square() / (4 * variance)).sqrt() - 1)
        learned = CHARGE_SCALE * self.by_charge
        logits = guess * learned[-1].exp() + learned[size.long().clamp(max=CHARGES_LEARNED - 1)]
        return (logits + math.log(2) * size.sign()).log_softmax(0)

    def _weights(self) -> list[Tensor]:
        """The first layer's bias as (unit, site), that layer, and the later ones with their bias columns.

        The first unit is the linear term.
        """
        first, *middle, last = self.network.weights
        first, bias = first[:, :-1], first[:, -1:]
        bias = bias + self.by_place @ self.places + SITE_SCALE * self.by_site[..., 0].T
        last = last + pad(self.offsets.view(-1, 1), (last.shape[1] - 1, 0))
        return [pad(bias, (0, 0, 1, 0)), torch.cat([LINEAR_SCALE * self.linear, first]), *middle, last]

    def _summaries(self, phi: Tensor, centred: Tensor, rough: Tensor, charge: Tensor, sites: slice) -> Tensor:
        """The summaries for a block of `sites`, from the earlier sites' `centred` fluxes and roughness."""
        clouds, after = self.screening.clouds(phi, rough, sites), self.after[sites.start] + 1
        found = summaries(clouds, centred.sum(0), rough.sum(0), charge, after, self.scales)
        return torch.stack(torch.broadcast_tensors(*found), 1)

    def _conditional(self, field: Tensor, sites: slice, left: Tensor, weights: list[Tensor]) -> CutLogistics:
        """`left` is the flux that each of these sites and those after it must add up to."""
        (bias, first, *later), n = weights, field.shape[2]
        inputs = field.view(-1, n).index_select(0, self.reads[:, sites].ravel()).view(len(self.reads), -1)
        activations = (first @ inputs).view(len(first), -1, n).add_(bias[:, sites, None])
        linear, hidden = activations.split([1, len(first) - 1])
        outputs = run_layers(hidden.flatten(1), later).view(3, -1, len(left), n).transpose(1, 2)
        width, reach = self.screening.widths[sites, None, None], math.pi * self.after[sites, None, None]
        return conditional(outputs, linear.transpose(0, 1), field[sites, EXPECTED], width, left, reach)

    def _fuses(self, fluxes: Tensor) -> bool:
        """The kernels work in float32, and give derivatives by the weights alone."""
        return self.after.is_cpu and self.after.dtype == torch.float32 and not fluxes.requires_grad

    def _fused(self, charge: Tensor, given: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor]:
        screening = self.screening
        tables = screening.filters, screening.widths, screening.gains, screening.unknown, self.reads
        return fused.draw(
            fused.Tables(self.scales, screening.block, *tables), self._weights(), charge, given, uniform
        )

    def draw(self, n: int, given: Tensor, rng: torch.Generator) -> tuple[Tensor, Tensor]:
        """The fluxes, and their log density. The first samples are those `given`, or their mirror images."""
        with torch.no_grad():
            charge = self.charges[torch.multinomial(self._log_charge_shares().exp(), n, True, generator=rng)]
            charge[: given.shape[1]], given = self._positive_charge(given)
            uniform = TensorNoise(rng).uniform(self.volume - 1, 2, n).to(charge)
            flips = torch.randint(2, (n,), generator=rng, device=rng.device) * charge.sign()
        if self._fuses(given):
            drawn, log_q = self._fused(charge, given, uniform)
            fluxes = _completed(drawn, charge)
        else:
            drawn, field = self._fill(charge, given.to(charge), uniform)
            log_q = self._score(fluxes := _completed(drawn, charge), field)
        return fluxes * (1 - 2 * flips), log_q + self._log_charge(charge)

    def _log_charge(self, charge: Tensor) -> Tensor:
        shares = self._log_charge_shares()[charge.long().clamp(max=len(self.charges) - 1)]
        return (shares - math.log(2) * charge.sign()).double()

    def _positive_charge(self, fluxes: Tensor) -> tuple[Tensor, Tensor]:
        """|Q|, and the fluxes, mirrored where Q is negative."""
        signed = (fluxes.detach().sum(0) / math.tau).round().to(self.charges).nan_to_num()
        return signed.abs(), torch.where(signed < 0, -fluxes, fluxes)

    @torch.no_grad()
    def _fill(self, charge: Tensor, given: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor]:
        """All fluxes but the last, and the field."""
        n, screening, weights = len(charge), self.screening, self._weights()
        mean, left = math.tau * charge / self.volume, math.tau * charge.view(1, 1, n)
        field = charge.new_zeros(self.volume, FEATURES, n)
        fluxes, centred, phi = charge.new_zeros(3, self.volume, n)
        for block in screening.blocks:
            before = slice(block.start)
            field[block, SUMMARIES] = self._summaries(
                phi, centred[before], field[before, ROUGHNESS], charge, block
            )
            for site in range(block.start, block.stop):
                one = slice(site, site + 1)
                torch.addmm(mean, screening.filters[one, :site], centred[:site], out=field[site, EXPECTED])
                flux = self._conditional(field, one, left, weights).draw(*uniform[site, :, None, None])
                flux[0, 0, : given.shape[1]] = given[site]
                field[one, OWN] = own_features(flux, self.scales)
                fluxes[one] = flux
                centred[one] = flux - mean
                left = left - flux
            phi = screening.moved(phi, block, fluxes[block] - field[block, EXPECTED][:, 0])
        return fluxes[:-1], field

    def log_prob(self, fluxes: Tensor) -> Tensor:
        charge, fluxes = self._positive_charge(fluxes)
        if self._fuses(fluxes):
            return self._fused(charge, fluxes, charge.new_zeros(()))[1] + self._log_charge(charge)
        return self._score(fluxes, self._field(fluxes, charge)) + self._log_charge(charge)

    def _field(self, fluxes: Tensor, charge: Tensor) -> Tensor:
        screening = self.screening
        drawn, mean = fluxes[:-1].to(charge), math.tau * charge / self.volume
        own, centred = own_features(drawn[:, None], self.scales), drawn - mean
        expected, phi = torch.addmm(mean, screening.filters, centred), mean.new_zeros(fluxes.shape)
        by_block = [own.new_empty(0, FEATURES - SUMMARIES.start, len(mean))]
        for block in screening.blocks:
            before = slice(block.start)
            by_block.append(self._summaries(phi, centred[before], own[before, ROUGHNESS], charge, block))
            phi = screening.moved(phi, block, drawn[block] - expected[block])
        field = torch.cat([own, expected[:, None], torch.cat(by_block)], 1)
        return pad(field, (0, 0, 0, 0, 0, 1))

    def _score(self, fluxes: Tensor, field: Tensor) -> Tensor:
        log_q, weights = fluxes.new_zeros(field.shape[2], dtype=torch.float64), self._weights()
        count = self.volume - 1
        left, drawn = fluxes.flip(0).cumsum(0).flip(0)[:, None].to(field), fluxes[:, None].to(field)
        most = max(1, floats_at_once(field.device) // (len(log_q) * len(self.reads)))
        for start in range(0, count, most):
            sites = slice(start, min(count, start + most))
            log_q = log_q + self._conditional(field, sites, left[sites], weights).log_prob(drawn[sites])
        return log_q


def _completed(drawn: Tensor, charge: Tensor) -> Tensor:
    """With the last flux, which is found in float64, so that the sum is exact."""
    drawn = drawn.double()
    return torch.cat([drawn, (math.tau * charge.double() - drawn.sum(0))[None]])


def _reads(extents: tuple[int, ...], context: int) -> np.ndarray:
    """The rows of the flattened field that the network reads, as (input, site), without the last site."""
    volume, reach = math.prod(extents), math.isqrt(context) + 1
    offsets = np.indices((2 * reach + 1,) * 2).reshape(2, -1) - reach
    offsets = offsets[:, np.argsort(np.square(offsets).sum(0), kind="stable")[1 : context + 1]]
    sites = np.arange(volume - 1)[:, None]
    positions = np.array(np.divmod(sites, extents[1])) + offsets[:, None]
    around = np.ravel_multi_index(tuple(positions), extents, "wrap")
    known = np.where(around < sites, around, volume - 1)
    own = (known[:, :, None] * FEATURES + np.arange(OWN.stop)).reshape(volume - 1, OWN.stop * context)
    return np.hstack([own, sites * FEATURES + np.arange(OWN.stop, FEATURES)]).T.copy()
