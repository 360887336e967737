"""`plaquette` for SU(N) in two dimensions, through the command: docs/gauge-theories.md."""

import resource

from common import header, row, timed_run, wanted

PUBLISHED = [(2, 16, 16, 2.2), (2, 16, 16, 2.7), (3, 16, 16, 5), (3, 16, 16, 6), (3, 16, 16, 8)]
PUBLISHED += [(3, 8, 8, 8), (3, 8, 8, 12)]
EXTREME = [(2, 2, 2, 1000), (2, 3, 5, 0), (2, 32, 32, 500), (3, 3, 2, 0), (3, 2, 2, 30), (3, 5, 7, 100)]


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def beside_exact(found):
    if found["value"] is None:
        return "withheld"
    return f"{found['error']:.1e}, {(found['value'] - found['exact']) / found['error']:+.1f}"


header(
    "Case",
    "Samples",
    "ESS",
    "Plaquette: error, pull",
    "ln Z: error, pull",
    "Verdict",
    "Seconds",
    "CPU seconds",
)
for kind, cases in {"published": PUBLISHED, "extreme": EXTREME}.items():
    for N, time, space, beta in cases:
        title = f"SU({N}) {time} x {space}, beta {beta}"
        if wanted(f"{kind} {title}"):
            before = cpu_seconds()
            run = timed_run(f"su3-2d lattice.N={N} lattice.shape=[{time},{space}] lattice.beta={beta}")
            (result,) = run.report["results"]
            numbers = (beside_exact(result["observables"][name]) for name in ("plaquette", "log_z"))
            times = f"{run.seconds:.0f}", f"{cpu_seconds() - before:.0f}"
            row(
                title,
                f"{result['n']:,}",
                f"{result['diagnostics']['ess']:.4f}",
                *numbers,
                result["verdict"],
                *times,
            )
