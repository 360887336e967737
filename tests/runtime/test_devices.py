"""The code that is meant for a GPU, run on one if there is one, and otherwise against a stand-in."""

import contextlib

import pytest
import torch

import nelsa
import pretend_gpu
from nelsa.runtime import graphs
from nelsa.runtime.devices import choose_device
from nelsa.runtime.process_group import ProcessGroup
from nelsa.runtime.streams import generator
from nelsa.sampling.replayed import ReplayedDraws
from nelsa.training.guard import Guard
from nelsa_models.phi4 import Phi4
from oracles import assert_agrees

ISING = {"name": "ising", "shape": [4, 4], "beta": 0.4}
PHI4 = {"name": "phi4", "shape": [4, 4], "mu2": 1, "lam": 2}
XY = {"name": "xy", "shape": [4, 4], "beta": 0.5}
U1 = {"name": "u1", "shape": [4, 4], "beta": 0.5}
SCHWINGER = U1 | {"name": "schwinger", "kappa": 0.2}
SMALL = {"layers": 2, "hidden": [4, 4]}
NETWORKS = {
    "ising": (ISING, "multiscale", {}),
    "field": (ISING | {"h": 0.1, "shape": [3, 5]}, "multiscale", {}),
    "potts": (ISING | {"name": "potts", "q": 3}, "multiscale", {}),
    "glass": (ISING | {"name": "spin-glass", "beta": 1.5}, "multiscale", {}),
    "van": (ISING, "van", {}),
    "made": (ISING, "made", {"gradient": "likelihood"}),
    "shifted": (ISING, "multiscale", {"gradient": "shifted"}),
    "grow": (ISING, "multiscale", {"grow": 1}),
    "range": (ISING, "multiscale", {"strategies": [{"name": "range", "beta": [0.1, 0.5]}]}),
    **{
        name: (ISING, "made", {"strategies": [name]})
        for name in ("population", "symmetrize", "multicanonical")
    },
    "phi4": (PHI4, "multiscale", {}),
    "vectors": (PHI4 | {"components": 2}, "multiscale", {}),
    "xy": (XY, "multiscale", {}),
    "affine": (PHI4, {"name": "affine-flow"} | SMALL, {}),
    "spline": (PHI4, {"name": "spline-flow"} | SMALL, {"gradient": "likelihood"}),
    "circular": (XY, {"name": "spline-flow"} | SMALL, {"gradient": "reparameterization"}),
    "u1": (U1, "plaquette", {"steps": 0}),
    "ncp": (U1, {"name": "gauge-flow", "coupling": "ncp", "hidden": [4]}, {}),
    "schwinger": (SCHWINGER, "plaquette", {}),
    "fermion flow": (SCHWINGER, {"name": "gauge-flow", "hidden": [4]}, {"gradient": "path"}),
}


@pytest.fixture(autouse=True)
def _small_lattices_are_shifted(monkeypatch):
    monkeypatch.setattr("nelsa_training.gradients.shifted.LARGEST_SHARE", 1)
    monkeypatch.setattr("nelsa_training.gradients.shifted.COPIED_SHARE", 1)


@pytest.fixture
def gpu(monkeypatch):
    return pretend_gpu.install(monkeypatch)


@pytest.fixture
def any_gpu(monkeypatch):
    return contextlib.nullcontext() if torch.cuda.is_available() else pretend_gpu.install(monkeypatch)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(3),
        lambda x: (2 * x).numpy(),
        lambda x: torch.ones(3)[x.long()],
        lambda x: torch.rand(3, generator=torch.Generator(x.device)),
    ],
)
def test_the_stand_in_refuses_what_cuda_would(gpu, mistake):
    with gpu:
        mistake(torch.ones(3))
        with pytest.raises((RuntimeError, TypeError), match=r"device|GPU"):
            mistake(torch.ones(3).to("cuda"))


@pytest.mark.parametrize("case", NETWORKS)
@pytest.mark.physics
def test_networks_keep_to_their_device_and_the_cpu_scores_their_draws_alike(any_gpu, case):
    lattice, sampler, train = NETWORKS[case]
    recipe = {"seed": 1, "lattice": lattice, "sampler": sampler, "train": {"steps": 3, "batch": 16} | train}
    with any_gpu:
        run = nelsa.run(recipe | {"sample": {"n": 300}}, "run.h5", device="cuda")
        assert all(each.is_cuda for each in run.model.sampler.state_dict().values())
        assert run.sample(100).estimate(unchecked=True).n == 400
    model = nelsa.open("run.h5", "cpu").model
    x, log_q = run.ensemble().selection(50)
    assert torch.allclose(model.sampler.log_prob(x, model.final_target(run.at)), log_q, atol=1e-3, rtol=0)


