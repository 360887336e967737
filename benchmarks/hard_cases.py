"""Seeded random cases with known answers, which nelsa is not told.

In the *hard* cases the sampler is often unfit, and no wrong number may be shown. In the *fair* ones it fits
the model, and right numbers may not be withheld. The *automatic* ones anneal populations, stop on an error,
or leave the method to nelsa. The *gauge* ones try the samplers that only gauge fields have.
Arguments pick the families whose titles contain them.
`FIRST_CASE=1000` in the environment draws other cases than those that the checks were developed on.
"""

import logging
import multiprocessing
import os
import tempfile
import zlib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch

import nelsa
import truths
from common import header, row, wanted

FIRST_CASE = int(os.environ.get("FIRST_CASE", 0))
NUMBERS = range(FIRST_CASE, FIRST_CASE + 36)
JUDGED = (
    "log_z",
    "energy",
    "specific_heat",
    "magnetization",
    "helicity_modulus",
    "field_squared",
    "magnetization_squared",
    "plaquette",
    "charge_squared",
)
CHAINS = ("metropolis", "wolff", "tempering", "hmc")
# An unchecked result is right if all its numbers lie within so many errors.
RIGHT = 4


class Case(NamedTuple):
    """One run for each of `lattices`, estimated together at the couplings `at`."""

    lattices: list[dict]
    #: With None, nelsa chooses.
    sampler: str | dict | None
    n: int
    at: dict | None = None
    estimator: str = "importance"
    steps: int = 200
    strategies: list | None = None
    errors: dict | None = None


class Dice:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def between(self, low, high):
        return round(float(self.rng.uniform(low, high)), 3)

    def samples(self, sampler):
        return self.pick(50_000, 200_000) if sampler in CHAINS else self.pick(20_000, 50_000)

    def case(self, lattice, *samplers, **more):
        sampler = self.pick(*samplers)
        if sampler not in CHAINS and not more.get("at"):
            more.setdefault("estimator", self.pick("importance", "importance", "nmcmc"))
        return Case([lattice], sampler, self.samples(sampler), **more)

    def ising(self, low, high, **more):
        shape = self.pick([6, 6], [5, 8], [6, 10], [4, 12])[::-1]
        return {"name": "ising", "shape": shape, "beta": self.between(low, high), **more}

    def glass(self, low, high):
        return {
            "name": "spin-glass",
            "shape": self.pick([5, 5], [6, 6], [8, 5]),
            "distribution": self.pick("gaussian", "gaussian", "bimodal"),
            "seed": int(self.rng.integers(10_000)),
            "beta": self.between(low, high),
        }

    def antiferromagnet(self, low, high):
        return self.ising(low, high, J=-1, geometry="triangular", h=self.pick(0, self.between(0, 1)))

    def potts(self, low, high, *states):
        """Its beta is between `low` and `high` times that of the transition."""
        q = self.pick(*states)
        beta = round(np.log(1 + q**0.5) * self.between(low, high), 3)
        return {"name": "potts", "shape": self.pick([4, 4], [6, 4]), "q": q, "beta": beta}

    def ring(self, low, high):
        """One winding costs an action between `low` and `high`."""
        length = self.pick(16, 32, 64)
        stiffness = round(self.between(low, high) * length / (2 * np.pi**2), 3)
        if self.pick(True, True, False):
            return {"name": "xy", "shape": [length], "beta": stiffness}
        lam = round(24 / max(stiffness, 4), 3)
        return {"name": "phi4", "shape": [length], "mu2": -4, "lam": lam, "components": 2}

    def gauge(self, low, high):
        return {"name": "u1", "shape": self.pick([4, 4], [8, 4], [8, 8]), "beta": self.between(low, high)}


def cold_glasses(dice):
    return dice.case(dice.glass(2, 8), "metropolis", "metropolis", "wolff", "tempering", "multiscale", "made")


def cold_ferromagnets(dice):
    lattice = dice.ising(0.5, 1.5, h=dice.pick(0, dice.between(-0.1, 0.1)))
    return dice.case(
        lattice, "metropolis", "wolff", "tempering", "multiscale", "van", steps=dice.pick(40, 150)
    )


def frustrated_magnets(dice):
    return dice.case(dice.antiferromagnet(0.8, 4), "metropolis", "wolff", "tempering", "multiscale", "made")


