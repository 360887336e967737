"""Samplers: autoregressive networks, flows and Markov chains."""

from nelsa import Component, hookimpl

SAMPLERS = [
    ("multiscale", "multiscale.sampler:Multiscale", "Small networks draw coarse to fine; the fast default"),
    ("van", "raster.van:Van", "Causal convolutions in raster order"),
    ("made", "raster.made:Made", "Masked dense layers, for small systems and any graph"),
    ("affine-flow", "flows.samplers:AffineFlow", "Affine coupling layers, for real fields"),
    ("spline-flow", "flows.samplers:SplineFlow", "Spline coupling layers, for real fields and angles"),
    ("plaquette", "plaquette.sampler:Plaquette", "Gauge-invariant variables; the default for gauge fields"),
    ("gauge-flow", "flows.samplers:GaugeFlow", "Gauge-equivariant coupling layers"),
    ("hmc", "chains.samplers:HybridMonteCarlo", "Hybrid Monte Carlo, for any differentiable model"),
    ("metropolis", "chains.samplers:Metropolis", "Single-site Markov chain"),
    ("heat-bath", "chains.samplers:HeatBath", "Single-site chain that draws from exact conditionals"),
    ("wolff", "clusters.sampler:Wolff", "Single-cluster Markov chain"),
    ("tempering", "chains.samplers:Tempering", "Parallel tempering, for rough landscapes"),
    ("sequential", "sequential.sampler:Sequential", "Population annealing, with ln Z at every temperature"),
]


@hookimpl
def nelsa_components() -> list[Component]:
    return [Component("sampler", name, f"{__name__}.{path}", summary) for name, path, summary in SAMPLERS]
