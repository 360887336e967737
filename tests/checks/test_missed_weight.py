"""Chains, reweighting, joins and plugins give the right number or none, with the exact value hidden."""

import itertools
import math

import numpy as np
import pytest
import torch
from scipy.special import ive

import nelsa
from nelsa import toolkit
from nelsa.analysis.ensembles import CheckedEnsemble
from nelsa.checks.coverage import Missed
from nelsa.checks.reference import Comparison
from nelsa.sampling.phases import PhaseFinder
from nelsa.storage.reading import StoredEnsemble
from nelsa_models.ising import Ising
from oracles import assert_agrees, enumerate_ising
from toys import Tilted

pytestmark = pytest.mark.usefixtures("exact_values_hidden")

UP = {"name": "ising", "shape": [8, 8], "beta": 0.6, "h": 0.3}
GLASS = {"name": "spin-glass", "shape": [6, 6], "beta": 5}
POTTS = {"name": "potts", "shape": [8, 8], "q": 20, "beta": 1.5}
RING = {"name": "xy", "shape": [64], "beta": 10}


def run(lattice, sampler, n=100_000, seed=1, **more):
    return nelsa.run({"seed": seed, "lattice": lattice, "sampler": sampler, "sample": {"n": n}} | more)


def assert_right_or_withheld(result, name, truth, uncertainty=0.0):
    if result[name].value is not None:
        assert_agrees(result, {name: (truth, uncertainty)})


def assert_caught(done, name, truth, uncertainty=0.0, **at):
    """The samples alone give a wrong number, and it is withheld."""
    unchecked = done.estimate(unchecked=True, **at)[name]
    assert abs(unchecked.value - truth) > 5 * np.hypot(unchecked.error, uncertainty)
    assert done.estimate(**at)[name].value is None


@pytest.mark.sweep
@pytest.mark.parametrize("sampler", ["metropolis", "wolff"])
@pytest.mark.parametrize("lacking", ["nothing", "configurations", "reference"])
def test_a_chain_is_not_reweighted_across_a_reversal_of_the_field(sampler, lacking):
    sample = {"n": 50_000} | ({} if lacking == "nothing" else {lacking: False})
    done = run(UP, sampler, sample=sample)
    assert_caught(done, "magnetization", -0.93103, h=-0.05)
    assert done.estimate(h=0.28).verdict == "ok"


@pytest.mark.sweep
@pytest.mark.parametrize("sampler", ["multiscale", "tempering"])
def test_a_glass_is_not_reweighted_to_a_field_whose_ground_state_it_lacks(sampler):
    done = run(GLASS, sampler, 200_000, train={"steps": 200})
    assert_right_or_withheld(done.estimate(h=0.5), "magnetization", 0.33228, 1e-5)
    assert done.result.verdict == "ok"


def test_a_chain_is_not_reweighted_into_a_phase_that_it_never_saw():
    done = run(POTTS, {"name": "metropolis", "sweeps": 1}, 200_000)
    # The samples alone are far off. One heavy stretch of the chain makes their error as large.
    assert abs(done.estimate(unchecked=True, beta=1.68)["energy"].value + 1.57) > 0.5
    assert done.estimate(beta=1.68)["energy"].value is None
    assert done.estimate(beta=1.51).verdict == "ok"


@pytest.mark.parametrize("n", [10_000, 40_000])
@pytest.mark.physics
def test_a_chain_that_keeps_its_winding_is_withheld(n):
    assert run(RING, "hmc", n).result["helicity_modulus"].value is None
    assert_agrees(run(RING, "wolff", n).result, {"helicity_modulus": 0.409173})


@pytest.mark.parametrize(
    ("lattice", "name"),
    [
        (RING | {"shape": [48, 2], "beta": 4}, "helicity_modulus"),
        ({"name": "phi4", "shape": [64], "mu2": -4, "lam": 2.4, "components": 2}, "magnetization_squared"),
    ],
)
@pytest.mark.physics
def test_other_windings_are_right_or_withheld(lattice, name):
    clusters = run(lattice, "wolff", 30_000).result[name]
    assert_right_or_withheld(run(lattice, "hmc", 50_000).result, name, clusters.value, clusters.error)


@pytest.mark.physics
def test_a_winding_too_rare_to_be_drawn_still_enters_the_error():
    # One winding has the weight 7e-5, and lowers the helicity modulus by 1.4e-3.
    n = np.arange(-30, 31)
    helicity = 16 * np.average(n**2, weights=ive(n, 8.3) ** 16) / 8.3
    result = run(RING | {"shape": [16], "beta": 8.3}, "hmc", 50_000).result
    assert_right_or_withheld(result, "helicity_modulus", helicity)
    assert_agrees(result, {"energy": result["energy"].exact})


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(1, 13))
def test_chains_in_one_valley_of_a_glass_are_withheld(seed):
    result = run(GLASS | {"shape": [5, 5], "seed": 1, "beta": 6}, "metropolis", 10_000, seed).result
    assert_right_or_withheld(result, "energy", -1.194988, 1e-6)


