"""The coarse-to-fine autoregressive sampler."""
