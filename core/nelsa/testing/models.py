"""The contract of a Lattice."""

import math

import numpy as np
import torch
from torch import Tensor

from nelsa.interfaces.continuous import Continuous
from nelsa.interfaces.lattice import Lattice, Named, Symmetry, Target
from nelsa.runtime.errors import InputError
from nelsa.runtime.streams import generator
from nelsa.spaces.space import Circle, Discrete, wrap
from nelsa.testing.plain import LARGEST_PULL, PlainEnsemble, plain_draw, require


def check_lattice(lattice: Lattice) -> None:
    """Shapes and types, storage, the local action, the symmetries, the gradient and the exact values."""
    rng, at = generator(0), lattice.couplings
    x = plain_draw(lattice, 64, rng).x
    found = _per_sample(lattice, x)
    for name, value in found.items():
        require(
            value.dtype == torch.float64 and value.shape[:1] == (64,),
            f"'{name}' must be float64, with the sample first.",
        )
        require(value.isfinite().all(), f"'{name}' is not finite for a random configuration.")
    reordered = x.movedim(0, -1).contiguous().movedim(-1, 0)
    for name, value in _per_sample(lattice, reordered[:1]).items():
        require(
            torch.allclose(value, found[name][:1], atol=1e-5),
            f"'{name}' depends on the batch, or on its strides.",
        )
    require(
        torch.equal(lattice.space.unpack(lattice.space.pack(x)), x),
        "Configurations change when they are stored.",
    )
    require(set(lattice.reweightable) <= set(at), "`reweightable` names something that is no coupling.")
    try:
        lattice.check_local_action()
    except InputError as error:
        raise AssertionError(str(error)) from None
    for symmetry in lattice.symmetries():
        _check_symmetry(lattice, symmetry, x)
    if isinstance(lattice, Continuous):
        agrees = torch.autograd.gradcheck(
            lambda x: _action(lattice, x), x[:1].double().requires_grad_(), raise_exception=False
        )
        require(agrees, "The action's gradient disagrees with finite differences.")
    _check_exact(lattice, rng)


def _check_exact(lattice: Lattice, rng: torch.Generator) -> None:
    estimates = PlainEnsemble(Target.of(lattice), rng).estimates()
    for name, exact in lattice.exact(lattice.couplings).items():
        require(name in estimates, f"`exact` gives '{name}', which `derive` does not report.")
        value, error = estimates[name]
        require(
            math.isfinite(value + error),
            f"The exact '{name}' cannot be checked: its estimate is lost in noise. Choose other couplings, "
            "or a smaller lattice.",
        )
        require(
            abs(value - exact) < LARGEST_PULL * error + 1e-6 * (1 + abs(value)),
            f"The exact '{name}' is {exact:g}, but reweighting gives {value:g} +- {error:.2g}.",
        )


def _action(lattice: Lattice, x: Tensor) -> Tensor:
    return lattice.action(lattice.terms(x), lattice.couplings)


def _per_sample(lattice: Lattice, x: Tensor) -> Named:
    terms = lattice.terms(x)
    measured = lattice.measure(x, terms, lattice.couplings)
    return (
        terms
        | measured
        | lattice.averaged(measured, terms, lattice.couplings)
        | {"action": _action(lattice, x)}
    )


def _check_symmetry(lattice: Lattice, symmetry: Symmetry, x: Tensor) -> None:
    image, space, name = symmetry.apply(x), lattice.space, symmetry.name
    require(
        image.shape == x.shape and image.dtype == x.dtype,
        f"The symmetry '{name}' changes the shape or the type.",
    )
    if symmetry.exact:
        kept = torch.allclose(_action(lattice, image), _action(lattice, x), rtol=1e-5, atol=1e-4)
        require(kept, f"The symmetry '{name}' changes the action. Mend it, or give it exact=False.")
    if isinstance(space, Discrete):
        distinct = len(image.flatten(1).unique(dim=0)) == len(x.flatten(1).unique(dim=0))
        require(distinct and np.isin(image, space.values).all(), f"The symmetry '{name}' is not one-to-one.")
        return
    step = 1e-6 * torch.eye(space.size, dtype=torch.float64).view(-1, *space.shape)
    moves = symmetry.apply(x[0].double() + step) - symmetry.apply(x[0].double() - step)
    jacobian = (wrap(moves) if isinstance(space, Circle) else moves).flatten(1) / 2e-6
    require(abs(jacobian.slogdet()[1]) < 1e-4, f"The symmetry '{name}' does not keep volumes.")