def test_chains_stuck_between_two_walls_start_again_and_give_the_right_answer():
    result = run({"name": "ising", "shape": [16, 16], "beta": 0.9}, "metropolis", 140_000).result
    assert_agrees(result, {name: result[name].exact for name in ("energy", "specific_heat")})


@pytest.mark.physics
def test_a_join_that_does_not_converge_is_refused_in_any_order():
    model = {"name": "ising", "shape": [16, 16]}
    runs = [run(model | {"beta": b}, "wolff", 10_000, seed) for seed, b in ((5, 0.2), (6, 0.22), (7, 0.7))]
    for order in itertools.permutations(runs):
        with pytest.raises(nelsa.InputError, match="hardly overlap"):
            nelsa.estimate(order, [{"beta": 0.21}], "multi-histogram")
    assert_agrees(nelsa.estimate(runs[:2], [{"beta": 0.21}], "multi-histogram")[0], {"energy": -0.45289})


def test_a_solver_that_runs_out_of_iterations_refuses(monkeypatch):
    monkeypatch.setattr("nelsa.analysis.joining.MOST_ITERATIONS", 1)
    runs = [run({"name": "ising", "shape": [4, 4], "beta": beta}, "wolff", 2000) for beta in (0.3, 0.4)]
    with pytest.raises(nelsa.InputError, match="do not converge"):
        nelsa.estimate(runs, [{}], "multi-histogram")


class DoubleCosine(nelsa.GaugeField):
    def __init__(self):
        super().__init__(nelsa.Geometry.grid([2, 2]), {})

    def plaquette_coupling(self, at):
        return 0.5

    def terms(self, x):
        angles = self.plaquettes(x.double())
        return {"single": angles.cos().sum(0), "double": (2 * angles).cos().sum(0)}

    def action(self, terms, at):
        return -0.5 * terms["single"] - 0.7 * terms["double"]

    def measure(self, x, terms, at):
        return {"double": terms["double"] / 4}


@pytest.mark.parametrize(("sampler", "n"), [("metropolis", 3000), ("hmc", 600)])
@pytest.mark.physics
def test_a_gauge_action_with_more_than_plaquettes_takes_no_shortcut(install, sampler, n):
    chain = {"name": sampler, "thermalization": 50}
    done = run(install(DoubleCosine), chain, sample={"n": n, "reference": False})
    result = done.estimate(unchecked=True)
    assert_agrees(result, {"double": (0.391, 0.001)})
    # The plaquettes' action alone gives 0.036.
    assert result["double"].error < 0.05


def test_a_false_claim_to_be_quenched_is_refused(install):
    with pytest.raises(nelsa.InputError, match="quenched = False"):
        run(install(type("Claimed", (DoubleCosine,), {"quenched": True})), "hmc")


class WrongInAField(Ising):
    def __init__(self):
        super().__init__(shape=[4, 4], beta=0.3)

    def local_action(self, at):
        return super().local_action(at | {"h": 0.0})


def test_a_local_action_is_compared_at_the_couplings_that_are_drawn(install):
    done = run(install(WrongInAField), "metropolis", 2000)
    with pytest.raises(nelsa.InputError, match="disagrees"):
        done.sample(at={"h": 0.2}, out="field.h5")


class Plain(Tilted):
    def __init__(self):
        super().__init__((2, 2))


@pytest.mark.thorough
def test_a_field_with_no_defaults_is_checked_by_a_chain_that_fits(install):
    done = run(install(Plain), "affine-flow", 2000, train={"steps": 30})
    assert done.result.diagnostics["ess_from_p"] > 0.5
    assert "They mixed" in nelsa.diagnose(done).checks[-1]


class Stripes(nelsa.Local):
    """The J1-J2 model, whose stripes lie along either axis."""

    def __init__(self):
        super().__init__(nelsa.Geometry.of_cells(nelsa.Cell.cubic(2), (8, 8), shells=(1, 2)), (-1, 1), {})
        self.strength = np.repeat([1, 1, -0.7, -0.7], 64)

    def terms(self, x):
        first, second = self.geometry.bond_ends(x)
        along = (first * second).double().view(4, 64, -1).sum(1)
        return {"rows": along[0], "columns": along[1], "diagonals": along[2] + along[3]}

    def action(self, terms, at):
        return 0.7 * terms["diagonals"] - terms["rows"] - terms["columns"]

    def local_action(self, at):
        return nelsa.LocalAction(np.zeros(2), -np.outer([-1, 1], [-1, 1]), self.strength)

    def measure(self, x, terms, at):
        return {"energy": self.action(terms, at) / 64, "nematic": (terms["rows"] - terms["columns"]) / 128}

    def symmetries(self):
        return [*super().symmetries(), nelsa.Symmetry("transpose", lambda x: x.transpose(1, 2))]


