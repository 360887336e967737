"""Small disordered models, solved by enumeration. Only a model's bonds or its action come from nelsa."""

import numpy as np

from oracles import all_configurations, thermodynamics

BIMODAL = {"name": "spin-glass", "shape": [3, 3], "distribution": "bimodal", "beta": 1.0}
GAUSSIAN = BIMODAL | {"distribution": "gaussian"}


def overlaps(p, shape, states=2, occupied=1):
    """From the probability of each configuration: <q^2>, <q^4>, <|q(k)|^2>, and each q with its chance."""
    volume = int(np.prod(shape))
    # The chance of each difference between two replicas is the autocorrelation of p.
    chances = np.fft.ifftn(abs(np.fft.fftn(p.reshape((states,) * volume))) ** 2).real.ravel()
    agree = all_configurations([volume], range(states)).numpy() == 0
    local = (states * agree - 1) / (states - 1) * occupied / volume
    q, places = local.sum(1), np.indices(shape).reshape(len(shape), -1)
    waves = abs(local @ np.exp(2j * np.pi * places[np.equal(shape, shape[0])].T / shape[0])) ** 2
    return chances @ q**2, chances @ q**4, chances @ waves.mean(1), (q, chances)


def overlap_results(square, fourth, wave, size):
    return {
        "overlap_squared": square,
        "overlap_binder": 1 - fourth / (3 * square**2),
        "overlap_correlation_length": np.sqrt(square / wave - 1) / (2 * np.sin(np.pi / size)),
    }


def solve(lattice, beta=None):
    """Every result of one instance, with the means that its ratios come from, and P(q) as `distribution`."""
    space, beta = lattice.space, beta or lattice.couplings["beta"]
    x = all_configurations(space.shape, space.values)
    terms = lattice.terms(x)
    energy = lattice.total_energy(terms, lattice.couplings).numpy()
    m = lattice.measure(x, terms, lattice.couplings)["magnetization"].numpy()
    found = thermodynamics(energy, m, beta, space.size)
    p = np.exp(-beta * energy - found["log_z"])
    *moments, distribution = overlaps(
        p, space.shape, space.q, 1 if lattice.occupied is None else lattice.occupied
    )
    found |= dict(zip(("m4", "q2", "q4", "wave"), (p @ m**4, *moments), strict=True))
    with np.errstate(all="ignore"):
        return found | overlap_results(*moments, space.shape[0]) | {"distribution": distribution}


def averaged(solutions, size):
    """The disorder average of these solutions, with each ratio taken last."""
    mean = {
        name: np.mean([each[name] for each in solutions]) for name in solutions[0] if name != "distribution"
    }
    mean["binder"] = 1 - mean["m4"] / (3 * mean["magnetization_squared"] ** 2)
    return mean | overlap_results(mean["q2"], mean["q4"], mean["wave"], size)


def binned(distribution, centres):
    """P(q) in the bins about these centres. A value on an edge is shared."""
    q, chances = distribution
    distances = abs(q[:, None] - centres)
    nearest = np.isclose(distances, distances.min(1, keepdims=True))
    return chances @ (nearest / nearest.sum(1, keepdims=True))
