"""The flow samplers: `affine-flow`, `spline-flow` and `gauge-flow`."""

from typing import Annotated, Any, Literal

import torch
from pydantic import Field

from nelsa import Density, Flow, GaugeField, InputError, LinkField, Noise, NonAbelianField, ScalarField
from nelsa.toolkit import Choice, build, require_memory, training_bytes
from nelsa_samplers.flows.conditioner import Network
from nelsa_samplers.flows.coupling import Coupling, PlaquetteCoupling
from nelsa_samplers.flows.fourier import FourierScaling
from nelsa_samplers.flows.masks import LinkMask, SiteMask, link_mask, site_mask
from nelsa_samplers.flows.spectral import spectral_layers
from nelsa_samplers.flows.splines import CircularSpline, Spline
from nelsa_samplers.flows.stencils.kernels import block_lanes
from nelsa_samplers.flows.transforms import Affine, Projections, Transform
from nelsa_samplers.invariance import is_isotropic, keeps_action

# The most activations that one layer may hold, for the samples that are drawn at once.
FLOATS_AT_ONCE, FLOATS_AT_ONCE_ON_GPU = 2**22, 2**30
# With fewer activations in a batch, two threads would mostly wait for Python's lock.
LEAST_SHARED_FLOATS = 2**21
# Spectral layers have few weights, which must move far, and each sample teaches them at every plaquette.
SPECTRAL_DEFAULTS: dict[str, Any] = {
    "train": {"steps": 300, "batch": 32, "learning_rate": 0.05},
    "sample": {"n": 20_000},
}

Layers = Annotated[int, Field(ge=1, le=512, description="Coupling layers")]
Width = Annotated[int, Field(ge=1, le=1024)]
Hidden = Annotated[list[Width], Field(min_length=1, max_length=16, description="Each layer's hidden widths")]
Kernel = Annotated[int, Field(ge=1, le=15, description="The extent of the convolution kernels; odd")]
Step = Annotated[int, Field(ge=1, le=64)]
Dilation = Annotated[Step | list[Step], Field(description="One number, or one more than `hidden` has")]
Sites = Annotated[SiteMask, Field(description="Which sites a layer changes")]
Links = Annotated[LinkMask, Field(description="Which links a layer changes")]
SignFlip = Annotated[bool, Field(description="Build in sign flips (at twice the cost) and rotations")]
Fourier = Annotated[bool, Field(description="Begin a real field's flow by scaling its Fourier modes")]
Bins = Annotated[int, Field(ge=2, le=64, description="The bins of each spline")]
Kind = Annotated[Literal["spline", "ncp"], Field(description="Circular splines, or non-compact projections")]
Mixed = Annotated[int, Field(ge=1, le=64, description="How many projections are mixed")]
Rectangles = Annotated[bool, Field(description="Give the networks the 2 x 1 loops too")]
GaugeLayers = Annotated[
    int | None, Field(ge=1, le=512, description="Coupling layers; by default 16, or 4 for SU(N)")
]
GaugeBins = Annotated[
    int | None, Field(ge=2, le=64, description="The bins of each spline; by default 4, or 8 for SU(N)")
]
Prior = Annotated[Choice | None, Field(description="A sampler, such as plaquette; by default uniform links")]


