"""The teacher's image encoder on OpenVINO: float32, bfloat16 or int8."""

import os
import queue
from collections.abc import Callable
from functools import cache, partial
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


def compile_model(model: Any, *, exact: bool, streams: int, **properties: object) -> Any:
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
            **properties,
        },
    )


class OpenVinoEngine(Engine):
    """`model` takes `batch_size` crops, as `arrange` lays them out."""

    def __init__(
        self,
        teacher: Teacher,
        model: Any,
        arrange: Callable[[np.ndarray], np.ndarray],
        *,
        exact: bool,
        **properties: object,
    ) -> None:
        super().__init__(teacher.side, teacher.width)
        self.batch_size, self._arrange = model.input().shape[0], arrange
        # A batch a core is fastest; on large machines, fewer streams keep memory and idle tails small.
        self.streams = min(cores(), 16)
        compiled = compile_model(model, exact=exact, streams=self.streams, **properties)
        self._requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for _ in range(self.streams):
            self._requests.put(compiled.create_infer_request())

    def run(self, crops: np.ndarray) -> np.ndarray:
        batch = self._arrange(crops)
        if missing := self.batch_size - len(batch):
            batch = np.concatenate([batch, np.zeros((missing, *batch.shape[1:]), np.uint8)])
        request = self._requests.get()
        try:
            return request.infer([batch], share_inputs=True)[0][: len(crops)]
        finally:
            self._requests.put(request)


def vit_engine(
    teacher: Teacher, *, exact: bool, statistics: Statistics | None, convolutions: bool, few: bool
) -> OpenVinoEngine:
    patch = teacher.identity.config["vision_cfg"]["patch_size"]
    # A batch is padded to its size.
    graph = VitGraph(teacher, 4 if few else BATCH_SIZE, statistics, convolutions)
    return OpenVinoEngine(teacher, graph.model(), partial(patches, patch=patch), exact=exact)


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
