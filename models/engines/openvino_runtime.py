"""OpenVINO, imported without its telemetry. Import it from here and nowhere else."""

import os
import queue
import sys
from typing import Any

import numpy as np

from vild.schemas.threads import cores

# Importing openvino sends an event through this package, and uses a stub where its import fails.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino as ov  # noqa: E402
import openvino.opset13 as op  # noqa: E402

__all__ = ["Compiled", "held_to_avx2", "op", "ov"]


# One for the process. Each Core swaps in a signal stack of its own, and two that end out of order leave a
# freed one in place, so that the next SIGTERM or Ctrl-C is a segmentation fault.
_CORE = ov.Core()


def held_to_avx2() -> bool:
    """OpenVINO and torch report the hardware even where oneDNN, which has the kernels, is held below it."""
    return os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper().startswith("AVX2")


class Compiled:
    """A model of one input on the CPU. Up to `streams` threads run it at once, and further ones wait.

    What is not in 8 bits is in bfloat16 where the CPU has it, unless `float32`.
    """

    def __init__(self, model: Any, *, float32: bool = False, streams: int = 1, **properties: object) -> None:
        bfloat16 = not (float32 or held_to_avx2()) and "BF16" in _CORE.get_property(
            "CPU", "OPTIMIZATION_CAPABILITIES"
        )
        usual = {
            "INFERENCE_PRECISION_HINT": "bf16" if bfloat16 else "f32",
            "NUM_STREAMS": streams,
            "INFERENCE_NUM_THREADS": cores(),
            "ENABLE_CPU_PINNING": False,  # decoding threads and other jobs share these cores
        }
        self.model = _CORE.compile_model(model, "CPU", usual | properties)
        self._requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for _ in range(streams):
            self._requests.put(self.model.create_infer_request())

    def __call__(self, given: np.ndarray) -> tuple[np.ndarray, ...]:
        request = self._requests.get()
        try:
            return request.infer([given], share_inputs=True).to_tuple()
        finally:
            self._requests.put(request)
