"""The order in which a run meets its examples."""

from collections.abc import Sequence

import numpy as np

from vild.trainer.examples import Example

# Batches are made of images of like shape, to pad less, within this many batches' worth of images.
BATCHES_SORTED_TOGETHER = 8


class Epochs:
    """Each epoch's batches, as positions of examples. They depend on the seed and its number alone.

    `repeats` is how often each is expected in an epoch, which may be less than once.
    With `uniform`, batches are not made by shape, and all are about equally long: SGD would take a whole
    step on the few images of a short one.
    """

    def __init__(
        self, examples: Sequence[Example], batch_size: int, seed: int, repeats: np.ndarray, uniform: bool
    ) -> None:
        self._batch_size, self._seed, self._uniform = batch_size, seed, uniform
        self._aspects = np.array([own.image.width / own.image.height for own in examples])
        self._fractions, copies = np.modf(repeats)
        self._certain = np.repeat(np.arange(len(examples)), copies.astype(int))
        self._extras = round(self._fractions.sum())
        self.steps = -(-(len(self._certain) + self._extras) // batch_size)

    def batches(self, number: int) -> list[np.ndarray]:
        random, order = np.random.default_rng([self._seed, number]), self._certain
        if self._extras:
            # Evenly spaced marks along the fractions pick each by its size, and equally many in every epoch.
            shuffled = random.permutation(len(self._fractions))
            ends = self._fractions[shuffled].cumsum()
            marks = (np.arange(self._extras) + random.random()) * ends[-1] / self._extras
            order = np.concatenate([order, shuffled[np.searchsorted(ends, marks)]])
        order = order[random.permutation(len(order))]
        if self._uniform:
            return np.array_split(order, self.steps)
        groups = np.arange(len(order)) // (BATCHES_SORTED_TOGETHER * self._batch_size)
        order = order[np.lexsort((self._aspects[order], groups))]
        batches = np.split(order, range(self._batch_size, len(order), self._batch_size))
        return [batches[position] for position in random.permutation(self.steps)]
