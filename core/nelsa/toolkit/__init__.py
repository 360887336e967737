"""Helpers and ready-made base classes for plugins. No other package of the core uses this one."""

from nelsa.analysis.joining import Joined as Joined
from nelsa.analysis.reweighting import (
    add_log_z as add_log_z,
    allow_for_rare_changes as allow_for_rare_changes,
    assess as assess,
    check_coverage as check_coverage,
)
from nelsa.checks.visited import Visited as Visited
from nelsa.interfaces.abilities import (
    IMPROVED as IMPROVED,
    Clustered as Clustered,
    Coarse as Coarse,
    parts_with as parts_with,
    settled as settled,
    training_bytes as training_bytes,
)
from nelsa.interfaces.lattice import Bias as Bias, bias_at as bias_at, shifts as shifts
from nelsa.interfaces.local import Interactions as Interactions, only_tells_equal as only_tells_equal
from nelsa.interfaces.resumable import Resumable as Resumable, Snapshot as Snapshot
from nelsa.lanes.matrices import Complex as Complex, Matrix as Matrix
from nelsa.recipes.inputs import InputPath as InputPath
from nelsa.recipes.recipe import Choice as Choice
from nelsa.recipes.settings import build as build
from nelsa.recipes.validation import Table as Table
from nelsa.runs.exporting import write_table as write_table
from nelsa.runtime.devices import require_memory as require_memory, resident as resident
from nelsa.runtime.errors import spelling as spelling, suggest as suggest
from nelsa.runtime.graphs import Replay as Replay
from nelsa.runtime.interrupts import check as check_interrupts  # noqa: F401
from nelsa.runtime.jit import compiled as compiled, inlined as inlined, kernel_method as kernel_method
from nelsa.runtime.precision import full_precision as full_precision
from nelsa.runtime.streams import draw_seed as draw_seed, seeded_initialisation as seeded_initialisation
from nelsa.runtime.threads import Threads as Threads, single_threaded as single_threaded
from nelsa.sampling.annealing import anneal as anneal
from nelsa.sampling.chains import Chain as Chain
from nelsa.sampling.kernels import KernelUpdate as KernelUpdate, Stretch as Stretch
from nelsa.sampling.ladder import inverse_temperature as inverse_temperature
from nelsa.sampling.lanes import LaneUpdate as LaneUpdate, Program as Program, TiledReplicas as TiledReplicas
from nelsa.sampling.populations import PathSamples as PathSamples
from nelsa.sampling.tiles import Rule as Rule, Tile as Tile
from nelsa.spaces.cells import Bond as Bond
from nelsa.spaces.links import Links as Links
from nelsa.spaces.manifolds import wrap as wrap
from nelsa.spaces.space import Picture as Picture
from nelsa.statistics.autocorrelation import integrated_time as integrated_time
from nelsa.statistics.blocks import BlockSums as BlockSums
from nelsa.statistics.jackknife import jackknife_error as jackknife_error
from nelsa.statistics.verdict import Assessment as Assessment
from nelsa.statistics.weights import WeightSummary as WeightSummary
from nelsa.storage.staging import check_output as check_output, replacing as replacing
from nelsa.toolkit.folds import SPARE_SLOTS as SPARE_SLOTS, Fold as Fold, LinkLayout as LinkLayout
from nelsa.toolkit.gauge import WithDefect as WithDefect
from nelsa.toolkit.link_tiles import LinkTiles as LinkTiles
from nelsa.training.growth import Effort as Effort, stage_efforts as stage_efforts