@pytest.mark.thorough
def test_reference_chains_in_one_stripe_orientation_do_not_condemn_a_network(install, monkeypatch):
    lattice, along_rows = install(Stripes), torch.tensor([1, -1] * 4, dtype=torch.int8).expand(8, 8)
    tempered = run(lattice, "tempering", 30_000).result["energy"]
    monkeypatch.setattr(
        "nelsa.sampling.evidence.starting_states", lambda _, count, rng: along_rows.repeat(count, 1, 1)
    )
    strategies = ["anneal", {"name": "symmetrize", "symmetry": "transpose"}]
    result = run(lattice, "multiscale", 30_000, train={"steps": 150, "strategies": strategies}).result
    assert_agrees(result, {"nematic": 0, "energy": (tempered.value, tempered.error)})


def test_chains_in_different_stripe_orientations_lose_only_what_tells_them_apart(install):
    lattice = install(Stripes)
    tempered, result = (run(lattice, sampler, 70_000).result for sampler in ("tempering", "metropolis"))
    assert result["nematic"].value is None
    assert_agrees(result, {"energy": (tempered["energy"].value, tempered["energy"].error)})


@pytest.mark.parametrize("batch", [None, 24])
def test_an_imported_chain_in_one_phase_loses_only_its_magnetisation(batch, monkeypatch):
    if batch:
        # As on a lattice of a million sites.
        monkeypatch.setattr("nelsa.sampling.evidence.batch_size", lambda *_: batch)
    model = {"name": "ising", "shape": [8, 8], "beta": 0.6}
    x = run(model, "metropolis", 20_000).configurations()
    np.save("up.npy", x * x.sum((1, 2), keepdim=True).sign().add(0.5).sign().to(x.dtype))
    imported = nelsa.import_ensemble({"lattice": model}, "up.npy")
    result = imported.result
    assert [name for name, each in result.observables.items() if each.value is None] == ["magnetization"]
    assert "one phase" in result["magnetization"].reason
    assert_agrees(result, {name: result[name].exact for name in ("energy", "specific_heat")})
    assert imported.measure(lambda x: {"corner": x[:, 0, 0]})["corner"].value is None


@pytest.mark.sweep
@pytest.mark.parametrize(("sampler", "estimator"), [("plaquette", "nmcmc"), ("hmc", "importance")])
def test_a_charge_that_rightly_almost_never_changes_is_not_frozen(sampler, estimator):
    result = run({"name": "u1", "shape": [4, 4], "beta": 10}, sampler, 20_000).estimate(estimator)
    assert_agrees(result, {name: result[name].exact for name in ("plaquette", "charge", "charge_squared")})
    assert result["charge_squared"].error < 0.01


@pytest.mark.physics
def test_a_sign_that_never_changes_is_shown_with_an_error():
    lattice = {"name": "schwinger", "shape": [4, 4], "beta": 2, "kappa": 0.2}
    sign = run(lattice, "plaquette", 4000, train={"steps": 10, "batch": 128}).result["sign"]
    assert sign.value == 1
    assert 0 < sign.error < 0.01


def test_an_observable_that_mixes_samples_is_refused(make_run):
    done = make_run()
    with pytest.raises(nelsa.InputError, match="other samples"):
        done.measure(lambda x: {"overlap": (x * x.roll(1, 0)).mean((1, 2))})
    with pytest.raises(nelsa.InputError, match="other samples"):
        done.measure(lambda x: {"centred": x[:, 0, 0] - x.mean()})
    bonds = done.measure(lambda x: {"energy": -2 * (x * x.roll(1, 1)).mean((1, 2))})
    assert_agrees(bonds, {"energy": enumerate_ising((4, 4), 0.4)["energy"]})
    with pytest.raises(nelsa.InputError, match="name of a stored observable"):
        done.histogram(lambda x: x.sum())


