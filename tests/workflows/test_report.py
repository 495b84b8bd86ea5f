import json
import shutil
from pathlib import Path

import pytest
import scored
import tiny

from vild import workflows
from vild.cli import reports
from vild.schemas.errors import VildError
from vild.schemas.folder import Folder
from vild.trainer import predictions

HOSTILE = ["<script>", "=1+1", '"><img src=x onerror=alert(1)>', "{{ 7 * 7 }} &amp;"]


def visit(page, path):
    """Open a report, which must ask for nothing, break no rule of its policy, and decode its pictures."""
    requests, complaints, url = [], [], Path(path).resolve().as_uri()
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(url)
    assert (requests, complaints, page.locator("script").count()) == ([url], [], 0)
    assert page.evaluate("[...document.images].every(own => own.naturalWidth && own.src.startsWith('data:'))")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def sections(page):
    return page.evaluate("[...document.querySelectorAll('section')].map(own => own.id).join(' ')")


@pytest.fixture
def no_scoring(monkeypatch):
    monkeypatch.setattr(predictions, "predict", lambda *_, **__: pytest.fail("scored again"))


def test_a_runs_page_shows_its_figures(project, page, no_scoring):
    result = tiny.cli("eval", "runs/toy", "--data", "toy-val")
    assert Path(result["report"]).parent == project / "runs/toy/eval"
    visit(page, result["report"])
    assert sections(page) == "figures precision recall classes confusions best worst losses"
    assert texts(page, ".headline b") == [
        f"{result['bbox'][group][name]:.1f}" for group in ("novel", "base", "all") for name in ("AP50", "AP")
    ]
    assert sorted(texts(page, "#classes .class")) == ["lime", "plum novel", "tomato"]
    assert sorted(texts(page, "figcaption bdi")) == [f"050{number}.jpg" for number in range(4)]
    assert page.locator("#precision polyline").count() == 6
    lines = map(json.loads, Path("runs/toy/metrics.jsonl").read_text().splitlines())
    losses = {f"{line['part']}: {name}" for line in lines for name in line.keys() - {"part", "step"}}
    assert {title.strip() for title in texts(page, "#losses h3")} == losses


def test_a_proposers_page_has_recall_and_the_warnings(project, page):
    result = workflows.eval("store/proposers/toy-proposer", "toy-val", novel="lime")
    visit(page, result.report)
    assert sections(page) == "figures recall classes best worst losses"
    assert texts(page, ".headline.all b")[0] == f"{result.recall['all']['AR50@100']:.1f}"
    assert texts(page, ".warning") == [f"Warning {result.warnings[0]}"]
    assert "AP50" not in page.inner_text("main")


def test_a_methods_page_says_how_it_scored(project):
    result = workflows.eval("runs/toy", "toy-val", method="clip-on-crops", k=2, objectness=False)
    assert "clip-on-crops, 2 boxes an image, without objectness" in Path(result.report).read_text()
    assert result.report != workflows.eval("runs/toy", "toy-val").report


def test_names_stay_text_and_boxes_lie_on_their_objects(tmp_path, page):
    document = scored.make_labels(tmp_path / "coco.json", HOSTILE, images=1)
    (image,), ids = document["images"], [own["id"] for own in document["categories"]]
    image["file_name"] = Path(image["file_name"]).rename('<script>"=1+1.jpg').name
    boxes = [{"image_id": 1, "bbox": [9 + 18 * k, 6, 9, 30]} for k in range(4)]
    document["annotations"] = [box | {"category_id": own} for box, own in zip(boxes, ids, strict=True)]
    workflows.import_dataset(scored.save(document, "coco.json"), "coco")
    results = [
        box | {"category_id": ids[k], "score": 0.5} for box, k in zip(boxes, (1, 1, 2, 3), strict=True)
    ]
    path = scored.save(results, "<script>.json")
    assert workflows.eval(data="coco", results=path).report is None
    visit(page, workflows.eval(data="coco", results=path, report="new/page.html").report)

    assert page.inner_text("h1") == "<script>.json on coco"
    assert (
        sorted(texts(page, "#classes bdi"))
        == sorted(texts(page, ".label.found, .label.missed"))
        == sorted(HOSTILE)
    )
    assert texts(page, "#confusions bdi") == ["<script>", "=1+1"]
    assert texts(page, "figcaption > *") == [image["file_name"], "3 of 4 found, 1 wrong"]
    picture, box = (page.locator(own).bounding_box() for own in ("img", ".picture .box.missed"))
    pixels = [box["x"] - picture["x"], box["y"] - picture["y"], box["width"], box["height"]]
    assert [side * scored.WIDTH / picture["width"] for side in pixels] == pytest.approx(
        [9, 6, 9, 30], abs=0.2
    )
    assert not page.locator(".label.found").first.is_visible()


