"""The Dirac equation on one time slice, solved for many fields at once in O(L) for each.

With gamma_0 diagonal and H the spatial hop, B = 1 - kappa (H + H*) and C = kappa (H - H*), it reads

    B a + C v = u,    C a + B v = w,    u' = 2 kappa U* a,    v' = U* w / (2 kappa),

where (a, v) is the spinor, U are the links to the next slice, and primes mark that slice. A *state* has
the rows v and then u; a column is one field.
"""

import numpy as np

from nelsa_models.wilson.rows import add_row, compiled, inlined, set_row


@inlined
def decay_of(kappa: float) -> float:
    """The rho in B = (kappa / rho) (1 - rho H) (1 - rho H*)."""
    return 2 * kappa / (1 + np.sqrt(1 - 4 * kappa**2))


@inlined
def loop_of(hops: np.ndarray, kappa: float) -> complex:
    """(rho H)^L, which is a multiple of the identity, as a number."""
    loop, decay = 1 + 0j, decay_of(kappa)
    for hop in hops:
        loop *= decay * hop
    return loop


@compiled
def solve(state: np.ndarray, hops: np.ndarray, kappa: float, out: np.ndarray) -> None:
    """Writes (w, a) into `out`."""
    size, decay, loop = len(hops), decay_of(kappa), loop_of(hops, kappa)
    closing, scale = (1 - loop.conjugate()) * (1 / abs(1 - loop) ** 2), decay / kappa
    for x in range(size):
        ahead, behind = (x + 1 if x + 1 < size else 0), (x - 1 if x else size - 1)
        set_row(out, size + x, scale + 0j, state, size + x)
        add_row(out, size + x, -decay * hops[x], state, ahead)
        add_row(out, size + x, decay * hops[behind].conjugate(), state, behind)

    # Each factor of B is inverted as if the row were open, and then corrected for the periodic boundary.
    for x in range(size - 2, -1, -1):
        add_row(out, size + x, decay * hops[x], out, size + x + 1)
    set_row(out, 0, closing, out, size)
    reach = 1 + 0j
    for x in range(size - 1, -1, -1):
        reach *= decay * hops[x]
        add_row(out, size + x, reach, out, 0)
    for x in range(1, size):
        add_row(out, size + x, decay * hops[x - 1].conjugate(), out, size + x - 1)
    set_row(out, 0, closing.conjugate(), out, 2 * size - 1)
    reach = 1 + 0j
    for x in range(size):
        reach *= decay * hops[x - 1].conjugate()
        add_row(out, size + x, reach, out, 0)

    for x in range(size):
        ahead, behind = (x + 1 if x + 1 < size else 0), (x - 1 if x else size - 1)
        forth, back = kappa * hops[x], kappa * hops[behind].conjugate()
        set_row(out, x, 1 + 0j, state, x)
        add_row(out, x, forth, out, size + ahead)
        add_row(out, x, -forth, state, ahead)
        add_row(out, x, -back, out, size + behind)
        add_row(out, x, -back, state, behind)


@compiled
def step(solved: np.ndarray, links: np.ndarray, kappa: float, state: np.ndarray) -> None:
    """From (w, a) to the next slice's (v, u)."""
    size = len(links)
    for x in range(size):
        set_row(state, x, links[x].conjugate() * (0.5 / kappa), solved, x)
        set_row(state, size + x, links[x].conjugate() * (2 * kappa), solved, size + x)
