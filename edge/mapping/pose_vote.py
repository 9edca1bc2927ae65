"""Matching boxes to known fruit as a pattern, when the camera's pose is uncertain.

An error in the pose moves all predictions together, so boxes are not matched one by one. Each
plausible pair proposes a pose offset, the other fruit vote on it, and the posterior over these
hypotheses says how sure the best one is.
"""

from dataclasses import replace

import numpy as np
from scipy.spatial import cKDTree
from scipy.special import expit

from ripeline.edge.mapping.association import (
    Boxes,
    Match,
    Predictions,
    in_view,
    inlier_weights,
    log_ratios,
    match_each,
    may_be_one,
    plausible_pairs,
    unrelated_spreads,
    value_jacobians,
)

# The pose error is a mixture of these multiples of its stated size. Most motion is much smoother
# than the worst case, and some is rougher.
_PRIOR_SCALES = np.array([0.03, 0.2, 1, 3])
_PRIOR_WEIGHTS = np.array([0.15, 0.35, 0.45, 0.05])
_PRIOR_SAMPLES = np.random.default_rng(0).standard_normal((12, 6))
_GROSS_ERROR = 0.03  # the prior odds that the pose is nowhere near what its error allows
_NO_VOTE_SIZES = 0.12  # a pose that is surer than this needs no vote
_MISSED_SHARE = 0.4
_TIGHT_SHARE = 0.1  # of old patterns fit as if there had been no drift within them
_SHARED_PARALLAX = 0.9  # of its variance, in such a pattern
_STRAY_PAIR_GAIN = -2.0  # a pair that does not fit is at worst a missed fruit and a new one
_EVEN_ROW_GAIN = 5.0  # the log odds that a gap or an end of an even row still gives
_OVERLOOKED_GAIN = 2.5  # and that each frame gives which showed a fruit's place empty
# The voters are the fruit of about this many pictures: a lost camera may be before any of them.
_VOTERS_PER_PICTURE, _MAX_PICTURES = 32, 8
_MAX_PAIRS, _MAX_HYPOTHESES = 400, 24
# Two pairs speak for one offset if their shifts differ by this, plus a share of their distance.
_SUPPORT_SIZES, _SUPPORT_SHARE, _SUPPORT_REACH_SIZES = 0.15, 0.06, 1.0
_SAME_OFFSET_SIZES = 0.5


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
    # The best of many poor fits is still poor, however much worse the others are.
    fits = expit(np.logaddexp(evidence[best], unrelated) - np.log(_GROSS_ERROR))
    return replace(
        match_each(boxes, corrected),
        offset=root @ offsets[best],
        confidence=float(fits * weights[agrees].sum()),
        unrelated=float(posterior[-1]),
        known_chance=np.bincount(vote.box, weights @ on_other, count),
        tried_chance=np.bincount(vote.box, weights @ on_tried, count),
        rival_tried_chance=np.bincount(vote.box, (weights * ~agrees) @ on_tried, count),
        sigma=float(np.sqrt(left[voters][paired, :2].sum(axis=1).mean())),
    )


class _Vote:
    def __init__(self, boxes: Boxes, known: Predictions, slopes: np.ndarray) -> None:
        self.boxes, self.known, self.slopes = boxes, known, slopes
        widened = replace(known, variances=known.variances + (slopes**2).sum(axis=2))
        self.box, self.fruit, gains = plausible_pairs(boxes, widened)
        # Tried fruit go first: a hypothesis that is never proposed can protect none of them.
        gains += known.tried[self.fruit]
        # In the same length at every depth, as a shift of the camera is.
        shifts = (boxes.values[self.box] - known.values[self.fruit])[:, :2]
        size = np.exp(np.median(known.values[:, 2] - known.values[:, 3]))
        sizes = size * np.exp(known.values[self.fruit, 3:])
        order = _best_supported(shifts / sizes, boxes.values[self.box, :2] / sizes, gains)
        self.box, self.fruit = self.box[order], self.fruit[order]
        self._spreads = unrelated_spreads(known)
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
            by_offset = _parallax_variances(paired, moved)
            own = self._variances + by_offset
            weights = chosen[..., None] * inlier_weights(residuals, variances) / own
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
        if slacks.any() or paired.parallax.any():
            # Neighbours often share their drift, and most of the error in their depths.
            shared = slacks[self.fruit] + _SHARED_PARALLAX * by_offset
            shared[..., :2] += _SHARED_PARALLAX * paired.parallax**2
            tight = self._gains(residuals, own - shared).clip(min=_STRAY_PAIR_GAIN)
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
        ratios = log_ratios(residuals, variances, self.boxes.density, self._spreads)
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
        eligible = may_be_one(boxes.identities[:, None], self.known.identities).any(axis=1)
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


def _log_prior(information: np.ndarray, pull: np.ndarray) -> np.ndarray:
    """What each hypothesis pays for its offset under the mixture prior (Laplace's method)."""
    strengths, axes = np.linalg.eigh(information)
    strengths, pulls = strengths.clip(min=0), np.einsum("hkl,hk->hl", axes, pull)
    scales = _PRIOR_SCALES[:, None, None] ** 2
    fitted = pulls / (1 + strengths)
    explained = pulls**2 * scales / (1 + scales * strengths) - fitted * (pulls + fitted)
    by_scale = (explained - np.log1p(scales * strengths)).sum(axis=2) / 2
    return np.logaddexp.reduce(by_scale + np.log(_PRIOR_WEIGHTS)[:, None], axis=0)
