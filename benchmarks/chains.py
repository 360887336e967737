"""The cost of a local update, and the time that the chains take to a given error.

peapods is measured if it is importable. Its wheels need an older Python, so `PEER_PYTHON` may name another
interpreter that has it. `BASELINE` may name a checkout of nelsa, whose command is then timed beside this one.
Arguments pick the cases whose titles contain them.
"""

import os
import statistics
import subprocess
import sys
import time

import torch

import nelsa
import nelsa.lanes
from common import ROOT, checkout, header, rounded, row, timed_run, wanted

GLASS = {"name": "spin-glass", "shape": [8, 8, 8], "beta": 1.0}
MODELS = {
    "Gaussian glass 8^3": GLASS,
    "Ising 64^2": {"name": "ising", "shape": [64, 64], "beta": 0.44},
    "Potts 32^2, q = 3": {"name": "potts", "shape": [32, 32], "q": 3, "beta": 1.0},
    "phi4 32^2": {"name": "phi4", "shape": [32, 32], "mu2": -4, "lam": 27.432},
    "XY 32^2": {"name": "xy", "shape": [32, 32], "beta": 1.0},
    "U(1) 16^2": {"name": "u1", "shape": [16, 16], "beta": 2.0},
}
REPLICAS, UPDATES = 16, 2**25
# Both codes sweep the glass at the same 16 temperatures, and keep track of its energy.
HOTTEST = 0.25
PEAPODS = f"""
import time, numpy, peapods
model = peapods.Ising((8, 8, 8), "gaussian", numpy.geomspace(1, 1 / {HOTTEST}, {REPLICAS}))
start = time.process_time()
model.sample({UPDATES // REPLICAS // 512})
print((time.process_time() - start) / {UPDATES} * 1e9)
"""
# The recipe with its overrides, and the observable.
RACES = {
    "tempering, glass 8^3": ("spin-glass lattice.shape=[8,8,8] lattice.beta=1 sampler=tempering", "energy"),
    "tempering, glass 16^2": ("spin-glass lattice.shape=[16,16] lattice.beta=2 sampler=tempering", "energy"),
    "tempering, XY 16^2": ("xy sampler=tempering", "energy"),
    "metropolis, Ising 32^2": ("ising lattice.shape=[32,32] lattice.beta=0.42 sampler=metropolis", "energy"),
    "metropolis, phi4 16^2": ("phi4 lattice.shape=[16,16] sampler=metropolis", "abs_magnetization"),
    "metropolis, XY 16^2": ("xy sampler=metropolis", "energy"),
}
# Shorter than the default, so that the slower side ends within minutes. Start-up then counts for more.
SAMPLES = {"tempering, XY 16^2": 50_000}
USUAL_SAMPLES, SEEDS = 500_000, (1, 2, 3)


def lattice_of(model):
    return nelsa.toolkit.build("lattice", nelsa.toolkit.Choice(**model))[0]


def nanoseconds(model, sampler, chains, **settings):
    """The CPU time of a sweep, for each variable of each replica."""
    lattice = lattice_of(model)
    target, rng = nelsa.Target.of(lattice), torch.Generator().manual_seed(0)
    chain = nelsa.toolkit.Chain(nelsa.create("sampler", sampler, lattice=lattice, **settings), count=chains)
    chain.thermalized(target, rng, most=0)
    start = time.process_time()
    chain.advance(1, target, rng, spacing=UPDATES // REPLICAS // lattice.space.size)
    return (time.process_time() - start) / UPDATES * 1e9


def updates():
    header("ns an update, on one core", "metropolis", "heat-bath", "over-relaxation")
    for title, model in MODELS.items():
        plain = [nanoseconds(model, name, REPLICAS, overrelaxation=0) for name in ("metropolis", "heat-bath")]
        relaxing = ""
        if not lattice_of(model).space.countable:
            relaxing = rounded((nanoseconds(model, "metropolis", REPLICAS, overrelaxation=2) - plain[0]) / 2)
        row(title, *map(rounded, plain), relaxing)


def beside_peapods():
    command = [os.environ.get("PEER_PYTHON", sys.executable), "-c", PEAPODS]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"RAYON_NUM_THREADS": "1"}
    )
    if done.returncode:
        print(f"\npeapods: skipped. {done.stderr.splitlines()[-1]}")
        return
    ours = nanoseconds(GLASS, "tempering", 1, replicas=REPLICAS, hottest=HOTTEST)
    theirs = float(done.stdout.split()[-1])
    header("Gaussian glass 8^3, ns an update", "nelsa", "peapods", "ratio", "target")
    row(
        "one core",
        rounded(ours),
        rounded(theirs),
        rounded(theirs / ours),
        15 if nelsa.lanes.width() > 8 else 8,
    )


def race(root, words, observable):
    """The medians over seeds of the command's seconds, its error, and seconds times the error squared."""
    found = []
    with checkout(root):
        # The first run compiles.
        timed_run(f"{words} sample.n=100")
        for seed in SEEDS:
            done = timed_run(f"{words} seed={seed}")
            error = done.report["results"][0]["observables"][observable]["error"] or float("inf")
            found.append((done.seconds, error, done.seconds * error**2))
    return [statistics.median(each) for each in zip(*found, strict=True)]


def races():
    baseline = os.environ.get("BASELINE")
    header(
        "Through the command",
        "seconds",
        "error",
        *["baseline's seconds", "error", "sooner by"] * bool(baseline),
    )
    for title, (words, observable) in RACES.items():
        if wanted(title):
            words = f"{words} sample.n={SAMPLES.get(title, USUAL_SAMPLES)}"
            *cells, cost = race(ROOT, words, observable)
            if baseline:
                *theirs, their_cost = race(baseline, words, observable)
                cells += [*theirs, their_cost / cost]
            row(title, *map(rounded, cells))


if __name__ == "__main__":
    if wanted("updates"):
        updates()
    if wanted("peapods"):
        beside_peapods()
    races()
