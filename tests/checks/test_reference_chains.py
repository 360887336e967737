"""Reference chains keep to their budget, and condemn nothing by being stuck themselves."""

import pytest
import torch

import nelsa
from nelsa import toolkit
from nelsa.checks.reference import Comparison
from nelsa.checks.valleys import PHASE_GAP, local_entropy
from nelsa.sampling import evidence
from nelsa.sampling.phases import PhaseFinder
from nelsa.sampling.starts import starting_states
from nelsa_models.ising import Ising
from nelsa_models.spin_glass import SpinGlass
from nelsa_samplers.clusters import packed
from oracles import assert_agrees, transfer_log_z
from toys import ising, u1, xy

pytestmark = pytest.mark.usefixtures("exact_values_hidden")


def glass_run(shape, seed):
    lattice = {"name": "spin-glass", "shape": shape, "boundary": "open", "beta": 5}
    run = nelsa.run({"seed": seed, "lattice": lattice, "train": {"steps": 250}, "sample": {"n": 50_000}})
    geometry = run.lattice.geometry
    return run, transfer_log_z(geometry.volume, geometry.bonds.tolist(), 5 * run.lattice.geometry.strengths)


def test_chains_that_agree_in_one_valley_are_not_taken_to_be_in_equilibrium(monkeypatch):
    run, log_z = glass_run([6, 6], 1)
    chain, target = nelsa.create("sampler", "metropolis", lattice=run.lattice), nelsa.Target.of(run.lattice)
    quenches = torch.cat([chain.sample(1, target, torch.Generator().manual_seed(k)).x for k in range(8)])
    actions = target.action(run.lattice.terms(quenches))
    assert actions.max() > actions.min() + 5
    monkeypatch.setattr(SpinGlass, "defaults", lambda _: {"chain": "metropolis"})
    monkeypatch.setattr(
        evidence, "starting_states", lambda _, n, rng: quenches[actions.argmax()].repeat(n, 1, 1)
    )
    assert_agrees(run.sample(50_000, out="stuck.h5").result, {"log_z": log_z})


@pytest.mark.physics
@pytest.mark.parametrize("seed", range(1, 21))
def test_a_cold_glass_is_not_withheld_for_the_sake_of_its_reference_chains(seed):
    run, log_z = glass_run([10, 10], seed)
    assert_agrees(run.result, {"log_z": log_z})


def test_chains_start_in_other_phases_and_sectors(rng):
    starts = starting_states(ising((8, 8), 0.6, h=0.3), 8, rng).double().mean((1, 2))
    assert sorted(starts[starts.abs() > 0.5].tolist()) == [-1, 1]
    ring = starting_states(xy((16,)), 8, rng)[1:4:2]
    assert (toolkit.wrap(ring.roll(-1, 1) - ring).sum(1) / (2 * torch.pi)).round().tolist() == [0, 1]
    gauge = u1((6, 6))
    links = starting_states(gauge, 8, rng)[1:4:2]
    assert gauge.measure(links, gauge.terms(links), gauge.couplings)["charge"].abs().tolist() == [0, 1]


def test_the_chains_of_a_large_critical_lattice_do_bounded_work(monkeypatch, rng):
    swept, walk = [], packed.walk
    monkeypatch.setattr(packed, "walk", lambda *given: swept.append((found := walk(*given)).size) or found)
    assert evidence.reference_chains(None, nelsa.Target.of(ising((256, 256), 0.4407)), 2000, 2000, rng)
    assert 0 < sum(swept) < evidence.LARGEST_OVERDRAFT * evidence.LEAST_WORK


@pytest.mark.parametrize("seed", [1, *(pytest.param(each, marks=pytest.mark.physics) for each in (2, 3, 4))])
def test_chains_that_are_still_relaxing_condemn_nothing(monkeypatch, seed):
    """Local updates take far longer than the chains' budget to leave the ordered start."""
    monkeypatch.setattr(Ising, "defaults", lambda _: {"chain": "metropolis"})
    lattice = {"name": "ising", "shape": [192, 192], "beta": 0.432}
    run = nelsa.run({"seed": seed, "lattice": lattice, "sampler": "wolff", "sample": {"n": 2500}})
    assert run.result.verdict == "ok"
    monkeypatch.setattr(Comparison, "_is_relaxing", lambda *_: False)
    assert "dropped a mode" in run.estimate().reasons[0]


def test_noise_in_the_entropy_of_a_small_lattice_is_no_gap_between_phases(rng):
    """A gap that is not there would give a chain with a charge far too much weight."""
    target = nelsa.Target.of(u1((4, 4), 9.0))
    x = nelsa.create("sampler", "plaquette", lattice=target.lattice).sample(20 * 128, target, rng).x
    entropies = torch.tensor([local_entropy(target, some) for some in x.split(128)])
    assert 4 * 2**0.5 * entropies.std() < PHASE_GAP


@pytest.mark.thorough
def test_chains_that_cross_between_the_phases_overrule_the_integration(monkeypatch):
    find = PhaseFinder.find

    def far_off(finder):
        found = next(filter(None, (find(finder) for _ in range(20))))
        return found._replace(log_odds=0.0, error=0.3)

    monkeypatch.setattr(PhaseFinder, "find", far_off)
    lattice = {"name": "potts", "shape": [6, 4], "q": 10, "beta": 1.547}
    run = nelsa.run({"seed": 1, "lattice": lattice, "sampler": "tempering", "sample": {"n": 200_000}})
    assert run.result.verdict == "ok"
    monkeypatch.setattr(Comparison, "_visit_both_phases", lambda _: False)
    assert "dropped a mode" in run.estimate().reasons[0]
