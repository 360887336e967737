"""The choice of method, and the remedies. Trials get made-up times, so no test rests on a clock."""

import json
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch

import nelsa
from files import assert_same_run
from nelsa.runs import choice, contenders
from nelsa.runs.job import Job
from nelsa_samplers.chains.samplers import HeatBath
from nelsa_samplers.sequential.plan import Planner
from oracles import assert_agrees, enumerate_ising
from stops import ISING, listing, stop

EXACT = {"energy": enumerate_ising((4, 4), 0.4)["energy"]}


class Plugged(HeatBath):
    pass


@pytest.fixture
def costs(monkeypatch):
    """The seconds of a sample, by the sampler's class. Each trial counts as instant."""
    table, run_trial, look = {}, contenders.run_trial, contenders.Contender.look

    def timed(model, *arguments):
        seconds = table.get(type(model.sampler).__name__, 1.0)
        return run_trial(model, *arguments)._replace(setup_seconds=0, sample_seconds=seconds)

    def instant(self):
        self.allowance = min(self.allowance, 0.25)
        look(self)
        self.spent = 1e-9

    monkeypatch.setattr(contenders, "run_trial", timed)
    monkeypatch.setattr(contenders, "least_seconds", lambda *_: 0)
    monkeypatch.setattr(contenders.Contender, "look", instant)
    monkeypatch.setattr("nelsa.runtime.interrupts.limited_to", lambda _: nullcontext())
    return table


def asking(**errors):
    return {"seed": 1, "lattice": ISING, "sample": {"errors": errors, "reference": False}}


@pytest.mark.thorough
def test_the_quickest_method_wins_even_if_it_is_a_plugin(costs, install, cli):
    install(Plugged, "sampler")
    costs["Plugged"] = 1e-4
    Path("small.toml").write_text("[lattice]\nname = 'ising'\nshape = [4, 4]\nbeta = 0.4\n")
    outcome = cli("run", "small.toml", "--set", "seed=1", "--error", "energy=3e-3", "--json")
    report = json.loads(outcome.out)
    assert (outcome.status, report["method"]) == (0, "plugin")
    assert report["choices"][0]["reason"] in outcome.err
    assert "with 'wolff'" in outcome.err
    assert report["results"][0]["observables"]["energy"]["error"] <= 3e-3


@pytest.mark.thorough
def test_a_chosen_network_keeps_its_training_and_the_stored_recipe_repeats_the_run(costs, monkeypatch):
    costs["Multiscale"] = 1e-6
    run = nelsa.run(asking(energy=3e-3), "chosen.h5")
    assert run.method == "multiscale"
    assert_agrees(run.result, EXACT)
    nelsa.run(run.recipe.model_dump(exclude_none=True), "repeated.h5")
    assert_same_run("chosen.h5", "repeated.h5")


@pytest.mark.thorough
def test_no_chain_is_chosen_for_ln_z(costs):
    costs.update(Wolff=1e-9, Sequential=1e-6)
    assert nelsa.run(asking(log_z=0.01)).method == "sequential"


@pytest.mark.thorough
def test_a_stopped_run_keeps_its_choice(costs):
    costs["Tempering"] = 1e-4
    stop(nelsa.run, asking(energy=3e-3))
    costs["Wolff"] = 1e-9
    assert [each["method"] for each in nelsa.run(asking(energy=3e-3)).choices()] == ["tempering"]
    assert listing() == ["ising.h5"]


@pytest.mark.parametrize("tables", [{"sampler": "multiscale"}, {"train": {"batch": 64}}])
def test_a_named_sampler_or_a_training_setting_keeps_the_network(monkeypatch, tables):
    monkeypatch.setattr(choice, "LONGEST_DEFAULT_SECONDS", 0)
    run = nelsa.run(asking(energy=1e-2) | tables)
    assert (run.method, run.choices()) == ("multiscale", [])


@pytest.mark.parametrize(
    ("limit", "value", "cause"),
    [("LONGEST_DEFAULT_SECONDS", 0, "would train for"), ("FEWEST_EFFECTIVE_IN_A_BATCH", 1e9, "ESS stays")],
)
@pytest.mark.physics
def test_an_unpromising_default_gives_way_to_a_method_with_ln_z(monkeypatch, limit, value, cause):
    monkeypatch.setattr(choice, limit, value)
    run = nelsa.run({"seed": 1, "lattice": ISING, "sample": {"n": 8192, "reference": False}}, checkpoint=0)
    assert (run.method, run.n) == ("sequential", 8192)
    assert cause in run.choices()[0]["reason"]
    assert_agrees(run.result, enumerate_ising((4, 4), 0.4))


