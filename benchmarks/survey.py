"""The cost of every installed model, sampler, gradient, estimator and command, and how it grows.

Networks are untrained, which does not change their cost. Arguments pick the parts by their functions' names,
or the samplers of one model by its name.
"""

import contextlib
import itertools
import math
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import nelsa
from common import header, rounded, row, seconds, timed, timed_run, wanted
from nelsa.recipes.registry import components, find
from nelsa.storage.rows import RowWriter

# The couplings, a small shape and a large one. Nothing was tuned to these shapes.
MODELS = {
    "ising": ({"beta": 0.43}, [7, 10], [44, 52]),
    "potts": ({"beta": 1.0, "q": 3}, [7, 10], [22, 26]),
    "clock-model": ({"beta": 1.0, "q": 6}, [7, 10], [22, 26]),
    "spin-glass": ({"beta": 1.0}, [7, 10], [22, 26]),
    "phi4": ({"mu2": -4, "lam": 30}, [7, 10], [22, 26]),
    "xy": ({"beta": 1.0}, [7, 10], [22, 26]),
    "heisenberg": ({"beta": 1.0}, [7, 10], [22, 26]),
    "u1": ({"beta": 3}, [4, 12], [20, 28]),
    "schwinger": ({"beta": 2, "kappa": 0.26}, [8, 4], [20, 12]),
    "yang-mills": ({"N": 3, "beta": 6}, [4, 12], [20, 28]),
}
LEAST_SECONDS = 0.3
NAMES = (f"{number}.h5" for number in itertools.count())


def names(kind):
    return [component.name for component in components(kind)]


def recipe(model, shape, sampler=None, **train):
    lattice = {"name": model, "shape": shape} | MODELS[model][0]
    chosen = {"sampler": sampler} if sampler else {}
    return {"seed": 1, "lattice": lattice, "train": train, "sample": {"reference": False}} | chosen


def untrained(model, shape, sampler=None):
    """A chain's thermalisation is left out."""
    if sampler and issubclass(find("sampler", sampler).load(), nelsa.MarkovChain):
        sampler = {"name": sampler, "thermalization": 16}
    return nelsa.train(recipe(model, shape, sampler, steps=0, grow=0), next(NAMES))


def rate(run):
    """Further samples a second, with measurements and storage. Compiling and tuning are left out."""

    def spent(n):
        return run.sample(n, out="rate.h5", overwrite=True).seconds["sample"]

    n, fixed = 16, min(spent(2), spent(2))
    while (more := spent(n) - fixed) < (least := max(LEAST_SECONDS, fixed)):
        n = math.ceil(n * min(20, 2 * least / max(more, 1e-3)))
    # A larger draw may have been the first to need some kernel.
    return n / more if spent(n) - fixed > more / 2 else rate(run)


def samplers(model):
    """A population's time does not follow from its samples. `methods.py` times it to an error."""
    header("Model", "Sampler", "Small", "Samples/s", "Large", "Samples/s")
    for sampler in names("sampler"):
        if issubclass(find("sampler", sampler).load(), nelsa.PopulationSampler):
            continue
        with contextlib.suppress(nelsa.InputError):
            cells = [
                (" x ".join(map(str, s)), rounded(rate(untrained(model, s, sampler))))
                for s in MODELS[model][1:]
            ]
            row(f"`{model}`", f"`{sampler}`", *itertools.chain(*cells))


def step_seconds(model, shape, sampler, gradient):
    stamps, settings = [], recipe(model, shape, sampler, steps=4, batch=128, gradient=gradient)
    nelsa.train(settings, next(NAMES), observer=lambda _: stamps.append(time.perf_counter()))
    return np.diff(stamps[:4]).min()


def gradients():
    header("Model", "Sampler", "Gradient", "Step of 128, small", "Large")
    pairs = [("ising", "multiscale"), ("ising", "van"), ("phi4", "multiscale"), ("phi4", "affine-flow")]
    for (model, sampler), gradient in itertools.product([*pairs, ("u1", "gauge-flow")], names("gradient")):
        with contextlib.suppress(nelsa.InputError):
            times = [
                f"{rounded(1e3 * step_seconds(model, s, sampler, gradient))} ms" for s in MODELS[model][1:]
            ]
            row(f"`{model}`", f"`{sampler}`", f"`{gradient}`", *times)


def both_ways(title, call, arguments):
    """Times `call(case)`, and the command with that case's `arguments`. The first case also warms up."""
    calls = [seconds(partial(call, case)) for case in (next(iter(arguments)), *arguments)][1:]
    runs = [timed(*each) for each in arguments.values()]
    times = (f"{each:.2g} s" for each in (*calls, *(run.seconds for run in runs)))
    row(title, *times, f"{runs[-1].gigabytes:.2f} GB")


