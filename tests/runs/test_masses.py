import json

import numpy as np
import pytest

import nelsa
from oracles import assert_agrees
from stops import small

CHAIN = {"name": "ising", "shape": [17], "beta": 0.6, "correlator": True}
FREE = {"name": "phi4", "shape": [16, 4], "mu2": 0.25, "lam": 0}


def chain_mass(beta):
    return -np.log(np.tanh(beta))


def free_mass(mu2, momentum=0):
    return np.arccosh(1 + mu2 / 2 + 2 * np.sin(momentum / 2) ** 2)


def test_the_ising_chains_mass_from_the_command_and_at_other_couplings(cli):
    run = nelsa.run(small("wolff", n=40_000, lattice=CHAIN), "a.h5")
    assert_agrees(found := nelsa.fit_mass(run), {"mass": chain_mass(0.6)})
    assert found["mass"].error < 0.03
    assert sum(fit["weight"] for fit in found.fits) == pytest.approx(1)
    (result,) = cli("mass", "a.h5", "--at", "Beta=0.65", "--start", 1, "--json").results
    mass = result["observables"]["mass"]
    assert abs(mass["value"] - chain_mass(0.65)) < 4 * mass["error"] < 0.02
    assert result["diagnostics"]["degrees_of_freedom"] == 6
    assert "chi^2 / dof" in cli("mass", "a.h5").out


@pytest.fixture(scope="module")
def free(tmp_path_factory):
    wave = "sum(x * cos(pi * position(1) / 2), 1)"
    observables = {
        "mixed": f"correlator(sum(x, 1) + 2 * {wave})",
        "offset": "correlator(sum(x, 1)) + 2",
        "bent": "correlator(sum(x, 1)) * [1, 1, 1.1, 1, 1.1, 1, 1.1, 1, 1.1]",
        "noise": "sum(x, 1)",
    }
    recipe = small("wolff", n=60_000, lattice=FREE, observables=observables)
    return nelsa.run(recipe, tmp_path_factory.mktemp("free") / "a.h5")


def test_the_free_fields_mass_also_beneath_an_excited_state_or_a_constant(free):
    for found in (
        nelsa.fit_mass(free),
        nelsa.fit_mass(free, "Mixed"),
        nelsa.fit_mass(free, "offset", constant=True),
    ):
        assert_agrees(found, {"mass": free_mass(0.25)})
        assert found["mass"].error < 0.05
    assert nelsa.fit_mass(free, "mixed", start=0)["mass"].value is None


def test_a_function_may_give_the_whole_period(free):
    def moving(x):
        wave = x[:, :, 0] - x[:, :, 2]
        return np.stack([(wave * wave.roll(t, 1)).mean(1) for t in range(16)], 1)

    assert_agrees(nelsa.fit_mass(free, moving), {"mass": free_mass(0.25, np.pi / 2)})


def test_the_mass_is_withheld_if_no_range_fits_or_the_run_is_unreliable(cli, free):
    refused = cli("mass", free.path, "bent", "--json")
    (result,) = refused.results
    assert (refused.status, result["observables"]["mass"]["value"]) == (3, None)
    assert "No range of times fits" in result["reasons"][0]
    assert not any(fit["mass"] for fit in result["fits"])
    assert nelsa.fit_mass(free, "bent", unchecked=True)["mass"].value > 0
    for found in (nelsa.fit_mass(free, "noise"), nelsa.fit_mass(free, mu2=20)):
        assert (found.verdict, found["mass"].value) == ("unreliable", None)
        json.dumps(found.as_dict(), allow_nan=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"correlator": "energy"}, "no vector 'energy'"),
        ({"correlator": "effective_mass"}, "do not fit any periodic axis"),
        ({"axis": 1}, "do not fit a periodic axis 1"),
        ({"start": 7}, "from 0 to 6"),
    ],
)
def test_bad_requests_are_refused(free, options, message):
    with pytest.raises(nelsa.InputError, match=message):
        nelsa.fit_mass(free, **options)


@pytest.mark.physics
@pytest.mark.parametrize("sampler", ["metropolis", "sequential"])
def test_errors_match_the_scatter_over_seeds(sampler):
    pulls = []
    for seed in range(30):
        run = nelsa.run(small(sampler, n=20_000, seed=seed, lattice=CHAIN), f"{seed}.h5")
        masses = [nelsa.fit_mass(run, start=start)["mass"] for start in (1, None)]
        pulls += [[(each.value - chain_mass(0.6)) / each.error for each in masses]] if masses[0].value else []
    fixed, averaged = np.sqrt(np.mean(np.square(pulls), 0))
    assert len(pulls) >= 28
    assert fixed == pytest.approx(1, abs=3 / 60**0.5)
    assert 0.3 < averaged < 1.2
