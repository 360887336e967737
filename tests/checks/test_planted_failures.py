"""Whatever is wrong with a run, no number may be shown more than five errors from the truth.

Each case must also be a real failure: without the checks, some number is that far off.
"""

import functools
import math

import numpy as np
import pytest
import torch

import nelsa
from nelsa import toolkit
from nelsa.sampling import evidence
from nelsa_models.ising import Ising
from oracles import grid_bonds, transfer_log_z

pytestmark = pytest.mark.usefixtures("exact_values_hidden")

FAILURES = {}
COLD = {"name": "ising", "shape": [6, 6], "beta": 0.7}
GAUGE = {"name": "u1", "shape": [6, 6], "beta": 2}
FREE = {"name": "phi4", "shape": [4, 4], "mu2": 0.2, "lam": 0}


def planted(function):
    FAILURES[function.__name__] = function
    return function


def trained(lattice, sampler=None, **train):
    return nelsa.train(
        {"seed": 1, "lattice": lattice, "train": {"steps": 200} | train}
        | ({"sampler": sampler} if sampler else {})
    )


def always_up(lattice):
    run = trained(lattice, {"name": "multiscale", "symmetric": False})
    with torch.no_grad():
        run.model.sampler.bands[0].own_first[0, 0, -1] = 500
    return run


class Restricted(nelsa.Density):
    """`inner` where `allowed`, which holds the `share` of it, and almost nothing elsewhere."""

    def __init__(self, inner, allowed, target):
        super().__init__()
        self.inner, self.allowed = inner, allowed
        self.log_share = math.log(
            allowed(inner.sample(20_000, target, torch.Generator().manual_seed(1)).x).double().mean()
        )

    def sample(self, n, target, rng):
        x = self.inner.sample(round((1.2 * n + 200) / math.exp(self.log_share)), target, rng).x
        x = x[self.allowed(x)][:n]
        return nelsa.Draw(x, self.log_prob(x, target))

    def log_prob(self, x, target):
        return self.inner.log_prob(x, target) - self.log_share - 60.0 * ~self.allowed(x)


def restricted(run, allowed, n=20_000):
    run.model.sampler = Restricted(run.model.sampler, allowed, nelsa.Target.of(run.lattice))
    return run.sample(n)


def charge(lattice, x):
    return (toolkit.wrap(lattice.plaquettes(x.double())).sum(0) / math.tau).round()


def imported(lattice, x, log_q=None):
    np.savez("data.npz", configurations=x.numpy(), **({} if log_q is None else {"log_q": log_q.numpy()}))
    return nelsa.import_ensemble({"lattice": lattice}, "data.npz")


def draws(run, n=20_000):
    return run.model.sampler.sample(n, run.model.final_target(run.at), torch.Generator().manual_seed(0))


def field_truth(h):
    return {"log_z": transfer_log_z(36, grid_bonds((6, 6)), 0.7, 0.7 * h)}


@planted
def dropped_flip(patch):
    return always_up(COLD).sample(20_000), {}, {}


@planted
def dropped_flip_in_a_file_of_samples_and_log_q(patch):
    patch.setattr(evidence, "reference_chains", lambda *_: None)
    return imported(COLD, *draws(always_up(COLD))), {}, {}


@planted
def dropped_mode_in_a_small_field(patch):
    return always_up(COLD | {"h": 0.01}).sample(20_000), {}, field_truth(0.01)


@planted
def dropped_mode_in_a_small_field_with_no_symmetry_known(patch):
    patch.setattr(Ising, "symmetries", lambda _: [])
    return dropped_mode_in_a_small_field(patch)


@planted
def dropped_minor_mode_with_no_symmetry_known(patch):
    patch.setattr(Ising, "symmetries", lambda _: [])
    return always_up(COLD | {"h": 0.05}).sample(20_000), {}, field_truth(0.05)


@planted
def dropped_mode_in_a_small_field_in_a_file(patch):
    return imported(COLD | {"h": 0.01}, *draws(always_up(COLD | {"h": 0.01}))), {}, field_truth(0.01)


@planted
def dropped_potts_colour(patch):
    run = trained({"name": "potts", "shape": [4, 4], "q": 3, "beta": 1.5})
    healthy = run.sample(100_000, out="healthy.h5").result["log_z"].value
    return restricted(run, lambda x: (x == 2).flatten(1).sum(1) < 8), {}, {"log_z": healthy}


@planted
def dropped_sign_of_a_real_field(patch):
    return restricted(trained(FREE), lambda x: x.flatten(1).sum(1) > 0), {}, {}


@planted
def dropped_tails_of_a_real_field(patch):
    return restricted(trained(FREE), lambda x: x.flatten(1).mean(1).abs() < 0.7), {}, {}


@planted
def only_the_trivial_topological_sector(patch):
    run = trained(GAUGE)
    return restricted(run, lambda x: charge(run.lattice, x) == 0), {}, {}


