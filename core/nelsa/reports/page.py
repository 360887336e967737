"""Writes the HTML report: gathers the results and figures of runs, and fills in page.html."""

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
from nelsa.figures.disorder import of_disorder
from nelsa.figures.labels import Label, setting, size_label
from nelsa.figures.runs import curve
from nelsa.figures.saving import FORMATS, Captioned, Formats, check_options, save_all
from nelsa.figures.sets import of_run
from nelsa.figures.style import Width
from nelsa.recipes.inputs import PathName
from nelsa.runs.diagnosis import diagnose
from nelsa.runs.disorder.run import DisorderRun
from nelsa.runs.run import Run
from nelsa.runtime import interrupts
from nelsa.runtime.memory import reporting_exhaustion
from nelsa.statistics.verdict import VERDICTS
from nelsa.storage.staging import replacing

# The page has figures for at most this many runs. If there are more, it omits those of the runs that are ok.
MOST_ILLUSTRATED = 6


@reporting_exhaustion()
def report(
    runs: Sequence[Run | PathName] | Run | PathName,
    out: PathName,
    *,
    figures: PathName | None = None,
    form: Formats = FORMATS,
    width: Width = "single",
    overwrite: bool = False,
) -> str:
    """Writes the page, and the figures of every run into the folder `figures` if that is given.

    Returns the worst verdict.
    """
    check_options(form, width)
    given = [runs] if isinstance(runs, str | Run) or not isinstance(runs, Sequence) else runs
    opened = [each if isinstance(each, Run) else Run(each, "cpu") for each in given]
    inputs = [run.path for run in opened]
    with interrupts.deferred(), replacing(Path(out), overwrite, inputs) as draft:
        illustrated = [run for run in opened if len(opened) <= MOST_ILLUSTRATED or run.result.verdict != "ok"]
        sections, curves = list[dict[str, Any]](), list(_curves(opened))
        for run in opened:
            found = run if isinstance(run, DisorderRun) else diagnose(run)
            checks = found.checks() if isinstance(found, DisorderRun) else found.checks
            own = list(of_run(found)) if run in illustrated[:MOST_ILLUSTRATED] else []
            tables = run.recipe.model_dump(mode="json", exclude_none=True)
            recipe = json.dumps(tables, indent=2, ensure_ascii=False)
            sections.append(
                {"run": run, "result": run.result, "checks": checks, "figures": own, "recipe": recipe}
            )
        verdict = max((run.result.verdict for run in opened), key=VERDICTS.index)
        page = _render(sections=sections, curves=curves, verdict=verdict)
        draft.write_text(page, encoding="utf-8", errors="replace")
        if figures is not None:
            # Figures that the page lacks are drawn one at a time, so that memory use stays constant.
            of_runs = (
                each._replace(name=f"{number}-" * (len(opened) > 1) + each.name)
                for number, (run, section) in enumerate(zip(opened, sections, strict=True), 1)
                for each in section["figures"] or of_run(run)
            )
            save_all(itertools.chain(curves, of_runs), figures, form, overwrite, inputs, width=width)
    return verdict


def _render(**content: Any) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["encoded"] = _encoded
    template = resources.files("nelsa.reports").joinpath("page.html").read_text("utf-8")
    return environment.from_string(template).render(content, version=metadata.version("nelsa"))


def _encoded(figure: Figure) -> str:
    interrupts.check()
    return base64.b64encode(figure.png()).decode()


def _curves(runs: Sequence[Run]) -> Iterator[Captioned]:
    """Each observable against the coupling that varies most, for the runs of the first run's model."""
    model, couplings = runs[0].recipe.lattice.name, runs[0].at.keys()
    alike = [run for run in runs if run.recipe.lattice.name == model and run.at.keys() == couplings]
    counts = {name: len({run.at[name] for run in alike}) for name in couplings}
    varied = sorted((name for name, count in counts.items() if count > 1), key=counts.__getitem__)
    averages = [run for run in alike if isinstance(run, DisorderRun)]
    if not varied:
        # Each average spans a range of temperatures by itself.
        yield from of_disorder(averages) if len(averages) > 1 else ()
        return
    coupling, lines = varied.pop(), dict[Label, list[Result]]()
    settings = [run.recipe.lattice.settings | run.at for run in alike]
    differing = [name for name, value in settings[0].items() if any(s.get(name) != value for s in settings)]
    one_dimension = len({len(run.lattice.extents) for run in alike}) == 1
    for run, each in zip(alike, settings, strict=True):
        label = size_label(run.lattice.extents, one_dimension)
        for name in (name for name in differing if name not in (coupling, "shape")):
            label += ", " + setting(name, each.get(name))
        label += ", averaged" * (run in averages and len(averages) < len(alike))
        lines.setdefault(label, []).append(run.result)
    for name in dict.fromkeys(name for run in alike for name in run.result.observables if "[" not in name):
        stem = re.sub(r"\W", "_", f"{name}_against_{coupling}")
        caption = f"{name} against {coupling}."
        yield Captioned(stem, caption, curve(lines, name, coupling))
