import json
import shutil
from pathlib import Path

import pytest
import scored
import tiny
from PIL import Image

from vild.pipeline.importing import import_dataset
from vild.schemas.errors import VildError
from vild.schemas.records import Category
from vild.schemas.splits import resolve_split
from vild.schemas.store import Store

OBJECTS = {
    "000007": [("tvmonitor", (1, 1, 90, 60), False), ("pottedplant", (11, 21, 30.5, 40), True)],
    "000008": [],
}


@pytest.fixture
def voc():
    sets = {"train": ["000008"], "test": ["000007", ""], "cat_test": ["000007 -1"]}
    return scored.make_voc(Path("VOCdevkit/VOC2007"), OBJECTS, sets)


@pytest.fixture
def cub():
    lists = {
        "classes": "1 001.Black_footed_Albatross\n2 002.Laysan_Albatross\n3 003.Sooty_Albatross\n",
        "images": "5 002.Laysan/a.jpg\n9 001.Black/b c.jpg\n",
        "image_class_labels": "9 1\n5 2\n",
        "bounding_boxes": "5 1.0 2.0 30.0 40.0\n9 4.0 3.0 20.0 10.0\n",
        "train_test_split": "5 1\n9 0\n",
    }
    for key in ("002.Laysan/a.jpg", "001.Black/b c.jpg"):
        Path("cub/images", key).parent.mkdir(parents=True)
        Image.new("RGB", (90, 60)).save(Path("cub/images", key))
    for name, text in lists.items():
        Path(f"cub/{name}.txt").write_text(text)


def test_every_source_gives_the_same_tables_from_a_bucket(voc, cub, bucket, tmp_path):
    scored.make_labels(tmp_path / "coco/lvis.json", lvis=True)
    tiny.make_coco(tmp_path / "toy", 3)
    Path("toy/train/0001.jpg").unlink()
    for name in ("é #1?.jpg", ".hidden/a.jpg"):
        Path("toy/more", name).parent.mkdir(exist_ok=True)
        shutil.copy("toy/train/0000.jpg", Path("toy/more", name))
    Path("coco/lvis.json").rename("lvis.json")
    tiny.upload(".", bucket)
    sources = [
        ("VOCdevkit", {"split": "test"}),
        ("cub", {"split": "test"}),
        ("lvis.json", {"images": "coco"}),
        ("toy/train.json", {}),
        ("toy/", {}),
    ]
    for source, options in sources:
        import_dataset(source, "local", store=f"stores/{source}/a", **options)
        options |= {"images": f"{bucket}/coco"} if "images" in options else {}
        import_dataset(f"{bucket}/{source}", "remote", store=f"stores/{source}/b", **options)
        assert Store(f"stores/{source}/b").binding("remote") == Store(f"stores/{source}/a").binding("local")


def test_lvis_v1_draws_on_both_of_cocos_folders(tmp_path):
    document = scored.make_labels(tmp_path / "coco/lvis.json", lvis=True)
    Path("lvis").mkdir()
    imported = import_dataset(Path("coco/lvis.json").rename("lvis/lvis_v1_val.json"), "lvis")
    assert (imported.images, imported.failed_images) == (12, 0)
    dataset = Store().dataset("lvis")
    assert {image.image_key.split("/")[0] for image in dataset.images()} == {"train2017", "val2017"}
    assert dataset.categories[1] == Category(name="b", synonyms=("b", "other_b"), frequency="c")
    split = resolve_split("lvis-rare", dataset.categories)
    assert (split.base, split.novel) == (("b", "c", "e", "f"), ("a", "d"))

    key = f"train2017/{document['images'][4]['id']:012d}.jpg"
    own = [a for a in document["annotations"] if a["image_id"] == document["images"][4]["id"]]
    name = dataset.label_index.category_names[str(own[-1]["category_id"])]
    rows = dict(dataset.label_rows())[key].to_pylist()
    masks = [row["segmentation"] for row in rows if row["category"] == name]
    expected = [a["segmentation"] for a in own if a["category_id"] == own[-1]["category_id"]]
    assert [json.loads(text) for text in masks] == expected
    assert len(expected) < len(own)


def test_lvis_rare_needs_frequencies():
    with pytest.raises(VildError, match="marked rare"):
        resolve_split("lvis-rare", [Category(name="cat")])


def test_lvis_rare_on_the_v1_classes():
    listed = json.loads(scored.shared("lvis/lvis_v1_categories.json").read_text())
    split = resolve_split("lvis-rare", [Category(**own) for own in listed])
    assert (len(split.base), len(split.novel)) == (866, 337)


def test_voc_counts_from_one_and_has_no_parts(voc):
    assert import_dataset("VOCdevkit", "voc", split="test").images == 1
    dataset = Store().dataset("voc")
    labels = dataset.labels()["000007.jpg"]
    assert labels.names.tolist() == ["tv monitor", "potted plant"]
    assert labels.boxes.tolist() == [[0, 0, 90, 60], [10, 20, 30.5, 40]]
    assert dict(dataset.label_rows())["000007.jpg"]["segmentation"].to_pylist() == [None, None]
    assert dict(dataset.label_rows())["000007.jpg"]["difficult"].to_pylist() == [False, True]
    shutil.rmtree(voc / "ImageSets")
    assert import_dataset(voc, "whole").images == 2


def test_cub_lists_every_class_and_joins_by_id(cub):
    assert import_dataset("cub", "cub", split="test").classes == 3
    ((key, labels),) = Store().dataset("cub").labels().items()
    assert (key, labels.names.tolist()) == ("001.Black/b c.jpg", ["Black footed Albatross"])
    assert labels.boxes.tolist() == [[4, 3, 24, 13]]


def test_the_real_cub_sample_imports_as_it_is():
    imported = import_dataset(scored.shared("cub"), "cub", in_place=True)
    assert (imported.images, imported.annotations, imported.classes) == (60, 60, 200)


XML = "VOCdevkit/VOC2007/Annotations/000007.xml"


@pytest.mark.parametrize(
    ("source", "split", "file", "text", "message"),
    [
        (".", None, None, None, r"several image sets: test, train\. Choose"),
        (".", "tset", None, None, "Did you mean test"),
        (".", "test", XML, "<annotation>", "not valid XML"),
        (".", "test", XML, "<annotation><object><name>a</name></object></annotation>", r"objects\.0\.xmin"),
        (".", "test", XML, None, "000007.xml is missing"),
        ("cub", None, None, None, "several image sets"),
        ("cub", "test", "cub/bounding_boxes.txt", "5 1 2 3 4", "no line for image 9"),
        ("cub", "test", "cub/bounding_boxes.txt", "5 1 2 3 4\n9 1 2", "image 9: bbox"),
        ("cub", "test", "cub/image_class_labels.txt", "5 1\n9 4", "class 4"),
        ("cub", "test", "cub/classes.txt", None, "classes.txt is missing"),
        ("cub/images", "test", None, None, "is neither"),
    ],
)
def test_a_faulty_folder_is_refused_by_name(voc, cub, source, split, file, text, message):
    if file and text:
        Path(file).write_text(text)
    elif file:
        Path(file).unlink()
    with pytest.raises(VildError, match=message):
        import_dataset(source, "faulty", split=split)
