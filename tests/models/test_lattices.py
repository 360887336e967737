"""Each geometry, coupling, boundary and kind of spin, against brute force and under every sampler."""

import numpy as np
import pytest
import torch
from scipy import stats
from scipy.special import gammaln, iv, ive

import nelsa
from crystals import Crystal, solved
from nelsa import testing
from nelsa_models.common.disorder import Disorder
from oracles import all_configurations, assert_agrees, heisenberg_ring

PI = np.pi
THIRDS = [[4 * PI / 3, 0], [-4 * PI / 3, 0]]
#: The settings, and the Cartesian wavevectors of the order if it is not uniform.
DISCRETE = {
    "honeycomb": ("ising", {"shape": [3, 2], "geometry": "honeycomb", "beta": 0.5, "h": 0.1}, None),
    "kagome": ("ising", {"shape": [2, 2], "geometry": "kagome", "beta": 0.3}, None),
    "bcc": ("ising", {"shape": [3, 2, 1], "geometry": "bcc", "beta": 0.12, "J2": 0.5}, None),
    "fcc": ("ising", {"shape": [3, 1, 1], "geometry": "fcc", "beta": 0.08}, None),
    "four axes": ("ising", {"shape": [3, 2, 1, 2], "beta": 0.15}, None),
    "stripes": ("ising", {"shape": [4, 4], "beta": 0.4, "J2": -0.7}, [[0, PI], [PI, 0]]),
    "third": (
        "ising",
        {"shape": [5, 3], "beta": 0.2, "J2": 0.3, "J3": 0.4, "boundary": ["periodic", "open"]},
        None,
    ),
    "staggered": ("ising", {"shape": [4, 2], "beta": 0.3, "J": -1.0}, [[PI, PI]]),
    "three sublattices": (
        "ising",
        {"shape": [3, 3], "beta": 0.4, "J": -1.0, "geometry": "triangular"},
        THIRDS,
    ),
    "antiperiodic": (
        "ising",
        {"shape": [4, 3], "beta": 0.4, "boundary": ["antiperiodic", "periodic"]},
        [[PI / 4, 0], [-PI / 4, 0]],
    ),
    "diluted": ("ising", {"shape": [4, 4], "beta": 0.5, "dilution": 0.25, "seed": 3}, None),
    "random field": ("ising", {"shape": [4, 3], "beta": 0.3, "random_field": 0.8, "dilution": 0.2}, None),
    "potts": ("potts", {"shape": [2, 2], "q": 3, "beta": 0.8, "geometry": "honeycomb", "J2": 0.2}, None),
    "diluted potts": ("potts", {"shape": [3, 3], "q": 4, "beta": 0.8, "dilution": 0.3, "seed": 1}, None),
    "clock": ("clock-model", {"shape": [3, 2], "q": 5, "beta": 0.7}, None),
    "twisted clock": (
        "clock-model",
        {"shape": [6], "q": 6, "beta": 1.2, "boundary": "antiperiodic"},
        [[PI / 6], [-PI / 6]],
    ),
    "clock in a field": ("clock-model", {"shape": [3, 2], "q": 4, "beta": 0.5, "random_field": 0.7}, None),
}
ANGLES = {
    "honeycomb xy": ("xy", {"shape": [2, 1], "beta": 0.8, "geometry": "honeycomb", "J2": 0.2}, None),
    "frustrated xy": (
        "xy",
        {"shape": [3, 1], "beta": 0.7, "J": -1.0, "J2": -0.1},
        [[2 * PI / 3, 0], [-2 * PI / 3, 0]],
    ),
    "twisted xy": ("xy", {"shape": [4], "beta": 1.5, "boundary": "antiperiodic"}, [[PI / 4], [-PI / 4]]),
    "diluted xy": ("xy", {"shape": [3, 2], "beta": 0.8, "dilution": 0.4, "seed": 1}, None),
}
WITHOUT_CLUSTERS = "honeycomb", "random field", "clock", "twisted clock", "clock in a field"
CHAINS = ["metropolis", "heat-bath", "wolff", "tempering"]


