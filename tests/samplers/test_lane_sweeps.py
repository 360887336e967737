"""The sweeps in vector lanes, at every width, against sums over all states and against closed forms."""

import itertools
import math

import numpy as np
import pytest
import torch
from scipy import stats

import nelsa
from nelsa import Target, Targets, lanes, toolkit
from nelsa.sampling import tiles
from nelsa.sampling.kernels import actions_of
from nelsa_samplers.chains import conditionals
from oracles import all_configurations, chi_square_p, quadrature_grid
from toys import Tabulated, ising, phi4, u1, xy

SAMPLERS, WIDTHS = ("metropolis", "heat-bath"), (4, 8, 16)
REPLICAS = 20_001
SPINS = {
    "odd extents in a field": lambda: ising((3, 3), 0.3, h=0.3),
    "extents 1 and 2": lambda: ising((1, 2, 3), 0.3, J=-1),
    "long rows": lambda: nelsa.create("lattice", "spin-glass", shape=[14], model="sk", beta=1.2, h=0.1),
    "potts": lambda: nelsa.create("lattice", "potts", shape=[2, 3], q=4, beta=0.6),
    "spin one": lambda: Tabulated((1, 5), [0.4, 0, 0.1], -0.5 * np.outer([0, 1, 2], [0, 1, 2]) + 1),
    "table": lambda: Tabulated((2, 3), [0.3, 0, 0.1], [[0, 0.1, 0.5], [0.1, -0.3, 0], [0.5, 0, 0.2]]),
}
FIELDS = {
    "double well": lambda: phi4((1, 3), mu2=-4, lam=20),
    "two components": lambda: phi4((2,), m2=-1, lam=3, components=2),
    "angles": lambda: xy((1, 3), 1.5),
    "angles on double bonds": lambda: xy((2, 2), 0.6),
    "links": lambda: u1((2, 3), 1.5),
    "links at an extent of 1": lambda: u1((1, 3), 1.5),
}


def cases(models):
    """The quick tests take each width in turn, and the physics tests take the others."""
    for number, (model, sampler) in enumerate(itertools.product(models, SAMPLERS)):
        for width in WIDTHS:
            yield pytest.param(
                model, sampler, width, marks=[pytest.mark.physics] * (width != WIDTHS[number % 3])
            )


@pytest.fixture(autouse=True)
def _tiles_of_the_width(request, monkeypatch):
    if width := getattr(request.node, "callspec", None) and request.node.callspec.params.get("width"):
        monkeypatch.setattr("nelsa.sampling.lanes.tile_width", lambda _: width)


def settled(lattice, sampler, targets, rng):
    """Independent replicas, each of which has had 60 sweeps."""
    update = nelsa.create("sampler", sampler, lattice=lattice, sweeps=15).update(len(targets))
    x = lattice.space.random(len(targets), rng)
    for _ in range(4):
        x = update.move(x, targets, rng)
    return update, x


def assert_follows_the_action(update, x, target, rng):
    """The changes of S that the kernel reports, on which exchanges rest, are those of the torch form."""
    x = x[:100]
    replicas = toolkit.TiledReplicas(update.encode(x), np.ones(100), np.full(100, 0.5), 100)
    replicas.run([update.program(target)], toolkit.Stretch(1, kept=0), rng)
    change = actions_of(update.decode(replicas.states()), target) - actions_of(x, target)
    assert change.std() > 0.1
    np.testing.assert_allclose(replicas.actions, change, atol=2e-4)


def p_value(x, target):
    space = target.lattice.space
    p = (-target.action(target.lattice.terms(all_configurations(space.shape, space.values)))).softmax(0)
    return chi_square_p(x, p, space.values)


@pytest.mark.sweep
@pytest.mark.parametrize(("model", "sampler", "width"), [*cases(SPINS)])
def test_spins_follow_the_boltzmann_distribution(model, sampler, width, rng):
    target = Target.of(lattice := SPINS[model]())
    update, x = settled(lattice, sampler, Targets([target], REPLICAS), rng)
    assert p_value(x, target) > 1e-4 > p_value(x, Target(lattice, target.at, 0.85))
    assert_follows_the_action(update, x, target, rng)


