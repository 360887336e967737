"""Training quality, sampling rate, memory and start-up time of the default samplers, through the command.

Run it with nothing else on the machine. Arguments pick the cases whose titles contain them.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

NELSA = Path(sys.executable).with_name("nelsa")
SHOWN = (
    "log_z",
    "energy",
    "helicity_modulus",
    "abs_magnetization",
    "field_squared",
    "plaquette",
    "charge_squared",
)

# Title; a bundled recipe and its overrides; the least ESS that is aimed at.
CASES = [
    ("ising demo", "ising", 0.99),
    ("ising 16 x 16, 15 s", "ising train.seconds=15", 0.996),
    ("ising 32 x 32, 45 s", "ising lattice.shape=[32,32] train.seconds=45 sample.n=3e5", 0.974),
    ("ising 64 x 64, 180 s", "ising lattice.shape=[64,64] train.seconds=180 sample.n=1e5", 0.8),
    ("ising 15 x 15, 60 s", "ising lattice.shape=[15,15] train.seconds=60", 0.9),
    ("ising 12 x 20, 60 s", "ising lattice.shape=[12,20] train.seconds=60", 0.9),
    ("ising 31 x 31, 60 s", "ising lattice.shape=[31,31] train.seconds=60 sample.n=3e5", 0.9),
    ("ising 8 x 8 x 8, 180 s", "ising lattice.shape=[8,8,8] lattice.beta=0.2216 train.seconds=180", 0.9),
    ("ising 16 x 16, 10^7 samples (under 1.5 GB)", "ising train.seconds=5 sample.n=1e7", 0.9),
    *((f"phi4 8 x 8, lam {lam} (30 s)", f"phi4 lattice.lam={lam}", 0.95) for lam in (24, 27, 36)),
    *(
        (f"phi4 16 x 16, lam {lam} (120 s)", f"phi4 lattice.shape=[16,16] lattice.lam={lam}", 0.85)
        for lam in (24, 27, 36)
    ),
    ("phi4 12 x 12 (120 s)", "phi4 lattice.shape=[12,12]", 0.85),
    ("phi4 6 x 10 (30 s)", "phi4 lattice.shape=[6,10]", 0.95),
    ("phi4 8 x 8, affine-flow (300 s)", "phi4 sampler=affine-flow", 0.5),
    ("xy 16 x 16 (300 s)", "xy", 0.7),
    ("u1 16 x 16", "u1", 0.98),
    ("u1 64 x 64", "u1 lattice.shape=[64,64] lattice.beta=10", 0.98),
    ("schwinger 8 x 8 (120 s)", "schwinger", 0.6),
    ("schwinger 16 x 16 (900 s)", "schwinger lattice.shape=[16,16]", 0.3),
]


def timed(*arguments):
    """The command's output, wall time and peak memory in GB."""
    start = time.perf_counter()
    with subprocess.Popen([NELSA, *arguments], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        output = process.stdout.read()
        peak = os.wait4(process.pid, 0)[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return output, time.perf_counter() - start, peak / 1e9


def _short(observable):
    return (
        "withheld"
        if observable["value"] is None
        else f"{observable['value']:.6f} +- {observable['error']:.1e}"
    )


def main(wanted):
    for command in ("--help", "plugins"):
        print(f"nelsa {command}: {min(timed(command)[1] for _ in range(3)):.2f} s (target 0.5 s)")
    for title, words, target in CASES:
        if wanted and not any(word in title for word in wanted):
            continue
        with tempfile.TemporaryDirectory() as folder:
            recipe, *overrides = words.split()
            settings = (f"--set={each}" for each in overrides)
            output, wall, memory = timed("run", recipe, "--json", "--out", Path(folder, "run.h5"), *settings)
        report = json.loads(output)
        (result,) = report["results"]
        shown, found = result["observables"].values(), result["diagnostics"]
        pulls = [
            abs(each["value"] - each["exact"]) / each["error"]
            for each in shown
            if None not in (each["exact"], each["value"])
        ]
        print(
            f"{title}: ESS {found['ess']:.4f} (target {target}), k {found['pareto_k']:.2f}, "
            f"{result['verdict']}, trained for {report['seconds']['train']:.0f} s, "
            f"{result['n'] / report['seconds']['sample']:,.0f} samples/s, {wall:.0f} s in all, "
            f"{memory:.2f} GB, within {max(pulls, default=0):.1f} sigma of exact\n    "
            + ", ".join(
                f"{name} {_short(result['observables'][name])}"
                for name in SHOWN
                if name in result["observables"]
            ),
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:])
