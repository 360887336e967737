"""The distribution of the two Polyakov phases, which is not uniform in the presence of fermions."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from nelsa.lanes import TensorNoise
from nelsa_samplers.autoregressive.mixtures import VonMisesMixture
from nelsa_samplers.buffers import constant
from nelsa_samplers.plaquette.perceptron import Perceptron

MOMENTA = np.array([[1, 0], [0, 1], [1, 1], [1, -1], [2, 0], [0, 2]])
CHARGES = (-2.0, -1.0, 0.0, 1.0, 2.0)
MODES, HIDDEN = 3, 32
# Each sample gives these networks only one value, so at the fluxes' learning rate they would follow noise.
OUTPUT_SCALE = 0.25


class LearnedPhases(nn.Module):
    """Mixtures of von Mises angles, given the charge and the low Fourier modes of flux and roughness."""

    def __init__(self, extents: tuple[int, ...], roughness: float) -> None:
        super().__init__()
        self.family, self.roughness = VonMisesMixture(MODES, biased=True), roughness
        angles = math.tau * (MOMENTA / extents) @ np.indices(extents).reshape(2, -1)
        waves = np.vstack([np.cos(angles), np.sin(angles), np.ones_like(angles[:1])])
        self.waves = constant(waves * 2 / angles.shape[1] ** 0.5)
        inputs, outputs = 2 * len(waves) + len(CHARGES), 4 * MODES
        self.first = Perceptron([inputs, HIDDEN, HIDDEN, outputs])
        self.second = Perceptron([inputs + 2, HIDDEN, HIDDEN, outputs])
        # The modes start with weak pulls that cancel, so that they can learn different things.
        turns = torch.arange(MODES) * math.tau / MODES
        pulls = 0.2 * torch.stack([turns.cos(), turns.sin()], 1).ravel()
        self.start = nn.Buffer(torch.cat([pulls, torch.zeros(2 * MODES)])[:, None], persistent=False)

    def _summary(self, fluxes: Tensor) -> Tensor:
        charge = (fluxes.sum(0) / math.tau).round().clamp(CHARGES[0], CHARGES[-1])
        sectors = (charge == fluxes.new_tensor(CHARGES)[:, None]).to(fluxes)
        return torch.cat([self.waves @ fluxes, self.waves @ (fluxes.cos() - self.roughness), sectors])

    def forward(self, fluxes: Tensor, given: Tensor, rng: torch.Generator | None) -> tuple[Tensor, Tensor]:
        """The phases and their log density. Those of the first samples are `given`; `rng` draws the rest."""
        fluxes = fluxes.to(self.waves)
        family, inputs, n = self.family, self._summary(fluxes), fluxes.shape[1]
        found, log_q = [], fluxes.new_zeros(n)
        for direction, network in enumerate((self.first, self.second)):
            logits = (OUTPUT_SCALE * network(inputs) + self.start)[None]
            features = fluxes.new_empty(1, 1, 2 * n)
            if rng is not None:
                family.draw(logits.detach(), TensorNoise(rng), features)
            features.view(2, n)[:, : given.shape[1]] = family.encode(given[direction, None, None]).view(2, -1)
            log_q = log_q + family.log_prob(logits, features)
            found.append(family.decode(features).view(n))
            inputs = torch.cat([inputs, features.view(2, n)])
        return torch.stack(found), log_q
