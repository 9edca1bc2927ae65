"""Finding fruit in a frame of any size."""

from functools import partial

import cv2
import numpy as np

from ripeline.edge import boxes
from ripeline.edge.detections import Detections
from ripeline.edge.errors import InputError
from ripeline.edge.models.card import Scale
from ripeline.edge.models.decoders import BOX_DECODERS
from ripeline.edge.models.model import Model
from ripeline.edge.models.pixels import resized, window
from ripeline.edge.perception.merging import merge_tiles, suppress_duplicates
from ripeline.edge.perception.scale_search import ScaleSearch
from ripeline.edge.perception.scaling import FruitPx, factor_for, known_scale
from ripeline.edge.perception.tiling import Tiling, plan_tiles

MAX_BOXES_PER_TILE = 3000
_USUAL_OVERLAP_SHARE = 0.2


class Detector:
    """`fruit_px` is how large small and large fruit are in this camera, if the user knows."""

    def __init__(self, model: Model, fruit_px: FruitPx | None = None) -> None:
        self.model = model
        self.card = model.card
        if self.card.head.decoder not in BOX_DECODERS:
            raise InputError(
                f"The card of {model.network.name} names the decoder {self.card.head.decoder!r}. "
                f"Those for detectors are: {', '.join(BOX_DECODERS)}."
            )
        self._decode = BOX_DECODERS[self.card.head.decoder]
        self._told_by_user = fruit_px is not None
        self._size_for(fruit_px)

    def expect_fruit_px(self, fruit_px: FruitPx) -> None:
        """The size that the rig's geometry gives. One that the user gave comes first."""
        if not self._told_by_user:
            self._size_for(fruit_px)

    def _size_for(self, fruit_px: FruitPx | None) -> None:
        self._fruit_px = fruit_px
        self._scale = known_scale(self.card, fruit_px)
        self._search = ScaleSearch(self.card.input, fruit_px)

    def detect(self, rgb: np.ndarray, min_score: float | None = None) -> Detections:
        """One box for each fruit, best first, in the frame's pixels."""
        if min_score is None:
            min_score = self.card.thresholds.score
        return self.detect_at(rgb, self.scale_for(rgb), min_score)

    def scale_for(self, rgb: np.ndarray) -> Scale:
        return self._scale or self._search.best_for(rgb, self.detect_at)

    def detect_at(self, rgb: np.ndarray, scale: Scale, min_score: float) -> Detections:
        scaled, tiling = self._laid_out(rgb, scale)

        def read(tile: tuple[int, int, int, int], outputs: list[np.ndarray]) -> Detections:
            found = self._decoded(outputs, tiling.tile_px, min_score)
            inside = boxes.clip(np.array(tile, np.float32), *tiling.scaled_px)
            found = found.with_boxes(boxes.intersection(found.xyxy_px + tile[:2] * 2, inside))
            return suppress_duplicates(found[boxes.sides(found.xyxy_px).min(axis=1) >= 1])

        cut = partial(window, scaled, pad_value=self.card.input.pad_value)
        found = merge_tiles(self.model.map(tiling.tiles, cut, read), tiling)
        height, width = rgb.shape[:2]
        frame_per_scaled = np.tile(np.divide((width, height), tiling.scaled_px), 2)
        return found.with_boxes(boxes.clip(found.xyxy_px * frame_per_scaled, width, height))

    def tiles(self, rgb: np.ndarray) -> list[np.ndarray]:
        """The pictures that the network is shown for this frame."""
        scaled, tiling = self._laid_out(rgb, self.scale_for(rgb))
        return [window(scaled, tile, self.card.input.pad_value) for tile in tiling.tiles]

    def _laid_out(self, rgb: np.ndarray, scale: Scale) -> tuple[np.ndarray, Tiling]:
        spec = self.card.input
        frame_px = (rgb.shape[1], rgb.shape[0])
        factor = factor_for(scale, frame_px, spec)
        # With less overlap than a large fruit, one on a seam is whole in neither tile.
        if self._fruit_px:
            overlap_px = self._fruit_px[1] * factor
        elif self.card.fruit_px:
            overlap_px = self.card.fruit_px[1]
        else:
            overlap_px = _USUAL_OVERLAP_SHARE * min(spec.size_px)
        tiling = plan_tiles(frame_px, factor, spec, overlap_px)
        if scale.relative_to == "pixels" and tiling.scaled_px[0] > frame_px[0]:
            # The model learnt from sharp fruit; on half-size apples, linear costs 3 points of AP50.
            return cv2.resize(rgb, tiling.scaled_px, interpolation=cv2.INTER_CUBIC), tiling
        return resized(rgb, tiling.scaled_px, spec), tiling

    def _decoded(
        self, outputs: list[np.ndarray], tile_px: tuple[int, int], min_score: float
    ) -> Detections:
        try:
            found = self._decode(outputs, self.card, tile_px, min_score)
        except (ValueError, IndexError) as error:
            raise InputError(
                f"The outputs of {self.model.network.name}, {[o.shape for o in outputs]}, are not "
                f"those of a {self.card.head.decoder!r} head. Check its card."
            ) from error
        if len(found) and not 0 <= found.class_id.min() <= found.class_id.max() < len(
            self.card.classes
        ):
            raise InputError(
                f"{self.model.network.name} finds more classes than the "
                f"{len(self.card.classes)} that its card names. Check its card."
            )
        return found[np.argsort(-found.score, kind="stable")[:MAX_BOXES_PER_TILE]]
