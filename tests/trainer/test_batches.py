"""What the loader hands to the losses, judged by the pixels that it hands over with it."""

import json

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from vild import workflows
from vild.models.features import Features
from vild.models.pyramid import Pixels
from vild.models.ranks import ALONE
from vild.schemas.columns import Regions
from vild.schemas.dataset import ImageRecord
from vild.schemas.recipe_files import load_settings
from vild.schemas.row_groups import RowGroups
from vild.schemas.store import Store
from vild.trainer.batches import Loader
from vild.trainer.class_balance import repeat_factors, repeats_by_weight
from vild.trainer.epochs import Epochs
from vild.trainer.examples import Example, taught_examples

# A triangle in each pure colour, on black. Each fills the lower left half of its box.
BOXES = {"red": [10, 15, 90, 70], "green": [200, 20, 80, 100], "blue": [110, 130, 150, 60]}


@pytest.fixture(scope="module")
def scene(tmp_path_factory, teacher):
    folder = tmp_path_factory.mktemp("scene")
    image, annotations = Image.new("RGB", (300, 200)), []
    for channel, (x, y, w, h) in enumerate(BOXES.values()):
        triangle = [x, y, x + w, y + h, x, y + h]
        ImageDraw.Draw(image).polygon(triangle, tuple(255 * np.eye(3, dtype=int)[channel]))
        annotations.append(
            {"image_id": 1, "category_id": channel, "bbox": [x, y, w, h], "segmentation": [triangle]}
        )
    image.save(folder / "a.png")
    categories = [{"id": k, "name": name} for k, name in enumerate(BOXES)]
    document = {"images": [{"id": 1, "file_name": "a.png"}], "annotations": annotations}
    (folder / "a.json").write_text(json.dumps(document | {"categories": categories}))
    workflows.import_dataset(folder / "a.json", "scene", store=folder)
    workflows.proposals("scene", "labels", store=folder)
    workflows.embed("scene", teacher=teacher, store=folder)
    return Store(folder)


def augmented(store, **changes):
    """Forty batches, each with its input as (H, W, 3) from 0 to 1; and the stored embeddings."""
    given = {"image_size": 256, "batch_size": 1} | changes
    settings = load_settings("paper-r50", {f"rcnn.{key}": value for key, value in given.items()}).rcnn
    dataset, trunk = store.dataset("scene"), Pixels(settings)
    stored = RowGroups.of(store.choose("embeddings", dataset))
    examples, features = taught_examples(dataset, list(BOXES), True), Features(trunk, dataset, RowGroups(()))
    loader = Loader(examples, [features], settings, 0, torch.device("cpu"), stored=stored, masks=True)
    batches = [
        (own, (own.inputs[0] * trunk.std + trunk.mean) / 255) for _, own in loader.batches(range(40), ALONE)
    ]
    return batches, torch.tensor(Regions.from_arrow(stored.first(dataset.images()[0].sha256)).embeddings)


def colours_of(embeddings, stored):
    """The channel whose stored vector each one is, unchanged."""
    return [stored.float().tolist().index(vector) for vector in embeddings.tolist()]


def test_stored_boxes_follow_the_image_through_flip_and_scale(scene):
    batches, stored = augmented(scene, jitter=[0.5, 1])
    for batch, pixels in batches:
        assert colours_of(batch.stored_embeddings[0], stored) == [0, 1, 2]
        for channel, box in enumerate(batch.stored_boxes[0]):
            ys, xs = (pixels[..., channel] > 0.3).nonzero().T
            np.testing.assert_allclose(box, [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], atol=2.5)
    red_is_left = [bool(batch.stored_boxes[0][0, 0] < batch.stored_boxes[0][1, 0]) for batch, _ in batches]
    assert 10 < sum(red_is_left) < 30
    assert len({tuple(batch.extents[0].tolist()) for batch, _ in batches}) > 20