def commands():
    header("Work", "Python, 10^4 samples", "10^6", "Command, 10^4", "10^6", "Memory at 10^6")
    settings, paths = ["lattice.shape=[7,10]", "train.steps=50"], {n: f"{n}.h5" for n in (10**4, 10**6)}
    options = [f"--set={each}" for each in settings]

    def compare(title, call, words, **keywords):
        """`{}` in the command's words stands for the number of samples."""
        both_ways(title, partial(call, **keywords), {n: [word.format(n) for word in words] for n in paths})

    def opened(n):
        return nelsa.open(paths[n])

    def run(n):
        return nelsa.run("ising", paths[n], overrides=[*settings, f"sample.n={n}"], overwrite=True).result

    new = ["--overwrite", "--out"]
    compare("`run`, 50 steps", run, ["run", "ising", *options, "--set=sample.n={}", *new, "{}.h5"])
    compare(
        "`sample`",
        lambda n: opened(n).sample(n, out="more.h5", overwrite=True),
        ["sample", "{}.h5", "-n", "{}", *new, "more.h5"],
    )
    for name in names("estimator"):
        words = ["estimate", "{}.h5", "--estimator", name]
        compare(f"`estimate`, `{name}`", lambda n, name: opened(n).estimate(name), words, name=name)
    compare("`histogram`", lambda n: opened(n).histogram(), ["histogram", "{}.h5"])
    compare("`diagnose`", lambda n: nelsa.diagnose(paths[n]).as_dict(), ["diagnose", "{}.h5"])
    compare(
        "`report`",
        lambda n: nelsa.report(paths[n], "page.html", overwrite=True),
        ["report", "{}.h5", *new, "page.html"],
    )
    for end in ("csv", "json.gz", "npz"):
        compare(
            f"`export`, {end}",
            lambda n, end: nelsa.export(paths[n], f"{n}.{end}", overwrite=True),
            ["export", "{}.h5", *new, f"{{}}.{end}"],
            end=end,
        )
    compare(
        "`import`",
        lambda n: (
            nelsa.import_ensemble("ising", f"{n}.npz", "in.h5", overrides=settings, overwrite=True).result
        ),
        ["import", "ising", "{}.npz", *options, *new, "in.h5"],
    )
    header("Command", "Time")
    scan = ["scan", "ising", *options, "--set=sample.n=1e4", "--over=beta=0.4:0.5:6"]
    for words in (["--help"], ["plugins"], ["describe", "ising"], ["init"], ["new-plugin", "clock"]):
        row(f"`{' '.join(words)}`", f"{timed(*words).seconds:.2g} s")
    row("`train`, 50 steps", f"{timed('train', 'ising', *options, *new, 'trained.h5').seconds:.2g} s")
    row("`scan`, 6 such runs of 10^4 samples", f"{timed(*scan).seconds:.2g} s")


def analyses():
    """Of `wolff`'s samples. The scans have three sizes up to the extent, and three temperatures."""
    header("Work", "Python, 12 x 10, 10^4 samples", "44 x 52, 10^5", "Command, small", "Large", "Memory")
    cases = {"small": ([12, 10], 10**4), "large": ([44, 52], 10**5)}
    for name, (shape, n) in cases.items():
        settings = recipe("ising", shape, "wolff") | {"sample": {"n": n}}
        over = {"beta": [0.435, 0.44, 0.445], "L": [shape[0] * k // 4 for k in (2, 3, 4)]}
        nelsa.scan(settings, over, name)
        nelsa.export(nelsa.run(settings, f"{name}.h5", overrides=["lattice.correlator=true"]), f"{name}.npz")

    def imported(name):
        settings = {"lattice": recipe("ising", cases[name][0])["lattice"]}
        return nelsa.import_ensemble(settings, f"{name}.npz", "in.h5", overwrite=True).result

    works = {
        "correlations {0}.h5": lambda name: nelsa.correlations(f"{name}.h5"),
        "mass {0}.h5": lambda name: nelsa.fit_mass(f"{name}.h5"),
        "estimate {0}.h5 --estimator=cluster": lambda name: nelsa.open(f"{name}.h5").estimate("cluster"),
        "scaling {0} --no-draw": nelsa.scaling,
        "import ising {0}.npz --set=lattice.shape={1} --set=lattice.beta=0.43 --overwrite": imported,
    }
    for words, call in works.items():
        arguments = {name: [word.format(name, cases[name][0]) for word in words.split()] for name in cases}
        both_ways(f"`{words.split()[0]}`", call, arguments)


def volumes():
    header("Ising", "Time for a site of a sample", "Memory")
    for size in (16, 31, 32, 45, 64, 100, 128, 180, 256):
        words = f"ising lattice.shape=[{size},{size}] train.steps=0 train.grow=0 sample.reference=false"
        done = timed_run(f"{words} sample.n={(n := 2**28 // size**2)}")
        cost = 1e9 * done.report["seconds"]["sample"] / (n * size**2)
        row(f"{size} x {size}", f"{cost:.1f} ns", f"{done.gigabytes:.2f} GB")


def counts():
    header("Samples of 2 x 2 sites", "`estimate`", "Memory", "Bytes a sample")
    run = nelsa.train(recipe("ising", [2, 2], steps=50), next(NAMES))
    for power in (6, 7, 8):
        path = run.sample(10**power, out="many.h5", overwrite=True).path
        done = timed("estimate", path, "--json")
        spent, size = done.report["seconds"]["estimate"], path.stat().st_size / 10**power
        row(f"10^{power}", f"{spent:.2g} s", f"{done.gigabytes:.2f} GB", f"{size:.1f}")
    path.unlink()


def storage():
    header("Ising", "Share of the sampling time that is spent writing")
    spent = []

    def clocked(method):
        return lambda *given: spent.append(seconds(lambda: method(*given)))

    RowWriter.add, RowWriter.commit = clocked(RowWriter.add), clocked(RowWriter.commit)
    for size in (8, 16, 64):
        spent.clear()
        whole = untrained("ising", [size, size]).sample(2**27 // size**2).seconds["sample"]
        row(f"{size} x {size}", f"{sum(spent) / whole:.1%}")


if __name__ == "__main__":
    parts = {f"samplers of {model}": partial(samplers, model) for model in MODELS}
    parts |= {part.__name__: part for part in (gradients, commands, analyses, volumes, counts, storage)}
    for title, part in parts.items():
        if wanted(title):
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(Path(folder)):
                part()
