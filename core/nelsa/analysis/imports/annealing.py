"""Bounds on ln Z that do not rest on log q, by annealed importance sampling in both directions.

Annealing from a normalised density to p gives a stochastic lower bound, and annealing samples of p back gives
an upper one (bidirectional Monte Carlo). Slow mixing moves the bounds apart, but leaves them valid.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
import torch
from scipy import optimize
from torch import Tensor

from nelsa.analysis.imports.samples import Samples
from nelsa.interfaces.continuous import Continuous
from nelsa.interfaces.lattice import Target
from nelsa.interfaces.local import Local
from nelsa.runtime import interrupts
from nelsa.runtime.streams import generator
from nelsa.spaces.space import Discrete, Real

MARGIN_IN_ERRORS = 5
# The work, in updates of one variable, grows through these until the bounds are near enough.
WORKS = (2**21, 2**23, 2**25, 2**27)
# Bennett's estimate is used if the two directions overlap by so many replicas.
LEAST_OVERLAP = 5
FEWEST_REPLICAS, MOST_REPLICAS, FEWEST_STEPS = 16, 1024, 8
LEAPFROG_STEPS = 3


class _Replicas(ABC):
    """Each has its own s, and the density base^(1 - s) exp(-S)^s."""

    #: Of one sweep, in updates of each variable.
    cost: float

    def __init__(self, target: Target, rng: torch.Generator) -> None:
        self.target, self.space, self.rng = target, target.lattice.space, rng

    def action(self, x: Tensor) -> Tensor:
        return self.target.action(self.target.lattice.terms(x))

    def from_base(self, n: int) -> Tensor:
        return self.space.random(n, self.rng)

    def log_base(self, x: Tensor) -> Tensor | float:
        return -self.space.log_volume

    def excess(self, x: Tensor) -> Tensor:
        """The derivative of the log density by s, negated."""
        return self.action(x) + self.log_base(x)

    def accepted(self, x: Tensor, offered: Tensor, cost: Tensor) -> tuple[Tensor, Tensor]:
        taken = cost < torch.empty_like(cost).exponential_(generator=self.rng)
        return torch.where(taken.view(-1, *[1] * len(self.space.shape)), offered, x), taken

    @abstractmethod
    def sweep(self, x: Tensor, s: Tensor) -> Tensor: ...


class _HeatBath(_Replicas):
    space: Discrete

    def __init__(self, target: Target, rng: torch.Generator) -> None:
        super().__init__(target, rng)
        assert isinstance(target.lattice, Local)
        local = target.lattice.interactions(target)
        links, colours = local.links.astype(np.float32), np.full(self.space.size, -1)
        # Sites of one colour share no bond, so they are updated together.
        for site, neighbours in enumerate(np.split(links.indices, links.indptr[1:-1])):
            used = set(colours[neighbours].tolist())
            colours[site] = next(colour for colour in range(len(used) + 1) if colour not in used)
        groups = [np.flatnonzero(colours == colour) for colour in range(colours.max() + 1)]
        self._groups = [(each, links[each], local.site[each].T[..., None].astype("f4")) for each in groups]
        self._pair, self._random = local.pair.astype(np.float32), np.random.default_rng(0)
        self.cost = self.space.q / 2 * max(1, len(groups) / 8)

    def sweep(self, x: Tensor, s: Tensor) -> Tensor:
        states, scale = self.space.states(x).flatten(1).T.contiguous().numpy(), s.float().numpy()
        for sites, links, own in self._groups:
            fields = np.stack([links @ row.take(states) for row in self._pair]) + own
            odds = np.exp(np.maximum((fields.min(0) - fields) * scale, -40))
            for state in range(1, len(odds)):
                odds[state] += odds[state - 1]
            states[sites] = (odds[:-1] < odds[-1] * self._random.random(odds.shape[1:], np.float32)).sum(0)
        return self.space.from_states(torch.from_numpy(states).T).reshape(x.shape)


class _Metropolis(_Replicas):
    space: Discrete

    def __init__(self, target: Target, rng: torch.Generator) -> None:
        super().__init__(target, rng)
        self.cost = min(self.space.size, 64) / 4

    def sweep(self, x: Tensor, s: Tensor) -> Tensor:
        action = self.action(x)
        for site in torch.randperm(self.space.size, generator=self.rng)[:64]:
            offered = x.reshape(len(x), -1).clone()
            offered[:, site] = self.space.from_states(
                torch.randint(self.space.q, s.shape, generator=self.rng)
            )
            new = self.action(offered.view(x.shape))
            x, taken = self.accepted(x, offered.view(x.shape), s * (new - action))
            action = torch.where(taken, new, action)
        return x


class _Hybrid(_Replicas):
    """The base is uniform for angles, and for real fields the independent normals that fit `typical`."""

    cost = 2 * (LEAPFROG_STEPS + 1)

    def __init__(self, target: Target, rng: torch.Generator, typical: Tensor) -> None:
        super().__init__(target, rng)
        self._real = isinstance(self.space, Real)
        self._mean, self._width = float(typical.mean()), max(float(typical.std()), 1e-6)
        # Under any density, the mean square of the force is the mean curvature.
        self._curvature = float(self._energy(typical, torch.ones(len(typical)))[1].square().mean())

    def from_base(self, n: int) -> Tensor:
        x = super().from_base(n).double()
        return self._mean + self._width * x if self._real else x

    def log_base(self, x: Tensor) -> Tensor | float:
        if not self._real:
            return super().log_base(x)
        squares = ((x - self._mean) / self._width).square().flatten(1).sum(1)
        return -(squares + self.space.size * math.log(math.tau * self._width**2)) / 2

    def _energy(self, x: Tensor, s: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            energy = s * self.action(x) - (1 - s) * self.log_base(x)
            return energy.detach(), torch.autograd.grad(energy.sum(), x)[0]

    def sweep(self, x: Tensor, s: Tensor) -> Tensor:
        curvature = s * self._curvature + ((1 - s) / self._width**2 if self._real else 0.5)
        step = (min(0.7, 1.3 / self.space.size**0.25) / curvature.sqrt()).view(-1, *[1] * (x.dim() - 1))
        offered, momenta = x, torch.randn(x.shape, generator=self.rng).double()
        energy, slope = self._energy(x, s)
        before = energy + momenta.square().flatten(1).sum(1) / 2
        for _ in range(LEAPFROG_STEPS):
            momenta = momenta - step / 2 * slope
            offered = offered + step * momenta
            energy, slope = self._energy(offered, s)
            momenta = momenta - step / 2 * slope
        return self.accepted(x, offered, energy + momenta.square().flatten(1).sum(1) / 2 - before)[0]


@torch.no_grad()
def log_z_bounds(samples: Samples) -> Iterator[tuple[float, float]]:
    """With more and more work. There are none if the model has neither discrete variables nor a gradient."""
    target, rng, size = samples.target, generator(0), samples.target.lattice.space.size

    def from_p(count: int) -> Tensor:
        rows = np.random.default_rng(count).choice(samples.n, count, p=samples.weights / samples.n)
        x = samples.take(np.sort(rows))
        return x.double() if x.is_floating_point() else x

    replicas: _Replicas
    if isinstance(target.lattice.space, Discrete):
        replicas = (_HeatBath if isinstance(target.lattice, Local) else _Metropolis)(target, rng)
    elif isinstance(target.lattice, Continuous):
        replicas = _Hybrid(target, rng, from_p(4 * FEWEST_REPLICAS))
    else:
        return
    for work in WORKS:
        sweeps = work / (2 * size * replicas.cost)
        # The weights scatter unless there are about as many steps as variables.
        count = int(min(MOST_REPLICAS, max(FEWEST_REPLICAS, sweeps / (size + 32))))
        x = torch.cat([replicas.from_base(count), from_p(count)])
        yield _bounds(*_anneal(replicas, x, max(FEWEST_STEPS, int(sweeps / count))).split(count))


def _anneal(replicas: _Replicas, x: Tensor, steps: int) -> Tensor:
    """The log weights. The first half of `x` goes from the base to p, and the second from p to the base."""
    count, size = len(x) // 2, replicas.space.size
    # Steps are even in s while the base rules, and even in ln s once the action does.
    bend = math.log(1.01 + float(replicas.excess(x[:count]).std()) / math.sqrt(size))
    forward = torch.linspace(0, bend, steps + 1, dtype=torch.float64).expm1() / math.expm1(bend)
    schedule = torch.stack([forward, forward.flip(0)], 1)
    log_w = torch.zeros(2 * count, dtype=torch.float64)
    for step in range(steps):
        interrupts.check()
        before, s = schedule[step : step + 2].repeat_interleave(count, 1)
        log_w -= (s - before) * replicas.excess(x)
        x = replicas.sweep(x, s)
    return log_w


def _bounds(forward: Tensor, backward: Tensor) -> tuple[float, float]:
    """From Bennett's acceptance ratio if the directions overlap, and else from each direction alone."""
    ratios = torch.cat([forward, -backward])
    if ratios.isfinite().all():
        log_z = optimize.brentq(
            lambda guess: float((ratios - guess).sigmoid().mean()) - 0.5, ratios.min() - 1, ratios.max() + 1
        )
        overlap = float(((ratios - log_z).sigmoid() * (log_z - ratios).sigmoid()).sum())
        if overlap > LEAST_OVERLAP:
            # The last term allows for a rare path that no replica took.
            variance = max(0, 1 / overlap - 4 / len(ratios)) + 1 / len(forward) ** 2
            margin = MARGIN_IN_ERRORS * math.sqrt(variance)
            return log_z - margin, log_z + margin
    return _log_mean_at_least(forward), -_log_mean_at_least(backward)


def _log_mean_at_least(log_w: Tensor) -> float:
    """If one weight rules, the error is 1, and Markov's inequality still holds the bound to e^-margin."""
    error = (log_w.softmax(0) - 1 / len(log_w)).square().sum().sqrt() + 1 / len(log_w)
    return float(log_w.logsumexp(0) - math.log(len(log_w)) - MARGIN_IN_ERRORS * error)