def test_a_long_list_of_classes_is_folded(tmp_path, page):
    document = scored.make_labels(
        tmp_path / "lvis.json", [f"class {k}" for k in range(120)], lvis=True, images=2
    )
    true = document["annotations"][0]
    document["annotations"] = [
        true | {"id": own["id"], "category_id": own["id"]} for own in document["categories"]
    ]
    workflows.import_dataset(scored.save(document, "lvis.json"), "lvis")
    results = scored.save([document["annotations"][77] | {"score": 1, "segmentation": None}])
    visit(page, workflows.eval(data="lvis", results=results, novel="lvis-rare", report="page.html").report)
    assert (texts(page, "#classes bdi")[0], page.locator("#classes bdi:visible").count()) == ("class 77", 30)
    assert "APr" in texts(page, "#figures th")
    page.click("summary")
    assert len(set(texts(page, "details bdi:visible"))) == 120


def test_a_page_needs_neither_detections_nor_readable_images():
    folder = scored.make_voc(Path("voc"), {"a": [("cat", (1, 1, 20, 20), False)]})
    workflows.import_dataset(folder, "voc", in_place=True)
    shutil.rmtree(folder)
    text = Path(workflows.eval(data="voc", results=scored.save([]), report="page.html").report).read_text()
    for words in ("VOC", "There are no detections.", "The image could not be read.", "0 of 1 found"):
        assert words in text


def test_kept_figures_name_a_page_that_exists(project, no_scoring):
    Path("runs/toy").rename("moved")
    first = workflows.eval("moved", "toy-val")
    path = Path(first.report)
    assert (path.parent, list(reports.lines(first))[-1]) == (project / "moved/eval", f"Report: {path}")
    assert workflows.eval("moved", "toy-val", report="copy.html") == first.but(report="copy.html")

    path.unlink()
    assert (workflows.eval("moved", "toy-val", report=False).report, path.exists()) == (None, False)
    assert workflows.eval("moved", "toy-val") == first
    assert path.read_bytes() == Path("copy.html").read_bytes()

    # As vild 0.2 kept them, in a run that has lost its metrics.
    for gone in (path, path.with_suffix(".details.json"), Path("moved/metrics.jsonl")):
        gone.unlink()
    assert workflows.eval("moved", "toy-val") == first
    assert f"<code>eval/{path.stem}.json</code>" in path.read_text()
    assert "tomato" in path.read_text()


def test_a_read_only_run_is_scored_without_a_page(project, monkeypatch, caplog):
    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    shutil.rmtree("runs/toy/eval")
    monkeypatch.setattr(Folder, "write", refuse)  # file modes do not stop root
    result = workflows.eval("runs/toy", "toy-val")
    assert (result.images, result.report) == (4, None)
    assert "--report FILE" in caplog.text


def test_a_report_replaces_no_file(project, no_scoring):
    Path("mine.html").write_text("mine")
    for options, message in [
        ({"report": "mine.html"}, "exists"),
        ({"report": "data"}, "is a folder"),
        ({"report": "both", "out": "both"}, "a file of its own"),
        ({"report": "s3://bucket/page.html"}, "local path"),
    ]:
        with pytest.raises(VildError, match=message):
            workflows.eval("runs/toy", "toy-val", **options)
    assert Path("mine.html").read_text() == "mine"
