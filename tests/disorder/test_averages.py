"""Disorder averages against enumeration.

Each instance is compared with its own exact values, which takes the disorder's scatter out of the test.
"""

import itertools

import numpy as np
import pytest
import torch

import nelsa
from glasses import BIMODAL, GAUSSIAN, averaged, binned, overlap_results, overlaps, solve
from nelsa.runs.disorder import tally
from oracles import all_configurations, grid_bonds, pull

physics = pytest.mark.physics
DILUTED = {"name": "ising", "shape": [3, 3], "beta": 0.5, "dilution": 0.25}
RANDOM_FIELD = {"name": "ising", "shape": [3, 3], "beta": 0.5, "random_field": 1.0}
POTTS = {"name": "potts", "q": 3, "shape": [2, 3], "beta": 0.7, "random_field": 1.0}
OF_INSTANCES = {name: name for name in ("energy", "specific_heat", "susceptibility", "magnetization")}
OF_INSTANCES["overlap_squared"] = "q2"


def average(lattice, instances, seed=1, **tables):
    recipe = {"seed": seed, "lattice": lattice, "disorder": {"instances": instances}}
    return nelsa.run(recipe | tables, "average.h5", overwrite=True)


def pulls(run, names=OF_INSTANCES, solutions=None):
    solutions, own = solutions or [solve(run.instance(seed)) for seed in run.seeds], run.instances()
    gaps = {name: own[name] - [each[exact] for each in solutions] for name, exact in names.items()}
    return {name: gap.mean() / gap.std(ddof=1) * len(gap) ** 0.5 for name, gap in gaps.items()}


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("lattice", "instances", "tables"),
    [
        (BIMODAL, 96, {}),
        (GAUSSIAN, 32, {}),
        (DILUTED, 16, {}),
        pytest.param(DILUTED, 200, {}, marks=physics),
        pytest.param(RANDOM_FIELD, 200, {}, marks=physics),
        pytest.param(POTTS, 200, {}, marks=physics),
        pytest.param(BIMODAL, 200, {"sampler": "metropolis"}, marks=physics),
        pytest.param(BIMODAL | {"dilution": 0.1}, 100, {"sampler": "heat-bath"}, marks=physics),
        pytest.param(GAUSSIAN, 16, {"train": {"steps": 60}}, marks=physics),
        pytest.param(GAUSSIAN, 16, {"sampler": "sequential"}, marks=physics),
    ],
)
def test_the_instances_and_their_average_agree_with_enumeration(lattice, instances, tables):
    run = average(lattice, instances, **tables)
    solutions = [solve(run.instance(seed)) for seed in run.seeds]
    names = OF_INSTANCES | ({"log_z": "log_z"} if "log_z" in run.result.observables else {})
    assert (run.result.verdict, run.result.n) == ("ok", instances)
    assert max(map(abs, pulls(run, names, solutions).values())) < 4.5
    # These very instances leave only the thermal part of the error.
    exact = averaged(solutions, lattice["shape"][0])
    for name in exact.keys() & run.result.observables.keys():
        share = 4 if name == "magnetization" else 1.5
        assert abs(run.result[name].value - exact[name]) < share * run.result[name].error, name
    found = run.histogram("overlap")
    expected = np.mean([binned(each["distribution"], found.values) for each in solutions], 0)
    assert np.isfinite(found.error).sum() >= 4
    assert np.nanmax(abs(found.probability / expected - 1) / found.error) < 3


@physics
def test_the_bias_of_a_variance_from_few_samples_is_caught(monkeypatch):
    """Each chain's own variance is too small by 1 / 32, which is 8 errors of 1,000 instances."""
    hot = BIMODAL | {"beta": 0.3}
    assert abs(pulls(average(hot, 1000))["specific_heat"]) < 4
    monkeypatch.setattr(tally, "COEFFICIENTS", (tally.MEMBERS.sum(1) == 1) / tally.GROUPS)
    assert pulls(average(hot, 1000))["specific_heat"] < -4


def test_replicas_that_are_not_independent_are_caught(monkeypatch):
    monkeypatch.setattr(tally, "PAIRS", np.vstack([[0, 0], tally.PAIRS[1:]]))
    assert pulls(average(BIMODAL, 32))["overlap_squared"] > 6


def test_the_extrapolation_is_unbiased_for_powers_of_a_mean():
    outcomes = np.array([*itertools.product([0.0, 1.0, 5.0], repeat=tally.GROUPS)])
    means = outcomes @ tally.MEMBERS.T / tally.MEMBERS.sum(1)
    for power in range(1, 5):
        assert (means**power @ tally.COEFFICIENTS).mean() == pytest.approx(2.0**power)
    assert (means[:, -1] ** 2).mean() > 5


@pytest.mark.parametrize(("lattice", "betas"), [(BIMODAL, (0.71, 0.93, 1.15)), (DILUTED, (0.43, 0.58))])
def test_other_temperatures_agree_with_enumeration(lattice, betas):
    run = average(lattice, 24, sample={"n": 1024})
    for beta in betas:
        result = run.estimate(beta=beta)
        exact = averaged([solve(run.instance(seed), beta) for seed in run.seeds], 3)
        for name in ("energy", "specific_heat", "susceptibility", "overlap_squared", "overlap_binder"):
            assert abs(result[name].value - exact[name]) < result[name].error, (beta, name)
            assert run.replicas(beta=beta)[name][0] == result[name].value
    beyond = run.estimate(beta=1.01 * run.span[1], unchecked=True)
    assert beyond["energy"].value is None
    assert "covers beta" in beyond.reasons[0]


