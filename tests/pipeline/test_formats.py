"""One dataset in the layouts that labelling tools write, with the faults that they leave."""

import json
import shutil
import tarfile
import unicodedata
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scored
import tiny
import yaml
from PIL import Image

from vild.pipeline.importing import import_dataset
from vild.pipeline.sources import default_splits, read_source
from vild.pipeline.voc_xml import parse_xml
from vild.schemas.errors import VildError
from vild.schemas.store import Store

NAMES = ["no", "café table"]  # YAML takes the first for false
# Class and corners, by set and image.
OBJECTS = {
    "train": {"a 1.2.jpg": [(0, [10, 5, 40, 25]), (1, [0, 20.5, 90, 60])], "é猫.PNG": [(1, [3, 4, 9, 50])]},
    "valid": {"a 1.2.jpg": [(0, [50, 6, 70, 30])], "empty.jpg": []},
}


def picture(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (90, 60), (len(str(path)), 0, 0)).save(path)


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")
    return Path(path)


def coco_file(path, objects, recorded=lambda name: name):
    """As Roboflow has it: ids from 0, and the project as a first category."""
    categories = [{"id": 0, "name": "project", "supercategory": "none"}]
    categories += [{"id": 5 * n + 1, "name": own, "supercategory": "project"} for n, own in enumerate(NAMES)]
    images = [
        {"id": n, "file_name": recorded(own), "width": 90, "height": 60} for n, own in enumerate(objects)
    ]
    annotations = [
        {"image_id": n, "category_id": 5 * label + 1, "bbox": [x, y, r - x, b - y], "segmentation": []}
        for n, own in enumerate(objects.values())
        for label, (x, y, r, b) in own
    ]
    return write(path, json.dumps({"categories": categories, "images": images, "annotations": annotations}))


def as_coco(folder="data"):
    for split, objects in OBJECTS.items():
        coco_file(f"{folder}/{split}/_annotations.coco.json", objects)
        for name in objects:
            picture(f"{folder}/{split}/{name}")


def as_xml(folder="data"):
    for split, objects in OBJECTS.items():
        for name, own in objects.items():
            picture(f"{folder}/{split}/images/{name}")
            text = "".join(
                f"<object><name>{NAMES[label]}</name><bndbox><xmin>{x + 1}</xmin><ymin>{y + 1}</ymin>"
                f"<xmax>{r}</xmax><ymax>{b}</ymax></bndbox></object>"
                for label, (x, y, r, b) in own
            )
            stale = "<filename>old.jpg</filename><path>C:\\old.jpg</path>"
            write(f"{folder}/{split}/xml/{Path(name).stem}.xml", f"<annotation>{stale}{text}</annotation>")


def as_yolo(folder="data", paths="train: ../train/images\nval: D:\\sets\\val\\images\n"):
    write(f"{folder}/data.yaml", f"{paths}names: [{', '.join(NAMES)}]\n")
    for split, objects in OBJECTS.items():
        for name, own in objects.items():
            picture(f"{folder}/{split}/images/{name}")
            lines = [
                f"{label} {(x + r) / 180:.6f} {(y + b) / 120:.6f} {(r - x) / 90:.6f} {(b - y) / 60:.6f}\r\n"
                for label, (x, y, r, b) in own
            ]
            if lines:
                write(f"{folder}/{split}/labels/{Path(name).stem}.txt", "".join(lines))


def as_darknet(folder="data"):
    as_yolo(folder)
    Path(folder, "data.yaml").unlink()
    write(f"{folder}/classes.txt", "\r\n".join(NAMES))


def read(source, split=None, images=None):
    return read_source(Path(source), images and Path(images), "", split)


def counts(changes):
    return {change.what: change.count for change in changes}


