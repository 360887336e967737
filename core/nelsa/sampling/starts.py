"""Where Markov chains begin."""

import torch
from torch import Tensor

from nelsa.interfaces.continuous import Continuous
from nelsa.interfaces.lattice import Lattice
from nelsa.spaces.space import Discrete, Real


def starting_states(lattice: Lattice, count: int, rng: torch.Generator) -> Tensor:
    """Random and ordered configurations in turn, so that chains which do not mix end up apart."""
    states, ordered = lattice.space.random(count, rng), _ordered_states(lattice, rng)[: count // 2]
    if isinstance(lattice, Continuous) and isinstance(lattice.space, Real):
        states *= lattice.spread
    states[1 : 2 * len(ordered) : 2] = ordered
    return states


def _ordered_states(lattice: Lattice, rng: torch.Generator) -> Tensor:
    """A uniform state, its images in other sectors, such as with a winding, and the other uniform states."""
    space, example = lattice.space, lattice.space.random(1, rng)
    values: list[float] = [0.0]
    if isinstance(space, Discrete):
        values = list(dict.fromkeys(space.values[place] for place in (-1, 0, space.q // 2)))
    elif isinstance(lattice, Continuous) and isinstance(space, Real):
        values = [lattice.spread, -lattice.spread, 0.0]
    first, *others = (torch.full_like(example, value) for value in values)
    images = [symmetry.apply(first) for symmetry in lattice.symmetries() if not symmetry.exact]
    distinct = [first]
    for state in (*images, *others):
        if not any(torch.equal(state, known) for known in distinct):
            distinct.append(state)
    return torch.cat(distinct)
