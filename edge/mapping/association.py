"""Data association: which box shows which known fruit.

A fruit is compared in four channels: the x and y of its ray, the logarithm of its apparent size,
and the logarithm of its inverse depth.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import cKDTree

from ripeline.edge.mapping.bundle import pose_jacobians

SURE = 0.9  # the posterior probability at which a match is accepted
_GATE_SIGMAS = 5.0
_TAIL_DOF = 4  # of the Student's t distribution of a box's position
# A leaf can spoil a box's size or its depth. This share of them says nothing of the fruit. A box
# at another depth is far more often a fruit behind or before this one.
_SPOILT_SHARE = np.array([0.08, 0.003])
# The variance of both between unrelated fruit, and how many fruit that guess is worth.
_UNRELATED, _SPREAD_WEIGHT = np.full(2, 0.4**2), 2
_PROPAGATIONS = 6
_TAKEN_DOUBT = 4  # times: an arm that fails to take one fruit often fails with many
_MERGE_GAIN = 2.5  # the log odds at which a box with a track takes an older one
_BEHIND_SIZES = 0.7

# What earlier frames say about a box or a known fruit. It rules out some pairs.
IDENTITY = np.dtype(
    [
        ("box", "i8"),  # a fruit's box in this frame, or -1
        ("tracked", "?"),  # a box that has a track already
        ("frame", "i8"),  # when a box's track was first seen, or a fruit last
        ("keyframe_bits", "i8"),  # a bit for each keyframe that saw it
    ]
)


@dataclass(frozen=True, eq=False)
class Boxes:
    """What one frame shows."""

    values: np.ndarray  # (N, 4)
    variances: np.ndarray  # (N, 4); infinite for a channel that was not measured
    identities: np.ndarray  # (N,)
    view: np.ndarray  # the left, top, right and bottom of the picture, as rays
    density: float  # of fruit, for each unit of area at a depth of 1
    # (K, 4): where the last frames' views should lie in this one.
    past_views: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)))


class TrackedBoxes(NamedTuple):
    """Those of a frame's boxes that have a track."""

    rows: np.ndarray
    values: np.ndarray
    variances: np.ndarray


@dataclass(frozen=True, eq=False)
class Predictions:
    """Known fruit, as the frame should show them."""

    values: np.ndarray  # (N, 4)
    variances: np.ndarray  # (N, 4), without the error of the pose
    detection_chance: np.ndarray  # (N,): that a frame which shows its place gives it a box
    tried: np.ndarray  # (N,)
    taken: np.ndarray  # (N,): tried, and the arm says that it is gone
    # (N, 2): how far one sigma of its depth moves its ray, since it was seen. Part of `variances`.
    parallax: np.ndarray
    identities: np.ndarray  # (N,)

    def __getitem__(self, rows: np.ndarray) -> "Predictions":
        return Predictions(*(column[rows] for column in vars(self).values()))


@dataclass(frozen=True, eq=False)
class Match:
    rows: np.ndarray  # for each box, its row in the predictions, or -1
    offset: np.ndarray  # (6,): of the camera, by the best hypothesis
    confidence: float  # the posterior probability of that offset
    unrelated: float  # that no box shows any of these fruit
    known_chance: np.ndarray  # for each box, that it shows one of these fruit
    tried_chance: np.ndarray  # and that it shows a tried one
    rival_tried_chance: np.ndarray  # the part of that which comes from other offsets
    # By the best offset: that it shows another fruit than that in `rows`, and a tried other one.
    neighbour_chance: np.ndarray
    tried_neighbour_chance: np.ndarray
    sigma: float  # the error that the offset leaves in the fruit's rays

    @classmethod
    def none(cls, count: int) -> "Match":
        rows, never = np.full(count, -1), np.zeros(count)
        return cls(rows, np.zeros(6), 0, 1, never, never, never, never, never, np.inf)

    @property
    def count(self) -> int:
        return int((self.rows >= 0).sum())

    def holds(self, localised: bool) -> bool:
        """A camera that is `localised` cannot take a fruit for its neighbour, so less will do."""
        return self.count > 0 and (self.unrelated < 0.5 if localised else self.confidence > SURE)