def exact_moments(lattice, scale):
    """The mean of each term, and of its square."""
    if isinstance(lattice, nelsa.GaugeField):
        # The plaquettes of a torus are independent, except that their angles add up to zero.
        angles = torch.linspace(0, math.tau, 13, dtype=torch.float64)[1:]
        free = torch.cartesian_prod(*[angles] * (lattice.geometry.volume - 1))
        action = -lattice.couplings["beta"] * (free.cos().sum(1) + free.sum(1).cos())
    else:
        grid, _ = quadrature_grid(lattice.space.shape, lattice.angular, 26, 4.5 * lattice.spread)
        action = torch.from_numpy(actions_of(grid, Target.of(lattice)))
    return (-scale * action).softmax(0).numpy() @ np.column_stack([action, action**2])


def largest_pull(x, lattice, scale=1.0):
    action = actions_of(x, Target.of(lattice))
    if isinstance(lattice, nelsa.GaugeField):
        action = -lattice.couplings["beta"] * lattice.plaquettes(x).cos().sum(0).numpy()
    seen = np.column_stack([action, action**2])
    return (abs(seen.mean(0) - exact_moments(lattice, scale)) / stats.sem(seen)).max()


@pytest.mark.sweep
@pytest.mark.parametrize(("model", "sampler", "width"), [*cases(FIELDS)])
def test_fields_follow_their_distribution(model, sampler, width, rng):
    target = Target.of(lattice := FIELDS[model]())
    update, x = settled(lattice, sampler, Targets([target], REPLICAS), rng)
    assert largest_pull(x, lattice) < 4 < largest_pull(x, lattice, 0.9)
    assert_follows_the_action(update, x, target, rng)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_spins_follow_a_biased_target(sampler, rng):
    lattice = SPINS["table"]()
    bias = toolkit.Bias(0.0, 0.7, torch.tensor([0.5, -0.2, 0.4, 0.0, 0.3], dtype=torch.float64))
    target = Target(lattice, lattice.couplings, 0.5, bias)
    _, x = settled(lattice, sampler, Targets([target], REPLICAS), rng)
    assert p_value(x, target) > 1e-4 > p_value(x, Target(lattice, lattice.couplings, 0.5))


@pytest.mark.usefixtures("two_threads")
def test_neighbouring_lanes_may_have_different_couplings(monkeypatch, rng):
    monkeypatch.setattr("nelsa.lanes.threads.LEAST_SHARED_PRODUCTS", 1)
    lattice = SPINS["table"]()
    kinds = [
        Target(lattice, {"beta": 1.0}),
        Target(lattice, {"beta": -2.0}, 0.5),
        Target(lattice, {"beta": 2.0}),
    ]
    update = nelsa.create("sampler", "metropolis", lattice=lattice, sweeps=20).update(42)
    programs = {each.at["beta"]: update.program(each) for each in kinds}
    monkeypatch.setattr(update, "program", lambda target: programs[target.at["beta"]])
    x, targets = lattice.space.random(42, rng), Targets(kinds * 14)
    drawn = torch.cat([x := update.move(x, targets, rng) for _ in range(250)])
    for k, target in enumerate(kinds):
        assert p_value(drawn[k::3], target) > 1e-4 > p_value(drawn[k::3], kinds[k - 1])


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("sampler", "width"),
    [
        pytest.param(sampler, width, marks=[pytest.mark.physics] * (width < 16))
        for sampler, width in itertools.product(SAMPLERS, WIDTHS)
    ],
)
def test_a_flip_of_probability_3e_8_occurs_at_that_rate(sampler, width, rng):
    """A ring that points against its field turns over as soon as one spin does."""
    chance, sites, replicas, sweeps, field = 3e-8, 64, 4096, 6000, 15.0
    lattice = ising((sites,), 1.0, J=(2 * field - math.log(chance)) / 4, h=field)
    update = nelsa.create("sampler", sampler, lattice=lattice, sweeps=sweeps).update(replicas)
    # The flip of all spins, which would turn it over at once, is left out.
    rule, (*tables, signs, shifts, count) = update.program(Target.of(lattice))
    program = toolkit.Program(rule, (*tables, signs[:1], shifts[:1], count))
    rings = toolkit.TiledReplicas(
        np.full((replicas, sites), -1, np.int8), np.ones(replicas), np.ones(replicas), replicas
    )
    rings.run([program], toolkit.Stretch(1, kept=0), rng)
    expected = replicas * -math.expm1(-chance * sites * sweeps)
    # A uniform number of 24 bits would give none, or twice as many.
    assert abs((rings.states() > 0).any(1).sum() - expected) < 3.5 * expected**0.5 < expected * 0.55


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_frozen_field_has_half_a_unit_of_action_for_each_mode(sampler, rng):
    target = Target.of(lattice := xy((3,), 1e3))
    update = nelsa.create("sampler", sampler, lattice=lattice, sweeps=8).update(4000)
    x = torch.zeros(4000, 3, dtype=torch.float64)
    for _ in range(30):
        x = update.move(x, Targets([target], 4000), rng)
        update.adapt(1.0, 4000)
    excess = actions_of(x, target) + 3e3
    assert abs(excess.mean() - 1) < 4 * stats.sem(excess) < 0.07


