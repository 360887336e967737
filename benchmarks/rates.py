"""The default network's sampling rate through the command, with measurements and storage.

`BASELINE` may name a checkout of nelsa, which is then timed beside this one. Training is cut short, which
changes neither the network's size nor its cost. Arguments pick the cases whose titles contain them.
"""

import os

import numpy as np

from common import ROOT, checkout, header, rounded, row, timed_run, wanted

# The recipe with its overrides, and the number of samples.
CASES = {
    "Ising 16 x 16": ("ising", 1e6),
    "Ising 64 x 64": ("ising lattice.shape=[64,64]", 6e4),
    "Ising 128 x 128": ("ising lattice.shape=[128,128]", 1e4),
    "Ising 44 x 52": ("ising lattice.shape=[44,52]", 1e5),
    "Glass 16 x 16": ("spin-glass lattice.shape=[16,16]", 5e5),
    "phi4 8 x 8": ("phi4", 1e6),
    "phi4 16 x 16": ("phi4 lattice.shape=[16,16]", 2e5),
    "XY 16 x 16": ("xy", 1e5),
    "U(1) 16 x 16": ("u1", 1e5),
}
ROUNDS = 3


def rate(root, words, n):
    with checkout(root):
        report = timed_run(f"{words} sample.n={n} train.steps=10 train.grow=0 sample.reference=false").report
    return n / report["seconds"]["sample"]


if __name__ == "__main__":
    baseline = os.environ.get("BASELINE")
    header("Case", "Samples/s", *["Baseline's", "Ratio"] * bool(baseline))
    for title, case in CASES.items():
        if wanted(title):
            # The two take turns, so that a slow spell of the machine affects both.
            rates = [[rate(root, *case) for root in (ROOT, baseline) if root] for _ in range(ROUNDS)]
            cells = list(np.median(rates, 0))
            cells += [np.median([ours / theirs for ours, theirs in rates])] if baseline else []
            row(title, *map(rounded, cells))