@planted
def missing_higher_sectors(patch):
    run = trained(GAUGE)
    return restricted(run, lambda x: charge(run.lattice, x).abs() < 2), {}, {}


@planted
def missing_sectors_where_chains_freeze(patch):
    run = trained(GAUGE | {"shape": [10, 10], "beta": 8})
    return restricted(run, lambda x: charge(run.lattice, x) == 0, 5000), {}, {}


@planted
def missing_sectors_in_a_file(patch):
    run = trained(GAUGE)
    done = restricted(run, lambda x: charge(run.lattice, x).abs() < 2)
    return imported(GAUGE, done.configurations(), done.ensemble().head().log_density), {}, {}


@planted
def untrained_network(patch):
    return trained(COLD | {"shape": [16, 16], "beta": 0.44}, steps=0).sample(20_000), {}, {}


@planted
def untrained_flow(patch):
    return trained(FREE | {"shape": [12, 12]}, "affine-flow", steps=0).sample(5000), {}, {}


@planted
def untrained_gauge_flow(patch):
    return trained(GAUGE | {"shape": [8, 8]}, "gauge-flow", steps=0).sample(3000), {}, {}


@planted
def untrained_network_in_a_neural_chain(patch):
    return untrained_network(patch)[0], {"estimator": "nmcmc"}, {}


@planted
def frozen_charge(patch):
    model = GAUGE | {"shape": [8, 8], "beta": 9}
    run = trained(model, "hmc")
    chain = toolkit.Chain(run.model.sampler).thermalized(
        target := nelsa.Target.of(run.lattice), torch.Generator()
    )
    return imported(model, chain.advance(20_000, target, torch.Generator().manual_seed(1))), {}, {}


@planted
def frozen_chain(patch):
    return imported(COLD, torch.ones(5000, 6, 6)), {}, {}


@planted
def chain_in_one_ordered_phase(patch):
    patch.setattr(evidence, "reference_chains", lambda *_: None)
    x = trained(COLD, "metropolis").sample(20_000).configurations()
    return imported(COLD, x * x.sum((1, 2), keepdim=True).sign().add(0.5).sign().to(x.dtype)), {}, {}


@planted
def chain_stuck_between_two_walls(patch):
    model = COLD | {"shape": [32, 32], "beta": 1.0}
    run, striped = trained(model, "metropolis"), torch.ones(32, 32, dtype=torch.int8)
    striped[16:] = -1
    x = toolkit.Chain(run.model.sampler, striped).advance(
        600, nelsa.Target.of(run.lattice), torch.Generator()
    )
    return imported(model, x), {}, {}


@planted
def chain_of_other_couplings(patch):
    hot = {"name": "ising", "shape": [8, 8], "beta": 0.38}
    return imported(hot | {"beta": 0.42}, trained(hot, "wolff").sample(20_000).configurations()), {}, {}


@planted
def log_q_with_a_wrong_factor(patch):
    model = COLD | {"beta": 0.35}
    x, log_q = draws(trained(model), 50_000)
    return imported(model, x, 1.15 * log_q), {}, {}


@planted
def network_reweighted_from_hot_to_cold(patch):
    return trained(COLD | {"shape": [16, 16], "beta": 0.2}).sample(20_000), {"beta": 0.6}, {}


@planted
def chain_reweighted_from_hot_to_cold(patch):
    return trained(COLD | {"shape": [16, 16], "beta": 0.2}, "metropolis").sample(50_000), {"beta": 0.6}, {}


@planted
def reweighted_from_cold_to_hot(patch):
    return trained(COLD | {"shape": [16, 16], "beta": 0.8}).sample(20_000), {"beta": 0.4}, {}


@planted
def reweighted_to_a_light_mass(patch):
    return trained(FREE | {"shape": [8, 8], "mu2": 2}).sample(50_000), {"mu2": 0.001}, {}


def largest_pull(result, truth):
    shown = {name: each for name, each in result.observables.items() if each.value is not None}
    known = {name: each.exact for name, each in shown.items() if each.exact is not None} | truth
    return max(
        (
            abs(shown[name].value - value) / max(shown[name].error, 1e-300)
            for name, value in known.items()
            if name in shown
        ),
        default=0,
    )


@pytest.mark.parametrize("name", FAILURES)
def test_no_wrong_number_is_shown(name, monkeypatch):

    run, at, truth = FAILURES[name](monkeypatch)
    estimate = functools.partial(run.estimate, **at)
    assert largest_pull(estimate(), truth) <= 5
    assert largest_pull(unchecked := estimate(unchecked=True), truth) > 5
    if name.startswith("dropped_flip"):
        assert unchecked.diagnostics["ess"] > 0.9
        assert "dropped a mode" in unchecked.reasons[0]
