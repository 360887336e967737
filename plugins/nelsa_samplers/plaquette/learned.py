"""Fluxes in the presence of matter: the charge first, and then one plaquette after another."""

import math

import numpy as np
import torch
from scipy.special import ive
from torch import Tensor, nn

from nelsa_samplers.multiscale.network import floats_at_once
from nelsa_samplers.plaquette.logistic import CutLogistics
from nelsa_samplers.plaquette.perceptron import Perceptron, continued
from nelsa_samplers.plaquette.screening import conditionals

# The guides' photon masses squared, in units of that of two massless flavours. The first is the usual one.
SCREENINGS = (1.0, 0.0, 3.0)
# Each site has its own features, and guides that sum up all the sites before it.
OWN, GUIDES = 3, len(SCREENINGS) + 1
FEATURES = OWN + GUIDES
CHARGES_LEARNED = 16
CHARGE_SCALE = 3.0
SITE_SCALE = 1.0


class LearnedFluxes(nn.Module):
    """Draws Q, and then fluxes from -pi to pi in raster order, so that the last can complete 2 pi Q.

    The *field* is (site, feature, sample), with a last row for the charge. The last site's row stays zero, as
    it is never drawn, and stands for whatever is not known yet.
    """

    filters: Tensor
    widths: Tensor
    reads: Tensor
    places: Tensor
    charges: Tensor
    offsets: Tensor

    def __init__(
        self, extents: tuple[int, ...], beta: float, context: int, hidden: list[int], modes: int
    ) -> None:
        super().__init__()
        self.volume = volume = math.prod(extents)
        # Fermions add to the coupling. This is only where learning starts.
        beta += 0.3
        self.roughness = float(ive(1, beta) / ive(0, beta))
        self.unit = min(1.6, math.sqrt(-2 * math.log(self.roughness)))
        self.unevenness = self.unit**2 / (1 + self.unit**2)
        models = [conditionals(extents, each * 2 / math.pi * self.unit**2) for each in SCREENINGS]
        widths, after = models[0][1], np.arange(volume - 1, 0, -1)
        arrays = {
            "filters": np.stack([each[0] for each in models], 1, dtype=np.float32),
            "widths": self.unit * widths,
            "places": np.stack([4 * np.log(widths), 1 / after, after**-0.5, 2 * after / volume - 1]),
            "charges": np.arange(-((volume - 1) // 2), (volume + 1) // 2),
            "offsets": np.stack(
                [np.linspace(-0.3, 0.3, modes) * (modes > 1), np.full(modes, -0.65), np.zeros(modes)]
            ),
        }
        for name, array in arrays.items():
            self.register_buffer(name, torch.from_numpy(array).float(), persistent=False)
        self.register_buffer("reads", torch.from_numpy(_reads(extents, context)), persistent=False)
        self.network = Perceptron([self.reads.shape[1], *hidden, 3 * modes])
        self.by_place = nn.Parameter(torch.zeros(hidden[0], len(self.places)))
        self.by_site = nn.Parameter(torch.zeros(volume - 1, hidden[0], 1))
        self.linear = nn.Parameter(torch.zeros(1, self.reads.shape[1]))
        self.by_charge = nn.Parameter(torch.zeros(CHARGES_LEARNED + 1))

    def _log_charge_shares(self) -> Tensor:
        size, variance = self.charges.abs(), 0.1 + self.volume * (self.unit / math.tau) ** 2 / 3
        # Normal near zero and exponential beyond, so that no sector is starved.
        guess = -4 * ((1 + size.square() / (4 * variance)).sqrt() - 1)
        learned = CHARGE_SCALE * self.by_charge
        return (guess * learned[-1].exp() + learned[size.long().clamp(max=CHARGES_LEARNED - 1)]).log_softmax(
            0
        )

    def _weights(self) -> tuple[Tensor, Tensor, list[tuple[Tensor, Tensor]]]:
        """The first layer with a row for the linear term, its bias as (unit, site, 1), and the rest."""
        (first, bias), *later = self.network.layers()
        bias = bias + self.by_place @ self.places + SITE_SCALE * self.by_site[..., 0].T
        return torch.cat([0.3 * self.linear, first]), nn.functional.pad(bias, (0, 0, 1, 0))[..., None], later

    def _own_features(self, fluxes: Tensor) -> list[Tensor]:
        sine = fluxes.sin()
        return [sine / self.unit, (fluxes.cos() - self.roughness) / self.unevenness, (fluxes - sine) / 2]

    def _charge_row(self, charge: Tensor) -> Tensor:
        size, spread = charge.abs(), charge * math.tau / (self.unit * self.volume**0.5)
        features = [spread, spread.square() / 2, charge.sign(), size.clamp(max=1), (size - 1).clamp(0, 1)]
        return torch.stack(features + [torch.zeros_like(charge)] * (FEATURES - len(features)))

    def _conditional(self, field: Tensor, sites: slice, left: Tensor, weights: tuple) -> CutLogistics:
        """`left` is the flux that each of these sites and those after it must add up to."""
        (first, bias, later), reads, n = weights, self.reads[sites], field.shape[2]
        inputs = field.view(-1, n).index_select(0, reads.T.ravel()).view(reads.shape[1], -1)
        linear, hidden = ((first @ inputs).view(len(first), -1, n) + bias[:, sites]).split(
            [1, len(first) - 1]
        )
        outputs = (
            continued(hidden.flatten(1), later).view(3, -1, len(reads), n) + self.offsets[:, :, None, None]
        )
        shifts, log_scales, scores = outputs.transpose(1, 2).unbind()
        widths = self.widths[sites, None, None]
        room = (
            math.pi
            * (self.volume - 1 - torch.arange(sites.start, sites.stop, device=left.device))[:, None, None]
        )
        ends = torch.stack([left - room, left + room]).clamp(-math.pi, math.pi)
        means = self.unit * field[sites, OWN : OWN + 1] + widths * (shifts + linear.transpose(0, 1))
        return CutLogistics(means.clamp(*ends), log_scales + widths.log(), scores, ends)

    @torch.no_grad()
    def draw(self, n: int, rng: torch.Generator) -> Tensor:
        shares, weights, count = self._log_charge_shares().exp(), self._weights(), self.volume - 1
        charge = self.charges[torch.multinomial(shares, n, replacement=True, generator=rng)]
        field = charge.new_zeros(self.volume + 1, FEATURES, n)
        field[-1] = self._charge_row(charge)
        normal, uniform = (
            f(count, 1, 1, n, generator=rng, device=rng.device) for f in (torch.randn, torch.rand)
        )
        mean, left = math.tau * charge / (self.volume * self.unit), math.tau * charge.view(1, 1, n)
        fluxes, centred, rough = (
            charge.new_empty(self.volume, n),
            charge.new_empty(count, n),
            torch.zeros_like(charge),
        )
        for site in range(count):
            torch.addmm(mean, self.filters[site, :, :site], centred[:site], out=field[site, OWN:-1])
            field[site, -1] = rough
            flux = self._conditional(field, slice(site, site + 1), left, weights).draw(
                normal[site], uniform[site]
            )
            torch.cat(self._own_features(flux[0]), out=field[site, :OWN])
            fluxes[site], centred[site] = flux[0, 0], flux[0, 0] / self.unit - mean
            rough.add_(field[site, 1], alpha=self.volume**-0.5)
            left = left - flux
        # In float64, so that the sum is exact.
        fluxes = fluxes.double()
        fluxes[-1] = math.tau * charge.double() - fluxes[:-1].sum(0)
        return fluxes

    def log_prob(self, fluxes: Tensor) -> Tensor:
        charge, n, count = (fluxes.sum(0) / math.tau).round().float(), fluxes.shape[1], self.volume - 1
        place = (charge - self.charges[0]).nan_to_num().long().clamp(0, len(self.charges) - 1)
        log_q = self._log_charge_shares()[place].double()
        left = fluxes.flip(0).cumsum(0).flip(0)[:-1, None].float()
        drawn, mean = fluxes[:-1].float(), math.tau * charge / (self.volume * self.unit)
        own = torch.stack(self._own_features(drawn), 1)
        guides = (self.filters.flatten(0, 1) @ (drawn / self.unit - mean)).view(
            count, len(SCREENINGS), n
        ) + mean
        rough = (own[:, 1:2].cumsum(0) - own[:, 1:2]) * self.volume**-0.5
        last = self._charge_row(charge)[None]
        field, weights = (
            torch.cat([torch.cat([own, guides, rough], 1), torch.zeros_like(last), last]),
            self._weights(),
        )
        most = max(1, floats_at_once(field.device) // (n * self.reads.shape[1]))
        for start in range(0, count, most):
            sites = slice(start, min(count, start + most))
            log_q = log_q + self._conditional(field, sites, left[sites], weights).log_prob(drawn[sites, None])
        return log_q


def _reads(extents: tuple[int, ...], context: int) -> np.ndarray:
    """For each site but the last, the rows of the flattened field that its network reads."""
    volume, reach = math.prod(extents), math.isqrt(context) + 1
    offsets = np.indices((2 * reach + 1,) * 2).reshape(2, -1) - reach
    offsets = offsets[:, np.argsort(np.square(offsets).sum(0), kind="stable")[1 : context + 1]]
    sites = np.arange(volume - 1)[:, None]
    around = np.ravel_multi_index(
        tuple(np.array(np.divmod(sites, extents[1])) + offsets[:, None]), extents, "wrap"
    )
    known = np.where(around < sites, around, volume - 1)
    own = (known[:, :, None] * FEATURES + np.arange(OWN)).reshape(volume - 1, OWN * context)
    charge = np.broadcast_to(volume * FEATURES + np.arange(5), (volume - 1, 5))
    return np.hstack([own, sites * FEATURES + np.arange(OWN, FEATURES), charge])
