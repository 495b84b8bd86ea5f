"""Options that several commands share, and the step from a command to its function."""

import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click


def key_values(words: tuple[str, ...]) -> dict[str, str]:
    for word in words:
        if "=" not in word:
            raise click.UsageError(
                f"{word!r} is not a setting. Write settings as KEY=VALUE, such as heads.epochs=4."
            )
    return dict(word.split("=", 1) for word in words)


def _examples(
    _context: click.Context, _parameter: click.Parameter, texts: tuple[str, ...]
) -> dict[str, list[str]] | None:
    examples: dict[str, list[str]] = {}
    for text in texts:
        name, equals, path = text.partition("=")
        if not equals or os.path.exists(text):  # noqa: PTH110
            if not os.path.exists(text):  # noqa: PTH110
                raise click.BadParameter(f"{text} does not exist. For a glob, write NAME={text}.")
            name, path = Path(text).resolve().stem, text
        examples.setdefault(name, []).append(path)
    return examples or None


def _words(_context: click.Context, _parameter: click.Parameter, texts: tuple[str, ...]) -> list[str] | None:
    try:
        return [word for text in texts for word in shlex.split(text)] or None
    except ValueError as error:
        raise click.BadParameter(str(error)) from error


positive = click.IntRange(min=1)

store = click.option("--store", metavar="DIR", help="A folder or fsspec URL.  [default: ./store]")
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
data = click.option("--data", required=True, metavar="NAME", help="An imported dataset.")
novel = click.option(
    "--novel", metavar="SPLIT", help='Classes to hold out: ov-coco, lvis-rare, "a,b,c" or a file.'
)
recipe = click.option(
    "--recipe", metavar="RECIPE", help="lite, paper-r50 and its kin, or a TOML file.  [default: lite]"
)
settings = click.argument(
    "settings",
    nargs=-1,
    metavar="[KEY=VALUE]...",
    callback=lambda _context, _parameter, words: key_values(words),
)
out_run = click.option("--out", required=True, metavar="RUN", help="The run's folder.")
overwrite = click.option("--overwrite", is_flag=True, help="Replace the run in that folder.")
dry_run = click.option(
    "--dry-run", is_flag=True, help="With --runner dataflow: check the job offline, and submit nothing."
)
retry_failed = click.option("--retry-failed", is_flag=True, help="Try the images that failed again.")
images = click.option("--images", metavar="DIR", help="The labels' image folder, if it is not found.")
limit = click.option("--limit", type=positive, metavar="N", help="Take only the first N images.")
in_place = click.option("--in-place", is_flag=True, help="Leave the images where they are; copy nothing.")
proposals = click.option("--proposals", metavar="ID", help="Which proposals table, where there are several.")
embeddings = click.option(
    "--embeddings", metavar="ID", help="Which embeddings table, where there are several."
)


def classes_option(default: str = "") -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    words = '"a,b,c", a file, or lvis, coco, voc, objects365 or cub200.'
    return click.option(
        "--classes", metavar="NAMES", help=f"{words}  [default: {default}]" if default else words
    )


classes = classes_option("the dataset's")
run_classes = classes_option("the run's, or coco")
ignore = click.option("--ignore", metavar="NAMES", help="Names that compete, but whose boxes are left out.")
examples = click.option(
    "--example",
    "examples",
    multiple=True,
    metavar="NAME=FILE",
    callback=_examples,
    help="A class shown by a close crop, or by a folder of them. May be repeated.",
)
threshold = click.option(
    "--threshold", type=click.FloatRange(0, 1), help="The least score to report.  [default: 0.25]"
)
vectors = click.option(
    "--embeddings", metavar="ID", help="Which embeddings or regions table, where there are several."
)
teacher_again = click.option(
    "--teacher", metavar="T", help="The teacher or word vectors again, if they have moved or are a function."
)
k = click.option(
    "-k", type=positive, metavar="K", help="Boxes an image for the teacher.  [default: 50; Mask R-CNN: 1000]"
)
val = click.option("--val", metavar="SOURCE", help="A labelled source to score on.")
val_images = click.option("--val-images", metavar="DIR", help="Its image folder, if it is not found.")
holdout = click.option(
    "--holdout", type=float, metavar="SHARE", help="Score on this share of SOURCE instead, such as 0.1."
)
name = click.option("--name", help="The dataset's name.  [default: from SOURCE]")

_RUNNER_OPTIONS: dict[str, dict[str, Any]] = {
    "scheduler": {"metavar": "ADDRESS", "help": "Dask: the scheduler, such as tcp://head-node:8786."},
    "project": {"metavar": "ID", "help": "Dataflow: the Google Cloud project."},
    "region": {"metavar": "NAME", "help": "Dataflow: the region, such as us-central1."},
    "bucket": {"metavar": "URL", "help": "Dataflow: a bucket for its own files."},
    "worker_image": {"metavar": "IMAGE", "help": "Dataflow: the image that `make image` built."},
    "gpu": {"metavar": "TYPE", "help": "Dataflow: each worker's GPU, or none.  [default: nvidia-l4]"},
    "beam": {
        "metavar": "FLAGS",
        "multiple": True,
        "callback": _words,
        "help": 'Dataflow: further Beam flags, such as "--max_num_workers=32".',
    },
}


def runner(function: Callable[..., None]) -> Callable[..., None]:
    """--runner and the options of each runner, which `call` makes into one argument."""
    for key, details in reversed(_RUNNER_OPTIONS.items()):
        function = click.option(f"--{key.replace('_', '-')}", **details)(function)
    return click.option(
        "--runner", metavar="NAME", help="Where the Beam jobs run: local, dask or dataflow.  [default: local]"
    )(function)


def call(function: str, options: dict[str, Any]) -> Any:
    """Run a function of `vild.workflows` and print its result. An option left out keeps its default there."""
    # Imported here, so that --help needs nothing but click.
    from vild import workflows
    from vild.cli import console, reports

    wants_json = options.pop("as_json")
    given = {key: value for key, value in options.items() if value is not None}
    if "runner" in options:
        from vild.pipeline.runners.choice import named_runner

        own = {key: given.pop(key) for key in _RUNNER_OPTIONS if key in given}
        given["runner"] = named_runner(given.get("runner", "local"), **own)
    with _ranks(function) as leads, console.reporting(quiet=not leads):
        result = getattr(workflows, function)(**given)
    if leads:
        click.echo(reports.as_json(result) if wants_json else "\n".join(reports.lines(result)))
    return result


@contextmanager
def _ranks(function: str) -> Iterator[bool]:
    """Join the other processes of torchrun, if any. Gives whether this one reports."""
    if "TORCHELASTIC_RUN_ID" not in os.environ or os.environ.get("WORLD_SIZE") == "1":
        yield True
        return
    if function not in ("rpn", "train", "eval"):
        raise click.UsageError(
            "Only rpn, train and eval run under torchrun. Run this command once, without it."
        )
    from vild.models.ranks import together

    with together() as ranks:
        yield ranks.leads


def command(name: str) -> Callable[[Callable[..., None]], click.Command]:
    """A click command that has --json."""
    return lambda function: as_json(click.command(name)(function))