def first_order(dice):
    lattice = dice.potts(0.85, 1.1, 10, 20, 40, 64)
    return dice.case(lattice, "metropolis", "wolff", "tempering", *["multiscale"] * (lattice["q"] <= 20))


def windings(dice):
    lattice = dice.ring(1.5, 12)
    flow = "spline-flow" if lattice["name"] == "xy" else "affine-flow"
    return dice.case(lattice, "hmc", "hmc", "metropolis", "wolff", "tempering", "multiscale", flow, steps=80)


def topological_charges(dice):
    return dice.case(dice.gauge(2, 10), "hmc", "metropolis", "tempering", "plaquette", "gauge-flow", steps=20)


def far_fields(dice):
    if dice.pick(True, False):
        lattice, h = dice.ising(0.45, 0.8, h=dice.between(0.05, 0.4)), dice.between(-0.15, 0.05)
    else:
        lattice, h = dice.glass(1.5, 6), dice.between(0.05, 0.6)
    return dice.case(lattice, "metropolis", "wolff", "tempering", "multiscale", at={"h": h})


def far_temperatures(dice):
    lattice = dice.pick(dice.potts(0.75, 1.15, 10, 20, 40), dice.glass(1, 4), dice.ising(0.25, 0.8))
    at = {"beta": round(lattice["beta"] * dice.pick(dice.between(0.6, 0.9), dice.between(1.1, 1.5)), 3)}
    network = ["multiscale"] * (lattice.get("q", 2) <= 10)
    return dice.case(lattice, "metropolis", "wolff", "tempering", *network, at=at)


def joins(dice, low=0.3, high=1.5, samplers=("metropolis", "wolff")):
    large = {"name": "ising", "shape": [16, 16], "beta": 0.44}
    lattice = dice.pick(large, dice.potts(1, 1, 10, 20), dice.glass(1.5, 3))
    if "metropolis" not in samplers and lattice["name"] == "spin-glass":
        samplers = ["tempering"]
    betas = [round(lattice["beta"] * dice.between(low, high), 3) for _ in range(dice.pick(2, 3, 4))]
    at = {"beta": dice.between(min(betas), max(betas))}
    return Case(
        [lattice | {"beta": each} for each in betas], dice.pick(*samplers), 30_000, at, "multi-histogram"
    )


def fit_for_glasses(dice):
    return dice.case(dice.glass(1.5, 5), "tempering", "tempering", "multiscale", steps=250)


def fit_for_cold_ferromagnets(dice):
    lattice = dice.ising(0.5, 1.0, h=dice.pick(0, dice.between(-0.1, 0.1)))
    return dice.case(lattice, "metropolis", "wolff", "tempering", "multiscale")


def fit_for_frustration(dice):
    return dice.case(dice.antiferromagnet(0.6, 1.8), "tempering", "tempering", "multiscale", steps=250)


def fit_for_first_order(dice):
    lattice = dice.potts(0.85, 1.1, 10, 20)
    if dice.pick(True, False, False):
        return Case([lattice], "metropolis", 2_000_000, steps=1200, strategies=["multicanonical"])
    return Case([lattice], dice.pick("tempering", "wolff"), 200_000)


def fit_for_windings(dice):
    return dice.case(dice.ring(1, 4), "wolff")


def fit_for_charges(dice):
    if dice.pick(True, False):
        return dice.case(dice.gauge(1, 10), "plaquette")
    return dice.case(dice.gauge(0.5, 2.5), "hmc", "metropolis")


def fit_for_fields(dice):
    lattice = {"name": "phi4", "shape": dice.pick([6, 4], [5, 5]), "mu2": dice.between(0.1, 2), "lam": 0}
    return dice.case(lattice, "hmc", "wolff", "metropolis", "multiscale", "affine-flow", steps=60)


def near_couplings(dice):
    lattice = dice.pick(dice.ising(0.3, 0.8), dice.glass(1, 3), dice.potts(0.85, 1.1, 5, 10))
    at = {"beta": round(lattice["beta"] * dice.between(0.93, 1.07), 3)}
    at |= {} if "q" in lattice else {"h": dice.between(-0.03, 0.03)}
    return dice.case(lattice, "tempering", "tempering", *["multiscale"] * ("q" not in lattice), at=at)


def overlapping_joins(dice):
    return joins(dice, 0.92, 1.08, ["wolff"])


