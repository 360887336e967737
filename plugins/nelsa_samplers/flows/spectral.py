"""Gauge-equivariant layers that move the eigenvalues of SU(N) plaquettes (Boyda et al., arXiv:2008.05456)."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from nelsa import NonAbelianField
from nelsa.toolkit import Links
from nelsa_samplers.buffers import constant
from nelsa_samplers.flows.conditioner import LAST_LAYER_SCALE
from nelsa_samplers.flows.coupling import Layer
from nelsa_samplers.flows.splines import rational_quadratic
from nelsa_samplers.staples import staple

# At equal eigenvalues the Jacobian is 0 / 0, so it is taken this far inside the cell.
MARGIN = 1e-9
# With this phase, eigenvalues of P that are symmetric about an axis stay distinct in Im(exp(i phase) P).
PHASE = 0.3
# About so many float32 activations are kept for each entry of a plaquette that is transformed.
FLOATS_PER_ENTRY = 200


def spectrum(p: Tensor) -> tuple[Tensor, Tensor]:
    """The eigenvectors of SU(N) matrices, and their angles, which rise, add up to 0 and span at most 2 pi."""
    turned = p * complex(math.sin(PHASE), -math.cos(PHASE))
    # A diverged training step must end in a loss that is not finite, and not in an error of LAPACK.
    vectors = torch.linalg.eigh((turned + turned.mH).nan_to_num()).eigenvectors
    angles = _diagonal(vectors, p).angle()
    with torch.no_grad():
        turns, rank = (angles.sum(-1, keepdim=True) / math.tau).round(), angles.argsort().argsort()
        shift = (rank < -turns).double() - (rank >= p.shape[-1] - turns).double()
    angles, order = (angles + math.tau * shift).sort()
    return vectors.take_along_dim(order[..., None, :], -1), angles


def _diagonal(vectors: Tensor, m: Tensor) -> Tensor:
    return (vectors.conj() * (m @ vectors)).sum(-2)


def _to_box(angles: Tensor) -> list[Tensor]:
    """Coordinates from 0 to 1: the span of the angles, and for SU(3) where the middle one lies in it."""
    span = (angles[:, -1] - angles[:, 0]).clamp(min=MARGIN)
    box = [span / math.tau, (angles[:, 1] - angles[:, 0]) / span][: angles.shape[1] - 1]
    return [each.clamp(MARGIN, 1 - MARGIN) for each in box]


def _from_box(box: list[Tensor]) -> Tensor:
    span = math.tau * box[0]
    angles = torch.stack([torch.zeros_like(span), *(span * each for each in box[1:]), span], 1)
    return angles - angles.mean(1, keepdim=True)


def _log_haar(box: list[Tensor]) -> Tensor:
    """The density of the Haar measure in the box, up to a constant."""
    span = box[0]
    gaps = torch.stack([span, *(span * part for middle in box[1:] for part in (middle, 1 - middle))])
    return 2 * (math.pi * gaps).sin().log().sum(0) + (len(box) - 1) * span.log()


class SpectralMap(nn.Module):
    """A spline of each coordinate of the box, set by `features` and by the new coordinates before it."""

    def __init__(self, N: int, features: int, hidden: Sequence[int], bins: int) -> None:
        super().__init__()
        self.bins = bins
        self.networks = nn.ModuleList(self._network(features + k, hidden) for k in range(N - 1))

    def _network(self, inputs: int, hidden: Sequence[int]) -> nn.ParameterList:
        """Each matrix has a last column for the bias. Without inputs, that column is all that is needed."""
        sizes = [inputs, *(hidden if inputs else []), 3 * self.bins + 1]
        weights = [torch.randn(b, a + 1) / (a + 1) ** 0.5 for a, b in pairwise(sizes)]
        weights[-1] *= LAST_LAYER_SCALE
        return nn.ParameterList(weights)

    def forward(self, angles: Tensor, features: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
        """Of (plaquette, N) and (feature, plaquette). The Jacobian is that for the Haar measure."""
        old, new = _to_box(angles), []
        log_det = -_log_haar(old)
        for value, network in zip(old, self.networks, strict=True):
            values = features
            for depth, weight in enumerate(network):  # type: ignore[var-annotated, arg-type]
                weight = weight.double()
                values = torch.addmm(weight[:, -1:], weight[:, :-1], values.tanh() if depth else values)
            sizes, slopes = values[: 2 * self.bins].unflatten(0, (2, -1)), values[2 * self.bins :]
            mapped, log_slope = rational_quadratic(value - 0.5, sizes, slopes, 0.5, inverse)
            new.append((mapped + 0.5).clamp(MARGIN**1.5, 1 - MARGIN**1.5))
            features = torch.cat([features, 4 * (value if inverse else new[-1])[None] - 2])
            log_det = log_det + log_slope
        return _from_box(new), log_det + _log_haar(new)


class SpectralCoupling(Layer):
    """Moves links so that one plaquette of each keeps its eigenvectors, and gets new eigenvalues.

    Each of the `stages` is (link or staple, active link), and they share one map. A `conditioned` map sees
    the loop round both plaquettes of the link, in the basis of the eigenvectors. The link changes neither.
    """

    def __init__(
        self,
        lattice: NonAbelianField,
        stages: Sequence[np.ndarray],
        hidden: Sequence[int],
        bins: int,
        conditioned: bool,
    ) -> None:
        super().__init__()
        self.space, self.conditioned = lattice.space, conditioned
        self.map = SpectralMap(lattice.N, 2 * lattice.N * conditioned, hidden, bins)
        links, sides = np.hstack(stages)
        staples = lattice.links.staples
        self.reads = constant(np.column_stack([links, staples[links, sides], staples[links, 1 - sides]]))
        self.upper = constant(sides[:, None, None] == 0)
        self.stages = [slice(*ends) for ends in pairwise(np.cumsum([0, *(each.shape[1] for each in stages)]))]
        self.floats = FLOATS_PER_ENTRY * lattice.N**2 * len(links) + len(stages) * lattice.space.size

    def _map(self, x: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
        space, n = self.space, len(x)
        field, log_det = x.flatten(1, -4), x.new_zeros(n, dtype=torch.float64)
        for stage in reversed(self.stages) if inverse else self.stages:
            reads, upper = self.reads[stage, : 7 if self.conditioned else 4], self.upper[stage]
            link, *others = space.matrices(space.canonical(field[:, reads].double())).unbind(2)
            own = staple(others[:3], upper)
            vectors, angles = spectrum((link @ own).flatten(0, 1))
            features = angles.new_empty(0, len(angles))
            if self.conditioned:
                loop = (own.mH @ staple(others[3:], ~upper)).flatten(0, 1)
                features = torch.view_as_real(_diagonal(vectors, loop)).flatten(1).T
            new, log_dets = self.map(angles, features, inverse)
            turn = (vectors * (1j * (new - angles)).exp()[:, None]) @ vectors.mH
            moved = space.from_matrices(turn.view_as(link) @ link).to(x.dtype)
            field, log_det = field.index_copy(1, reads[:, 0], moved), log_det + log_dets.view(n, -1).sum(1)
        return field.view(x.shape), log_det


def tree_stages(links: Links) -> list[np.ndarray]:
    """A tree that joins all plaquettes of a plane to the first one, from its leaves to that root.

    Each plaquette is transformed through the link to its parent, so no later stage changes it.
    """
    closed, stages = links.staple_plaquettes, []
    reached = np.arange(links.plaquette_count) == 0
    while not reached.all():
        link, side = np.nonzero(~reached[closed] & reached[closed[:, ::-1]])
        children, first = np.unique(closed[link, side], return_index=True)
        stages.append(np.stack([link[first], side[first]]))
        reached[children] = True
    return stages[::-1]


def spectral_layers(
    lattice: NonAbelianField, count: int, hidden: Sequence[int], bins: int
) -> list[SpectralCoupling]:
    """One layer for the tree. The others take turns on its root and on one neighbour of the root."""
    stages = tree_stages(lattice.links)
    link, side = stages[-1][:, 0]
    turns = [np.array([[link], [(side + 1 + k) % 2]]) for k in range(count - 1)]
    closing = [SpectralCoupling(lattice, [each], hidden, bins, conditioned=True) for each in turns]
    return [SpectralCoupling(lattice, stages, hidden, bins, conditioned=False), *closing]
