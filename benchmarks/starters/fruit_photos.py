"""The training patches of `starter:fruit`, made afresh from the datasets that may ship."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from scipy.ndimage import binary_fill_holes

from ripeline.core import boxes
from ripeline.datasets import load_dataset
from ripeline.datasets.labels import IGNORED
from ripeline.edge.models.card import Card, Head, InputSpec, Scale
from ripeline.edge.models.decoders.points import CELL_PX
from ripeline.train.data.photometric import colour_jitter, degrade
from ripeline.train.detector.augmentation import MosaicSampler, TrainingSample, paste
from ripeline.train.detector.targets import assign

CARD = Card(
    task="detect",
    classes=("fruit",),
    input=InputSpec(
        width_px=1024,
        height_px=1024,
        size_step_px=CELL_PX,
        std=(255, 255, 255),
        resize="letterbox",
        interpolation="linear",
    ),
    head=Head(decoder="points", outputs=("boxes", "scores")),
    scale=Scale(relative_to="pixels", factor=0.77),
    fruit_px=(14, 100),
)
SIDE_PX = 256
# For each folder: its crop, its weight in training, and the range of a photo's median fruit size
# in the network's pixels.
SOURCES = {
    "apples": ("apple", 6, (18, 75)),
    "orchards/apple-green": ("apple", 3, (18, 65)),
    "orchards/pear": ("pear", 3, (18, 65)),
    "orchards/cherry": ("cherry", 1.5, (16, 50)),
    "orchards/cherry-green": ("cherry", 0.8, (16, 36)),
    "orchards/tomato": ("tomato", 1.5, (18, 110)),
    "tomatoes": ("tomato", 0.7, (16, 60)),
    "palm": ("palm", 1, (36, 130)),
}
CROPS = sorted({crop for crop, _, _ in SOURCES.values()})
MAX_SIDE_PX = 1024
MAX_ENLARGEMENT = 1.6
PHOTOS_PER_CHUNK = 12
RECOLOURED_SHARE = 0.2
COMPOSITE_SHARE = 0.2
CLUTTERED_SHARE = 0.4
DEGRADED_SHARE = 0.65
BACKLIT_SHARE = 0.1
MAX_LOG_CAST = 0.6
MAX_HIDDEN_SHARE = 0.6  # a fruit that clutter hides more of is ignored by the loss
# RGB of fruit that the datasets lack: orange, yellow, brown, olive, green, plum and blue.
OTHER_COLOURS = np.array(
    [
        (240, 140, 20),
        (230, 200, 50),
        (140, 105, 60),
        (120, 110, 60),
        (110, 150, 60),
        (80, 35, 70),
        (60, 70, 120),
    ],
    np.float32,
)


def resized(sample: TrainingSample, factor: float) -> TrainingSample:
    how = cv2.INTER_AREA if factor < 0.7 else cv2.INTER_CUBIC
    rgb = cv2.resize(sample.rgb, None, fx=factor, fy=factor, interpolation=how)
    return TrainingSample(rgb, sample.xyxy_px * factor, sample.class_id)


def recoloured(sample: TrainingSample, random: np.random.Generator) -> TrainingSample:
    """Red pixels take another fruit's colour and keep their shading, so outlines stay real."""
    red, green, _ = cv2.split(sample.rgb.astype(np.float32))
    alpha = np.clip(5 * (red - green) / (red + 20) - 0.3, 0, 1)
    colour = random.choice(OTHER_COLOURS) * np.exp(random.normal(0, 0.1, 3))
    shading = (0.7 * red + 0.3 * green) / 170
    painted = cv2.merge([cv2.convertScaleAbs(shading, alpha=level) for level in colour])
    return sample._replace(rgb=cv2.blendLinear(painted, sample.rgb, alpha, 1 - alpha))


