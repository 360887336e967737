"""Exact results, computed without any of nelsa's code."""

import itertools

import numpy as np
import torch
from scipy import stats
from scipy.special import logsumexp, spherical_in


def grid_bonds(shape, periodic=True, directions=None):
    """(site, site) for each bond of a grid."""
    wraps = np.broadcast_to(periodic, len(shape))
    bonds = []
    for step in np.eye(len(shape), dtype=int) if directions is None else np.array(directions):
        for start in itertools.product(*map(range, shape)):
            end = start + step
            if all(wraps | ((end >= 0) & (end < shape))):
                bonds.append((np.ravel_multi_index(start, shape), np.ravel_multi_index(end % shape, shape)))
    return bonds


def all_configurations(shape, values=(-1, 1)):
    """Every configuration; the last site changes fastest."""
    states = np.indices((len(values),) * int(np.prod(shape)), np.int8).reshape(int(np.prod(shape)), -1).T
    return torch.from_numpy(np.array(values, np.int8)[states]).reshape(-1, *shape)


def thermodynamics(hamiltonian, m, beta, volume):
    """Every reported observable, from H and m of every configuration."""
    log_z = logsumexp(-beta * hamiltonian)
    p = np.exp(-beta * hamiltonian - log_z)
    energy = p @ hamiltonian
    return {
        "energy": energy / volume,
        "specific_heat": beta**2 * (p @ (hamiltonian - energy) ** 2) / volume,
        "free_energy": -log_z / (beta * volume),
        "entropy": (p @ (beta * hamiltonian + log_z)) / volume,
        "log_z": log_z,
        "magnetization": p @ m,
        "abs_magnetization": p @ abs(m),
        "magnetization_squared": p @ m**2,
        "susceptibility": beta * volume * (p @ m**2 - (p @ abs(m)) ** 2),
        "binder": 1 - (p @ m**4) / (3 * (p @ m**2) ** 2),
    }


def thermodynamic(result):
    """The names of all its observables but the order and overlaps, which have their own oracles."""
    return [name for name in result.observables if not name.startswith(("order", "correlation", "overlap"))]


def ising_hamiltonian(x, bonds, J=1.0, h=0.0):
    s = np.asarray(x, float).reshape(len(x), -1)
    strengths = np.broadcast_to(J, len(bonds))
    return -sum(k * s[:, i] * s[:, j] for k, (i, j) in zip(strengths, bonds, strict=True)) - h * s.sum(1)


def enumerate_ising(shape, beta, J=1.0, h=0.0, boundary="periodic"):
    x = all_configurations(shape).flatten(1).numpy()
    hamiltonian = ising_hamiltonian(x, grid_bonds(shape, np.array(boundary) == "periodic"), J, h)
    return thermodynamics(hamiltonian, x.mean(1), beta, x.shape[1])


def transfer_log_z(volume, bonds, strengths, field=0.0):
    """ln sum exp(sum K s s' + field sum s), adding one site at a time and summing out finished ones."""
    spin, strengths = np.array([-1.0, 1.0]), np.broadcast_to(strengths, len(bonds))
    last_use = np.arange(volume)
    for i, j in bonds:
        last_use[min(i, j)] = max(last_use[min(i, j)], i, j)
    table, open_sites = np.zeros(()), []
    for site in range(volume):
        table, open_sites = table[..., None] + field * spin, [*open_sites, site]
        for k, (i, j) in zip(strengths, bonds, strict=True):
            if max(i, j) == site:
                other = spin.reshape(-1, *[1] * (len(open_sites) - 1 - open_sites.index(min(i, j))))
                table = table + k * other * spin
        for done in [each for each in open_sites if last_use[each] <= site]:
            table = np.logaddexp(*np.moveaxis(table, open_sites.index(done), 0))
            open_sites.remove(done)
    return float(table)


def heisenberg_ring(length, beta):
    """Unit vectors in three dimensions. The transfer matrix has the eigenvalues 4 pi i_l(beta)."""
    orders = np.arange(40)
    values, slopes = (spherical_in(orders, beta, derivative) for derivative in (False, True))
    z = (2 * orders + 1) @ values**length
    energy = -(2 * orders + 1) @ (values ** (length - 1) * slopes) / z
    return {"log_z": np.log(z) + length * np.log(4 * np.pi), "energy": energy}


def chi_square_p(x, probabilities, values=(-1, 1)):
    """The p-value of the draws `x`, against probabilities in the order of `all_configurations`."""
    states = np.searchsorted(values, x.flatten(1).numpy())
    numbers = np.ravel_multi_index(states.T, (len(values),) * states.shape[1])
    seen, expected = np.bincount(numbers, minlength=len(probabilities)), len(x) * np.asarray(probabilities)
    # From the likeliest state down, states share a bin until it expects 20 draws. The rest join the last.
    bins, current, filled = np.empty(len(expected), int), 0, 0.0
    for state in np.argsort(-expected):
        bins[state], filled = current, filled + expected[state]
        if filled >= 20:
            current, filled = current + 1, 0.0
    seen, expected = (np.bincount(bins.clip(max=current - 1), each) for each in (seen, expected))
    return stats.chi2.sf(((seen - expected) ** 2 / expected).sum(), len(seen) - 1)


def assert_agrees(result, expected, sigmas=4):
    """Each expected entry is a value, or a value and its error."""
    for name, entry in expected.items():
        found, (value, error) = result[name], entry if isinstance(entry, tuple) else (entry, 0)
        assert found.value is not None, f"{name} is withheld: {found.reason} {result.reasons}"
        assert abs(found.value - value) <= sigmas * np.hypot(found.error, error), (
            f"{name}: {found} is not {value}"
        )


def quadrature_grid(shape, angular, points=40, reach=4.5):
    """Evenly spaced configurations, and the log of each one's volume. Smooth sums converge exponentially."""
    size, reach = int(np.prod(shape)), np.pi if angular else reach
    axis = reach * (2 * (torch.arange(points, dtype=torch.float64) + 0.5) / points - 1)
    return torch.cartesian_prod(*[axis] * size).view(-1, *shape), size * np.log(2 * reach / points)


def pull(samples, value):
    """How many standard errors the mean of independent samples is from `value`."""
    return float((samples.mean(0) - value) / samples.std(0) * len(samples) ** 0.5)


def gauge_transformed(links, angles):
    return links + angles[:, None] - torch.stack([angles.roll(-1, 1), angles.roll(-1, 2)], 1)


def slope_ratio(sampler, target, x, log_q, step):
    """A finite difference of log q along its gradient, over the slope that the gradient claims."""
    signal, parameters = torch.randn(len(x), dtype=torch.float64), list(sampler.parameters())
    grads = torch.autograd.grad(log_q @ signal, parameters)
    norm = torch.stack([grad.norm() for grad in grads]).norm()

    @torch.no_grad()
    def moved(distance):
        for parameter, grad in zip(parameters, grads, strict=True):
            parameter += distance * grad / norm
        return sampler.log_prob(x, target) @ signal

    return float((moved(step) - moved(-2 * step)) / (2 * step * norm))
