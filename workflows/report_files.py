"""Where an evaluation's page goes: into the run's folder, or to a new file that the user names."""

from pathlib import Path

from vild.models.ranks import current
from vild.schemas.evaluations import Evaluation
from vild.schemas.output_files import write_whole
from vild.schemas.progress import log
from vild.trainer.evaluation import Scored
from vild.workflows.report_page import Subject, render


def with_report(scored: Scored, subject: Subject, report: str | Path | bool) -> Evaluation:
    """The evaluation with its page's place, on every rank. The leader writes the page."""
    ranks, place = current.get(), None
    ranks.wait()  # until all have checked that the file is new
    if ranks.leads and report:
        place = _keep(scored, subject) if report is True else write_whole(report, render(scored, subject))
    return scored.evaluation.but(report=ranks.gather(place)[0])


def _keep(scored: Scored, subject: Subject) -> str | None:
    folder, name = subject.run, f"{scored.stem}.html"
    assert folder
    try:
        if not (scored.kept and folder.exists(name)):
            folder.write(name, render(scored, subject))
    except OSError as error:  # someone else's run can be scored too
        log.warning("No report was written (%s). --report FILE puts it elsewhere.", error)
        return None
    return f"{folder}/{name}"
