"""The manual's commands, as it prints them. Tiny models stand in for the downloads."""

import re
import shlex
import shutil
from pathlib import Path

import click
import pytest
import reference
import tiny

from vild import workflows
from vild.cli.main import cli
from vild.schemas.recipe_files import load_settings

ROOT = Path(__file__).parents[1]
PAGES = {path.stem: path for path in (ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md"))}


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", PAGES[page].read_text(), re.MULTILINE | re.DOTALL)


def commands_in(text, variables):
    for line in text.replace("\\\n", " ").replace("&&", "\n").splitlines():
        line = re.sub(r"\$(\w+)", lambda used: variables.get(used[1], "x"), line.strip())
        if assigned := re.fullmatch(r'(\w+)="(.*)"', line):
            variables[assigned[1]] = assigned[2]
        elif found := re.match(r"(?:\$ )?(?:vild|.*-m vild\.cli) (.*)", line):
            yield shlex.split(found[1], comments=True)


def test_the_reference_is_that_of_this_code():
    assert reference.PAGE.read_text() == reference.page(), "Run `make reference`."


def test_every_link_leads_to_a_page_and_a_heading():
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}

    links = [
        (page, *own)
        for page in PAGES.values()
        for own in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text())
    ]
    assert len(links) > 100
    for page, file, anchor in links:
        assert (target := page.parent / file if file else page).exists(), (page.name, file)
        assert not anchor or anchor in anchors(target), (page.name, file, anchor)


def test_every_command_has_only_options_and_settings_that_exist():
    variables = {"method": "vild"}
    found = [words for page in PAGES for _, text in blocks(page) for words in commands_in(text, variables)]
    assert len(found) > 70
    for words in found:
        command = cli
        while isinstance(command, click.Group):
            command, words = command.commands[words[0]], words[1:]
        given = command.make_context("vild", words).params
        if "recipe" in given:
            load_settings(given["recipe"] or "lite", given.get("settings"))


@pytest.fixture(scope="module")
def readers_folder(tmp_path_factory, teacher, owl):
    """The files, datasets and runs that the pages take for granted."""
    folder = tmp_path_factory.mktemp("manual")

    def rename(document):
        for category, name in zip(document["categories"], ("zebra", "kite", "dog"), strict=True):
            category["name"] = name

    tiny.edit_json(tiny.make_coco(folder, 12, "labels"), rename)
    tiny.edit_json(tiny.make_coco(folder, 3, "val", first=500), rename)
    for copy in ("photos", "trip/day"):
        shutil.copytree(folder / "val", folder / copy)
    for name in (
        "astronaut.png",
        "street.jpg",
        "a.jpg",
        "b.jpg",
        "kiosk.jpg",
        "my-cat.jpg",
        "photos/000000101780.jpg",
    ):
        tiny.photo(900)[0].save(folder / name)
    options = {"novel": "kite", "settings": tiny.SETTINGS | {"teacher": teacher}, "store": folder / "store"}
    done = workflows.run(
        folder / "labels.json", val=folder / "val.json", name="coco", out=folder / "runs/coco", **options
    )
    shutil.copytree(done.rpn.path, folder / "runs/proposer")
    workflows.import_dataset(folder / "val.json", "voc", store=folder / "store")
    return folder


def with_tiny_models(words, teacher, owl):
    words = ["kite" if word == "ov-coco" else word for word in words]
    if words[0] in ("run", "train"):
        words += [*tiny.words(tiny.SETTINGS), f"teacher={teacher}"]
    if words[0] == "proposals" or words[:2] == ["run", "photos/"]:
        words += ["--proposer", owl]
    if words[0] in ("detect", "export") and "--model" not in words:
        words += ["--model", owl, "--teacher", teacher]
    return words + ["--teacher", teacher] * (words[0] == "embed")


@pytest.mark.parametrize(
    "page", ["README", "detection", "evaluation", "methods", "search", "store", "training"]
)
def test_a_pages_commands_and_python_run_in_their_order(
    page, readers_folder, tmp_path, teacher, owl, monkeypatch
):
    shutil.copytree(readers_folder, tmp_path, dirs_exist_ok=True)
    monkeypatch.syspath_prepend(tmp_path)
    if page == "detection":
        shutil.copytree("runs/coco", "runs/mine")
    if page == "training":  # where these labels are new
        shutil.copytree("val", "labels", dirs_exist_ok=True)
        shutil.copy("val.json", "labels.json")
    if page == "search":
        shutil.rmtree("store")
        tiny.cli(*with_tiny_models(["run", "photos/", "--until", "embed"], teacher, owl))
    ran = 0
    for language, text in blocks(page):
        if language == "python" and (file := re.match(r"# (\w+\.py)", text)):
            Path(file[1]).write_text(text)
        elif language == "python":
            exec(text, {})
            ran += 1
        for words in commands_in(text, {}):
            if words[0] != "explore":  # which serves until it is stopped
                tiny.cli(*with_tiny_models(words, teacher, owl))
                ran += 1
    assert ran