def read_cutouts(folder: Path) -> list[np.ndarray]:
    """RGBA. Fruits-360 shows each fruit on pure white."""
    cutouts = []
    dataset = load_dataset(folder).split("train")
    for sample, rgb in dataset.photos():
        if dataset.classes[sample.class_id[0]].lower().split()[0] in CROPS:
            continue  # a crop that is left out must be unseen
        mask = binary_fill_holes(rgb.min(axis=2) < 235).astype(np.uint8) * 255
        cutouts.append(np.dstack([rgb, cv2.erode(mask, np.ones((5, 5), np.uint8), borderValue=0)]))
    return cutouts


def with_cutouts(
    sample: TrainingSample, cutouts: list[np.ndarray], size_px: float, random: np.random.Generator
) -> TrainingSample:
    """Add clusters of one kind of fruit, in the photo's own light and partly behind leaves."""
    sample = sample._replace(rgb=sample.rgb.copy())
    first, stretch = random.integers(len(cutouts)), np.exp(random.normal(0, 0.14, 2))
    hue_seed, max_hue_deg = random.integers(2**32), random.choice([8, 60])
    photo_px = np.array(sample.rgb.shape[1::-1])
    corner_px = random.random(2) * photo_px
    for _ in range(min(int(0.2 * photo_px.prod() / size_px**2), 30)):
        angle = random.uniform(0, 2 * np.pi)
        corner_px += size_px * random.uniform(0.7, 1.1) * np.array([np.cos(angle), np.sin(angle)])
        if random.random() < 0.3:
            corner_px = random.random(2) * photo_px
        cutout = np.rot90(cutouts[first - random.integers(30)], random.integers(4))
        width, height = (size_px * stretch * random.uniform(0.8, 1.15)).astype(int).tolist()
        cutout = cv2.resize(cutout.copy(), (width, height), interpolation=cv2.INTER_AREA)
        left, top = corner_px.clip(0, photo_px - (width, height)).astype(int)
        behind = sample.rgb[top : top + height, left : left + width]
        fruit = colour_jitter(cutout[..., :3], np.random.default_rng(hue_seed), max_hue_deg)
        fruit = in_light_of(fruit, behind, random)
        alpha = cutout[..., 3] / np.float32(255)
        if random.random() < 0.35:
            alpha *= 1 - leaf_mask(width, height, random)
        sample = paste(sample, fruit, cv2.blur(alpha, (2, 2)), np.array([left, top]), 0)
    return sample


def in_light_of(fruit: np.ndarray, behind: np.ndarray, random: np.random.Generator) -> np.ndarray:
    surroundings = behind.mean(axis=(0, 1)) + 10
    brightness = (surroundings.mean() / fruit.mean()) ** 0.7 * random.uniform(0.7, 1.4)
    tint = (surroundings / surroundings.mean()) ** random.uniform(0, 0.6)
    shade = np.exp(random.normal(0, 0.2, (2, 2))) * [[1.1], [0.85]]
    shade = cv2.resize(shade, fruit.shape[1::-1])[..., None]
    return (fruit * shade * tint * brightness).clip(0, 255).astype(np.uint8)


def leaf_mask(width: int, height: int, random: np.random.Generator) -> np.ndarray:
    """A leaf or a twig that covers one side of a fruit."""
    angle = random.uniform(0, 2 * np.pi)
    centre = (0.5 + 0.45 * np.array([np.cos(angle), np.sin(angle)])) * (width, height)
    axes = (width * random.uniform(0.8, 1.6), width * random.uniform(0.08, 0.7))
    ellipse = (tuple(centre), axes, np.degrees(angle) + random.uniform(50, 130))
    return cv2.ellipse(np.zeros((height, width), np.float32), ellipse, 1, -1)


def windows_without_fruit(photo: TrainingSample) -> Iterator[np.ndarray]:
    height, width = photo.rgb.shape[:2]
    for x, y in itertools.product(range(0, width - 319, 160), range(0, height - 179, 150)):
        window = np.array([x, y, x + 320, y + 180])
        if not boxes.areas(boxes.intersection(photo.xyxy_px, window)).any():
            yield photo.rgb[y : y + 180, x : x + 320]