@pytest.mark.parametrize("layout", [as_coco, as_xml, as_yolo, as_darknet])
def test_every_format_gives_the_same_labels_from_a_folder_and_from_its_zip(layout):
    layout()
    imported = import_dataset("data", "folder")
    assert (imported.images, imported.annotations, imported.classes, imported.failures) == (4, 4, 2, [])
    labels = Store().dataset("folder").labels()
    assert len(labels) == 4
    for key, own in labels.items():
        expected = OBJECTS[key.split("/")[0]][key.split("/")[-1]]
        assert own.names.tolist() == [NAMES[label] for label, _ in expected]
        np.testing.assert_allclose(own.boxes, np.reshape([box for _, box in expected], (-1, 4)), atol=1e-3)

    write("data/train/._a 1.2.jpg", "litter")
    import_dataset(shutil.make_archive("data", "zip", ".", "data"), "zip")
    import_dataset("data", "bare", no_labels=True)
    assert Store().binding("zip") == Store().binding("folder")
    assert Store().binding("bare") == Store().binding("folder").but(labels=None)

    for source in ("data", "data.zip"):
        train, val = default_splits(Path(source))
        assert [sum(map(len, read(source, own).annotations.values())) for own in (train, val)] == [3, 1]
    assert len(read("data", "val").keys) == 2
    with pytest.raises(VildError, match="Did you mean train"):
        read("data", "trian")


def test_a_zip_in_a_bucket_is_read_where_it_is(s3):
    as_yolo()
    shutil.make_archive("up/data", "zip", "data")
    assert import_dataset(f"{tiny.upload('up', s3)}/data.zip", "zip", split="train").annotations == 3


def test_a_folder_with_train_json_gives_that_files_tables():
    path = tiny.make_coco(Path("data"), 2)
    assert default_splits(Path("data")) == ("train", None)
    tiny.make_coco(Path("data"), 1, "val", first=500)
    assert (default_splits(Path("data")), default_splits(path)) == (("train", "val"), (None, None))
    assert default_splits(Path("data/train")) == (None, None)
    assert read("data", "train") == read(path)


@pytest.mark.parametrize(
    "recorded",
    [
        lambda name: f"/home/old/project/images/{name}",
        lambda name: f"C:\\Users\\me\\Pictures\\{name.upper()}",
        lambda name: f"..\\..\\label-studio\\media\\upload\\4\\{name}",
        lambda name: f"/data/local-files/?d=photos%5C{name.replace(' ', '%20')}",
        lambda name: unicodedata.normalize("NFD", f"images/v1/{Path(name).stem}.bmp"),
    ],
)
def test_stale_paths_find_their_images(recorded):
    coco_file("data/result.json", OBJECTS["train"], recorded)
    for name in OBJECTS["train"]:
        picture(f"data/images/{name}")
    alone = read("data/result.json")
    assert [alone.root / key for key in alone.keys] == [
        Path.cwd() / "data/images" / own for own in OBJECTS["train"]
    ]
    whole = read("data")
    assert [len(whole.annotations[f"images/{name}"]) for name in OBJECTS["train"]] == [2, 1]
    assert counts(whole.repaired.changes()) == {
        "images that were found under another path than the recorded one": 2
    }
    assert counts(whole.dropped.changes()) == {"categories that are only the parent of the others": 1}


def test_a_missing_image_never_takes_its_namesake():
    """In Objects365's layout, where the recorded paths start with folders that its archives lack."""
    names = ["patch0/x.jpg", "patch1/x.jpg", "patch1/y.jpg", "patch2/x.jpg"]
    path = coco_file(
        "zhiyuan_objv2_train.json", {name: [] for name in names}, lambda name: f"images/v1/{name}"
    )
    for name in (*names[1:], "patch0/other.jpg"):
        picture(f"train/{name}")
    assert read(path).keys == ["images/v1/patch0/x.jpg", *names[1:]]

    picture("sets/val/x.jpg")
    with pytest.raises(VildError, match=r"Cannot find x\.jpg"):
        read(coco_file("sets/train.json", {"x.jpg": []}))
    picture("sets/my photos/x.jpg")
    assert read("sets/train.json").root.name == "my photos"


