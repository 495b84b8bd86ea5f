"""The entry point: the command group."""

import atexit
import gc

import click

from vild.cli import (
    eval_command,
    explore_command,
    export_commands,
    import_command,
    search_command,
    stage_commands,
    store_commands,
    use_commands,
)
from vild.cli.endings import clear_endings


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="vild")
def cli() -> None:
    """Find objects by any name, with a detector distilled from CLIP.

    Start with `vild detect PHOTO --classes "a, b"`, `vild demo`, or `vild run` on images of your own.
    """


for module in (
    eval_command,
    explore_command,
    export_commands,
    import_command,
    search_command,
    stage_commands,
    store_commands,
    use_commands,
):
    for command in module.COMMANDS:
        cli.add_command(command)


def main() -> None:
    # Importing torch makes millions of lasting objects. At the usual pace the collector spends a second on
    # them, and another as Python ends.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    with clear_endings():
        cli(prog_name="vild")