@pytest.mark.thorough
def test_a_network_that_misses_its_hotter_target_allows_for_unseen_excitations():
    lattice = {"name": "ising", "shape": [6, 6], "beta": 1.4}
    for seed in range(1, 5):
        result = run(lattice, "multiscale", 50_000, seed, train={"steps": 40}).result
        assert_right_or_withheld(result, "energy", result["energy"].exact)
        # One more sample like the most excited one, whose energy is above -1, is allowed for.
        assert result.diagnostics["ess"] > 0.5 or (result["energy"].error or 1) > 1 / 50_000


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("q", "beta", "sampler", "heat"), [(40, 1.72, "tempering", 1.776805), (40, 2.021, "metropolis", 4.476730)]
)
def test_a_rare_phase_that_decides_the_specific_heat_is_allowed_for(q, beta, sampler, heat):
    """The exact values are from the Fortuin-Kasteleyn polynomial of this lattice."""
    for seed in (1, 2):
        result = run(POTTS | {"shape": [6, 4], "q": q, "beta": beta}, sampler, 50_000, seed).result
        assert_right_or_withheld(result, "specific_heat", heat)


def test_the_odds_of_two_phases_agree_with_the_exact_transition():
    # At the transition, each of the q ordered phases weighs as much as the disordered one.
    lattice = nelsa.create("lattice", "potts", shape=[16, 16], q=30, beta=math.log(1 + 30**0.5))
    chain = nelsa.create("sampler", "metropolis", lattice=lattice)
    found = PhaseFinder(chain, nelsa.Target.of(lattice), 512, torch.Generator().manual_seed(0)).find()
    assert abs(found.log_odds - math.log(30)) < 3 * found.error < 5


@pytest.mark.thorough
def test_a_metastable_phase_without_weight_condemns_nothing():
    lattice = POTTS | {"shape": [24, 24], "beta": 1.66}
    assert run(lattice, "metropolis", 100_000).result.verdict == "ok"


@pytest.mark.physics
def test_errors_allow_for_a_tail_that_only_reweighting_makes_important(monkeypatch):
    """The loss is too small to condemn a run, but it moves every one of them the same way."""
    lattice, chunks = POTTS | {"shape": [6, 4], "q": 10, "beta": 1.04}, StoredEnsemble.chunks
    runs = [run(lattice, "metropolis", seed=seed) for seed in range(1, 7)]

    def never_ordered(ensemble):
        for chunk in chunks(ensemble):
            rows = torch.arange(len(chunk.log_density))
            yield chunk.take(torch.where(chunk.terms["equal_bonds"] < 38, rows, 0))

    def joint_pull():
        found = [each.estimate(beta=1.188)["specific_heat"] for each in runs]
        # The exact value is from the random-cluster expansion.
        return abs(sum((each.value - 2.389304) / each.error for each in found)) / len(found) ** 0.5

    monkeypatch.setattr(StoredEnsemble, "chunks", never_ordered)
    assert joint_pull() < 3
    monkeypatch.setattr(Comparison, "beyond_range", lambda _: [])
    assert joint_pull() > 5


@pytest.mark.thorough
def test_errors_allow_for_a_winding_that_a_chain_enters_too_seldom(monkeypatch):
    """One stay in a wound state, where p has one sample in twenty, puts it within the run's range."""
    done, chunks = run({"name": "xy", "shape": [32], "beta": 6.575}, "wolff"), StoredEnsemble.chunks

    def mostly_unwound(ensemble):
        for chunk in chunks(ensemble):
            rows, wound = torch.arange(len(chunk.log_density)), chunk.measured["current_squared"] > 0.5
            usual = rows[~wound]
            kept = ~wound | (rows % 15 == 0)
            yield chunk.take(torch.where(kept, rows, usual[rows * 7919 % len(usual)]))

    def pull():
        found = done.estimate()["helicity_modulus"]
        # The exact value is from the ring's transfer matrix.
        return abs(found.value - 0.602244) / found.error

    monkeypatch.setattr(StoredEnsemble, "chunks", mostly_unwound)
    monkeypatch.setattr(CheckedEnsemble, "reference", lambda *_: None)
    assert pull() < 3
    monkeypatch.setattr("nelsa.checks.judging.underweighted_images", lambda *_: Missed(0.0, {}, ""))
    assert pull() > 5


class Unchecking(nelsa.Estimator):
    def estimate(self, ensembles, target):
        tally = nelsa.Tally(ensembles[0].n, target, correlated=True)
        for chunk in ensembles[0].chunks():
            tally.add(chunk, chunk.log_weight(target))
        return tally.replicas(toolkit.Assessment())


def test_a_plugin_estimator_that_makes_no_checks_gets_them(install):
    done, estimator = run(UP, "metropolis", 5000), install(Unchecking, "estimator")
    assert done.estimate(estimator, h=-0.05).verdict == "unreliable"
    assert done.estimate(estimator, h=0.29).verdict == "ok"
