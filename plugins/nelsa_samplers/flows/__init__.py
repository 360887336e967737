"""Normalizing flows, and the layers from which others can be composed with `nelsa.Flow`."""

from nelsa_samplers.flows.conditioner import Network as Network
from nelsa_samplers.flows.coupling import Coupling as Coupling, PlaquetteCoupling as PlaquetteCoupling
from nelsa_samplers.flows.fourier import FourierScaling as FourierScaling
from nelsa_samplers.flows.masks import link_mask as link_mask, site_mask as site_mask
from nelsa_samplers.flows.splines import CircularSpline as CircularSpline, Spline as Spline
from nelsa_samplers.flows.transforms import (
    Affine as Affine,
    Projections as Projections,
    Transform as Transform,
)
