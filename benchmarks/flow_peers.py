"""Flows and the fermion action beside NeuMC's (nmcmc/neumc), on its own architectures.

NeuMC is measured if `neumc` is importable. A training step includes the optimiser. NeuMC's sampling leaves
out the action; ours includes measurements and storage. Arguments pick the cases whose titles contain them.
The flows run on a GPU if there is one; the fermion action always runs on the CPU.
"""

import importlib.util
import tempfile
import time
from functools import partial
from pathlib import Path

import torch

import common
import nelsa
from nelsa.runtime.threads import Threads

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PHI4 = {"name": "phi4", "shape": [16, 16], "mu2": -4, "lam": 27}
AFFINE = {"name": "affine-flow", "layers": 16, "hidden": [16, 16, 16], "symmetric": False, "fourier": False}
U1 = {"name": "u1", "shape": [8, 8], "beta": 2}
U1_FLOW = {"name": "gauge-flow", "layers": 16, "hidden": [32, 32], "bins": 8}
SCHWINGER = U1 | {"name": "schwinger", "kappa": 0.276}
SCHWINGER_FLOW = U1_FLOW | {
    "layers": 48,
    "hidden": [64, 64],
    "dilation": [1, 2, 3],
    "mask": "sparse",
    "rectangles": True,
}
THEIR_ESTIMATORS = {"reparameterization": "RT", "reinforce": "REINFORCE", "path": "PathGradient"}


def seconds(work):
    return common.seconds(lambda: (work(), settled()))


def settled():
    """The time, once the device has caught up."""
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def their_flow(model, flow):
    """NeuMC's prior, layers and action for one of our recipes."""
    import neumc

    shape = tuple(model["shape"])
    if model["name"] == "phi4":
        masks = neumc.nf.scalar_masks.checkerboard_masks_gen(shape, device=DEVICE)
        layers = neumc.nf.affine_cpl.make_scalar_affine_layers(
            lattice_shape=shape,
            n_layers=flow["layers"],
            masks=masks,
            hidden_channels=flow["hidden"],
            kernel_size=3,
            device=DEVICE,
        )
        prior = neumc.nf.prior.SimpleNormal(torch.zeros(shape), torch.ones(shape), device=DEVICE)
        return prior, layers, neumc.physics.phi4.ScalarPhi4Action(model["mu2"], model["lam"])
    settings = {
        "lattice_shape": shape,
        "n_layers": flow["layers"],
        "float_dtype": torch.float32,
        "coupling": "cs",
    }
    settings |= {"n_knots": flow["bins"] + 1, "masking": "2x1" if flow.get("rectangles") else "u1"}
    settings["nn"] = {
        "hidden_channels": flow["hidden"],
        "kernel_size": 3,
        "dilation": flow.get("dilation", 1),
    }
    built = neumc.nf.u1_model_asm.assemble_model_from_dict(settings, DEVICE)
    if "kappa" in model:
        return (
            built["prior"],
            built["layers"],
            neumc.physics.schwinger.QEDAction(model["beta"], model["kappa"]),
        )
    return built["prior"], built["layers"], neumc.physics.u1.U1GaugeAction(model["beta"])


def our_step(model, flow, gradient, batch):
    stamps = []
    with tempfile.TemporaryDirectory() as folder:
        recipe = {
            "lattice": model,
            "sampler": flow,
            "train": {"steps": 20, "gradient": gradient, "batch": batch, "learning_rate": 1e-3},
        }
        nelsa.train(
            recipe,
            Path(folder, "run.h5"),
            device=DEVICE,
            observer=lambda _: stamps.append(settled()),
        )
    # The last ten steps, with the one in ten that renews the optimiser's bases.
    return (stamps[19] - stamps[9]) / 10


def their_step(model, flow, gradient, batch):
    from neumc.training import gradient_estimator

    prior, layers, action = their_flow(model, flow)
    estimator = getattr(gradient_estimator, f"{THEIR_ESTIMATORS[gradient]}Estimator")(prior, layers, action)
    optimizer = torch.optim.Adam(layers.parameters(), lr=1e-4)
    return min(
        seconds(lambda: (optimizer.zero_grad(), estimator.step(batch), optimizer.step())) for _ in range(4)
    )


def our_sample(model, flow, _):
    with tempfile.TemporaryDirectory() as folder:
        recipe = {"lattice": model, "sampler": flow, "train": {"steps": 0}}
        run = nelsa.train(recipe, Path(folder, "run.h5"), device=DEVICE)
        return min(run.sample(2**14, out=Path(folder, f"{k}.h5")).seconds["sample"] for k in range(3)) / 2**14


@torch.no_grad()
def their_sample(model, flow, batches):
    prior, layers, _ = their_flow(model, flow)

    def draw(n):
        return [layers.sample(prior, n) for _ in range(4096 // n)]

    return min(seconds(partial(draw, n)) / 4096 for n in batches for _ in range(3))


def our_action(size):
    lattice = nelsa.create("lattice", "schwinger", shape=[size, size], beta=2, kappa=0.276)
    n = max(4, 2**21 // size**3)
    batches = [torch.randn(n, 2, size, size, dtype=torch.float64)] * 8
    with Threads(torch.device("cpu"), 4) as threads:
        return min(seconds(lambda: list(threads.map(lattice.terms, batches))) for _ in range(3)) / (8 * n)


def their_action(size):
    from neumc.physics.schwinger import Dirac

    def log_det(links):
        return torch.logdet(Dirac(links, 0.276, "cpu", float_dtype=torch.complex128))

    counts = {8: (256, 1024), 16: (32, 128), 32: (4,)}[size]
    return min(
        seconds(partial(log_det, torch.randn(n, 2, size, size).double())) / n
        for n in counts
        for _ in range(2)
    )


# Title; our timer and theirs; their arguments; the ratio aimed at.
CASES = [
    ("phi4 sampling, at NeuMC's own batch of 1024", our_sample, their_sample, (PHI4, AFFINE, [1024]), 2),
    (
        "phi4 sampling, at the batch best for NeuMC",
        our_sample,
        their_sample,
        (PHI4, AFFINE, [64, 128, 256]),
        2,
    ),
    *(
        (f"phi4 step, {name}", our_step, their_step, (PHI4, AFFINE, name, 256), 2)
        for name in THEIR_ESTIMATORS
    ),
    ("u1 step, reparameterization", our_step, their_step, (U1, U1_FLOW, "reparameterization", 256), 2),
    ("schwinger step, reinforce", our_step, their_step, (SCHWINGER, SCHWINGER_FLOW, "reinforce", 64), 2),
    *(
        (f"fermion action, L = {size}", our_action, their_action, (size,), aim)
        for size, aim in ((8, 4), (16, 8), (32, 30))
    ),
    ("fermion action, L = 64", our_action, None, (64,), None),
]

if __name__ == "__main__":
    importable = importlib.util.find_spec("neumc") is not None
    for title, ours, theirs, arguments, aim in CASES:
        if not common.wanted(title):
            continue
        our_time = ours(*arguments)
        comparison = "" if importable else "; NeuMC skipped, as it is not importable"
        if importable and theirs:
            their_time = theirs(*arguments)
            comparison = f" against {1e3 * their_time:.4g} ms, {their_time / our_time:.1f}x (target {aim}x)"
        print(f"{title}: {1e3 * our_time:.4g} ms{comparison}", flush=True)
