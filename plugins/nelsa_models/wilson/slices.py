"""The Dirac equation on one time slice, solved for many fields at once in O(L) for each.

With gamma_0 diagonal and H the spatial hop, B = 1 - kappa (H + H*) and C = kappa (H - H*), it reads

    B a + C v = u,    C a + B v = w,    u' = 2 kappa U* a,    v' = U* w / (2 kappa),

where (a, v) is the spinor, U are the links to the next slice, and primes mark that slice. A *state* has
the rows v and then u; a column is one field.
"""

from nelsa.lanes import Array, Value, loop, where
from nelsa.toolkit import Complex
from nelsa_models.wilson.complex_values import ONE, ComplexVariable, sqrt
from nelsa_models.wilson.rows import Matrix


def decay_of(kappa: Value) -> Value:
    """The rho in B = (kappa / rho) (1 - rho H) (1 - rho H*)."""
    return 2 * kappa / (1 + sqrt(1 - 4 * kappa * kappa))


class Slice:
    """Slice `t` of `links`, whose real and imaginary parts are each (direction, t, x).

    The adjoint sweep solves with the `conjugated` spatial links.
    """

    def __init__(self, links: tuple[Array, Array], t: Value, kappa: Value, conjugated: bool = False) -> None:
        self._links, self._t, self._conjugated = links, t, conjugated
        self.kappa, self.decay, self.size = kappa, decay_of(kappa), links[0].shape[2]
        product = ComplexVariable(ONE)
        for x in loop(self.size):
            product.value *= self.hop(x) * self.decay
        #: (rho H)^L, which is a multiple of the identity, as a number.
        self.winding = product.value

    def link(self, x: Value, direction: int = 0) -> Complex:
        return Complex(*(part[direction, self._t, x] for part in self._links))

    def hop(self, x: Value) -> Complex:
        return self.link(x, 1).conj() if self._conjugated else self.link(x, 1)

    def ahead(self, x: Value) -> Value:
        return where(x + 1 < self.size, x + 1, 0)

    def behind(self, x: Value) -> Value:
        return where(x > 0, x, self.size) - 1

    def solve(self, state: Matrix, out: Matrix) -> None:
        """Writes (w, a) into `out`."""
        size, decay, kappa = self.size, self.decay, self.kappa
        v, u, w, a = state, state.after(size), out, out.after(size)
        scale = decay / kappa
        for x in loop(size):
            ahead, behind = self.ahead(x), self.behind(x)
            forth, back = self.hop(x) * -decay, self.hop(behind).conj() * decay
            for some in a.columns():
                total = (u[x, some] * scale).plus_product(v[ahead, some], forth)
                a[x, some] = total.plus_product(v[behind, some], back)
        self._invert(a, w, backwards=True)
        self._invert(a, w, backwards=False)
        for x in loop(size):
            ahead, behind = self.ahead(x), self.behind(x)
            forth, back = self.hop(x) * kappa, self.hop(behind).conj() * -kappa
            for some in w.columns():
                total = v[x, some].plus_product(a[ahead, some] - v[ahead, some], forth)
                w[x, some] = total.plus_product(a[behind, some] + v[behind, some], back)

    def _invert(self, rows: Matrix, spare: Matrix, backwards: bool) -> None:
        """Divides by 1 - rho H, or by its conjugate: as if the slice were open, and then for its boundary."""
        last = self.size - 1

        def site(turn: Value) -> Value:
            return last - turn if backwards else turn

        def factor(x: Value) -> Complex:
            return (self.hop(x) if backwards else self.hop(self.behind(x)).conj()) * self.decay

        for turn in loop(1, self.size):
            rows.add_row(site(turn), factor(site(turn)), rows, site(turn - 1))
        closing = (ONE - self.winding).inverse()
        spare.set_row(0, closing if backwards else closing.conj(), rows, site(last))
        reach = ComplexVariable(ONE)
        for turn in loop(self.size):
            reach.value *= factor(site(turn))
            rows.add_row(site(turn), reach.value, spare, 0)

    def step(self, solved: Matrix, state: Matrix) -> None:
        """From (w, a) to the next slice's (v, u)."""
        rise, size = 2 * self.kappa, self.size
        fall = 1 / rise
        for x in loop(size):
            link = self.link(x).conj()
            state.set_row(x, link * fall, solved, x)
            state.set_row(size + x, link * rise, solved, size + x)
