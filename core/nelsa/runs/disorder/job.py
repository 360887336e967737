"""Takes a recipe with a [disorder] table into a run file."""

from collections.abc import Callable

from nelsa.runs.claim import IDENTITY
from nelsa.runs.disorder.plan import Plan, fill_in
from nelsa.runs.disorder.writer import Writer
from nelsa.runs.goals import Pursuit
from nelsa.runs.job import Decision, Job
from nelsa.runs.run import Run
from nelsa.runtime.progress import Observer
from nelsa.storage.instances import InstanceTable
from nelsa.storage.reading import read_inputs, read_recipe, reading


class DisorderJob(Job):
    def _begin(self, choose: Callable[[], Decision | None]) -> None:
        self._settle_seed()
        fill_in(self.recipe, self.inputs)
        self._prepare(self._identity(), None)

    def _load(self) -> None:
        self.destination.wait_until_visible()
        with reading(self.destination.working_name) as file:
            self.recipe, self.inputs, table = read_recipe(file), read_inputs(file), InstanceTable.read(file)
            identity = {name: file.attrs[name] for name in IDENTITY}
        self.trained = table.finished
        self._prepare(identity, table)

    def _prepare(self, identity: dict[str, object], table: InstanceTable | None) -> None:
        plan = Plan(self.recipe, self.inputs)
        self.model = plan.model
        self._writer = Writer(plan, identity, table, self.destination, self.device, self.processes)

    def finish(self, observer: Observer, every: float) -> tuple[Run, Pursuit]:
        writer = self._writer
        if not len(writer.table):
            writer.add(writer.plan.disorder.instances, observer, every)
        writer.resume(observer, every)
        pursuit = writer.pursue(self.errors, observer, every)
        self.destination.wait_until_visible()
        return Run(self.destination.working_name, str(self.device)), pursuit