def before_foliage(
    sample: TrainingSample, foliage: np.ndarray, random: np.random.Generator
) -> TrainingSample:
    """The palm photos show bunches on the ground, but a harvester sees them in the crown."""
    size_px = sample.rgb.shape[1::-1]
    behind = cv2.resize(foliage, size_px)
    mask = np.zeros(size_px[::-1], np.float32)
    for centre, sides in zip(
        boxes.centres(sample.xyxy_px), boxes.sides(sample.xyxy_px), strict=True
    ):
        cv2.ellipse(mask, (centre.tolist(), sides.tolist(), 0), 1, -1)
    ragged = cv2.resize(random.uniform(-0.4, 0.4, (24, 40)).astype(np.float32), size_px)
    alpha = (6 * (cv2.blur(mask, (13, 13)) + ragged - 0.5)).clip(0, 1)
    return sample._replace(
        rgb=cv2.blendLinear(in_light_of(sample.rgb, behind, random), behind, alpha, 1 - alpha)
    )


def with_clutter(sample: TrainingSample, random: np.random.Generator) -> TrainingSample:
    """Add leaves of any colour, poles, wires and gaps of sky, which the datasets have few of.

    They are blended in as pasted fruit are, so a pasted edge is no sign of a fruit.
    """
    rgb, covered = sample.rgb.copy(), np.zeros(sample.rgb.shape[:2], np.uint8)
    for _ in range(random.integers(1, 4)):
        kind = random.choice(["leaf", "pole", "sky"], p=[0.5, 0.2, 0.3])
        mask = np.zeros_like(covered)
        for _ in range(random.integers(1, 3 if kind == "pole" else 7)):
            cv2.fillPoly(mask, [outline_px(kind, random)], 255, cv2.LINE_AA)
        colour = random.normal((215, 225, 240), 12)
        if kind == "sky":
            for left, top, right, bottom in sample.xyxy_px.astype(int):
                mask[top:bottom, left:right] = 0
        else:
            colour = random.choice([*OTHER_COLOURS, (170, 40, 40), (130, 130, 130), (40, 60, 30)])
        texture = cv2.resize(random.random((random.integers(2, 40),) * 2, np.float32), mask.shape)
        shading = 1 - random.uniform(0, 0.15 if kind == "sky" else 0.7) * texture
        paint = cv2.merge([cv2.convertScaleAbs(shading, alpha=level) for level in colour])
        alpha = cv2.blur(mask, (2, 2)) / np.float32(255)
        rgb, covered = cv2.blendLinear(paint, rgb, alpha, 1 - alpha), covered | mask
    hidden = [
        covered[top : bottom + 1, left : right + 1].mean() / 255 > MAX_HIDDEN_SHARE
        for left, top, right, bottom in sample.xyxy_px.astype(int).clip(0, SIDE_PX - 1)
    ]
    return TrainingSample(rgb, sample.xyxy_px, np.where(hidden, IGNORED, sample.class_id))


def outline_px(kind: str, random: np.random.Generator) -> np.ndarray:
    size_px = np.exp(random.uniform(np.log(8), np.log(50)))
    if kind == "leaf":
        along = np.linspace(-1, 1, 9)
        across = random.uniform(0.2, 0.6) * (1 - along**2)
        points = size_px * (np.r_[along, -along] + 1j * np.r_[across, -across * random.random()])
    elif kind == "pole":
        points = SIDE_PX * np.array([1, 1, -1, -1]) + size_px**2 / 200 * np.array(
            [1j, -1j, -1j, 1j]
        )
    else:
        points = size_px * random.uniform(0.3, 1, 11) * np.exp(2j * np.pi * np.arange(11) / 11)
    points = points * np.exp(2j * np.pi * random.random()) + SIDE_PX * random.random(2) @ [1, 1j]
    return np.column_stack([points.real, points.imag]).astype(np.int32)


