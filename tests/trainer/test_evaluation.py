import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import scored
import tiny

from vild.cli import reports
from vild.pipeline.importing import import_dataset
from vild.schemas.errors import VildError
from vild.schemas.found import Found
from vild.schemas.records import Category
from vild.schemas.splits import Split, resolve_split
from vild.schemas.store import Store
from vild.trainer.accuracy import accuracy
from vild.trainer.average_precision import score
from vild.trainer.benchmark import Benchmark
from vild.trainer.recall import recall_with_curves
from vild.trainer.results_files import read_results, write_results
from vild.workflows import eval as evaluate

SPLIT = Split(base=tuple("cdefg"), novel=tuple("ab"))


def proposal_recall(benchmark, proposals):
    return recall_with_curves(benchmark, proposals)[0]


@pytest.fixture
def document(tmp_path):
    document = scored.make_labels(tmp_path / "coco.json", "abcdefg")
    import_dataset("coco.json", "coco")
    return document


@pytest.fixture
def benchmark(document):
    return Benchmark.of(Store().dataset("coco"), SPLIT)


def test_recall_equals_pycocotools_without_classes(document, benchmark):
    random = np.random.default_rng(0)
    keys = {image["id"]: image["file_name"] for image in document["images"][:-1]}
    boxes = {own: np.round([scored.random_box(random) for _ in range(1100)]) for own in keys}
    ours = proposal_recall(
        benchmark, {keys[own]: np.hstack([b[:, :2], b[:, :2] + b[:, 2:]]) for own, b in boxes.items()}
    )
    results = [
        {"image_id": own, "category_id": 1, "bbox": box, "score": -place}
        for own in keys
        for place, box in enumerate(boxes[own].tolist())
    ]
    for group, names in (("novel", "ab"), ("base", "cdefg")):
        ids = [own["id"] for own in document["categories"] if own["name"] in names]
        objects = [a | {"category_id": 1} for a in document["annotations"] if a["category_id"] in ids]
        truth = document | {"annotations": [a for a in objects if a["area"]], "categories": [{"id": 1}]}
        recall = 100 * scored.pycocotools(truth, results, maxDets=[100, 300, 1000]).eval["recall"][:, 0, 0]
        assert list(ours[group].values()) == pytest.approx([*recall.mean(axis=0), *recall[0]])
        assert 0 < ours[group]["AR@100"] < ours[group]["AR@300"] < ours[group]["AR@1000"]


def test_a_proposal_covers_one_object():
    twins = [("cat", (1, 1, 20, 20), False), ("dog", (1, 1, 20, 20), False), ("dog", (31, 1, 50, 20), True)]
    import_dataset(scored.make_voc(Path("voc"), {"a": twins}), "voc")
    benchmark = Benchmark.of(Store().dataset("voc"), Split(base=("cat",)))
    ours = proposal_recall(benchmark, {"a.jpg": np.float32([[0, 0, 20, 20]])})
    assert [ours[group]["AR@100"] for group in ("novel", "base", "all")] == [100, 100, 50]


def test_accuracy_worked_out_on_paper():
    objects = [(name, (k + 1, 1, 50, 20), name in "cdef") for k, name in enumerate("gaacdefab")]
    import_dataset(scored.make_voc(Path("voc"), {"x": objects, "y": []}), "voc")
    benchmark = Benchmark.of(Store().dataset("voc"), SPLIT)
    assert benchmark.true_boxes("x.jpg")[:, 0].tolist() == [0, 1, 2, 7, 8]
    # g is last of seven equals, one a is right, two are taken for c, and b is right.
    scores = np.zeros((5, 7))
    scores[[1, 2, 3, 4], [0, 2, 2, 1]] = 1
    ours = accuracy(benchmark, {"x.jpg": scores})
    assert ours.novel == pytest.approx({"top1": 50, "top5": 100, "class_mean": 100 * (1 / 3 + 1) / 2})
    assert ours.base == {"top1": 0, "top5": 0, "class_mean": 0}
    assert ours.all == pytest.approx({"top1": 40, "top5": 80, "class_mean": 100 * (1 / 3 + 1) / 3})
    assert [(c.true, c.predicted, c.count) for c in ours.confusions] == [("a", "c", 2), ("g", "a", 1)]

    whole = score(benchmark, {}).but(accuracy={"teacher": ours}, recall=proposal_recall(benchmark, {}))
    text = "\n".join(reports.lines(type(whole).from_bytes(whole.to_bytes())))
    for words in ("VOC's rules", "AR50@300  0.0", "teacher's accuracy on 5", "top5 80.0", "a named c (2)"):
        assert words in text


