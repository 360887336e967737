"""How often flawed imports are caught, and healthy ones withheld.

The samples and the true means come from tests/ensembles.py. The models' exact values are hidden from nelsa,
and reference chains are off, so that the tests of an import stand alone.
"""

import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np

import nelsa
from common import ROOT, header, row, wanted
from nelsa_models import ising, phi4, xy

sys.path.append(str(ROOT / "tests/support"))
from ensembles import largest_pull, log_density, model_of

CASES = 120
LIMIT = 10


def random_recipe(rng):
    def between(low, high):
        return round(float(np.exp(rng.uniform(np.log(low), np.log(high)))), 4)

    side, field = int(rng.choice([6, 8])), float(rng.choice([0, between(0.01, 0.2)]))
    recipes = [
        {"name": "ising", "shape": [4, 4], "beta": between(0.2, 0.9), "h": field},
        {"name": "ising", "shape": [side, side], "beta": between(0.3, 0.8), "h": field / 4},
        {"name": "ising", "shape": [4, 4], "beta": between(0.3, 1.5), "J": -1, "geometry": "triangular"},
        {"name": "spin-glass", "shape": [4, 4], "beta": between(0.5, 4), "seed": int(rng.integers(1000))},
        {"name": "potts", "shape": [3, 3], "beta": between(0.5, 1.8), "q": 3},
        {"name": "phi4", "shape": [side, 4], "mu2": between(0.1, 2), "lam": 0},
        {"name": "xy", "shape": [2 * side], "beta": between(0.3, 4)},
    ]
    return recipes[rng.integers(len(recipes))]


def changed(model, factor):
    name = "mu2" if "mu2" in model.recipe else "beta"
    return model_of(model.recipe | {name: model.recipe[name] * factor})


def independent(model, n, rng):
    return {"configurations": model.draw(n, rng)}


def chain_with_rejections(model, n, rng):
    return {"configurations": model.draw(n // 2, rng).repeat(rng.geometric(0.5, n // 2), 0)}


def walkers(model, n, rng):
    """Each starts from an exact draw, so that together they are right even where each is stuck."""
    count = int(rng.choice([400, 800]))
    paths = model.walk(model.draw(count, rng), n // count, rng)
    return {"configurations": paths.swapaxes(0, 1) if rng.random() < 0.5 else paths}


def weighted(model, n, rng):
    sampled = changed(model, rng.uniform(0.85, 1))
    x = sampled.draw(n, rng)
    return {"configurations": x, "log_q": log_density(sampled, x)}


def wrong_coupling(model, n, rng):
    factor = np.exp(rng.choice([-1, 1]) * np.exp(rng.uniform(np.log(0.01), np.log(0.3))))
    return [independent, walkers][rng.integers(2)](changed(model, factor), n, rng)


def wrong_field(model, n, rng):
    if model.recipe["name"] not in ("ising", "spin-glass"):
        return wrong_coupling(model, n, rng)
    field = model.recipe.get("h", 0) + rng.choice([-1, 1]) * np.exp(rng.uniform(np.log(0.003), np.log(0.1)))
    return independent(model_of(model.recipe | {"h": field}), n, rng)


def hotter_target(model, n, rng):
    """Half of the draws are right, as with a network that was trained to cover more than p."""
    x = np.concatenate([model.draw(n // 2, rng), changed(model, rng.uniform(0.6, 0.95)).draw(n // 2, rng)])
    return {"configurations": rng.permutation(x)}


def copies(model, n, rng):
    count = int(rng.choice([2, 3, 10, 100]))
    x = np.tile(model.draw(n // count, rng), (count, 1))
    return {"configurations": rng.permutation(x) if rng.random() < 0.5 else x}


def interleaved(model, n, rng):
    count = int(rng.choice([200, 400]))
    x = model.walk(model.draw(count, rng), n // count, rng).swapaxes(0, 1).reshape(-1, model.volume)
    return {"configurations": x[: len(x) - rng.integers(2)]}


def unthermalised(model, n, rng):
    count = int(rng.choice([100, 400]))
    paths = model.walk(model.disordered(count, rng), n // count, rng)
    return {"configurations": paths if rng.random() < 0.5 else paths.reshape(-1, model.volume)}


def log_q_scaled(model, n, rng):
    arrays = weighted(model, n, rng)
    return arrays | {"log_q": arrays["log_q"] * (1 + rng.choice([-1, 1]) * rng.uniform(0.03, 0.2))}


def log_q_offset(model, n, rng):
    arrays = weighted(model, n, rng)
    return arrays | {
        "log_q": arrays["log_q"] + rng.choice([-1, 1]) * np.log(2) * rng.choice([1, 2, model.volume])
    }


HEALTHY = [independent, chain_with_rejections, walkers, weighted]
FLAWS = [
    wrong_coupling,
    wrong_field,
    hotter_target,
    copies,
    interleaved,
    unthermalised,
    log_q_scaled,
    log_q_offset,
]


def outcome(make, seed, folder):
    """The largest pulls with and without the checks, and why anything with a known truth is withheld."""
    rng = np.random.default_rng(seed)
    model = model_of(random_recipe(rng))
    np.savez(folder / "data.npz", **make(model, int(rng.choice([8000, 16_000, 32_000])), rng))
    recipe = {"lattice": model.recipe, "sample": {"reference": False}}
    run = nelsa.import_ensemble(recipe, folder / "data.npz", overwrite=True)
    result = run.result
    withheld = [
        result[name].reason
        for name in model.truth
        if name in result.observables and result[name].value is None
    ]
    reasons = result.reasons if result.verdict == "unreliable" else withheld
    unchecked = run.estimate(unchecked=True) if withheld else result
    return model, largest_pull(result, model.truth), largest_pull(unchecked, model.truth), reasons


def main(first_seed=0):
    counts, notes = defaultdict(lambda: np.zeros(5, int)), []
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        for lattice in (ising.Ising, ising.IsingSpins, phi4.Phi4, xy.XY):
            stack.enter_context(mock.patch.object(lattice, "exact", return_value={}))
        makers = [kinds[index % len(kinds)] for kinds in (HEALTHY, FLAWS) for index in range(CASES)]
        for seed, make in enumerate(makers, first_seed):
            if not wanted(make.__name__):
                continue
            model, shown, unchecked, reasons = outcome(make, seed, Path(folder))
            missed = unchecked > LIMIT and shown > 5
            counts[make] += [1, bool(reasons), unchecked > LIMIT, missed, shown > 5]
            if shown > 5 or (reasons and make in HEALTHY):
                notes.append(
                    f"- {make.__name__}, seed {seed}, {model.recipe}: {shown:.1f} sigma. {reasons[:1]}"
                )
    header(
        "Import",
        "Cases",
        "Withheld",
        f"Over {LIMIT} sigma unchecked",
        "Of those, missed",
        "Over 5 sigma shown",
    )
    for title, kinds in (("All healthy", HEALTHY), ("All flawed", FLAWS)):
        for make in (each for each in kinds if each in counts):
            row(make.__name__.replace("_", " "), *counts[make])
        row(f"**{title}**", *sum(counts[make] for make in kinds))
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