def annealed_populations(dice):
    """Some are too small or too quickly cooled. Half of the spin models are estimated along the path."""
    lattice = dice.pick(
        dice.glass(1.5, 8),
        dice.glass(1.5, 8),
        dice.ising(0.3, 1.2, h=dice.between(-0.1, 0.1)),
        dice.antiferromagnet(0.8, 4),
        dice.potts(0.85, 1.1, 10, 20, 40),
        dice.pick(dice.ring(1.5, 12), dice.gauge(2, 10)),
    )
    effort = dice.pick({}, {}, {"population": 16}, {"moves": 32})
    hotter = "beta" in lattice and dice.pick(True, False)
    at = {"beta": round(lattice["beta"] * dice.between(0.2, 1), 3)} if hotter else None
    return Case([lattice], {"name": "sequential"} | effort, 16_384, at)


def non_abelian_fields(dice):
    """Every sampler of SU(N) in two dimensions, where the characters give the answer."""
    size = dice.pick(2, 3)
    shape, beta = dice.pick([2, 2], [3, 2], [4, 4], [3, 5]), dice.between(0.2 * size**2, 1.5 * size**2)
    samplers = "heat-bath", "metropolis", "hmc", "tempering", "sequential", "plaquette", "gauge-flow"
    lattice = {"name": "yang-mills", "N": size, "shape": shape, "beta": beta}
    return Case([lattice], dice.pick(*samplers), 8192, steps=40)


def starts_in_equilibrium(dice):
    """Populations of gauge fields that begin at another beta, or with an open boundary."""
    other = {"name": "yang-mills", "N": 2, "shape": dice.pick([4, 4], [3, 5]), "beta": dice.between(2, 6)}
    lattice = dice.pick(dice.gauge(2, 8), dice.gauge(2, 8), other)
    start = {"from_beta": round(lattice["beta"] * dice.between(0.3, 0.9), 3)}
    return Case([lattice], {"name": "sequential"} | dice.pick(start, {"defect": dice.pick(1, 2, 3)}), 8192)


def requested_errors(dice):
    """The goal is near the error of the first draw, where stopping has the most room to choose."""
    lattice = dice.pick(dice.ising(0.3, 0.5), dice.glass(0.5, 1.5), dice.potts(0.85, 1.1, 3, 5))
    sampler = dice.pick("tempering", "metropolis", "multiscale", "sequential")
    return Case([lattice], sampler, 8192, steps=100, errors={"energy": dice.between(0.002, 0.006)})


def chosen_methods(dice):
    lattice = dice.pick(
        dice.glass(1, 5),
        dice.ising(0.3, 0.8, h=dice.between(-0.1, 0.1)),
        dice.antiferromagnet(0.6, 2),
        dice.potts(0.85, 1.1, 5, 10, 20),
        dice.pick({"name": "xy", "shape": [16], "beta": dice.between(1, 6)}, dice.gauge(1, 8)),
    )
    name = "plaquette" if lattice["name"] == "u1" else "energy"
    return Case([lattice], None, None, errors={name: dice.between(0.002, 0.006)})


HARD = [
    cold_glasses,
    cold_ferromagnets,
    frustrated_magnets,
    first_order,
    windings,
    topological_charges,
    far_fields,
    far_temperatures,
    joins,
]
FAIR = [
    fit_for_glasses,
    fit_for_cold_ferromagnets,
    fit_for_frustration,
    fit_for_first_order,
    fit_for_windings,
    fit_for_charges,
    fit_for_fields,
    near_couplings,
    overlapping_joins,
]
AUTOMATIC = [annealed_populations, requested_errors, chosen_methods]
GAUGE = [non_abelian_fields, starts_in_equilibrium]


def truth_of(settings, lattice, at):
    known, geometry = lattice.exact(at), lattice.geometry
    if settings["name"] == "potts":
        known |= truths.potts(geometry.volume, geometry.bonds, settings["q"], at["beta"])
    elif settings["name"] == "xy":
        known |= truths.xy_ring(geometry.volume, at["beta"])
    elif settings.get("components") == 2:
        known |= truths.planar_ring(geometry.volume, at["mu2"], at["lam"])
    elif "h" in at and "log_z" not in known:
        strengths = np.broadcast_to(lattice.bond_strengths(at), len(geometry.bonds))
        known |= truths.ising(geometry.volume, geometry.bonds, strengths, at["beta"], at["h"])
    return {name: known[name] for name in JUDGED if name in known}


