"""Class names, splits and settings, as people type and save them."""

from pathlib import Path

import pytest

from vild.schemas.errors import VildError
from vild.schemas.names import read_attributes, read_names
from vild.schemas.recipe_files import load_settings
from vild.schemas.records import Category
from vild.schemas.splits import resolve_split

CATEGORIES = [Category(name=name) for name in ("person", "Cat", "fire hydrant", "tv")]


def test_a_list_saved_on_windows_equals_a_typed_one():
    Path("names.txt").write_bytes("\ufeffcafé\r\n\r\n  fire hydrant \r\nFire_Hydrant\r\n".encode())
    assert read_names("names.txt") == read_names("café, fire hydrant,") == ["café", "fire hydrant"]


def test_a_typed_list_may_be_longer_than_a_file_name():
    assert len(read_names(",".join(f"class {number}" for number in range(1203)))) == 1203


@pytest.mark.parametrize(("names", "message"), [("gone.txt", "does not exist"), (" , ", "No class names")])
def test_unusable_names_are_refused(names, message):
    with pytest.raises(VildError, match=message):
        read_names(names)


def test_ov_coco_holds_out_and_removes_by_name():
    split = resolve_split("ov-coco", CATEGORIES)
    assert (split.base, split.novel, split.removed) == (("person", "tv"), ("Cat",), ("fire hydrant",))


def test_without_a_split_every_class_is_base():
    assert len(resolve_split(None, CATEGORIES).base) == 4


def test_a_misspelt_novel_class_is_an_error_with_the_nearest_name():
    with pytest.raises(VildError, match="Did you mean fire hydrant"):
        resolve_split("cat, fire hydrent", CATEGORIES)


def test_typed_settings_go_over_a_recipe_file():
    Path("mine.toml").write_text("seed = 3\n[heads]\nepochs = 2\nwidth = 7\n")
    settings = load_settings("mine.toml", {"heads.epochs": "4", "trunk.blocks": "6,9"})
    assert (settings.seed, settings.heads.epochs, settings.heads.width, settings.trunk.blocks) == (
        3,
        4,
        7,
        (6, 9),
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"heads.epoch": 1}, r"Did you mean heads\.epochs"),
        ({"heads.epochs": "-1"}, r"heads\.epochs.*greater than 0"),
        ({"precision": "high"}, "'fast' or 'exact'"),
    ],
)
def test_a_bad_setting_names_itself(overrides, message):
    with pytest.raises(VildError, match=message):
        load_settings("lite", overrides)


@pytest.mark.parametrize(
    ("file", "text", "encoding"),
    [
        ("a.TXT", "cafe\u0301 table\r\nfire\xa0hydrant\r\n\ufeffno\r\n", "utf-8"),
        ("a.txt", "café table\r\nfire hydrant\r\nno\r\n", "cp1252"),
        ("a.txt", "1\tcafé table\r\n2\tfire hydrant\r\n3\tno\r\n", "utf-16"),
        ("a.csv", '"café table",\r\n"fire hydrant",\r\n,\r\nno,\r\n', "utf-8-sig"),
        ("a.csv", "café table;fire hydrant;no", "utf-8"),
        ("a.csv", "Class\ncafé table\nfire hydrant\nno", "utf-8"),
        (
            "a.csv",
            "sep=;\nMy list;;\nlabel;Class_Name;note\n0;café table;a, b\n1;fire hydrant;\n2;no;",
            "utf-8",
        ),
        ("a.json", '["café table", "fire hydrant", "no"]', "utf-16"),
        ("a.json", '{"0": "café table", "1": "fire hydrant", "2": "no"}', "utf-8"),
        ("a.json", '{"café table": 0, "fire hydrant": 1, "no": 2}', "utf-8"),
        (
            "a.json",
            '{"categories": [{"name": "café table"}, {"name": "fire hydrant"}, {"name": "no"}]}',
            "utf-8",
        ),
        ("a.yaml", "nc: 3\nnames:\n  0: café table\n  1: fire hydrant\n  2: no\n", "utf-8"),
    ],
)
def test_every_kind_of_file_gives_the_same_names(file, text, encoding):
    Path(file).write_bytes(text.encode(encoding))
    assert read_names(file) == ["café table", "fire hydrant", "no"]


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("a.csv", "cat,animal\nbus,vehicle", "none is called name"),
        ("a.csv", "id,name\n", "No class names are in a.csv"),
        ("a.json", '{"base": ["cat"], "novel": ["dog"]}', "no list of classes"),
        ("a.json", "[1, 2]", "not a name"),
        ("a.txt", "```\ncat\n```", "code fence"),
    ],
)
def test_an_ambiguous_file_of_names_is_refused(file, text, message):
    Path(file).write_text(text)
    with pytest.raises(VildError, match=message):
        read_names(file)


def test_a_recipe_saved_on_windows_equals_a_clean_one():
    Path("mine.toml").write_text("# é\nseed\xa0= 3\n", "utf-16", newline="\r\n")
    assert load_settings("mine.toml").seed == 3
    Path("mine.toml").write_text('templates = "C:\\Users\\me.txt"')
    with pytest.raises(VildError, match="single quotes"):
        load_settings("mine.toml")


def test_a_title_above_a_single_column_is_passed_over_or_named(caplog):
    Path("a.csv").write_text("# Exported today\nMy list\n\nname\ncat\nlabel\n")
    assert read_names("a.csv") == ["cat", "label"]
    Path("a.csv").write_text("My list\n\ncat\ndog\n")
    assert read_names("a.csv") == ["My list", "cat", "dog"]
    assert "'My list' is taken for a class" in caplog.text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((own, "cp1252") for own in ("crêpe", "château\r\ncat", "café\r\n", "zèbre\r\nÄpfel", "maçã")),
        *((own, "utf-8") for own in ("é", "crêpe", "猫")),
        ("кошка\r\nсобака", "cp1251"),  # noqa: RUF001
    ],
)
def test_a_short_list_keeps_its_letters(text, encoding):
    Path("a.txt").write_bytes(text.encode(encoding))
    assert read_names("a.txt") == text.split()


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("a.txt", "0: cat\n1: dog"),
        ("a.txt", "1. cat\n2. dog"),
        ("a.txt", "cat,\ndog,\n"),
        ("a.txt", "cat;dog"),
        ("a.txt", "['cat', 'dog']"),
        ("a.csv", ",0\n0,cat\n1,dog"),
        ("a.csv", "Nr;Klasse\n1;cat\n2;dog"),
        ("a.csv", "LabelName,DisplayName\n/m/01,cat\n/m/02,dog"),
    ],
)
def test_numbers_headers_and_punctuation_are_no_part_of_a_name(file, text):
    Path(file).write_text(text)
    assert read_names(file) == ["cat", "dog"]


def test_a_name_keeps_its_own_number_comma_and_quote():
    Path("a.txt").write_text("1 euro\n2 euro")
    assert read_names("a.txt") == ["1 euro", "2 euro"]
    Path("a.txt").write_text('"12"" ruler"\nnut, hex')
    assert read_names("a.txt") == ['12" ruler', "nut, hex"]
    assert read_names('"nut, hex", 12" ruler, men\'s hat') == ["nut, hex", '12" ruler', "men's hat"]
    with pytest.raises(VildError, match="Save it as CSV"):
        read_names("classes.xlsx")


def test_attributes_may_be_json_objects():
    Path("attributes.json").write_text('[{"name": "red"}, {"name": "striped"}]')
    assert read_attributes("attributes.json") == ["red", "striped"]
