"""The ripeline rows of speed_peers.py."""

import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from speed_worker import serve

from ripeline.core.pages import jpeg_bytes
from ripeline.edge.mapping.observer import Observer
from ripeline.edge.perception.perceiver import Perceiver
from ripeline.edge.picking.picker import RunStart
from ripeline.edge.rig.reading import load_rig
from ripeline.edge.runtime import factories
from ripeline.edge.runtime.opening import open_source
from ripeline.edge.sources.photos import read_photo


def detect(perceiver):
    """As `ripeline detect` does on the folder."""

    def run(photos, min_score):
        found = [
            perceiver.detector.detect(frame.rgb, min_score)
            for frame in open_source(Path(photos[0]).parent)
        ]
        return [np.column_stack([photo.xyxy_px, photo.score]) for photo in found]

    return run


def line(perceiver):
    """As `ripeline run --sequence` does, with tracking and deciding, on JPEGs of a moving view."""
    rig = load_rig(None, {"models.detector": "loaded", "policy.pick": "apple"})
    policy = factories.make_policy(rig.policy, perceiver.attributes, sequence=True)
    scratch = tempfile.TemporaryDirectory()

    @cache
    def frames(photos):
        """The photo with the median number of fruit, moved on by a fruit's width each time."""
        by_fruit = sorted(photos, key=lambda p: len(perceiver.see(read_photo(Path(p))).found))
        rgb = read_photo(Path(by_fruit[len(photos) // 2]))
        for step in range(len(photos)):
            moved = np.roll(rgb, -64 * step, axis=1)
            Path(scratch.name, f"{step}.jpg").write_bytes(jpeg_bytes(moved, quality=80))
        return scratch.name

    def run(photos, min_score):
        observer, picker = (
            Observer(perceiver, factories.make_locator(rig), True),
            factories.make_picker(rig, policy, RunStart()),
        )
        for frame in open_source(frames(tuple(photos)), sequence=True):
            picker.observe(observer.observe(frame))
            while picker.next_pick(frame.time_s):
                pass
        return []

    return run


def bare(perceiver):
    """The runtime alone, on our tiles."""
    model = perceiver.detector.model

    @cache
    def feeds(photo):
        return [model.feeds(tile) for tile in perceiver.detector.tiles(read_photo(Path(photo)))]

    def run(photos, min_score):
        # Outputs are dropped at once. Keeping them costs memory, and would slow this baseline.
        tiles = [tile for photo in photos for tile in feeds(photo)]
        model.network.map(lambda copy, feed: len(model.run(copy, feed, min_score)), tiles)
        return []

    return run


def main(kind, model):
    perceiver = Perceiver.load(model)
    if kind == "network":
        serve(bare(perceiver))
    else:
        serve(line(perceiver) if kind == "line" else detect(perceiver))


if __name__ == "__main__":
    main(*sys.argv[1:])
