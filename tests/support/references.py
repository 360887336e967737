"""Values with their errors, from simulations that share no code with nelsa."""

# mu2 = -4, by (L, lam): 2 x 10^6 Metropolis sweeps with cluster flips, and ln Z by importance sampling.
_PHI4_NAMES = ("abs_magnetization", "magnetization_squared", "field_squared", "log_z")
PHI4 = {
    key: dict(zip(_PHI4_NAMES, row, strict=False))
    for key, row in {
        (8, 24): [(0.67604, 0.00037), (0.48029, 0.00043), (0.70277, 0.00026)],
        (8, 27): [(0.48941, 0.00048), (0.27817, 0.00043), (0.55936, 0.00026), (47.096, 0.001)],
        (8, 36): [(0.20196, 0.00023), (0.05968, 0.00012), (0.36841, 0.00011)],
        (16, 24): [(0.66785, 0.00024), (0.45554, 0.00028), (0.70077, 0.00014)],
        (16, 27): [(0.36967, 0.00047), (0.16785, 0.00035), (0.53926, 0.00016), (186.823, 0.002)],
        (16, 36): [(0.10049, 0.00013), (0.01557, 0.00004), (0.36524, 0.00005)],
    }.items()
}

# beta = 2 and kappa = 0.276, by L: about 10^6 reweighted draws of the pure gauge theory.
SCHWINGER = {
    4: {"log_z": (74.899, 0.003), "plaquette": (0.76338, 0.00022), "charge_squared": (0.0570, 0.0004)},
    8: {"log_z": (296.005, 0.008), "plaquette": (0.7561, 0.0003), "charge_squared": (0.243, 0.002)},
}