def test_images_that_no_label_file_covers_are_kept_apart_from_empty_ones():
    as_xml()
    picture("data/train/images/new.jpg")
    imported = import_dataset("data", "toy")
    assert (imported.images, imported.unlabelled_images) == (5, 1)
    labels = Store().dataset("toy").labels()
    assert "valid/images/empty.jpg" in labels
    assert "train/images/new.jpg" not in labels


def test_sets_that_disagree_give_no_labels_until_one_is_chosen():
    picture("data/images/x.jpg")
    for name, label in (("first", 0), ("second", 1)):
        coco_file(f"data/{name}.json", {"x.jpg": [(label, [1, 1, 9, 9])]})
    assert not read("data").categories
    assert "--split" in read("data").dropped.changes()[0].what
    assert read("data", "second").annotations["x.jpg"][0].category_id == "6"


def test_other_json_and_yaml_leave_a_folder_of_photos_as_it_is():
    picture("data/x.jpg")
    write("data/gallery.json", '{"images": [{"file_name": "x.jpg"}], "annotations": [{"caption": "a"}]}')
    write("data/model.yaml", "nc: 80")
    write("data/x.txt", "a caption")
    source = read("data")
    assert (source.keys, source.categories, source.dropped.changes()[0].count) == (["x.jpg"], {}, 3)


def test_the_images_of_a_json_file_may_be_in_a_zip():
    as_coco()
    archive = shutil.make_archive("photos", "zip", "data", "valid")
    path = coco_file("labels.json", OBJECTS["valid"])
    assert import_dataset(path, "toy", images=archive).images == 2


def test_a_bare_images_folder_stands_for_a_stale_path_but_not_for_a_lost_set():
    picture("data/images/x.jpg")
    write("data/labels/x.txt", "0 0.5 0.5 0.2 0.2")
    write("data/data.yaml", "train: /home/me/test_project/images\nval: ../val/images\nnames: [a]")
    assert read("data", "train").keys == ["images/x.jpg"]
    with pytest.raises(VildError, match="cannot find"):
        read("data", "val")


def test_yolo_without_any_label_file_is_refused():
    as_yolo()
    shutil.rmtree("data/valid/labels")
    assert len(read("data").unlabelled) == 2
    with pytest.raises(VildError, match="Cannot find a label file"):
        read("data", "val")


def test_yolo_polygons_become_masks_and_keypoints_do_not():
    as_yolo(paths="path: /content/gone\ntrain: [lists/train.txt]\n")
    write("data/lists/train.txt", "/content/gone/train/images/a 1.2.jpg\n")
    write("data/train/labels/a 1.2.txt", "1 0.1 0.5 0.9 0.25 0.5 1.0\n")
    import_dataset("data/data.yaml", "toy")
    ((_, rows),) = Store().dataset("toy").label_rows()
    assert rows["box"].to_pylist() == [[9, 15, 81, 60]]
    assert json.loads(rows["segmentation"][0].as_py()) == [[9, 30, 81, 15, 45, 60]]

    write(
        "data/data.yaml", yaml.safe_dump({"train": "train", "names": {1: "a", 0: "b"}, "kpt_shape": [1, 2]})
    )
    (annotation,) = read("data", "train").annotations["train/images/a 1.2.jpg"]
    assert (annotation.bbox[2:], annotation.segmentation) == ((0.9, 0.25), None)


LABEL = "data/train/labels/a 1.2.txt"