def match_each(boxes: Boxes, known: Predictions) -> Match:
    """With no vote, where the variances of the fruit include all of the pose's error."""
    rows, neighbour, tried = _assign(boxes, known)
    sure = replace(Match.none(len(rows)), confidence=1, unrelated=0)
    return replace(sure, rows=rows, neighbour_chance=neighbour, tried_neighbour_chance=tried)


def identities(box: np.ndarray, **columns: ArrayLike) -> np.ndarray:
    rows = np.zeros(len(box), IDENTITY)
    for name, values in {"box": box, **columns}.items():
        rows[name] = values
    return rows


def in_view(values: np.ndarray, view: np.ndarray, margin: np.ndarray | float = 0) -> np.ndarray:
    """Whether each ray lies in the picture, or no further than `margin` outside it."""
    return outside_view(values, view) < margin


def outside_view(values: np.ndarray, view: np.ndarray) -> np.ndarray:
    """How far each ray lies outside the picture. Negative inside it."""
    outside = np.maximum(view[..., :2] - values[..., :2], values[..., :2] - view[..., 2:])
    return np.maximum(outside[..., 0], outside[..., 1])


def value_jacobians(values: np.ndarray) -> np.ndarray:
    """(N, 4, 6). A fruit's apparent size changes as its inverse depth does."""
    inverse_depths = np.exp(values[:, 3])
    slopes = pose_jacobians(np.column_stack([values[:, :2], inverse_depths]))
    slopes[:, 2] /= inverse_depths[:, None]
    return slopes[:, [0, 1, 2, 2]]


def plausible_pairs(boxes: Boxes, known: Predictions) -> tuple[np.ndarray, ...]:
    """Rows of boxes and of fruit that are within the gate, and each pair's log likelihood ratio."""
    widest = known.variances[:, :2].max(axis=1) + boxes.variances[:, :2].max()
    near = cKDTree(boxes.values[:, :2]).query_ball_point(
        known.values[:, :2], _GATE_SIGMAS * np.sqrt(widest), return_sorted=True
    )
    fruit = np.repeat(np.arange(len(near)), [len(rows) for rows in near])
    box = np.concatenate([*near, []]).astype(int)
    residuals = boxes.values[box] - known.values[fruit]
    variances = boxes.variances[box] + known.variances[fruit]
    gains = log_ratios(residuals, variances, boxes.density, unrelated_spreads(known))
    allowed = np.isfinite(gains) & may_be_one(boxes.identities[box], known.identities[fruit])
    # What shows clearly behind the place of a taken fruit was hidden by it.
    behind = np.maximum(3 * np.sqrt(variances[:, 3]), _BEHIND_SIZES * np.exp(boxes.values[box, 2]))
    allowed &= ~(known.taken[fruit] & (-residuals[:, 3] > behind))
    return box[allowed], fruit[allowed], gains[allowed]


def unrelated_spreads(known: Predictions) -> np.ndarray:
    """Where all fruit are alike, as on a belt, a like size or depth proves nothing."""
    count, scatter = len(known.values), 2 * known.values[:, 2:].var(axis=0)
    freedom = count - 1  # one fruit says nothing of their spread
    spreads = (count * scatter + _SPREAD_WEIGHT * _UNRELATED) / (freedom + _SPREAD_WEIGHT)
    return np.minimum(spreads, _UNRELATED)


def may_be_one(boxes: np.ndarray, known: np.ndarray) -> np.ndarray:
    """By their identities. Tracks that took turns may be one fruit, unless seen side by side."""
    apart = (boxes["keyframe_bits"] & known["keyframe_bits"]) == 0
    unclaimed = (known["box"] < 0) & (apart | (known["frame"] < boxes["frame"]))
    return unclaimed | (known["box"] == boxes["box"])


