"""The entry point: the command group, and how a command ends when something goes wrong."""

import errno
import os
import signal
import sys

import click

from vild.cli import stage_commands, store_commands, use_commands


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="vild")
def cli() -> None:
    """Find objects by any name, with a detector distilled from CLIP.

    Start with `vild demo`, or with `vild run` on a COCO file of your own.
    """


for module in (stage_commands, use_commands, store_commands):
    for command in module.COMMANDS:
        cli.add_command(command)


def _stop(number: int, _: object) -> None:
    """End at once, without waiting for a batch: the store is whole at every moment."""
    cursor = b"\x1b[?25h\n" if os.isatty(2) else b""  # the progress bar hides it
    os.write(2, cursor + b"Stopped. Finished work is kept; repeat the command to go on.\n")
    os._exit(128 + number)


def main() -> None:
    signal.signal(signal.SIGINT, _stop)
    signal.signal(signal.SIGTERM, _stop)
    try:
        cli(prog_name="vild")
    except Exception as error:
        from vild.schemas.errors import TrainingStoppedError, VildError

        if os.environ.get("VILD_TRACEBACK") or not isinstance(error, VildError | OSError):
            raise
        if isinstance(error, TrainingStoppedError):
            click.echo(error, err=True)
            sys.exit(128 + error.signal_number)
        full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        message = "The disk is full. Make room, then repeat the command to go on." if full else error
        click.echo(f"Error: {message}", err=True)
        sys.exit(1)
