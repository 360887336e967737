"""Plain statements of what SU(N) gauge theory measures, for complex links (axis, *extents, N, N)."""

import itertools
import math

import torch


def path(u, steps):
    """The product along the steps, from every site. k + 1 is a step along the axis k, and -k - 1 back."""
    axes = tuple(range(len(u)))
    offset, product = [0] * len(u), torch.eye(u.shape[-1], dtype=u.dtype)
    for step in steps:
        axis = abs(step) - 1
        offset[axis] -= step < 0
        link = u[axis].roll([-each for each in offset], axes)
        product = product @ (link if step > 0 else link.mH)
        offset[axis] += step > 0
    return product


def trace(m):
    return m.diagonal(0, -2, -1).sum(-1)


def algebra(m):
    part = (m - m.mH) / 2
    return part - trace(part)[..., None, None] * torch.eye(m.shape[-1]) / m.shape[-1]


def wilson_loop(u, a, b):
    loops = [path(u, [1] * a + [k] * b + [-1] * a + [-k] * b) for k in range(2, len(u) + 1)]
    return trace(torch.stack(loops)).real.mean() / u.shape[-1]


def clover(u, m, n):
    leaves = ([m, n, -m, -n], [n, -m, -n, m], [-m, -n, m, n], [-n, m, n, -m])
    return algebra(sum(path(u, leaf) for leaf in leaves)) / 4


def energy(u):
    return -sum(
        trace(clover(u, m, n) @ clover(u, m, n)).real.mean()
        for m, n in itertools.combinations(range(1, 5), 2)
    )


def charge(u):
    total = 0
    for order in itertools.permutations(range(1, 5)):
        sign = (-1) ** sum(a > b for a, b in itertools.combinations(order, 2))
        total += sign * trace(clover(u, *order[:2]) @ clover(u, *order[2:])).real.sum()
    return -total / (32 * math.pi**2)


def flowed(u, time, steps):
    """By the midpoint rule."""

    def velocity(v):
        def loops(m):
            return sum(path(v, [m, n, -m, -n]) for k in range(1, 5) if k != m for n in (k, -k))

        return -algebra(torch.stack([loops(m) for m in range(1, 5)]))

    for _ in range(steps):
        middle = torch.linalg.matrix_exp(velocity(u) * time / steps / 2) @ u
        u = torch.linalg.matrix_exp(velocity(middle) * time / steps) @ u
    return u


def transformed(lattice, x, rng):
    """After a random gauge transformation."""
    space = lattice.space
    u, g = space.matrices(x), space.matrices(space.random(len(x), rng).to(x.dtype))[:, 0]
    return space.from_matrices(
        torch.stack([g @ u[:, k] @ g.roll(-1, 1 + k).mH for k in range(u.shape[1])], 1)
    )


def twisted(extent, N, fluxes):
    """Constant fluxes through the planes 01 and 23, within a U(1) subgroup. Its charge is 2 m n."""
    angles, places = torch.zeros(4, *[extent] * 4, dtype=torch.float64), torch.arange(extent)
    grid = torch.meshgrid(*[places] * 4, indexing="ij")
    for first, flux in zip((0, 2), fluxes, strict=True):
        angles[first + 1] = math.tau * flux * grid[first] / extent**2
        angles[first] = -math.tau * flux * grid[first + 1] / extent * (grid[first] == extent - 1)
    return (1j * angles[..., None] * torch.tensor([1, -1, 0][:N])).exp().diag_embed()
