"""ripeline's fruit numbers beside ByteTrack and BoT-SORT, on the same boxes in the deep canopy.

python -m benchmarks.run_trackers [--cases depth wind ...] [--seeds 20] [--first-seed 540]

Run it in an environment of its own, with ripeline and `pip install trackers trackeval`.
Each peer runs with its defaults, and tuned: every box may start a track, less overlap is needed,
and a lost track is kept for a minute. A peer's count is its tracks of three frames or more;
ripeline's is the one that it reports. A fruit that is less than half visible need not be found,
and a box on it is ignored, as in MOTChallenge.
"""

import argparse
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import supervision
from scipy.optimize import linear_sum_assignment
from trackers import BoTSORTTracker, ByteTrackTracker
from trackeval.metrics import CLEAR, HOTA

import ripeline
from benchmarks.run_canopy import DETECTOR, parse_arguments, print_row, run_case, share
from ripeline.simulate.canopy.cases import CASES, FRUIT_PX
from ripeline.simulate.canopy.score import score_canopy

_TUNED = {"lost_track_buffer": 1800, "track_activation_threshold": 0, "high_conf_det_threshold": 0}
PEERS = {
    "ByteTrack": ByteTrackTracker,
    "ByteTrack, tuned": partial(ByteTrackTracker, **_TUNED, minimum_iou_threshold=0.01),
    "BoT-SORT": BoTSORTTracker,
    "BoT-SORT, tuned": partial(
        BoTSORTTracker,
        **_TUNED,
        minimum_iou_threshold_first_assoc=0.01,
        minimum_iou_threshold_unconfirmed_assoc=0.01,
    ),
}
_LEAST_FRAMES = 3

# For each frame, the tracks' numbers and their boxes.
Tracks = list[tuple[np.ndarray, np.ndarray]]


def read_mot(path: Path, frames: int) -> Tracks:
    """Lines of frame, number, left, top, width and height. Frames and pixels count from 1."""
    lines = path.read_text().splitlines()
    rows = np.array([line.split(",")[:6] for line in lines], float).reshape(-1, 6)
    rows[:, 2:4] -= 1
    rows[:, 4:] += rows[:, 2:4]
    by_frame = [rows[rows[:, 0] == frame + 1] for frame in range(frames)]
    return [(rows[:, 1].astype(int), rows[:, 2:]) for rows in by_frame]


def run_ripeline(case, seed, photos) -> tuple[Tracks, int]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "tracks.txt"
        keys = {"record.tracks": str(path), "camera.every_frame": True}
        world, score = run_case(case, seed, photos, **keys)
        return read_mot(path, len(world.truths)), score.counted


def run_peers(world) -> dict[str, tuple[Tracks, int]]:
    perceiver = ripeline.Perceiver.load(DETECTOR, fruit_px=FRUIT_PX)
    frame_rate = 1 / world.conditions.frame_period_s
    peers = {name: make(frame_rate=frame_rate) for name, make in PEERS.items()}
    tracks = {name: [] for name in peers}
    for frame in world:
        found, bgr = perceiver.see(frame.rgb).found, frame.rgb[..., ::-1].copy()
        for name, peer in peers.items():
            boxes = supervision.Detections(
                found.xyxy_px.copy(), confidence=found.score, class_id=found.class_id
            )
            picture = bgr if isinstance(peer, BoTSORTTracker) else None
            boxes = peer.update(boxes, picture, timestamp=frame.time_s)
            boxes = boxes[boxes.tracker_id >= 0]
            tracks[name].append((boxes.tracker_id, boxes.xyxy))
    return {name: (own, count_tracks(own)) for name, own in tracks.items()}


def count_tracks(tracks: Tracks) -> int:
    frames = Counter(number for numbers, _ in tracks for number in numbers.tolist())
    return sum(count >= _LEAST_FRAMES for count in frames.values())


def trackeval_data(truths, tracks: Tracks) -> dict:
    true_ids, track_ids, overlaps = [], [], []
    for truth, (numbers, xyxy_px) in zip(truths, tracks, strict=True):
        ids = np.array(list(truth.xyxy_px), int)
        iou = np.zeros((len(ids), len(numbers)))
        if iou.size:
            iou = supervision.box_iou_batch(np.array(list(truth.xyxy_px.values())), xyxy_px)
        needed = np.array([truth.visible[index] >= 0.5 for index in ids], bool)
        rows, columns = linear_sum_assignment(-iou)
        kept = np.ones(len(numbers), bool)
        kept[columns[~needed[rows] & (iou[rows, columns] >= 0.3)]] = False
        true_ids.append(ids[needed])
        track_ids.append(numbers[kept])
        overlaps.append(iou[needed][:, kept])
    data = {"similarity_scores": overlaps, "num_timesteps": len(truths)}
    for side, ids in (("gt", true_ids), ("tracker", track_ids)):
        distinct = np.unique(np.concatenate(ids))
        data[f"{side}_ids"] = [np.searchsorted(distinct, in_frame) for in_frame in ids]
        data[f"num_{side}_ids"], data[f"num_{side}_dets"] = len(distinct), sum(map(len, ids))
    return data


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers-only", action="store_true")
    options = parse_arguments(parser, ["depth", "wind", "colour", "sparse", "blackout", "belt"])
    hota, clear = HOTA(), CLEAR({"PRINT_CONFIG": False})
    print_row("Case", "Tracker", "HOTA", "Identity switches", "Count off by")
    print_row(*["---"] * 5)
    for name in options.cases:
        case, fruit = CASES[name], 0
        if case.conditions.keys() & {"grips", "arm_shows"}:
            raise SystemExit(f"In the case {name}, picks change the boxes. Choose another.")
        hotas, switches, miscounted = {}, Counter(), Counter()
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            world = case.worlds(seed, options.photos)[-1]
            results = run_peers(world)
            if not options.peers_only:
                results["ripeline"] = run_ripeline(case, seed, options.photos)
            fruit += score_canopy(world, 0).fruit
            for tracker, (tracks, counted) in results.items():
                data = trackeval_data(world.truths, tracks)
                hotas.setdefault(tracker, {})[seed] = hota.eval_sequence(data)
                switches[tracker] += int(clear.eval_sequence(data)["IDSW"])
                miscounted[tracker] += score_canopy(world, counted).miscounted
        for tracker, by_seed in hotas.items():
            mean = hota.combine_sequences(by_seed)["HOTA"].mean()
            off_by = share(miscounted[tracker], fruit)
            print_row(name, tracker, f"{100 * mean:.1f}", switches[tracker], off_by)


if __name__ == "__main__":
    main()
