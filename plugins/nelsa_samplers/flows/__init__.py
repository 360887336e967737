"""Normalizing flows, and the layers from which others can be composed with `nelsa.Flow`."""

from nelsa_samplers.flows.conditioner import Network as Network
from nelsa_samplers.flows.coupling import Coupling as Coupling
from nelsa_samplers.flows.coupling import PlaquetteCoupling as PlaquetteCoupling
from nelsa_samplers.flows.fourier import FourierScaling as FourierScaling
from nelsa_samplers.flows.masks import link_mask as link_mask
from nelsa_samplers.flows.masks import site_mask as site_mask
from nelsa_samplers.flows.splines import CircularSpline as CircularSpline
from nelsa_samplers.flows.splines import Spline as Spline
from nelsa_samplers.flows.transforms import Affine as Affine
from nelsa_samplers.flows.transforms import Projections as Projections
from nelsa_samplers.flows.transforms import Transform as Transform
