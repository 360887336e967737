"""Gauge theories: the speed of a sweep, plaquettes against other programs, and the scale t0.

Arguments pick cases by their titles. If `yang_mills_local` of claudio-bonati/yang-mills is on the PATH, built
with N_c=3, its sweep is timed too.
"""

import resource
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import nelsa
from common import header, rounded, row, timed_run, wanted
from nelsa import toolkit

PEER_INPUT = """size 8 8 8 8
beta 6.0
sample {sweeps}
thermal 0
overrelax {overrelaxation}
measevery 1000000
monomeas 0
start 0
saveconf_back_every 0
saveconf_analysis_every 0
coolsteps 0
coolrepeat 0
conf_file conf.dat
data_file data.dat
log_file log.dat
randseed 1
"""
PLAQUETTES = [
    ("SU(2) 10^4, beta 1", "su3-4d lattice.N=2 lattice.shape=[10,10,10,10] lattice.beta=1"),
    ("SU(2) 10^4, beta 2", "su3-4d lattice.N=2 lattice.shape=[10,10,10,10] lattice.beta=2"),
    ("SU(3) 4^4, beta 6", "su3-4d lattice.shape=[4,4,4,4] lattice.beta=6"),
    ("SU(3) 8^4, beta 6", "su3-4d lattice.shape=[8,8,8,8] lattice.beta=6"),
    ("SU(3) 12^4, beta 6", "su3-4d lattice.shape=[12,12,12,12] lattice.beta=6"),
    ("U(1) 8^3, beta 2", "u1 lattice.shape=[8,8,8] lattice.beta=2"),
    ("U(1) 6^4, beta 0.9", "u1 lattice.shape=[6,6,6,6] lattice.beta=0.9"),
    ("U(1) 6^4, beta 1.2", "u1 lattice.shape=[6,6,6,6] lattice.beta=1.2"),
]


def started(extent, beta, overrelaxation, **settings):
    """A function that moves one SU(3) chain on, from unit links, and returns its configuration."""
    lattice = nelsa.create("lattice", "yang-mills", N=3, shape=[extent] * 4, beta=beta, **settings)
    sampler = nelsa.create("sampler", "heat-bath", lattice=lattice, overrelaxation=overrelaxation)
    chain, rng = toolkit.Chain(sampler, lattice.space.ordered()[0]), torch.Generator().manual_seed(1)
    return lattice, lambda moves: chain.advance(1, nelsa.Target.of(lattice), rng, spacing=moves)


def children_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def peer_seconds(sweeps, overrelaxation):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "input").write_text(PEER_INPUT.format(sweeps=sweeps, overrelaxation=overrelaxation))
        before = children_seconds()
        subprocess.run(["yang_mills_local", "input"], cwd=folder, check=True)
        return children_seconds() - before


def sweeps():
    header("SU(3) at 8^4, beta 6", "nelsa, CPU ms", "claudio-bonati/yang-mills, CPU ms")
    for overrelaxation in (0, 4):
        _, advance = started(8, 6.0, overrelaxation)
        advance(20)
        start = time.process_time()
        advance(100)
        ours, theirs = 10 * (time.process_time() - start), "skipped"
        if shutil.which("yang_mills_local"):
            theirs = rounded(
                1000 * (peer_seconds(50, overrelaxation) - peer_seconds(10, overrelaxation)) / 40
            )
        row(f"A heat-bath sweep, and {overrelaxation} of over-relaxation", rounded(ours), theirs)


def plaquettes():
    header("Default run", "plaquette", "wilson_2x2", "samples", "verdict", "CPU seconds", "GB")
    for title, words in PLAQUETTES:
        if wanted(f"plaquette {title}"):
            before, timed = children_seconds(), timed_run(words)
            (report,) = timed.report["results"]
            found = (nelsa.Observable(**report["observables"][name]) for name in ("plaquette", "wilson_2x2"))
            row(
                title,
                *found,
                report["n"],
                report["verdict"],
                rounded(children_seconds() - before),
                rounded(timed.gigabytes),
            )


def short_chain(samples=100):
    header("One short chain, SU(3) at 12^4, beta 6", "plaquette")
    lattice, advance = started(12, 6.0, 4)
    advance(50)
    series = np.array([float(lattice.traces(advance(1)).mean()) for _ in range(samples)])
    error = (2 * toolkit.integrated_time(series) * series.var() / samples) ** 0.5
    row(f"{samples} moves", nelsa.Observable(series.mean(), error))


def scale(samples=32, spacing=10):
    """One short chain, with errors from four blocks. A run would ask for several times as many samples."""
    start, (lattice, advance) = time.process_time(), started(16, 5.96, 4, flow_time=3.25)
    advance(200)
    header("SU(3) at 16^4, beta 5.96", "plaquette", "t0", "charge", "clover_charge")
    energies, charges = [], []
    for k in range(samples):
        x = advance(spacing)
        found = {name: each[0].numpy() for name, each in lattice.measure(x, lattice.terms(x), {}).items()}
        energies.append(found["flowed_energy"])
        charges.append([found["charge"], found["clover_charge"]])
        t0 = lattice.flow.scale(energies[-1], 3)
        row(k, f"{found['plaquette']:.5f}", f"{t0:.2f}", *(f"{each:.2f}" for each in charges[-1]))
    blocks = np.reshape(energies, (4, samples // 4, -1)).mean(1)
    t0, replicas = (lattice.flow.scale(each, 3) for each in (blocks.mean(0), (blocks.sum(0) - blocks) / 3))
    gaps = np.median(abs(charges - np.round(charges)), 0)
    print(
        f"\nt0 = {t0:.3f} +- {3**0.5 * replicas.std():.3f}, in {time.process_time() - start:.0f} CPU seconds."
    )
    print(f"Median distances from an integer: {gaps[0]:.3f} (charge), {gaps[1]:.3f} (clover_charge).")


if __name__ == "__main__":
    if any(wanted(f"plaquette {title}") for title, _ in PLAQUETTES):
        plaquettes()
    with toolkit.single_threaded():
        if wanted("sweeps"):
            sweeps()
        if wanted("short chain"):
            short_chain()
        if wanted("t0"):
            scale()
