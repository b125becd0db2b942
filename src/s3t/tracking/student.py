"""The student, which gives every sample a value and says whether the timeline is settled and what to ask next.

It starts from the teacher's opinion, and a second regression corrects that opinion by the user's answers.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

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
from s3t.tracking.footage import Footage, Reasons, without_answered_views
from s3t.tracking.gaussian_process import Floats, Indices, Mask, Regression, Similarity, doubts_of, log_likelihoods
from s3t.tracking.sampling import NEAR_SECONDS, seconds_to_nearest
from s3t.tracking.segments import smooth, stretches_where
from s3t.tracking.states import State
from s3t.tracking.teacher import Opinion, occluded

BINDING = 1e9  # a score that no cost of changes outweighs
REVIEWED_FRAMES = 12


@dataclass(frozen=True)
class Answers:
    """The samples whose values the user has given."""

    samples: Indices
    labels: Indices


@dataclass(frozen=True)
class Fit:
    """The student's scores for every sample, before any smoothing."""

    scores: Floats
    """Samples × values. As in the teacher's opinion, the last value is "none of them"."""
    variances: Floats
    regression: Regression
    follows_teacher: bool
    """Whether the scores rest on a teacher that tells the values clearly apart."""
    is_trusted: bool
    """Whether that teacher is also confirmed by its own later readings, and contradicted by no answer."""

    @property
    def doubts(self) -> Floats:
        return doubts_of(self.scores, self.variances)


def _fit_to_teacher(
    similarity: Similarity, opinion: Opinion, answers: Answers, is_unread: Mask, *, is_confirmed: bool
) -> Fit:
    """Correct the teacher by the answers. It has no opinion on `is_unread` samples, which an answer made visible."""
    has_opinion = ~is_unread & (len(opinion.read) > 0)
    taught = has_opinion[:, None] * (opinion.scores - opinion.scores.mean(axis=1, keepdims=True))
    prior = taught if opinion.is_clear else TRUST_IN_GUESS * taught
    scores, regression = _correct(similarity, opinion.log_weights, taught, prior, answers)

    agrees = (opinion.scores[answers.samples].argmax(axis=1) == answers.labels) | is_unread[answers.samples]
    is_trusted = opinion.is_clear and is_confirmed and bool(agrees.all())
    variances = regression.variances
    if is_trusted:  # its readings are labels too, so what is in doubt is what they leave open
        variances = np.minimum(variances, opinion.regression.variances + SETTLED_DOUBT)
    if not opinion.is_clear:
        scores[:, -1] = -BINDING
    return Fit(scores, variances, regression, opinion.is_clear, is_trusted)


def _fit_to_carried(carried: Carried, answers: Answers, values: int, is_new: Mask) -> Fit:
    """Fit to this recording's answers and to those of its camera's other videos, without the teacher.

    The model's bias differs from one video to the next, so its readings can't be combined with those answers. The
    answers say little about a sample whose scene `is_new`.
    """
    count = len(is_new)
    theirs = count + np.arange(len(carried.labels))
    both = Answers(np.concatenate([answers.samples, theirs]), np.concatenate([answers.labels, carried.labels]))
    nothing = np.zeros((count + len(theirs), values))
    scores, regression = _correct(carried.similarity, carried.similarity.log_priors, nothing, nothing, both)
    scores = scores[:count]
    scores[is_new] *= TRUST_IN_GUESS
    scores[:, -1] = -BINDING
    variances = np.where(is_new, 1, regression.variances[:count])
    return Fit(scores, variances, regression, follows_teacher=False, is_trusted=False)


def _agree(by_teacher: Fit, by_answers: Fit, compared: Mask) -> bool:
    """Whether the teacher gives the values that the answers give, wherever those leave little doubt."""
    is_sure = compared & (by_answers.doubts <= SETTLED_DOUBT)
    differs = by_teacher.scores.argmax(axis=1) != by_answers.scores.argmax(axis=1)
    return bool(is_sure.any() and differs[is_sure].mean() <= SURPRISE_RATE)


