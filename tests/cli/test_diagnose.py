import inspect
import json
import math
from pathlib import Path

import numpy as np
import pytest
from arviz_stats.base import array_stats

import nelsa
from nelsa import toolkit
from nelsa_samplers.multiscale.sampler import Multiscale
from oracles import all_configurations, assert_agrees, enumerate_ising


@pytest.mark.parametrize("b", [0.8, 1.5, 2.5, 4.0])
def test_the_interval_of_b_covers_it_as_often_as_it_claims(b):
    random, covered, shifted = np.random.default_rng(0), [], []
    for _ in range(500):
        weights = toolkit.WeightSummary(10_000)
        weights.add(random.exponential(1 / b, 10_000))
        found = weights.assess().diagnostics
        low, high = found["pareto_b_low"], found["pareto_b_high"] or math.inf
        covered.append(low < b < high)
        shifted.append(low < 0.7 * b < high)
    assert abs(np.mean(covered) - 0.95) < 3.5 * (0.95 * 0.05 / 500) ** 0.5
    assert np.mean(shifted) < 0.8


def test_the_error_of_the_ess_is_its_scatter():
    random, pulls = np.random.default_rng(0), []
    for _ in range(400):
        weights = toolkit.WeightSummary(20_000)
        weights.add(random.normal(0, 0.5, 20_000))
        found = weights.assess().diagnostics
        pulls.append((found["ess"] - math.exp(-0.25)) / found["ess_error"])
    assert abs(np.std(pulls) - 1) < 4 / 800**0.5


@pytest.mark.sweep
@pytest.mark.parametrize(("b", "status"), [(0.8, 3), (4.0, 0)])
def test_anyone_s_log_weights(cli, b, status):
    log_w = 1e4 + np.random.default_rng(0).exponential(1 / b, 40_000)
    np.savez("weights.npz", log_w=log_w)
    outcome = cli("diagnose", "weights.npz", "--json", "--smoothed", "smooth.npz", "--figures", "figures")
    (result,), (expected, k) = outcome.results, array_stats.psislw(-log_w)
    assert outcome.status == status
    assert result["diagnostics"]["pareto_k"] == pytest.approx(float(k), abs=1e-6)
    assert np.load("smooth.npz")["log_w"] == pytest.approx(expected, abs=1e-6)
    assert result["tail_is_stable"]
    assert sorted(path.name for path in Path("figures").iterdir()) == [
        f"{name}.{form}" for name in ("support", "weight_tail") for form in ("csv", "pdf", "png", "svg")
    ]
    assert "95% interval of b" in cli("diagnose", "weights.npz").out


def test_a_tail_that_is_no_single_power_law_is_unstable():
    random = np.random.default_rng(0)
    np.save("weights.npy", np.append(random.exponential(0.05, 200_000), random.exponential(0.9, 150)))
    assert nelsa.diagnose("weights.npy").tail_is_stable is False


@pytest.mark.parametrize(
    "log_w", [np.zeros(500), np.append(np.zeros(500), -np.inf), np.repeat([0.0, -3.0], 400)]
)
def test_weights_of_few_values_are_healthy(cli, log_w):
    np.save("weights.npy", log_w)
    assert (
        cli(
            "diagnose", "weights.npy", "--figures", "figures", "--format", "svg", "--smoothed", "smooth.npz"
        ).status
        == 0
    )


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"logw": np.zeros(9)}, "Did you mean 'logw'"),
        ({"log_w": np.zeros((9, 2))}, "one number for each sample"),
        ({"log_w": [0, np.nan, 1]}, "log weight 1 is nan"),
        ({"log_w": np.zeros(0)}, "fewer than two"),
        ({"log_w": np.array([{}], object)}, "unpickles nothing"),
    ],
)
def test_bad_weights_get_one_message(cli, arrays, message):
    np.savez("weights.npz", **arrays)
    outcome = cli("diagnose", "weights.npz")
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert message in outcome.err


