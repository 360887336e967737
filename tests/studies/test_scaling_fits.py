"""The fits of finite-size scaling, on made-up curves whose critical point and corrections are known."""

import json

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from nelsa import figures
from nelsa.studies.scaling import kosterlitz_thouless, power_law
from nelsa.studies.scaling.curves import error_of, joined_curves
from nelsa.studies.scaling.judging import Model, judge
from nelsa.studies.scaling.outcome import Evidence, Scaling
from nelsa.studies.scaling.quantities import MAGNETIC, STIFFNESS, Parts

SIZES = (6, 8, 12, 16, 24, 32)
KNOWN = {"critical": 0.5, "nu": 0.7, "gamma_over_nu": 1.9}
LABELS = {"length": "correlation_length/L", "binder": "binder", "order": "magnetization_squared"}


def power_laws(coupling, size, omega=0.9):
    x, correction = (coupling - 0.5) * size ** (1 / 0.7), size**-omega
    x = x * (1 + 0.3 * correction)
    return {
        "length": 0.6 + 0.4 * np.tanh(0.5 * x) - 0.03 * correction,
        "binder": 0.45 + 0.2 * np.tanh(0.8 * x) + 0.1 * correction,
        "order": (1.9 - 3) * np.log(size) + np.tanh(x) - 0.4 * correction,
    }


def scaled(truth, span, seed=0, noise=3e-4, points=None, sizes=SIZES, dimension=3, model=None):
    """The curves have noise in their heights and slopes, or else independent `points`."""
    random, curves = np.random.default_rng(seed), {}
    for size in sizes:
        x = np.linspace(*span, points or 41)
        exact, parts = truth(x, size), []
        shapes = np.eye(len(x)) if points else np.array([x**0, (x - x.mean()) * size ** (1 / 0.7)])
        sources = {key: noise * np.kron(np.eye(len(exact))[:, [k]], shapes) for k, key in enumerate(exact)}
        draw = random.normal(size=len(exact) * len(shapes))
        rows = {key: np.vstack([exact[key] + draw @ sources[key], sources[key]]) for key in exact}
        if points:
            parts = [(x[[k]], {key: each[:, [k]] for key, each in rows.items()}) for k in range(points)]
        for key, curve in joined_curves(size, parts or [(x, rows)]).items():
            curves.setdefault(key, {})[size] = curve
    parts = Parts(
        MAGNETIC | {"stiffness": STIFFNESS}, ["length", "binder"], LABELS | {"stiffness": "stiffness"}
    )
    evidence = Evidence(curves, parts, {size: [] for size in sizes}, span, dimension, [])
    return judge(Scaling("beta", evidence), model or Model())


def pulls(found):
    return [
        (found.estimates[name].value - known) / found.estimates[name].error for name, known in KNOWN.items()
    ]


@pytest.mark.parametrize("points", [None, 7], ids=["reweighted", "interpolated"])
def test_planted_corrections_are_allowed_for(points):
    found = scaled(power_laws, (0.494, 0.507), points=points)
    assert (found.transition, found.verdict) == ("continuous", "ok")
    assert max(np.abs(pulls(found))) < 3
    assert found.critical.error < 1e-4
    assert found.nu.error < 0.02
    assert any("polynomials" in each for each in found.reasons) == bool(points)
    json.dumps(found.as_dict(), allow_nan=False)


def test_a_fit_without_corrections_would_miss_them(monkeypatch):
    monkeypatch.setattr(power_law, "CORRECTIONS", ((),))
    found = scaled(power_laws, (0.494, 0.507))
    assert found.critical.value is None or max(np.abs(pulls(found))) > 4


def test_a_known_omega_is_used():
    found = scaled(lambda *given: power_laws(*given, omega=0.4), (0.494, 0.507), model=Model(omega=0.4))
    assert max(np.abs(pulls(found))) < 3
    assert all(each.form.startswith("L^-0.4") for each in found.fits["critical"].fits)


@pytest.mark.physics
@pytest.mark.parametrize("omega", [0.8, 1.1, 1.75])
@pytest.mark.parametrize("points", [None, 7], ids=["reweighted", "interpolated"])
def test_the_errors_match_the_scatter(omega, points):
    def truth(*given):
        return power_laws(*given, omega=omega)

    found = np.array([pulls(scaled(truth, (0.494, 0.507), seed, 1e-3, points)) for seed in range(20)])
    assert np.sqrt(np.square(found).mean(0)) == pytest.approx([1] * 3, abs=0.55)


def test_the_direction_of_the_coupling_does_not_matter():
    plain = scaled(power_laws, (0.494, 0.507), noise=1e-4)
    mirrored = scaled(lambda x, size: power_laws(-x, size), (-0.507, -0.494), noise=1e-4)
    assert mirrored.critical.value == pytest.approx(-plain.critical.value, abs=4 * plain.critical.error)
    assert mirrored.nu.value == pytest.approx(plain.nu.value, abs=4 * plain.nu.error)


@pytest.mark.parametrize(("span", "side"), [((0.48, 0.495), "higher"), ((0.508, 0.52), "lower")])
def test_a_scan_beside_the_transition_says_where_it_lies(span, side):
    found = scaled(power_laws, span)
    assert (found.transition, found.verdict, found.critical.value, found.nu.value) == (
        None,
        "unreliable",
        None,
        None,
    )
    assert "brackets no transition" in found.reasons[0]
    assert f"at a {side} beta" in found.reasons[0]


