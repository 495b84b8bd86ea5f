"""Fitting a source's labels to its images, once their true sizes are known."""

from dataclasses import replace

from vild.models.images import orientation
from vild.pipeline import label_masks, orientations
from vild.pipeline.annotations import NO_BOX, Annotation, Source
from vild.schemas.dataset import Dataset, ImageRecord
from vild.schemas.progress import log

_EMPTY = "boxes that have no area inside their image"
_FAULTY = "masks that are neither a list of polygons nor RLE of their image's size"
_ROUNDING = 0.01  # pixels by which a box on the edge may overhang unremarked


def fit_labels(source: Source, dataset: Dataset, images: list[ImageRecord]) -> tuple[Source, dict[str, str]]:
    """The source in pixels of the upright images, and by key why an image's labels were refused.

    What it drops and repairs is added to the source's tallies.
    """
    labelled = [image for image in images if image.image_key not in source.unlabelled]
    frames = {}
    if not source.relative:
        frames = orientations.stored_frames(source, labelled, lambda own: orientation(dataset.read(own)))
    annotations, refused = {}, {}
    for image in labelled:
        key, size = image.image_key, (image.height, image.width)
        given, turn = source.annotations.get(key, []), frames.get(key, 1)
        height, width = source.sizes.get(key, size)
        if key not in frames and (height, width) != size:
            refused[key] = (
                f"its labels are for {width:g}x{height:g} pixels, but the upright image has "
                f"{image.width}x{image.height}; it is kept without them"
            )
            source.dropped.add("boxes that were drawn on a picture of another size", key, len(given))
            continue
        if turn > 1:
            source.repaired.add("images whose labels were turned upright by their EXIF orientation", key)
        elif key in frames:
            source.repaired.add("images with upright labels, but a size from before their EXIF rotation", key)
        annotations[key] = [_fit(source, own, image, turn) for own in given]
    if count := source.dropped.count(_EMPTY):
        log.warning("Left out %s: %d.", _EMPTY, count)
    if count := source.dropped.count(_FAULTY):
        log.warning("Left out %s: %d. Their boxes are kept.", _FAULTY, count)
    return replace(source, annotations=annotations, relative=False), refused


def _fit(source: Source, annotation: Annotation, image: ImageRecord, turn: int) -> Annotation:
    key, text = image.image_key, annotation.segmentation
    if source.relative:
        annotation = _in_pixels(annotation, image)
    elif text and not label_masks.is_usable(text, *orientations.stored_size(image, turn)):
        annotation = replace(annotation, segmentation=None)
    elif text and annotation.bbox == NO_BOX and (around := label_masks.box_of(text)):
        source.repaired.add("boxes that were missing, and are taken from their masks", key)
        annotation = replace(annotation, bbox=around)
    if turn > 1:
        annotation = orientations.upright(annotation, image, turn)
    if text and not annotation.segmentation:
        source.dropped.add(_FAULTY, key)
    x, y, width, height = annotation.bbox
    if not clip_xywh(annotation.bbox, image):
        source.dropped.add(_EMPTY, key)
    elif max(-x, -y, x + width - image.width, y + height - image.height) > _ROUNDING:
        source.repaired.add("boxes that overhang their image, and are clipped", key)
    return annotation


def _in_pixels(annotation: Annotation, image: ImageRecord) -> Annotation:
    (x, y, w, h), text = annotation.bbox, annotation.segmentation
    width, height = image.width, image.height
    if text:
        text = label_masks.from_corners([own * (width, height) for own in label_masks.to_corners(text)])
    return replace(annotation, bbox=(x * width, y * height, w * width, h * height), segmentation=text)


def clip_xywh(bbox: tuple[float, ...], image: ImageRecord) -> list[float] | None:
    """COCO's x, y, width, height as corners inside the image, or None where nothing is left."""
    x, y, width, height = bbox
    box = [x, y, x + width, y + height]
    if x < 0 or y < 0 or box[2] > image.width or box[3] > image.height:  # rarely, and this is slow
        box = [max(x, 0), max(y, 0), min(box[2], image.width), min(box[3], image.height)]
    return box if box[2] > box[0] and box[3] > box[1] else None
