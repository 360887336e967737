"""The samples of an imported run."""

from nelsa.checked import CheckedEnsemble


class ImportedEnsemble(CheckedEnsemble):
    """Nothing vouches for their sampler, so they face tests of their own."""
