"""Checks of the contract of a Lattice."""

import math

import numpy as np
import torch
from torch import Tensor

from nelsa.interfaces.continuous import Continuous
from nelsa.interfaces.lattice import Lattice, Named, Symmetry, Target
from nelsa.runtime.errors import InputError
from nelsa.runtime.streams import generator
from nelsa.spaces.discrete import Discrete
from nelsa.spaces.manifolds import Manifold
from nelsa.testing.plain import LARGEST_PULL, PlainEnsemble, draw, require


def check_lattice(lattice: Lattice) -> None:
    """Checks shapes and types, storage, the local action, symmetries, the gradient and exact values."""
    rng, at = generator(0), lattice.couplings
    x = draw(lattice, 64, rng).x
    found = _per_sample(lattice, x)
    for name, value in found.items():
        well_formed = value.dtype == torch.float64 and value.shape[:1] == (64,)
        require(well_formed, f"'{name}' must be float64, with the sample first.")
        require(value.isfinite().all(), f"'{name}' is not finite for a random configuration.")
    reordered = x.movedim(0, -1).contiguous().movedim(-1, 0)
    for name, value in _per_sample(lattice, reordered[:1]).items():
        same = torch.allclose(value, found[name][:1], atol=1e-5)
        require(same, f"'{name}' depends on the batch, or on its strides.")
    restored = lattice.space.unpack(lattice.space.pack(x))
    require(torch.equal(restored, x), "Configurations change when they are stored.")
    require(set(lattice.reweightable) <= set(at), "`reweightable` names something that is no coupling.")
    try:
        lattice.check_local_action()
    except InputError as error:
        raise AssertionError(str(error)) from None
    for symmetry in lattice.symmetries():
        _check_symmetry(lattice, symmetry, x)
    if isinstance(lattice, Continuous):
        point = x[:1].double().requires_grad_()
        agrees = torch.autograd.gradcheck(lambda x: _action(lattice, x), point, raise_exception=False)
        require(agrees, "The action's gradient disagrees with finite differences.")
        _check_motion(lattice.space, x, rng)
    _check_exact(lattice, rng)


def _check_motion(space: Manifold, x: Tensor, rng: torch.Generator) -> None:
    x = space.canonical(x.double())
    v = space.tangent(x, torch.randn(x.shape, generator=rng).double())
    require(torch.allclose(space.tangent(x, v), v), "The space's `tangent` must be a projection.")
    y, w = space.geodesic(x, v)
    stays = space.difference(space.canonical(y), y).abs().max() < 1e-6
    tangent = torch.allclose(space.tangent(y, w), w)
    require(stays and tangent, "The space's `geodesic` leaves it, or its velocity is no tangent.")
    returns = space.difference(space.geodesic(y, -w)[0], x).abs().max() < 1e-6
    same_speed = torch.allclose(w.norm(), v.norm())
    require(returns and same_speed, "The space's `geodesic` must keep its speed, and be reversible.")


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
        agrees = abs(value - exact) < LARGEST_PULL * error + 1e-6 * (1 + abs(value))
        require(agrees, f"The exact '{name}' is {exact:g}, but reweighting gives {value:g} +- {error:.2g}.")


def _action(lattice: Lattice, x: Tensor) -> Tensor:
    return lattice.action(lattice.terms(x), lattice.couplings)


def _per_sample(lattice: Lattice, x: Tensor) -> Named:
    terms = lattice.terms(x)
    measured = lattice.measure(x, terms, lattice.couplings)
    averaged = lattice.averaged(measured, terms, lattice.couplings)
    return terms | measured | averaged | {"action": _action(lattice, x)}


def _check_symmetry(lattice: Lattice, symmetry: Symmetry, x: Tensor) -> None:
    image, space, name = symmetry.apply(x), lattice.space, symmetry.name
    alike = image.shape == x.shape and image.dtype == x.dtype
    require(alike, f"The symmetry '{name}' changes the shape or the type.")
    if symmetry.exact:
        kept = torch.allclose(_action(lattice, image), _action(lattice, x), rtol=1e-5, atol=1e-4)
        require(kept, f"The symmetry '{name}' changes the action. Mend it, or give it exact=False.")
    if (light := lattice.lightened()) is not lattice:
        before, after = _per_sample(lattice, x), _per_sample(lattice, image)
        for left_out in sorted(before.keys() - _per_sample(light, x).keys()):
            kept = torch.allclose(before[left_out], after[left_out], rtol=1e-3, atol=1e-3)
            require(kept, f"`lightened` leaves out '{left_out}', which the symmetry '{name}' changes.")
    if isinstance(space, Discrete):
        distinct = len(image.flatten(1).unique(dim=0)) == len(x.flatten(1).unique(dim=0))
        require(distinct and np.isin(image, space.values).all(), f"The symmetry '{name}' is not one-to-one.")
    if isinstance(space, Manifold):
        # The projected unit vectors span the tangent space. Volumes are kept if |det J| = 1 on that space.
        at = space.canonical(x[:1].double()).expand(space.size, *space.shape)
        tangents = space.tangent(at, torch.eye(space.size, dtype=torch.float64).view_as(at))
        ahead, behind = (symmetry.apply(space.geodesic(at, size * tangents)[0]) for size in (1e-6, -1e-6))
        stretches = torch.linalg.svdvals(space.difference(ahead, behind).flatten(1) / 2e-6)
        log_det = stretches[: round(float(tangents.square().sum()))].log().sum()
        require(abs(log_det) < 1e-4, f"The symmetry '{name}' does not keep volumes.")
