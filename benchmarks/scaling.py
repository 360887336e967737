"""One `scan` and one `scaling` against known critical points, and errors against the scatter over seeds.

Arguments pick cases by their titles. The last, "seeds", repeats two small studies 20 times.
"""

import math
import resource
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import nelsa
from common import header, row, timed, wanted

SEEDS = 20


class Study(NamedTuple):
    lattice: str
    beta: str
    sizes: str
    samples: int
    #: For each estimate: its known value, and the largest error that is aimed at.
    known: dict[str, tuple[float, float]]
    minutes: float = math.inf


STUDIES = {
    "Honeycomb Ising": Study(
        'name = "ising"\ngeometry = "honeycomb"',
        "0.653:0.664:3",
        "6,8,12,16,24,32,48",
        1_000_000,
        {
            "critical": (math.log(2 + math.sqrt(3)) / 2, 2e-4),
            "nu": (1, 0.01),
            "gamma_over_nu": (1.75, math.inf),
        },
        10,
    ),
    "Cubic Ising": Study(
        'name = "ising"\nshape = [4, 4, 4]',
        "0.2210:0.2222:3",
        "5,6,8,10,12,16,20,24",
        300_000,
        {"critical": (0.221654626, 5e-5), "nu": (0.62997, 0.0126), "gamma_over_nu": (1.9637, math.inf)},
        20,
    ),
    "Cubic Heisenberg": Study(
        'name = "heisenberg"\nshape = [4, 4, 4]',
        "0.685:0.701:3",
        "4,6,8,12,16",
        50_000,
        {"critical": (0.693003, 1e-3)},
    ),
    "Square XY": Study(
        'name = "xy"', "1.08:1.16:3", "8,12,16,24,32,48", 50_000, {"critical": (1.1199, 0.0112)}, 20
    ),
}


def cpu_seconds():
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def measure(title, study, folder):
    recipe, start = Path(folder, "study.toml"), cpu_seconds()
    recipe.write_text(f"seed = 1\n[lattice]\n{study.lattice}\n[sample]\nn = {study.samples}\n")
    runs = Path(folder, "runs")
    scan = timed("scan", recipe, f"--over=beta={study.beta}", f"--over=L={study.sizes}", "--out", runs)
    scaling = timed("scaling", runs, "--json")
    times = f"{scan.seconds:.0f} + {scaling.seconds:.0f} s", f"{cpu_seconds() - start:.0f} s"
    in_time = scan.seconds + scaling.seconds < 60 * study.minutes
    for name, (known, aim) in study.known.items():
        found = nelsa.Observable(scaling.report[name]["value"], scaling.report[name]["error"], known)
        met = in_time and found.pull is not None and abs(found.pull) < 4 and found.error <= aim
        row(title, name, found, f"{known:.7g}", f"{found.pull or 0:+.1f}", *times, "yes" if met else "NO")


def scatter(title, shape, over, known):
    found = []
    for seed in range(SEEDS):
        lattice, sample = {"name": "ising", "shape": shape}, {"n": 30_000, "reference": False}
        with tempfile.TemporaryDirectory() as folder:
            found.append(
                nelsa.scaling(nelsa.scan({"seed": seed, "lattice": lattice, "sample": sample}, over, folder))
            )
    for name, exact in zip(("critical", "nu", "gamma_over_nu"), known, strict=True):
        values, errors = np.array(
            [[each.estimates[name].value, each.estimates[name].error] for each in found], float
        ).T
        pulls = (values - exact) / errors
        sizes = values.mean() - exact, values.std(ddof=1), errors.mean()
        row(
            title,
            name,
            *(f"{each:.2g}" for each in sizes),
            f"{np.mean(pulls**2) ** 0.5:.2f}",
            f"{abs(pulls).max():.1f}",
        )


if __name__ == "__main__":
    header("Model", "Estimate", "Found", "Known", "Errors off", "scan + scaling", "CPU", "Aim met")
    for title in filter(wanted, STUDIES):
        with tempfile.TemporaryDirectory() as folder:
            measure(title, STUDIES[title], folder)
    if wanted("seeds"):
        header(
            "Model",
            "Estimate",
            "Mean less known",
            "Scatter",
            "Mean error",
            "RMS deviation / error",
            "Largest",
        )
        scatter(
            "Square",
            [4, 4],
            {"beta": [0.43, 0.45], "L": [6, 8, 12, 16, 24, 32]},
            (math.asinh(1) / 2, 1, 1.75),
        )
        scatter(
            "Cubic",
            [4, 4, 4],
            {"beta": [0.219, 0.224], "L": [4, 6, 8, 12, 16]},
            (0.221654626, 0.62997, 1.9637),
        )
