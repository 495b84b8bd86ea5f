"""What `import` repairs, drops and refuses once it has seen the images."""

import json
import os
from pathlib import Path

import large_import
import numpy as np
import pytest
import tiny
from PIL import Image
from pycocotools import mask

from vild.cli.import_report import lines
from vild.models.images import decode
from vild.pipeline.coco_reader import parse_coco
from vild.pipeline.importing import import_dataset
from vild.schemas import limits
from vild.schemas.errors import VildError
from vild.schemas.store import Store
from vild.trainer.rle import to_rle
from vild.workflows.showing import show


def rle_of(pixels):
    rle = mask.encode(np.asfortranarray(pixels, np.uint8))
    return rle | {"counts": rle["counts"].decode()}


def runs_of(pixels):
    edges = np.flatnonzero(np.diff(np.r_[0, pixels.T.ravel(), 2]))
    return {"size": pixels.shape, "counts": np.diff(np.r_[0, edges]).tolist()}


def write_oriented(labelled, recorded):
    """A white block in each orientation. Labels and sizes are each of the "stored" or "upright" picture."""
    stored, images, annotations = np.zeros((60, 90), np.uint8), [], []
    stored[5:20, 64:88] = 255
    Path("images").mkdir()
    for number in range(1, 9):
        exif, path = Image.Exif(), Path(f"images/{number}.png")
        exif[0x0112] = number
        Image.fromarray(stored).save(path, exif=exif)
        frames = {"stored": stored > 0, "upright": np.asarray(decode(path.read_bytes()))[..., 0] > 0}
        height, width = frames[recorded].shape
        images.append({"id": number, "file_name": path.name, "height": height, "width": width})
        pixels = frames[labelled]
        x, y, w, h = box = mask.toBbox(rle_of(pixels)).tolist()
        for shape in ([[x, y, x + w, y, x + w, y + h, x, y + h]], rle_of(pixels), runs_of(pixels)):
            annotations.append({"image_id": number, "category_id": 1, "bbox": box, "segmentation": shape})
    document = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "block"}]}
    Path("labels.json").write_text(json.dumps(document))


@pytest.mark.filterwarnings("ignore:__array__ implementation")  # in pycocotools
@pytest.mark.parametrize(
    ("labelled", "recorded", "repairs"),
    [("stored", "stored", [7]), ("upright", "upright", []), ("upright", "stored", [4])],
)
def test_boxes_and_masks_sit_on_their_objects_in_every_orientation(labelled, recorded, repairs):
    write_oriented(labelled, recorded)
    imported = import_dataset("labels.json", "toy")
    assert (imported.annotations, imported.dropped) == (24, [])
    assert [change.count for change in imported.repaired] == repairs
    dataset = Store().dataset("toy")
    labels = dict(dataset.label_rows())
    for image in dataset.images():
        block, own = np.asarray(decode(dataset.read(image)))[..., 0] > 0, labels[image.image_key]
        assert own["box"].to_pylist() == [list(Image.fromarray(block).getbbox())] * 3
        for text in own["segmentation"].to_pylist():
            np.testing.assert_array_equal(mask.decode(to_rle(text, image, "labelled")), block)


@pytest.fixture
def coco():
    return tiny.make_coco(Path("data"), 5)


def test_swapped_sides_without_an_exif_tag_are_named(coco):
    tiny.edit_json(coco, lambda d: d["images"][3].update(width=150, height=100))
    (failure,) = import_dataset(coco, "toy").failures
    assert failure.reason.startswith("its labels are for 150x100 pixels, but the upright image has 100x150")


def test_the_summary_counts_every_loss_and_repair(coco):
    def spoil(document):
        first, second, third, fourth, *_ = document["annotations"]
        first.update(bbox=[-5, 5, 20, 20], segmentation={"size": [96, 160], "counts": [1, 2]})
        second.update(bbox=[5, 5, 0, 20])
        third.update(bbox=[], segmentation=[["4", "6", "30", "6", "30", "20"]])
        fourth.update(image_id=99)
        document["categories"].append({"id": 40, "name": "Tomato "})

    tiny.edit_json(coco, spoil)
    Path("data/train/0003.jpg").unlink()
    Path("data/train/0004.jpg").write_text("version https://git-lfs.invalid")
    assert list(lines(import_dataset(coco, "toy"))) == [
        "Dataset toy: 3 images (3 new), 7 annotations of 3 classes.",
        "Dropped:",
        "  boxes on an image that the file does not list: 1 (image_id 99)",
        "  images that are missing: 1 (0003.jpg)",
        "  images that cannot be read: 1 (0004.jpg)",
        "  boxes on missing or unreadable images: 6 (first: 0003.jpg)",
        "  masks that are neither a list of polygons nor RLE of their image's size: 1 (0000.jpg)",
        "  boxes that have no area inside their image: 1 (0000.jpg)",
        "Repaired:",
        "  classes merged with another of the same name: 1 (Tomato)",
        "  boxes that overhang their image, and are clipped: 1 (0000.jpg)",
        "  boxes that were missing, and are taken from their masks: 1 (0000.jpg)",
        "Failed images: 2",
        "  0003.jpg: No such file or directory",
        "  0004.jpg: not an image but a Git LFS pointer; run `git lfs pull`",
    ]
    assert Store().dataset("toy").labels()["0000.jpg"].boxes.tolist() == [[0, 5, 15, 25], [4, 6, 30, 20]]


