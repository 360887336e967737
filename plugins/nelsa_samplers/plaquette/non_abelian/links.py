"""Converts between links and the variables: plaquettes, seen from the origin, and two holonomies A and B.

Plaquettes are numbered along space, from the last time slice to the first. In that order their product is the
commutator A B A^-1 B^-1, which therefore fixes plaquette 0. With the others, A, B and a gauge transformation,
the map to the links keeps the Haar measure.
"""

from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from nelsa.toolkit import compiled
from nelsa_samplers.plaquette.non_abelian.groups import write


@compiled
def fill_links(
    unit: Any, plaquettes: np.ndarray, products: np.ndarray, pairs: np.ndarray, rng: Generator, u: np.ndarray
) -> None:
    """Fills `u`, as (sample, axis, time, space, entry), in a random gauge. `products` lack plaquette 0."""
    time, space = u.shape[2:4]
    gauge = np.empty(u.shape[2:], np.complex128)
    for sample in range(len(u)):
        for t in range(time):
            for x in range(space):
                write(unit.haar(rng), gauge[t, x])
        a, b = unit.read(pairs[sample, 0]), unit.read(pairs[sample, 1])
        first = a.times(b).times(unit.read(products[sample]).times(b).times(a).inverse())
        write(first, plaquettes[sample, 0])
        # Before the gauge transformation, the only spatial links that are not 1 cross the boundary.
        crossing = b
        for t in range(time):
            rising = a if t == time - 1 else unit
            for x in range(space):
                here = unit.read(gauge[t, x])
                later, beside = unit.read(gauge[(t + 1) % time, x]), unit.read(gauge[t, (x + 1) % space])
                write(here.times(rising).times(later.inverse()), u[sample, 0, t, x])
                here = here.times(crossing) if x == space - 1 else here
                write(here.times(beside.inverse()), u[sample, 1, t, x])
                rising = unit.read(plaquettes[sample, (time - 1 - t) * space + x]).inverse().times(rising)
            crossing = rising.inverse().times(crossing)


def trace_from(u: Tensor, first: int) -> Tensor:
    """The trace of the product of the plaquettes from number `first` on: the Wilson loop around them."""
    time, space = u.shape[2:4]
    t, x = time - 1 - first // space, first % space
    out = torch.cat([u[:, 0, :t, 0], u[:, 1, t, :x], u[:, 0, t, x, None], u[:, 1, (t + 1) % time, x:]], 1)
    back = torch.cat([u[:, 1, 0], u[:, 0, : t + 1, 0]], 1)
    return (_along(out) * _along(back).conj()).sum((1, 2))


def _along(path: Tensor) -> Tensor:
    path = path.to(torch.complex128)
    while (steps := path.shape[1]) > 1:
        path = torch.cat([path[:, : steps - 1 : 2] @ path[:, 1::2], path[:, steps - steps % 2 :]], 1)
    return path[:, 0]
