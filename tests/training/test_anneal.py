import pytest

import nelsa
from oracles import assert_agrees, enumerate_ising
from toys import ising


def test_the_temperature_falls_linearly_to_the_target(rng):
    lattice = ising()
    anneal = nelsa.create(
        "strategy",
        "anneal",
        lattice=lattice,
        sampler=nelsa.create("sampler", "made", lattice=lattice),
        start=0.25,
        share=0.5,
    )
    contexts = [nelsa.Context(None, rng, progress=progress) for progress in (0, 0.25, 0.5, 0.9)]
    temperatures = [1 / anneal.target(nelsa.Target.of(lattice), context).scale for context in contexts]
    assert temperatures == pytest.approx([4, 2.5, 1, 1])


def test_only_cold_models_are_annealed_by_default():
    sampler = nelsa.create("sampler", "made", lattice=ising())
    starts = [
        nelsa.create("strategy", "anneal", lattice=ising(beta=b), sampler=sampler).start
        for b in (0.1, 0.44, 2)
    ]
    assert starts == pytest.approx([1, 1, 0.35 / 2])


@pytest.mark.sweep
@pytest.mark.parametrize("beta", [1.5, 2.0, 3.0])
def test_rare_excitations_of_a_frozen_model_are_measured(make_run, beta):
    run = make_run(lattice={"beta": beta}, train={"steps": 200}, sample={"n": 50_000})
    expected = enumerate_ising((4, 4), beta)
    assert_agrees(run.result, expected)
    assert run.result["specific_heat"].error < 0.05 * expected["specific_heat"]
    reopened = nelsa.open(run.path).sample(50_000, out="again.h5")
    assert reopened.result["specific_heat"].error < 0.05 * expected["specific_heat"]


@pytest.mark.sweep
@pytest.mark.parametrize("steps", [20, 60, 300])
@pytest.mark.parametrize("strategies", [[], ["anneal"]])
def test_a_frozen_model_is_right_or_withheld_however_it_was_trained(make_run, steps, strategies):
    result = make_run(lattice={"beta": 3.0}, train={"steps": steps, "strategies": strategies}).result
    expected = enumerate_ising((4, 4), 3.0)
    assert result["log_z"].value is not None
    assert_agrees(result, {name: value for name, value in expected.items() if not result[name].reason})
