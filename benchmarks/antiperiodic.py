"""The cubic Ising model's ratio of antiperiodic to periodic Z at beta_c, extrapolated in L.

The runs are kept in the folder that is given as the argument, if any, and a second call continues them.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import nelsa
from common import header, row

BETA_C, SIZES = 0.221654626, np.array([4, 5, 6, 8, 10, 12])
# The leading correction to scaling (arXiv:1004.4486). Those that follow have exponents near 2.
OMEGA = 0.832
# Hasenbusch, Pinn and Vinti, cond-mat/9804186.
KNOWN = nelsa.Observable(0.5425, 0.0002)
GOAL = 0.005


def ratio(size, folder):
    """Z_a / Z_p, and the seconds that the two runs took."""
    runs = []
    for edge in ("antiperiodic", "periodic"):
        boundary = [edge, "periodic", "periodic"]
        lattice = {"name": "ising", "shape": [size] * 3, "beta": BETA_C, "boundary": boundary}
        sample = {"n": 500_000, "configurations": False}
        recipe = {"seed": 1, "lattice": lattice, "sampler": "multiscale", "sample": sample}
        runs.append(nelsa.run(recipe, Path(folder, f"{edge}-{size}.h5")))
    found = nelsa.log_z_difference(*runs)
    if found["z_ratio"].value is None:
        sys.exit(f"The ratio is withheld at L = {size}. {' '.join(found.reasons)}")
    return found["z_ratio"], sum(sum(run.seconds.values()) for run in runs)


def extrapolated(ratios, smallest, second_exponent):
    """The limit of a fit with two corrections, and its chi^2."""
    kept = smallest <= SIZES
    values, errors = np.array([(each.value, each.error) for each in ratios])[kept].T
    design = SIZES[kept, None] ** -np.array([0, OMEGA, second_exponent]) / errors[:, None]
    solution = np.linalg.pinv(design)
    best = solution @ (values / errors)
    chi_squared = np.square(design @ best - values / errors).sum()
    return nelsa.Observable(best[0], np.linalg.norm(solution[0])), f"{chi_squared:.1f} / {kept.sum() - 3}"


def main(folder):
    header("L", "Z_a / Z_p", "Seconds")
    ratios = []
    for size in SIZES.tolist():
        found, seconds = ratio(size, folder)
        ratios.append(found)
        row(size, found, f"{seconds:.0f}")
    header("From L", "Second exponent", "Limit", "chi^2 / dof")
    limits = []
    for smallest, exponent in ((4, 2), (5, 2), (4, 2 * OMEGA)):
        limit, quality = extrapolated(ratios, smallest, exponent)
        limits.append(limit)
        row(smallest, f"{exponent:.3g}", limit, quality)
    value = limits[0].value
    error = np.hypot(limits[0].error, max(abs(each.value - value) for each in limits))
    pull = (value - KNOWN.value) / np.hypot(error, KNOWN.error)
    limit = nelsa.Observable(value, error)
    print(f"\nWith the largest change between fits: {limit}, {pull:+.1f} sigma from {KNOWN}.")
    if error > GOAL or abs(pull) > 4:
        sys.exit(f"The goal is agreement, with an error of {GOAL} at most.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if sys.argv[1:] else scratch)
