"""The runs that need an H100-class GPU. Arguments pick the cases whose titles contain them.

It takes about 70 minutes. With NeuMC importable, `flow_peers.py` compares flows on the same GPU.
"""

import sys
import tempfile
from pathlib import Path

import torch

import nelsa
from common import header, rounded, row, wanted

CRITICAL = "lattice.beta=0.4406867935 sampler.context=[32,56,64] sampler.hidden=[15,31,47] train.batch=512"
LONG = "train.seconds=590 sample.n=1e5"
# Title; a bundled recipe and its overrides; what is aimed at.
CASES = [
    ("Ising 16 x 16", "ising train.seconds=10 sample.n=1e8", "2e7 samples/s"),
    *(
        (f"Ising {size} x {size}", f"ising lattice.shape=[{size},{size}] {CRITICAL} {LONG}", f"ESS {aim}")
        for size, aim in ((128, 0.95), (180, 0.85), (256, 0.7))
    ),
    *(
        (
            f"phi4 {size} x {size}",
            f"phi4 lattice.shape=[{size},{size}] lattice.lam={lam} {LONG}",
            f"ESS {aim}",
        )
        for size, lam, aim in ((32, 27.432, 0.95), (64, 26.388, 0.8))
    ),
    ("Schwinger 16 x 16", f"schwinger lattice.shape=[16,16] {LONG}", "ESS 0.5"),
    *(
        (f"Agreement, {model} with {sampler}", f"{model} sampler={sampler} train.seconds=20 sample.n=1e4", "")
        for model, samplers in {
            "ising": ("van", "made"),
            "phi4": ("affine-flow", "spline-flow"),
            "xy": ("multiscale", "spline-flow"),
            "u1": ("plaquette", "gauge-flow"),
        }.items()
        for sampler in samplers
    ),
]
RESCORED = 256


@torch.no_grad()
def mean_gap(path):
    """Between the stored log q and the CPU's, with the networks and their inputs in float64."""
    run = nelsa.open(path, "cpu")
    x, log_q = run.ensemble().selection(RESCORED)
    sampler, target = run.model.sampler.double(), run.model.final_target(run.at)
    torch.set_default_dtype(torch.float64)
    try:
        return float((sampler.log_prob(x.double() if x.is_floating_point() else x, target) - log_q).mean())
    finally:
        torch.set_default_dtype(torch.float32)


def main(device="cuda", overrides=()):
    header("Case", "Aim", "Training", "ESS", "Samples/s", "ln Z", "Against exact", "Mean gap in log q")
    for title, words, aim in filter(lambda case: wanted(case[0]), CASES):
        with tempfile.TemporaryDirectory() as folder:
            recipe, *own = words.split()
            run = nelsa.run(recipe, Path(folder, "run.h5"), overrides=[*own, *overrides], device=device)
            log_z, spent = run.result["log_z"], run.seconds
            row(
                title,
                aim,
                f"{spent['train']:.0f} s",
                f"{run.result.diagnostics['ess']:.3f}",
                rounded(run.n / spent["sample"]),
                log_z,
                "" if log_z.pull is None else f"{log_z.pull:+.1f} sigma",
                f"{mean_gap(run.path):.1e}",
            )


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("These runs need a GPU, and torch sees none.")
    main()
