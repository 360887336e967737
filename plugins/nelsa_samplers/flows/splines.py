"""Rational quadratic splines (Durkan et al., arXiv:1906.04032; circular ones, arXiv:2002.02428)."""

import math

import torch
from torch import Tensor
from torch.nn.functional import softplus

from nelsa.toolkit import wrap
from nelsa_samplers.flows.transforms import Affine, Transform

# The least width of a bin, relative to bins of equal width.
NARROWEST_BIN = 0.02
LEAST_SLOPE = 0.01
# This offset makes the slope 1 where its parameter is 0.
SLOPE_OFFSET = math.log(math.expm1(1 - LEAST_SLOPE))


def rational_quadratic(
    x: Tensor, sizes: Tensor, slopes: Tensor, bound: float, inverse: bool
) -> tuple[Tensor, Tensor]:
    """Maps [-bound, bound] onto itself. `sizes` is (x or y, bin, value), and `slopes` is (knot, value)."""
    bins = sizes.shape[1]
    summing = torch.ones(bins + 1, bins, dtype=x.dtype, device=x.device).tril(-1) * (2 * bound)
    knots = summing @ (sizes.softmax(1) * (1 - NARROWEST_BIN) + NARROWEST_BIN / bins) - bound
    with torch.no_grad():
        passed = (x - knots[int(inverse), 1:-1]).sign_().clamp_(min=0).sum(0).nan_to_num_().long()
        ends = torch.stack([passed, passed + 1])
    starts, stops = knots.gather(1, ends.expand(2, -1, -1)).unbind(1)
    (left, bottom), (width, height) = starts.unbind(), (stops - starts).unbind()
    first, second = (softplus(slopes.gather(0, ends) + SLOPE_OFFSET) + LEAST_SLOPE).unbind()
    chord = height / width
    if inverse:
        up = ((x - bottom) / height).clamp(0, 1)
        lean = (1 - up) * first - up * second
        # This form of the root cannot be negative, and the quotient has no cancellation.
        root = (lean * lean + 4 * chord * chord * up * (1 - up)).sqrt()
        along = (2 * up * chord + root - lean) / (2 * (chord + root))
    else:
        along = ((x - left) / width).clamp(0, 1)
    rest = 1 - along
    late, middle, early = along * along, along * rest, rest * rest
    risen = chord * late + first * middle
    whole = risen + chord * early + second * middle
    log_slope = ((second * late + 2 * chord * middle + first * early) * (chord / whole).square()).log()
    return (left + width * along, -log_slope) if inverse else (bottom + height * risen / whole, log_slope)


class CircularSpline(Transform):
    """A spline of the circle with `bins` bins, then a rotation."""

    angular = True

    def __init__(self, bins: int = 8) -> None:
        self.bins, self.size = bins, 3 * bins + 1

    def _parts(self, parameters: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        sizes, slopes, shift = parameters.split([2 * self.bins, self.bins, 1])
        return sizes.unflatten(0, (2, -1)), torch.cat([slopes, slopes[:1]]), shift[0]

    def forward(self, x: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor]:
        sizes, slopes, shift = self._parts(parameters)
        y, log_slope = rational_quadratic(wrap(x), sizes, slopes, math.pi, inverse=False)
        return wrap(y + shift), log_slope

    def inverse(self, y: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor]:
        sizes, slopes, shift = self._parts(parameters)
        return rational_quadratic(wrap(y - shift), sizes, slopes, math.pi, inverse=True)

    def mirrored(self, parameters: Tensor) -> Tensor:
        sizes, slopes, shift = self._parts(parameters)
        return torch.cat([sizes.flip(1).flatten(0, 1), slopes[1:].flip(0), -shift[None]])


class Spline(Transform):
    """A spline with `bins` bins within +-`bound`, the identity beyond, and then an affine map."""

    def __init__(self, bins: int = 8, bound: float = 3.0) -> None:
        self.bins, self.bound, self.size, self.affine = bins, bound, 3 * bins + 1, Affine()

    def _parts(self, parameters: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        sizes, slopes, affine = parameters.split([2 * self.bins, self.bins - 1, 2])
        return sizes.unflatten(0, (2, -1)), slopes, affine

    def _bend(self, x: Tensor, sizes: Tensor, slopes: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
        inside = x.clamp(-self.bound, self.bound)
        slopes = torch.nn.functional.pad(slopes, (0, 0, 1, 1))
        y, log_slope = rational_quadratic(inside, sizes, slopes, self.bound, inverse)
        return y + (x - inside), log_slope

    def forward(self, x: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor]:
        sizes, slopes, affine = self._parts(parameters)
        bent, log_slope = self._bend(x, sizes, slopes, inverse=False)
        y, log_scale = self.affine.forward(bent, affine)
        return y, log_slope + log_scale

    def inverse(self, y: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor]:
        sizes, slopes, affine = self._parts(parameters)
        bent, log_scale = self.affine.inverse(y, affine)
        x, log_slope = self._bend(bent, sizes, slopes, inverse=True)
        return x, log_slope + log_scale

    def mirrored(self, parameters: Tensor) -> Tensor:
        sizes, slopes, affine = self._parts(parameters)
        return torch.cat([sizes.flip(1).flatten(0, 1), slopes.flip(0), self.affine.mirrored(affine)])