def expected(case):
    name, settings, wavevectors = (DISCRETE | ANGLES)[case]
    lattice, own = nelsa.create("lattice", name, **settings), {"q": 20} if name == "xy" else {}
    if "random_field" in settings:
        vectors = lattice.state_vectors()
        own["fields"] = (
            -settings["random_field"]
            * Disorder().fields(lattice.geometry.volume, vectors.shape[1])
            @ vectors.T
        )
    found = solved(name, **settings | own, occupied=lattice.occupied, wavevectors=wavevectors)
    return lattice, found


@pytest.mark.parametrize("case", DISCRETE | ANGLES)
def test_a_sum_over_all_states_gives_the_exact_means(case):
    lattice, exact = expected(case)
    if case in ANGLES:
        occupied = np.ones(lattice.space.size, bool) if lattice.occupied is None else lattice.occupied
        x = torch.zeros(20 ** occupied.sum(), len(occupied), dtype=torch.float64)
        x[:, occupied] = all_configurations((occupied.sum(),), range(20)).double() * PI / 10
        x, log_cell = (
            x.view(-1, *lattice.space.shape),
            occupied.sum() * np.log(PI / 10) + (~occupied).sum() * np.log(2 * PI),
        )
    else:
        x, log_cell = all_configurations(lattice.space.shape, lattice.space.values), 0
    at, terms = lattice.couplings, lattice.terms(x)
    action, averaged = lattice.action(terms, at), lattice.averaged(lattice.measure(x, terms, at), terms, at)
    means = {name: ((-action).softmax(0) @ each).numpy()[None] for name, each in averaged.items()}
    with np.errstate(invalid="ignore"):
        found = lattice.derive(means | {"log_z": (-action).logsumexp(0).numpy()[None] + log_cell}, at)
    for name, value in (exact | lattice.exact(at)).items():
        assert found[name][0] == pytest.approx(value, rel=2e-5, abs=1e-7), name
    for name in exact.keys() & lattice.exact(at).keys():
        assert lattice.exact(at)[name] == pytest.approx(exact[name])
    lattice.check_local_action()
    for symmetry in lattice.symmetries():
        kept = torch.allclose(lattice.action(lattice.terms(symmetry.apply(x)), at), action, atol=1e-6)
        assert kept or not symmetry.exact, symmetry.name


@pytest.mark.parametrize("case", [each for each in DISCRETE if each not in WITHOUT_CLUSTERS])
def test_means_over_clusters_are_the_plain_ones(case, rng):
    name, settings, _ = DISCRETE[case]
    lattice = nelsa.create("lattice", name, **settings, correlator=True)
    x, at = all_configurations(lattice.space.shape, lattice.space.values), lattice.couplings
    terms = lattice.terms(x)
    p, plain = (
        (-lattice.action(terms, at)).softmax(0),
        lattice.averaged(lattice.measure(x, terms, at), terms, at),
    )
    drawn = x[p.multinomial(20_000, replacement=True, generator=rng)]

    def largest_pull(couplings):
        found = lattice.averaged_over_clusters(drawn, couplings, np.random.default_rng(0))
        excesses = [found[name] - (p @ plain[name]).numpy() for name in found.keys() & plain.keys()]
        return max((abs(each.mean(0)) / (stats.sem(each) + 1e-7)).max() for each in excesses)

    # In a frustrated model one cluster covers nearly all, so only much weaker bonds change it.
    assert largest_pull(at) < 4 < largest_pull(at | {"beta": 0.6 * at["beta"]})


def agrees(name, settings, sampler, exact, tmp_path):
    recipe = {"seed": 1, "lattice": {"name": name, **settings}, "sampler": sampler, "sample": {"n": 60_000}}
    result = nelsa.run(recipe | {"train": {"steps": 150}}, tmp_path / "run.h5").result
    assert_agrees(
        result,
        {key: value for key, value in exact.items() if key != "log_z" or sampler not in (*CHAINS, "hmc")},
    )
    assert result["field_squared" if name == "phi4" else "energy"].error < 0.02


def under(cases, samplers, quick):
    return [
        pytest.param(case, sampler, marks=[pytest.mark.physics] * ((case, sampler) not in quick))
        for case in cases
        for sampler in samplers
        if not (sampler == "van" and case in ("bcc", "fcc", "four axes"))
    ]


