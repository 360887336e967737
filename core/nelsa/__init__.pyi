from . import figures as figures, testing as testing, toolkit as toolkit
from .analysis.histograms import Histogram as Histogram
from .analysis.results import Observable as Observable, Result as Result, to_frame as to_frame
from .analysis.reweighting import Tally as Tally, reweight as reweight
from .interfaces.continuous import Continuous as Continuous, ScalarField as ScalarField
from .interfaces.estimator import Chunk as Chunk, Ensemble as Ensemble, Estimator as Estimator
from .interfaces.lattice import (
    Couplings as Couplings,
    Lattice as Lattice,
    Named as Named,
    Symmetry as Symmetry,
    Target as Target,
)
from .interfaces.local import Local as Local, LocalAction as LocalAction
from .interfaces.sampler import Bijection as Bijection, Density as Density, Draw as Draw, Sampler as Sampler
from .interfaces.training import (
    Batch as Batch,
    Context as Context,
    GradientEstimator as GradientEstimator,
    Optimizer as Optimizer,
    Strategy as Strategy,
)
from .interfaces.update import Targets as Targets, Update as Update
from .recipes.inputs import TextFile as TextFile
from .recipes.registry import Component as Component, hookimpl as hookimpl
from .recipes.settings import create as create
from .reports.page import report as report
from .runs.api import open as open, run as run, train as train
from .runs.changes import log_z_change as log_z_change
from .runs.correlations import Correlations as Correlations, correlations as correlations
from .runs.diagnosis import Diagnosis as Diagnosis, diagnose as diagnose
from .runs.differences import log_z_difference as log_z_difference
from .runs.disorder.run import DisorderRun as DisorderRun
from .runs.exporting import export as export
from .runs.importing import import_ensemble as import_ensemble
from .runs.masses import MassFit as MassFit, fit_mass as fit_mass
from .runs.run import Run as Run, estimate as estimate
from .runtime.errors import InputError as InputError, RunError as RunError
from .runtime.interrupts import Interrupted as Interrupted
from .runtime.memory import keep_freed_memory as keep_freed_memory
from .runtime.progress import Progress as Progress
from .sampling.chains import MarkovChain as MarkovChain
from .sampling.populations import Population as Population, PopulationSampler as PopulationSampler
from .spaces.cells import Cell as Cell
from .spaces.discrete import Discrete as Discrete
from .spaces.geometry import Geometry as Geometry
from .spaces.groups import SpecialUnitary as SpecialUnitary
from .spaces.manifolds import Circle as Circle, Manifold as Manifold, Real as Real, Sphere as Sphere
from .spaces.space import Space as Space
from .statistics.jackknife import Means as Means, Replicas as Replicas
from .studies.outcome import Scan as Scan
from .studies.scaling.api import scaling as scaling
from .studies.scaling.outcome import Scaling as Scaling
from .studies.scan import scan as scan
from .toolkit.fields import FieldAction as FieldAction, LocalField as LocalField
from .toolkit.flow import Flow as Flow, Noise as Noise
from .toolkit.gauge import (
    GaugeField as GaugeField,
    LinkField as LinkField,
    NonAbelianField as NonAbelianField,
)
from .training.loop import fit as fit
