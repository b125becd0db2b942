"""The student's value for every sample, whether the timeline is settled, and what to ask the user next."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from s3t.tracking.cameras import Carried
from s3t.tracking.constants import (
    CHANGE_COST,
    FEWEST_ANSWERS,
    SETTLED_DOUBT,
)
from s3t.tracking.fitting import BINDING, Answers, Fit, agree, fit_to_carried, fit_to_teacher
from s3t.tracking.footage import Footage
from s3t.tracking.sampling import NEAR_SECONDS, seconds_to_nearest
from s3t.tracking.similarity import Floats, Indices
from s3t.tracking.smoothing import runs_of, smooth
from s3t.tracking.states import State
from s3t.tracking.teacher import Opinion, occluded
from s3t.tracking.visibility import Mask, Reasons, without_answered_views

REVIEWED_FRAMES = 12


@dataclass(frozen=True)
class Labelling:
    """What the student says of each sample."""

    guesses: Indices
    """The likeliest value."""
    reasons: Reasons
    """Why that is only a guess, or an empty text if it is the sample's value."""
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
    """`answers` and `skipped` go by frame. The opinion `is_confirmed` if it predicted readings that it hadn't seen.

    Answers that are `carried` over from other videos hold for the samples whose scene `is_familiar`.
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

    is_unread = (reasons == "") & (footage.hidden_reasons(state) != "")
    fit = fit_to_teacher(footage.similarity, opinion, given, is_unread, is_confirmed=is_confirmed)
    seen_labels = given.labels
    is_new = np.zeros(len(footage), bool)
    if carried is not None and is_familiar is not None:
        seen_labels = np.concatenate([given.labels, carried.labels[: carried.count]])
        is_unfamiliar = ~is_familiar & (reasons == "")
        by_answers = fit_to_carried(carried, given, len(state.values) + 1, is_unfamiliar)
        # A model that sees what the user saw can read new scenes too.
        if not (fit.is_trusted and not is_unread.any() and agree(fit, by_answers, is_familiar & (reasons == ""))):
            fit, is_new = by_answers, is_unfamiliar

    guesses, reasons = _decide(footage, state, fit, given, reasons, smoothing)
    is_open = _in_span(footage) & np.isin(reasons, ["", "doubtful"])
    is_open[given.samples] = is_open[passed_over] = False
    new_scenes = [run.middle for run in runs_of(is_new & is_open) if run.value][: REVIEWED_FRAMES // 3]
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
        for run in runs_of(occluded(footage, state, fit.scores, reasons == "")):
            if run.value and not np.isin(answers.samples, range(run.start, run.stop)).any():
                reasons[run.samples] = "blocked"

    scores = fit.scores.copy()
    scores[answers.samples, answers.labels] = BINDING
    guesses = smooth(scores, reasons == "", smoothing * CHANGE_COST)
    is_unlisted = guesses == len(state.values)
    if is_unlisted.any():
        reasons[(reasons == "") & is_unlisted] = "doubtful"
        guesses = smooth(scores[:, :-1], reasons == "", smoothing * CHANGE_COST)
    return guesses, reasons


def _are_enough(labels: Indices, is_open: Mask) -> bool:
    """Finding no change takes a search that is twice as long."""
    fewest = FEWEST_ANSWERS * (2 if len(set(labels.tolist())) == 1 else 1)
    return len(labels) >= (fewest if is_open.any() else 1)


def _may_change_the_timeline(footage: Footage, guesses: Indices, doubts: Floats) -> Mask:
    """The doubtful samples whose answers could do more than move a change a little."""
    changes = footage.times[1:][guesses[1:] != guesses[:-1]]
    return np.asarray((doubts > SETTLED_DOUBT) & (seconds_to_nearest(footage.times, changes) > NEAR_SECONDS))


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
