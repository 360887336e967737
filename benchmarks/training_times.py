"""The ESS of a baseline's default training, beside ours in a fraction of its time.

`BASELINE` names a checkout of nelsa. Arguments pick the cases whose titles contain them.
"""

import os
import sys

import numpy as np

from common import ROOT, checkout, header, row, timed_run, wanted

# The recipe with its overrides, and how many times sooner the baseline's ESS is to be reached.
CASES = {
    "Ising 16 x 16": ("ising", 4),
    "Ising 32 x 32": ("ising lattice.shape=[32,32]", 4),
    "Ising 64 x 64": ("ising lattice.shape=[64,64]", 4),
    "phi4 8 x 8": ("phi4", 3),
    "phi4 16 x 16": ("phi4 lattice.shape=[16,16]", 3),
    "XY 16 x 16": ("xy", 3),
    "Schwinger 8 x 8": ("schwinger", 2),
}
SEEDS = (1, 2, 3)
# The reported time of a training also has each lattice's set-up, which `train.seconds` leaves out.
SHARE_FOR_STEPS = 0.9


def trained(root, words):
    with checkout(root):
        report = timed_run(f"{words} sample.n=3e4 sample.reference=false").report
    return report["seconds"]["train"], report["results"][0]["diagnostics"]["ess"]


def in_turn(baseline, words, sooner):
    """So that a slow spell of the machine affects both."""
    their_seconds, their_ess = trained(baseline, words)
    seconds, ess = trained(ROOT, f"{words} train.seconds={SHARE_FOR_STEPS * their_seconds / sooner}")
    return their_seconds, their_ess, seconds, ess, their_seconds / seconds


if __name__ == "__main__":
    if not (baseline := os.environ.get("BASELINE")):
        print("Skipped the comparison of training times, as BASELINE names no checkout.")
        sys.exit()
    header("Case", "Baseline's training", "Its ESS", "Our training", "Our ESS", "Sooner (aim)")
    for title, (words, sooner) in CASES.items():
        if wanted(title):
            found = [in_turn(baseline, f"{words} seed={seed}", sooner) for seed in SEEDS]
            *sides, ratio = np.median(found, 0)
            cells = map(str.format, ["{:.1f} s", "{:.4f}"] * 2, sides, strict=True)
            row(title, *cells, f"{ratio:.1f} ({sooner})")