def backlit(rgb: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Exposed for the sky: all else is dark, pale, and lit only by the sky's blue."""
    values = rgb.astype(np.float32)
    grey = values.mean(axis=2, keepdims=True)
    sky = np.clip((values.min(axis=2, keepdims=True) - random.uniform(150, 215)) / 25, 0, 1)
    tint = np.exp(np.array([-1, 0, 0.7]) * random.uniform(0, 0.45) + random.normal(0, 0.06, 3))
    shade = (grey + random.uniform(0.35, 1) * (values - grey)) * tint * random.uniform(0.15, 0.55)
    glow = cv2.blur(sky, (15, 15))[..., None] * random.uniform(0, 120) + random.uniform(0, 25)
    return (shade + 255 * sky + glow * tint).clip(0, 255).astype(np.uint8)


class Patches:
    def __init__(self, data: Path) -> None:
        self._cutouts = read_cutouts(data / "fruits360")
        self._photos = {
            source: [
                resized(
                    TrainingSample(rgb, sample.xyxy_px, np.zeros_like(sample.class_id)),
                    min(MAX_SIDE_PX / max(sample.size_px), 1),
                )
                for sample, rgb in load_dataset(data / source).without_test().photos()
                if sample.split != "val"
            ]
            for source in SOURCES
        }
        trees = self._photos["apples"] + self._photos["orchards/cherry"]
        self._foliage = [window for photo in trees for window in windows_without_fruit(photo)]

    def chunk(self, count: int, seed: int) -> list[np.ndarray]:
        """Of one crop: its index, clean patches, the same as the network sees them, and targets."""
        random = np.random.default_rng(seed)
        weights = np.array([weight for _, weight, _ in SOURCES.values()])
        source = random.choice(list(SOURCES), p=weights / weights.sum())
        photos = [self._variant(source, random) for _ in range(PHOTOS_PER_CHUNK)]
        sampler = MosaicSampler(photos, CARD)
        sampler.side_px = SIDE_PX
        rows = []
        for _ in range(count):
            sample = sampler.clean_sample(random)
            if random.random() < CLUTTERED_SHARE:
                sample = with_clutter(sample, random)
            seen, light = sample.rgb, random.random()
            if light < BACKLIT_SHARE:
                seen = backlit(seen, random)
            if BACKLIT_SHARE / 2 < light < DEGRADED_SHARE:
                seen = degrade(seen, random, MAX_LOG_CAST)
            targets = assign(sample.xyxy_px, sample.class_id, SIDE_PX, 1)
            rows.append((np.int32(CROPS.index(SOURCES[source][0])), sample.rgb, seen, *targets))
        return [np.stack(column) for column in zip(*rows, strict=True)]

    def _variant(self, source: str, random: np.random.Generator) -> TrainingSample:
        photo = self._photos[source][random.integers(len(self._photos[source]))]
        size_px = np.exp(random.triangular(*np.quantile(np.log(SOURCES[source][2]), [0, 0.6, 1])))
        median_px = np.median(boxes.sizes(photo.xyxy_px)) if len(photo.xyxy_px) else size_px
        photo = resized(photo, min(size_px / median_px, MAX_ENLARGEMENT))
        if source != "palm" and random.random() < RECOLOURED_SHARE:
            photo = recoloured(photo, random)
        if random.random() < COMPOSITE_SHARE:
            pasted_px = min(size_px * random.uniform(0.7, 1.3), min(photo.rgb.shape[:2]) / 3)
            photo = with_cutouts(photo, self._cutouts, pasted_px, random)
        if source == "palm" and random.random() < 0.6:
            photo = before_foliage(
                photo, self._foliage[random.integers(len(self._foliage))], random
            )
        return photo
