"""What each of the two ranks of `test_process_groups` does."""

import json
import signal
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

import nelsa
from nelsa import toolkit
from nelsa.runtime.process_group import ProcessGroup
from nelsa.runtime.threads import Threads
from nelsa.training.shared_step import SharedStep
from nelsa_training.gradients.reinforce import Reinforce
from toys import ising, phi4, scramble

SEED = 5
GRADIENT_CASES = ["reinforce", "reinforce-alpha", "reparameterization", "path"]
ISING = {"name": "ising", "shape": [4, 4], "beta": 0.5}
FREE = {"name": "phi4", "shape": [4, 3], "mu2": 1, "lam": 0}
FLOW = {"name": "affine-flow", "layers": 2, "hidden": [4]}
RUNS = {
    name: {
        "seed": 1,
        "lattice": lattice,
        "sampler": sampler,
        "train": {"steps": 80, "batch": 128} | train,
        "sample": {"n": 70_000},
    }
    for name, lattice, sampler, train in [
        ("anneal", ISING, "multiscale", {}),
        ("likelihood", ISING, "multiscale", {"gradient": "likelihood"}),
        ("range", ISING, "multiscale", {"strategies": [{"name": "range", "beta": [0.3, 0.6]}]}),
        ("population", ISING, "multiscale", {"strategies": [{"name": "population", "size": 2, "rounds": 1}]}),
        ("symmetrize", ISING, "multiscale", {"strategies": ["symmetrize"]}),
        ("ladder", ISING, "multiscale", {"strategies": ["multicanonical"]}),
        ("multicanonical", ISING, "metropolis", {"strategies": ["multicanonical"], "batch": 2048}),
        ("wolff", ISING, "wolff", {}),
        ("tempering", ISING, {"name": "tempering", "keep_all": True}, {}),
        ("sequential", ISING, "sequential", {}),
        ("path", FREE, FLOW, {"gradient": "path"}),
        ("reparameterization", FREE, FLOW, {"gradient": "reparameterization"}),
    ]
}


def gradient_case(case):
    name, _, alpha = case.partition("-")
    lattice = ising() if name == "reinforce" else phi4()
    with toolkit.seeded_initialisation(0):
        sampler = scramble(
            nelsa.create("sampler", "multiscale" if name == "reinforce" else "affine-flow", lattice=lattice),
            0.02,
        )
    return (
        sampler,
        nelsa.Target.of(lattice),
        nelsa.create("gradient", name, sampler=sampler, **({"alpha": 0.7} if alpha else {})),
    )


def stopped(recipe, out, phase, fraction):
    """Only the leader gets the signal."""

    def observe(progress):
        if processes.is_leader and progress.phase == phase and fraction <= progress.fraction < 1:
            signal.raise_signal(signal.SIGTERM)

    with suppress(nelsa.Interrupted):
        nelsa.run(recipe, out, observer=observe)
    assert not processes.on_leader(lambda: nelsa.open(out).finished)


if __name__ == "__main__":
    processes = ProcessGroup.of_launcher(torch.device("cpu"))
    for case in GRADIENT_CASES:
        sampler, target, gradient = gradient_case(case)
        with Threads(torch.device("cpu"), 1) as threads:
            SharedStep(gradient, processes, threads, SEED).backward(
                target, 64, nelsa.Context(sampler, torch.Generator()), list(sampler.parameters())
            )
        np.save(
            f"{case}-{processes.rank}.npy",
            torch.cat([weight.grad.flatten() for weight in sampler.parameters()]),
        )

    for name, recipe in RUNS.items():
        state = nelsa.run(recipe, f"{name}.h5").model.modules().state_dict().values()
        np.save(
            f"weights-{name}-{processes.rank}.npy",
            torch.cat([torch.zeros(1), *(each.flatten().double() for each in state)]),
        )
    for name in ("path", "likelihood", "wolff", "tempering", "sequential"):
        for phase in ("train", "sample")[name not in ("path", "likelihood") :]:
            stopped(RUNS[name], f"cut-{name}.h5", phase, 0.3)
        nelsa.run(RUNS[name], f"cut-{name}.h5")

    nelsa.run({"lattice": ISING, "sample": {"errors": {"energy": 2e-3}}}, "chosen.h5")

    seen, backward = [], Reinforce.backward
    Reinforce.backward = lambda self, *rest: (
        seen.append(toolkit.draw_seed(rest[2].rng)) or backward(self, *rest)
    )
    short = RUNS["anneal"] | {"train": {"steps": 12}, "sample": {"n": 10}}
    stopped(short, "streams.h5", "train", 0.4)
    nelsa.run(short, "streams.h5")
    Path(f"streams-{processes.rank}.json").write_text(json.dumps(seen))
