"""Runs the recipes of docs/spin-studies.md, prints their numbers and draws their figures.

Arguments pick the studies, by their functions' names.
"""

import math

import numpy as np
from scipy.special import softmax

import nelsa
from common import wanted
from nelsa.figures.style import BLUE, GREY, ORANGE
from nelsa_models.ising_exact import torus_density_of_states
from plots import RUNS, panels, report, run, save


def exact_log_g(size):
    counts = torus_density_of_states(size, size)
    return np.array(list(counts)) / size**2, np.array([math.log(count) for count in counts.values()])


def draw_reweighted(axes, found, **style):
    defaults = {"marker": ".", "ls": "", "color": BLUE, "label": "reweighted"}
    axes.errorbar(found.values, found.probability, found.probability * found.error, **defaults | style)


def draw_energies(axes, done, title, beta=0.44):
    energies, log_g = exact_log_g(16)
    found = done.histogram(beta=beta)
    axes.fill_between(found.values, found.raw, step="mid", color=GREY, alpha=0.5, lw=0, label="raw")
    axes.plot(energies, softmax(log_g - beta * 256 * energies), color="black", lw=1, label="exact")
    draw_reweighted(axes, found)
    axes.set(xlim=(-2.02, -0.6), xlabel="energy per site", ylabel="probability", title=title)
    axes.legend()


def van():
    for axes, training in zip(panels(1, 2, sharey=True), ("reinforce", "supervised"), strict=True):
        done = run(f"van-{training}")
        print(f"  raw energy {done.estimate('raw')['energy']}")
        draw_energies(axes, done, f"van-{training}")
    save("van")


def reweighting():
    done = run("metropolis-reweighting")
    report("  at beta = 0.44", done.estimate(beta=0.44))
    draw_energies(panels(1, 1), done, "Metropolis, from beta = 0.40 to 0.44")
    save("reweighting")


def collapse():
    for row, beta in zip(panels(2, 3, sharex=True, sharey="row"), (0.44, 0.6), strict=True):
        for axes, training in zip(row, ("reinforce", "supervised", "population"), strict=True):
            done = run(f"collapse-{training}", f"lattice.beta={beta}")
            found = done.histogram("magnetization")
            print(f"  share of draws with m > 0: {found.raw[found.values > 0].sum():.3f}")
            report("  unchecked", done.estimate(unchecked=True))
            axes.fill_between(found.values, found.raw, step="mid", color=BLUE, lw=0)
            axes.set(xlim=(-1.05, 1.05), title=f"{training}, beta = {beta}: {done.result.verdict}")
            axes.set(xlabel="magnetisation", ylabel="share of draws")
    save("collapse")


def coupling_range():
    energy, heat, ess = panels(1, 3)
    betas = [step / 20 for step in range(1, 21)]
    for recipe, colour, marker in [("range", BLUE, "o"), ("range-van", ORANGE, "x")]:
        done, results = run(recipe), []
        for beta in betas:
            path = RUNS / f"{recipe} at {beta}.h5"
            results.append(
                (nelsa.open(path) if path.exists() else done.sample(at={"beta": beta}, out=path)).result
            )
        style = {
            "marker": marker,
            "ls": "",
            "color": colour,
            "mfc": "none",
            "label": done.recipe.sampler.name,
        }
        for axes, name in [(energy, "energy"), (heat, "specific_heat")]:
            found = [result[name] for result in results]
            axes.errorbar(betas, [each.value for each in found], [each.error for each in found], **style)
            pull = max(abs(each.pull) for each in found)
            error = max(each.error / abs(each.exact) for each in found)
            print(f"  {name}: within {pull:.1f} sigma, relative errors up to {error:.2%}")
        ess.plot(betas, [result.diagnostics["ess"] for result in results], **style)
        print(f"  least ESS {min(result.diagnostics['ess'] for result in results):.4f}")
    fine = np.linspace(0.02, 1, 150)
    exact = [done.lattice.exact(done.at | {"beta": beta}) for beta in fine]
    for axes, name in [(energy, "energy"), (heat, "specific_heat")]:
        axes.plot(fine, [each[name] for each in exact], color="black", lw=1, label="exact")
        axes.set(xlabel="beta", ylabel=name.replace("_", " "))
    ess.set(xlabel="beta", ylabel="ESS", ylim=(0, 1.03))
    energy.legend()
    save("range")


def multicanonical():
    states, deviation, flatness = panels(1, 3)
    energies, log_g = exact_log_g(8)
    states.plot(energies, log_g, color="black", lw=1, label="exact")
    for recipe, colour, marker in [("multicanonical", BLUE, "."), ("multicanonical-metropolis", ORANGE, "x")]:
        done = run(recipe)
        found = done.density_of_states()
        print(f"  ln g within {abs(found.log_weight - log_g).max():.3f} at all {len(log_g)} energies")
        style = {"marker": marker, "ms": 4, "ls": "", "color": colour, "label": done.recipe.sampler.name}
        states.plot(energies, found.log_weight, **style)
        deviation.errorbar(energies, found.log_weight - log_g, found.error, lw=0.7, **style)
        flatness.plot(energies, found.raw, **style)
    states.set(xlabel="energy per site", ylabel="ln g")
    deviation.set(xlabel="energy per site", ylabel="ln g - exact", ylim=(-0.05, 0.05))
    flatness.set(xlabel="energy per site", ylabel="share of samples", ylim=0)
    states.legend()
    save("multicanonical")


def first_order():
    reweighted, raw = panels(1, 2)
    for recipe, colour in [("first-order", BLUE), ("first-order-metropolis", ORANGE)]:
        done = run(recipe)
        found, style = done.histogram(), {"marker": ".", "ms": 3, "ls": "", "color": colour}
        draw_reweighted(reweighted, found, lw=0.7, label=done.recipe.sampler.name, **style)
        raw.plot(found.values, found.raw, **style)
    reweighted.set(xlabel="energy per site", ylabel="probability at beta = 1.41", xlim=(-2.02, -0.5))
    raw.set(xlabel="energy per site", ylabel="share of samples", yscale="log")
    reweighted.legend()
    save("first-order")


def models():
    for row, recipe in zip(
        panels(3, 2, width_ratios=(1, 2)), ("potts", "triangular", "spin-glass"), strict=True
    ):
        done = run(recipe)
        found = done.histogram()
        row[0].imshow(done.configurations(0, 1)[0], cmap="cividis")
        row[0].set(title=f"{recipe}: one draw", xticks=[], yticks=[])
        row[1].plot(found.values, found.raw, color=GREY, drawstyle="steps-mid", label="raw")
        draw_reweighted(row[1], found)
        row[1].set(xlabel="energy per site", ylabel="probability")
    row[1].legend()
    save("models")


if __name__ == "__main__":
    for study in (van, reweighting, collapse, coupling_range, multicanonical, first_order, models):
        if wanted(study.__name__):
            study()
