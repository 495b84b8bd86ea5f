"""Class vectors: the mean over 63 prompts for each of a class's names."""

from collections.abc import Sequence
from importlib.resources import files

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from vild.models.cache import cache_folder
from vild.models.devices import default_device, mixed_precision
from vild.models.teacher import Teacher
from vild.schemas.errors import VildError
from vild.schemas.fingerprints import fingerprint
from vild.schemas.names import normalise
from vild.schemas.progress import Progress
from vild.schemas.records import Category

TEMPLATES = files("vild.models").joinpath("templates.txt").read_text().splitlines()

# Rivals in the image head's softmax, which has no background class of its own.
SCENERY = (
    *("background", "wall", "floor", "ceiling", "ground", "sky", "cloud", "grass", "tree", "bush"),
    *("road", "pavement", "building", "window", "fence", "water", "sand", "snow", "mountain", "rock"),
    *("dirt", "field", "wood", "shadow", "texture"),
)


def prompts(category: Category) -> list[str]:
    filled = [
        template.format(article="an" if name[0] in "aeiou" else "a", category=name)
        for name in dict.fromkeys(filter(None, map(normalise, (category.name, *category.synonyms))))
        for template in TEMPLATES
    ]
    return [f"This is {prompt}" if prompt.startswith(("a", "the")) else prompt for prompt in filled]


def class_vectors(teacher: Teacher, categories: Sequence[Category]) -> Tensor:
    """(K, D) unit vectors. A class is encoded once on a machine."""
    cache = cache_folder("classes") / fingerprint(teacher.identity)
    entries = [f"{fingerprint(prompts(category))}.f32" for category in categories]
    cached = set(cache.names())
    if missing := {e: category for e, category in zip(entries, categories, strict=True) if e not in cached}:
        encoder = _TextEncoder(teacher)
        with Progress("class names", len(missing), "classes") as progress:
            for entry, category in missing.items():
                cache.write(entry, encoder(category).numpy().tobytes())
                progress.advance()
    vectors = np.array([np.frombuffer(cache.read(entry), np.float32) for entry in entries], np.float32)
    return torch.from_numpy(vectors.reshape(len(entries), teacher.width))


class _TextEncoder:
    def __init__(self, teacher: Teacher) -> None:
        import open_clip

        from vild.models.towers import text_tower

        self._device = default_device()
        self._tower = text_tower(teacher).to(self._device)
        self._tokenizer = open_clip.get_tokenizer(teacher.open_clip_name)
        # A causal encoder that is read at the end token cannot see the padding behind it.
        self._ignores_padding = (
            getattr(self._tower, "attn_mask", None) is not None
            and getattr(self._tower, "pool_type", None) == "argmax"
            and self._tower.cls_emb is None
        )

    @torch.no_grad()
    def __call__(self, category: Category) -> Tensor:
        tokens = self._tokenizer(prompts(category)).to(self._device)
        if self._ignores_padding:
            length = int(tokens.argmax(dim=1).max()) + 1
            if length == tokens.shape[1]:
                raise VildError(
                    f"The class name {category.name[:40]!r}... is too long for the teacher. Shorten it."
                )
            tokens = tokens[:, :length]
        with mixed_precision(self._device):
            vectors = self._tower(tokens)
        return normalize(normalize(vectors.float(), dim=1).mean(dim=0), dim=0).cpu()
