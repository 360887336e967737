"""Normalizing flows, and the layers from which others can be composed with `nelsa.Flow`."""

from nelsa_samplers.flows.conditioner import Network
from nelsa_samplers.flows.coupling import Coupling
from nelsa_samplers.flows.fourier import FourierScaling
from nelsa_samplers.flows.gauge_coupling import PlaquetteCoupling
from nelsa_samplers.flows.masks import link_mask, site_mask
from nelsa_samplers.flows.splines import CircularSpline, Spline
from nelsa_samplers.flows.transforms import Affine, Projections, Transform

__all__ = [
    "Affine",
    "CircularSpline",
    "Coupling",
    "FourierScaling",
    "Network",
    "PlaquetteCoupling",
    "Projections",
    "Spline",
    "Transform",
    "link_mask",
    "site_mask",
]