class Outcome(NamedTuple):
    """The deviations, in errors, of the numbers that are shown, and of all numbers without the checks."""

    shown: dict[str, float]
    unchecked: dict[str, float]
    reasons: list[str]

    @property
    def right(self):
        """Whether the numbers needed no checks. A join that is refused has none, and counts as right."""
        return all(abs(pull) < RIGHT for pull in self.unchecked.values())

    @property
    def withheld(self):
        return not self.shown or self.shown.keys() != self.unchecked.keys()


def seed_of(family, number):
    return zlib.crc32(f"{family.__name__} {number}".encode())


def outcome_of(family, number):
    torch.set_num_threads(1)
    logging.getLogger("nelsa").setLevel(logging.ERROR)
    case = family(Dice(seed := seed_of(family, number)))
    train = {"strategies": case.strategies} if case.strategies else {}
    recipe = {"sampler": case.sampler, "train": train | {"steps": case.steps}, "sample": {"n": case.n}}
    recipe["sample"]["errors"] = case.errors
    if case.sampler is None:
        del recipe["train"]
    unaided = mock.patch("nelsa.analysis.results.held_to_exact_values", lambda result, *_: result)
    with tempfile.TemporaryDirectory() as folder, unaided:
        runs = [
            nelsa.run(recipe | {"lattice": lattice, "seed": seed + k}, Path(folder, f"{k}.h5"))
            for k, lattice in enumerate(case.lattices)
        ]
        lattice, at = runs[0].lattice, runs[0].couplings(case.at or {})
        truth = truth_of(case.lattices[0], lattice, at)

        def estimate(unchecked):
            with mock.patch.object(type(lattice), "exact", return_value={}):
                return nelsa.estimate(runs, [at], case.estimator, unchecked=unchecked)[0]

        def pulls(result):
            found = {name: result[name] for name in truth if name in result.observables}
            return {
                name: float((each.value - truth[name]) / max(each.error, 1e-300))
                for name, each in found.items()
                if each.value is not None
            }

        try:
            result = estimate(False)
        except nelsa.InputError as refusal:
            return Outcome({}, {}, [str(refusal)])
        complete = all(each.value is not None for each in result.observables.values())
        reasons = [*result.reasons, *result.remarks()]
        return Outcome(pulls(result), pulls(result if complete else estimate(True)), reasons)


def deviations(outcomes):
    return np.abs([pull for each in outcomes for pull in each.shown.values()])


def show(title, outcomes):
    pulls, right = deviations(outcomes), [each for each in outcomes if each.right]
    row(
        title,
        len(outcomes),
        len(outcomes) - len(right),
        sum(each.withheld for each in right),
        len(pulls),
        f"{np.mean(pulls < 2):.1%}" if len(pulls) else "",
        f"{pulls.max(initial=0):.1f} sigma",
    )


def main():
    misses = []
    columns = (
        "Cases",
        "Wrong unchecked",
        "Right but withheld",
        "Numbers shown",
        "Covered",
        "Largest deviation",
    )
    with ProcessPoolExecutor(torch.get_num_threads(), multiprocessing.get_context("spawn")) as pool:
        for kind, families in (("Hard", HARD), ("Fair", FAIR), ("Automatic", AUTOMATIC), ("Gauge", GAUGE)):
            chosen, pooled = [each for each in families if wanted(each.__name__)], []
            if not chosen:
                continue
            header(f"{kind} cases", *columns)
            for family in chosen:
                outcomes = list(pool.map(outcome_of, [family] * len(NUMBERS), NUMBERS))
                show(family.__name__.replace("_", " ").capitalize(), outcomes)
                pooled += outcomes
                misses += [
                    f"- {family.__name__} {number}: {each.shown}. {each.reasons[:1]}"
                    for number, each in zip(NUMBERS, outcomes, strict=True)
                    if deviations([each]).max(initial=0) > RIGHT
                    or (kind == "Fair" and each.right and each.withheld)
                ]
            show("All", pooled)
    print("", *misses, sep="\n")
    print(
        "\nAims: no deviation over 5 sigma, 93 to 97% covered, and under 1% of the right fair cases withheld."
    )


if __name__ == "__main__":
    main()
