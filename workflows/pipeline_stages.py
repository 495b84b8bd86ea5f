"""The Beam stages under their commands' names."""

from vild.pipeline.embedding import embed
from vild.pipeline.importing import import_dataset
from vild.pipeline.mining import proposals

__all__ = ["embed", "import_dataset", "proposals"]
