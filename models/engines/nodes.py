"""Short names for the parts that OpenVINO graphs are built from."""

from typing import Any

import numpy as np

from vild.models.engines.openvino_runtime import op

Node = Any


def floats(values: np.ndarray | float) -> Node:
    return op.constant(np.array(values, np.float32, order="C"))


def integers(values: int | tuple[int, ...]) -> Node:
    return op.constant(np.array(values, np.int64))


def reshape(x: Node, *shape: int) -> Node:
    return op.reshape(x, integers(shape), False)


def transpose(x: Node, *order: int) -> Node:
    return op.transpose(x, integers(order))


def rows(x: Node) -> Node:
    """(N, C), from that, from (1, N, C) or from the pixels of (B, C, H, W), as of a `column_image`."""
    x = transpose(x, 0, 2, 3, 1) if len(x.get_output_partial_shape(0)) == 4 else x
    return reshape(x, -1, _channels(x))


def column_image(x: Node) -> Node:
    """(1, C, N, 1), the reverse of `rows`."""
    if len(x.get_output_partial_shape(0)) == 4:
        return x
    return transpose(reshape(x, 1, -1, 1, _channels(x)), 0, 3, 1, 2)


def _channels(x: Node) -> int:
    return list(x.get_output_partial_shape(0))[-1].get_length()


def linear(x: Node, weight: np.ndarray, bias: np.ndarray | None = None) -> Node:
    product = op.matmul(rows(x), floats(weight), False, True)
    return product if bias is None else op.add(product, floats(bias))


def levels(x: Node, low: np.ndarray | float, high: np.ndarray | float) -> Node:
    """From [low, high] to the whole numbers 0 to 255, which a product that follows takes as bytes."""
    return op.fake_quantize(x, floats(low), floats(high), floats(0), floats(255), 256)


def byte_weights(weight: np.ndarray, scale: np.ndarray) -> Node:
    """int8 weights and each output's scale, in the pattern that OpenVINO has 8-bit kernels for."""
    return op.multiply(op.convert(op.constant(weight), "f32"), floats(scale))


def byte_linear(x: Node, weight: np.ndarray, scale: np.ndarray, bias: np.ndarray) -> Node:
    """On `levels`, as `rows` or as a `column_image`; the result is alike.

    The second is a 1x1 convolution, whose 8-bit kernels are up to twice as fast as the matrix product's
    on a CPU without VNNI, and no faster on one with it.
    """
    tail = (1,) * (len(x.get_output_partial_shape(0)) - 2)
    weights = byte_weights(*(values.reshape(*values.shape, *tail) for values in (weight, scale)))
    x = (
        op.convolution(x, weights, [1, 1], [0, 0], [0, 0], [1, 1])
        if tail
        else op.matmul(x, weights, False, True)
    )
    return op.add(x, floats(bias.reshape(1, -1, *tail)))


def attention(queries: Node, keys: Node, values: Node, batch_size: int, heads: int) -> Node:
    """Each is (batch_size * tokens, width), and so is the result. The queries are already scaled."""
    width = _channels(queries)
    queries, keys, values = (
        transpose(reshape(x, batch_size, -1, heads, width // heads), 0, 2, 1, 3)
        for x in (queries, keys, values)
    )
    mixed = op.matmul(op.softmax(op.matmul(queries, keys, False, True), 3), values, False, False)
    return reshape(transpose(mixed, 0, 2, 1, 3), -1, width)


def one_query_attention(tokens: Node, weight: np.ndarray, bias: np.ndarray, head_width: int) -> Node:
    """The first token's row of attention, with no key or value made for any token.

    Its query goes back through the keys' weights, and the tokens are mixed before the values' weights.
    The keys' bias moves all scores alike, so it is left out.

    Args:
        tokens: (N, tokens, width).
        weight, bias: (3 * width, width) and (3 * width,), of the queries, keys and values.
    """
    count, _, width = tokens.get_output_shape(0)
    _, key_weight, value_weight = weight.reshape(3, -1, head_width, width)
    first = op.gather(tokens, integers(0), integers(1))
    query = linear(first, weight[:width] / head_width**0.5, bias[:width] / head_width**0.5)
    query = transpose(reshape(query, count, -1, head_width), 1, 0, 2)
    probes = transpose(op.matmul(query, floats(key_weight), False, False), 1, 0, 2)  # (N, heads, width)
    mixed = op.matmul(op.softmax(op.matmul(probes, tokens, False, True), 2), tokens, False, False)
    values = op.matmul(transpose(mixed, 1, 0, 2), floats(value_weight), False, True)
    return op.add(reshape(transpose(values, 1, 0, 2), -1, width), floats(bias[-width:]))
