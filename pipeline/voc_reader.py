"""PASCAL VOC folders."""

import posixpath
from functools import partial

from vild.models.images import find_images
from vild.pipeline.annotations import Sets, Source
from vild.pipeline.image_paths import PathFinder, as_posix, stem_of
from vild.pipeline.image_sets import ONLY_SET
from vild.pipeline.voc_xml import Document, parse_xml, xml_source
from vild.schemas.errors import VildError, listing
from vild.schemas.limits import MOST_LIST_BYTES
from vild.schemas.locations import Place, find_files, map_at, names_in
from vild.schemas.text_files import read_lines


def voc_sets(top: Place) -> Sets:
    """Of the folder, of its only subfolder, or of the one year in it or in its VOCdevkit; else empty."""
    years = [base / name for base in (top, top / "VOCdevkit") for name in names_in(base) if name[:3] == "VOC"]
    if not years and len(inner := [name for name in names_in(top) if "." not in name]) == 1:
        years = [top / inner[0]]
    found = [own for own in (top, *years) if (own / "Annotations").is_dir() and (own / "JPEGImages").is_dir()]
    if not found:
        return {}
    if len(found) > 1 and found[0] != top:
        raise VildError(f"{top} holds several VOC datasets. Give one of {listing(map(str, found))}.")
    folder = found[0] / "ImageSets/Main"
    lists = {stem_of(name): folder / name for name in names_in(folder) if name.lower().endswith(".txt")}
    # cat_val.txt, beside val.txt, is for the classification task.
    sets = [name for name in lists if "_" not in name or name.rpartition("_")[2] not in lists]
    readers: Sets = {name: partial(_read, found[0], lists[name]) for name in sets}
    return readers or {ONLY_SET: partial(_read, found[0], None)}


def _read(folder: Place, listed: Place | None) -> Source:
    """An image's id is its stem, or that as a number."""
    root, labels = folder / "JPEGImages", PathFinder(folder / "Annotations")
    if listed:
        stems = list(dict.fromkeys(read_lines(listed, MOST_LIST_BYTES)))
    else:
        stems = sorted(stem_of(name) for name in find_files(labels.root) if name.lower().endswith(".xml"))
    paths = []
    for stem in stems:
        if not (name := labels.find(f"{as_posix(stem)}.xml")):
            path = labels.root / f"{stem}.xml"
            raise VildError(f"{path} is missing. Choose an image set that has labels with --split.")
        paths.append(labels.root / name)
    documents = dict(zip(stems, map_at(folder, parse_xml, paths), strict=True))
    files, images = {stem_of(key): key for key in find_images(root)}, PathFinder(root)
    taken = {files[stem] for stem in stems if stem in files}

    def elsewhere(stem: str, document: Document) -> str:
        """In another case, or by the name that the XML gives."""
        for name in filter(None, (f"{as_posix(stem)}.jpg", posixpath.basename(as_posix(document.filename)))):
            if (key := images.image(name)) and key not in taken:
                taken.add(key)
                return key
        return f"{stem}.jpg"

    keys = {stem: files.get(stem) or elsewhere(stem, own) for stem, own in documents.items()}
    source = xml_source(root, keys, documents)
    moved = [key for stem, key in keys.items() if stem not in files and key in taken]
    source.repaired.add_each("images that are named otherwise than their XML file", moved)
    if not listed:
        source.dropped.add_each("images that have no XML file", sorted(set(files.values()) - taken))
    return source
