"""`vild eval`."""

from typing import Any

import click

from vild.cli import options
from vild.cli.options import call, command


@command("eval")
@click.argument("run", required=False)
@options.data
@click.option("--results", metavar="FILE", help="Score this COCO results file in place of a run.")
@options.novel
@click.option(
    "--vocabulary", type=click.Choice(["all", "novel"]), help="The classes to ask for.  [default: all]"
)
@click.option("--out", metavar="FILE", help="Write the run's detections to a new COCO results file.")
@click.option("--report", metavar="FILE", help="Write the HTML page to a new file.  [default: in RUN/eval]")
@click.option("--overwrite", is_flag=True, help="Replace those files.")
@click.option(
    "--method",
    type=click.Choice(["clip-on-crops", "vild-text+clip"]),
    help="Score the run's best boxes with the teacher.",
)
@options.k
@click.option("--objectness/--no-objectness", default=None, help="Whether --method rescores with it.")
@click.option("--teacher-accuracy", is_flag=True, help="Show the teacher the true boxes too.")
@options.teacher_again
@options.store
@options.runner
def evaluate(**given: Any) -> None:
    """Score a run or a results file: AP on novel and base classes, by the dataset's protocol."""
    call("eval", given)


COMMANDS = (evaluate,)
