"""Any teacher's own image tower on OpenVINO, by tracing it."""

import warnings
from typing import Any

import numpy as np
import torch

from vild.models.engines.openvino_engines import OpenVinoEngine
from vild.models.engines.openvino_runtime import op, ov
from vild.models.engines.torch_engines import Autocast
from vild.models.teacher import Teacher

BATCH_SIZE = 4
GROUP = 128  # inputs of a layer that share a scale


def traced_engine(teacher: Teacher, int8: bool) -> OpenVinoEngine:
    """In bfloat16 where the CPU has it. With `int8`, linear layers quantise their inputs as they come."""
    example = torch.zeros(BATCH_SIZE, teacher.side, teacher.side, 3, dtype=torch.uint8)
    tower = Autocast(teacher, torch.float32).eval()
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):  # of shapes that a trace fixes
            model = ov.convert_model(tower, example_input=example, input=[list(example.shape)])
    except Exception as error:  # the converter has several kinds, with no common base
        raise RuntimeError("OpenVINO cannot convert this teacher.") from error
    if not int8:
        return OpenVinoEngine(teacher, model, np.ascontiguousarray)
    _compress_linear_layers(model)
    # The rest stays in float32, from which OpenVINO quantises on the fly.
    return OpenVinoEngine(
        teacher, model, np.ascontiguousarray, float32=True, DYNAMIC_QUANTIZATION_GROUP_SIZE=GROUP
    )


def _compress_linear_layers(model: Any) -> None:
    """Weights become bytes with a scale for each output, in the pattern that OpenVINO recognises."""
    for product in model.get_ordered_ops():
        if product.get_type_name() != "MatMul" or not product.get_transpose_b():
            continue
        if (source := product.input_value(1).get_node()).get_type_name() == "Constant":
            scale = np.maximum(np.abs(source.data).max(axis=-1, keepdims=True), 1e-12) / 127
            weight, zero = (
                op.convert(op.constant(own.astype(np.uint8)), "f32")
                for own in (np.rint(source.data / scale) + 128, np.full(scale.shape, 128))
            )
            restored = op.multiply(op.subtract(weight, zero), op.constant(scale))
            product.input(1).replace_source_output(restored.output(0))
