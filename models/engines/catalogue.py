"""The engines by name, and which of them this machine can try."""

import ctypes
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Literal

import numpy as np

from vild.models.engines.engine import Engine
from vild.models.teacher import Teacher
from vild.models.teachers.weights import number_formats

Family = Literal["vit", "resnet", "timm-vit", "other"]

# Any other key in a configuration changes the architecture from those that the graphs build.
_PLAIN = {"image_size", "layers", "width", "patch_size", "head_width", "mlp_ratio"}


@dataclass(frozen=True)
class Kind:
    form: Literal["tower", "lean", "compiled", "nvjpeg", "graph", "convolutions", "rotated", "traced"]
    number: Literal["float32", "bfloat16", "float16", "int8"]
    families: tuple[Family, ...] = ("vit", "resnet", "timm-vit", "other")
    package: str = "torch"
    gpu: bool = False

    @property
    def starts_quickly(self) -> bool:
        """It needs no calibration, tracing or compiling."""
        return self.form in ("tower", "lean", "graph") and self.number != "int8"


# On each device the first always works, and a later one is usually faster.
ENGINES = {
    "torch-float32": Kind("tower", "float32"),
    "torch-bfloat16": Kind("tower", "bfloat16"),
    "openvino-float32": Kind("graph", "float32", ("vit", "resnet"), "openvino"),
    "openvino-bfloat16": Kind("graph", "bfloat16", ("vit", "resnet"), "openvino"),
    "openvino-int8": Kind("graph", "int8", ("vit", "resnet"), "openvino"),
    "openvino-int8-conv": Kind("convolutions", "int8", ("vit",), "openvino"),
    "openvino-rotated-int8": Kind("rotated", "int8", ("timm-vit",), "openvino"),
    "openvino-traced": Kind("traced", "float32", ("timm-vit", "other"), "openvino"),
    "openvino-traced-int8": Kind("traced", "int8", ("timm-vit", "other"), "openvino"),
    "cuda-float32": Kind("tower", "float32", gpu=True),
    "cuda-float16": Kind("tower", "float16", gpu=True),
    "cuda-float16-lean": Kind("lean", "float16", ("vit",), gpu=True),
    "cuda-float16-compiled": Kind("compiled", "float16", ("vit",), gpu=True),
    "cuda-float16-nvjpeg": Kind("nvjpeg", "float16", ("vit",), "torchcodec", gpu=True),
}
# Never a trace: it keeps the branches that its example took, so each job must check it.
EXACT = tuple(name for name, kind in ENGINES.items() if kind.number == "float32" and kind.form != "traced")


def has_gpu() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")  # without the driver, spare the seconds that importing torch takes
    except OSError:
        return False
    import torch

    return torch.cuda.is_available()


def candidates(teacher: Teacher) -> list[str]:
    """The engines worth trying. The first is plain PyTorch in float32."""
    gpu, own = has_gpu(), family(teacher)
    return [
        name
        for name, kind in ENGINES.items()
        if kind.gpu == gpu and own in kind.families and find_spec(kind.package)
    ]


def uncalibrated(teacher: Teacher) -> str:
    """The engine that is usually fastest of those that start quickly."""
    return [name for name in candidates(teacher) if ENGINES[name].starts_quickly and supported(name)][-1]


def family(teacher: Teacher) -> Family:
    config = teacher.identity.config.get("vision_cfg", {})  # only open_clip's teachers have it
    if "vit" in (config.get("timm_model_name") or "").split("_"):
        return "timm-vit"
    plain = {"layers", "width"} <= set(config) <= _PLAIN
    if not plain or "BF16" in number_formats(teacher.weights).values():  # the graphs are built with NumPy
        return "other"
    if not isinstance(config["layers"], int):
        return "other" if teacher.side % 32 else "resnet"
    return "vit" if "patch_size" in config and teacher.side % config["patch_size"] == 0 else "other"


def supported(name: str) -> bool:
    """False for bfloat16 on a CPU that would emulate it."""
    if ENGINES[name].number != "bfloat16":
        return True
    import torch

    from vild.models.devices import has_bfloat16

    return has_bfloat16(torch.device("cpu"))


def build_engine(
    name: str, teacher: Teacher, calibration: Callable[[], Mapping[str, np.ndarray]], few: bool = False
) -> Engine:
    """`calibration` is called only for an engine that needs one. `few` is for a handful of crops a call."""
    engine = _build(ENGINES[name], teacher, calibration, few)
    engine.exact = name in EXACT
    return engine


def _build(
    kind: Kind, teacher: Teacher, calibration: Callable[[], Mapping[str, np.ndarray]], few: bool
) -> Engine:
    if kind.form in ("graph", "convolutions"):
        from vild.models.engines.openvino_engines import graph_engine

        statistics = calibration() if kind.number == "int8" else None
        return graph_engine(
            teacher,
            statistics,
            float32=kind.number == "float32",
            convolutions=kind.form == "convolutions",
            few=few,
        )
    if kind.form == "traced":
        from vild.models.engines.traced import traced_engine

        return traced_engine(teacher, int8=kind.number == "int8")
    import torch

    from vild.models.devices import default_device
    from vild.models.engines import torch_engines as engines

    if kind.form == "rotated":
        return engines.RotatedEngine(teacher)
    arguments = teacher, default_device(), getattr(torch, kind.number)
    if kind.form == "nvjpeg":
        return engines.DecodingEngine(*arguments)
    if kind.form == "compiled":
        return engines.CompiledEngine(*arguments)
    if kind.number == "float16":
        return engines.DeviceEngine(*arguments, lean=kind.form == "lean")
    return engines.TorchEngine(*arguments)