@pytest.mark.parametrize(
    ("layout", "file", "text", "message"),
    [
        (as_yolo, LABEL, "\n2 0.5 0.5 0.1 0.1", "line 2: class 2 has no name"),
        (as_yolo, LABEL, "0 45 30 9 6", "not pixels"),
        (as_yolo, LABEL, "0 0.5 0.5", "2 coordinates"),
        (as_yolo, LABEL, "cat 0.5 0.5 0.1 0.1", "not a class number"),
        (as_yolo, "data/data.yaml", "train: train\nnc: 3\nnames: [a, b]", "nc: 3, but 2 names"),
        (as_yolo, "data/data.yaml", "train: train\nnc: 2", "no class names"),
        (as_yolo, "data/data.yaml", "train: gone/train2/images\nnames: [a, b]", "cannot find gone/train2"),
        (as_yolo, "data/data.yaml", 'train: "C:\\sets\\train"\nnames: [a, b]', "Windows path"),
        (as_yolo, "data/data.yaml", "names: " + "[" * 600, "nested too deeply"),
        (as_darknet, "data/old/classes.txt", "b\na", "list different classes"),
        (as_darknet, "data/classes.txt", "a\n\nb", "blank line"),
        (as_xml, "data/valid/xml/empty.xml", "", "not valid XML"),
        (as_xml, "data/valid/xml/empty.xml", '<!DOCTYPE a [<!ENTITY b "c">]><annotation />', "entities"),
        (as_coco, "data/valid/_annotations.coco.json", '{"images": [', "not valid JSON"),
        (as_coco, "data/valid/_annotations.coco.json", "[" * 10**5, "nested too deeply"),
    ],
    ids=lambda own: own[:24] if isinstance(own, str) else None,
)
def test_a_faulty_label_file_is_refused_by_name(layout, file, text, message):
    layout()
    write(file, text)
    with pytest.raises(VildError, match=message):
        read("data")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("layout", [as_coco, as_xml, as_yolo])
def test_label_files_saved_on_windows_read_the_same(layout, encoding):
    layout()
    clean = read("data", "valid" if layout is not as_xml else "train")
    for path in (
        own for own in Path("data").rglob("*.*") if own.suffix in (".json", ".xml", ".yaml", ".txt")
    ):
        text = path.read_text("utf-8").replace("\\u00e9", "é")
        path.write_text(text, encoding, newline="\r\n")
    assert read("data", "valid" if layout is not as_xml else "train") == clean


def test_webdataset_tars_are_read_as_the_folders_that_they_pack():
    Path("shards").mkdir()
    for shard in ("00000", "00001"):
        picture(f"files/{shard}/{shard}0000.jpg")
        write(f"files/{shard}/{shard}0000.json", "{}")
        with tarfile.open(f"shards/{shard}.tar", "w") as tar:
            for path in Path("files", shard).iterdir():
                tar.add(path, path.name)
    write("shards/00000_stats.json", "{}")
    assert import_dataset("shards", "tars").images == import_dataset("files", "files").images == 2
    assert Store().binding("tars") == Store().binding("files")
    assert read("shards/00001.tar").keys == ["000010000.jpg"]
    with pytest.raises(VildError, match="--in-place needs"):
        import_dataset("shards", "tars", in_place=True)

    with tarfile.open("shards/00001.tar") as tar:
        between = tar.getmembers()[1].offset
    Path("shards/00001.tar").write_bytes(Path("shards/00001.tar").read_bytes()[:between])
    with pytest.raises(VildError, match="cut short"):
        read("shards")


def test_an_archive_with_an_entry_outside_itself_is_refused_and_writes_nothing():
    picture("x.jpg")
    with zipfile.ZipFile("data.zip", "w") as archive:
        archive.writestr("..\\escaped.jpg", Path("x.jpg").read_bytes())
    with pytest.raises(VildError, match="outside the archive"):
        import_dataset("data.zip", "toy")
    assert sorted(path.name for path in Path().iterdir()) == ["data.zip", "x.jpg"]


def test_a_zip_from_macos_keeps_its_names():
    """It writes UTF-8 without the flag that says so."""
    with zipfile.ZipFile("data.zip", "w") as archive:
        archive.writestr("cafXX.jpg", b"")
        archive.writestr("__MACOSX/._cafXX.jpg", b"")
    Path("data.zip").write_bytes(Path("data.zip").read_bytes().replace(b"XX", "é".encode()))
    assert read("data.zip").keys == ["café.jpg"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cvat", (12, 23, 20)),
        ("labelimg-voc", (10, 12, 1)),
        ("roboflow-coco", (12, 114, 13)),
        ("yolo", (12, 78, 7)),
    ],
)
def test_real_exports_import_as_they_are(name, expected):
    imported = import_dataset(scored.shared(f"exports/{name}"), "real", in_place=True)
    assert (imported.images, imported.annotations, imported.classes) == expected
    assert imported.failures == imported.repaired == []


