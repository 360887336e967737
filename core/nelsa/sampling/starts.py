"""Where Markov chains begin."""

import torch
from torch import Tensor

from nelsa.interfaces.lattice import Lattice


def starting_states(lattice: Lattice, count: int, rng: torch.Generator) -> Tensor:
    """Random and ordered configurations in turn, so that chains which do not mix end up apart."""
    space = lattice.space
    states, ordered = space.scaled(space.random(count, rng), lattice.spread), _ordered_states(lattice, rng)
    ordered = ordered[: count // 2]
    states[1 : 2 * len(ordered) : 2] = ordered
    return states


def _ordered_states(lattice: Lattice, rng: torch.Generator) -> Tensor:
    """A uniform state, its images in other sectors, such as with a winding, and the other uniform states."""
    uniform = lattice.space.scaled(lattice.space.ordered(), lattice.spread).to(rng.device)
    first, *others = uniform[[-1, 0, len(uniform) // 2], None]
    images = [symmetry.apply(first) for symmetry in lattice.symmetries() if not symmetry.exact]
    distinct = [first]
    for state in (*images, *others):
        if not any(torch.equal(state, known) for known in distinct):
            distinct.append(state)
    return torch.cat(distinct)
