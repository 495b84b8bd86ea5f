"""Where torch computes, and how precisely."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.util import find_spec

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_only_float32 = ContextVar("only_float32", default=False)


@cache
def default_device() -> torch.device:
    """The GPU where there is one, else the CPU, made ready for use."""
    if torch.cuda.is_available():
        return torch.device("cuda")
    if platform.libc_ver()[0] == "glibc":
        # Otherwise each large tensor goes back to the system when it is freed, and the page faults of
        # the next one take a third of a forward pass.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 512 << 20)
    return torch.device("cpu")


def fused_attention_is_slow(device: torch.device) -> bool:
    """In bfloat16 on a CPU without AMX, the fused kernel takes twice as long as its plain steps."""
    return device.type == "cpu" and has_bfloat16(device) and not torch.cpu.get_capabilities().get("amx_bf16")


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware has it. Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # oneDNN does the work, and ONEDNN_MAX_CPU_ISA can hold it below the hardware.
    return bool(
        torch.cpu.get_capabilities().get("avx512_bf16") and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


def allows_bytes(device: torch.device) -> bool:
    """Whether a network may run in 8 bits on OpenVINO here."""
    return device.type == "cpu" and not _only_float32.get() and find_spec("openvino") is not None


def mixed_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(
        device.type, torch.bfloat16, enabled=not _only_float32.get() and has_bfloat16(device)
    )


@contextmanager
def only_float32() -> Iterator[None]:
    """Within this, a student computes in float32 on any hardware."""
    token = _only_float32.set(True)
    try:
        yield
    finally:
        _only_float32.reset(token)


def full_precision(device: torch.device) -> torch.autocast:
    """For coordinates and logits, which need more than bfloat16's three digits."""
    return torch.autocast(device.type, enabled=False)
