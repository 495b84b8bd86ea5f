"""The vision transformer on OpenVINO: float32, bfloat16 or int8."""

import os
import queue
from functools import cache
from typing import Any

import numpy as np

from vild.models.engines.calibration_cards import calibration_cards
from vild.models.engines.engine import Engine
from vild.models.engines.openvino_runtime import ov
from vild.models.engines.vit_graph import Statistics, VitGraph, patches
from vild.models.teacher import Teacher
from vild.schemas.threads import cores

BATCH_SIZE = 16
# In 8 bits, this one layer causes the worst cosines.
KEPT_IN_FLOAT = "transformer.resblocks.0.mlp.c_proj"


@cache
def _core() -> Any:
    """One for the process. Each Core swaps in a signal stack of its own, and two that end out of order
    leave a freed one in place, so that the next SIGTERM or Ctrl-C is a segmentation fault.
    """
    return ov.Core()


def compile_model(model: Any, *, exact: bool, streams: int) -> Any:
    core = _core()
    # OpenVINO reports the hardware even where oneDNN, which has its kernels, is held below it.
    held = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper().startswith("AVX2")
    bfloat16 = not exact and not held and "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return core.compile_model(
        model,
        "CPU",
        {
            "INFERENCE_PRECISION_HINT": "bf16" if bfloat16 else "f32",
            "NUM_STREAMS": streams,
            "INFERENCE_NUM_THREADS": cores(),
            "ENABLE_CPU_PINNING": False,  # decoding threads and other jobs share these cores
        },
    )


class OpenVinoEngine(Engine):
    def __init__(
        self,
        teacher: Teacher,
        *,
        exact: bool,
        statistics: Statistics | None = None,
        convolutions: bool = False,
        few: bool = False,
    ) -> None:
        super().__init__(teacher.side, teacher.width)
        self.batch_size = 4 if few else BATCH_SIZE  # a batch is padded to its size
        # A batch a core is fastest; on large machines, fewer streams keep memory and idle tails small.
        self.streams = min(cores(), 16)
        self._patch = teacher.identity.config["vision_cfg"]["patch_size"]
        graph = VitGraph(teacher, self.batch_size, statistics, convolutions)
        compiled = compile_model(graph.model(), exact=exact, streams=self.streams)
        self._requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for _ in range(self.streams):
            self._requests.put(compiled.create_infer_request())

    def run(self, crops: np.ndarray) -> np.ndarray:
        batch = patches(crops, self._patch)
        if len(batch) < self.batch_size:
            batch = np.pad(batch, ((0, self.batch_size - len(batch)), (0, 0), (0, 0)))
        request = self._requests.get()
        try:
            return request.infer([batch], share_inputs=True)[0][: len(crops)]
        finally:
            self._requests.put(request)


def calibrate(teacher: Teacher, crops: np.ndarray) -> Statistics:
    """The ranges of the inputs of the layers to quantise, over these (N, side, side, 3) crops."""
    crops = np.concatenate([crops, calibration_cards(teacher.side)])
    model, names = VitGraph(teacher, BATCH_SIZE).statistics_model()
    compiled = compile_model(model, exact=False, streams=1)
    tiles = patches(crops, teacher.identity.config["vision_cfg"]["patch_size"])
    rows = np.arange(len(crops) + -len(crops) % BATCH_SIZE).reshape(-1, BATCH_SIZE) % len(crops)
    results = [compiled([tiles[batch]]) for batch in rows]
    statistics = {}
    for output, name in enumerate(names):
        least, greatest, mean = np.stack([result[output] for result in results], axis=1)
        statistics[name] = np.stack([least.min(axis=0), greatest.max(axis=0), mean.mean(axis=0)])
    statistics.pop(KEPT_IN_FLOAT, None)
    return statistics
