"""The trainer's stages under their commands' names."""

from vild.trainer.evaluation import evaluate as eval
from vild.trainer.training import rpn, train

__all__ = ["eval", "rpn", "train"]
