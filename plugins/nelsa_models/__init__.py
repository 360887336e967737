"""Lattice models, with their exact solutions and ready recipes."""

from nelsa import Component, hookimpl

RECIPES = {
    "ising": "The critical 16 x 16 Ising model, beside its exact solution",
    "ising-3d": "The critical Ising model on 8 x 8 x 8 sites",
    "triangular": "The frustrated triangular antiferromagnet",
    "honeycomb": "The critical Ising model on the honeycomb lattice",
    "stripes": "The J1-J2 Ising model, with both orientations of its stripes",
    "heisenberg": "The critical Heisenberg model on 8 x 8 x 8 sites",
    "glass-average": "The cubic +-J spin glass, averaged over its disorder",
    "potts": "The critical 3-state Potts model",
    "spin-glass": "A cold Edwards-Anderson spin glass with Gaussian bonds",
    "phi4": "Scalar field theory near its critical line",
    "xy": "The XY model at its Kosterlitz-Thouless transition",
    "u1": "U(1) gauge theory, where Markov chains freeze",
    "schwinger": "The Schwinger model near its critical kappa",
    "su3-2d": "SU(3) gauge theory in two dimensions, beside its exact solution",
    "su3-4d": "SU(3) gauge theory on 8 x 8 x 8 x 8 sites",
    "gauge-flow": "A gauge-equivariant flow, from uniform links",
    "flow-poor": "A barely trained flow, whose weights have a heavy tail",
    "flow-better": "The same flow, symmetric and better trained",
    "flow-disordered": "The plain flow, away from the critical line",
    "van-reinforce": "A VAN that learns the critical Ising model from its own draws",
    "van-supervised": "A VAN that learns the critical Ising model from a Wolff chain",
    "metropolis-reweighting": "Metropolis samples at beta = 0.40, to estimate --at beta=0.44",
    "collapse-reinforce": "A small VAN without the spin flip loses an ordered phase",
    "collapse-supervised": "The same VAN keeps both phases when a chain teaches it",
    "collapse-population": "Four such VANs keep both phases between them",
    "range": "One multiscale network for every beta from 0 to 1",
    "range-van": "One VAN for every beta from 0 to 1",
    "multicanonical": "The Ising density of states, from a network",
    "multicanonical-metropolis": "The Ising density of states, from a chain",
    "first-order": "The two phases of the 10-state Potts model, from a network",
    "first-order-metropolis": "The two phases of the 10-state Potts model, from a chain",
}

LATTICES = [
    ("ising", "ising:Ising", "Ising spins on any lattice, also with dilution and random fields"),
    ("potts", "potts:Potts", "The q-state Potts model"),
    ("clock-model", "potts:Clock", "Planar spins with q directions"),
    ("spin-glass", "spin_glass:SpinGlass", "Edwards-Anderson, Sherrington-Kirkpatrick, or bonds from a file"),
    ("phi4", "phi4:Phi4", "A real scalar field of N components, with a quartic coupling"),
    ("xy", "xy:XY", "The XY model"),
    ("heisenberg", "heisenberg:Heisenberg", "Unit vectors of N components"),
    ("u1", "u1:U1", "U(1) gauge theory, in two to four dimensions"),
    ("schwinger", "schwinger:Schwinger", "The Schwinger model with two flavours of Wilson fermion"),
    ("yang-mills", "yang_mills:YangMills", "SU(2) and SU(3) gauge theory, in two to four dimensions"),
]


@hookimpl
def nelsa_components() -> list[Component]:
    found = [Component("lattice", name, f"{__name__}.{path}", text) for name, path, text in LATTICES]
    for name, text in RECIPES.items():
        found.append(Component("recipe", name, f"{__name__}:recipes/{name}.toml", text))
    return found
