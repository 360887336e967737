"""The figures of docs/gauge-flows.md. Arguments pick among: flow, variance, difference, peer, boundary.

Times are CPU seconds. The peer is used if `snf_code`, of alessandronada/snf_su3, can be imported.
"""

import math
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

import nelsa
from common import header, rounded, row, wanted
from nelsa_samplers.sequential.equilibrium import FromCoupling
from nelsa_samplers.sequential.layers import trained_layers
from nelsa_samplers.sequential.members import Members

SU3 = {"name": "yang-mills", "N": 3, "shape": [4] * 4, "beta": 6.2}
FROM_BETA = 6.0


def spent(work, *arguments):
    start = time.process_time()
    return work(*arguments), time.process_time() - start


def run(recipe, read=lambda run: run.result):
    with tempfile.TemporaryDirectory() as folder:
        return spent(lambda: read(nelsa.run({"seed": 1} | recipe, Path(folder, "run.h5"))))


def flow():
    header("gauge-flow", "ESS", "ln Z", "Seconds")
    for N, beta in [(2, 2.2), (3, 5.0)]:
        lattice = {"name": "yang-mills", "N": N, "shape": [8, 8], "beta": beta}
        result, seconds = run({"lattice": lattice, "sampler": "gauge-flow"})
        row(f"SU({N}), beta {beta}", rounded(result.diagnostics["ess"]), result["log_z"], rounded(seconds))


@torch.no_grad()
def variance(count=512, moves=16):
    header("Layers", "Var log w", "Seconds of a member")
    lattice = nelsa.create("lattice", "yang-mills", N=3, shape=SU3["shape"], beta=SU3["beta"])
    chain, rng = nelsa.create("sampler", "heat-bath", lattice=lattice), torch.Generator().manual_seed(1)
    path = FromCoupling(nelsa.Target.of(lattice), FROM_BETA, rng)
    x = path.begin(count, rng)[0]
    for layers in (None, trained_layers(path, chain, rng)):
        path.layers = layers
        members = Members.of(path, chain.update(count), x, rng)
        log_w, seconds = spent(members.advance, np.linspace(path.first, 1, moves + 1))
        error = np.square(log_w - log_w.mean()).std() / count**0.5
        row(bool(path.layers), f"{log_w.var():.3f} +- {error:.3f}", rounded(seconds / count))


def difference():
    header("Change of ln Z", "Verdict", "Seconds in all")
    sampler = {"name": "sequential", "from_beta": FROM_BETA, "layers": True, "population": 16, "moves": 32}
    result, seconds = run({"lattice": SU3, "sampler": sampler, "sample": {"n": 1024}}, nelsa.log_z_change)
    row(result["log_z_change"], result.verdict, rounded(seconds))


@torch.no_grad()
def peer(batch=8, batches=4, steps=4):
    """With its default settings. Its layers get the rho of ours, and so are not charged for any training."""
    if not find_spec("snf_code"):
        print("\nsnf_su3 cannot be imported, and is skipped.")
        return
    from snf_code import distributions, flow, montecarlo, utils

    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    sites, action, mask = SU3["shape"], distributions.S_SUN(4, 3), utils.create_mask(4, 4, 4)
    shape, betas = (batch, 4, *sites, 3), torch.linspace(FROM_BETA, SU3["beta"], steps + 1)[1:]
    update = montecarlo.init_hb(3, mask, 4, 1, (batch, 18, 4, *sites), shape)
    prior = distributions.PriorSUN(shape, action, FROM_BETA, update, 50, 2, "cpu")
    roots = [torch.full((1, 8, 4), math.sqrt(0.003 / steps)) for _ in betas]
    flows = {
        "plain": flow.make_NED(betas, action, update, "cpu"),
        "layers": flow.make_SNF(
            betas, action, update, 3, mask, 4, (batch, *sites, 9, 9), 0, (1, 8, 4), roots, "cpu"
        ),
    }
    x, works, seconds = prior()[0], {name: [] for name in flows}, dict.fromkeys(flows, 0.0)
    for _ in range(batches):
        (x, start), drawing = spent(prior, x)
        for name, each in flows.items():
            found, annealing = spent(each, x.clone(), start)
            works[name].append(found[1])
            seconds[name] += (drawing + annealing) / (batch * batches)
    header("snf_su3", "Var log w", "Seconds of a sample", "Least seconds to an error of 0.01")
    for name, parts in works.items():
        spread = float(torch.cat(parts).var())
        row(name, *map(rounded, (spread, seconds[name], math.expm1(spread) * seconds[name] / 0.01**2)))
    torch.set_default_dtype(torch.float32)


def boundary():
    header("U(1), 16 x 16, beta 12", "charge_squared", "Verdict", "Seconds")
    lattice = {"name": "u1", "shape": [16, 16], "beta": 12.0}
    for sampler in ({"name": "heat-bath"}, {"name": "sequential", "defect": 2}):
        result, seconds = run({"lattice": lattice, "sampler": sampler, "sample": {"n": 16384}})
        row(sampler["name"], found := result["charge_squared"], result.verdict, rounded(seconds))
    print(f"\nThe exact value is {found.exact:.5f}.")


if __name__ == "__main__":
    for case in (variance, peer, difference, boundary, flow):
        if wanted(case.__name__):
            case()
