"""A run from recipe to result, and everything that is done with a run file."""