def test_boxes_follow_the_crop_and_those_cropped_away_leave_the_loss(scene):
    batches, stored = augmented(scene, jitter=[2, 2])
    whole_areas = np.array([w * h for _, _, w, h in BOXES.values()]) * (512 / 300) ** 2
    gone = partly = 0
    for batch, pixels in batches:
        shown = dict(zip(batch.gt_classes[0].tolist(), batch.gt_boxes[0].numpy(), strict=True))
        for channel in range(3):
            outside = pixels[..., channel] > 0.3
            if channel in shown:
                x1, y1, x2, y2 = (shown[channel] + [-2, -2, 3, 3]).clip(0).astype(int)
                outside[y1:y2, x1:x2] = False
            assert outside.sum() <= 0 if channel in shown else outside.sum() < 200  # a blurred edge
        shares = {k: np.prod(box[2:] - box[:2]) / whole_areas[k] for k, box in shown.items()}
        kept = colours_of(batch.stored_embeddings[0], stored)
        assert kept == [k for k, share in shares.items() if share >= 0.5]
        assert batch.stored_boxes[0].tolist() == [shown[k].tolist() for k in kept]
        gone, partly = gone + 3 - len(shown), partly + len(shown) - len(kept)
    assert gone > 5 and partly > 5


def test_mask_targets_show_what_the_pixels_show(scene):
    agreement = []
    for batch, pixels in augmented(scene, jitter=[0.8, 2])[0]:
        boxes = batch.gt_boxes[0]
        targets = batch.gt_masks[0].targets(boxes, torch.arange(len(boxes)), 28)
        for box, channel, target in zip(boxes, batch.gt_classes[0], targets, strict=True):
            if (box[2:] - box[:2]).min() > 28:
                xs, ys = (box[n] + (box[n + 2] - box[n]) * (torch.arange(28) + 0.5) / 28 for n in (0, 1))
                seen = pixels[ys.long()[:, None], xs.long(), channel] > 0.5
                agreement.append((seen == target).float().mean())
    assert len(agreement) > 50
    assert min(agreement) > 0.93


def examples_of(classes):
    images = (ImageRecord("", "", 10, 1 + n % 7, 0) for n in range(len(classes)))
    return [Example(image, None, np.array(own, int)) for image, own in zip(images, classes, strict=True)]


@pytest.mark.parametrize("count", [3, 50, 131])
def test_an_epoch_holds_each_image_once(count):
    epochs = Epochs(examples_of([[0]] * count), 4, 0, np.ones(count), uniform=False)
    first, second = (np.concatenate(epochs.batches(number)).tolist() for number in (0, 1))
    assert sorted(first) == sorted(second) == list(range(count))
    assert count == 3 or first != second


@pytest.mark.parametrize(("count", "sizes"), [(3, [3]), (9, [3, 3, 3])])
def test_sgd_takes_no_step_on_an_epochs_few_last_images(count, sizes):
    batches = Epochs(examples_of([[0]] * count), 4, 0, np.ones(count), uniform=True).batches(0)
    assert [len(batch) for batch in batches] == sizes
    assert sorted(np.concatenate(batches)) == list(range(count))


def test_images_of_rare_classes_are_repeated_by_the_root_of_their_rarity():
    examples = examples_of([[0, 1, 1]] + [[0, 2]] * 4 + [[0]] * 94 + [[]])
    expected = [np.sqrt(0.09 / 0.01)] + [np.sqrt(0.09 / 0.04)] * 4 + [1] * 95
    np.testing.assert_allclose(repeat_factors(examples, 0.09), expected)
    epochs = Epochs(examples, 8, 0, repeat_factors(examples, 0.09), uniform=False)
    counts = np.array([np.bincount(np.concatenate(epochs.batches(n)), minlength=100) for n in range(300)])
    np.testing.assert_allclose(counts.mean(axis=0), expected, atol=0.1)
    assert counts.min() == 1
    assert set(counts.sum(axis=1)) == {round(sum(expected))}


def test_the_localiser_sees_an_image_by_the_root_of_its_boxes_weight():
    examples = examples_of([[0]] * 4 + [[0, 1, 1]] * 2)
    repeats = repeats_by_weight(examples, np.float32([1, 4]))
    np.testing.assert_allclose(repeats, [0.6] * 4 + [1.8] * 2)
    epochs = Epochs(examples, 4, 0, repeats, uniform=False)
    counts = np.array([np.bincount(np.concatenate(epochs.batches(n)), minlength=6) for n in range(300)])
    np.testing.assert_allclose(counts.mean(axis=0), repeats, atol=0.1)
    assert set(counts.sum(axis=1)) == {6}
