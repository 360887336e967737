"""Averages over the instances of a model's quenched disorder: a recipe with a [disorder] table."""
