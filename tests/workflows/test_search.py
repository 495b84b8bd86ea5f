"""Search against answers worked out with NumPy, in both kinds of index."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import search as benchmark
import tiny
from large_store import write_images
from PIL import Image, ImageColor

from vild import workflows
from vild.cli import reports
from vild.models.teacher import find_teacher
from vild.models.vocabulary import class_vectors
from vild.pipeline import index_table, region_index
from vild.schemas.build import Build, contents, header_for
from vild.schemas.columns import Regions, regions_schema
from vild.schemas.errors import VildError
from vild.schemas.names import read_categories
from vild.schemas.records import Binding, Entry
from vild.schemas.store import Store
from vild.workflows.contact_sheet import contact_sheet
from vild.workflows.searcher import Hit, Searcher
from vild.workflows.text_queries import teacher_query

WIDTH, EACH = 64, 10
APART = np.array([(50 * n, 0, 50 * n + 40, 30) for n in range(EACH)], np.float32)


def regions_of(number):
    """Vectors in a narrow cone, as a teacher's are."""
    random = np.random.default_rng(number)
    vectors = tiny.unit(0.3 + random.normal(size=(EACH, WIDTH)) / np.arange(1, WIDTH + 1) ** 0.7)
    return Regions(APART, random.uniform(0.01, 1, EACH).astype(np.float32), vectors.astype(np.float16))


def write(images, regions=regions_of, kind="embeddings", recipe=None, attachments=None, name="many"):
    """A dataset in shards of 64, and its vectors. `regions` gives None for an image that has none."""
    store = Store()
    dataset = write_images(store, images)
    store.bind(name, Binding(dataset=dataset.table.id, labels=None, root=None))
    shards = contents(dataset)
    header = header_for(kind, recipe or {"precision": "fast"}, len(shards), dataset=dataset, origin="mine")
    build = Build(store, header, shards, attachments=attachments)
    build.start()
    for task in build.tasks:
        found = {key: regions(int(Path(key).stem)) for key, _ in shards[task.index]}
        groups = [own.to_arrow(key) for key, own in found.items() if own]
        entries = [
            Entry(key=key, sha256=sha256, rows=len(found[key].boxes) if found[key] else 0)
            for key, sha256 in shards[task.index]
        ]
        groups = [rows.append_column("more", pa.repeat("?", len(rows))) for rows in groups]
        schema = groups[0].schema if groups else regions_schema(WIDTH)
        task.publish(schema, groups, entries)
    build.finish()
    return build.table


def key(number):
    return f"train2017/{number:012d}.jpg"


def places(hits):
    return [(hit.image, hit.region) for hit in hits]


def index_files():
    return sorted(Path("store/tables/index").glob("*/data/*"))


@pytest.fixture
def compressed(monkeypatch):
    monkeypatch.setattr(region_index, "EXACT_ROWS", 0)
    monkeypatch.setattr(region_index, "RERANKED", 100)
    monkeypatch.setattr(region_index, "_PART_ROWS", 1000)


@pytest.fixture(params=["exact", "compressed"])
def either(request):
    if request.param == "compressed":
        request.getfixturevalue("compressed")
    return request.param


@pytest.fixture
def shards_coded(monkeypatch):
    numbers, real = [], index_table._write_shard
    monkeypatch.setattr(
        index_table, "_write_shard", lambda task, *rest: numbers.append(task.index) or real(task, *rest)
    )
    return numbers


