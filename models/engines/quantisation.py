"""Static 8-bit quantisation of linear layers."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class QuantisedLinear:
    """y = (weight * scale) @ q + bias, where q is x mapped from [low, high] to 0..255."""

    low: np.ndarray  # (I,)
    high: np.ndarray  # (I,)
    weight: np.ndarray  # (O, I, ...) int8
    scale: np.ndarray  # (O, 1, ...)
    bias: np.ndarray  # (O,)


def quantise(
    weight: np.ndarray,
    bias: np.ndarray,
    statistics: np.ndarray,
    *,
    rectified: bool,
    smoothing: float,
    headroom: float,
) -> QuantisedLinear:
    """Fold each input channel's offset and step into the weights, so that kernels need no zero points.

    Args:
        weight, bias: (O, I), or a convolution's (O, I, height, width), and (O,).
        statistics: (3, I), the least, greatest and mean value of each input channel.
        rectified: the input follows a GELU or ReLU, so it is mostly near zero and has a long upper tail.
        smoothing: SmoothQuant's exponent (Xiao et al., 2023). At 1 each input channel fills its 256 levels
            and the weights take all the imbalance.
        headroom: for inputs beyond those that calibration saw.
    """
    least, greatest, mean = statistics
    taps = weight.reshape(*weight.shape[:2], -1)
    if rectified:  # zero is a level, and after a ReLU the first, as a convolution's padding needs
        least = np.minimum(least, 0)
    spread = np.maximum(greatest - least, 1e-3) * headroom
    if rectified:  # a neuron that stayed quiet during calibration may fire later
        spread = np.maximum(spread, np.median(spread))
    largest = np.abs(taps).max(axis=0).max(axis=1)
    balance = spread**smoothing / np.maximum(largest, 1e-5) ** (1 - smoothing)
    span = balance * (spread / balance).max()
    step = span / 255
    low = np.rint(least / step) * step if rectified else (least + greatest - span) / 2

    def by_tap(values: np.ndarray) -> np.ndarray:
        return values.repeat(taps.shape[2])

    flat = weight.reshape(len(weight), -1)
    stepped = flat * by_tap(step)
    scale = np.maximum(np.abs(stepped).max(axis=1), 1e-12) / 127
    rounded = np.rint(stepped / scale[:, None])
    # Exact at the mean input, which removes the rounded weights' systematic error.
    bias = (
        bias + (flat * by_tap(mean)).sum(axis=1) - scale * (rounded * by_tap((mean - low) / step)).sum(axis=1)
    )
    scale = scale.reshape(-1, *(1,) * (weight.ndim - 1))
    return QuantisedLinear(low, low + span, rounded.astype(np.int8).reshape(weight.shape), scale, bias)


def quantise_filters(kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(O, height, width, 3) image filters as (O, I) int8 weights and their (O, 1) scales.

    Each weight's rounding error is carried to its right neighbour, so that the errors cancel over
    the smooth parts of an image. Rounded one by one, CLIP's patch layer costs 0.015 of cosine.
    """
    scale = np.maximum(np.abs(kernel).max(axis=(1, 2, 3), keepdims=True), 1e-12) / 126  # the carry adds one
    rounded = np.diff(np.rint((kernel / scale).cumsum(axis=2)), axis=2, prepend=0)
    return rounded.astype(np.int8).reshape(len(kernel), -1), scale.reshape(-1, 1)
