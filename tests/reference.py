"""Writes docs/reference.md from the commands' help and the functions' signatures: `make reference`."""

import inspect
import textwrap
from pathlib import Path

import click

from vild import workflows
from vild.cli.main import cli
from vild.models import Detector

PAGE = Path(__file__).parents[1] / "docs/reference.md"
INTRODUCTION = """# Reference

Every command with its options, and the function of `vild.workflows` that it calls. [Commands](commands.md)
explains how they fit together, and [Training](training.md#settings) has the `KEY=VALUE` settings.
`make reference` writes this page.
"""


def commands(group=cli, path=()):
    for name, command in sorted(group.commands.items()):
        if isinstance(command, click.Group):
            yield from commands(command, (*path, name))
        else:
            yield " ".join((*path, name)), command


def options_of(command):
    records = (
        own.get_help_record(click.Context(command)) for own in command.params if isinstance(own, click.Option)
    )
    return [record for record in records if record]


def table(records):
    rows = (f"| `{option}` | {' '.join(text.split())} |" for option, text in _escaped(records))
    return "\n".join(["| Option | Does |", "|---|---|", *rows])


def _escaped(records):
    return [[text.replace("|", "\\|") for text in record] for record in records]


def signature(name, function):
    whole = inspect.signature(function)
    bare = [own.replace(annotation=own.empty) for own in whole.parameters.values() if own.name != "self"]
    text = f"{name}{whole.replace(parameters=bare, return_annotation=whole.empty)}"
    return f"```text\n{textwrap.fill(text, 110, subsequent_indent='    ', break_on_hyphens=False)}\n```"


def page():
    every = dict(commands())
    shared = [own for own in options_of(every["embed"]) if own in options_of(every["import"])]
    parts = [INTRODUCTION.strip(), "## Options that commands share", table(shared)]
    for name, command in every.items():
        function, own = "import_dataset" if name == "import" else name.replace(" ", "_"), options_of(command)
        usage = " ".join([name, *command.collect_usage_pieces(click.Context(command))[1:]])
        taken = [f"`{record[0].split()[0]}`" for record in own if record in shared]
        also = "all the shared options" if len(taken) == len(shared) else ", ".join(taken)
        parts += [f"## `vild {usage}`", f"{command.get_short_help_str(200)} It also takes {also}."]
        if special := [record for record in own if record not in shared]:
            parts.append(table(special))
        parts.append(signature(function, getattr(workflows, function)))
    parts += ["## `vild.models.Detector`", "[Detection](detection.md#in-python) describes what it returns."]
    parts += [signature("Detector.load", Detector.load), signature("detector", Detector.__call__)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
