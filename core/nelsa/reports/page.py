"""Gathers what the page shows."""

import base64
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from importlib import metadata, resources
from pathlib import Path
from typing import Any

import jinja2

from nelsa.analysis.results import Result
from nelsa.figures.canvas import Figure
from nelsa.figures.runs import curve
from nelsa.figures.sets import Captioned, of_run, save_all
from nelsa.recipes.inputs import PathName
from nelsa.runs.diagnosis import diagnose
from nelsa.runs.run import Run
from nelsa.runtime import interrupts
from nelsa.runtime.memory import reporting_exhaustion
from nelsa.statistics.verdict import VERDICTS
from nelsa.storage.staging import replacing

# With more runs than this, only those that are not ok get figures on the page, up to as many.
MOST_ILLUSTRATED = 6


@reporting_exhaustion()
def report(
    runs: Sequence[Run | PathName] | Run | PathName,
    out: PathName,
    *,
    figures: PathName | None = None,
    form: str = "png",
    overwrite: bool = False,
) -> str:
    """Writes the page, and the figures of every run into the folder `figures` if that is given.

    Returns the worst verdict.
    """
    given = [runs] if isinstance(runs, str | Run) or not isinstance(runs, Sequence) else runs
    opened = [each if isinstance(each, Run) else Run(each, "cpu") for each in given]
    inputs = [run.path for run in opened]
    with interrupts.deferred(), replacing(Path(out), overwrite, inputs) as draft:
        wanting = [run for run in opened if len(opened) <= MOST_ILLUSTRATED or run.result.verdict != "ok"]
        sections, curves = list[dict[str, Any]](), list(_curves(opened))
        for run in opened:
            found = diagnose(run)
            own = list(of_run(found)) if run in wanting[:MOST_ILLUSTRATED] else []
            recipe = json.dumps(
                run.recipe.model_dump(mode="json", exclude_none=True), indent=2, ensure_ascii=False
            )
            sections.append(
                {"run": run, "result": run.result, "checks": found.checks, "figures": own, "recipe": recipe}
            )
        verdict = max((run.result.verdict for run in opened), key=VERDICTS.index)
        environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
        environment.filters["encoded"] = _encoded
        template = environment.from_string(
            resources.files("nelsa.reports").joinpath("page.html").read_text("utf-8")
        )
        page = template.render(
            sections=sections, curves=curves, verdict=verdict, version=metadata.version("nelsa")
        )
        draft.write_text(page, encoding="utf-8", errors="replace")
        if figures is not None:
            # Those that the page lacks are drawn one at a time, so that memory does not grow with the runs.
            of_runs = (
                each._replace(name=f"{number}-" * (len(opened) > 1) + each.name)
                for number, (run, section) in enumerate(zip(opened, sections, strict=True), 1)
                for each in section["figures"] or of_run(run)
            )
            save_all(itertools.chain(curves, of_runs), figures, form, overwrite, inputs)
    return verdict


def _encoded(figure: Figure) -> str:
    interrupts.check()
    return base64.b64encode(figure.png()).decode()


def _curves(runs: Sequence[Run]) -> Iterator[Captioned]:
    """Against the coupling that varies most among the runs of the first one's model."""
    alike = [
        run
        for run in runs
        if run.recipe.lattice.name == runs[0].recipe.lattice.name and run.at.keys() == runs[0].at.keys()
    ]
    counts = {name: len({run.at[name] for run in alike}) for name in runs[0].at}
    varied = sorted((name for name, count in counts.items() if count > 1), key=counts.__getitem__)
    if not varied:
        return
    coupling, lines = varied.pop(), dict[str, list[Result]]()
    settings = [run.recipe.lattice.settings | run.at for run in alike]
    others = [
        name
        for name in settings[0]
        if name not in (coupling, "shape") and any(each.get(name) != settings[0][name] for each in settings)
    ]
    for run, each in zip(alike, settings, strict=True):
        label = ", ".join(
            [" x ".join(map(str, run.lattice.extents)), *(f"{name} = {each.get(name)}" for name in others)]
        )
        lines.setdefault(label, []).append(run.result)
    for name in dict.fromkeys(name for run in alike for name in run.result.observables if "[" not in name):
        yield Captioned(
            re.sub(r"\W", "_", f"{name}_against_{coupling}"),
            f"{name} against {coupling}. Any crosses are exact values.",
            curve(lines, name, coupling),
        )
