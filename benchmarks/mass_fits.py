"""How well the errors of fitted masses cover the truth, for noisy correlators with a planted spectrum."""

import sys

import numpy as np

from common import ROOT, header, row
from nelsa.statistics.cosh_fits import Covariance, average, fault, fit_ranges

sys.path.append(str(ROOT / "tests/support"))
from correlators import planted

rng = np.random.default_rng(1)


def tower(mass, count=0, spacing=0.0, size=0.0):
    return [(mass, 1), *((mass + k * spacing, size) for k in range(1, count + 1))]


def random_case():
    mass, period = 0.15 * (0.8 / 0.15) ** rng.random(), int(rng.choice([8, 12, 16, 24, 32]))
    states = tower(mass, rng.integers(1, 6), mass * rng.uniform(1, 3), 10 ** rng.uniform(-1.5, 0))
    return period, states, 10 ** rng.uniform(4, 7)


#: Each case is a period, the states, and the number of samples.
CASES = {
    "One state, m T = 9.6": [(32, tower(0.3), 1e5)] * 100,
    "A second at 3 m, half as strong": [(32, tower(0.3, 1, 0.6, 0.5), 1e5)] * 100,
    "Six more, m apart": [(32, tower(0.3, 6, 0.3, 0.5), 1e5)] * 100,
    "A second at 2 m, 2% as strong, m T = 4.8": [(16, tower(0.3, 1, 0.3, 0.02), 1e5)] * 100,
    "Up to five more, at random; T from 8 to 32": [random_case() for _ in range(600)],
}

if __name__ == "__main__":
    header("Spectrum", "Cases", "Shown", "RMS deviation", "Largest")
    for title, cases in CASES.items():
        pulls = []
        for period, states, n in cases:
            correlator, replicas = planted(rng, period, states, n, blocks=256)
            fits = fit_ranges(correlator, Covariance.of(replicas, serial=False), period, constant=False)
            if not fault(fits, period):
                found = average(fits)
                pulls.append(abs(found.mass - states[0][0]) / found.error)
        spread = np.sqrt(np.mean(np.square(pulls))), max(pulls)
        row(title, len(cases), len(pulls), *(f"{each:.1f} sigma" for each in spread))