def test_a_reference_gives_the_ess_from_p_the_covered_share_and_the_support(cli, make_run):
    run = make_run(train={"steps": 40}, sample={"n": 200_000})
    chain = make_run(sampler="wolff", sample={"n": 100_000})
    target, every = nelsa.Target.of(run.lattice), all_configurations((4, 4))
    log_p = (-target.action(run.lattice.terms(every))).log_softmax(0)
    ratios = (log_p - run.model.sampler.log_prob(every, target).detach()).exp()
    (result,) = cli("diagnose", run.path, "--reference", chain.path, "--json").results
    found = result["diagnostics"]
    assert found["ess_from_p"] == pytest.approx(
        1 / float(log_p.exp() @ ratios), rel=4 * found["covered_share_error"]
    )
    assert abs(found["covered_share"] - 1) < 4 * found["covered_share_error"] < 0.2
    for row in result["support"][1:]:
        share = float(log_p.exp() @ (ratios < 1 / row["eps"]).double())
        assert (row["from_q"], row["from_p"]) == pytest.approx((share, share), abs=4 * 0.004)
    for wrong in (run, make_run(sampler="wolff", lattice={"beta": 0.3})):
        assert cli("diagnose", run.path, "--reference", wrong.path).status == 2


def collapse(monkeypatch):
    """Makes every new multiscale network keep its first spin up, whatever it learns."""
    build = Multiscale.__init__

    def collapsed(self, *arguments, **settings):
        build(self, *arguments, **settings)
        self.bands[0].own_first.data[0, 0, -1] = 500

    collapsed.__signature__, collapsed.__annotations__ = inspect.signature(build), build.__annotations__
    monkeypatch.setattr(Multiscale, "__init__", collapsed)


@pytest.mark.sweep
@pytest.mark.parametrize("h", [0.0, 0.01])
def test_a_default_run_builds_in_the_symmetry_that_it_dropped(monkeypatch, cli, h):
    collapse(monkeypatch)
    model = {"shape": [4, 4], "beta": 0.9, "h": h}
    recipe = {
        "seed": 1,
        "lattice": {"name": "ising", **model},
        "sampler": {"name": "multiscale", "symmetric": False},
        "sample": {"n": 20_000},
    }
    fixed = nelsa.run(recipe | {"train": {"steps": 200}})
    assert (fixed.result.verdict, fixed.remedies()) == ("unreliable", [])
    chain = nelsa.run(recipe | {"sampler": "wolff"})
    share = nelsa.diagnose(fixed, reference=chain).result.diagnostics
    assert (
        abs(share["covered_share"] - 1 / (1 + math.exp(-2 * 0.9 * 16 * h)))
        < 4 * share["covered_share_error"]
        < 0.2
    )
    run = nelsa.open(nelsa.run(recipe).path)
    assert run.remedies() == ["flip"]
    assert_agrees(run.sample(20_000).result, enumerate_ising(**model))


@pytest.mark.thorough
def test_a_default_run_trains_on_before_it_gives_up(monkeypatch, cli):
    for steps, status, rounds in ((45, 0, range(1, 3)), (1, 3, [2])):
        monkeypatch.setattr(
            Multiscale,
            "default_training",
            lambda _, steps=steps: {"steps": steps, "batch": 128, "learning_rate": 0.01},
        )
        outcome = cli("run", "ising", "--set=sample.n=2000", "--json")
        remedies = nelsa.open(json.loads(outcome.out)["files"][0]).remedies()
        assert outcome.status == status
        assert outcome.err.count("Training on") == remedies.count("train") in rounds


@pytest.mark.thorough
def test_one_observable_is_withheld_for_its_own_tail_while_the_rest_stand(make_run):
    run = make_run(
        lattice={"name": "phi4", "shape": [2, 2], "mu2": 1, "lam": 0},
        train={"steps": 150},
        sample={"n": 50_000},
    )

    def observe(x):
        size = x[:, 0, 0].abs()
        return {"tame": size, "wide": size**-0.6, "wild": size**-1.2}

    result = run.measure(
        observe, lambda means: {"mixed": means["tame"] + means["wild"], "log_z": means["log_z"]}
    )
    assert result.verdict == "ok"
    assert [name for name, each in result.observables.items() if each.value is None] == ["wild", "mixed"]
    assert "Pareto tail" in result["wild"].reason
    assert result["tame"].reason is None
    variance = run.result["field_squared"].exact
    assert_agrees(result, {"wide": (2 * variance) ** -0.3 * math.gamma(0.2) / math.pi**0.5})
