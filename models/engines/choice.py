"""Choosing the fastest engine that is faithful on the crops at hand."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from vild.models.crops import Cuts, cut, ensemble
from vild.models.engines.catalogue import EXACT, build_engine, candidates
from vild.models.engines.engine import Decoder, Engine
from vild.models.engines.trial import cosines, engine_rates
from vild.models.images import decode
from vild.models.teacher import Teacher
from vild.schemas.folder import Folder
from vild.schemas.progress import log
from vild.schemas.records import Precision

CALIBRATION = "calibration.safetensors"

# Regions that calibrate, and as many others that check. A table with fewer is done in plain float32
# sooner than any engine is chosen.
SAMPLE_REGIONS = 32

# Stricter than the promise (mean 0.995, first percentile 0.98), because the sample is small.
MEAN_COSINE = 0.996
LEAST_COSINE = 0.985

# One region of the table to be made. Its image is decoded when needed, since it may be large.
Sample = Callable[[Decoder], Cuts | None]


def ranked(teacher: Teacher, precision: Precision) -> dict[str, float]:
    """The engines of a tier with their crops a second, fastest first."""
    return {
        name: rate for name, rate in engine_rates(teacher).items() if precision == "fast" or name in EXACT
    }


def choose_engine(
    teacher: Teacher, precision: Precision, samples: Sequence[Sample], folder: Folder
) -> tuple[str, Engine]:
    """A calibration is made once and kept in `folder`, so that every worker and every resume agrees."""
    checking, calibrating = samples[:SAMPLE_REGIONS], samples[SAMPLE_REGIONS:]

    def build(name: str) -> Engine:
        return build_engine(name, teacher, lambda: _calibration(teacher, calibrating, folder))

    def vectors(engine: Engine) -> np.ndarray:
        return ensemble(engine.encode(checking, lambda sample: sample(engine.decode)))

    if len(calibrating) < SAMPLE_REGIONS:
        plain = candidates(teacher)[0]
        return plain, build(plain)
    names = list(ranked(teacher, precision))
    exact = next(name for name in names if name in EXACT)
    faster = names[: names.index(exact)]
    if faster and len(reference := vectors(build(exact))):
        for name in faster:
            engine = build(name)
            agreement = cosines(vectors(engine), reference)
            verdict = f"mean cosine {agreement.mean():.4f}, least {agreement.min():.4f} against float32"
            if agreement.mean() >= MEAN_COSINE and agreement.min() >= LEAST_COSINE:
                log.info("Engine: %s (%s).", name, verdict)
                return name, engine
            log.info("%s is not faithful enough on these images (%s).", name, verdict)
    log.info("Engine: %s.", exact)
    return exact, build(exact)


def _calibration(teacher: Teacher, samples: Sequence[Sample], folder: Folder) -> Mapping[str, np.ndarray]:
    from vild.models.engines.openvino_engines import calibrate

    try:
        return load(folder.read(CALIBRATION))
    except (FileNotFoundError, SafetensorError) as error:
        crops = [cut(cuts, teacher.side) for sample in samples if (cuts := sample(decode))]
        statistics = dict(calibrate(teacher, np.concatenate(crops))) if crops else {}
        folder.write(CALIBRATION, save(statistics), replace=isinstance(error, SafetensorError))
    return load(folder.read(CALIBRATION))  # another worker's, where it came first
