"""Timing every engine once on a machine."""

import io
import os
import platform
import time
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np
from PIL import Image

from vild.models.cache import cache_folder
from vild.models.crops import Cuts, cut
from vild.models.engines.catalogue import ENGINES, EXACT, build_engine, candidates, has_gpu, supported
from vild.models.engines.engine import Engine
from vild.models.images import decode
from vild.models.teacher import Teacher
from vild.schemas.fingerprints import fingerprint
from vild.schemas.progress import log
from vild.schemas.records import Record
from vild.schemas.table import read_record
from vild.schemas.threads import cores

EXACT_COSINE = 0.99999
SLOW_SECONDS = 5  # a round on a CPU, beside which warming up is lost
WINDOWS = np.array([(8 * i, 4 * i, 120 + 32 * i, 400 - 8 * i) for i in range(16)])


class _Rates(Record):
    crops_per_second: dict[str, float]


def cosines(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a * b).sum(axis=1) / (np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1))


def processor() -> str:
    """The GPU's name, or the CPU's with its family and model, which cloud CPUs' names leave out."""
    if has_gpu():
        import torch

        return torch.cuda.get_device_name()
    if not (path := Path("/proc/cpuinfo")).exists():
        return platform.processor()
    lines = (line.partition(":") for line in path.read_text().splitlines())
    facts = {key.strip(): value.strip() for key, _, value in lines}
    name = facts.get("model name", platform.machine())
    return f"{name} (family {facts['cpu family']}, model {facts['model']})" if "cpu family" in facts else name


def engine_rates(teacher: Teacher) -> dict[str, float]:
    """Crops a second of each engine that works here, fastest first. Exact ones agree with the first."""
    names = candidates(teacher)
    packages = ["vild", *sorted({ENGINES[name].package for name in names})]
    machine = (
        processor(),
        cores(),
        os.environ.get("ONEDNN_MAX_CPU_ISA"),
        [version(name) for name in packages],
    )
    folder, entry = cache_folder("engines"), f"{fingerprint(machine, names, teacher.identity)}.json"
    if (rates := read_record(folder, entry, _Rates)) is None:
        log.info("Timing the teacher's engines, once for this machine.")
        rates = _Rates(crops_per_second=_time_all(teacher, names))
        folder.write(entry, rates.to_bytes())
    return dict(sorted(rates.crops_per_second.items(), key=lambda item: -item[1]))


def _time_all(teacher: Teacher, names: list[str]) -> dict[str, float]:
    noise = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)
    Image.fromarray(noise).resize((640, 480)).save(file := io.BytesIO(), "JPEG")
    photo = file.getvalue()

    @cache
    def calibration() -> dict[str, np.ndarray]:
        from vild.models.engines.openvino_engines import calibrate

        return dict(calibrate(teacher, cut(Cuts(decode(photo), WINDOWS), teacher.side)))

    rates = {}
    rates[names[0]], reference = _time(build_engine(names[0], teacher, calibration), photo)
    for name in filter(supported, names[1:]):
        try:
            rate, vectors = _time(build_engine(name, teacher, calibration), photo)
        except (
            ImportError,
            RuntimeError,
            TypeError,
        ) as error:  # a kernel or number format that is missing here
            log.warning("%s does not work here: %s", name, str(error).strip().splitlines()[-1])
            continue
        if name not in EXACT or cosines(vectors, reference).min() >= EXACT_COSINE:
            rates[name] = rate
    return rates


def _time(engine: Engine, photo: bytes) -> tuple[float, np.ndarray]:
    """The best rate of a few rounds, and the vectors of `WINDOWS`."""
    # An engine with large batches is timed on images with many boxes, as a GPU's jobs have.
    windows = np.tile(WINDOWS, (max(1, engine.batch_size // 32), 1))
    photos = [photo] * max(1, engine.batch_size * engine.streams // len(windows))
    seconds: list[float] = []
    engine.warm_up()
    while sum(seconds) < (SLOW_SECONDS if len(seconds) < 2 else 1.5) and len(seconds) < 6:
        started = time.perf_counter()
        vectors = engine.encode(photos, lambda own: Cuts(engine.decode(own), windows))
        seconds.append(time.perf_counter() - started)
    return len(vectors) / min(seconds), vectors[: len(WINDOWS)]