@pytest.fixture
def replays(monkeypatch):
    """Lists the result of each replay. Graphs are captured at the second call, and checked at 4, 8, ..."""
    results, replay = [], graphs._Graph.replay
    monkeypatch.setattr(graphs, "CAPTURING_CALL", 2)
    monkeypatch.setattr(graphs._Graph, "replay", lambda *given: results.append(replay(*given)) or results[-1])
    return results


@pytest.mark.sweep
@pytest.mark.parametrize(
    "case",
    [
        "ising",
        "phi4",
        *(
            pytest.param(each, marks=pytest.mark.physics)
            for each in (
                "field",
                "potts",
                "glass",
                "shifted",
                "van",
                "symmetrize",
                "vectors",
                "xy",
                "affine",
                "circular",
                "ncp",
            )
        ),
    ],
)
def test_a_replayed_step_never_waits_and_trains_as_an_eager_one_does(any_gpu, replays, monkeypatch, case):
    lattice, sampler, train = NETWORKS[case]
    # The stand-in is off within `backward`, where a whole block of lanes would go to the flows' CPU kernels.
    recipe = {"seed": 1, "lattice": lattice, "sampler": sampler, "train": {"steps": 6, "batch": 12} | train}

    def forbid_waiting_in_the_last_step(progress):
        torch.cuda.set_sync_debug_mode("error" if progress.fraction == 4 / 6 else "default")
        if progress.fraction == 4 / 6:
            replays.clear()

    with any_gpu:
        try:
            replayed = nelsa.train(recipe, "a.h5", device="cuda", observer=forbid_waiting_in_the_last_step)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        # The gradient's graph gives a tuple, and those of the optimiser a tensor.
        assert {type(each) for each in replays} == {tuple, torch.Tensor}
        monkeypatch.setattr(graphs, "CAPTURING_CALL", 100)
        monkeypatch.setattr("nelsa.training.loop.DeviceGuard", Guard)
        eager = nelsa.train(recipe, "b.h5", device="cuda")
        weights = [each.model.sampler.state_dict().values() for each in (replayed, eager)]
        assert all(map(torch.equal, *weights, strict=True))
    assert list(replayed.history()["mean_log_w"]) == list(eager.history()["mean_log_w"])


@pytest.mark.parametrize("flaw", [None, "waits", "changes"])
def test_only_work_that_a_graph_repeats_exactly_is_replayed(any_gpu, replays, flaw):
    def results(wanted):
        total = torch.zeros(3, device="cuda")
        replay, found = graphs.Replay(pretend_gpu.GPU, wanted, [total]), []
        for step in range(6):
            factor = 2 if flaw == "changes" and step >= 3 else 1

            def work(rng, factor=factor):
                total.add_(factor * torch.rand(3, generator=rng, device="cuda"))
                return total * (total.sum().item() if flaw == "waits" else 2)

            found.append(replay(work, generator(step, "cuda")).tolist())
        return found, replay.active

    with any_gpu:
        assert results(True) == (results(False)[0], flaw is None)


def test_replayed_draws_are_the_eager_ones_even_when_the_host_must_help(any_gpu, replays, monkeypatch):
    # So a site fails about once in 30 draws.
    monkeypatch.setattr("nelsa_samplers.multiscale.quartic.MOST_PROPOSALS", 2)
    with any_gpu, torch.no_grad():
        lattice = Phi4(shape=[4, 4], mu2=1, lam=2)
        sampler = nelsa.create("sampler", "multiscale", lattice=lattice).to("cuda")
        target = nelsa.Target.of(lattice.to("cuda"))
        draws = ReplayedDraws(sampler, target, 100, pretend_gpu.GPU)
        for seed in range(8):
            ours, eager = (
                draws.sample(2, generator(seed, "cuda")),
                sampler.sample(2, target, generator(seed, "cuda")),
            )
            assert all(map(torch.equal, ours, eager, strict=True))
    assert replays


