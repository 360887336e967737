"""Sampling rates of `van` and `made` at L = 16, beside peers with networks of the same size.

A peer is measured if its modules are importable: put `src_ising` of wdphy16/stat-mech-van, or
wdphy16/neural-cluster-update, on PYTHONPATH. Their module names clash, so run once for each.
Our rates include log q, measurements and storage; the peers' are for the configurations alone, at the
best of a few batch sizes.
"""

import importlib
import importlib.util
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import torch

import nelsa

SIZE = 16


def our_rate(sampler, n):
    recipe = {
        "lattice": {"name": "ising", "shape": [SIZE, SIZE], "beta": 0.44},
        "sampler": sampler | {"depth": 3, "symmetric": False},
        "train": {"steps": 0},
    }
    with tempfile.TemporaryDirectory() as folder:
        return n / nelsa.train(recipe, Path(folder, "run.h5"), device="cpu").sample(n).seconds["sample"]


def best_rate(draw, batches, repeats=1):
    def rate(batch):
        start = time.perf_counter()
        draw(batch)
        return batch / (time.perf_counter() - start)

    return max(rate(batch) for batch in batches for _ in range(repeats))


def stat_mech_van(module, name, width, kernel, batches):
    sys.argv = [sys.argv[0], "--out_dir", ""]
    network = getattr(importlib.import_module(module), name)(
        L=SIZE,
        net_depth=3,
        net_width=width,
        half_kernel_size=kernel // 2,
        bias=True,
        z2=False,
        res_block=False,
        x_hat_clip=0,
        final_conv=False,
        epsilon=1e-7,
        device="cpu",
    )
    with torch.no_grad():
        return best_rate(network.sample, batches)


def neural_cluster_update(batches):
    settings = f"--L {SIZE} --net_depth 3 --net_width 16 --kernel_size 5 --dilation_step 2 --out_dir unused"
    sys.argv = [sys.argv[0], *settings.split()]
    jax, net, train = (importlib.import_module(name) for name in ("jax", "net", "train"))
    initialise, _, make_cache, apply_cached = net.get_net()
    key, samplers = jax.random.PRNGKey(0), {}
    for batch in batches:
        _, weights = initialise(key, (batch, SIZE, SIZE, 1))
        _, cache = make_cache(weights, jax.numpy.zeros((batch, SIZE, SIZE, 1)), (-1, -1))
        samplers[batch] = partial(train.get_sample_fun(apply_cached, cache), batch, weights, key)
    # The first of the repeats compiles.
    return best_rate(lambda batch: samplers[batch]().block_until_ready(), batches, repeats=3)


# What is compared; our sampler and samples; a module that shows the peer; its rate; the ratio aimed at.
CASES = [
    (
        "stat-mech-van MADE, width 4",
        ({"name": "made", "width": 4}, 300_000),
        "pixelcnn",
        partial(stat_mech_van, "made", "MADE", 4, 1, [256, 1024]),
        100,
    ),
    (
        "stat-mech-van PixelCNN, width 16, kernel 5",
        ({"name": "van", "width": 16, "kernel": 5}, 200_000),
        "pixelcnn",
        partial(stat_mech_van, "pixelcnn", "PixelCNN", 16, 5, [32, 128]),
        100,
    ),
    (
        "stat-mech-van PixelCNN, width 64, kernel 13",
        ({"name": "van", "width": 64, "kernel": 13}, 8192),
        "pixelcnn",
        partial(stat_mech_van, "pixelcnn", "PixelCNN", 64, 13, [8]),
        100,
    ),
    (
        "neural-cluster-update, width 16, kernel 5, dilations 1, 3, 5",
        ({"name": "van", "width": 16, "kernel": 5, "dilation": [1, 3, 5]}, 200_000),
        "sample_ncus",
        partial(neural_cluster_update, [64, 256, 1024]),
        5,
    ),
]

if __name__ == "__main__":
    for title, ours, module, their_rate, target in CASES:
        if importlib.util.find_spec(module) is None:
            print(f"{title}: skipped, as the peer is not importable")
            continue
        rate, theirs = our_rate(*ours), their_rate()
        print(f"{title}: {rate:,.0f}/s against {theirs:,.1f}/s, {rate / theirs:.0f}x (target {target}x)")