def _correct(
    similarity: Similarity, log_weights: Floats, taught: Floats, prior: Floats, answers: Answers
) -> tuple[Floats, Regression]:
    """Add to the `prior` scores a regression of the answers' residuals. All scores are samples × values.

    The `taught` scores are features too, so a few answers can shift, stretch or reverse the teacher everywhere.
    """
    values = prior.shape[1]
    residuals = np.eye(values)[answers.labels] - 1 / values - prior[answers.samples]
    share = TRUST_IN_GUESS if taught.any() else 0
    offset = TRUST_IN_GUESS  # a constant term, which lets one answer move all samples
    squares = np.square(taught).sum(axis=1)

    def with_teacher(in_looks: Floats, rows: Indices, columns: Indices) -> Floats:
        products = taught[rows] @ taught[columns].T
        in_scores = np.exp(2 * products - squares[rows, None] - squares[columns])
        return np.asarray((1 - share) * in_looks + share * in_scores + products / 2 + offset)

    if len(set(answers.labels.tolist())) > 1:
        kernels = with_teacher(similarity.each(answers.samples), answers.samples, answers.samples)
        log_weights = log_weights + log_likelihoods(kernels, residuals, ANSWER_NOISE)
    weights = softmax(log_weights)

    def kernel(rows: Indices, columns: Indices) -> Floats:
        return with_teacher(similarity.mixed(weights, rows, columns), rows, columns)

    regression = Regression(kernel, 1 + squares / 2 + offset, answers.samples, residuals, ANSWER_NOISE)
    return prior + regression.means, regression


