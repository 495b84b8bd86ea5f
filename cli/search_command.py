"""`vild search`."""

from typing import Any

import click

from vild.cli import options
from vild.cli.options import call, command


@command("search")
@click.argument("text", required=False)
@click.option("--image", metavar="FILE", help="Search by a picture of one object instead.")
@click.option("--region", metavar="KEY:N", help="Search by a stored region instead, named as in a hit.")
@click.option("--data", metavar="NAME", help="Which dataset, where several have vectors.")
@options.vectors
@click.option("-k", type=options.positive, metavar="K", help="The number of hits.  [default: 10]")
@click.option("--out", metavar="FILE", help="Draw the hits on a contact sheet: a .jpg or .png.")
@options.teacher_again
@options.store
def search(**given: Any) -> None:
    """Find stored regions by a text or by an example."""
    call("search", given)


COMMANDS = (search,)