def yolo_image(path):
    picture(path)
    write(Path(path.replace("images/", "labels/")).with_suffix(".txt"), "0 0.5 0.5 0.2 0.2")


def test_a_data_yaml_that_names_another_dataset_is_followed_but_a_copy_is_not():
    for path in ("data/images/train/own.jpg", "other/images/train/x.jpg"):
        yolo_image(path)
    path = write("data/data.yaml", "path: ../other\ntrain: images/train\nnames: [a]")
    assert read(path, "train").keys == ["images/train/x.jpg"]
    yolo_image("data/images/train/x.jpg")
    assert read(path, "train").root.name == "data"


def test_a_yolo_set_may_span_folders_and_lie_under_datasets():
    for name in "ab":
        yolo_image(f"{name}/images/train/x.jpg")
    path = write("lists/data.yaml", "train: [../a/images/train, ../b/images/train]\nnames: [a]")
    assert import_dataset(path, "toy", split="train").annotations == 2
    yolo_image("datasets/c/images/val/y.jpg")
    assert read(write("c.yaml", "path: c\nval: images/val\nnames: [a]"), "val").annotations


@pytest.mark.parametrize(("images", "labels"), [("Images", "Labels"), ("photos", "saved")])
def test_labelimgs_yolo_files_may_have_any_folder(images, labels):
    picture(f"data/{images}/x.jpg")
    write(f"data/{labels}/x.txt", "0 0.5 0.5 0.2 0.2")
    write(f"data/{labels}/classes.txt", "a")
    assert list(read("data").annotations) == [f"{images}/x.jpg"]


def test_a_coco_file_for_scoring_does_not_hide_yolos_training_set():
    as_yolo()
    coco_file("data/annotations/instances_val.json", OBJECTS["valid"])
    assert default_splits(Path("data")) == ("train", "val")
    assert not read("data").unlabelled


def test_the_default_validation_set_is_one_that_is_there():
    as_yolo()
    shutil.rmtree("data/valid")
    assert default_splits(Path("data")) == ("train", None)
    for name, objects in OBJECTS.items():
        coco_file(f"coco/{name}.json", objects)
    assert default_splits(Path("coco")) == ("train", "valid")


def test_a_wrapped_voc_folder_keeps_its_lists_and_its_subfolders():
    for stem in ("a", "day 2/b"):
        picture(f"data/mine/JPEGImages/{stem}.jpg")
        write(f"data/mine/Annotations/{stem}.xml", "<annotation />")
    write("data/README.txt", "")
    assert read("data").keys == ["a.jpg", "day 2/b.jpg"]
    write("data/mine/ImageSets/Main/train.txt", "a")
    assert default_splits(Path("data")) == ("train", None)


def test_an_xml_file_says_which_of_two_namesakes_it_is_for():
    picture("data/x.jpg")
    picture("data/x.png")
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    own = f"<object><name>a</name><difficult>Unspecified</difficult>{box}</object>"
    write("data/x.xml", f"<annotation><filename>x.png</filename>{own}</annotation>")
    assert read("data").difficult == {"x.png": set()}


def test_a_coco_class_may_be_named_by_a_number():
    picture("x.jpg")
    document = {"images": [{"id": 1, "file_name": "x.jpg"}], "categories": [{"id": 1, "name": 7}]}
    assert read(write("digits.json", json.dumps(document))).categories["1"].name == "7"


@pytest.mark.parametrize(
    ("declared", "saved", "name"), [("windows-1250", "cp1250", "żółw"), ("UTF-8", "cp1252", "café")]
)
def test_xml_is_read_in_the_code_page_that_it_declares(declared, saved, name):
    corners = "<xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax>"
    text = f"<annotation><object><name>{name}</name><bndbox>{corners}</bndbox></object></annotation>"
    Path("a.xml").write_text(f'<?xml version="1.0" encoding="{declared}"?>{text}', encoding=saved)
    assert parse_xml(Path("a.xml")).objects[0].name == name
