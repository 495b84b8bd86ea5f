"""The teacher's image encoder on OpenVINO: float32, bfloat16 or int8."""

from collections.abc import Callable
from typing import Any

import numpy as np

from vild.models.engines.calibration_cards import calibration_cards
from vild.models.engines.catalogue import family
from vild.models.engines.engine import Engine
from vild.models.engines.openvino_runtime import Compiled
from vild.models.engines.resnet_graph import ResNetGraph
from vild.models.engines.vit_graph import VitGraph
from vild.models.engines.weight_graph import Statistics, WeightGraph
from vild.models.teacher import Teacher
from vild.schemas.threads import cores

SMALL_BATCH, LARGE_BATCH = 4, 16


class OpenVinoEngine(Engine):
    """`model` takes `batch_size` crops, as `arrange` lays them out."""

    fixed_batch = True

    def __init__(
        self,
        teacher: Teacher,
        model: Any,
        arrange: Callable[[np.ndarray], np.ndarray],
        *,
        float32: bool = False,
        **properties: object,
    ) -> None:
        super().__init__(teacher.side, teacher.width)
        self.batch_size, self._arrange = model.input().shape[0], arrange
        # A batch a core is fastest; on large machines, fewer streams keep memory and idle tails small.
        self.streams = min(cores(), 16)
        self._compiled = Compiled(model, float32=float32, streams=self.streams, **properties)

    def run(self, crops: np.ndarray) -> np.ndarray:
        return self._compiled(self._arrange(crops))[0]


def _graph(
    teacher: Teacher, few: bool, statistics: Statistics | None = None, convolutions: bool = False
) -> WeightGraph:
    """A batch is padded to its size, so `few` crops get a small one. A ResNet needs no more."""
    if family(teacher) == "resnet":
        return ResNetGraph(teacher, SMALL_BATCH, statistics)
    return VitGraph(teacher, SMALL_BATCH if few else LARGE_BATCH, statistics, convolutions)


def graph_engine(
    teacher: Teacher, statistics: Statistics | None, *, float32: bool, convolutions: bool, few: bool
) -> OpenVinoEngine:
    graph = _graph(teacher, few, statistics, convolutions)
    return OpenVinoEngine(teacher, graph.model(), graph.arranger(), float32=float32)


def calibrate(teacher: Teacher, crops: np.ndarray) -> Statistics:
    """The ranges of the inputs of the layers to quantise, over these (N, side, side, 3) crops."""
    crops, graph = np.concatenate([crops, calibration_cards(teacher.side)]), _graph(teacher, few=False)
    model, names = graph.statistics_model()
    compiled, size = Compiled(model), model.input().shape[0]
    batches = np.arange(len(crops) + -len(crops) % size).reshape(-1, size) % len(crops)
    results = [compiled(graph.arranger()(crops[rows])) for rows in batches]
    statistics = {}
    for output, name in enumerate(names):
        least, greatest, mean = np.stack([result[output] for result in results], axis=1)
        statistics[name] = np.stack([least.min(axis=0), greatest.max(axis=0), mean.mean(axis=0)])
    return statistics