def test_a_withheld_default_stays_until_another_method_has_its_samples(costs, monkeypatch):
    class Stuck(nelsa.MarkovChain):
        def update(self, replicas):
            return Still()

    class Still(nelsa.Update):
        def move(self, x, targets, rng):
            return x

    costs["Wolff"] = 1e-5
    monkeypatch.setattr(choice, "LONGEST_PREFERRED_SECONDS", 0)
    monkeypatch.setattr("nelsa_samplers.multiscale.sampler.Multiscale", Stuck)
    recipe = {"seed": 1, "lattice": ISING, "sample": {"n": 4096, "reference": False}}
    assert nelsa.run(recipe | {"sampler": "multiscale"}, "named.h5").result.verdict == "unreliable"
    stop(nelsa.run, recipe, "run.h5", phase="trials")
    before = Path("run.h5").read_bytes()
    stop(nelsa.run, recipe, "run.h5")
    assert Path("run.h5").read_bytes() == before
    run = nelsa.run(recipe, "run.h5")
    assert (run.method, len(run.choices())) == ("wolff", 1)
    assert_agrees(run.result, EXACT)
    assert listing() == ["named.h5", "run.h5"]


def test_too_short_a_chain_is_drawn_again_unless_its_length_was_given(monkeypatch):
    monkeypatch.setattr("nelsa.recipes.assembly._default_samples", lambda _: 100)
    recipe = {"seed": 1, "lattice": ISING, "sampler": "wolff"}
    run = nelsa.run(recipe)
    assert run.remedies() == ["draw"] * len(run.remedies())
    assert run.n == 100 * 4 ** len(run.remedies()) > 100
    assert_agrees(run.result, EXACT)
    assert nelsa.run(recipe | {"sample": {"n": 100}}).result.verdict == "unreliable"


@pytest.mark.thorough
@pytest.mark.parametrize(
    "sample", [pytest.param({"errors": {"log_z": 0.05}}, marks=pytest.mark.physics), {"n": 4096}], ids=str
)
def test_a_chosen_population_keeps_its_plan_and_the_stored_recipe_repeats_the_run(costs, monkeypatch, sample):
    costs["Sequential"], plans, plan = 1e-6, [], Planner.plan
    monkeypatch.setattr(choice, "LONGEST_DEFAULT_SECONDS", 0)
    monkeypatch.setattr(Planner, "plan", lambda *given: plans.append(1) or plan(*given))
    run = nelsa.run({"seed": 1, "lattice": ISING, "sample": sample | {"reference": False}}, "chosen.h5")
    assert (run.method, len(plans)) == ("sequential", 1)
    nelsa.run(run.recipe.model_dump(exclude_none=True), "repeated.h5")
    assert_same_run("chosen.h5", "repeated.h5")


def test_a_density_without_weights_races_as_one_that_draws_at_once():
    for name, settings, kind in (
        ("u1", {}, contenders.Untrained),
        ("schwinger", {"kappa": 0.2}, contenders.Network),
    ):
        table = {"name": name, "shape": [4, 4], "beta": 1} | settings
        job = Job({"lattice": table}, (), torch.device("cpu"), "run")
        lattice = nelsa.create("lattice", name, shape=[4, 4], beta=1, **settings)
        assert {each.name: type(each) for each in choice._contenders(job, lattice, {})}["plaquette"] is kind


def test_a_plugin_density_that_does_not_say_that_it_has_no_weights_can_still_win(costs, install):
    class Uniform(nelsa.Density):
        def sample(self, n, target, rng):
            x = target.lattice.space.random(n, rng)
            return nelsa.Draw(x, self.log_prob(x, target))

        def log_prob(self, x, target):
            return target.lattice.space.log_random(x)

    install(Uniform, "sampler")
    costs["Uniform"] = 1e-7
    run = nelsa.run(asking(energy=1e-2) | {"lattice": ISING | {"beta": 0.05}})
    assert run.method == "plugin"
    assert_agrees(run.result, {"energy": enumerate_ising((4, 4), 0.05)["energy"]})


@pytest.mark.thorough
def test_a_method_is_chosen_for_an_error_on_an_overlap_which_trials_do_not_measure(costs):
    costs["Tempering"] = 1e-6
    glass = {"name": "spin-glass", "shape": [4, 4], "beta": 0.5}
    run = nelsa.run(asking(overlap_squared=3e-3) | {"lattice": glass})
    assert run.method == "tempering"
    assert run.result["overlap_squared"].error <= 3e-3
