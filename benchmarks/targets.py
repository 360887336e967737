"""Training quality, sampling rate, memory and start-up time of the default sampler, through the command.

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

# Title; overrides of the recipe "ising"; the least ESS that is aimed at.
CASES = [
    ("demo", [], 0.99),
    ("16 x 16, 15 s", ["train.seconds=15"], 0.996),
    ("32 x 32, 45 s", ["lattice.shape=[32,32]", "train.seconds=45", "sample.n=3e5"], 0.974),
    ("64 x 64, 180 s", ["lattice.shape=[64,64]", "train.seconds=180", "sample.n=1e5"], 0.8),
    ("15 x 15, 60 s", ["lattice.shape=[15,15]", "train.seconds=60"], 0.9),
    ("12 x 20, 60 s", ["lattice.shape=[12,20]", "train.seconds=60"], 0.9),
    ("31 x 31, 60 s", ["lattice.shape=[31,31]", "train.seconds=60", "sample.n=3e5"], 0.9),
    ("8 x 8 x 8, 180 s", ["lattice.shape=[8,8,8]", "lattice.beta=0.2216", "train.seconds=180"], 0.9),
    ("16 x 16, 10^7 samples (under 1.5 GB)", ["train.seconds=5", "sample.n=1e7"], 0.9),
]


def timed(*arguments):
    """The command's output, wall time and peak memory in GB."""
    start = time.perf_counter()
    with subprocess.Popen([NELSA, *arguments], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        output = process.stdout.read()
        peak = os.wait4(process.pid, 0)[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return output, time.perf_counter() - start, peak / 1e9


def main(wanted):
    for command in ("--help", "plugins"):
        print(f"nelsa {command}: {min(timed(command)[1] for _ in range(3)):.2f} s (target 0.5 s)")
    for title, overrides, target in CASES:
        if wanted and not any(word in title for word in wanted):
            continue
        with tempfile.TemporaryDirectory() as folder:
            settings = (f"--set={each}" for each in overrides)
            output, wall, memory = timed("run", "ising", "--json", "--out", Path(folder, "run.h5"), *settings)
        report = json.loads(output)
        (result,) = report["results"]
        shown = result["observables"].values()
        pulls = [
            abs(each["value"] - each["exact"]) / each["error"] for each in shown if each["exact"] is not None
        ]
        print(
            f"{title}: ESS {result['diagnostics']['ess']:.4f} (target {target}), {result['verdict']}, "
            f"{result['n'] / report['seconds']['sample']:,.0f} samples/s, {wall:.0f} s in all, "
            f"{memory:.2f} GB, energy error {result['observables']['energy']['error']:.1e}, "
            f"within {max(pulls):.1f} sigma of exact",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:])