def test_steps_that_fail_on_the_device_are_undone_and_stop_the_training(any_gpu):
    class Ruin(nelsa.Strategy):
        replayable = True

        @torch.no_grad()
        def update(self, batch, target, context):
            if context.step == 2:
                context.sampler.weight.fill_(torch.nan)

    class Shifted(nelsa.Density):
        replayable = True

        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1, device="cuda"))

        def sample(self, n, target, rng):
            x = torch.randn(n, 4, 4, generator=rng, device="cuda") + self.weight
            return nelsa.Draw(x, self.log_prob(x, target))

        def log_prob(self, x, target):
            return -(x - self.weight).square().sum((1, 2)).double() / 2

    with any_gpu:
        sampler, target = Shifted(), nelsa.Target.of(Phi4(shape=[4, 4], mu2=1, lam=2).to("cuda"))
        gradient, rng = nelsa.create("gradient", "reinforce", sampler=sampler), generator(0, "cuda")
        history = nelsa.fit(sampler, target, gradient, rng, strategies=[Ruin()], steps=6)
        assert list(history["step"]) == [1, 2, 4, 5, 6]
        assert 0.9 < (trained := sampler.weight.item()) < 1
        with pytest.raises(nelsa.RunError, match="The action was not finite for 21 steps"):
            nelsa.fit(sampler, nelsa.Target(target.lattice, target.at, torch.nan), gradient, rng, steps=60)
        assert sampler.weight.item() == trained


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("lattice", "sampler"),
    [
        (ISING, "wolff"),
        (ISING, "tempering"),
        (PHI4 | {"lam": 0}, "hmc"),
        (U1, "metropolis"),
        (ISING, "sequential"),
    ],
)
def test_chains_hand_their_samples_to_the_device(any_gpu, lattice, sampler):
    with any_gpu:
        recipe = {"seed": 1, "lattice": lattice, "sampler": sampler, "sample": {"n": 5000}}
        result = nelsa.run(recipe, device="cuda").result
    name = next(name for name in ("energy", "field_squared", "plaquette") if name in result.observables)
    assert_agrees(result, {name: result[name].exact})


def test_an_estimator_checks_a_model_on_the_host(any_gpu, monkeypatch):
    devices = set()
    monkeypatch.setattr(
        nelsa.Estimator,
        "check_run",
        lambda _, target, __: devices.update(x.is_cpu for x in target.lattice.buffers()),
    )
    with any_gpu:
        nelsa.train({"lattice": ISING | {"name": "spin-glass"}, "train": {"steps": 0}}, device="cuda")
    assert devices == {True}


@pytest.mark.parametrize(
    ("capability", "usable"),
    [((6, 1), False), ((7, 0), False), ((8, 9), True), ((11, 0), False), ((13, 0), True)],
)
def test_a_gpu_that_torch_has_no_code_for_is_passed_over_or_refused(monkeypatch, caplog, capability, usable):
    pretend_gpu.install(monkeypatch, capability=capability)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert choose_device("auto").type == ("cuda" if usable else "cpu")
    assert ("so the CPU is used" in caplog.text) != usable
    if not usable:
        with pytest.raises(nelsa.InputError, match=r"no code for the Pretend GPU \(sm_\d+\).*--device cpu"):
            choose_device("cuda")


def join(monkeypatch, places):
    """As rank 0 of processes at these (host, GPU). The group is formed already, and nothing is sent."""

    def gather(values, own):
        values[:] = [(own[0] if host == "here" else host, f"GPU-{gpu}") for host, gpu in places]

    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_rank", lambda: 0)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: len(places))
    monkeypatch.setattr(torch.distributed, "all_gather_object", gather)
    return ProcessGroup.of_launcher(pretend_gpu.GPU)


def test_ranks_that_share_a_gpu_are_refused(gpu, monkeypatch):
    assert join(monkeypatch, [("here", 0), ("here", 1), ("other", 2)]) == ProcessGroup(0, 3)
    with pytest.raises(nelsa.InputError, match="3 processes on other share 2 GPUs"):
        join(monkeypatch, [("here", 0), ("other", 1), ("other", 2), ("other", 1)])


def test_only_tensors_on_the_cpu_are_pickled_for_other_ranks(gpu, monkeypatch):
    sent = []
    monkeypatch.setattr(torch.distributed, "all_gather_object", lambda values, own: sent.append(own))
    with gpu:
        x = torch.arange(3.0).to("cuda")
        ProcessGroup(0, 2).gather([nelsa.Batch({"bonds": x}, 2 * x, True), {"chain": (x, 5)}])
        ((batch, snapshot),) = sent
        tensors = batch.terms["bonds"], batch.log_w, snapshot["chain"][0]
        assert [each.is_cuda for each in (x, *tensors)] == [True, False, False, False]
    assert [each.tolist() for each in tensors] == [[0, 1, 2], [0, 2, 4], [0, 1, 2]]
    assert (batch.from_target, snapshot["chain"][1]) == (True, 5)


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (RuntimeError("[pair.cc:534] Connection closed by peer [127.0.0.1]:5"), "has lost contact"),
        (
            RuntimeError("NCCL error: unhandled system error\nLast error: no /dev/shm"),
            "exchange .* no /dev/shm",
        ),
        (
            torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"),
            "^The GPU's memory ran out",
        ),
    ],
)
def test_a_failed_exchange_is_reported_by_its_cause(monkeypatch, error, message):
    def fail(*_):
        raise error

    monkeypatch.setattr(torch.distributed, "all_reduce", fail)
    with pytest.raises(nelsa.RunError, match=message):
        ProcessGroup(0, 2).sum_in_place([torch.ones(2)])
