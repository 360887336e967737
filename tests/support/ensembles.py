"""Ensembles as another program would make them, and their true means, with none of nelsa's code.

Configurations are rows of V values.
"""

import numpy as np
from scipy.special import ive, logsumexp

from oracles import all_configurations, grid_bonds, thermodynamics


class Model:
    """S = -sum_bonds K_ij v(x_i) . v(x_j) + sum_sites u(x_i), where `coupling` is the symmetric matrix K."""

    def __init__(self, recipe, bonds, strengths):
        self.recipe, self.volume = recipe, int(np.prod(recipe["shape"]))
        self.coupling = np.zeros((self.volume, self.volume))
        np.add.at(self.coupling, tuple(np.transpose(bonds)), strengths)
        self.coupling += self.coupling.T

    def vectors(self, x):
        return x[None]

    def onsite(self, x):
        return 0 * x

    def action(self, x):
        v = self.vectors(x.astype(float))
        return self.onsite(x).sum(1) - (v @ self.coupling * v).sum((0, 2)) / 2

    def walk(self, x, steps, rng):
        """Metropolis sweeps from the rows `x`, as (walkers, steps, V)."""
        groups = []
        for site in range(self.volume):
            if all(self.coupling[site, group].any() for group in groups):
                groups.append([])
            next(group for group in groups if not self.coupling[site, group].any()).append(site)
        x, path = x.astype(float), []
        for _ in range(steps):
            for group in groups:
                old, new = x[:, group], self.offer(x[:, group], rng)
                field = self.vectors(x) @ self.coupling[:, group]
                cost = ((self.vectors(old) - self.vectors(new)) * field).sum(0)
                cost += self.onsite(new) - self.onsite(old)
                x[:, group] = np.where(cost < rng.exponential(size=cost.shape), new, old)
            path.append(x.copy())
        return np.stack(path, 1)


class Spins(Model):
    """Ising or Potts spins or a glass, solved by enumeration."""

    def __init__(self, recipe):
        self.potts, self.beta = recipe["name"] == "potts", recipe["beta"]
        self.values = np.arange(recipe["q"]) if self.potts else np.array([-1, 1])
        bonds = grid_bonds(recipe["shape"], True, [(1, 0), (0, 1), (1, 1)][: 2 + ("geometry" in recipe)])
        strengths = recipe.get("J", 1) * self.beta
        if recipe["name"] == "spin-glass":
            strengths *= np.random.RandomState(recipe["seed"]).standard_normal(len(bonds))
        super().__init__(recipe, bonds, strengths)
        self.solve()

    def solve(self):
        self.every = x = all_configurations(self.recipe["shape"], self.values).flatten(1).numpy()
        action, q = self.action(x), len(self.values)
        m = (q * self.vectors(x).mean(2).max(0) - 1) / (q - 1) if self.potts else x.mean(1)
        self.truth = thermodynamics(action / self.beta, m, self.beta, self.volume)
        self.p = np.exp(-action - self.truth["log_z"])

    def vectors(self, x):
        return (x == self.values[:, None, None]).astype(float) if self.potts else x[None]

    def onsite(self, x):
        return -self.beta * self.recipe.get("h", 0.0) * x

    def offer(self, x, rng):
        return self.values[rng.integers(len(self.values), size=x.shape)]

    def disordered(self, n, rng):
        return self.offer(np.empty((n, self.volume)), rng)

    def draw(self, n, rng):
        return self.every[rng.choice(len(self.p), n, p=self.p)]