def test_most_images_missing_is_an_error_with_a_cause(coco):
    for number in range(3):
        Path(f"data/train/000{number}.jpg").unlink()
    with pytest.raises(VildError, match=r"3 of 5 images are missing .* likely incomplete"):
        import_dataset(coco, "toy")
    assert Store().names() == []


def test_a_label_file_cannot_bring_other_files_into_the_store(coco):
    Path("notes.jpg").write_text("private words")
    os.mkfifo("pipe.jpg")
    names = ["../../notes.jpg", str(Path("notes.jpg").absolute()), "../../pipe.jpg", "a\0.jpg", "x" * 999]
    tiny.edit_json(coco, lambda d: d["images"].extend({"id": own, "file_name": own} for own in names))
    imported = import_dataset(coco, "toy")
    assert (imported.images, imported.failed_images) == (5, 5)
    assert not any(b"private words" in own.read_bytes() for own in Path("store").rglob("*") if own.is_file())


def test_files_past_a_limit_are_refused_unread(coco):
    os.truncate("data/train/0000.jpg", limits.MOST_IMAGE_BYTES + 1)
    assert "limit of 1.0 GB" in import_dataset(coco, "toy").failures[0].reason
    os.truncate(coco, limits.MOST_JSON_BYTES + 1)
    with pytest.raises(VildError, match=r"limit of 8\.0 GB"):
        import_dataset(coco, "toy")
    Path("deep", *"a" * (limits.MOST_FOLDER_DEPTH + 1)).mkdir(parents=True)
    with pytest.raises(VildError, match="nested deeper"):
        import_dataset("deep", "toy")


def test_heic_that_failed_without_its_extra_is_imported_with_it(coco, monkeypatch):
    """No encoder is at hand, so the second failure, of the decoder itself, shows that it was tried."""
    pytest.importorskip("pi_heif")
    Path("data/train/0000.jpg").write_bytes(b"\0\0\0\x18ftypheic" + bytes(12))
    with monkeypatch.context() as patch:
        for module in ("vild.models.images", "vild.pipeline.hashing"):
            patch.setattr(f"{module}.reads_heif", lambda: False)
        assert "vild[heic]" in import_dataset(coco, "toy").failures[0].reason
    assert "vild[heic]" not in import_dataset(coco, "toy").failures[0].reason


def test_show_takes_a_file_name_and_says_which_image_has_no_labels(coco):
    Image.new("RGB", (9, 6)).save("data/extra.png")
    import_dataset("data", "toy")
    assert show("toy", "0001.jpg").image == show("toy").image.replace("0000", "0001") == "train/0001.jpg"
    with pytest.raises(VildError, match=r"No label file covers extra\.png"):
        show("toy", "extra.png")


@pytest.mark.parametrize(
    "polygons",
    [
        "[[1,2.5,30.0,-0.25,3,40],[5, 6,7,8,9,9]]",
        "[[1.50, 2, 3e1, 4.123456, 0.10, 6]]",
        "[ [1, 2,\n3, 4, 5, 6] ]",
    ],
)
def test_a_polygons_stored_text_does_not_depend_on_how_it_was_written(coco, polygons):
    coco.write_text(coco.read_text().replace('"bbox"', f'"segmentation": {polygons}, "bbox"', 1))
    text = parse_coco(coco).annotations[0].segmentation
    assert json.loads(text) == json.loads(polygons)
    assert text == json.dumps(json.loads(text))


def test_the_import_benchmark_writes_sources_that_import_whole(coco):
    for name in ("lvis", "copies"):
        Path(name).mkdir()
    large_import.write_lvis(Path("lvis"), 3)
    large_import.write_copies(Path("copies"), coco, 2)
    assert import_dataset("lvis/lvis.json", "lvis").annotations == 39
    assert import_dataset("copies/copies.json", "copies").computed == 10
