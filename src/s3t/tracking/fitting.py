"""Fitting the student: the teacher's opinion, corrected by the user's answers."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from s3t.tracking.cameras import Carried
from s3t.tracking.constants import ANSWER_NOISE, SETTLED_DOUBT, SURPRISE_RATE, TRUST_IN_GUESS
from s3t.tracking.regression import Regression, doubts_of, log_likelihoods
from s3t.tracking.similarity import Floats, Indices, Similarity
from s3t.tracking.teacher import Opinion
from s3t.tracking.visibility import Mask

BINDING = 1e9  # a score that no cost of changes outweighs


@dataclass(frozen=True)
class Answers:
    """The samples whose values the user has given."""

    samples: Indices
    labels: Indices


@dataclass(frozen=True)
class Fit:
    """What the student makes of every sample, before any smoothing."""

    scores: Floats
    """Samples × values. As in the teacher's opinion, the last value is "none of them"."""
    variances: Floats
    regression: Regression
    follows_teacher: bool
    """Whether it rests on a teacher that is clear."""
    is_trusted: bool
    """Whether that teacher is also confirmed by its own later readings, and contradicted by no answer."""

    @property
    def doubts(self) -> Floats:
        return doubts_of(self.scores, self.variances)


def fit_to_teacher(
    similarity: Similarity, opinion: Opinion, answers: Answers, is_unread: Mask, *, is_confirmed: bool
) -> Fit:
    """The teacher says nothing of the `is_unread` samples, which only an answer has made visible."""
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


def fit_to_carried(carried: Carried, answers: Answers, values: int, is_new: Mask) -> Fit:
    """Fit to this recording's answers and to those of its camera's other videos, without the teacher.

    The model's lean differs from one video to the next, so its readings can't be set beside those answers. They say
    little about a sample whose scene `is_new`.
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


def agree(by_teacher: Fit, by_answers: Fit, compared: Mask) -> bool:
    """Whether the teacher gives the values that the answers give, wherever those leave little doubt."""
    is_sure = compared & (by_answers.doubts <= SETTLED_DOUBT)
    differs = by_teacher.scores.argmax(axis=1) != by_answers.scores.argmax(axis=1)
    return bool(is_sure.any() and differs[is_sure].mean() <= SURPRISE_RATE)


def _correct(
    similarity: Similarity, log_weights: Floats, taught: Floats, prior: Floats, answers: Answers
) -> tuple[Floats, Regression]:
    """The `prior` scores, plus a regression of what the answers say against them. All are samples × values.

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
