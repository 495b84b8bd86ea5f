"""An engine for a few images, which would be done sooner than engines are timed and calibrated."""

from vild.models.engines.catalogue import build_engine, uncalibrated
from vild.models.engines.engine import Engine
from vild.models.teacher import Teacher

_ready: dict[str, Engine] = {}


def ready_engine(teacher: Teacher) -> Engine:
    """The last teacher's is kept."""
    if (key := teacher.identity.model_dump_json()) not in _ready:
        _ready.clear()
        _ready[key] = build_engine(uncalibrated(teacher), teacher, dict, few=True)
    return _ready[key]
