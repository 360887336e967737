"""Runs the recipes of docs/weight-studies.md, prints their numbers and draws their figures.

Arguments pick the studies, by their functions' names.
"""

import numpy as np

import nelsa
from common import wanted
from nelsa import figures
from nelsa.figures.style import BLUE, GREY
from plots import panels, run, save

# Title; a recipe and its overrides; the lengths of training.
LEARNERS = [
    ("Ising 16 x 16, multiscale", "ising train.batch=512 sample.n=2e5", (10, 20, 40, 80, 160, 320)),
    ("U(1) 8 x 8, gauge-flow", "gauge-flow sample.n=5e4", (25, 50, 100, 200, 400)),
    ("Schwinger 8 x 8, plaquette", "schwinger lattice.fermionic=false sample.n=5e4", (0, 15, 40, 100, 250)),
]


def tail(done):
    found = done.result.diagnostics
    low, b, high = (found[f"pareto_b{end}"] or np.inf for end in ("_low", "", "_high"))
    print(f"  b = {b:.2f} ({low:.2f} to {high:.2f}), stable: {nelsa.diagnose(done).tail_is_stable}")
    return low, b, high


def flows():
    recipes = ("flow-poor", "flow-poor train.steps=1000", "flow-better", "flow-disordered")
    for axes, words in zip(panels(4, 3), recipes, strict=True):
        found = nelsa.diagnose(done := run(*words.split()))
        tail(done)
        print("  abs_magnetization", done.result["abs_magnetization"], *done.result.reasons)
        figures.histograms(found, ax=axes[0])
        figures.weight_tail(found, axes[1])
        figures.weights_against(found, ax=axes[2])
        axes[0].set_title(f"{words}: {found.result.verdict}")
    save("flow-weights")
    for axes, recipe in zip(panels(2, 2), ("flow-poor", "flow-better"), strict=True):
        figures.quotient(run(recipe), list(axes))
        axes[0].set_title(recipe)
    save("quotient")


def training_time():
    for axes, (title, words, lengths) in zip(panels(1, 3, sharey=True), LEARNERS, strict=True):
        runs = [run(*words.split(), f"train.steps={steps}") for steps in lengths]
        # Drawn as k = 1 / b, which stays finite when the tail is bounded.
        high, k, low = 1 / np.array([tail(done) for done in runs]).T
        spent = [done.seconds["train"] for done in runs]
        axes.errorbar(spent, k, abs(np.array([k - low, high - k])), fmt="o-", ms=4, color=BLUE)
        axes.axhline(0.5, color=GREY, lw=1, ls="--")
        axes.set(title=title, xlabel="seconds of training", ylabel="k = 1 / b; dashed, b = 2")
    save("tail-against-training")


def freezing():
    for axes, sampler in zip(panels(1, 2, sharey=True), ("hmc", "plaquette"), strict=True):
        done = run("u1", f"sampler={sampler}", "sample.n=2000")
        print("  charge_squared", done.result["charge_squared"], *done.result.reasons)
        figures.history(done, "charge", axes)
        axes.set_title(f"{sampler}: {done.result.verdict}")
    save("freezing")


if __name__ == "__main__":
    for study in (flows, training_time, freezing):
        if wanted(study.__name__):
            study()
