"""Small datasets of coloured discs on mottled ground."""

import cv2
import numpy as np
from PIL import Image

COLOURS = {"unripe": (70, 200, 40), "ripe": (220, 30, 30), "flower": (240, 240, 250)}


def ground(random, width, height):
    coarse = random.integers(20, 110, (12, 12, 3), dtype=np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def save(path, rgb):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(rgb).save(path)


def class_folders(root, counts, seed=0, colours=COLOURS):
    random = np.random.default_rng(seed)
    for name, count in counts.items():
        for _ in range(count):
            rgb = ground(random, 48, 48)
            centre = random.integers(16, 32, 2).tolist()
            cv2.circle(rgb, centre, int(random.integers(9, 14)), colours[name], -1)
            save(root / name / f"p{random.integers(10**9)}.png", rgb)
    return root


def yolo_folder(root, photo_counts, classes=("unripe", "ripe"), colours=COLOURS):
    """Photos of 240 x 160 with six fruit each."""
    random = np.random.default_rng(0)
    for split, count in photo_counts.items():
        (root / "labels" / split).mkdir(parents=True)
        for index in range(count):
            rgb, rows = ground(random, 240, 160), []
            for place in range(6):
                x, y = np.array([place % 3, place // 3]) * 80 + random.integers(25, 55, 2)
                radius, class_id = int(random.integers(14, 22)), random.integers(len(classes))
                cv2.circle(rgb, (int(x), int(y)), radius, colours[classes[class_id]], -1)
                rows.append(f"{class_id} {x / 240} {y / 160} {radius / 120} {radius / 80}")
            save(root / "images" / split / f"{split}{index}.png", rgb)
            (root / "labels" / split / f"{split}{index}.txt").write_text("\n".join(rows))
    (root / "data.yaml").write_text(f"names: [{', '.join(classes)}]")
    return root
