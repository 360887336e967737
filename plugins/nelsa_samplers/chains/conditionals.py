"""New values for one continuous variable, given the pull of its neighbours.

A variable is a vector v, whose action is quadratic v^2 + quartic v^4 - pull . v. An angle is a unit vector.
Vectors have their components first. These formulas take tensors, and `Symbols` in a kernel. The
coefficients come as a `FieldAction` of such, which is called `local`.
"""

import math
from typing import Any

import torch
from torch import Tensor

from nelsa import FieldAction
from nelsa.lanes import Noise

# After so many rejected candidates a variable keeps its value. The chance of that does not depend on the
# value, so the distribution is kept. Otherwise all lanes would wait for the unluckiest.
MOST_CANDIDATES = 6
# A square below this counts as zero.
TINY = 1e-30


def dot(one: Tensor, other: Tensor) -> Tensor:
    return (one * other).sum(0, keepdim=True)


def turned(v: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return torch.cat([v[:1] * cos - v[1:] * sin, v[:1] * sin + v[1:] * cos], 0)


def normalised(v: Tensor) -> Tensor:
    return v / dot(v, v).sqrt()


def renormalised(v: Tensor) -> Tensor:
    """A unit vector, freed of the rounding errors that its moves would pile up."""
    return v * (1.5 - 0.5 * dot(v, v))


def reflected(v: Tensor, pull: Tensor) -> Tensor:
    """The mirror image in the line of the pull, which has the same action."""
    square = dot(pull, pull)
    return torch.where(square > TINY, pull * (2 * dot(v, pull) / square) - v, v)


def turned_at_random(v: Tensor, step: Tensor, noise: Noise) -> Tensor:
    """By an angle a with 2 tan(a / 2) uniform between -step and step, which needs no sine."""
    tangent = noise.signed(1, *v.shape[1:]) * (step * 0.5)
    factor = 2 / (1 + tangent * tangent)
    return turned(v, factor - 1, factor * tangent)


def von_mises(pull: Tensor, noise: Noise, most: int = MOST_CANDIDATES) -> Tensor:
    """A unit vector with the weight exp(pull . v), or NaN.

    Candidates have a wrapped Cauchy law (Best and Fisher, Appl. Statist. 28, 152), and at least 65% are
    accepted. Working with half the angle keeps the precision under a strong pull.
    """
    shape, square = (1, *pull.shape[1:]), dot(pull, pull)
    strength = square.sqrt()
    width = (1 + 4 * strength).rsqrt()

    def propose() -> tuple[Tensor, Tensor]:
        angle = noise.signed(*shape) * (math.pi / 2)
        along, across = angle.cos(), angle.sin() * width
        factor = 2 / (along * along + across * across)
        fall = factor * across * across
        cost = strength * fall
        chance = (0.5 + cost) * (0.5 - cost).exp()
        return torch.cat([1 - fall, factor * along * across], 0), noise.uniform(*shape) < chance

    drawn = noise.accepted(propose, most)
    return torch.where(square > TINY, turned(pull / strength, drawn[:1], drawn[1:]), drawn)


def von_mises_fisher(pull: Tensor, noise: Noise, most: int = MOST_CANDIDATES) -> Tensor:
    """A unit vector of any number of components with the weight exp(pull . v), or NaN.

    A candidate is a uniform vector, moved towards the pull by a conformal map. At least 65% are accepted
    (Wood, Commun. Statist. Simula. 23, 157).
    """
    freedom, square = len(pull) - 1, dot(pull, pull) + TINY
    strength = square.sqrt()
    axis, squeeze = pull / strength, freedom / (2 * strength + (4 * square + freedom**2).sqrt())

    def propose() -> tuple[Tensor, Tensor]:
        uniform = normalised(noise.normal(*pull.shape))
        along = dot(uniform, axis)
        near, far = 1 + along, squeeze * (1 - along)
        # This is the map's result, up to a factor.
        v = (near - far) * axis + 2 * squeeze.sqrt() * (uniform - along * axis)
        ratio = (1 + squeeze) / (near + far)
        return normalised(v), noise.uniform(1, *pull.shape[1:]) < ((ratio.log() + 1 - ratio) * freedom).exp()

    return noise.accepted(propose, most)


def envelope(pull: Tensor, local: Any) -> Tensor:
    """The A for which exp(pull . v - A v^2), scaled to lie above the weight of v, has the least mass.

    It solves A^3 - a A^2 - b N A = b pull^2 / 2, for the potential a v^2 + b v^4 and N components. Any
    A > 0 would be right, so a few of Newton's steps from above will do.
    """
    a, b, count = local.quadratic, local.quartic, len(pull)
    root = (a * a + 4 * count * b).sqrt()
    # This is A for no pull. With A = free + x, the equation is x^3 + second x^2 + first x = drive.
    free = torch.where(a > 0, (a + root) * 0.5, 2 * count * b / (root - a))
    first, second, drive = free * root, free + root, b * dot(pull, pull) * 0.5 + TINY
    x = (drive / first).clamp(None, (drive / second).sqrt()).clamp(None, (drive.log() * (1 / 3)).exp())
    for _ in range(2):
        x = x - (((x + second) * x + first) * x - drive) / ((3 * x + 2 * second) * x + first)
    return free + x


def quartic_draw(pull: Tensor, local: Any, noise: Noise) -> Tensor:
    """A real vector with its conditional distribution, or NaN. Candidates come from the `envelope`."""
    stiffness = envelope(pull, local)
    centre, spread = pull / (2 * stiffness), (2 * stiffness).rsqrt()
    # The envelope touches the weight where v^2 has this value.
    touching = torch.where(local.quartic > 0, (stiffness - local.quadratic) / (2 * local.quartic), 0)

    def propose() -> tuple[Tensor, Tensor]:
        v = centre + spread * noise.normal(*pull.shape)
        excess = dot(v, v) - touching
        return v, noise.uniform(1, *pull.shape[1:]) < (-local.quartic * excess * excess).exp()

    return noise.accepted(propose, MOST_CANDIDATES)


def rise(old: Tensor, new: Tensor, pull: Tensor, local: FieldAction | None = None) -> Tensor:
    """The change of the action. Unit vectors have no `local` potential."""
    change = -dot(new - old, pull)
    if local is None:
        return change
    growth = dot(new - old, new + old)
    return change + local.potential(growth, growth * (2 * dot(old, old) + growth))
