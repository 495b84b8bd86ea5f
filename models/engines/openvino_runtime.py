"""OpenVINO, imported without its telemetry. Import it from here and nowhere else."""

import sys

# Importing openvino sends an event through this package, and uses a stub where its import fails.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino as ov  # noqa: E402
import openvino.opset13 as op  # noqa: E402

__all__ = ["op", "ov"]