def test_ov_coco_removes_nothing_from_other_labels(tmp_path):
    split = resolve_split("ov-coco", [Category(name=name) for name in ("person", "cat", "potted plant")])
    scored.make_labels(tmp_path / "other.json", ["Person", "cat", "potted plant", "sofa"])
    import_dataset("other.json", "other")
    benchmark = Benchmark.of(Store().dataset("other"), split)
    assert (len(benchmark.images), benchmark.groups["base"], benchmark.groups["novel"]) == (
        12,
        [0],
        [1, 2, 3],
    )


def test_written_results_are_scored_alike_by_pycocotools(document, benchmark):
    read = read_results(Path(scored.save(scored.make_results(document, 20))), benchmark)
    found = {key: Found(own.boxes, own.scores, own.classes, own.masks) for key, own in read.items()}
    write_results(Path("found.json"), benchmark, found)
    ours, written = score(benchmark, found), json.loads(Path("found.json").read_text())
    for shape in ("bbox", "segm"):
        theirs = scored.pycocotools(document, written, shape)
        assert getattr(ours, shape)["all"] == pytest.approx(scored.coco_figures(theirs, theirs.params.catIds))


def test_a_run_writes_its_detections_and_replaces_nothing(project):
    whole = evaluate("runs/toy", "toy-val", out="found.json")
    assert evaluate(data="toy-val", results="found.json", novel="plum").bbox == whole.bbox
    with pytest.raises(VildError, match="exists"):
        evaluate("runs/toy", "toy-val", out="found.json")
    alone = evaluate("runs/toy", "toy-val", novel="lime", vocabulary="novel", out="lime.json")
    assert list(alone.classes) == alone.novel_seen == ["lime"]
    assert {own["category_id"] for own in json.loads(Path("lime.json").read_text())} == {2}
    assert evaluate("runs/toy", "toy-val") == whole


def test_the_command_scores_a_file_without_torch_or_opencv(document):
    path = scored.save(scored.make_results(document, 20))
    before = "import sys; sys.modules.update(dict.fromkeys(['torch', 'cv2', 'lvis', 'pycocotools']))"
    done = tiny.vild("eval", "--results", path, "--data", "coco", "--novel", "a", "--json", before=before)
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout)["segm"] == evaluate(data="coco", results=path, novel="a").segm


def test_faulty_results_are_refused_by_name(document):
    true = next(own for own in document["annotations"] if not own["iscrowd"])
    good = {name: true[name] for name in ("image_id", "category_id", "bbox")} | {"score": 1}
    size = [scored.HEIGHT, scored.WIDTH]
    for results, message in [
        ([good, good | {"image_id": 2}], "result 1 has image_id 2"),
        ([good | {"category_id": 0}], "category_id 0"),
        ([good | {"score": float("nan")}], r"0\.score"),
        ([good | {"bbox": []}], "neither a bbox nor"),
        ([good, good | {"segmentation": true["segmentation"]}], "or none"),
        ([good | {"segmentation": {"size": size[::-1], "counts": [5400]}}], "its size is"),
        ([good | {"segmentation": {"size": size, "counts": "12"}}], "do not add up"),
        ([good | {"segmentation": {"size": size}}], "not RLE"),
        ([{}], "each item needs"),
        (document, "not a COCO results file"),
    ]:
        with pytest.raises(VildError, match=message):
            evaluate(data="coco", results=scored.save(results))
    for options, message in [
        ({}, "either a run or"),
        ({"results": "gone.json"}, "is not a file"),
        ({"results": "results.json", "out": "x.json"}, "not with --results"),
        ({"results": "results.json", "vocabulary": "novel"}, "no novel class"),
    ]:
        with pytest.raises(VildError, match=message):
            evaluate(data="coco", **options)


def test_labels_of_the_first_release_are_scored_but_have_no_category_ids(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1/store", tmp_path / "store")
    dataset = Store().dataset("toy")
    benchmark = Benchmark.of(dataset, resolve_split(None, dataset.categories))
    perfect = {
        key: Found(own.boxes, np.ones(len(own.boxes)), np.array([benchmark.labels[n] for n in own.names]))
        for key, own in dataset.labels().items()
    }
    assert score(benchmark, perfect).bbox["all"]["AP"] == pytest.approx(100)
    with pytest.raises(VildError, match="Import it again"):
        evaluate(data="toy", results=scored.save([]))