@dataclass(frozen=True)
class Labelling:
    """What the student says of each sample."""

    guesses: Indices
    """Each sample's likeliest value."""
    reasons: Reasons
    """Why a sample's value is unknown, or an empty text if its guess is its value."""
    probabilities: Floats
    """Samples × values. Each row adds up to 1."""
    is_sure: Mask
    """Whether the sample has a value that its own picture shows, with little doubt and without smoothing."""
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
    """Give every sample a value, from the teacher's opinion and the user's `answers` and `skipped` frames.

    The opinion `is_confirmed` if it predicted readings that it wasn't fitted to. Answers that are `carried` over from
    other videos hold for the samples whose scene `is_familiar`.
    """
    frames = sorted(answers)
    given = Answers(
        samples=np.array([footage.index_of[frame] for frame in frames], np.intp),
        labels=np.array([state.values.index(answers[frame]) for frame in frames], np.intp),
    )
    passed_over = np.array(sorted(footage.index_of[frame] for frame in skipped), np.intp)
    others = carried.features if carried else footage.features[:0]
    reasons = without_answered_views(footage.hidden_reasons(state), footage.features, given.samples, others)
    first_to_ask = _unasked_views(footage, reasons, passed_over)

    is_unread = (reasons == "") & ~footage.visible(state)
    fit = _fit_to_teacher(footage.similarity, opinion, given, is_unread, is_confirmed=is_confirmed)
    seen_labels = given.labels
    is_new = np.zeros(len(footage), bool)
    if carried is not None and is_familiar is not None:
        seen_labels = np.concatenate([given.labels, carried.labels[: carried.count]])
        is_unfamiliar = ~is_familiar & (reasons == "")
        by_answers = _fit_to_carried(carried, given, len(state.values) + 1, is_unfamiliar)
        # A model that sees what the user saw can read new scenes too.
        if not (fit.is_trusted and not is_unread.any() and _agree(fit, by_answers, is_familiar & (reasons == ""))):
            fit, is_new = by_answers, is_unfamiliar

    guesses, reasons = _decide(footage, state, fit, given, reasons, smoothing)
    is_open = _in_span(footage) & np.isin(reasons, ["", "doubtful"])
    is_open[given.samples] = is_open[passed_over] = False
    new_scenes = [stretch.middle for stretch in stretches_where(is_new & is_open)][: REVIEWED_FRAMES // 3]
    first_to_ask += new_scenes
    is_still = len(set(given.labels.tolist())) == 1 and footage.is_still(np.isin(reasons, ["", "doubtful"]))
    is_in_doubt = is_open & _may_change_the_timeline(footage, guesses, fit.doubts)
    answers_suffice = is_still or (_are_enough(seen_labels, is_open) and not is_in_doubt.any())
    is_settled = fit.is_trusted or (answers_suffice and not first_to_ask)

    reasons[is_new] = "unsettled"
    review = []
    if not is_settled:
        # Until then, only a value that the user has seen, or that the model is clear about, is stated.
        is_stated = np.isin(guesses, seen_labels) | (fit.follows_teacher and bool(answers))
        reasons[(reasons == "") & ~is_stated] = "unsettled"
        as_if_answered = np.array([*passed_over, *new_scenes], np.intp)
        # Once the broad lines are drawn, what keeps the timeline from settling matters most.
        weights = 1e-6 + fit.doubts + is_in_doubt * (len(seen_labels) >= REVIEWED_FRAMES)
        review = first_to_ask + fit.regression.most_useful(weights, is_open, REVIEWED_FRAMES, as_if_answered)
    most_doubt = SETTLED_DOUBT if is_settled else SETTLED_DOUBT / 3  # with few answers, the student is overconfident
    is_sure = (reasons == "") & (fit.scores.argmax(axis=1) == guesses) & (is_still | (fit.doubts <= most_doubt))
    is_sure &= is_settled or len(set(seen_labels.tolist())) > 1 or fit.follows_teacher
    is_sure[given.samples] = True
    probabilities = _probabilities(fit.scores, fit.variances)
    return Labelling(guesses, reasons, probabilities, is_sure, is_settled, review[:REVIEWED_FRAMES])


def _decide(
    footage: Footage, state: State, fit: Fit, answers: Answers, reasons: Reasons, smoothing: float
) -> tuple[Indices, Reasons]:
    """Each sample's likeliest value, and the `reasons` with those that the fit adds. An answered sample has none."""
    reasons = reasons.copy()
    if fit.follows_teacher and smoothing:
        for stretch in stretches_where(occluded(footage, state, fit.scores, reasons == "")):
            if not np.isin(answers.samples, range(stretch.start, stretch.stop)).any():
                reasons[stretch.samples] = "blocked"

    scores = fit.scores.copy()
    scores[answers.samples, answers.labels] = BINDING
    guesses = smooth(scores, reasons == "", smoothing * CHANGE_COST)
    is_unlisted = guesses == len(state.values)
    if is_unlisted.any():
        reasons[(reasons == "") & is_unlisted] = "doubtful"
        guesses = smooth(scores[:, :-1], reasons == "", smoothing * CHANGE_COST)
    return guesses, reasons


def _are_enough(labels: Indices, is_open: Mask) -> bool:
    """Whether there are enough answers to settle a timeline. Settling that nothing changes takes twice as many."""
    fewest = FEWEST_ANSWERS * (2 if len(set(labels.tolist())) == 1 else 1)
    return len(labels) >= (fewest if is_open.any() else 1)


def _may_change_the_timeline(footage: Footage, guesses: Indices, doubts: Floats) -> Mask:
    """The doubtful samples whose answers could do more than move a change a little."""
    changes = footage.times[1:][guesses[1:] != guesses[:-1]]
    return np.asarray((doubts > SETTLED_DOUBT) & (seconds_to_nearest(footage.times, changes) > NEAR_SECONDS))


def _unasked_views(footage: Footage, reasons: Reasons, skipped: Indices) -> list[int]:
    """Pick a dark sample and a blocked one to ask about, since such a view may be a value unless it was skipped."""
    samples = []
    for reason in ("dark", "blocked"):
        stretches = stretches_where(_in_span(footage) & (reasons == reason))
        if stretches and reason not in reasons[skipped]:
            samples.append(max(stretches, key=lambda stretch: stretch.stop - stretch.start).middle)
    return samples


def _probabilities(scores: Floats, variances: Floats) -> Floats:
    """The probability that each value is ahead of the best other one, normalised over the state's own values."""
    listed = scores[:, :-1]
    ranked = np.sort(listed, axis=1)
    best_others = np.where(listed == ranked[:, -1:], ranked[:, -2:-1], ranked[:, -1:])
    chances = ndtr((listed - best_others) / np.sqrt(variances)[:, None])
    never_seen = (listed.max(axis=0) <= 0) & (listed.shape[1] > 2)
    chances[:, never_seen] /= max(never_seen.sum(), 1)  # together they count as one value
    return np.asarray(chances / chances.sum(axis=1, keepdims=True))


def _in_span(footage: Footage) -> Mask:
    inside = np.zeros(len(footage), bool)
    inside[footage.samples.inside] = True
    return inside
