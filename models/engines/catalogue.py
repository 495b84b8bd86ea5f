"""The engines by name, and which of them this machine can try."""

import ctypes
import importlib.util
from collections.abc import Callable, Mapping

import numpy as np

from vild.models.engines.engine import Engine
from vild.models.teacher import Teacher
from vild.models.teachers.weights import number_formats

EXACT = ("torch-float32", "openvino-float32", "cuda-float32")
_TORCH = ("torch-float32", "torch-bfloat16")
_OPENVINO = ("openvino-float32", "openvino-bfloat16", "openvino-int8", "openvino-int8-conv")
# Never exact: a trace keeps the branches that its example took, so each job must check it.
_TRACED = ("openvino-traced", "openvino-traced-int8")
_LEAN = ("cuda-float16-lean", "cuda-float16-compiled")

# Any other key in a configuration changes the architecture from the one that `vit_graph` builds.
_PLAIN_VIT = {"image_size", "layers", "width", "patch_size", "head_width", "mlp_ratio"}


def has_gpu() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")  # without the driver, spare the seconds that importing torch takes
    except OSError:
        return False
    import torch

    return torch.cuda.is_available()


def candidates(teacher: Teacher) -> list[str]:
    """The engines worth trying. The first is plain PyTorch in float32, which always works."""
    if has_gpu():
        return ["cuda-float32", "cuda-float16", *(_LEAN if _is_plain_vit(teacher) else ())]
    if importlib.util.find_spec("openvino"):
        return [*_TORCH, *(_OPENVINO if _is_plain_vit(teacher) else _TRACED)]
    return list(_TORCH)


def uncalibrated(teacher: Teacher) -> str:
    """The engine that is usually fastest of those that need no calibration, tracing or compiling."""
    slow_to_start = ("int8", "traced", "compiled")
    names = (name for name in candidates(teacher) if not any(word in name for word in slow_to_start))
    return list(filter(supported, names))[-1]


def _is_plain_vit(teacher: Teacher) -> bool:
    config = teacher.identity.config.get("vision_cfg", {})  # only open_clip's teachers have it
    return (
        {"layers", "width", "patch_size"} <= set(config) <= _PLAIN_VIT
        and isinstance(config["layers"], int)  # a list makes a ResNet
        and teacher.side % config["patch_size"] == 0
        and "BF16" not in number_formats(teacher.weights).values()  # the graph is built with NumPy
    )


def supported(name: str) -> bool:
    """False for bfloat16 on a CPU that would emulate it."""
    if not name.endswith("bfloat16"):
        return True
    import torch

    from vild.models.devices import has_bfloat16

    return has_bfloat16(torch.device("cpu"))


def build_engine(
    name: str, teacher: Teacher, calibration: Callable[[], Mapping[str, np.ndarray]], few: bool = False
) -> Engine:
    """`calibration` is called only for an engine that needs one. `few` is for a handful of crops a call."""
    runtime, _, number = name.partition("-")
    if name in _TRACED:
        from vild.models.engines.traced import traced_engine

        return traced_engine(teacher, int8=number.endswith("int8"))
    if runtime == "openvino":
        from vild.models.engines.openvino_engines import vit_engine

        statistics = calibration() if number.startswith("int8") else None
        return vit_engine(
            teacher, exact=name in EXACT, statistics=statistics, convolutions=number.endswith("conv"), few=few
        )
    import torch

    from vild.models.devices import default_device
    from vild.models.engines.torch_engines import CompiledEngine, DeviceEngine, TorchEngine

    if name.endswith("compiled"):
        return CompiledEngine(teacher, default_device(), torch.float16)
    kind = DeviceEngine if runtime == "cuda" and name not in EXACT else TorchEngine
    return kind(teacher, default_device(), getattr(torch, number.removesuffix("-lean")), name in _LEAN)
