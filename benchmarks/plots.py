"""What the studies share. Their runs are kept in runs/studies and used again until deleted."""

import matplotlib.pyplot as plt

import nelsa
from common import ROOT

RUNS, FIGURES = ROOT / "runs/studies", ROOT / "docs/figures"
plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False})


def run(recipe, *overrides):
    path = RUNS / f"{' '.join([recipe, *overrides])}.h5"
    done = nelsa.run(recipe, path, overrides=overrides)
    report(path.stem, done.result, done.seconds)
    return done


def report(title, result, seconds=None):
    found = [
        f"{name} {value:.4g}"
        for name, value in result.diagnostics.items()
        if value and name in ("ess", "tau")
    ]
    for name in ("energy", "specific_heat", "log_z"):
        if each := result.observables.get(name):
            found.append(f"{name} {each}" + (f" [{each.pull:+.1f} sigma]" if each.pull else ""))
    found += [f"{phase} {spent:.0f} s" for phase, spent in (seconds or {}).items()]
    print(f"{title}: {result.verdict}, {', '.join(found)}", flush=True)


def panels(rows, columns, **options):
    size = 4.4 * columns, 3.2 * rows
    return plt.subplots(rows, columns, figsize=size, layout="constrained", **options)[1]


def save(name):
    plt.savefig(FIGURES / f"{name}.png", dpi=110)
    plt.close()