class LatticeFlow(Flow):
    """A flow that sizes its batches by its layers' `floats`, the activations of one training sample."""

    # These flows are here for comparison, and are never the quickest way to an error bar.
    contends = False

    steps = 1200

    def __init__(self, prior: Density, layers: list[Any]) -> None:
        super().__init__(prior, layers)
        self.floats = sum(layer.floats for layer in layers)
        self.at_once = block_lanes() * max(1, FLOATS_AT_ONCE * len(layers) // (block_lanes() * self.floats))
        self.at_once_on_gpu = max(1, FLOATS_AT_ONCE_ON_GPU * len(layers) // self.floats)
        worth_sharing = LEAST_SHARED_FLOATS * len(layers) // self.floats
        self.smallest_shared_batch = max(Flow.smallest_shared_batch, worth_sharing)

    def defaults(self) -> dict[str, Any]:
        defaults = super().defaults()
        defaults["train"]["steps"] = self.steps
        return defaults | {"sample": {"n": 10**5 if self.floats < 2**20 else 10**4}}

    def batch_limit(self) -> int:
        return self.at_once * max(1, 256 // len(self.listed))

    def training_bytes(self, batch: int) -> int:
        # The path gradient keeps the activations of both directions.
        return 8 * max(batch, block_lanes()) * self.floats + training_bytes(self.prior, batch)


def _checked(network: Network, lattice: ScalarField | GaugeField, layers: int) -> Network:
    """Refuses a network of which `layers` copies would not fit in memory."""
    taps, depth, widest = (
        network.kernel ** len(lattice.geometry.shape),
        len(network.hidden),
        max(network.hidden),
    )
    size = 4 * layers * taps * (depth * widest**2 + 2 * (depth + 2) * lattice.space.size)
    require_memory(size + 8 * lattice.space.size * taps * widest, "This flow", "Choose a smaller one.")
    return network


def _site_couplings(
    lattice: ScalarField, transform: Transform, count: int, network: Network, mask: SiteMask, symmetric: bool
) -> list[Coupling]:
    sign_flip = symmetric and keeps_action(lattice, torch.neg)
    rotation = symmetric and is_isotropic(lattice)
    masks = [site_mask(mask, lattice.geometry.shape, index) for index in range(count)]
    return [Coupling(lattice, each, transform, network, sign_flip, rotation) for each in masks if each.any()]


class ScalarFlow(LatticeFlow):
    def __init__(self, lattice: ScalarField, couplings: list[Coupling], fourier: bool) -> None:
        scaling = [FourierScaling(lattice)] if fourier and not lattice.angular else []
        super().__init__(Noise(lattice.space, lattice.spread), [*scaling, *couplings])


class AffineFlow(ScalarFlow):
    """Affine coupling layers with convolutions, for real fields (Albergo et al., arXiv:1904.12072)."""

    def __init__(
        self,
        lattice: ScalarField,
        *,
        layers: Layers = 8,
        hidden: Hidden = [16, 16],  # noqa: B006
        kernel: Kernel = 3,
        dilation: Dilation = 1,
        mask: Sites = "checkerboard",
        symmetric: SignFlip = True,
        fourier: Fourier = True,
    ) -> None:
        network = _checked(Network(hidden, kernel, dilation), lattice, layers)
        couplings = _site_couplings(lattice, Affine(), layers, network, mask, symmetric)
        super().__init__(lattice, couplings, fourier)


class SplineFlow(ScalarFlow):
    """Coupling layers of rational quadratic splines, which for angles are circular."""

    def __init__(
        self,
        lattice: ScalarField,
        *,
        layers: Layers = 4,
        hidden: Hidden = [16, 16],  # noqa: B006
        kernel: Kernel = 3,
        dilation: Dilation = 1,
        bins: Bins = 6,
        mask: Sites = "checkerboard",
        symmetric: SignFlip = True,
        fourier: Fourier = True,
    ) -> None:
        transform = CircularSpline(bins) if lattice.angular else Spline(bins)
        network = _checked(Network(hidden, kernel, dilation), lattice, layers)
        couplings = _site_couplings(lattice, transform, layers, network, mask, symmetric)
        super().__init__(lattice, couplings, fourier)


class GaugeFlow(LatticeFlow):
    """Gauge-equivariant coupling layers that transform plaquettes (Kanwar et al., arXiv:2003.06413).

    For U(1), both extents must be multiples of 4. For SU(N), splines move the plaquettes' eigenvalues, any
    extents will do, and only `layers`, `hidden`, `bins` and `prior` apply.
    """

    steps, spectral = 500, False

    def __init__(
        self,
        lattice: LinkField,
        *,
        layers: GaugeLayers = None,
        hidden: Hidden = [16],  # noqa: B006
        kernel: Kernel = 3,
        dilation: Dilation = 1,
        coupling: Kind = "spline",
        bins: GaugeBins = None,
        projections: Mixed = 3,
        mask: Links = "stripes",
        rectangles: Rectangles = False,
        prior: Prior = None,
    ) -> None:
        lattice.require_two_dimensions("gauge-flow")
        source = Noise(lattice.space) if prior is None else build("sampler", prior, lattice=lattice)[0]
        if not isinstance(source, Density):
            raise InputError("A flow's prior needs an exact density, which a chain lacks. Use 'plaquette'.")
        if isinstance(lattice, NonAbelianField):
            abelian = kernel, dilation, coupling, projections, mask, rectangles
            if abelian != (3, 1, "spline", 3, "stripes", False):
                raise InputError(
                    "For SU(N), 'gauge-flow' takes only `layers`, `hidden`, `bins` and `prior`. "
                    "Omit its other settings, which are for U(1)."
                )
            super().__init__(source, spectral_layers(lattice, layers or 4, hidden, bins or 8))
            # torch's eigensolver waits for the GPU.
            self.spectral, self.replayable = True, False
            return
        if not isinstance(lattice, GaugeField):
            raise InputError("'gauge-flow' takes a GaugeField or a NonAbelianField. Use 'sequential'.")
        layers = layers or 16
        transform = CircularSpline(bins or 4) if coupling == "spline" else Projections(projections)
        network = _checked(Network(hidden, kernel, dilation), lattice, layers)
        masks = [link_mask(mask, lattice.extents, index) for index in range(layers)]
        couplings = [PlaquetteCoupling(lattice, active, transform, network, rectangles) for active in masks]
        super().__init__(source, couplings)

    def defaults(self) -> dict[str, Any]:
        defaults = super().defaults()
        own = SPECTRAL_DEFAULTS if self.spectral else {}
        return defaults | {table: defaults[table] | values for table, values in own.items()}
