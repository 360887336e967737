"""How often two errors cover the exact value, over 200 independent draws of each case.

The draws are shared evenly among several training seeds. A folder as the argument keeps the runs, about
1 GB, and uses them again.
"""

import itertools
import multiprocessing
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

import nelsa
import nelsa.analysis.results
from common import header, row
from nelsa.analysis import results as analysed

DRAWS = 200
FEWEST_SHOWN = 100
# The exact values that count, by the kind of number.
KINDS = {
    "ln Z": ["log_z"],
    "Plain": ["energy", "magnetization", "field_squared", "plaquette", "charge_squared"],
    "Derived": ["specific_heat", "susceptibility", "effective_mass[0]"],
}


class Case(NamedTuple):
    n: int
    estimator: str = "importance"
    beta: float | None = None


class Family(NamedTuple):
    """The cases that share their trained samplers."""

    title: str
    #: A bundled recipe and its overrides.
    words: str
    cases: list[Case]
    #: Whether no run should be called unreliable.
    healthy: bool = True
    trainings: int = 4


FEW, MANY = Case(1000), Case(10_000)
SMALL, FREE = "ising lattice.shape=[8,8]", "phi4 lattice.shape=[6,4] lattice.mu2=0.5 lattice.lam=0"
FAMILIES = [
    *(
        Family(f"Ising 16 x 16, beta {beta}", f"ising lattice.beta={beta}", [FEW, MANY], trainings=2)
        for beta in (0.8, 1, 1.5, 2)
    ),
    Family("Ising 16 x 16, 40 steps", "ising train.steps=40 train.batch=512", [FEW, MANY], False),
    Family("Ising 8 x 8", SMALL, [FEW, MANY, Case(10_000, "nmcmc"), Case(10_000, beta=0.48)]),
    Family("Ising 8 x 8, beta 0", f"{SMALL} lattice.beta=0", [FEW]),
    Family("Ising 8 x 8, 90 steps", f"{SMALL} train.steps=90", [FEW, MANY, Case(10_000, "nmcmc")], False),
    Family("Ising 8 x 8, 70 steps", f"{SMALL} train.steps=70", [FEW, MANY], False),
    Family("Ising 8 x 8, 55 steps", f"{SMALL} train.steps=55", [FEW, MANY], False),
    Family(
        "Ising 8 x 8, wolff",
        f"{SMALL} sampler=wolff",
        [Case(10_000, "raw"), Case(10_000, "multi-histogram", 0.46)],
    ),
    Family(
        "Ising 8 x 8, beta 0.4, metropolis",
        f"{SMALL} lattice.beta=0.4 sampler=metropolis",
        [Case(20_000, "raw"), Case(20_000, beta=0.44)],
    ),
    Family("Free field 6 x 4", FREE, [FEW, MANY]),
    Family("Free field 6 x 4, 20 steps", f"{FREE} train.steps=20", [FEW, MANY], False),
    Family("Free field 6 x 4, hmc", f"{FREE} sampler=hmc", [Case(10_000, "raw")]),
    Family("XY ring of 12", "xy lattice.shape=[12] train.steps=100", [FEW]),
    Family("U(1) 6 x 6, beta 2", "u1 lattice.shape=[6,6] lattice.beta=2", [FEW, MANY]),
    Family("U(1) 4 x 4, beta 10", "u1 lattice.shape=[4,4] lattice.beta=10", [MANY]),
]


def results_of(family, seed, folder):
    """For each case, the results of one trained sampler's share of the draws."""
    torch.set_num_threads(1)
    # Results are not held to their exact values here, which would withhold the very misses that are counted.
    analysed.held_to_exact_values = lambda result, *_: result
    (recipe, *overrides), folder = family.words.split(), Path(folder, family.title, str(seed))
    settings = [*overrides, f"seed={seed}", "sample.configurations=false"]
    trained, found = nelsa.train(recipe, folder / "trained.h5", overrides=settings), defaultdict(list)

    def drawn(n, draw, **at):
        path = folder / f"{n} {draw} {at.get('beta')}.h5"
        return path if path.exists() else trained.sample(n, at=at, out=path)

    for case, draw in itertools.product(family.cases, range(DRAWS // family.trainings)):
        runs, at = [drawn(case.n, draw)], {} if case.beta is None else {"beta": case.beta}
        if case.estimator == "multi-histogram":
            runs.append(drawn(case.n, draw, beta=2 * case.beta - trained.at["beta"]))
        found[case] += nelsa.estimate(runs, [at], case.estimator)
    return found


def pulls_of(results, names):
    found = (
        result.observables[name].pull for result in results for name in names if name in result.observables
    )
    return np.abs([pull for pull in found if pull is not None])


def coverage(pulls):
    return f"{np.mean(pulls < 2):.1%}" if len(pulls) else ""


def show(rows):
    every = list(itertools.chain(*KINDS.values()))
    header("Case", "Estimator", "n", "ESS", "Unreliable", *KINDS, "Largest deviation")
    for family, case, results in rows:
        row(
            family.title,
            f"`{case.estimator}`" + (f" at beta {case.beta}" if case.beta else ""),
            f"{case.n:,}",
            f"{np.median([result.diagnostics['ess'] for result in results]):.2f}",
            f"{np.mean([result.verdict == 'unreliable' for result in results]):.1%}",
            *(coverage(pulls_of(results, names)) for names in KINDS.values()),
            f"{pulls_of(results, every).max(initial=0):.1f} sigma",
        )
    pooled = [result for *_, results in rows for result in results]
    row("All", "", "", "", "", *(coverage(pulls_of(pooled, names)) for names in KINDS.values()), "")
    cells = [pulls_of(results, [name]) for *_, results in rows for name in every]
    healthy = [
        result.verdict == "unreliable" for family, _, results in rows if family.healthy for result in results
    ]
    print(
        f"\nOf {sum(map(len, cells)):,} numbers shown, {coverage(np.concatenate(cells))} are covered "
        "(aim 93 to 97%). "
        f"The least for one observable of one case with {FEWEST_SHOWN} or more shown is "
        f"{min(np.mean(cell < 2) for cell in cells if len(cell) >= FEWEST_SHOWN):.1%} (aim 86%). "
        f"Of {len(healthy):,} healthy runs, {np.mean(healthy):.2%} are called unreliable (aim below 2%)."
    )


def main(folder):
    with ProcessPoolExecutor(torch.get_num_threads(), multiprocessing.get_context("spawn")) as pool:
        jobs = [
            [pool.submit(results_of, family, seed, folder) for seed in range(1, family.trainings + 1)]
            for family in FAMILIES
        ]
        return [
            (family, case, [result for job in own for result in job.result()[case]])
            for family, own in zip(FAMILIES, jobs, strict=True)
            for case in family.cases
        ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        show(main(sys.argv[1] if sys.argv[1:] else scratch))
