"""The default samplers through the command: their quality, rate and memory, and a race with Markov chains.

Run it with nothing else on the machine. Arguments pick the cases whose titles contain them.
"""

import statistics
from collections import Counter
from typing import NamedTuple

from common import header, rounded, row, timed_run, wanted


class Case(NamedTuple):
    title: str
    #: A bundled recipe and its overrides.
    words: str
    least_ess: float
    #: The observable that is raced for, the error to reach, and each chain with its number of samples.
    race: tuple[str, float, dict[str, float]] | None = None


def ising(shape, seconds, n, least_ess, more="", race=None):
    words = f"ising lattice.shape=[{shape.replace(' x ', ',')}] train.seconds={seconds} sample.n={n} {more}"
    return Case(f"Ising {shape}, {seconds} s", words, least_ess, race)


CRITICAL = "lattice.beta=0.4406867935"
SEEDS = (1, 2, 3)
LARGE_WOLFF = "2,000 samples of `wolff`, critical Ising 256 x 256"
CASES = [
    Case("Ising 16 x 16, the demo", "ising", 0.99, ("energy", 1e-4, {"wolff": 5e5})),
    ising("16 x 16", 4.2, 1e6, 0.9979),
    ising("32 x 32", 5.6, 4e5, 0.976),
    ising("64 x 64", 22.5, 1e5, 0.883, race=("energy", 1e-4, {"wolff": 5e4})),
    *(
        Case(f"Ising {k} x {k}, critical", f"ising lattice.shape=[{k},{k}] {CRITICAL} sample.n={n}", aim)
        for k, n, aim in ((128, 5e4, 0.9), (256, 5e4, 0.7), (512, 5e4, 0.25))
    ),
    ising("12 x 20", 5, 5e5, 0.9),
    ising("31 x 31", 11, 2e5, 0.9),
    ising("8 x 8 x 8", 11, 2e5, 0.9, "lattice.beta=0.2216"),
    *(Case(f"phi4 8 x 8, lam {lam}", f"phi4 lattice.lam={lam}", 0.987) for lam in (24, 27, 36)),
    Case(
        "phi4 16 x 16, lam 27",
        "phi4 lattice.shape=[16,16]",
        0.96,
        ("abs_magnetization", 2e-4, {"wolff": 1e5, "hmc": 1e5}),
    ),
    *(Case(f"phi4 16 x 16, lam {k}", f"phi4 lattice.shape=[16,16] lattice.lam={k}", 0.96) for k in (24, 36)),
    Case("phi4 32 x 32, lam 27.432", "phi4 lattice.shape=[32,32] lattice.lam=27.432", 0.95),
    Case("phi4 12 x 12", "phi4 lattice.shape=[12,12]", 0.85),
    Case("phi4 6 x 10", "phi4 lattice.shape=[6,10]", 0.95),
    Case("phi4 8 x 8, affine-flow", "phi4 sampler=affine-flow", 0.5),
    Case("XY 16 x 16", "xy", 0.896, ("helicity_modulus", 5e-4, {"wolff": 1e5, "hmc": 5e4})),
    Case("U(1) 16 x 16, beta 7", "u1", 0.98, ("charge_squared", 1e-2, {"hmc": 5e4})),
    Case("U(1) 64 x 64, beta 10", "u1 lattice.shape=[64,64] lattice.beta=10", 0.98),
    Case("Schwinger 8 x 8", "schwinger", 0.837, ("charge_squared", 1e-3, {"hmc": 1e4})),
    Case("Schwinger 16 x 16", "schwinger lattice.shape=[16,16]", 0.366),
]


def ess(done):
    return done.report["results"][0]["diagnostics"]["ess"]


def pull(done):
    log_z = done.report["results"][0]["observables"]["log_z"]
    known = None not in (log_z["exact"], log_z["value"])
    return f"{(log_z['value'] - log_z['exact']) / log_z['error']:+.1f}" if known else ""


def quality(case):
    """Prints the case's row, and returns the run whose ESS is the median."""
    runs = [timed_run(f"{case.words} seed={seed}") for seed in SEEDS]
    median = sorted(runs, key=ess)[len(runs) // 2]
    (result,), spent = median.report["results"], median.report["seconds"]
    row(
        case.title,
        f"{spent['train']:.1f} s",
        f"{ess(median):.4f} ({case.least_ess})",
        f"{min(map(ess, runs)):.4f}",
        rounded(statistics.median(result["n"] / run.report["seconds"]["sample"] for run in runs)),
        ", ".join(filter(None, map(pull, runs))),
        f"{spent['check'] / median.seconds:.0%}",
        f"{max(run.gigabytes for run in runs):.1f} GB",
        ", ".join(sorted({run.report["results"][0]["verdict"] for run in runs})),
    )
    return median


def lap(report, observable, error):
    """Effective samples a second, and the seconds to reach `error`, training and checks included."""
    (result,), spent = report["results"], report["seconds"]
    found, reached = result["diagnostics"], result["observables"][observable]["error"]
    if reached is None:
        return "withheld", "withheld"
    effective = result["n"] * found["ess"] / max(1, 2 * found.get("tau", 0))
    total = spent["train"] + spent["check"] + spent["sample"] * (reached / error) ** 2
    return rounded(effective / spent["sample"]), f"{rounded(total)} s"


def race(case, done):
    observable, error, chains = case.race
    row(case.title, f"`{observable}` to {error:g}", "default", *lap(done.report, observable, error))
    model = " ".join(word for word in case.words.split() if not word.startswith("train"))
    for chain, n in chains.items():
        row(
            "",
            "",
            f"`{chain}`",
            *lap(timed_run(f"{model} sampler={chain} sample.n={n}").report, observable, error),
        )


def large_wolff_runs():
    header("Case", "Longest of ten seeds (aim)", "Verdicts")
    words = "ising sampler=wolff lattice.shape=[256,256] lattice.beta=0.4406867935 sample.n=2000"
    runs = [timed_run(f"{words} seed={seed}") for seed in range(1, 11)]
    verdicts = Counter(run.report["results"][0]["verdict"] for run in runs)
    longest = f"{max(run.seconds for run in runs):.1f} s (30 s)"
    row(LARGE_WOLFF, longest, ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items()))


if __name__ == "__main__":
    if wanted(LARGE_WOLFF):
        large_wolff_runs()
    header("Case", "Training", "ESS (aim)", "Least", "Samples/s", "ln Z", "Checks", "Memory", "Verdicts")
    finished = [(case, quality(case)) for case in CASES if wanted(case.title)]
    header("Case", "Goal", "Sampler", "Effective samples/s", "Total time")
    for case, done in finished:
        if case.race:
            race(case, done)