def test_hits_are_the_best_regions_with_their_exact_scores(either):
    numbers = [n for n in range(260) if n % 7 and not 64 <= n < 128]  # a whole shard has no regions
    write(260, lambda n: regions_of(n) if n in numbers else None)
    vectors = np.vstack([regions_of(n).embeddings for n in numbers]).astype(np.float32)
    objectness = np.hstack([regions_of(n).objectness for n in numbers])
    searcher = Searcher()
    assert (searcher.exact, bool(index_files())) == (either == "exact", either == "compressed")
    queries = tiny.unit(np.random.default_rng(0).normal(size=(12, WIDTH)))
    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(lambda query: searcher.by_vector(query, 5, objectness_weight=0.05), queries))
    for query, hits in zip(queries, answers, strict=True):
        scores = vectors @ query + 0.05 * np.log(objectness)
        best = np.argsort(-scores)[:5]
        assert places(hits) == [(key(numbers[row // EACH]), row % EACH) for row in best]
        assert [hit.score for hit in hits] == pytest.approx(scores[best], abs=1e-4)
        assert [hit.box for hit in hits] == APART[best % EACH].tolist()


def test_boxes_on_one_object_give_one_hit_however_many_they_are(either):
    def regions(number):
        """Image 0 has 700 boxes on one object, a part of it, and a neighbour that touches it."""
        boxes = [[10, 10, 110, 60]] + [[12, 8, 115, 58]] * 699 + [[20, 20, 40, 40], [100, 10, 200, 60]]
        boxes = np.array(boxes[:1] if number else boxes, np.float32)
        angles = 1.4 + np.zeros(1) if number else np.linspace(0, 1.2, len(boxes))
        vectors = np.zeros((len(boxes), WIDTH))
        vectors[:, 0], vectors[:, 1] = np.cos(angles), np.sin(angles)
        return Regions(boxes, np.linspace(1, 0.5, len(boxes)), vectors)

    write(2, regions)
    searcher = Searcher()
    for k in (3, 50):
        hits = searcher.by_vector(np.eye(WIDTH)[0], k, objectness_weight=1)
        assert sorted(places(hits)) == [(key(0), 0), (key(0), 701), (key(1), 0)]


def test_a_region_finds_its_twin_and_not_itself(either):
    write(70, lambda n: regions_of(n % 69))
    hits = tiny.cli("search", "--region", f"{key(0)}:4", "-k", 700)["hits"]
    vectors = np.vstack([regions_of(n % 69).embeddings for n in range(70)]).astype(np.float32)
    twin = next(hit for hit in hits if (hit["image"], hit["region"]) == (key(69), 4))
    score = (vectors[4] - vectors.mean(axis=0)) @ vectors[4] + 0.02 * np.log(regions_of(0).objectness[4])
    assert twin["score"] == pytest.approx(score, abs=1e-4)
    assert len(hits) == 699
    assert (key(0), 4) not in [(hit["image"], hit["region"]) for hit in hits]


def test_an_interrupted_index_goes_on_and_a_damaged_one_is_mended(compressed, shards_coded, monkeypatch):
    write(150)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        real = index_table._write_shard
        patch.setattr(
            index_table, "_write_shard", lambda task, *rest: 1 / (2 - task.index) and real(task, *rest)
        )
        Searcher()
    hits = Searcher().by_region(key(3), 0)
    assert shards_coded == [0, 1, 2]
    assert workflows.status().tables[-1].kind == "index"
    for file in (index_files()[1], *Path("store").rglob("codec.safetensors")):
        tiny.flip_byte(file)
        assert [problem.remedy for problem in workflows.verify().problems] == ["run `vild search` again"]
        assert Searcher().by_region(key(3), 0) == hits
    assert shards_coded == [0, 1, 2, 1]
    assert workflows.verify().problems == []


def test_damaged_vectors_are_named_and_never_scored(either):
    table = write(64)
    Searcher()
    (file,) = tiny.shards(f"{table.folder}/data")
    data = file.read_bytes()
    file.write_bytes(data.replace(regions_of(5).embeddings[2].tobytes(), bytes(2 * WIDTH)))
    with pytest.raises(VildError, match=f"{file.name} is damaged.*vild embed"):
        Searcher().by_region(key(5), 2)


def test_a_grown_dataset_costs_its_new_shards_until_it_has_doubled(compressed, shards_coded):
    write(128)
    Searcher()
    write(192)
    assert {item.kind for item in workflows.gc(yes=True).items} == {"dataset", "embeddings"}
    assert Searcher().regions == 192 * EACH
    assert shards_coded == [0, 1, 2]
    write(260)
    Searcher()
    assert shards_coded == [0, 1, 2, 0, 1, 2, 3, 4]
    workflows.gc(yes=True)
    assert [(table.kind, table.images) for table in workflows.status().tables] == [
        (kind, 260) for kind in ("dataset", "embeddings", "index")
    ]


def test_a_bucket_gives_the_same_hits(compressed, s3):
    write(64)
    remote = tiny.upload("store", f"{s3}/store")
    assert Searcher(store=remote).by_region(key(1), 1, 3) == Searcher().by_region(key(1), 1, 3)


def test_the_teachers_table_goes_before_a_students_and_other_choices_are_asked_for():
    write(2, kind="regions", recipe={"student": "abc", "masks": False})
    student = write(2, kind="regions", recipe={"student": "abc", "masks": True})
    assert Searcher().table.id == student.id
    teacher = write(2)
    assert Searcher().table.id == teacher.id
    assert Searcher(embeddings=student.id[:6]).table.id == student.id
    write(2, recipe={"precision": "exact"})
    with pytest.raises(
        VildError, match=f"(?s)--embeddings ID.*{student.id}  regions with masks found by mine"
    ):
        Searcher()
    other = write(3, name="others")
    with pytest.raises(VildError, match=r"many, others\. Choose with --data"):
        Searcher()
    assert Searcher(embeddings=other.id).dataset.name == "others"


def test_gc_keeps_a_students_regions_until_their_successor_has_them():
    old = write(2, kind="regions")
    write(3)
    assert old.id not in [item.table for item in workflows.gc().items]
    write(3, kind="regions")
    assert old.id in [item.table for item in workflows.gc().items]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Search by one thing"),
        ({"text": "cat", "region": "a:0"}, "Search by one thing"),
        ({"region": "cat.jpg"}, "names no region"),
        ({"region": "cat.jpg:0"}, "has no image cat.jpg"),
        ({"region": f"{key(0)}:10"}, "has 10, numbered from 0"),
        ({"image": "absent.png"}, "absent.png: No such file"),
        ({"image": "store/datasets/many.json"}, "not an image"),
        ({"text": "cat", "out": "sheet.gif"}, "must end in .jpg or .png"),
        ({"text": "cat", "out": "sheet.png", "k": 5000}, "Lower -k"),
        ({"text": "cat", "k": 0}, "k must be at least 1"),
    ],
)
def test_bad_input_gets_a_clear_error(arguments, message):
    write(1)
    with pytest.raises(VildError, match=message):
        workflows.search(**arguments)


@pytest.fixture(scope="module")
def embedded(tmp_path_factory, teacher):
    """The teacher's vectors for the true boxes of 12 images."""
    folder = tmp_path_factory.mktemp("embedded")
    store = folder / "store"
    workflows.import_dataset(tiny.make_coco(folder / "data", 12), "toy", shard_size=6, store=store)
    workflows.proposals("toy", proposer="labels", store=store)
    return store, workflows.embed("toy", teacher=teacher, precision="exact", store=store).path


@pytest.fixture
def toy(embedded):
    shutil.copytree(embedded[0], "store")
    return tiny.vectors(embedded[1])


def test_a_text_is_scored_against_any_word_and_needs_no_torch_again(toy, teacher):
    text, *anything = class_vectors(
        find_teacher(teacher), read_categories(["=1, <b>", "object", "thing", "stuff", "background"])
    ).numpy()
    found = workflows.search("=1, <b>", k=3)
    assert found.hits[0].score == pytest.approx((toy @ (text - np.mean(anything, axis=0))).max(), abs=1e-4)
    again = tiny.vild("search", "=1, <b>", "-k", "3", before="import sys; sys.modules['torch'] = None")
    assert again.stdout.splitlines() == list(reports.lines(found))
    with pytest.raises(VildError, match="no text"):
        workflows.search(" . ")


def test_owl_vit_has_a_say_on_its_own_boxes(owl, teacher, request):
    from vild.models.pretrained import find_pretrained
    from vild.models.pretrained_networks import owl_vectors

    workflows.import_dataset(tiny.make_coco(Path("data"), 4), "toy", shard_size=2)
    workflows.proposals("toy", proposer=owl)
    rows = pq.read_table(workflows.embed("toy", teacher=teacher, precision="exact").path)
    regions, keys = Regions.from_arrow(rows), rows["image_key"].to_pylist()
    logits = regions.text @ owl_vectors(find_pretrained(owl), ["red kite"])[0].numpy()
    scores = regions.embeddings @ teacher_query(find_teacher(teacher), "red kite")
    scores += 0.03 * np.log(1 / (1 + np.exp(-logits)))
    hits = Searcher().by_text("Red_kite")
    assert hits[0].score == pytest.approx(scores.max(), abs=1e-4)
    expected = [scores[keys.index(hit.image) + hit.region] for hit in hits]
    assert [hit.score for hit in hits] == pytest.approx(sorted(expected, reverse=True), abs=1e-4)
    request.getfixturevalue("compressed")
    assert places(Searcher().by_text("red kite")) == places(hits)


def test_an_example_image_is_scored_by_what_sets_it_apart(toy, teacher):
    from vild.models.examples import example_vectors

    example = Image.new("RGB", (40, 30), tiny.COLOURS["lime"])
    example.save("lime.png")
    scores = toy @ (example_vectors(find_teacher(teacher), [example])[0] - toy.mean(axis=0))
    assert tiny.cli("search", "--image", "lime.png")["hits"][0]["score"] == pytest.approx(
        scores.max(), abs=1e-4
    )


def test_a_contact_sheet_spares_a_users_file():
    write(1)
    Path("sheet.png").write_text("mine")
    found = workflows.search(region=f"{key(0)}:0", k=7, out="sheet.png")
    assert (found.picture, Path("sheet.png").read_text()) == ("sheet-2.png", "mine")
    assert Image.open(found.picture).size == (8 + 5 * 208, 8 + 2 * 244)


def test_a_contact_sheet_shows_each_box_in_its_place():
    boxes = {"red": [0, 0, 30, 60], "lime": [100, 20, 180, 50], "blue": [260, 70, 300, 100]}
    photo = Image.new("RGB", (300, 100))
    for colour, box in boxes.items():
        photo.paste(colour, box)
    hits = [Hit("long/" * 30 + "<b>.jpg", 0, box, 0.1) for box in boxes.values()]
    sheet = contact_sheet(hits, lambda _: photo)
    assert [sheet.getpixel((108 + 208 * n, 108)) for n in range(3)] == list(map(ImageColor.getrgb, boxes))


def test_the_benchmark_agrees_with_what_can_be_worked_out(toy, compressed, tmp_path, monkeypatch):
    monkeypatch.setattr(region_index, "EXACT_ROWS", 100)
    searcher = Searcher()
    by_class = benchmark.precisions(searcher)
    for region, name in enumerate(tiny.COLOURS):  # the table has each image's true boxes, in this order
        assert by_class[name] == (np.mean([hit.region == region for hit in searcher.by_text(name)]), 1, 1)
    benchmark.make(tmp_path / "work", searcher, 5000, list(tiny.COLOURS))
    assert benchmark.timings(tmp_path / "work")["recall@10"] >= 0.95
