"""Monotone maps of one variable. `splines` has more."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor

from nelsa.toolkit import wrap

LARGEST_LOG_SCALE = 2.0
BISECTIONS, NEWTON_STEPS = 12, 2


class Transform(ABC):
    """Maps a vector of values, with a column of `size` parameters for each. It also returns ln|dy/dx|."""

    size: int
    angular = False

    @abstractmethod
    def forward(self, x: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor]: ...

    @abstractmethod
    def inverse(self, y: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor]: ...

    @abstractmethod
    def mirrored(self, parameters: Tensor) -> Tensor:
        """The parameters of x -> -f(-x). This must be linear."""


def bounded(values: Tensor, bound: float) -> Tensor:
    """bound tanh(values / bound), through the sigmoid, which is several times faster on some CPUs."""
    return (values * (2 / bound)).sigmoid() * (2 * bound) - bound


class Affine(Transform):
    """y = x exp(s) + t (Dinh et al., arXiv:1605.08803)."""

    size = 2

    def forward(self, x: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor]:
        log_scale, shift = parameters.unbind()
        log_scale = bounded(log_scale, LARGEST_LOG_SCALE)
        return torch.addcmul(shift, x, log_scale.exp()), log_scale

    def inverse(self, y: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor]:
        log_scale, shift = parameters.unbind()
        log_scale = -bounded(log_scale, LARGEST_LOG_SCALE)
        return (y - shift) * log_scale.exp(), log_scale

    def mirrored(self, parameters: Tensor) -> Tensor:
        log_scale, shift = parameters.unbind(-2)
        return torch.stack([log_scale, -shift], -2)


class Projections(Transform):
    """The mean of `count` non-compact projections 2 atan(a tan(x / 2)), then a rotation.

    See Rezende et al., arXiv:2002.02428. The inverse is found numerically, to rounding.
    """

    angular = True

    def __init__(self, count: int = 2) -> None:
        self.size = count + 1

    def _scales(self, parameters: Tensor) -> Tensor:
        # The offsets break the symmetry between the projections, which would otherwise stay equal.
        offsets = torch.arange(self.size - 1, dtype=parameters.dtype, device=parameters.device)[:, None]
        offsets = offsets - (self.size - 2) / 2
        return bounded(parameters[:-1] + offsets / self.size, LARGEST_LOG_SCALE).exp()

    def _project(self, x: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
        sine, cosine = scales * (x / 2).sin(), (x / 2).cos()
        return 2 * torch.atan2(sine, cosine).mean(0), (scales / (sine * sine + cosine * cosine)).mean(0)

    def forward(self, x: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor]:
        y, slope = self._project(wrap(x), self._scales(parameters))
        return wrap(y + parameters[-1]), slope.log()

    def inverse(self, y: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor]:
        y, scales = wrap(y - parameters[-1]), self._scales(parameters)
        x = torch.zeros_like(y)
        with torch.no_grad():
            for halving in range(1, BISECTIONS):
                x -= (self._project(x, scales)[0] - y).sign() * (math.pi / 2**halving)
        for step in range(NEWTON_STEPS + 1):
            # At the root, the last Newton step alone gives the exact derivative.
            with torch.set_grad_enabled(step == NEWTON_STEPS and torch.is_grad_enabled()):
                reached, slope = self._project(x, scales)
                x = x - (reached - y) / slope.detach()
        return x, -self._project(x, scales)[1].log()

    def mirrored(self, parameters: Tensor) -> Tensor:
        return torch.cat([parameters[:-1], -parameters[-1:]])
