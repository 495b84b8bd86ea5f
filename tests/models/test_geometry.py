import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from stock import stock_crop
from torchvision.ops import box_iou, nms, roi_align

from vild.models.boxes import bin_weights, box_means, distinct_first, paired_iou, rescaled
from vild.models.crops import Cuts, crop_windows, cut
from vild.models.device_crops import cut_on_device
from vild.models.devices import default_device

HEIGHT, WIDTH = 70, 110
# Mid-range: where the filter overshoots black or white, the result depends on the order of its two
# passes, which differs between versions of Pillow.
PIXELS = np.random.default_rng(0).integers(32, 224, (HEIGHT, WIDTH, 3), np.uint8)
IMAGE = Image.fromarray(PIXELS)


def span(length):
    return st.lists(st.integers(0, 8 * length), min_size=2, max_size=2, unique=True).map(sorted)


boxes = st.builds(lambda x, y: np.float32([[x[0], y[0], x[1], y[1]]]) / 8, span(WIDTH), span(HEIGHT))


def test_windows_worked_out_on_paper():
    windows = crop_windows(np.float32([[10.5, 4, 30.5, 68]]), HEIGHT, WIDTH)
    assert windows.tolist() == [[[10, 4, 31, 68], [5, 0, 36, 70]]]


@given(st.lists(st.floats(-500, 500, width=32), min_size=4, max_size=4))
def test_any_box_gives_a_window_of_whole_pixels_inside_the_image(box):
    for x1, y1, x2, y2 in crop_windows(np.float32([box]), HEIGHT, WIDTH)[0]:
        assert 0 <= x1 < x2 <= WIDTH
        assert 0 <= y1 < y2 <= HEIGHT


@given(boxes)
def test_crops_equal_the_stock_loops(box):
    ours = cut(Cuts(IMAGE, crop_windows(box, HEIGHT, WIDTH)[0]), 32)
    np.testing.assert_array_equal(ours, [stock_crop(IMAGE, box[0], scale, 32) for scale in (1, 1.5)])


@given(boxes, st.sampled_from([torch.float32, torch.float16]))
def test_crops_on_a_device_are_within_two_grey_levels_of_pillows(box, dtype):
    windows, device = crop_windows(box, HEIGHT, WIDTH)[0], default_device()
    ours = cut_on_device(
        torch.tensor(PIXELS, device=device), torch.tensor(windows, device=device).float(), 32, dtype
    )
    assert np.abs(ours.cpu().numpy().astype(int) - cut(Cuts(IMAGE, windows), 32)).max() <= 2


@given(boxes, boxes)
def test_iou_equals_torchvisions(a, b):
    a, b = torch.from_numpy(a), torch.from_numpy(b)
    torch.testing.assert_close(paired_iou(a, b), box_iou(a, b)[0])


def test_rescaling_treats_width_and_height_apart():
    assert rescaled(torch.tensor([[10.0, 10, 20, 40]]), (100, 50), (10, 25)).tolist() == [[5, 1, 10, 4]]


def test_a_box_mean_is_the_mean_of_its_tokens_whatever_the_padding():
    features = torch.rand(1, 6, 9, 3)
    features[:, 5:] = 0
    means = box_means(features, torch.tensor([[[2.0, 1, 7, 3], [0, 4, 2, 6]]]), torch.tensor([[9.0, 5]]))
    torch.testing.assert_close(means[0, 0], features[0, 1:3, 2:7].mean(dim=(0, 1)))
    torch.testing.assert_close(means[0, 1], features[0, 4, :2].mean(dim=0))


def test_small_bins_equal_roi_align():
    features, box = torch.rand(6, 9), torch.tensor([[2.3, 1.1, 5.9, 4.2]])
    down, across = bin_weights(box, 4, 6, 9)
    expected = roi_align(features[None, None], [box], 4, sampling_ratio=1, aligned=True)[0, 0]
    torch.testing.assert_close(down[0] @ features @ across[0].T, expected)


def test_a_fast_crop_of_a_very_large_window_is_near_the_exact_one_and_sees_nothing_outside():
    pixels = np.array(IMAGE.resize((900, 500), Image.Resampling.BICUBIC))
    windows = np.array([(101, 33, 846, 470), (101, 33, 400, 60), (101, 33, 150, 90)])
    exact, fast = (cut(Cuts(Image.fromarray(pixels), windows), 32, own).astype(int) for own in (True, False))
    assert 0 < np.abs(fast - exact).mean() < 1
    np.testing.assert_array_equal(fast[2], exact[2])
    framed = np.full_like(pixels, 255)
    framed[33:470, 101:846] = pixels[33:470, 101:846]
    np.testing.assert_array_equal(cut(Cuts(Image.fromarray(framed), windows), 32, exact=False), fast)


@given(st.integers(0, 1000), st.integers(1, 12), st.sampled_from([0.5, 30]))
def test_the_best_distinct_boxes_are_those_of_nms_over_all(seed, count, spread):
    random = torch.Generator().manual_seed(seed)
    corners = torch.rand(90, 2, generator=random) * spread * torch.rand(90, 1, generator=random) ** 4
    own, scores = torch.cat([corners, corners + 2], dim=1), torch.randint(20, (90,), generator=random).float()
    kept, distinct = distinct_first(own, scores, 0.6, count)
    assert len(kept) == count
    assert kept[:distinct].tolist() == nms(own, scores, 0.6)[:count].tolist()
