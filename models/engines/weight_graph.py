"""What the OpenVINO graphs that are built straight from a teacher's weights share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from safetensors import safe_open

from vild.models.engines.nodes import Node, integers
from vild.models.engines.openvino_runtime import op, ov
from vild.models.teacher import Teacher

Statistics = Mapping[str, np.ndarray]  # by layer: (3, I) least, greatest and mean input


class WeightGraph(ABC):
    """In float, or with the layers that `statistics` names in 8 bits."""

    def __init__(self, teacher: Teacher, batch_size: int, statistics: Statistics | None = None) -> None:
        self._teacher, self._batch_size, self._statistics = teacher, batch_size, statistics or {}
        self._config = teacher.identity.config["vision_cfg"]
        self._head_width = self._config.get("head_width", 64)
        self._mean, self._std = np.array([teacher.identity.mean, teacher.identity.std], np.float32)
        self._layer_inputs: dict[str, Node] = {}  # (N, I) of each layer that may be quantised
        with safe_open(teacher.weights, "np") as self._file:
            self._input, self._output = self._build()

    @abstractmethod
    def _build(self) -> tuple[Node, Node]:
        """The uint8 input and the (batch_size, D) output."""

    def arranger(self) -> Callable[[np.ndarray], np.ndarray]:
        """From (N, side, side, 3) crops to the input. It does not keep the graph's weights alive."""
        return np.ascontiguousarray

    def model(self) -> Any:
        return ov.Model([self._output], [self._input])

    def statistics_model(self) -> tuple[Any, list[str]]:
        """A model whose outputs are a batch's `Statistics`, and their layers' names."""
        reductions = (op.reduce_min, op.reduce_max, op.reduce_mean)
        outputs = [
            op.concat([reduce(x, integers((0,)), True) for reduce in reductions], 0)
            for x in self._layer_inputs.values()
        ]
        return ov.Model(outputs, [self._input]), list(self._layer_inputs)

    def _weight(self, name: str) -> np.ndarray:
        return self._file.get_tensor(f"visual.{name}").astype(np.float32, copy=False)
