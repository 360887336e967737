"""Means, errors, and the checks that say whether to believe them."""
