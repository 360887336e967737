"""The base classes of gauge theories, in two to four dimensions."""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from nelsa.interfaces.continuous import Continuous
from nelsa.interfaces.lattice import Couplings, Named, Symmetry, Target, shifts
from nelsa.lanes import kernel, row_major, run_parallel, shares
from nelsa.runtime.devices import resident
from nelsa.runtime.errors import InputError
from nelsa.spaces.geometry import Geometry
from nelsa.spaces.groups import SpecialUnitary
from nelsa.spaces.links import Links
from nelsa.spaces.manifolds import Circle, wrap
from nelsa.spaces.space import Picture
from nelsa.toolkit import link_kernels
from nelsa.toolkit.link_tiles import LinkTiles


class LinkField(Continuous):
    """An element of a group on each link of a torus, as (axis, *extents), with a gauge-invariant action."""

    space: Circle | SpecialUnitary
    #: Roughly how many sweeps take as long as `measure`. Chains space their samples by it.
    measuring_sweeps = 2.0

    def __init__(
        self, geometry: Geometry, group: Callable[..., Circle | SpecialUnitary], couplings: Couplings
    ) -> None:
        shape = geometry.shape
        if not 2 <= len(shape) <= 4 or not all(geometry.periodic):
            raise InputError(f"Gauge fields need two to four periodic extents, not the shape {list(shape)}.")
        super().__init__(group((len(shape), *shape)), couplings)
        if min(shape) < 2 and (len(shape) > 2 or self.space.element):
            raise InputError(f"This gauge field needs extents of at least 2, not the shape {list(shape)}.")
        self.geometry, self.links = geometry, Links(shape)

    @property
    def extents(self) -> tuple[int, ...]:
        return self.geometry.shape

    @abstractmethod
    def traces(self, x: Tensor) -> Tensor:
        """Re tr P / N, which for U(1) is cos P, as (plaquette, sample)."""

    @abstractmethod
    def plaquette_coupling(self, at: Couplings) -> float: ...

    def plaquette_couplings(self, at: Couplings) -> np.ndarray:
        """That of each plaquette. Compiled updates follow these."""
        return np.full(self.links.plaquette_count, float(self.plaquette_coupling(at)))

    @cached_property
    def quenched(self) -> bool:
        """Whether S is -`plaquette_couplings` . `traces`, and nothing more. A subclass may set it."""
        return self._is_plaquette_action()

    def _is_plaquette_action(self) -> bool:
        x = self.trial_states()
        return self.is_action(x, -torch.from_numpy(self.plaquette_couplings(self.couplings)) @ self.traces(x))

    def check_local_action(self) -> None:
        if self.quenched and not self._is_plaquette_action():
            raise InputError(
                f"{type(self).__name__} is taken to be quenched, but at these couplings its action is more "
                "than -plaquette_coupling * sum cos P, or Re tr P / N. Set quenched = False in the class."
            )

    def total_vector(self, x: Tensor) -> None:
        """Nothing that depends on the gauge is an order parameter."""

    def require_two_dimensions(self, sampler: str) -> None:
        if self.links.dimensions > 2:
            raise InputError(
                f"'{sampler}' takes gauge fields in two dimensions, and the shape {list(self.extents)} has "
                f"{self.links.dimensions}. Use 'heat-bath', 'hmc' or 'sequential'."
            )


class WithDefect(LinkField):
    """The `model`, with a coupling "defect" that multiplies that of the `marked` plaquettes."""

    def __init__(self, model: LinkField, marked: np.ndarray) -> None:
        super().__init__(model.geometry, lambda _: model.space, model.couplings | {"defect": 1.0})
        self.model, self.marked, self.links, self.quenched = model, marked, model.links, model.quenched

    def traces(self, x: Tensor) -> Tensor:
        return self.model.traces(x)

    def plaquette_coupling(self, at: Couplings) -> float:
        return self.model.plaquette_coupling(at)

    def plaquette_couplings(self, at: Couplings) -> np.ndarray:
        return self.model.plaquette_couplings(at) * np.where(self.marked, at["defect"], 1.0)

    def terms(self, x: Tensor) -> Named:
        return self.model.terms(x) | {
            "defect_sum": self.traces(x if self.space.element else x.double())[
                resident(self.marked, x.device)
            ].sum(0)
        }

    def action(self, terms: Named, at: Couplings) -> Tensor:
        removed = (1 - at["defect"]) * self.plaquette_coupling(at)
        return self.model.action(terms, at) + removed * terms["defect_sum"]

    def measure(self, x: Tensor, terms: Named, at: Couplings) -> Named:
        return {}


