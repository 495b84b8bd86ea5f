"""ViLD-ensemble's two heads: one learns from base labels, the other from the teacher."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from vild.models.boxes import box_means, scaled


def region_features(features: Tensor, boxes: Tensor, extents: Tensor) -> Tensor:
    """(B, R, 2C): the mean over each box, and over its central half."""
    means = box_means(features, torch.cat([boxes, scaled(boxes, 0.5)], dim=1), extents)
    return torch.cat(means.chunk(2, dim=1), dim=-1)


class EmbeddingHead(nn.Module):
    """Linear at first, with a small MLP to correct it: a linear map carries best to unseen classes."""

    def __init__(self, channels: int, hidden: int, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(channels, width)
        correction = nn.Linear(hidden, width)
        self.mlp = nn.Sequential(nn.Linear(channels, hidden), nn.GELU(), correction)
        nn.init.zeros_(correction.weight)

    def forward(self, regions: Tensor) -> Tensor:
        return normalize(self.linear(regions).float() + self.mlp(regions).float(), dim=-1)


class Heads(nn.Module):
    base_vectors: Tensor  # (K, D)
    scenery_vectors: Tensor

    def __init__(self, channels: int, hidden: int, width: int, base_classes: int, scenery_words: int) -> None:
        super().__init__()
        self.text = EmbeddingHead(2 * channels, hidden, width)
        self.image = EmbeddingHead(2 * channels, hidden, width)
        self.background = nn.Parameter(torch.randn(width) * 0.01)
        self.register_buffer("base_vectors", torch.zeros(base_classes, width))
        self.register_buffer("scenery_vectors", torch.zeros(scenery_words, width))

    def with_background(self, class_vectors: Tensor) -> Tensor:
        """(1 + K, D): the learned background vector is class 0."""
        return torch.cat([normalize(self.background, dim=0)[None], class_vectors])
