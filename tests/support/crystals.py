"""Models on any lattice, solved by brute force from Cartesian positions, without any of nelsa's code."""

import itertools

import numpy as np
from scipy.special import logsumexp

ROOT = 3**0.5
PLANE = np.array([[1, 0], [-0.5, ROOT / 2]])
#: The translations and the sites' Cartesian positions, in distances between nearest neighbours.
CRYSTALS = {
    "triangular": (PLANE, [[0, 0]]),
    "honeycomb": (ROOT * PLANE, [[0, 0], [0, 1]]),
    "kagome": (2 * PLANE, [[0, 0], [1, 0], [0.5, ROOT / 2]]),
    "bcc": (np.eye(3) * 2 / ROOT, np.array([[0, 0, 0], [1, 1, 1]]) / ROOT),
    "fcc": (np.eye(3) * 2**0.5, np.array([[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]]) / 2**0.5),
}
SIGNS = {"periodic": 1, "antiperiodic": -1, "open": 0}


class Crystal:
    """`bonds` has (site, site, coupling, displacement) for each bond, found among the sites' images."""

    def __init__(self, shape, geometry="square", boundary="periodic", J=1.0, J2=0.0, J3=0.0, **_):
        axes = len(shape)
        self.vectors, sites = map(np.array, CRYSTALS.get(geometry, (np.eye(axes), np.zeros((1, axes)))))
        self.shape, cells = shape, np.array([*np.ndindex(*shape)])
        self.positions = ((cells @ self.vectors)[:, None] + sites).reshape(-1, axes)
        self.volume, self.signs = (
            len(self.positions),
            [SIGNS[each] for each in np.broadcast_to(boundary, axes)],
        )
        laps = np.array([*itertools.product(range(-3, 4), repeat=axes)])
        steps = (laps * shape @ self.vectors)[:, None, None] + self.positions - self.positions[:, None]
        distances = np.linalg.norm(steps, axis=-1).round(6)
        self.bonds = [
            # Each bond is met from both of its ends.
            (i, j, coupling * np.prod(np.power(self.signs, abs(laps[lap]))) / 2, steps[lap, i, j])
            for coupling, distance in zip((J, J2, J3), np.unique(distances)[1:], strict=False)
            if coupling
            for lap, i, j in np.argwhere(distances == distance)
        ]

    def couplings(self):
        """The symmetric matrix K of H = -sum_ij K_ij s_i . s_j."""
        matrix = np.zeros((self.volume, self.volume))
        for i, j, coupling, _ in self.bonds:
            matrix[i, j] += coupling
        return matrix

    def structure_factor(self, v, k):
        """|sum_x v(x) exp(i k x)|^2 / V of vectors as (configuration, site, component)."""
        return np.square(abs(np.einsum("nxc,x->nc", v, np.exp(1j * self.positions @ k)))).sum(1) / self.volume

    def correlation_length(self, v, p, wavevectors):
        axis = self.signs.index(1)
        reciprocal = 2 * np.pi * np.linalg.inv(self.vectors)[:, axis]
        step, spacing = reciprocal / self.shape[axis], 2 * np.pi / np.linalg.norm(reciprocal)
        peak, nearby = (
            sum(p @ self.structure_factor(v, k + each) for k in wavevectors) for each in (0, step)
        )
        return np.sqrt(peak / nearby - 1) * spacing / (2 * np.sin(np.pi / self.shape[axis]))


def spin_vectors(name, q):
    angles = 2 * np.pi * np.arange(q) / q
    simplex = np.linalg.svd(np.eye(q) - 1 / q)[0][:, : q - 1] * (q / (q - 1)) ** 0.5
    return {"ising": np.array([[-1.0], [1.0]]), "potts": simplex}.get(
        name, np.c_[np.cos(angles), np.sin(angles)]
    )


def solved(name, beta, q=2, h=0.0, occupied=None, fields=0.0, wavevectors=None, **settings):
    """The exact means. XY angles are summed as a clock of `q` states, which converges exponentially.

    `fields` has each site's extra energy in each state. `wavevectors` are Cartesian, and hold -k beside k.
    """
    crystal = Crystal(**settings)
    volume = crystal.volume
    occupied = np.ones(volume, bool) if occupied is None else occupied
    states = np.zeros((q ** occupied.sum(), volume), int)
    states[:, occupied] = np.indices((q,) * occupied.sum()).reshape(occupied.sum(), -1).T
    v, matrix = spin_vectors(name, q)[states] * occupied[:, None], crystal.couplings()
    energy = -np.einsum("nic,ij,njc->n", v, matrix, v, optimize=True) - h * v[..., 0].sum(1)
    if name == "potts":
        energy = energy * (q - 1) / q - occupied @ matrix @ occupied / q
    energy += (np.broadcast_to(fields, (volume, q))[np.arange(volume), states] * occupied).sum(1)
    log_z = logsumexp(-beta * energy)
    p = np.exp(-beta * energy - log_z)
    found = {
        "energy": p @ energy / volume,
        "specific_heat": beta**2 * (p @ (energy - p @ energy) ** 2) / volume,
        "log_z": log_z + (occupied.sum() * np.log(2 * np.pi / q) if name == "xy" else 0),
    }
    if name != "potts":
        found["magnetization_squared"] = p @ crystal.structure_factor(v, 0 * crystal.positions[0]) / volume
    if wavevectors is not None:
        found["order_squared"] = (
            sum(p @ crystal.structure_factor(v, np.array(k)) for k in wavevectors) / volume
        )
    if (
        1 in crystal.signs
        and crystal.shape[crystal.signs.index(1)] > 1
        and (wavevectors or -1 not in crystal.signs)
    ):
        found["correlation_length"] = crystal.correlation_length(
            v, p, np.array(wavevectors or [0 * crystal.positions[0]])
        )
    if name == "xy" and all(crystal.signs):
        found["helicity_modulus"] = _helicity_modulus(crystal, 2 * np.pi * states / q, occupied, beta)
    return found


def _helicity_modulus(crystal, angles, occupied, beta, step=1e-3):
    """By a finite difference of the free energy in a twist."""

    def free_energy(twist):
        bonds = (each for each in crystal.bonds if occupied[each[0]] and occupied[each[1]])
        return (
            -logsumexp(
                beta * sum(J * np.cos(angles[:, j] - angles[:, i] + twist @ r) for i, j, J, r in bonds)
            )
            / beta
        )

    twists = step * np.eye(len(crystal.shape))
    curvature = np.mean([2 * (free_energy(each) - free_energy(0 * each)) / step**2 for each in twists])
    return curvature / (np.prod(crystal.shape) * abs(np.linalg.det(crystal.vectors)))