class SquareIsing(Spins):
    """Up to 8 x 8, solved and drawn exactly by the transfer matrix of rows."""

    def transfer(self, beta, field):
        rows = self.rows = all_configurations(self.recipe["shape"][1:]).numpy().astype(float)
        own = beta * (rows * np.roll(rows, 1, 1)).sum(1) + field * rows.sum(1)
        return np.exp(beta * rows @ rows.T + (own[:, None] + own) / 2)

    def solve(self):
        beta, h, step = self.beta, self.recipe.get("h", 0.0), 1e-4

        def log_z(beta, field):
            return np.log((np.linalg.eigvalsh(self.transfer(beta, field)) ** self.recipe["shape"][0]).sum())

        below, at, above = (log_z(b, b * h) for b in (beta - step, beta, beta + step))
        self.truth = {
            "log_z": at,
            "energy": (below - above) / (2 * step * self.volume),
            "specific_heat": beta**2 * (below - 2 * at + above) / (step**2 * self.volume),
            "magnetization": (log_z(beta, beta * h + step) - log_z(beta, beta * h - step))
            / (2 * step * self.volume),
        }

    def draw(self, n, rng):
        matrix, length = (
            self.transfer(self.beta, self.beta * self.recipe.get("h", 0.0)),
            self.recipe["shape"][0],
        )
        odds = np.linalg.matrix_power(matrix, length).diagonal()
        chosen = [rng.choice(len(odds), n, p=odds / odds.sum())]
        for left in range(length - 1, 0, -1):
            totals = (matrix[chosen[-1]] * np.linalg.matrix_power(matrix, left)[chosen[0]]).cumsum(1)
            chosen.append((totals < rng.random((n, 1)) * totals[:, -1:]).sum(1))
        return self.rows[np.stack(chosen, 1)].reshape(n, -1)


class FreeField(Model):
    def __init__(self, recipe):
        super().__init__(recipe, grid_bonds(recipe["shape"]), 1.0)
        self.diagonal = recipe["mu2"] + 2 * len(recipe["shape"])
        precisions, modes = np.linalg.eigh(self.diagonal * np.eye(self.volume) - self.coupling)
        self.root, squared = (modes / np.sqrt(precisions)).T, 1 / (recipe["mu2"] * self.volume)
        self.truth = {
            "log_z": np.log(2 * np.pi / precisions).sum() / 2,
            "field_squared": (1 / precisions).mean(),
            "magnetization": 0.0,
            "magnetization_squared": squared,
            "abs_magnetization": np.sqrt(2 * squared / np.pi),
        }

    def onsite(self, x):
        return self.diagonal * x**2 / 2

    def offer(self, x, rng):
        return x + rng.normal(size=x.shape)

    def disordered(self, n, rng):
        return rng.normal(size=(n, self.volume))

    def draw(self, n, rng):
        return self.disordered(n, rng) @ self.root


class Ring(Model):
    """The XY model in one dimension, solved by its character expansion."""

    def __init__(self, recipe):
        super().__init__(recipe, grid_bonds(recipe["shape"]), recipe["beta"])
        beta, step = recipe["beta"], 1e-4
        below, at, above = (
            self.volume * (b + np.log(2 * np.pi))
            + logsumexp(self.volume * np.log(ive(np.arange(-20, 21), b)))
            for b in (beta - step, beta, beta + step)
        )
        self.truth = {
            "log_z": at,
            "energy": (below - above) / (2 * step * self.volume),
            "specific_heat": beta**2 * (below - 2 * at + above) / (step**2 * self.volume),
        }

    def vectors(self, x):
        return np.stack([np.cos(x), np.sin(x)])

    def offer(self, x, rng):
        return (x + rng.uniform(-2, 2, x.shape)) % (2 * np.pi)

    def disordered(self, n, rng):
        return rng.uniform(0, 2 * np.pi, (n, self.volume))

    def draw(self, n, rng):
        beta, parts = self.recipe["beta"], []
        while sum(map(len, parts)) < n:
            turns = rng.vonmises(0, beta, (n, self.volume - 1))
            closed = turns[beta * (1 - np.cos(turns.sum(1))) < rng.exponential(size=n)]
            parts.append(np.hstack([rng.uniform(0, 2 * np.pi, (len(closed), 1)), closed]).cumsum(1))
        return np.concatenate(parts)[:n] % (2 * np.pi)


def model_of(recipe):
    kind = {"phi4": FreeField, "xy": Ring}.get(recipe["name"], Spins)
    return (SquareIsing if kind is Spins and np.prod(recipe["shape"]) > 16 else kind)(recipe)


def log_density(model, x):
    return -model.action(x) - model.truth["log_z"]


def largest_pull(result, truth):
    """How many errors the worst number shown is from the truth."""
    shown = {name: each for name, each in result.observables.items() if each.value is not None}
    return max(
        (abs(shown[name].value - truth[name]) / shown[name].error for name in truth if name in shown),
        default=0,
    )
