"""`vild export`."""

from typing import Any

import click

from vild.cli import options
from vild.cli.options import call, command


@click.group()
def export() -> None:
    """Write a dataset's tables, or a run, for other tools."""


@command("webdataset")
@options.data
@click.option("--out", required=True, metavar="DIR", help="A new folder.")
@options.embeddings
@options.novel
@options.store
def webdataset(**given: Any) -> None:
    """Self-contained tars of images, boxes, embeddings and labels."""
    call("export_webdataset", given)


@command("coco")
@options.data
@options.classes_option()
@options.examples
@options.ignore
@options.threshold
@click.option("--out", required=True, metavar="FILE", help="A new JSON file.")
@click.option("--overwrite", is_flag=True, help="Replace that file.")
@click.option("--model", metavar="RUN", help="Take this detector's regions.  [default: the stored vectors]")
@options.vectors
@options.teacher_again
@options.store
def coco(**given: Any) -> None:
    """Draft annotations by name from the stored vectors, for a labelling tool."""
    call("export_coco", given)


@command("onnx")
@click.argument("run")
@click.option("--out", required=True, metavar="FILE", help="A new .onnx file.")
@click.option("--overwrite", is_flag=True, help="Replace that file.")
def onnx(**given: Any) -> None:
    """A run as one ONNX file, which takes its class names as an input."""
    call("export_onnx", given)


@command("vocabulary")
@click.argument("run")
@options.run_classes
@options.examples
@options.ignore
@click.option("--out", required=True, metavar="FILE", help="A new .npz file.")
@click.option("--overwrite", is_flag=True, help="Replace that file.")
@options.teacher_again
def vocabulary(**given: Any) -> None:
    """Class names as the input of a run's ONNX file."""
    call("export_vocabulary", given)


for subcommand in (webdataset, coco, onnx, vocabulary):
    export.add_command(subcommand)

COMMANDS = (export,)
