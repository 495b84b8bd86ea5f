"""Commands that put a detector to use."""

import sys
from typing import Any

import click

from vild.cli import options
from vild.cli.options import call, command


@command("detect")
@click.argument("images", nargs=-1)
@click.option(
    "--data",
    metavar="NAME",
    help="A dataset, in place of IMAGES. Its regions are stored for the next question.",
)
@click.option(
    "--model",
    metavar="RUN",
    help="A trained run, or a pretrained proposer.  [default: google/owlvit-base-patch32]",
)
@options.run_classes
@options.examples
@options.ignore
@click.option(
    "--attributes", metavar="NAMES", help='Also give each box the best of these: "a,b,c" or colours.'
)
@click.option("--masks", is_flag=True, help="Report each mask, as COCO's RLE.")
@options.threshold
@click.option(
    "--tile", is_flag=True, help="Look at overlapping tiles too, for small objects in large photos."
)
@click.option(
    "--tile-size", type=options.positive, metavar="PIXELS", help="Implies --tile.  [default: at most 1024]"
)
@click.option("--out", metavar="DIR", help="Draw the detections in this folder.")
@click.option("--jsonl", metavar="FILE", help="Write a line of JSON for each image.")
@click.option("--coco", metavar="FILE", help="Write COCO results.")
@click.option("--csv", metavar="FILE", help="Write each image's count of each class.")
@click.option("--overwrite", is_flag=True, help="Replace those files.")
@click.option(
    "--teacher",
    metavar="T",
    help="Without a run, the teacher. With one, its teacher again, if that has moved.",
)
@options.retry_failed
@options.store
@options.runner
def detect(tile_size: int | None, **given: Any) -> None:
    """Find objects by name in image files, folders or globs, or in a dataset.

    Without --model nothing needs training: a pretrained model proposes boxes, and the teacher names them.
    """
    given["tile"] = tile_size or given["tile"]
    if call("detect", given).failures:
        sys.exit(1)


@command("demo")
@click.option("--out", metavar="DIR", help="Where everything goes.  [default: vild-demo]")
@click.option("--store", metavar="DIR", help="[default: OUT/store]")
def demo(**given: Any) -> None:
    """Run every stage on generated scenes, in a few minutes."""
    call("demo", given)


COMMANDS = (detect, demo)