@pytest.mark.parametrize("seed", range(3))
def test_curves_that_cross_only_by_their_noise_show_no_transition(seed):
    assert scaled(lambda x, _: power_laws(x, 8), (0.49, 0.51), seed, points=5).critical.value is None


def test_an_error_as_wide_as_the_scan_locates_nothing(monkeypatch):
    monkeypatch.setattr("nelsa.studies.scaling.fits.Average.spread", 0.01)
    assert "cannot say where" in scaled(power_laws, (0.494, 0.507)).critical.reason


def test_two_transitions_are_not_mixed():
    found = scaled(lambda x, size: power_laws(0.51 - 100 * (x - 0.5) ** 2, size), (0.485, 0.515))
    assert found.critical.value is None
    assert "more than one transition, near beta = 0.49 and 0.51" in found.reasons[0]


def test_sizes_that_follow_no_form_are_withheld():
    def erratic(x, size):
        return {key: each + 0.01 * (-1) ** SIZES.index(size) for key, each in power_laws(x, size).items()}

    assert "No scaling form fits" in scaled(erratic, (0.494, 0.507)).critical.reason


@pytest.mark.parametrize(
    ("least", "kind"),
    [
        (lambda size: 1 + 3 / size**0.7, "first-order"),
        (lambda size: 2.7 - 5 / size, "continuous"),
    ],
)
def test_two_peaks_mean_first_order_unless_they_merge_on_larger_lattices(least, kind):
    def truth(x, size):
        return power_laws(x, size) | {"kurtosis": least(size) + np.tanh(100 * (x - 0.5)) ** 2}

    found = scaled(truth, (0.494, 0.507))
    assert (found.transition, found.nu.value is None) == (kind, kind == "first-order")


def test_slopes_that_grow_as_the_volume_mean_first_order():
    found = scaled(lambda x, size: power_laws(x, size ** (2 * 0.7)), (0.499, 0.501), dimension=2, noise=1e-4)
    assert (found.transition, found.nu.value) == ("first-order", None)


def vortex_flow(couplings, size):
    """Kosterlitz's equations, with the next order. They have their transition at 1.1."""

    def flow(_, state):
        x, y, _ = state.reshape(3, -1)
        return np.r_[-(y**2) * (1 + x / 2), -x * y - y**3 / 2, -1 / (4 + 2 * x)]

    start = np.r_[0.35 + 2 * (couplings - 1.1), np.full(len(couplings), 0.35), 0 * couplings]
    x, _, order = solve_ivp(flow, (np.log(4), np.log(size)), start, rtol=1e-9).y[:, -1].reshape(3, -1)
    return {
        "stiffness": 0.636508 + 0.318899 * x,
        "length": 0.750691 + 0.21243 * x,
        "binder": 0.66 + 0.003 * x,
        "order": order,
    }


@pytest.mark.parametrize("limits", [("stiffness", "length"), ("length",), ()])
def test_a_kosterlitz_thouless_transition_gets_its_own_form(limits):
    found = scaled(vortex_flow, (1.05, 1.16), noise=1e-4, dimension=2, model=Model(limits=limits))
    assert (found.transition, found.nu.value, found.verdict) == ("kosterlitz-thouless", None, "ok")
    assert abs(found.critical.value - 1.1) < 3 * found.critical.error < 0.06
    assert "kosterlitz-thouless" in [each.name for each in figures.of_scaling(found)]


@pytest.mark.parametrize(("span", "components"), [((1.4, 1.6), 2), ((1.0, 1.06), 2), ((1.05, 1.16), 3)])
def test_spin_waves_without_their_transition_give_nothing(span, components):
    found = scaled(vortex_flow, span, dimension=2, model=Model(components, ("stiffness", "length")))
    assert (found.critical.value, found.nu.value) == (None, None)
    assert "brackets no transition" in found.reasons[0]


def test_the_limits_are_those_of_gaussian_spin_waves():
    size = 256
    k = 2 * np.pi * np.fft.fftfreq(size)
    laplacian = np.add.outer(2 - 2 * np.cos(k), 2 - 2 * np.cos(k))
    green = np.fft.ifft2(1 / np.where(laplacian > 0, laplacian, np.inf)).real

    def gaussian(g):
        stiffness, turns = (2 + g) / np.pi, np.arange(-2, 3)
        weights = np.exp(-2 * np.pi**2 * stiffness * turns**2)
        weights /= weights.sum()
        winding = weights @ np.cos(2 * np.pi * np.outer(turns, np.arange(size)) / size)
        structure = np.fft.fft2(np.exp(green / stiffness) * np.outer(winding, winding)).real
        length = np.sqrt(structure[0, 0] / structure[1, 0] - 1) / (2 * np.sin(np.pi / size)) / size
        return np.array([stiffness - (2 * np.pi * stiffness) ** 2 * weights @ turns**2, length])

    found = np.transpose([gaussian(0), (gaussian(1e-4) - gaussian(-1e-4)) / 2e-4])
    assert found == pytest.approx(np.array(list(kosterlitz_thouless.LIMITS.values())), abs=5e-5)


def test_independent_stretches_of_a_curve_are_averaged():
    x = np.linspace(0, 1, 9)
    parts = [
        (x, {"y": np.array([x + shift, np.full(9, error)])}) for shift, error in ((0.0, 0.3), (1.0, 0.4))
    ]
    rows = joined_curves(8, parts)["y"].near(0.5)(0.5)
    assert (rows[0], error_of(rows)) == pytest.approx((0.5 + 0.36, 0.24))
