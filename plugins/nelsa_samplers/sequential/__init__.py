"""Population annealing: the sampler `sequential`."""
