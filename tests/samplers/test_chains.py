"""The contract of a MarkovChain, checked on every registered one that takes discrete models."""

import h5py
import numpy as np
import pytest
import torch

import nelsa
from nelsa import toolkit
from nelsa_samplers.clusters import random
from oracles import all_configurations, assert_agrees, chi_square_p, enumerate_ising, thermodynamic
from toys import Tabulated, fitting, ising

CHAINS = [
    *({"name": name} for name in fitting(nelsa.MarkovChain, ising())),
    {"name": "tempering", "updates": "wolff", "replicas": 3},
]
LATTICES = {
    "field": lambda: ising((3, 3), 0.3, h=0.3),
    "antiferromagnet": lambda: ising((3, 4), 0.4, J=-1, h=0.2),
    "double bonds": lambda: ising((2, 2), 0.3),
    "ring": lambda: ising((6,), 0.5),
    "infinite temperature": lambda: ising((2, 3), 0.0),
    "glass": lambda: nelsa.create("lattice", "spin-glass", shape=[7], model="sk", beta=1.0, h=0.1),
    "potts in a field": lambda: Tabulated((2, 3), [0.2, 0, -0.1], -0.5 * np.eye(3)),
}


def p_value(chain, drawn, judged):
    every = all_configurations(drawn.lattice.space.shape, drawn.lattice.space.values)
    p = (-judged.action(judged.lattice.terms(every))).softmax(0)
    # Every 15th sample is as good as independent for these models.
    x = chain.sample(450_000, drawn, torch.Generator().manual_seed(0)).x[::15]
    return chi_square_p(x, p, drawn.lattice.space.values)


@pytest.mark.sweep
@pytest.mark.parametrize("model", LATTICES)
@pytest.mark.parametrize("choice", CHAINS, ids=str)
def test_samples_follow_the_boltzmann_distribution(choice, model):
    target = nelsa.Target.of(LATTICES[model]())
    chain, _ = toolkit.build("sampler", toolkit.Choice(**choice), lattice=target.lattice)
    assert p_value(chain, target, target) > 1e-4


def test_metropolis_follows_a_biased_target_and_the_test_can_tell():
    lattice = Tabulated((2, 3), [0.3, 0, 0.1], [[0, 0.1, 0.5], [0.1, -0.3, 0], [0.5, 0, 0.2]])
    bias = toolkit.Bias(0.0, 0.7, torch.tensor([0.5, -0.2, 0.4, 0.0, 0.3], dtype=torch.float64))
    chain = nelsa.create("sampler", "metropolis", lattice=lattice)
    target = nelsa.Target(lattice, {"beta": 1.0}, 0.5, bias)
    assert p_value(chain, target, target) > 1e-4
    assert p_value(chain, target, nelsa.Target(lattice, {"beta": 1.0}, 0.5)) < 1e-4


def test_wolff_refuses_a_model_that_its_clusters_do_not_fit():
    spin_one = Tabulated((3, 3), [0, 0, 0], -np.outer([-1, 0, 1], [-1, 0, 1]))
    with pytest.raises(nelsa.InputError, match="metropolis, tempering"):
        nelsa.create("sampler", "wolff", lattice=spin_one)


def test_the_random_stream_is_numpy_s():
    stream = random.new_stream(5)
    assert [random.bits(stream) for _ in range(20)] == np.random.SFC64(5).random_raw(20).tolist()


@pytest.mark.parametrize("cost", [-1.0, 0.0, 0.3, 2.0, 6.9, 8.0])
def test_acceptance_is_the_metropolis_test_on_the_same_numbers(cost):
    stream, uniform = random.new_stream(1), np.random.Generator(np.random.SFC64(1)).random(30_000)
    assert [random.accepts(cost, stream) for _ in uniform] == (uniform < np.exp(-cost)).tolist()


