"""The cubic +-J glass at T = 1.1, 3,840 instances of each size: its results, and its time beside peapods.

peapods is measured if it is importable. Its wheels need an older Python, so `PEER_PYTHON` may name another
interpreter that has it. It runs a few instances on one core, and its time is scaled up to all of them, as if
that many gave the same errors. Arguments pick among `nelsa`, `peapods` and `bias`.
"""

import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import nelsa
from common import header, rounded, row, timed_run, wanted

INSTANCES, TEMPERATURE = 3840, 1.1
# xi / L and the Binder cumulant, from validation/spin_glass_3d/summary.json of PeaBrane/peapods at 6b72af1.
PUBLISHED = {
    4: ((0.6205, 0.0038), (0.5025, 0.0018)),
    6: ((0.6362, 0.0033), (0.5047, 0.0015)),
    8: ((0.6446, 0.0035), (0.5047, 0.0017)),
}
# That run had 31 temperatures, and 16,384, 32,768 and 65,536 sweeps. By its logarithmic bins, xi / L at T = 1
# is within one error after 2,048, 4,096 and 8,192. peapods gets half of those, and only 4 temperatures.
PEER_SWEEPS, PEER_TEMPERATURES, PEER_INSTANCES = {4: 1024, 6: 2048, 8: 4096}, 4, 48
PEAPODS = f"""
import json, sys, time, numpy, peapods
size, sweeps = map(int, sys.argv[1:])
ladder = numpy.geomspace({TEMPERATURE}, 1.6, {PEER_TEMPERATURES})
model = peapods.Ising((size,) * 3, "bimodal", ladder, n_replicas=2, n_disorder={PEER_INSTANCES})

def squares(sweeps, discarded):
    counts = model.sample(sweeps, pt_interval=1, warmup_ratio=discarded)["per_sample_overlap_histogram"][:, 0]
    return counts @ numpy.linspace(-1, 1, counts.shape[1]) ** 2 / counts.sum(1)

start = time.process_time()
first = squares(sweeps, 0.5)
seconds = (time.process_time() - start) / {PEER_INSTANCES}
second = squares(sweeps // 2, 0.0)
print(json.dumps([seconds, (first - second).var() / 2 / first.var()]))
"""


def cpu_seconds():
    return os.times().children_user + os.times().children_system


def beside(found, size, published):
    """A result over `size`, and its distance from the published one in combined errors."""
    if found["value"] is None:
        return "withheld"
    value, error = found["value"] / size, found["error"] / size
    return f"{value:.4f}({error * 1e4:.0f}), {(value - published[0]) / math.hypot(error, published[1]):+.1f}"


def table():
    """The seconds of all sizes."""
    # The first run compiles.
    timed_run(f"glass-average lattice.beta={1 / TEMPERATURE} disorder.instances=8")
    header("L", "xi / L, pull", "Binder, pull", "median sweeps", "most", "seconds", "CPU seconds", "GB")
    total = 0
    for size, (length, binder) in PUBLISHED.items():
        before, shape = cpu_seconds(), json.dumps([size] * 3, separators=",:")
        words = f"lattice.shape={shape} lattice.beta={1 / TEMPERATURE} disorder.instances={INSTANCES}"
        done = timed_run(f"glass-average {words}")
        (result,) = done.report["results"]
        found, sweeps = (
            result["observables"],
            map(result["diagnostics"].get, ("median_sweeps", "most_sweeps")),
        )
        cells = (
            beside(found["overlap_correlation_length"], size, length),
            beside(found["overlap_binder"], 1, binder),
        )
        costs = done.seconds, cpu_seconds() - before, done.gigabytes
        row(size, *cells, *(f"{each:,.0f}" for each in sweeps), *map(rounded, costs))
        total += done.seconds
    return total


def peapods():
    """Its CPU seconds for all sizes, or None."""
    header("peapods, L", "sweeps", "CPU seconds, scaled up", "thermal share of the variance of <q^2>")
    total = 0
    for size, sweeps in PEER_SWEEPS.items():
        command = [os.environ.get("PEER_PYTHON", sys.executable), "-c", PEAPODS, str(size), str(sweeps)]
        done = subprocess.run(
            command, capture_output=True, text=True, env=os.environ | {"RAYON_NUM_THREADS": "1"}
        )
        if done.returncode:
            print(f"\npeapods: skipped. {done.stderr.splitlines()[-1]}")
            return None
        seconds, thermal = json.loads(done.stdout.splitlines()[-1])
        row(size, sweeps, rounded(INSTANCES * seconds), rounded(thermal))
        total += INSTANCES * seconds
    return total


def bias(instances=1024, long=2**14):
    """The same 8^3 instances at the default lengths and at far greater ones, in errors of the table."""
    lattice = ["lattice.shape=[8,8,8]", f"lattice.beta={1 / TEMPERATURE}"]
    same = [*lattice, f"disorder.instances={instances}", "disorder.first_seed=0"]
    with tempfile.TemporaryDirectory() as folder:
        usual, longer = (
            nelsa.run("glass-average", Path(folder, f"{len(more)}.h5"), overrides=same + more).instances()
            for more in ([], [f"disorder.least_sweeps={long}"])
        )
    header(f"Default less {long:,} sweeps", "in errors of the table", "its error", "ratio of the scatters")
    for name in ("energy", "specific_heat", "overlap_squared"):
        gap = (usual[name] - longer[name]) / longer[name].std() * INSTANCES**0.5
        row(
            name,
            f"{gap.mean():+.2f}",
            f"{gap.std() / instances**0.5:.2f}",
            rounded(usual[name].std() / longer[name].std()),
        )


if __name__ == "__main__":
    ours, theirs = wanted("nelsa") and table(), wanted("peapods") and peapods()
    if ours and theirs:
        ratio = theirs / os.process_cpu_count() / ours
        print(
            f"\nWith all cores shared perfectly, peapods takes {rounded(ratio)} times as long. The aim is 10."
        )
    if wanted("bias"):
        bias()
