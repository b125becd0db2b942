"""Drawing a question about a series: its targets, its wording and any wrong options, and then its whole prompt.

Questions about the states and other questions are dressed alike, so that only their content can bring a trace.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, permutations
from random import Random

from s3t.method.timeline.questions.kinds import Goal, QuestionKind, Result, Series, yes_or_no
from s3t.method.timeline.questions.phrases import Phrases
from s3t.questions.vstat import LETTERS, prompt_for, with_options

SHARE_WITH_OPTIONS = {Result.NUMBER: 0.2, Result.VALUE: 0.6, Result.YES_OR_NO: 0.4, Result.LIST_OF_VALUES: 0.8}
MOST_TARGETS = 12  # the values that a question may name, of a state that has very many

LEAD_INS = [
    *("In this video, ", "In the clip, ", "During the video, ", "Throughout the footage, ", "Based on these frames, "),
    *("Please tell me: ", "Question: ", "Watch the video. ", "Look carefully at every frame. ", "I have a question. "),
]
ENDINGS = [" in the video", " in this video", " in this clip", " during the video", " in these frames", " here"]
OPTION_STYLES = ["({letter}) {text}", "({letter}) {text}", "{letter}. {text}", "{letter}) {text}", "{letter}: {text}"]
OPTION_HEADINGS = ["", "", "\n", "Options:\n", "Choices:\n"]
FOR_A_LETTER = [
    "Answer with the option's letter only.",
    "Answer with the option's letter from the given choices directly.",
    "Only give the best option.",
    "Reply with one letter.",
]
FOR_WORDS = ["Answer with a word or a short phrase only.", "Answer in one word.", "Keep it brief.", "Answer briefly."]
REQUESTS = {
    Result.NUMBER: [
        *("Answer with a single number only.", "Answer with a single number.", "Answer with a number."),
        *("Reply with just the number.", "Give one integer and nothing else.", "Answer briefly."),
    ],
    Result.YES_OR_NO: ["Answer with yes or no only.", "Answer yes or no.", "Yes or no?", "Answer in one word."],
    Result.VALUE: FOR_WORDS,
    Result.LIST_OF_VALUES: FOR_WORDS,
}


@dataclass(frozen=True)
class TimelineQuestion:
    goal: Goal
    text: str
    found: str
    """What the timeline says: a number, a value, a list, or yes or no."""
    answer: str
    """`found` itself, or its letter among the options, or whether it is what the question claims."""
    result: Result
    """What `answer` is, unless there are options."""

    def prompt(self, rng: Random) -> str:
        return dress(self.text, self.result, self.goal.options, rng)


def random_walk(possible: Sequence[str], length: int, rng: Random) -> Series:
    """Draw `length` values. Every number of changes is equally likely."""
    change_points = rng.sample(range(1, length), rng.randint(0, length - 1) if len(possible) > 1 else 0)
    values = [rng.choice(possible)]
    for index in range(1, length):
        others = [value for value in possible if value != values[-1]]
        values.append(rng.choice(others) if index in change_points else values[-1])
    return Series(tuple(values), tuple(possible))


def draw_question(
    kind: QuestionKind, series: Series, phrases: Phrases, rng: Random, *, held_out: bool = False
) -> TimelineQuestion | None:
    """Draw a question of this kind, or return None if the series or the state has none."""
    if phrases.state.kind not in kind.states or (targets := _draw_targets(kind, series, rng)) is None:
        return None
    right = kind.answers(series, *targets)
    found = rng.choice(right)
    wrong = _wrong_answers(kind.result, right, series, rng)
    claimed = rng.choice([found, *wrong[:1]])

    wordings = kind.held_out if held_out else kind.wordings
    for wording in rng.sample(wordings, len(wordings)):
        text = phrases.fill(wording, targets, rng, claimed)
        if text is None:
            continue
        if "{answer}" in wording:
            answer = yes_or_no(claimed == found)
            return TimelineQuestion(Goal(kind, targets, claim=claimed), text, found, answer, Result.YES_OR_NO)
        needs_options = len(right) > 1
        # A judge gives each kind its usual form, so that one constant answer can be fitted to the kind.
        wants_options = SHARE_WITH_OPTIONS[kind.result] > (0.5 if held_out else rng.random())
        if wrong and (needs_options or wants_options):
            options = [found, *wrong]
            rng.shuffle(options)
            letter = LETTERS[options.index(found)]
            return TimelineQuestion(Goal(kind, targets, tuple(options)), text, found, letter, kind.result)
        return None if needs_options else TimelineQuestion(Goal(kind, targets), text, found, found, kind.result)
    return None


def _draw_targets(kind: QuestionKind, series: Series, rng: Random) -> tuple[str, ...] | None:
    """Every answer is equally likely. Among the targets that give it, those that the two ends get wrong come first."""
    unseen = [value for value in series.possible if value not in series.values]
    values = series.seen + rng.sample(unseen, min(len(unseen), MOST_TARGETS))
    by_answer: dict[tuple[str, ...], list[tuple[str, ...]]] = defaultdict(list)
    for targets in permutations(values, kind.targets):
        if kind.is_fair(series, *targets) and (right := kind.answers(series, *targets)):
            by_answer[tuple(right)].append(targets)
    if not by_answer:
        return None
    answer, candidates = rng.choice(list(by_answer.items()))
    need_the_middle = [targets for targets in candidates if tuple(kind.answers(series.ends(), *targets)) != answer]
    return rng.choice(need_the_middle if need_the_middle and rng.random() < 0.8 else candidates)


def _wrong_answers(result: Result, right: Sequence[str], series: Series, rng: Random) -> list[str]:
    """Up to three wrong answers, in random order."""
    count = rng.choice([1, 2, 3, 3])
    if result is Result.NUMBER:
        # The right one is as often the lowest of the options as the highest.
        lowest = max(0, int(right[0]) - rng.randint(0, count))
        candidates = [str(number) for number in range(lowest, lowest + count + 1)]
    elif result is Result.LIST_OF_VALUES:
        candidates = list(dict.fromkeys(_another_order(series, rng) for _ in range(12)))
    else:
        candidates = list(series.possible) if result is Result.VALUE else ["yes", "no"]
    wrong = [candidate for candidate in candidates if candidate not in right]
    return rng.sample(wrong, min(count, len(wrong)))


def _another_order(series: Series, rng: Random) -> str:
    """Usually with the same two ends, so that those don't give the answer away."""
    middle_length = max(0, len(series.order) - 2 + rng.randint(-1, 2))
    values = rng.choices(series.possible, k=middle_length + 2)
    if rng.random() < 0.8:
        values[0] = series.values[0]
        values[-1] = series.values[-1]
    return ", ".join(value for value, _ in groupby(values))


def dress(question: str, result: Result | None, options: Sequence[str], rng: Random) -> str:
    """A whole prompt. `result` is None for a question that wants a sentence or more."""
    if rng.random() < 0.25:
        question = question[:-1] + rng.choice(ENDINGS) + question[-1]
    elif rng.random() < 0.3:
        lead_in = rng.choice(LEAD_INS)
        question = lead_in + (question[0].lower() + question[1:] if lead_in.endswith(", ") else question)
    if rng.random() < 0.05:
        question = question.lower().rstrip("?.")
    if result is None:
        return question

    if rng.random() < 0.5:
        options = [option.capitalize() if result is Result.YES_OR_NO else option for option in options]
    is_number = result is Result.NUMBER
    if (options or is_number) and rng.random() < 0.25:
        return prompt_for(with_options(question, options), len(options))
    if options:
        style = rng.choice(OPTION_STYLES)
        lines = [style.format(letter=letter, text=text) for letter, text in zip(LETTERS, options, strict=False)]
        question += "\n" + rng.choice(OPTION_HEADINGS) + "\n".join(lines)
    if rng.random() < 0.35:
        return question
    return question + rng.choice(["\n", "\n", " "]) + rng.choice(FOR_A_LETTER if options else REQUESTS[result])
