"""Exact results for the hard cases of the calibration, by methods that nelsa does not use."""

import functools
import itertools
from collections import defaultdict

import numpy as np
from scipy.special import ive, logsumexp, softmax


def ising(volume, bonds, strengths, beta, h):
    """Spins with any bonds. Sites are added one by one, and summed out once all their bonds are in.

    For each state of the open sites, the table has ln of its weight, <H>, Var H and <sum s>.
    """
    spin, last_use = np.array([-1.0, 1.0]), np.arange(volume)
    np.maximum.at(last_use, bonds.min(1), bonds.max(1))
    table, open_sites = np.zeros(4), []
    for site in range(volume):
        open_sites.append(site)
        added = -h * spin
        for strength, (i, j) in zip(strengths, np.sort(bonds), strict=True):
            if j == site:
                other = spin.reshape(-1, *[1] * (len(open_sites) - 1 - open_sites.index(i)))
                added = added - strength * other * spin
        log_w, mean, variance, total = table[..., None]
        table = np.stack(np.broadcast_arrays(log_w - beta * added, mean + added, variance, total + spin))
        for done in [each for each in open_sites if last_use[each] <= site]:
            log_w, mean, variance, total = np.moveaxis(table, 1 + open_sites.index(done), 1)
            # A frozen model's energy is measured to 14 digits, so p must add up to 1 as closely.
            log_sum, p = np.logaddexp(*log_w), softmax(log_w, 0)
            spread = (p * variance).sum(0) + p[0] * p[1] * (mean[0] - mean[1]) ** 2
            table = np.stack([log_sum, (p * mean).sum(0), spread, (p * total).sum(0)])
            open_sites.remove(done)
    log_z, mean, variance, total = table
    return _thermodynamics(log_z, mean, variance, beta, volume) | {"magnetization": total / volume}


def _thermodynamics(log_z, mean, variance, beta, volume):
    return {"log_z": log_z, "energy": mean / volume, "specific_heat": beta**2 * variance / volume}


@functools.cache
def _subgraphs(bonds):
    """How many subsets of the bonds have each (number of bonds, number of clusters)."""
    volume = 1 + max(map(max, bonds))
    last_use = [max(max(bond) for bond in bonds if site in bond) for site in range(volume)]
    start = np.zeros((len(bonds) + 1, volume + 1))
    start[0, 0] = 1
    # A state gives each open site the number of its cluster.
    counts, open_sites = {(): start}, []

    def collected(pairs):
        found = defaultdict(float)
        for state, count in pairs:
            names = {}
            key = tuple(names.setdefault(each, len(names)) for each in state)
            found[key] = found[key] + count
        return found

    def raised(count, axis):
        return np.roll(count, 1, axis)

    for site in range(volume):
        open_sites.append(site)
        counts = collected(((*state, -1), count) for state, count in counts.items())
        for a, b in ([open_sites.index(end) for end in bond] for bond in bonds if max(bond) == site):
            joined = [
                (tuple(state[a] if each == state[b] else each for each in state), raised(count, 0))
                for state, count in counts.items()
            ]
            counts = collected([*counts.items(), *joined])
        for done in [each for each in open_sites if last_use[each] <= site]:
            k = open_sites.index(done)
            counts = collected(
                (state[:k] + state[k + 1 :], raised(count, 1) if state.count(state[k]) == 1 else count)
                for state, count in counts.items()
            )
            open_sites.remove(done)
    return counts[()]


def potts(volume, bonds, q, beta):
    """From Z = sum over subsets of the bonds of (e^beta - 1)^bonds q^clusters (Fortuin and Kasteleyn)."""
    counts = _subgraphs(tuple(map(tuple, bonds.tolist())))
    held, clusters = np.nonzero(counts)
    log_w = np.log(counts[held, clusters]) + held * np.log(np.expm1(beta)) + clusters * np.log(q)
    p, chance = softmax(log_w), -np.expm1(-beta)
    mean = p @ held
    variance = (p @ (held - mean) ** 2 - (1 - chance) * mean) / chance**2
    return _thermodynamics(logsumexp(log_w), -mean / chance, variance, beta, volume)


def xy_ring(length, beta):
    """From Z = (2 pi)^L sum_n I_n(beta)^L; a twist multiplies each term by a phase."""
    n = np.arange(-60, 61)
    n = n[ive(n, beta) > 1e-200]
    bessel = ive(n, beta)
    slope = (ive(n - 1, beta) + ive(n + 1, beta)) / (2 * bessel)
    curvature = (ive(n - 2, beta) + 2 * bessel + ive(n + 2, beta)) / (4 * bessel)
    p = softmax(length * np.log(bessel))
    mean = length * p @ slope
    variance = p @ (length * (curvature - slope**2) + (length * slope - mean) ** 2)
    log_z = length * (np.log(2 * np.pi) + beta) + logsumexp(length * np.log(bessel))
    return _thermodynamics(log_z, -mean, variance, beta, length) | {
        "helicity_modulus": length * (p @ n**2) / beta
    }


def planar_ring(length, mu2, lam):
    """Two-component phi^4 on a ring, from the radial transfer matrix of each angular momentum."""
    step = (np.sqrt(max(0, -6 * mu2 / lam)) + 6) / 300
    r = step * (np.arange(300) + 0.5)
    # The midpoint rule is exact enough where the field is seldom near 0.
    half = np.sqrt(2 * np.pi * step * r) * np.exp(-(mu2 / 2 * r**2 + lam / 24 * r**4) / 2)
    kernel = np.outer(half, half) * np.exp(-((r[:, None] - r) ** 2) / 2)
    spectra = [np.linalg.eigh(kernel * ive(abs(m), np.outer(r, r))) for m in range(-12, 14)]
    top = max(values[-1] for values, _ in spectra)
    spectra = [(values.clip(0) / top, vectors) for values, vectors in spectra]
    z = sum((values**length).sum() for values, _ in spectra)
    squared = sum(values**length @ (vectors.T**2 @ r**2) for values, vectors in spectra) / z
    pairs = sum(
        below ** (length - t) @ (lower.T @ (r[:, None] * upper)) ** 2 @ above**t
        for (below, lower), (above, upper) in itertools.pairwise(spectra)
        for t in range(1, length)
    )
    return {
        "log_z": np.log(z) + length * np.log(top),
        "field_squared": squared,
        "magnetization_squared": (squared + pairs / z) / length,
    }
