"""The samples of an imported run."""

import json
from functools import cached_property, partial

from nelsa.analysis.ensembles import CheckedEnsemble
from nelsa.analysis.imports.findings import Findings, examine, surveyed
from nelsa.analysis.imports.samples import stored_configurations
from nelsa.statistics.verdict import Assessment
from nelsa.storage.reading import reading


class ImportedEnsemble(CheckedEnsemble):
    """Nothing vouches for their sampler, so they face tests of their own."""

    @cached_property
    def findings(self) -> Findings:
        """Those stored at the import, or else what the stored configurations show."""
        with reading(self.path) as file:
            if stored := file["samples"].attrs.get("findings"):
                return Findings(**json.loads(stored))
            if "configurations" not in file["samples"]:
                return Findings(["The samples were never tested against the model. Import them again."])
        log_q = None if self.correlated else self.column("log_q")
        return examine(surveyed(self.target, partial(stored_configurations, self), self.n, log_q, self.name))

    def examine(self, assessment: Assessment) -> None:
        self.findings.enter(assessment, self.name)