def true_average(beta):
    """Over all 2^12 choices of the bonds of a 3 x 2 glass."""
    x, bonds = all_configurations([6]).numpy(), np.array(grid_bonds([3, 2]))
    energies = -all_configurations([12]).numpy() @ x[:, bonds].prod(2).T.astype(float)
    p = np.exp(-beta * energies)
    p /= p.sum(1, keepdims=True)
    mean, square = (p * energies).sum(1), (p * energies**2).sum(1)
    found = {"energy": mean.mean() / 6, "specific_heat": beta**2 * (square - mean**2).mean() / 6}
    return found | overlap_results(*np.mean([overlaps(each, (3, 2))[:3] for each in p], 0), 3)


@physics
def test_the_errors_match_the_scatter_about_the_true_average():
    exact = true_average(1.0)
    results = [average(BIMODAL | {"shape": [3, 2]}, 48, seed).result for seed in range(60)]
    for name, value in exact.items():
        found = np.array([(each[name].value - value) / each[name].error for each in results])
        assert 0.65 < found.std() < 1.3, name
        assert abs(found.mean()) < 4 / len(found) ** 0.5, name


def test_a_ratio_of_averages_loses_its_bias():
    """Groups of 8 instances must give, on average, what all of them give together."""
    run = average(BIMODAL, 96)
    averages, whole = run._averages, run.result["overlap_binder"].value
    plain, corrected, rng = [], [], np.random.default_rng(0)
    averages.table.columns = {
        path: averages.table[path] for path in averages.table.columns if "means/" in path
    }
    # Each shuffle uses every instance once, so the noise that is linear in the instances cancels.
    for rows in np.concatenate([rng.permutation(96).reshape(-1, 8) for _ in range(32)]):
        averages.rows = rows
        vars(averages).pop("_at_nodes")
        square, fourth = (averages.table[f"means/overlap{k}"][averages.rows, 0].mean() for k in (2, 4))
        plain.append(1 - fourth / (3 * square**2))
        corrected.append(averages.replicas(run.at)["overlap_binder"][0])
    before, after = (abs(pull(np.reshape(each, (32, -1)).mean(1), whole)) for each in (plain, corrected))
    assert after < 3 < before


def test_variances_belong_to_instances_and_ratios_to_their_average():
    own = average(DILUTED | {"correlator": True}, 8, sampler="metropolis").instances().keys()
    assert {"energy", "specific_heat", "susceptibility", "correlator"} <= own
    assert not {"binder", "correlation_length", "effective_mass"} & own


class Springs(nelsa.Continuous):
    """S = beta sum (x_i - a_i)^2 / 2, with random a_i. It has no geometry and no local action."""

    has_disorder, reweightable = True, ("beta",)

    def __init__(self, *, beta: float, seed: int = 0):
        super().__init__(nelsa.Real([2]), {"beta": beta})
        self.centres = torch.from_numpy(np.random.default_rng(seed).normal(size=2))

    def terms(self, x):
        return {"stretch": (x - self.centres).square().sum(1) / 2}

    def action(self, terms, at):
        return at["beta"] * terms["stretch"]

    def measure(self, x, terms, at):
        return {"x": x[:, 0].double(), "x2": x[:, 0].double().square()}

    def derive(self, means, at):
        return {"variance": means["x2"] - means["x"] ** 2, "square": means["x2"]}


@physics
def test_a_plugin_needs_only_its_seed(install):
    result = average(install(Springs) | {"beta": 2.0}, 24, sampler="metropolis").result
    assert abs(result["variance"].value - 0.5) < 4 * result["variance"].error < 0.1
    assert abs(result["square"].value - 1.5) < 4 * result["square"].error


def test_own_observables_are_averaged():
    tables = {"observables": {"square": "(spin_sum / V)**2"}, "derived": {"ratio": "specific_heat / square"}}
    result = average(BIMODAL, 16, **tables).result
    assert result["square"].value == pytest.approx(result["magnetization_squared"].value)
    expected = result["specific_heat"].value / result["square"].value
    assert abs(result["ratio"].value - expected) < result["ratio"].error / 2


@physics
@pytest.mark.parametrize("name", ["xy", "heisenberg"])
def test_a_diluted_chain_of_unit_vectors_has_its_exact_energy(name):
    lattice = {
        "name": name,
        "shape": [8],
        "boundary": "open",
        "beta": 1.0,
        "dilution": 0.3,
        "diluted": "bonds",
    }
    run = average(lattice, 60)
    # I1(1) / I0(1), and coth(1) - 1.
    of_a_bond = {"xy": 0.4463899659, "heisenberg": 0.3130352855}[name]
    gap = run.instances()["energy"] + [
        of_a_bond * run.instance(k).geometry.strengths.sum() / 8 for k in run.seeds
    ]
    assert run.result.verdict == "ok"
    assert abs(gap.mean()) < 4 * gap.std() / 60**0.5