def rough_logs(x, y):
    for each in lanes.vectors(0, x.shape[0]):
        y[each] = tiles.rough_log(x[each])


def test_the_rough_log_stays_within_its_margin():
    x = np.geomspace(2.0**-64, 1, 2**20, dtype=np.float32)
    lanes.kernel(rough_logs)(x, y := np.empty_like(x))
    assert 0.9 * tiles.ROUGHNESS < abs(y - np.log(x.astype(float))).max() < tiles.ROUGHNESS - 1e-4


@pytest.mark.parametrize("strength", [0.0, 0.3, 5.0, 1e5])
def test_angles_are_drawn_from_the_von_mises_distribution(strength, rng):
    pull = strength * torch.tensor([[0.6], [0.8]]).expand(2, 40_000)
    cos, sin = conditionals.von_mises(pull, lanes.TensorNoise(rng)).double()
    angles = toolkit.wrap(torch.atan2(sin, cos) - math.atan2(0.8, 0.6))[~cos.isnan()].numpy()
    assert len(angles) > 39_800
    assert stats.kstest(angles, stats.vonmises(strength + 1e-9).cdf).pvalue > 1e-3
    assert stats.kstest(angles, stats.vonmises(1.2 * strength + 0.1).cdf).pvalue < 1e-3


@pytest.mark.parametrize(
    ("pull", "quadratic", "quartic", "least_share"),
    [
        (0.0, 2.0, 0.0, 1.0),
        (3.0, 2.0, 0.0, 1.0),
        (0.0, -3.0, 1.0, 0.85),
        (40.0, -30.0, 5.0, 0.7),
        (1e3, 1.0, 1.0, 0.98),
    ],
)
def test_real_numbers_are_drawn_from_their_quartic_weight(pull, quadratic, quartic, least_share, rng):
    local = nelsa.FieldAction(0.0, torch.tensor(quadratic), torch.tensor(quartic))
    drawn = conditionals.quartic_draw(torch.full((1, 40_000), pull), local, lanes.TensorNoise(rng))
    drawn, grid = drawn[~drawn.isnan()].numpy(), np.linspace(-8, 8, 100_001)
    assert len(drawn) >= least_share * 40_000
    for scale, follows in ((1, True), (0.8, False)):
        log_p = scale * (pull * grid - quadratic * grid**2 - quartic * grid**4)
        shares = np.exp(log_p - log_p.max()).cumsum()
        assert (stats.kstest(np.interp(drawn, grid, shares / shares[-1]), "uniform").pvalue > 1e-3) == follows


@pytest.mark.parametrize(("make", "gain"), [(lambda: xy((12, 12), 1.0), 4), (lambda: phi4((12, 12)), 3)])
def test_overrelaxation_shortens_the_autocorrelation(make, gain, rng):
    target, times = Target.of(lattice := make()), []
    for count in (0, None):
        sampler = nelsa.create("sampler", "metropolis", lattice=lattice, overrelaxation=count)
        # Each chain lasts 200 times the longer tau, which gives the ratio to a tenth.
        chain = toolkit.Chain(sampler, count=16).thermalized(target, rng, most=512)
        x = chain.advance(4000, target, rng, spacing=4)
        times.append(toolkit.integrated_time(lattice.total_vector(x).norm(dim=0).numpy()))
    assert times[0] > gain * times[1]


def test_what_does_not_fit_is_refused_with_a_remedy():
    with pytest.raises(nelsa.InputError, match="Omit `overrelaxation`"):
        nelsa.create("sampler", "heat-bath", lattice=ising(), overrelaxation=2)
    fermions = nelsa.create("lattice", "schwinger", shape=[2, 2], beta=1, kappa=0.2)
    with pytest.raises(nelsa.InputError, match="hmc, metropolis, tempering"):
        nelsa.create("sampler", "heat-bath", lattice=fermions)