def log_ratios(
    residuals: np.ndarray, variances: np.ndarray, density: float, spreads: np.ndarray
) -> np.ndarray:
    """How much likelier a box is if it shows this fruit than if it shows some other."""
    squares = (
        residuals[..., 0] ** 2 / variances[..., 0] + residuals[..., 1] ** 2 / variances[..., 1]
    )
    area = 2 * np.pi * np.sqrt(variances[..., 0] * variances[..., 1])
    position = -np.log(area * density) - (_TAIL_DOF / 2 + 1) * np.log1p(squares / _TAIL_DOF)
    ratios = _SPOILT_SHARE + _inlier_ratios(residuals, variances, spreads)
    others = np.log(ratios[..., 0] * ratios[..., 1])
    return np.where(squares < _GATE_SIGMAS**2, position + others, -np.inf)


def _inlier_ratios(residuals: np.ndarray, variances: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """For size and depth, against two unrelated fruit, whose logarithms differ by `spreads`."""
    squares, own = residuals[..., 2:] ** 2, np.minimum(variances[..., 2:], 1e6)
    unrelated = own + spreads
    ratios = np.sqrt(unrelated / own) * np.exp((squares / unrelated - squares / own) / 2)
    return (1 - _SPOILT_SHARE) * ratios


def inlier_weights(residuals: np.ndarray, variances: np.ndarray) -> np.ndarray:
    ratios = _inlier_ratios(residuals, variances, _UNRELATED)
    return np.concatenate([np.ones(ratios.shape), ratios / (ratios + _SPOILT_SHARE)], axis=-1)


def _assign(boxes: Boxes, known: Predictions) -> tuple[np.ndarray, ...]:
    """Each box's fruit or -1, and the chances that it shows another one, and a tried one."""
    box, fruit, gains = plausible_pairs(boxes, known)
    chance = known.detection_chance[fruit]
    gains += np.log(chance / (1 - chance))
    count, total = len(boxes.values), len(known.values)
    # A false merge cannot be undone, and a true one can wait for a better view.
    merges = boxes.identities["tracked"][box] & (known.identities["box"][fruit] < 0)
    rows = _best_assignment(box, fruit, gains - _MERGE_GAIN * merges, count, total)
    others = (rows[box] != fruit) & (known.identities["box"][fruit] < 0)
    if not others.any():
        return rows, np.zeros(count), np.zeros(count)
    chances = _marginals(box, fruit, gains) * others
    tried = chances * known.tried[fruit] * np.where(known.taken[fruit], _TAKEN_DOUBT, 1)
    return rows, np.bincount(box, chances, count), np.bincount(box, tried, count)


def _marginals(box: np.ndarray, fruit: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Each pair's probability over all assignments, by belief propagation (Williams and Lau)."""
    odds = free_odds = np.exp(gains)
    for _ in range(_PROPAGATIONS):
        claims = odds / (1 + np.bincount(box, free_odds)[box] - free_odds)
        free_odds = odds / (1 + np.bincount(fruit, claims)[fruit] - claims)
    return free_odds / (1 + np.bincount(box, free_odds)[box])


def _best_assignment(
    box: np.ndarray, fruit: np.ndarray, gains: np.ndarray, count: int, total: int
) -> np.ndarray:
    """One to one, of `count` boxes and `total` fruit. A box may also stay without a fruit."""
    worth = gains > 0
    if max(np.bincount(each[worth], minlength=1).max() for each in (box, fruit)) <= 1:  # no rivals
        chosen = np.full(count, -1)
        chosen[box[worth]] = fruit[worth]
        return chosen
    # Each box also has a column of its own, which stands for "a new fruit".
    own = np.arange(count)
    rows = np.concatenate([box[worth], own]).astype(np.int32)
    columns = np.concatenate([fruit[worth], own + total]).astype(np.int32)
    costs = gains.max(initial=0) + 1 - np.concatenate([gains[worth], np.zeros(count)])
    _, chosen = min_weight_full_bipartite_matching(csr_matrix((costs, (rows, columns))))
    return np.where(chosen < total, chosen, -1)
