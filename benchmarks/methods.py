"""The choice of method, through the command: an answer for every recipe, and the time to a requested error.

Run it with nothing else on the machine. Arguments pick the cases whose titles contain them. `GLASSES` may
name a folder with the bond files of Laplaxe/MLMC_optimization, whose lowest energies are then searched for.
"""

import math
import os
import tempfile
from pathlib import Path

import nelsa
from common import header, rounded, row, timed, wanted

CRITICAL, POTTS_TRANSITION = 0.4406867935, math.log(1 + 10**0.5)
# Only [lattice] is given. Each has the overrides of a run by another method, unless its value is known.
ANSWERS = {
    "Answer: Ising 512 x 512, critical": (f"ising shape=[512,512] beta={CRITICAL}", None),
    "Answer: Ising 24^3, critical": (
        "ising shape=[24,24,24] beta=0.221654626",
        "sampler=metropolis sample.n=5e4",
    ),
    "Answer: glass 8^3, beta 1.5": ("spin-glass shape=[8,8,8] beta=1.5", "sampler=tempering sample.n=5e5"),
    "Answer: glass 32 x 32, beta 3": ("spin-glass shape=[32,32] beta=3", "sampler=tempering sample.n=5e5"),
    "Answer: Potts 32 x 32, q = 10": (
        f"potts shape=[32,32] q=10 beta={POTTS_TRANSITION}",
        "sampler=metropolis sample.n=2e6 sample.configurations=false",
    ),
    "Answer: triangular antiferromagnet 36 x 36, beta 2": (
        "ising shape=[36,36] geometry=triangular J=-1 beta=2",
        "sampler=metropolis sample.n=1e5",
    ),
    "Answer: XY 64 x 64, beta 1.12": ("xy shape=[64,64] beta=1.12", "sampler=metropolis sample.n=2e4"),
    "Answer: phi4 64 x 64, lam 26.4": (
        "phi4 shape=[64,64] mu2=-4 lam=26.4",
        "sampler=metropolis sample.n=2e4",
    ),
}
# The lattice, the requested error, and the methods that a user who knows the model would try.
RACES = {
    "Ising 16 x 16": ("ising shape=[16,16] beta=0.44", "energy=2e-4", ["wolff", "multiscale"]),
    "Ising 64 x 64": (
        "ising shape=[64,64] beta=0.44",
        "energy=1e-4",
        ["wolff", "multiscale train.steps=200"],
    ),
    "Ising 32 x 32, ln Z": ("ising shape=[32,32] beta=0.44", "log_z=2e-3", ["multiscale train.steps=200"]),
    "Ising 10^3": ("ising shape=[10,10,10] beta=0.22", "energy=4e-4", ["wolff", "metropolis"]),
    "Potts 20 x 20, q = 3": ("potts shape=[20,20] q=3 beta=1", "energy=4e-4", ["wolff"]),
    "Glass 8^3": ("spin-glass shape=[8,8,8] beta=1", "energy=2e-4", ["tempering", "sequential"]),
    "Glass 6^3, ln Z": (
        "spin-glass shape=[6,6,6] beta=1",
        "log_z=1e-2",
        ["sequential", "multiscale train.steps=500"],
    ),
    "Triangular antiferromagnet 18 x 18": (
        "ising shape=[18,18] geometry=triangular J=-1 beta=1",
        "energy=3e-5",
        ["metropolis", "heat-bath"],
    ),
    "XY 16 x 16": ("xy shape=[16,16] beta=1.12", "helicity_modulus=5e-4", ["wolff", "metropolis"]),
    "phi4 16 x 16": ("phi4 shape=[16,16] mu2=-4 lam=27", "abs_magnetization=5e-4", ["wolff"]),
    "U(1) 16 x 16": ("u1 shape=[16,16] beta=7", "charge_squared=5e-3", ["plaquette"]),
}
# The seed in a bond file's name, the lowest energy in its authors' logs, the time aimed at, and the searches.
GLASSES = {
    1736329224: (-1753.3756, 8, "sample.n=2"),
    310411727: (-1693.0028, 140, "sample.n=10"),
}
SEARCH = "sampler.generations=6 sampler.moves=64 sampler.population=16"


def run(lattice, *words):
    name, *settings = lattice.split()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "recipe.toml").write_text(f"[lattice]\nname = '{name}'")
        overrides = ["seed=1", *(f"lattice.{each}" for each in settings), *" ".join(words).split()]
        options = (f"--set={each}" for each in overrides)
        return timed("run", Path(folder, "recipe.toml"), "--json", "--out", Path(folder, "run.h5"), *options)


def first_observable(done):
    found = done.report["results"][0]["observables"]
    return nelsa.Observable(**found.get("energy", found.get("field_squared")))


def answers():
    header("Case", "Method", "Time (aim 300 s)", "Energy", "Exact, or by another method", "Deviation")
    for title, (lattice, other) in ANSWERS.items():
        if wanted(title):
            ours = first_observable(done := run(lattice))
            theirs = first_observable(run(lattice, other)) if other else nelsa.Observable(ours.exact, 0.0)
            shown = None not in (ours.value, theirs.value)
            pull = (
                f"{(ours.value - theirs.value) / math.hypot(ours.error, theirs.error):+.1f} sigma"
                if shown
                else ""
            )
            row(
                title.removeprefix("Answer: "),
                f"`{done.report['method']}`",
                f"{done.seconds:.0f} s",
                ours,
                theirs,
                pull,
            )


def races():
    header("Case", "Error", "nelsa's choice", "Time", "Best by hand", "Time", "Within 1.5 times and 5 s")
    for title, (lattice, error, methods) in RACES.items():
        if wanted(f"Race: {title}"):
            goal = f"sample.errors.{error}"
            done = run(lattice, goal)
            best, name = min((run(lattice, goal, f"sampler={each}").seconds, each) for each in methods)
            times = (f"{rounded(each)} s" for each in (done.seconds, best))
            met = "yes" if done.seconds <= 1.5 * best + 5 else "no"
            row(title, f"`{error}`", f"`{done.report['method']}`", next(times), f"`{name}`", next(times), met)


def ground_states(folder):
    header("Instance", "Runs of 10 that reach its lowest known energy", "Longest (aim)")
    for seed, (lowest, aim, search) in GLASSES.items():
        if wanted(f"Ground state: {seed}"):
            (path,) = Path(folder).rglob(f"*L10*{seed}*")
            lattice = f"spin-glass bonds={path} format=sgs beta=8"
            words = f"sampler=sequential {SEARCH} {search}"
            runs = [run(lattice, words, f"sample.reference=false seed={k}") for k in range(10)]
            found = sum(
                each.report["results"][0]["diagnostics"]["lowest_energy"] < lowest + 5e-4 for each in runs
            )
            row(seed, found, f"{max(each.seconds for each in runs):.1f} s ({aim} s)")


if __name__ == "__main__":
    answers()
    races()
    if "GLASSES" in os.environ:
        ground_states(os.environ["GLASSES"])
    else:
        print("\nThe ground states were skipped, since GLASSES is not set.")
