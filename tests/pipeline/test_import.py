import shutil
from pathlib import Path

import pytest
import tiny

from vild.schemas.errors import VildError
from vild.schemas.store import Store
from vild.workflows import import_dataset


@pytest.fixture
def coco(tmp_path):
    return tiny.make_coco(tmp_path / "data", 5)


def test_a_coco_file_keeps_its_bytes_and_boxes(coco, anywhere):
    result = import_dataset(coco, "toy", shard_size=2, store=anywhere)
    assert (result.images, result.annotations, result.failed_images) == (5, 15, 0)
    dataset = Store(anywhere).dataset("toy")
    image, labels = dataset.images()[3], dataset.labels()["0003.jpg"]
    assert (image.height, image.width) == (150, 100)
    assert dataset.read(image) == Path("data/train/0003.jpg").read_bytes()
    assert labels.boxes.tolist() == [[x, y, x + w, y + h] for x, y, w, h in tiny.photo(3)[1].values()]
    assert labels.names.tolist() == list(tiny.COLOURS)


def test_a_bare_folder_has_keys_and_no_labels(coco):
    assert import_dataset("data", "bare", limit=2, no_labels=True).annotations == 0
    assert [image.image_key for image in Store().dataset("bare").images()] == [
        "train/0000.jpg",
        "train/0001.jpg",
    ]


def test_cocos_own_layout_needs_no_option(coco):
    shutil.move("data/train", "data/train2017")
    Path("data/annotations").mkdir()
    assert import_dataset(coco.rename("data/annotations/instances_train2017.json"), "toy").images == 5


def test_string_ids_and_a_byte_order_mark_change_nothing(coco):
    import_dataset(coco, "clean")
    tiny.edit_json(coco, lambda d: [a.update(image_id=str(a["image_id"])) for a in d["annotations"]])
    coco.write_text(coco.read_text(), encoding="utf-8-sig")
    import_dataset(coco, "saved")
    assert Store().binding("saved") == Store().binding("clean")


def test_boxes_are_clipped_and_empty_ones_are_reported(coco, caplog):
    def change(document):
        document["annotations"][0]["bbox"] = [-5, 90, 20, 20]
        document["annotations"][1]["bbox"] = [5, 5, 0, 20]

    tiny.edit_json(coco, change)
    assert import_dataset(coco, "toy").annotations == 14
    assert Store().dataset("toy").labels()["0000.jpg"].boxes[0].tolist() == [0, 90, 15, 96]
    assert "Left out boxes that have no area inside their image: 1." in caplog.text


def test_labels_for_another_size_are_named_and_not_used(coco):
    tiny.edit_json(coco, lambda document: document["images"][0].update(width=320, height=192))
    (failure,) = import_dataset(coco, "toy").failures
    assert failure.key == "0000.jpg"
    assert "320x192" in failure.reason
    assert "0000.jpg" not in Store().dataset("toy").labels()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.pop("images"), "not a COCO file: images"),
        (lambda d: d["annotations"][2].update(bbox=[1, 2]), r"annotations\.2\.bbox"),
        (lambda d: d["annotations"][2].update(category_id=9), "category_id 9"),
        (lambda d: d["images"][1].update(id=0), "stands for both"),
        (lambda d: [i.update(file_name="x" + i["file_name"]) for i in d["images"]], "--images"),
    ],
)
def test_a_faulty_file_is_refused_by_name(coco, change, message):
    tiny.edit_json(coco, change)
    with pytest.raises(VildError, match=message):
        import_dataset(coco, "toy")
    assert Store().names() == []


def test_an_import_of_nothing_but_failures_fails_and_keeps_the_old_dataset(coco):
    import_dataset(coco, "toy")
    for path in Path("data/train").iterdir():
        path.write_text("no image")
    with pytest.raises(VildError, match="produced nothing"):
        import_dataset(coco, "toy")
    assert len(Store().dataset("toy").images()) == 5
