"""Data association: which box shows which known fruit, when the camera's pose is uncertain.

A fruit is compared in four channels: the x and y of its ray, the logarithm of its apparent size,
and the logarithm of its inverse depth. An error in the pose moves all predictions together, so
boxes are not matched one by one. Each plausible pair proposes a pose offset, the other fruit vote
on it, and the posterior over these hypotheses says how sure the best one is.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import cKDTree
from scipy.special import expit

from ripeline.edge.mapping.bundle import pose_jacobians

# The pose error is a mixture of these multiples of its stated size. Most motion is much smoother
# than the worst case, and some is rougher.
_PRIOR_SCALES = np.array([0.03, 0.2, 1, 3])
_PRIOR_WEIGHTS = np.array([0.15, 0.35, 0.45, 0.05])
_PRIOR_SAMPLES = np.random.default_rng(0).standard_normal((12, 6))
SURE = 0.9  # the posterior probability at which a match is accepted
_GROSS_ERROR = 0.03  # the prior odds that the pose is nowhere near what its error allows
_GATE_SIGMAS = 5.0
_TAIL_DOF = 4  # of the Student's t distribution of a box's position
# A leaf can spoil a box's size or its depth. This share of them says nothing of the fruit.
_SPOILT_SHARE = 0.08
# The variance of both between unrelated fruit, and how many fruit that guess is worth.
_UNRELATED, _SPREAD_WEIGHT = np.full(2, 0.4**2), 2
_NO_VOTE_SIZES = 0.12  # a pose that is surer than this needs no vote
_MISSED_SHARE = 0.4
_PROPAGATIONS = 6
_TAKEN_DOUBT = 4  # times: an arm that fails to take one fruit often fails with many
_TIGHT_SHARE = 0.1  # of old patterns fit as if there had been no drift within them
_STRAY_PAIR_GAIN = -2.0  # a pair that does not fit is at worst a missed fruit and a new one
_MERGE_GAIN = 2.5  # the log odds at which a box with a track takes an older one
_EVEN_ROW_GAIN = 5.0  # the log odds that a gap or an end of an even row still gives
_OVERLOOKED_GAIN = 2.5  # and that each frame gives which showed a fruit's place empty
# The voters are the fruit of about this many pictures: a lost camera may be before any of them.
_VOTERS_PER_PICTURE, _MAX_PICTURES = 32, 8
_MAX_PAIRS, _MAX_HYPOTHESES = 400, 24
# Two pairs speak for one offset if their shifts differ by this, plus a share of their distance.
_SUPPORT_SIZES, _SUPPORT_SHARE, _SUPPORT_REACH_SIZES = 0.15, 0.06, 1.0
_SAME_OFFSET_SIZES, _BEHIND_SIZES = 0.5, 0.7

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


def match_fruit(
    boxes: Boxes,
    known: Predictions,
    pose_covariance: np.ndarray,
    plausibility: float = 1,
    slack: np.ndarray | float = 0,
) -> Match:
    """`plausibility` is the prior probability that these fruit are near the camera at all.

    `slack` is the variance that drift may have added to each fruit's ray. Neighbours often share
    their drift, so a pattern that fits without it is the stronger proof.
    """
    count = len(boxes.values)
    if not (count and len(known.values)):
        return Match.none(count)
    slacks = np.outer(np.broadcast_to(slack, len(known.values)), (1, 1, 0, 0))
    known = replace(known, variances=known.variances + slacks)
    root = np.linalg.cholesky(pose_covariance + 1e-12 * np.eye(6))
    slopes = value_jacobians(known.values) @ root  # by the whitened offset, whose prior is N(0, I)
    spread = (slopes**2).sum(axis=2)
    if (
        plausibility == 1
        and (spread[:, :2] < _NO_VOTE_SIZES**2 * np.exp(2 * known.values[:, 2:3])).all()
    ):
        return match_each(boxes, replace(known, variances=known.variances + spread))
    voters = _choose_voters(boxes, known, slopes)
    vote = _Vote(boxes, known[voters], slopes[voters])
    if not len(vote.box):
        return Match.none(count)
    offsets, covariances, chosen, evidence = vote.hypotheses(slacks[voters])
    unrelated = np.logaddexp(
        vote.evidence_for_none(), np.log((1 - plausibility) / plausibility + 1e-300)
    )
    posterior = np.exp(np.append(evidence, unrelated) - np.logaddexp.reduce([*evidence, unrelated]))
    weights = posterior[:-1]
    if not len(weights):
        return Match.none(count)
    best = int(weights.argmax())
    paired = vote.fruit[chosen[best]]
    apart = np.einsum("pck,hk->hpc", vote.slopes[paired, :2], offsets - offsets[best])
    apart_sizes = np.linalg.norm(apart, axis=2) / np.exp(vote.known.values[paired, 2])
    agrees = apart_sizes.mean(axis=1) < _SAME_OFFSET_SIZES
    on_other = chosen * (vote.known.identities["box"][vote.fruit] < 0)
    on_tried = on_other * vote.known.tried[vote.fruit]
    left = np.einsum("nck,kl,ncl->nc", slopes, covariances[best], slopes)
    moved = slopes @ offsets[best]
    corrected = replace(
        known,
        values=known.values + moved,
        variances=known.variances + left + _parallax_variances(known, moved),
    )
    rows, neighbour, tried_neighbour = _assign(boxes, corrected)
    # The best of many poor fits is still poor, however much worse the others are.
    fits = expit(np.logaddexp(evidence[best], unrelated) - np.log(_GROSS_ERROR))
    return Match(
        rows,
        root @ offsets[best],
        float(fits * weights[agrees].sum()),
        float(posterior[-1]),
        np.bincount(vote.box, weights @ on_other, count),
        np.bincount(vote.box, weights @ on_tried, count),
        np.bincount(vote.box, (weights * ~agrees) @ on_tried, count),
        neighbour,
        tried_neighbour,
        float(np.sqrt(left[voters][paired, :2].sum(axis=1).mean())),
    )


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
    outside = np.maximum(view[..., :2] - values[..., :2], values[..., :2] - view[..., 2:])
    return np.maximum(outside[..., 0], outside[..., 1]) < margin


class _Vote:
    def __init__(self, boxes: Boxes, known: Predictions, slopes: np.ndarray) -> None:
        self.boxes, self.known, self.slopes = boxes, known, slopes
        widened = replace(known, variances=known.variances + (slopes**2).sum(axis=2))
        self.box, self.fruit, gains = _plausible_pairs(boxes, widened)
        # Tried fruit go first: a hypothesis that is never proposed can protect none of them.
        gains += known.tried[self.fruit]
        # In the same length at every depth, as a shift of the camera is.
        shifts = (boxes.values[self.box] - known.values[self.fruit])[:, :2]
        size = np.exp(np.median(known.values[:, 2] - known.values[:, 3]))
        sizes = size * np.exp(known.values[self.fruit, 3:])
        order = _best_supported(shifts / sizes, boxes.values[self.box, :2] / sizes, gains)
        self.box, self.fruit = self.box[order], self.fruit[order]
        self._spreads = _spreads(known)
        self._residuals = boxes.values[self.box] - known.values[self.fruit]
        self._variances = boxes.variances[self.box] + known.variances[self.fruit]

    def hypotheses(self, slacks: np.ndarray) -> tuple[np.ndarray, ...]:
        """Offsets, their covariances, (hypotheses, pairs) choices and log marginal likelihoods."""
        pairs, slopes, paired = len(self.box), self.slopes[self.fruit], self.known[self.fruit]
        seeds = np.eye(min(pairs, _MAX_HYPOTHESES), pairs, dtype=bool)
        chosen, residuals = seeds, self._residuals[None]
        variances = (self._variances + (slopes**2).sum(axis=2))[None]
        moved = self._residuals[: len(seeds), None] * np.ones((1, pairs, 1))
        outer = (slopes[..., None] * slopes[:, :, None]).reshape(-1, 36)
        for remaining in (2, 1, 0):
            own = self._variances + _parallax_variances(paired, moved)
            weights = chosen[..., None] * _inlier_weights(residuals, variances) / own
            flat = weights.reshape(len(chosen), -1)
            information = (flat @ outer).reshape(-1, 6, 6)
            pull = (flat * self._residuals.ravel()) @ slopes.reshape(-1, 6)
            covariances = np.linalg.inv(information + np.eye(6))
            offsets = (covariances @ pull[..., None])[..., 0]
            moved = (offsets @ slopes.reshape(-1, 6).T).reshape(weights.shape)
            residuals = self._residuals - moved
            if remaining:
                variances = own + (covariances.reshape(-1, 36) @ outer.T).reshape(weights.shape)
                gains = self._gains(residuals, variances)
                chosen = self._mutual_best(np.where(seeds, np.inf, gains))
        loose = np.where(chosen, self._gains(residuals, own), 0)
        gains = loose.clip(min=-30).sum(axis=1)
        if slacks.any():
            tight = self._gains(residuals, own - slacks[self.fruit]).clip(min=_STRAY_PAIR_GAIN)
            tight = np.where(np.isfinite(loose), tight * chosen, loose).clip(min=-30)
            gains = np.logaddexp(
                gains + np.log1p(-_TIGHT_SHARE), tight.sum(axis=1) + np.log(_TIGHT_SHARE)
            )
        gains = _less_regularity(gains, chosen.sum(axis=1), self._overlooked(offsets, chosen))
        evidence = gains + self._missing(offsets, chosen) + _log_prior(information, pull)
        packed = np.packbits(chosen, axis=1)
        _, distinct = np.unique(packed.view(f"V{packed.shape[1]}"), return_index=True)
        return offsets[distinct], covariances[distinct], chosen[distinct], evidence[distinct]

    def evidence_for_none(self) -> float:
        offsets = (_PRIOR_SCALES[:, None, None] * _PRIOR_SAMPLES).reshape(-1, 6)
        missing = self._missing(offsets, np.zeros((len(offsets), len(self.box)), bool))
        return float(
            np.log(_PRIOR_WEIGHTS @ np.exp(missing).reshape(len(_PRIOR_SCALES), -1).mean(axis=1))
        )

    def _gains(self, residuals: np.ndarray, variances: np.ndarray) -> np.ndarray:
        chance = self.known.detection_chance[self.fruit]
        ratios = _log_ratios(residuals, variances, self.boxes.density, self._spreads)
        return ratios + np.log(chance / (1 - chance))

    def _missing(self, offsets: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """The log probability of what is left unpaired."""
        # A fruit in view with no box is unlikely. `_gains` takes this back for those that have one.
        rays = self.known.values[:, :2] + (self.slopes[:, :2] @ offsets.T).transpose(2, 0, 1)
        shown = in_view(rays, self.boxes.view, -np.exp(self.known.values[:, 2]) / 2)
        hypothesis, pair = np.nonzero(chosen)
        shown[hypothesis, self.fruit[pair]] = True
        # So is a box among them that is none of them: that fruit was missed when they were seen.
        boxes = self.boxes
        eligible = _may_be_one(boxes.identities[:, None], self.known.identities).any(axis=1)
        spans = np.concatenate([rays.min(axis=1), rays.max(axis=1)], axis=1)[:, None]
        strangers = eligible & in_view(boxes.values, spans)
        strangers[hypothesis, self.box[pair]] = False
        missed_before = np.minimum(strangers.sum(axis=1), len(self.known.values)) * np.log(
            _MISSED_SHARE
        )
        return shown @ np.log1p(-self.known.detection_chance) + missed_before

    def _overlooked(self, offsets: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """How often the last frames showed the places of the unpaired boxes, with no fruit."""
        rays = self.boxes.values[:, :2] - (offsets @ self.slopes[:, :2].mean(axis=0).T)[:, None]
        margins = -np.exp(self.boxes.values[:, 2:3]) / 2
        looks = in_view(rays[:, :, None], self.boxes.past_views, margins).sum(axis=2)
        hypothesis, pair = np.nonzero(chosen)
        looks[hypothesis, self.box[pair]] = 0
        return looks.sum(axis=1)

    def _mutual_best(self, gains: np.ndarray) -> np.ndarray:
        chosen = gains > 0
        for groups in (self.box, self.fruit):
            order = np.argsort(groups, kind="stable")
            _, starts, which = np.unique(groups[order], return_index=True, return_inverse=True)
            best = np.maximum.reduceat(gains[:, order], starts, axis=1)
            chosen[:, order] &= gains[:, order] >= best[:, which]
        return chosen


def _less_regularity(gains: np.ndarray, pairs: np.ndarray, overlooked: np.ndarray) -> np.ndarray:
    """Gains assume that fruit hang at random. In an even row, a shift by one place fits too.

    The more of the best hypothesis's pairs another one also finds, the more even the row is, and
    the less the remaining pairs prove. The first pair does not count, as any offset has one.
    An even row explains new fruit in new ground, but not those that would have been `overlooked`.
    """
    best = int(gains.argmax())
    if pairs[best] < 2 or gains[best] <= 0:
        return gains
    shortfall = gains[best] - gains
    irregularity = shortfall / gains[best] * pairs[best] / (pairs[best] - 1)
    kept = np.maximum(shortfall * irregularity, _EVEN_ROW_GAIN)
    kept += _OVERLOOKED_GAIN * np.maximum(overlooked - overlooked[best], 0)
    return gains[best] - np.minimum(shortfall, kept)


def value_jacobians(values: np.ndarray) -> np.ndarray:
    """(N, 4, 6). A fruit's apparent size changes as its inverse depth does."""
    inverse_depths = np.exp(values[:, 3])
    slopes = pose_jacobians(np.column_stack([values[:, :2], inverse_depths]))
    slopes[:, 2] /= inverse_depths[:, None]
    return slopes[:, [0, 1, 2, 2]]