QUICK = {
    ("honeycomb", "multiscale"),
    ("antiperiodic", "wolff"),
    ("clock", "wolff"),
    ("diluted", "sequential"),
    ("twisted xy", "wolff"),
}


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("case", "sampler"),
    under(DISCRETE, [*CHAINS, "sequential", "multiscale", "made", "van"], QUICK)
    + under(ANGLES, [*CHAINS, "hmc", "sequential", "multiscale", "spline-flow"], QUICK),
)
def test_every_sampler_agrees_with_brute_force(case, sampler, tmp_path):
    agrees(*(DISCRETE | ANGLES)[case][:2], sampler, expected(case)[1], tmp_path)


def open_chain(length, components, beta):
    """Its bonds are independent."""
    order, log_area = components / 2 - 1, np.log(2) + components / 2 * np.log(PI) - gammaln(components / 2)
    log_bond = components / 2 * np.log(2 * PI) + np.log(iv(order, beta)) - order * np.log(beta)
    energy = -(1 - 1 / length) * ive(order + 1, beta) / ive(order, beta)
    return {"log_z": log_area + (length - 1) * log_bond, "energy": energy}


def free_field(mu2, **settings):
    """S = sum_bonds (phi_i - phi_j)^2 / 2 + mu2 / 2 sum phi^2, where phi changes its sign across a seam."""
    couplings = Crystal(**settings).couplings()
    neighbours = 2 * Crystal(**settings | {"boundary": "periodic"}).couplings().sum(1)
    values = np.linalg.eigvalsh(np.diag(mu2 + neighbours) - 2 * couplings)
    return {"log_z": np.log(2 * PI / values).sum() / 2, "field_squared": (1 / values).mean()}


KAGOME = {"shape": [2, 2], "geometry": "kagome", "boundary": ["periodic", "antiperiodic"], "mu2": 1.0}
CLOSED_FORMS = {
    "heisenberg": ("heisenberg", {"shape": [7], "beta": 1.5}, heisenberg_ring(7, 1.5)),
    # Reversing every second spin makes a ferromagnet of it.
    "reversed": (
        "heisenberg",
        {"shape": [7], "beta": 1.5, "J": -1.0, "boundary": "antiperiodic"},
        heisenberg_ring(7, 1.5),
    ),
    "two components": (
        "heisenberg",
        {"shape": [6], "beta": 2.0, "components": 2, "boundary": "open"},
        open_chain(6, 2, 2.0),
    ),
    "five components": (
        "heisenberg",
        {"shape": [6], "beta": 4.0, "components": 5, "boundary": "open"},
        open_chain(6, 5, 4.0),
    ),
    "free field": ("phi4", KAGOME | {"lam": 0}, free_field(**KAGOME)),
}


@pytest.mark.parametrize(
    ("case", "sampler"),
    under(
        CLOSED_FORMS,
        [*CHAINS, "hmc", "sequential", "multiscale"],
        {("heisenberg", "heat-bath"), ("reversed", "wolff")},
    )
    + under(["free field"], ["affine-flow", "spline-flow"], ()),
)
def test_every_sampler_agrees_with_closed_forms(case, sampler, tmp_path):
    name, settings, exact = CLOSED_FORMS[case]
    agrees(name, settings, sampler, exact, tmp_path)


def test_the_comparison_notices_a_missing_seam(tmp_path):
    name, settings, _ = DISCRETE["antiperiodic"]
    with pytest.raises(AssertionError, match="energy"):
        agrees(name, settings | {"boundary": "periodic"}, "wolff", expected("antiperiodic")[1], tmp_path)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("heisenberg", {"shape": [2, 2], "beta": 0.3, "J2": -0.8, "components": 2}),
        ("xy", {"shape": [3, 3], "beta": 0.2, "J": -1.0, "geometry": "triangular", "J2": -0.5}),
        (
            "spin-glass",
            {
                "shape": [2, 2],
                "beta": 0.2,
                "geometry": "kagome",
                "J2": 0.5,
                "dilution": 0.2,
                "random_field": 0.3,
            },
        ),
        (
            "clock-model",
            {"shape": [2, 2], "q": 6, "beta": 0.3, "geometry": "honeycomb", "boundary": "antiperiodic"},
        ),
    ],
)
def test_combinations_keep_the_contract(name, settings):
    testing.check_lattice(nelsa.create("lattice", name, **settings))
