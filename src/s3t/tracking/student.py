"""The student: it is fitted to the teacher's opinion and the user's answers, and gives every sample a value."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, softmax

from s3t.tracking.cameras import Carried
from s3t.tracking.constants import (
    ANSWER_NOISE,
    CHANGE_COST,
    FEWEST_ANSWERS,
    SETTLED_DOUBT,
    SURPRISE_RATE,
    TRUST_IN_GUESS,
)
from s3t.tracking.footage import Footage
from s3t.tracking.regression import Regression, doubts_of, log_likelihoods
from s3t.tracking.sampling import NEAR_SECONDS, seconds_to_nearest
from s3t.tracking.similarity import Floats, Indices, Similarity
from s3t.tracking.smoothing import runs_of, smooth
from s3t.tracking.states import State
from s3t.tracking.teacher import Opinion, occluded
from s3t.tracking.visibility import Mask, Reasons, without_answered_views

REVIEWED_FRAMES = 12
BINDING = 1e9  # an answer's score, which no cost of changes outweighs


@dataclass(frozen=True)
class Labelling:
    """What the student says of each sample."""

    guesses: Indices
    """The likeliest value."""
    reasons: Reasons
    """Why that is only a guess, or an empty text if it is the sample's value."""
    probabilities: Floats
    """Samples × values. Each row adds up to 1."""
    is_settled: bool
    review: list[int]
    """The samples whose answers would help most, best first. It is empty once the timeline is settled."""