def _parallax_variances(known: Predictions, moved: np.ndarray) -> np.ndarray:
    """A fruit whose depth is off by a share moves across the picture by that share more or less.

    An offset that leads back to where the fruit was seen from takes that error away again.
    """
    more = np.sqrt(np.minimum(known.variances[:, 3:], 0.1)) * moved[..., :2]
    change = np.zeros(moved.shape)
    change[..., :2] = more * (more + 2 * known.parallax)
    return change


def _choose_voters(boxes: Boxes, known: Predictions, slopes: np.ndarray) -> np.ndarray:
    """Those nearest the picture, and among these the likeliest to show."""
    sigmas = np.sqrt(known.variances[:, :2] + (slopes[:, :2] ** 2).sum(axis=2))
    rays = known.values[:, :2]
    outside = np.maximum(np.maximum(boxes.view[:2] - rays, rays - boxes.view[2:]), 0) / sigmas
    rank = outside.max(axis=1) - known.detection_chance - known.tried
    pictures = np.prod(1 + 4 * np.median(sigmas, axis=0) / (boxes.view[2:] - boxes.view[:2]))
    count = int(_VOTERS_PER_PICTURE * min(pictures, _MAX_PICTURES))
    return np.argsort(rank, kind="stable")[:count]


def _best_supported(shifts: np.ndarray, places: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """The pairs to vote with: first those that propose an offset, then those that may agree.

    `shifts` and the boxes' `places` are in fruit sizes. If not every pair can propose, those do
    that most others agree with. By the prior alone, only small offsets would be tried, and the
    best of them would seem sure.
    """
    if len(gains) <= _MAX_HYPOTHESES:
        return np.arange(len(gains))
    near = cKDTree(shifts).query_pairs(_SUPPORT_REACH_SIZES, output_type="ndarray")
    shifts, places = shifts @ (1, 1j), places @ (1, 1j)
    differences, distances = (np.abs(one[near[:, 0]] - one[near[:, 1]]) for one in (shifts, places))
    # A turn or a zoom parts the shifts of distant boxes. Pairs that agree by chance cancel out.
    widths = (_SUPPORT_SIZES + _SUPPORT_SHARE * distances) ** 2
    votes = np.exp(-(differences**2) / widths) / widths - _SUPPORT_REACH_SIZES**-2
    support = np.bincount(near.ravel(), votes.repeat(2), len(gains))
    scores, apart, seeds = gains + support / 2, np.full(len(gains), np.inf), []
    for _ in range(_MAX_HYPOTHESES):
        # An offset that has been proposed comes again only when no other is left.
        seeds.append(int(np.argmax(scores - 1e6 * (apart < _SAME_OFFSET_SIZES))))
        scores[seeds[-1]] = -np.inf
        apart = np.minimum(apart, np.abs(shifts - shifts[seeds[-1]]))
    apart[seeds] = -1
    return np.argsort(apart, kind="stable")[:_MAX_PAIRS]


def _plausible_pairs(boxes: Boxes, known: Predictions) -> tuple[np.ndarray, ...]:
    """Rows of boxes and of fruit that are within the gate, and each pair's log likelihood ratio."""
    widest = known.variances[:, :2].max(axis=1) + boxes.variances[:, :2].max()
    near = cKDTree(boxes.values[:, :2]).query_ball_point(
        known.values[:, :2], _GATE_SIGMAS * np.sqrt(widest), return_sorted=True
    )
    fruit = np.repeat(np.arange(len(near)), [len(rows) for rows in near])
    box = np.concatenate([*near, []]).astype(int)
    residuals = boxes.values[box] - known.values[fruit]
    variances = boxes.variances[box] + known.variances[fruit]
    gains = _log_ratios(residuals, variances, boxes.density, _spreads(known))
    allowed = np.isfinite(gains) & _may_be_one(boxes.identities[box], known.identities[fruit])
    # What shows clearly behind the place of a taken fruit was hidden by it.
    behind = np.maximum(3 * np.sqrt(variances[:, 3]), _BEHIND_SIZES * np.exp(boxes.values[box, 2]))
    allowed &= ~(known.taken[fruit] & (-residuals[:, 3] > behind))
    return box[allowed], fruit[allowed], gains[allowed]


def _spreads(known: Predictions) -> np.ndarray:
    """Where all fruit are alike, as on a belt, a like size or depth proves nothing."""
    count, scatter = len(known.values), 2 * known.values[:, 2:].var(axis=0)
    freedom = count - 1  # one fruit says nothing of their spread
    spreads = (count * scatter + _SPREAD_WEIGHT * _UNRELATED) / (freedom + _SPREAD_WEIGHT)
    return np.minimum(spreads, _UNRELATED)


def _may_be_one(boxes: np.ndarray, known: np.ndarray) -> np.ndarray:
    """By their identities. Tracks that took turns may be one fruit, unless seen side by side."""
    apart = (boxes["keyframe_bits"] & known["keyframe_bits"]) == 0
    unclaimed = (known["box"] < 0) & (apart | (known["frame"] < boxes["frame"]))
    return unclaimed | (known["box"] == boxes["box"])


def _log_ratios(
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


def _inlier_weights(residuals: np.ndarray, variances: np.ndarray) -> np.ndarray:
    ratios = _inlier_ratios(residuals, variances, _UNRELATED)
    return np.concatenate([np.ones(ratios.shape), ratios / (ratios + _SPOILT_SHARE)], axis=-1)


def _log_prior(information: np.ndarray, pull: np.ndarray) -> np.ndarray:
    """What each hypothesis pays for its offset under the mixture prior (Laplace's method)."""
    strengths, axes = np.linalg.eigh(information)
    strengths, pulls = strengths.clip(min=0), np.einsum("hkl,hk->hl", axes, pull)
    scales = _PRIOR_SCALES[:, None, None] ** 2
    fitted = pulls / (1 + strengths)
    explained = pulls**2 * scales / (1 + scales * strengths) - fitted * (pulls + fitted)
    by_scale = (explained - np.log1p(scales * strengths)).sum(axis=2) / 2
    return np.logaddexp.reduce(by_scale + np.log(_PRIOR_WEIGHTS)[:, None], axis=0)


def _assign(boxes: Boxes, known: Predictions) -> tuple[np.ndarray, ...]:
    """Each box's fruit or -1, and the chances that it shows another one, and a tried one."""
    box, fruit, gains = _plausible_pairs(boxes, known)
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
