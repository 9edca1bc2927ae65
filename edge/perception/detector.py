"""Finding fruit in a frame of any size, by a network that gives boxes or masks."""

import logging
import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cache, cached_property

import cv2
import numpy as np

from ripeline.core import boxes
from ripeline.core.detections import Detections
from ripeline.core.errors import InputError
from ripeline.core.schema import FruitPx
from ripeline.edge.models.card import Scale, Tiles
from ripeline.edge.models.decoders import BOX_DECODERS, ROW_LIMITED
from ripeline.edge.models.model import Model
from ripeline.edge.models.preprocessing import padded_crop, resized, select_channels
from ripeline.edge.perception.blobs import fruit_in
from ripeline.edge.perception.merging import merge_tiles, suppress_duplicates, with_rivals
from ripeline.edge.perception.scale import ScaleSearch, factor_for, known_scale
from ripeline.edge.perception.segmentation import segment
from ripeline.edge.perception.tiling import Tiling, plan_mask_tiles, plan_tiles, quarters

log = logging.getLogger(__name__)

_Tile = tuple[int, int, int, int]

MAX_BOXES_PER_TILE = 3000
# A class that scores less than this is no rival to the best one. With many classes, the sum of
# such scores would otherwise make every fruit doubtful.
_MIN_RIVAL_SCORE = 0.03
# Boxes are decoded down to this share of `min_score`. A weaker rival leaves a probability over 0.8.
_RIVAL_SHARE = 0.25
# A tile whose output is full is run again in quarters, and so on, this many times.
_MAX_SPLITS = 3
_MIN_ROWS_TO_SPLIT = 5  # a head with fewer rows is meant to report only the best boxes
_USUAL_OVERLAP_SHARE = 0.2


