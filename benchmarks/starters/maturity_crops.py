"""The crops and folds of `starter:oil-palm-maturity`, which training and packaging must share."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ripeline.datasets import Dataset
from ripeline.datasets.splits import Splits, split_photos
from ripeline.edge.models.card import InputSpec
from ripeline.train.classifier.crops import Crops, read_crops
from ripeline.train.job import Job

SPEC = InputSpec(width_px=224, height_px=224, std=(255, 255, 255), interpolation="area")
FOLDS = 5


@contextmanager
def opened_crops(dataset: Dataset) -> Iterator[tuple[Crops, np.ndarray, Splits, Job]]:
    """The crops, each one's fold, the photos' splits, and the job whose folder holds the pixels."""
    with tempfile.TemporaryDirectory() as scratch:
        job = Job(Path(scratch) / "job", "", None, time.monotonic())
        cache, crops = read_crops(dataset, SPEC, job)
        splits = split_photos(cache.dataset, cache.thumbnails, 0, print)
        yield crops, splits.folds(FOLDS, 0)[crops.photo], splits, job