@pytest.mark.physics
def test_errors_allow_for_autocorrelation(make_run):
    run = make_run(
        lattice={"shape": [8, 8], "beta": 0.44},
        sampler={"name": "metropolis", "sweeps": 1},
        sample={"n": 1000, "reference": False},
    )
    results = [run.sample(20_000, out=f"{repeat}.h5").result for repeat in range(100)]
    assert min(result.diagnostics["tau"] for result in results) > 2
    for name in ("energy", "specific_heat"):
        pulls = np.array([result[name].pull for result in results])
        assert abs(pulls.mean()) < 4 / 100**0.5
        assert abs(pulls.std() - 1) < 4 / 200**0.5
    assert "log_z" not in results[0].observables


def test_tau_matches_pyerrors(make_run):
    import pyerrors

    run = make_run(lattice={"shape": [8, 8], "beta": 0.44}, sampler="metropolis", sample={"n": 200_000})
    with h5py.File(run.path) as file:
        energies = file["samples/observables/energy"][:]
    reference = pyerrors.Obs([energies], ["chain"])
    reference.gamma_method()
    assert toolkit.integrated_time(energies) == pytest.approx(reference.e_tauint["chain"], rel=1e-3)
    # Ours comes from 1,024 blocks, so it is known to about 8%.
    assert run.result.diagnostics["tau_action"] == pytest.approx(reference.e_tauint["chain"], rel=4 * 0.08)


def test_a_chain_is_reweighted_and_raw_means_are_unlabelled(make_run):
    run = make_run(sampler="metropolis", sample={"n": 100_001})
    for result in (run.estimate(beta=0.44), run.estimate("raw")):
        expected = enumerate_ising((4, 4), result.at["beta"])
        assert_agrees(result, {name: expected[name] for name in thermodynamic(result)})
        assert result.label is None


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("model", "n", "reason"),
    [
        ({"beta": 4.0, "h": 3.0}, 2000, "frozen"),
        # tau is about 17, so these are worth 15 independent samples.
        ({"shape": [32, 32], "beta": 0.44}, 500, "too short"),
        ({"name": "potts", "q": 20, "shape": [16, 16], "beta": 1.7}, 20_000, "too short|equilibrium"),
    ],
)
def test_a_chain_that_has_not_mixed_is_unreliable(make_run, model, n, reason):
    result = make_run(lattice=model, sampler="metropolis", sample={"n": n}).result
    assert result.verdict == "unreliable"
    assert any(word in result.reasons[0] for word in reason.split("|"))


@pytest.mark.usefixtures("two_threads")
def test_chains_do_not_depend_on_the_number_of_threads(make_run):
    parallel = make_run(sampler="wolff", sample={"n": 40_001}).configurations()
    torch.set_num_threads(1)
    assert torch.equal(parallel, make_run(sampler="wolff", sample={"n": 40_001}).configurations())


@pytest.mark.parametrize("n", [2, 3, 7])
@pytest.mark.parametrize(
    ("sampler", "estimator"), [("wolff", "raw"), ("metropolis", "importance"), ("made", "nmcmc")]
)
def test_a_handful_of_samples_is_withheld(make_run, sampler, estimator, n):
    run = make_run(sampler=sampler, train={"steps": 0}, sample={"n": n})
    assert run.estimate(estimator).verdict == "unreliable"


@pytest.mark.parametrize("hot", [True, False])
def test_a_wolff_sweep_covers_a_large_lattice_about_once(hot, rng):
    # At the critical point a cluster holds about a third of these sites. With no field, no count is tuned.
    lattice = nelsa.create("lattice", "ising", shape=[64, 64], beta=0.44, h=1e-9)
    chain = nelsa.create("sampler", "wolff", lattice=lattice)
    assert (
        1
        <= toolkit.Chain(chain)
        .thermalized(nelsa.Target.of(lattice), rng, None if hot else torch.ones(64, 64, dtype=torch.int8))
        .update.clusters.values[0]
        <= 6
    )


def test_clusters_that_outgrow_their_count_do_not_stall_the_chain(rng):
    hot, cold = (nelsa.Target.of(ising((64, 64), beta, h=1e-9)) for beta in (0.1, 0.6))
    chain = toolkit.Chain(nelsa.create("sampler", "wolff", lattice=hot.lattice)).thermalized(hot, rng)
    assert chain.update.clusters.values[0] > 2000
    chain.advance(30, cold, rng)
    assert chain.update.clusters.values[0] <= 16
