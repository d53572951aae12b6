"""What each framework learns: which of three centres a point lies near."""

import numpy as np

FEATURES, HIDDEN, CLASSES, BATCH = 8, 8, 3, 16
RATE = np.float32(0.05)

_dice = np.random.default_rng(5)
_centres = _dice.normal(size=(CLASSES, FEATURES))


def weights():
    shapes = (FEATURES, HIDDEN), (HIDDEN, CLASSES)
    return [_dice.normal(scale=0.3, size=shape).astype(np.float32) for shape in shapes]


def batches(steps):
    """Points, and their classes as rows of a one and zeros."""
    for _ in range(steps):
        labels = _dice.integers(CLASSES, size=BATCH)
        points = _centres[labels] + _dice.normal(scale=0.1, size=(BATCH, FEATURES))
        yield points.astype(np.float32), np.eye(CLASSES, dtype=np.float32)[labels]
