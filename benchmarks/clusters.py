"""The time to a given error on the critical Ising model, for `wolff` and for the cluster updates of peers.

Whichever of nelsa, mcising and peapods are importable are measured. The peers need an older Python, so run
this once with each interpreter. Our time is that of the whole command. A peer's leaves out its start and
its thermalisation, and its wall time assumes that independent chains use all cores perfectly.
Times are scaled to the errors in the heading as 1 / error^2.
"""

import os
import sys
import time
from functools import partial
from importlib.util import find_spec

import numpy as np

BETA = 0.4406867935
ENERGY_ERROR, SUSCEPTIBILITY_SHARE = 1e-4, 0.002
# For each side, our samples, which about reach the energy's error, and a peer's sweeps.
SAMPLES, PEER_SWEEPS = {64: 600_000, 256: 80_000}, {64: 60_000, 256: 12_000}
DISCARDED = 1000
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def ours(side):
    from common import timed_run

    before = sum(os.times()[2:4])
    done = timed_run(
        f"ising sampler=wolff lattice.shape=[{side},{side}] lattice.beta={BETA} sample.n={SAMPLES[side]}"
    )
    energy, susceptibility = (
        done.report["results"][0]["observables"][name] for name in ("energy", "susceptibility")
    )
    share = susceptibility["error"] / susceptibility["value"]
    return sum(os.times()[2:4]) - before, done.seconds, energy["error"], share


def error(series):
    """Of a chain's mean, with Sokal's window of 6 autocorrelation times."""
    spectrum = np.fft.rfft(series - series.mean(), 2 * len(series))
    covariance = np.fft.irfft(abs(spectrum) ** 2)[: len(series)] / len(series)
    tau = covariance.cumsum() / covariance[0] - 0.5
    return (2 * tau[np.argmax(np.arange(len(tau)) >= 6 * tau)] * covariance[0] / len(series)) ** 0.5


def summary(seconds, energy, m):
    squares = (abs(m) - abs(m).mean()) ** 2
    return seconds, seconds / CORES, error(energy), error(squares) / squares.mean()


def with_mcising(algorithm, side):
    import mcising

    def run(sweeps):
        settings = mcising.SimulationConfig(
            lattice=mcising.LatticeConfig(size=side),
            algorithm=mcising.Algorithm[algorithm],
            temperatures=(1 / BETA,),
            n_sweeps=sweeps,
            n_thermalization=0,
            measurement_interval=1,
            store_configs=False,
        )
        return mcising.Simulation(settings).run(show_progress=False)

    # From a random start, its Wolff clusters take thousands of steps to grow.
    discarded = DISCARDED * (side // 16 if algorithm == "WOLFF" else 1)
    start, sweeps = time.process_time(), PEER_SWEEPS[side]
    found = run(discarded + sweeps)
    seconds = (time.process_time() - start) * sweeps / (discarded + sweeps)
    energy, m = (np.array(each[1 / BETA][discarded:]) for each in (found.energy, found.magnetization))
    return summary(seconds, energy, m)


def with_peapods(mode, side):
    import peapods

    model = peapods.Ising((side, side), temperatures=np.array([1 / BETA]))
    run = partial(model.sample, cluster_update_interval=1, cluster_mode=mode, warmup_ratio=0, sequential=True)
    run(DISCARDED)
    # It returns only means, so the series comes from single sweeps, and the time from one long call.
    start = time.process_time()
    run(DISCARDED)
    seconds = (time.process_time() - start) * PEER_SWEEPS[side] / DISCARDED
    with np.errstate(invalid="ignore"):
        found = [run(1) for _ in range(PEER_SWEEPS[side])]
    return summary(seconds, *(np.array([each[name][0] for each in found]) for name in ("energies", "mags")))


CASES = {
    "nelsa wolff": ours,
    "mcising Wolff": partial(with_mcising, "WOLFF"),
    "mcising Swendsen-Wang": partial(with_mcising, "SWENDSEN_WANG"),
    "peapods Wolff": partial(with_peapods, "wolff"),
    "peapods Swendsen-Wang": partial(with_peapods, "sw"),
}

if __name__ == "__main__":
    cores = f"On {CORES} cores"
    print(f"| Chain | Energy to {ENERGY_ERROR}, CPU | {cores} | Susceptibility to 0.2%, CPU | {cores} |")
    print("|---" * 5 + "|")
    for side in SAMPLES:
        for name, measure in CASES.items():
            title = f"{name}, {side} x {side}"
            if not all(word in title for word in sys.argv[1:]):
                continue
            if not find_spec(name.split()[0]):
                print(f"| {title} | skipped: not importable | | | |")
                continue
            cpu, wall, energy, share = measure(side)
            factors = (energy / ENERGY_ERROR) ** 2, (share / SUSCEPTIBILITY_SHARE) ** 2
            cells = (f"{seconds * factor:,.1f} s" for factor in factors for seconds in (cpu, wall))
            print(f"| {title} | {' | '.join(cells)} |", flush=True)