class NonAbelianField(LinkField):
    """SU(N) links, of shape (axis, *extents, N, N, 2)."""

    space: SpecialUnitary

    def __init__(self, geometry: Geometry, N: int, couplings: Couplings) -> None:
        super().__init__(geometry, partial(SpecialUnitary, N=N), couplings)
        self.N = N

    def plaquettes(self, x: Tensor) -> Tensor:
        """The complex matrices P, as (sample, plaquette, N, N)."""
        u = self.space.matrices(x).flatten(1, -3)
        a, b, c, d = (u.index_select(1, side) for side in resident(self.links.sides, x.device))
        return a @ b @ (d @ c).mH

    def traces(self, x: Tensor) -> Tensor:
        """In float64."""
        if x.requires_grad or not x.is_cpu:
            return self.plaquettes(x.double()).real.diagonal(0, -2, -1).mean(-1).T
        found = torch.empty(len(x), self.links.plaquette_count, dtype=torch.float64, device="cpu")
        given, parts = (x.flatten(1).contiguous(), self.links.sides, found), shares(len(x), 64 * x.numel())
        run_parallel(kernel(link_kernels.traces, self.N), [(part.start, part.stop, *given) for part in parts])
        return found.T

    def force(self, x: Tensor, at: Couplings) -> Tensor:
        """-(dS / dU) U^-1 for the plaquettes' action, as float32 matrices of the algebra."""
        tiles = LinkTiles.of(self.links, self.N)
        links, strengths = tiles.tiled(x), tiles.strengths(self.plaquette_couplings(at))
        force = torch.zeros_like(links)
        tiles.integrate(links, force, strengths, np.array([[[0], [1], [0]]]))
        return tiles.untiled(force, len(x)).to(x.device)

    def site_entropy(self, x: Tensor, target: Target) -> float:
        if not self.quenched or target.bias is not None:
            return super().site_entropy(x, target)
        # Autograd would hold dozens of copies of a large lattice.
        return -math.log(max(1e-300, target.scale**2 * float(self.force(x, target.at).square().mean()))) / 2

    def picture(self, x: Tensor) -> Picture:
        first_plane = self.traces(x)[: self.links.volume].T.reshape(len(x), *self.extents)
        return Picture(first_plane, "cividis", (-1.0, 1.0), "plaquette")

    def symmetries(self) -> list[Symmetry]:
        def conjugate(x: Tensor) -> Tensor:
            return x * x.new_tensor([1.0, -1.0])

        def centre(axis: int, x: Tensor) -> Tensor:
            u = self.space.matrices(x).clone()
            u[:, axis].select(1 + axis, 0).mul_(complex(np.exp(1j * math.tau / self.N)))
            return self.space.from_matrices(u)

        centres = [Symmetry(f"centre{axis}", partial(centre, axis)) for axis in range(len(self.extents))]
        return [Symmetry("conjugate", conjugate), *centres, *shifts(self.geometry, trailing=3)]


class GaugeField(LinkField):
    """U(1) links, as angles of shape (axis, *extents), such as (2, T, L).

    The plaquette at x is theta_mu(x) + theta_nu(x + mu) - theta_mu(x + nu) - theta_nu(x).
    """

    SIGNS = (1.0, 1.0, -1.0, -1.0)

    def __init__(self, geometry: Geometry, couplings: Couplings) -> None:
        super().__init__(geometry, Circle, couplings)
        #: For each of `SIGNS`, that link of every plaquette, as its place in a flattened configuration.
        self.sides = self.links.sides
        self._signs = np.array(self.SIGNS)

    def traces(self, x: Tensor) -> Tensor:
        return self.plaquettes(x).cos()

    def plaquettes(self, x: Tensor) -> Tensor:
        """The angles P, not wrapped, as (plaquette, sample)."""
        sides = row_major(x.flatten(1).T).index_select(0, resident(self.sides, x.device).ravel())
        return (resident(self._signs, x.device).to(x.dtype) @ sides.view(4, -1)).view(-1, len(x))

    def picture(self, x: Tensor) -> Picture:
        angles = wrap(self.plaquettes(x)[: self.links.volume]).T.reshape(len(x), *self.extents)
        return self.space.picture(angles)._replace(label="plaquette angle")

    def symmetries(self) -> list[Symmetry]:
        if self.links.dimensions > 2:
            return [Symmetry("conjugate", torch.neg), *shifts(self.geometry)]
        time, space = self.extents
        # Links whose flux is the same in every plaquette, and adds up to one turn.
        instanton = torch.zeros(self.space.shape)
        instanton[0, -1] = -math.tau * torch.arange(space) / space
        instanton[1] = math.tau * torch.arange(time)[:, None] / (time * space)
        charging = Symmetry("instanton", lambda x: wrap(x + instanton.to(x)), exact=False)
        return [Symmetry("conjugate", torch.neg), charging, *shifts(self.geometry)]