class Detector:
    """`fruit_px` is the size range of the fruit in the frames, if the user knows it."""

    def __init__(self, model: Model, fruit_px: FruitPx | None = None) -> None:
        self.model = model
        self.card = model.card
        self._segments = self.card.task == "segment"
        decoders = ["masks"] if self._segments else list(BOX_DECODERS)
        if self.card.head.decoder not in decoders:
            raise InputError(
                f"The card of {model.network.name} names the decoder {self.card.head.decoder!r}. "
                f"Those for its task are: {', '.join(decoders)}."
            )
        self._user_gave_size = fruit_px is not None
        self._set_fruit_px(fruit_px)

    def expect_fruit_px(self, fruit_px: FruitPx) -> None:
        """Use the size range from the rig's geometry, unless the user gave one."""
        if not self._user_gave_size:
            self._set_fruit_px(fruit_px)

    def _set_fruit_px(self, fruit_px: FruitPx | None) -> None:
        self._fruit_px = fruit_px
        self._scale = known_scale(self.card, fruit_px)
        self._search = ScaleSearch(self.card.input, fruit_px)

    def detect(self, rgb: np.ndarray, min_score: float | None = None) -> Detections:
        """One box for each fruit, best first, in the frame's pixels."""
        return self.detect_with_mask(rgb, min_score)[0]

    def detect_with_mask(
        self, rgb: np.ndarray, min_score: float | None = None
    ) -> tuple[Detections, np.ndarray | None]:
        """The boxes and, from a segmenter, the mask of the whole frame at the network's scale."""
        if min_score is None:
            min_score = self.card.thresholds.score
        return self.detect_with_mask_at(rgb, self.scale_for(rgb), min_score)

    def scale_for(self, rgb: np.ndarray) -> Scale:
        return self._scale or self._search.best_for(rgb, self.detect_at)

    def scale_for_photos(self, photos: Iterable[np.ndarray]) -> Scale | None:
        """One scale for a set of photos, or None if it is unknown and they show no fruit."""
        return self._scale or self._search.best_for_photos(photos, self.detect_at)

    def detect_at(self, rgb: np.ndarray, scale: Scale, min_score: float) -> Detections:
        return self.detect_with_mask_at(rgb, scale, min_score)[0]

    def detect_with_mask_at(
        self, rgb: np.ndarray, scale: Scale, min_score: float
    ) -> tuple[Detections, np.ndarray | None]:
        scaled, tiling = self._scale_and_tile(rgb, scale)
        if self._segments:
            mask, log_odds = segment(self.model, scaled, tiling)
            found = fruit_in(mask, self.card, log_odds)
            found = suppress_duplicates(found[found.score >= min_score])
        else:
            found, mask = self._boxes(scaled, tiling, tiling.tile_px, min_score), None
        height, width = rgb.shape[:2]
        frame_per_scaled = np.tile(np.divide((width, height), tiling.scaled_px), 2)
        return found.with_boxes(boxes.clip(found.xyxy_px * frame_per_scaled, width, height)), mask

    def _boxes(
        self,
        scaled: np.ndarray,
        tiling: Tiling,
        input_px: tuple[int, int],
        min_score: float,
        splits_left: int = _MAX_SPLITS,
    ) -> Detections:
        """Tiles smaller than `input_px` are padded, so that the fruit keep their size."""
        pad_value = self.card.input.pad_value
        floor = min_score
        if len(self.card.classes) > 1:  # a rival class matters even if it stays below `min_score`
            floor = min(min_score, max(_RIVAL_SHARE * min_score, _MIN_RIVAL_SCORE))

        def cut(tile: _Tile) -> np.ndarray:
            return padded_crop(padded_crop(scaled, tile, pad_value), (0, 0, *input_px), pad_value)

        def placed(found: Detections, tile: _Tile) -> Detections:
            inside = boxes.clip(np.array(tile, np.float32), *tiling.scaled_px)
            found = found.with_boxes(boxes.intersection(found.xyxy_px + tile[:2] * 2, inside))
            found = found[boxes.sides(found.xyxy_px).min(axis=1) >= 1]
            is_weak = found.score < min_score
            return with_rivals(suppress_duplicates(found[~is_weak]), found[is_weak])

        def read(tile: _Tile, outputs: list[np.ndarray]) -> tuple[Detections, int]:
            found = self._decoded(outputs, input_px, floor)
            fruit = np.count_nonzero(found.score >= max(min_score, self.card.thresholds.score))
            return placed(found, tile), int(fruit)

        per_tile = []
        results = self.model.map(tiling.tiles, cut, read, floor)
        for tile, (found, fruit) in zip(tiling.tiles, results, strict=True):
            is_full = fruit >= self._box_limit  # then the head may have left fruit out
            if is_full and splits_left:
                crop, parts = padded_crop(scaled, tile, pad_value), quarters(tiling.tile_px)
                found = placed(self._boxes(crop, parts, input_px, min_score, splits_left - 1), tile)
            elif is_full:
                _warn_of_full_output(self.model.network.name)
            per_tile.append(found)
        return merge_tiles(per_tile, tiling)

    @cached_property
    def _box_limit(self) -> float:
        """The most boxes that the head can report for one tile.

        A head with a fixed number of rows has them for a blank tile too. Declared shapes are no
        guide, because many exports leave them open.
        """
        if self.card.head.decoder not in ROW_LIMITED:
            return math.inf
        spec = self.card.input
        blank = np.full(
            (spec.height_px, spec.width_px, max(spec.depth, 3)), spec.pad_value, np.uint8
        )
        (outputs,) = self.model.map([blank], np.asarray, lambda _, outputs: outputs)
        rows = max((output.shape[1] for output in outputs if output.ndim == 3), default=0)
        return rows if rows >= _MIN_ROWS_TO_SPLIT else math.inf

    def tiles(self, rgb: np.ndarray) -> list[np.ndarray]:
        """The network's input images for this frame."""
        scaled, tiling = self._scale_and_tile(rgb, self.scale_for(rgb))
        return [padded_crop(scaled, tile, self.card.input.pad_value) for tile in tiling.tiles]

    def _scale_and_tile(self, rgb: np.ndarray, scale: Scale) -> tuple[np.ndarray, Tiling]:
        spec = self.card.input
        rgb = select_channels(rgb, spec)
        frame_px = (rgb.shape[1], rgb.shape[0])
        tiling = self._tiling(frame_px, factor_for(scale, frame_px, spec))
        if scale.relative_to == "pixels" and tiling.scaled_px[0] > frame_px[0]:
            # Cubic keeps fruit sharp. On half-size apples, linear costs 3 points of AP50.
            return cv2.resize(rgb, tiling.scaled_px, interpolation=cv2.INTER_CUBIC), tiling
        return resized(rgb, tiling.scaled_px, spec), tiling

    def _tiling(self, frame_px: tuple[int, int], factor: float) -> Tiling:
        spec = self.card.input
        if self._segments:
            return plan_mask_tiles(frame_px, factor, spec, self.card.tiles or Tiles())
        # The overlap must hold a large fruit, or a fruit on a seam is cut in both tiles.
        if self._fruit_px:
            overlap_px = self._fruit_px[1] * factor
        elif self.card.fruit_px:
            overlap_px = self.card.fruit_px[1]
        else:
            overlap_px = _USUAL_OVERLAP_SHARE * min(spec.size_px)
        return plan_tiles(frame_px, factor, spec, overlap_px)

    def _decoded(
        self, outputs: list[np.ndarray], tile_px: tuple[int, int], min_score: float
    ) -> Detections:
        try:
            found = BOX_DECODERS[self.card.head.decoder](outputs, self.card, tile_px, min_score)
        except (ValueError, IndexError) as error:
            raise InputError(
                f"The outputs of {self.model.network.name}, {[o.shape for o in outputs]}, are not "
                f"those of a {self.card.head.decoder!r} head. Check its card."
            ) from error
        class_count = len(self.card.classes)
        known_ids = ((found.class_id >= 0) & (found.class_id < class_count)).all()
        if not known_ids or found.class_scores.shape[1] not in (0, class_count):
            raise InputError(
                f"{self.model.network.name} has other classes than the {class_count} that its card "
                "names. Check its card."
            )
        found = found[np.argsort(-found.score, kind="stable")[:MAX_BOXES_PER_TILE]]
        scores = found.scores_by_class(class_count)
        is_noise = scores < np.minimum(found.score[:, None], _MIN_RIVAL_SCORE)
        return replace(found, class_scores=np.where(is_noise, 0, scores))


@cache
def _warn_of_full_output(name: str) -> None:
    log.warning(
        "%s reports too few boxes to cover even a small part of a tile, so fruit may be missed. "
        "Export it with a larger limit (max_detections or max_det), or raise --min-score.",
        name,
    )