def label_samples(
    footage: Footage,
    state: State,
    opinion: Opinion,
    answers: Mapping[int, str],
    *,
    is_confirmed: bool = True,
    skipped: Collection[int] = (),
    smoothing: float = 1,
    carried: Carried | None = None,
    is_familiar: Mask | None = None,
) -> Labelling:
    """`answers` and `skipped` go by frame. The opinion `is_confirmed` if it predicted readings that it hadn't seen.

    Answers that are `carried` over from other videos hold for the samples whose scene `is_familiar`.
    """
    answered = np.array([footage.index_of[frame] for frame in sorted(answers)], np.intp)
    labels = np.array([state.values.index(answers[frame]) for frame in sorted(answers)], np.intp)
    others = carried.features if carried else footage.features[:0]
    reasons = without_answered_views(footage.hidden_reasons(state), footage.features, answered, others)
    is_unread = (reasons == "") & (footage.hidden_reasons(state) != "")  # only an answer has made it visible
    passed_over = np.array(sorted(footage.index_of[frame] for frame in skipped), np.intp)
    unasked = _unasked_views(footage, reasons, passed_over)

    agrees = (opinion.scores[answered].argmax(axis=1) == labels) | is_unread[answered]
    is_trusted = opinion.is_clear and is_confirmed and bool(agrees.all())
    all_labels = labels if carried is None else np.concatenate([labels, carried.labels[: carried.count]])
    is_new = np.zeros(len(footage), bool)
    if carried is None:
        scores, regression = _fit(footage.similarity, opinion, answered, labels, is_unread, is_trusted)
    else:
        scores, regression = _fit_with_carried(carried, opinion, answered, labels)
        is_sure = doubts_of(scores, regression.variances[: len(footage)]) <= SETTLED_DOUBT
        compared = (reasons == "") & ~is_unread & is_sure & is_familiar
        agreement = (opinion.scores.argmax(axis=1) == scores.argmax(axis=1))[compared]
        is_trusted = is_trusted and compared.any() and agreement.mean() >= 1 - SURPRISE_RATE and not is_unread.any()
        if is_trusted:  # the model sees what the user saw, so it can read new scenes too
            scores, regression = _fit(footage.similarity, opinion, answered, labels, is_unread, is_trusted)
        elif is_familiar is not None:
            is_new = ~is_familiar & (reasons == "") & _in_span(footage)
            regression.variances[: len(footage)][is_new] = 1
            scores[is_new] *= TRUST_IN_GUESS
    variances = regression.variances[: len(footage)]
    is_clear = opinion.is_clear and (is_trusted or carried is None)
    if is_clear and smoothing:
        for run in runs_of(occluded(footage, state, scores, reasons == "")):
            if run.value and not np.isin(answered, range(run.start, run.stop)).any():
                reasons[run.samples] = "blocked"

    visible = reasons == ""
    bound = scores.copy()
    bound[answered, labels] = BINDING
    values = smooth(bound, visible, smoothing * CHANGE_COST)
    is_unlisted = values == len(state.values)
    reasons[visible & is_unlisted] = "doubtful"
    guesses = smooth(bound[:, :-1], reasons == "", smoothing * CHANGE_COST) if is_unlisted.any() else values

    doubts = doubts_of(scores, variances)
    is_open = _in_span(footage) & visible
    is_open[answered] = is_open[passed_over] = False
    has_asked_all = not unasked and not (is_new & is_open).any()
    is_settled = is_trusted or (
        has_asked_all and _answers_suffice(footage, all_labels, values, doubts, visible, is_open)
    )
    reasons[is_new] = "unsettled"
    review = []
    if not is_settled:
        # Until then, only a value that the user has seen, or that the model is clear about, is stated.
        is_stated = np.isin(guesses, all_labels) | (is_clear and len(labels) > 0)
        reasons[(reasons == "") & ~is_stated] = "unsettled"
        new_scenes = [run.middle for run in runs_of(is_new & is_open) if run.value][: REVIEWED_FRAMES // 3]
        given = np.array([*passed_over, *new_scenes], np.intp)
        review = [*unasked, *new_scenes, *regression.most_useful(doubts + 1e-6, is_open, REVIEWED_FRAMES, given)]
    return Labelling(guesses, reasons, _probabilities(scores, variances), bool(is_settled), review[:REVIEWED_FRAMES])


def _fit_with_carried(
    carried: Carried, opinion: Opinion, answered: Indices, labels: Indices
) -> tuple[Floats, Regression]:
    """The answers alone. The model's readings can't be set beside those of another video, whose lean was another."""
    samples, values = opinion.scores.shape
    total = samples + len(carried.labels)
    nothing = np.zeros(0, np.intp)
    silent = replace(
        opinion,
        scores=np.zeros((total, values)),
        is_clear=False,
        read=nothing,
        log_weights=carried.similarity.log_priors,
    )
    rows = np.concatenate([answered, np.arange(samples, total)])
    scores, regression = _fit(
        carried.similarity,
        silent,
        rows,
        np.concatenate([labels, carried.labels]),
        np.zeros(total, bool),
        is_trusted=False,
    )
    return scores[:samples], regression


def _fit(
    similarity: Similarity, opinion: Opinion, answered: Indices, labels: Indices, is_unread: Mask, is_trusted: bool
) -> tuple[Floats, Regression]:
    """Scores for samples × values: the teacher's, plus a regression of what the answers say against them.

    The teacher's scores are features too, so a few answers can shift, stretch or reverse them everywhere.
    """
    values = opinion.scores.shape[1]
    has_opinion = (~is_unread & (len(opinion.read) > 0))[:, None]
    taught = np.where(has_opinion, opinion.scores - opinion.scores.mean(axis=1, keepdims=True), 0)
    prior = taught if opinion.is_clear else TRUST_IN_GUESS * taught
    residuals = np.eye(values)[labels] - 1 / values - prior[answered]
    share = TRUST_IN_GUESS if len(opinion.read) else 0
    squares = np.square(taught).sum(axis=1)

    def with_teacher(in_looks: Floats, rows: Indices, columns: Indices) -> Floats:
        products = taught[rows] @ taught[columns].T
        in_scores = np.exp(2 * products - squares[rows, None] - squares[columns])
        offset = TRUST_IN_GUESS  # which lets one answer move all samples
        return np.asarray((1 - share) * in_looks + share * in_scores + products / 2 + offset)

    log_weights = opinion.log_weights
    if len(set(labels.tolist())) > 1:
        kernels = with_teacher(similarity.each(answered), answered, answered)
        log_weights = log_weights + log_likelihoods(kernels, residuals, ANSWER_NOISE)
    weights = softmax(log_weights)

    def kernel(rows: Indices, columns: Indices) -> Floats:
        return with_teacher(similarity.mixed(weights, rows, columns), rows, columns)

    regression = Regression(kernel, 1 + squares / 2 + TRUST_IN_GUESS, answered, residuals, ANSWER_NOISE)
    if is_trusted:  # its readings are labels too, so what is in doubt is what they leave open
        regression.variances = np.minimum(regression.variances, opinion.regression.variances + SETTLED_DOUBT)
    scores = (prior + regression.means) if len(labels) else prior.copy()
    if not opinion.is_clear:
        scores[:, -1] = -BINDING
    return scores, regression


def _answers_suffice(
    footage: Footage, labels: Indices, values: Indices, doubts: Floats, visible: Mask, is_open: Mask
) -> bool:
    """Whether further answers are unlikely to do more than move a change a little."""
    if not len(labels):
        return False
    is_constant = len(set(labels.tolist())) == 1
    if not is_open.any() or (is_constant and footage.is_still(visible)):
        return True
    if len(labels) < FEWEST_ANSWERS * (2 if is_constant else 1):  # finding nothing takes a longer search
        return False
    changes = footage.times[1:][values[1:] != values[:-1]]
    is_far = seconds_to_nearest(footage.times, changes) > NEAR_SECONDS
    return bool((doubts[is_open & is_far] <= SETTLED_DOUBT).all())


def _unasked_views(footage: Footage, reasons: Reasons, skipped: Indices) -> list[int]:
    """One dark sample and one plain one, since those views may be values. A skip says that such a view is none."""
    samples = []
    for reason in ("dark", "blocked"):
        runs = [run for run in runs_of(_in_span(footage) & (reasons == reason)) if run.value]
        if runs and reason not in reasons[skipped]:
            samples.append(max(runs, key=lambda run: run.stop - run.start).middle)
    return samples


def _probabilities(scores: Floats, variances: Floats) -> Floats:
    """The chance that each value is ahead of its best rival, made to add up to 1 over the state's own values."""
    listed = scores[:, :-1]
    ranked = np.sort(listed, axis=1)
    rivals = np.where(listed == ranked[:, -1:], ranked[:, -2:-1], ranked[:, -1:])
    chances = ndtr((listed - rivals) / np.sqrt(variances)[:, None])
    never_seen = (listed.max(axis=0) <= 0) & (listed.shape[1] > 2)
    chances[:, never_seen] /= max(never_seen.sum(), 1)  # together they count as one rival
    return np.asarray(chances / chances.sum(axis=1, keepdims=True))


def _in_span(footage: Footage) -> Mask:
    inside = np.zeros(len(footage), bool)
    inside[footage.samples.inside] = True
    return inside
